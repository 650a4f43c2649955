//! Which inputs are quickly handled and flushed, without reading the disk. A host may do those on any thread.

use warren_core::ids::{Millis, QueueId};

use super::{Shard, ShardInput};
use crate::wire::QueueMessage;

const MOST_QUEUES: usize = 4;
/// Bounds what one input can cause to be delivered.
const MOST_RESIDENT: usize = 256 << 10;
/// Bounds what one input can commit.
const MOST_UNAPPLIED: usize = 64 << 10;

impl Shard {
    pub fn awaits_log(&self) -> bool {
        self.context.journal.waiting().next().is_some()
    }

    pub fn is_light_input(&self, input: &ShardInput, now: Millis) -> bool {
        match input {
            ShardInput::Peer { message: QueueMessage::Transfer(..), .. } => false,
            ShardInput::Peer { queue, .. } => self.is_light([*queue], now),
            ShardInput::Synced(_) => self.is_light(self.context.journal.waiting(), now),
            _ => false,
        }
    }

    /// For a small input to each of these queues.
    pub fn is_light(&self, queues: impl IntoIterator<Item = QueueId>, now: Millis) -> bool {
        let is_in_memory = |queue| {
            self.replicas.get(&queue).is_none_or(|it| {
                it.incoming.is_none()
                    && it.store.segments().next().is_none()
                    && it.store.resident_weight() <= MOST_RESIDENT
                    && it.group.as_ref().is_none_or(|group| group.is_applied_but_for(MOST_UNAPPLIED))
            })
        };
        // A flush also serves whichever queues wait for memory or for a time.
        let is_alone = !self.context.pacer.is_holding_back() && self.next_timer().is_none_or(|at| at > now);
        is_alone && (1..).zip(queues).all(|(count, queue)| count <= MOST_QUEUES && is_in_memory(queue))
    }
}
