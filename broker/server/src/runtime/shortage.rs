//! What the threads that write have seen of a full disk. The free space alone does not show a quota,
//! or a lack of inodes.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use warren_cluster::LogWriter;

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

    pub fn note_refusal(&self) {
        self.seen().refused_at = Some(Instant::now());
    }

    pub fn note_log(&self, writer: &LogWriter) {
        if writer.is_short_of_room() {
            self.note_refusal();
        }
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
