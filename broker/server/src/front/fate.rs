//! What a queue's answer means for each message of a pack.

use warren_core::queue::{Refusal, Reply};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Stored,
    /// There is no room for it.
    Full,
    /// The queue has not vouched for it, but may have it.
    Unavailable,
    /// The queue was deleted, so the message was not routed there after all.
    NoQueue,
}

impl Fate {
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Full | Self::Unavailable)
    }
}

pub struct Fates {
    /// Of all but those that found the queue full.
    pub usual: Fate,
    /// Their positions, in order.
    full: Vec<u32>,
}

impl Fates {
    pub fn new(reply: Reply) -> Self {
        let (usual, mut full) = match reply {
            Reply::Done => (Fate::Stored, Vec::new()),
            Reply::Rejected(positions) => (Fate::Stored, positions),
            Reply::Refused(Refusal::Gone) => (Fate::NoQueue, Vec::new()),
            _ => (Fate::Unavailable, Vec::new()),
        };
        full.sort_unstable();
        Self { usual, full }
    }

    pub fn of(&self, position: u32) -> Fate {
        if self.full.binary_search(&position).is_ok() { Fate::Full } else { self.usual }
    }
}
