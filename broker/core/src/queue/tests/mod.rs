mod backup;
mod conversation;
mod model;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;

use super::*;
use crate::codec;
use crate::ids::ClientId;
use crate::message::{Message, PackBuilder, Parts};

#[derive(Default)]
struct MapStore(BTreeMap<MessageId, (Facts, Message)>);

impl MessageStore for MapStore {
    type Error = Infallible;

    fn insert(&mut self, id: MessageId, facts: Facts, message: Message) {
        assert!(self.0.insert(id, (facts, message)).is_none(), "id {id} was used twice");
    }

    fn facts(&mut self, id: MessageId) -> Result<Facts, Infallible> {
        Ok(self.0[&id].0)
    }

    fn release(&mut self, ids: Range<MessageId>) {
        self.0.retain(|id, _| !ids.contains(id));
    }
}

/// A queue with one node that talks to it. A message is known by its routing key.
struct Rig {
    queue: Queue,
    store: MapStore,
    now: Millis,
    origin: Incarnation,
    sequence: u64,
    received: u64,
}

fn consumer(serial: u64) -> ConsumerId {
    ConsumerId { client: ClientId(1), serial }
}

fn publish(name: u32, parts: Parts<'_>) -> Op {
    let mut pack = PackBuilder::default();
    pack.push(&Parts { routing_key: &name.to_le_bytes(), ..parts });
    Op::Publish(pack.finish())
}

impl Rig {
    fn new(settings: Settings) -> Self {
        let origin = Incarnation { node: NodeId::from_random(1), boot: 1 };
        let mut rig = Self {
            queue: Queue::default(),
            store: MapStore::default(),
            now: 1,
            origin,
            sequence: 0,
            received: 0,
        };
        rig.apply(Command::Configure { settings, metadata_index: 1 });
        rig
    }

    /// Returns the node's new outputs.
    fn apply(&mut self, command: Command) -> Vec<Output> {
        let Ok(()) = self.queue.apply(&Entry { at: self.now, command }, &mut self.store);
        let live: Vec<MessageId> = self.queue.live().within(0..u64::MAX).flatten().collect();
        assert!(self.store.0.keys().eq(&live), "the store holds more or less than what is live");
        let Some(origin) = self.queue.origin(self.origin) else { return Vec::new() };
        let seen = std::mem::replace(&mut self.received, origin.end()).saturating_sub(origin.acknowledged);
        origin.outbox.iter().skip(seen as usize).cloned().collect()
    }

    fn batch(&self, sequence: u64, ops: Vec<Op>) -> Batch {
        Batch {
            origin: self.origin,
            sequence,
            oldest: false,
            epoch: Some(self.queue.epoch()),
            received: self.received,
            ops,
        }
    }

    fn send(&mut self, op: Op) -> Vec<Output> {
        self.sequence += 1;
        self.apply(Command::Batch(self.batch(self.sequence, vec![op])))
    }

    fn name_of(&self, item: &Item) -> u32 {
        self.name_of_id(item.id)
    }

    fn name_of_id(&self, id: MessageId) -> u32 {
        u32::from_le_bytes(self.store.0[&id].1.parts().routing_key.try_into().unwrap())
    }

    fn restore_from_snapshot(&mut self) {
        let restored: Queue = codec::decode(&codec::encode(&self.queue)).unwrap();
        assert_eq!(restored, self.queue);
        self.queue = restored;
    }
}
