//! What the threads that write have seen of a full disk. The free space alone does not show a quota,
//! or a lack of inodes.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use warren_cluster::LogWriter;

use super::{ControlWork, Runtime};

/// Longer than it takes for a refused write to be tried again.
const REFUSAL_LASTS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Shortage(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    refused_at: Option<Instant>,
    log_waits_since: Option<Instant>,
}

impl Shortage {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().expect("no panic under this lock")
    }

    /// Returns whether a shortage begins with this.
    fn note_refusal(&self) -> bool {
        self.seen().refused_at.replace(Instant::now()).is_none_or(|at| at.elapsed() >= REFUSAL_LASTS)
    }

    fn note_wait(&self, writer: &LogWriter) {
        let before = {
            let since = &mut self.seen().log_waits_since;
            let now = writer.is_waiting().then(|| since.unwrap_or_else(Instant::now));
            std::mem::replace(since, now)
        };
        match (before.is_some(), writer.is_waiting()) {
            (false, true) => tracing::error!(
                "the disk is full and the reserve is used up: nothing is confirmed until there is room"
            ),
            (true, false) => tracing::info!("the log has room again"),
            _ => {}
        }
    }

    pub fn is_on(&self) -> bool {
        self.seen().refused_at.is_some_and(|at| at.elapsed() < REFUSAL_LASTS)
    }

    pub fn has_held_up_log(&self, time: Duration) -> bool {
        self.seen().log_waits_since.is_some_and(|since| since.elapsed() >= time)
    }
}

impl Runtime {
    /// The alarm does not wait for a tick: in that time, fast publishers would use up the reserve.
    pub(super) fn note_refusal(&self) {
        if self.shortage.note_refusal() {
            self.to_control(ControlWork::CheckAlarms);
        }
    }

    pub(super) fn note_log(&self, writer: &LogWriter) {
        if writer.is_short_of_room() {
            self.note_refusal();
        }
        self.shortage.note_wait(writer);
    }
}
