//! An application on one node: it publishes with confirms, and consumes with every kind of settlement.

use std::collections::BTreeMap;

use warren_cluster::client::{Event, Request, Ticket};
use warren_core::ids::{ClientId, ConsumerId, QueueId};
use warren_core::message::{PackBuilder, Parts};
use warren_core::queue::{ConsumeOptions, Delivery, Op, Outcome, Refusal, Reply};
use warren_core::stream::{Membership, Publisher, StreamOp};
use warren_protocol::stream::PublishedBuilder;

use crate::history::History;
use crate::label::Label;
use crate::reader::Reader;

pub const ID: ClientId = ClientId(1);
const MAX_UNCONFIRMED_PACKS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// What its consumers reject is dead-lettered.
    Quorum,
    /// It keeps this role when it is converted.
    Classic,
    DeadLetters,
    /// Every client reads all of it, and they form one consumer group.
    Stream,
}

/// What the applications are doing.
#[derive(Clone, Default)]
pub struct Workload {
    pub queues: Vec<(QueueId, Role)>,
    /// The chance that a client publishes to a queue in one tick.
    pub publishing: f64,
    /// The same for a change to the topology.
    pub administering: f64,
    pub consuming: bool,
    /// Consumers come and go, take their time, and give messages back.
    pub fickle: bool,
}

/// What a ticket is for.
enum Awaited {
    Confirm(QueueId, Vec<Label>),
    Subscription(ConsumerId),
    Settlement(ConsumerId, Label),
    OffsetStored(u64),
    /// With the offset that had been confirmed when the question was asked.
    Offset(Option<u64>),
}

#[derive(Default)]
pub struct Client {
    publisher: u32,
    next_sequence: u32,
    serial: u64,
    awaited: BTreeMap<Ticket, Awaited>,
    consumers: BTreeMap<ConsumerId, (QueueId, Role)>,
    /// Each with its delivery's number.
    unsettled: Vec<(ConsumerId, u64, Label)>,
    pub requests: Vec<Request>,
    pub reader: Reader,
    /// Its consumer, while that is the active one of the stream's group.
    pub active: Option<ConsumerId>,
}

impl Client {
    pub fn new(publisher: u32) -> Self {
        Self { publisher, ..Self::default() }
    }

    pub fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn unconfirmed(&self, queue: QueueId) -> usize {
        self.awaited.values().filter(|it| matches!(it, Awaited::Confirm(to, _) if *to == queue)).count()
    }

    fn request(&mut self, queue: QueueId, op: Op, awaited: Option<Awaited>) {
        self.serial += 1;
        self.requests.push(Request { queue, op, ticket: awaited.is_some().then_some(self.serial) });
        self.awaited.extend(awaited.map(|awaited| (self.serial, awaited)));
    }

    pub fn act(&mut self, workload: &Workload, history: &mut History, random: &mut fastrand::Rng) {
        self.settle(workload, history, random);
        for &(queue, role) in &workload.queues {
            if role != Role::DeadLetters
                && random.f64() < workload.publishing
                && self.unconfirmed(queue) < MAX_UNCONFIRMED_PACKS
            {
                self.publish(queue, role, history, random);
            }
            match self.consumers.iter().find(|(_, it)| it.0 == queue).map(|(&consumer, _)| consumer) {
                Some(consumer) if !workload.consuming || (workload.fickle && random.u8(..50) == 0) => {
                    self.forget(consumer);
                    self.request(queue, Op::Close { consumer }, None);
                }
                None if workload.consuming => self.subscribe(queue, role, random),
                _ => {}
            }
        }
    }

    fn subscribe(&mut self, queue: QueueId, role: Role, random: &mut fastrand::Rng) {
        let consumer = ConsumerId { client: ID, serial: self.serial };
        let options = ConsumeOptions { prefetch: random.u32(0..40), ..ConsumeOptions::default() };
        let group = Some(Membership { name: "group".to_owned(), partition: Some(5) });
        let op = match role {
            Role::Stream => Op::Stream(StreamOp::Subscribe { consumer, group }),
            _ => Op::Consume { consumer, options },
        };
        self.consumers.insert(consumer, (queue, role));
        self.request(queue, op, Some(Awaited::Subscription(consumer)));
    }

    fn forget(&mut self, consumer: ConsumerId) {
        self.consumers.remove(&consumer);
        self.active.take_if(|active| *active == consumer);
    }

    pub fn publish(&mut self, queue: QueueId, role: Role, history: &mut History, random: &mut fastrand::Rng) {
        let sequences = self.next_sequence..self.next_sequence + random.u32(1..5);
        self.next_sequence = sequences.end;
        let labels: Vec<Label> =
            sequences.map(|sequence| Label { publisher: self.publisher, sequence }).collect();
        labels.iter().for_each(|&label| history.publish(label, role));
        let op =
            if role == Role::Stream { self.append(queue, &labels, history, random) } else { pack(&labels) };
        self.request(queue, op, Some(Awaited::Confirm(queue, labels)));
    }

    /// For a queue that may be deleted at any time. Nobody follows what becomes of the message.
    pub fn litter(&mut self, queue: QueueId) {
        self.request(queue, pack(&[Label::LARGE; 5]), None);
    }

    fn append(
        &mut self,
        queue: QueueId,
        labels: &[Label],
        history: &History,
        random: &mut fastrand::Rng,
    ) -> Op {
        let mut entries = PublishedBuilder::default();
        for label in labels {
            entries.push_numbered(label.sequence.into(), None, |out| out.extend(label.body()));
        }
        let name = self.publisher.to_string();
        let publisher = self.publisher.is_multiple_of(2).then(|| Publisher { name: name.clone(), token: 0 });
        let is_named = publisher.is_some();
        let append = Op::Stream(StreamOp::Append { publisher, messages: entries.finish() });
        match random.u8(..8) {
            // A named publisher may repeat itself.
            0 if is_named => self.request(queue, append.clone(), None),
            1 => {
                let offset = self.serial;
                let store = Op::Stream(StreamOp::StoreOffset { name, offset });
                self.request(queue, store, Some(Awaited::OffsetStored(offset)));
            }
            2 => {
                let name = random.u32(..=self.publisher);
                let query = Op::Stream(StreamOp::QueryOffset { name: name.to_string() });
                self.request(queue, query, Some(Awaited::Offset(history.stored_offset(name))));
            }
            _ => {}
        }
        append
    }

    pub fn hear(&mut self, event: Event, history: &mut History) {
        match event {
            Event::Replied { ticket, reply } => self.take_reply(ticket, reply, history),
            Event::Activated { consumer, active } => {
                let Some(&(queue, _)) = self.consumers.get(&consumer) else { return };
                self.active = active.then_some(consumer);
                if !active {
                    self.request(queue, Op::Stream(StreamOp::SteppedDown { consumer }), None);
                }
            }
            Event::Cancelled { consumer, .. } => self.forget(consumer),
            Event::Delivered { consumer, deliveries } => self.take(consumer, &deliveries, history),
        }
    }

    fn take_reply(&mut self, ticket: Ticket, reply: Reply, history: &mut History) {
        match (self.awaited.remove(&ticket), reply) {
            (None, reply) => history.violate(format!("a request was answered again, with {reply:?}")),
            (Some(Awaited::Confirm(_, labels)), Reply::Done) => {
                labels.into_iter().for_each(|label| history.confirm(label))
            }
            // Only a node that has been removed may say this. On any other, the publish shows as stuck.
            (Some(publish @ Awaited::Confirm(..)), Reply::Refused(Refusal::Unavailable)) => {
                self.awaited.insert(ticket, publish);
            }
            (Some(Awaited::Confirm(queue, _)), reply) => {
                history.violate(format!("{queue:?} answered a publish with {reply:?}"))
            }
            (Some(Awaited::Subscription(consumer)), Reply::Refused(_)) => self.forget(consumer),
            // A queue that has taken a consumer's messages back says so before it confirms anything later.
            (Some(Awaited::Settlement(consumer, label)), Reply::Done)
                if self.consumers.contains_key(&consumer) =>
            {
                history.settlement_confirmed(label)
            }
            (Some(Awaited::OffsetStored(offset)), Reply::Done) => {
                history.offset_stored(self.publisher, offset)
            }
            (Some(Awaited::Offset(before)), Reply::Stored(found)) => history.offset_found(found, before),
            _ => {}
        }
    }

    fn take(&mut self, consumer: ConsumerId, deliveries: &[Delivery], history: &mut History) {
        let Some(&(queue, role)) = self.consumers.get(&consumer) else { return };
        for delivery in deliveries {
            let Some(label) = Label::of(delivery.message.parts().body) else {
                return history.violate("a body was damaged".to_owned());
            };
            history.summary.trace(label);
            if role != Role::DeadLetters {
                history.deliver(u64::from(self.publisher) << 32 | consumer.serial, label, delivery.history);
            }
            self.unsettled.push((consumer, delivery.number, label));
        }
        let bytes = deliveries.iter().map(Delivery::cost).sum();
        self.request(queue, Op::Credit { consumer, bytes }, None);
    }

    pub fn settle(&mut self, workload: &Workload, history: &mut History, random: &mut fastrand::Rng) {
        for (consumer, number, label) in std::mem::take(&mut self.unsettled) {
            let Some(&(queue, role)) = self.consumers.get(&consumer) else { continue };
            let outcome = match random.u8(..20) {
                0 if workload.fickle => Outcome::Return,
                1 if workload.fickle => Outcome::Fail,
                2 if role == Role::Quorum => Outcome::Reject,
                _ => Outcome::Ack,
            };
            history.settle(label, outcome);
            let is_final = matches!(outcome, Outcome::Ack | Outcome::Reject) && role != Role::DeadLetters;
            let op = Op::Settle { consumer, first: number, last: number, outcome };
            self.request(queue, op, is_final.then_some(Awaited::Settlement(consumer, label)));
        }
    }
}

fn pack(labels: &[Label]) -> Op {
    let mut pack = PackBuilder::default();
    for label in labels {
        pack.push(&Parts { properties: &[0, 0], body: &label.body(), ..Parts::default() });
    }
    Op::Publish(pack.finish())
}
