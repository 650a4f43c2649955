//! Annotations that consumers have added to messages. A stored message never changes, so they are kept
//! beside it, and put on each copy that leaves the queue.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::consumers::Key;
use super::{MessageId, MessageStore, Queue, Refusal, Reply};
use crate::conversion::{Annotations, annotate};
use crate::message::Message;

/// They are part of the queue's state, and so of every checkpoint.
const MAX_QUEUE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Notes {
    by_message: BTreeMap<MessageId, Annotations>,
    bytes: usize,
}

impl Notes {
    pub fn is_empty(&self) -> bool {
        self.by_message.is_empty()
    }

    fn add(&mut self, id: MessageId, more: &Annotations) -> bool {
        let earlier = self.by_message.get(&id);
        let merged = earlier.cloned().unwrap_or_default().merged(more);
        let bytes = self.bytes.saturating_sub(earlier.map_or(0, Annotations::size)) + merged.size();
        let fits = merged.size() <= Annotations::MAX_BYTES && bytes <= MAX_QUEUE_BYTES;
        if fits {
            self.by_message.insert(id, merged);
            self.bytes = bytes;
        }
        fits
    }

    fn remove_if(&mut self, ids: Range<MessageId>, is_gone: impl Fn(MessageId) -> bool) {
        for (_, annotations) in self.by_message.extract_if(ids, |&id, _| is_gone(id)) {
            self.bytes = self.bytes.saturating_sub(annotations.size());
        }
    }
}

impl Queue {
    /// The stored message with this id, as it is to be delivered, dead-lettered or shown.
    pub fn annotated(&self, id: MessageId, stored: Message) -> Message {
        match self.notes.by_message.get(&id) {
            Some(annotations) => annotate(&stored, annotations),
            None => stored,
        }
    }

    pub(super) fn annotate(&mut self, key: Key, numbers: RangeInclusive<u64>, more: &Annotations) -> Reply {
        let Some(consumer) = self.consumers.get(key) else { return Reply::Done };
        let mut held = consumer.unsettled.range(consumer.positions(numbers));
        let fits = held.all(|unsettled| self.notes.add(unsettled.item.id, more));
        if fits { Reply::Done } else { Reply::Refused(Refusal::TooMany) }
    }

    /// These messages have left the queue.
    pub(super) fn release(&mut self, ids: Range<MessageId>, store: &mut impl MessageStore) {
        if !self.notes.is_empty() {
            self.notes.remove_if(ids.clone(), |_| true);
        }
        store.release(ids);
    }

    pub(super) fn forget_dead_notes(&mut self) {
        if !self.notes.is_empty() {
            let live = self.live();
            self.notes.remove_if(0..MessageId::MAX, |id| live.within(id..id + 1).next().is_none());
        }
    }
}
