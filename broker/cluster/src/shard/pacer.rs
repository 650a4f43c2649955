//! Holds deliveries back, unread, while the node has no memory for them. The queues that wait take turns.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use warren_core::ids::{Millis, QueueId};

/// How soon a shard asks again for room.
pub(super) const RETRY: Millis = 2;

/// Asked before deliveries of this many bytes are read. False holds them back.
pub type TakeRoom = Box<dyn FnMut(usize) -> bool + Send>;

pub(super) struct Pacer {
    pub take_room: TakeRoom,
    waiting: BTreeSet<QueueId>,
    turn: Option<QueueId>,
    /// The last queue to get something in its turn, and how many such grants there have been.
    served: (QueueId, usize),
}

impl Pacer {
    pub fn unlimited() -> Self {
        Self { take_room: Box::new(|_| true), waiting: BTreeSet::new(), turn: None, served: (QueueId(0), 0) }
    }

    /// If not, the queue gets a turn later.
    pub fn admits(&mut self, queue: QueueId, size: usize) -> bool {
        let is_turn = self.turn == Some(queue);
        let is_admitted = (is_turn || self.waiting.is_empty()) && (self.take_room)(size);
        if !is_admitted {
            self.waiting.insert(queue);
        } else if is_turn {
            self.served = (queue, self.served.1.wrapping_add(1));
        }
        is_admitted
    }

    /// Ends the current turn. `None` once nobody waits, or the room has run out.
    pub fn next_turn(&mut self) -> Option<QueueId> {
        if self.turn.take().is_some_and(|queue| self.waiting.contains(&queue)) {
            return None;
        }
        let after_served = self.waiting.range((Excluded(self.served.0), Unbounded)).next();
        let next = *after_served.or(self.waiting.first())?;
        self.turn = self.waiting.take(&next);
        self.turn
    }

    pub fn is_holding_back(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Which of a queue's nodes to serve first, so that they take turns too.
    pub fn first_of(&self, nodes: usize) -> usize {
        let scrambled = (self.served.1 as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        (scrambled as usize).checked_rem(nodes).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives room for `count` deliveries to queues that always want more, and says who got them.
    fn serve(pacer: &mut Pacer, mut count: u32) -> Vec<u64> {
        pacer.take_room = Box::new(move |_| count.checked_sub(1).map(|left| count = left).is_some());
        let mut served = Vec::new();
        while let Some(queue) = pacer.next_turn() {
            while pacer.admits(queue, 1) {
                served.push(queue.0);
            }
        }
        served
    }

    #[test]
    fn queues_that_wait_are_served_in_turn_and_before_newcomers() {
        let mut pacer = Pacer::unlimited();
        assert!(pacer.admits(QueueId(1), 1) && !pacer.is_holding_back());
        serve(&mut pacer, 0);
        assert!(!pacer.admits(QueueId(2), 1));
        pacer.take_room = Box::new(|_| true);
        assert!(!pacer.admits(QueueId(1), 1) && !pacer.admits(QueueId(3), 1));

        let served = [1, 0, 1, 1, 0, 0, 2].map(|room| serve(&mut pacer, room)).concat();
        assert_eq!(served, [1, 2, 3, 1, 1]);
    }
}
