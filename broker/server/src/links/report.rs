//! What a running link says of itself.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use warren_core::ids::Millis;

use super::settings::Uri;
use crate::system;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Starting,
    Running,
    Failed(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub state: State,
    pub since: Millis,
    pub forwarded: u64,
    /// Taken from the source, and not yet handed over.
    pub pending: u64,
    /// By an alarm or a quota at the destination.
    pub is_blocked: bool,
    pub source_uri: Option<String>,
    pub destination_uri: Option<String>,
}

pub struct Gauge {
    report: Mutex<Report>,
    /// Of all the node's links of this kind.
    total_forwarded: Arc<AtomicU64>,
}

impl Gauge {
    pub fn new(total_forwarded: Arc<AtomicU64>) -> Self {
        Self { report: Mutex::new(Report { since: system::now(), ..Report::default() }), total_forwarded }
    }

    pub fn read(&self) -> MutexGuard<'_, Report> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_source(&self, uri: &Uri) {
        self.read().source_uri = Some(uri.to_string());
    }

    pub fn note_destination(&self, uri: &Uri) {
        self.read().destination_uri = Some(uri.to_string());
    }

    pub fn note_progress(&self, forwarded: u64, pending: u64, is_blocked: bool) {
        let mut report = self.read();
        self.total_forwarded.fetch_add(forwarded - report.forwarded, Relaxed);
        (report.forwarded, report.pending, report.is_blocked) = (forwarded, pending, is_blocked);
    }

    pub fn note_state(&self, state: State) {
        if self.read().state == state {
            return;
        }
        match &state {
            State::Failed(reason) => tracing::warn!(reason, "a link is held up"),
            State::Running => tracing::info!("a link is running"),
            State::Starting => {}
        }
        let mut report = self.read();
        (report.state, report.since) = (state, system::now());
    }
}
