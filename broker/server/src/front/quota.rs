//! A connection's part in its vhost's limits on stored bytes and publish rate.

use std::sync::Arc;

use warren_core::metadata::Limit;

use super::context::Context;
use crate::quota::{Meter, Verdict};

#[derive(Default)]
pub struct Quota {
    meter: Option<Arc<Meter>>,
    /// Of the snapshot that the meter is from.
    epoch: u64,
    /// A message was nacked, and there has been no room since.
    pub has_refused: bool,
    /// What holds the connection's publishers.
    pub cause: Option<Limit>,
}

impl Context {
    pub fn meter(&mut self) -> Option<&Arc<Meter>> {
        if self.quota.epoch != self.epoch {
            self.quota.meter = self.registration.meters().of(&self.login.vhost, &self.metadata);
            self.quota.epoch = self.epoch;
        }
        self.quota.meter.as_ref()
    }

    /// Also sees to it that the connection looks again, unless it is `Go`.
    pub fn quota_verdict(&mut self) -> Verdict {
        let now = self.now;
        let verdict = self.meter().map_or(Verdict::Go, |meter| meter.verdict(now));
        if let Some(pause) = verdict.retry_after() {
            self.wake_after(pause);
        }
        verdict
    }

    /// Counts a message toward the quotas. False means that it must be nacked instead.
    pub fn charge(&mut self, stored_bytes: usize, can_nack: bool) -> bool {
        let Some(meter) = self.meter() else { return true };
        if can_nack && meter.is_exhausted() {
            self.quota.has_refused = true;
            return false;
        }
        meter.charge(1, stored_bytes as u64);
        true
    }
}
