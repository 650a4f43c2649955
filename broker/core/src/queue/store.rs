//! What the state machine needs from the place where messages are kept.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ids::Millis;
use crate::message::Message;

const SEQUENCE_BITS: u32 = 55;

/// A message's place in its queue, the same on every replica. Lower ids are delivered first: the
/// top bits fall as priority rises, and the rest counts the messages of that priority.
pub type MessageId = u64;

/// The id of the first message ever published with `priority`.
pub(super) fn first_id(priority: u8) -> MessageId {
    u64::from(u8::MAX - priority) << SEQUENCE_BITS
}

pub(super) fn priority_of(id: MessageId) -> u8 {
    u8::MAX - (id >> SEQUENCE_BITS) as u8
}

/// The first id of the messages that are dead-lettered without ever being ready.
pub(super) const FIRST_BYPASS_ID: MessageId = 256 << SEQUENCE_BITS;

/// The first id of the priority that `id` has.
pub(super) fn lane_of(id: MessageId) -> MessageId {
    id >> SEQUENCE_BITS << SEQUENCE_BITS
}

/// All that the state machine needs to know of a message in the backlog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    pub body_size: u32,
    /// The size of the whole envelope.
    pub stored_size: u32,
    pub failures: u32,
    pub expires_at: Option<Millis>,
}

/// Facts must come back exactly as they were inserted, or replicas would diverge.
pub trait MessageStore {
    type Error;

    fn insert(&mut self, id: MessageId, facts: Facts, message: Message);
    fn facts(&mut self, id: MessageId) -> Result<Facts, Self::Error>;
    /// These messages will not be asked for again.
    fn release(&mut self, ids: Range<MessageId>);
}

/// The messages that a queue still needs, as sorted ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LiveSet(Vec<Range<MessageId>>);

impl LiveSet {
    /// The parts of `span` that are live, in order.
    pub fn within(&self, span: Range<MessageId>) -> impl Iterator<Item = Range<MessageId>> + '_ {
        let first = self.0.partition_point(|range| range.end <= span.start);
        self.0[first..]
            .iter()
            .map(move |range| range.start.max(span.start)..range.end.min(span.end))
            .take_while(|range| !range.is_empty())
    }

    fn merge(&mut self) {
        self.0.sort_unstable_by_key(|range| range.start);
        self.0.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
    }
}

impl FromIterator<Range<MessageId>> for LiveSet {
    fn from_iter<I: IntoIterator<Item = Range<MessageId>>>(ranges: I) -> Self {
        let mut set = Self::default();
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            // Merging before growing keeps millions of neighbours from taking memory.
            if set.0.len() == set.0.capacity() {
                set.merge();
                set.0.reserve(set.0.len());
            }
            set.0.push(range);
        }
        set.merge();
        set
    }
}
