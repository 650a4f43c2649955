//! Keeps what one client has not read from holding up the node's other deliveries.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Memory, Spool};
use crate::budget::Share;

/// While memory is tight, output that has waited this long goes to disk.
const PATIENCE: Duration = Duration::from_millis(100);
/// With no room on disk either, a client that reads nothing for this many reviews is given up.
const FAILED_REVIEWS: u32 = 50;
/// An idle connection may keep a buffer this small, and it is not counted.
const NEGLIGIBLE: usize = 1 << 10;

/// A connection's output: a [`Spool`], and then what is in memory.
pub trait Spooled {
    fn spool(&mut self) -> &mut Spool;
    /// What the buffers take, used or not.
    fn footprint(&self) -> usize;
    /// How many bytes have ever left memory, for the socket or the spool, and how many have ever entered it.
    fn progress(&self) -> (u64, u64);
    /// The spool, and the bytes in memory.
    fn split(&mut self) -> (&mut Spool, impl Iterator<Item = &[u8]>);
    /// Frees the buffers, whose bytes the spool has taken.
    fn free_buffers(&mut self);
}

pub struct Unread {
    memory: Arc<Memory>,
    share: Share,
    /// By this time, this many bytes should have left memory.
    due: Option<(Instant, u64)>,
    /// How much had left memory when the spool last failed, and how often it has failed since that changed.
    failures: (u64, u32),
}

impl Unread {
    pub fn new(memory: &Arc<Memory>) -> Self {
        Self { memory: memory.clone(), share: memory.outgoing.empty_share(), due: None, failures: (0, 0) }
    }

    pub fn next_review(&self) -> Option<Instant> {
        self.due.map(|(at, _)| at)
    }

    /// Call it before each write. After an error the connection must end, as its output cannot be kept.
    pub fn review(&mut self, output: &mut impl Spooled, now: Instant) -> io::Result<()> {
        let (left, entered) = output.progress();
        let is_overdue = self.due.take_if(|(at, _)| *at <= now).is_some_and(|(_, due)| left < due);
        if output.footprint() > NEGLIGIBLE && self.share.budget().is_tight() {
            if left == entered {
                output.free_buffers();
            } else if is_overdue {
                let (spool, parts) = output.split();
                match spool.append(&self.memory.spool_directory, parts) {
                    Ok(()) => output.free_buffers(),
                    Err(_) if self.share.budget().has_room() || left != self.failures.0 => {
                        self.failures = (left, 0)
                    }
                    Err(_) if self.failures.1 < FAILED_REVIEWS => self.failures.1 += 1,
                    Err(error) => return Err(error),
                }
            }
        }
        let footprint = Some(output.footprint()).filter(|&size| size > NEGLIGIBLE);
        self.share.set(footprint.unwrap_or(0));
        if footprint.is_some() {
            self.due.get_or_insert((now + PATIENCE, entered));
        }
        output.spool().read_ahead()
    }
}
