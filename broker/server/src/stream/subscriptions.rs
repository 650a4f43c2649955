//! Subscriptions: credit, deliveries, and taking turns in a group with a single active consumer.

use std::collections::BTreeMap;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use warren_core::access::Access;
use warren_core::ids::{ConsumerId, NodeId, QueueId};
use warren_core::metadata::Name;
use warren_core::queue::{Op, Refusal, Reply};
use warren_core::stream::{Filter, Membership, StreamOp};
use warren_protocol::amqp091::Table;
use warren_protocol::stream::{Body, Code, Correlation, OffsetSpec, ServerFrame, Subscribe};

use super::connection::Connection;
use super::limits;
use super::outbox::Purpose;
use super::reading::{Progress, Reading, code_of};
use crate::broker::Broker;
use crate::broker::streams::ReadError;
use crate::budget::Share;
use crate::directory::{ConsumerDetails, ConsumerReport, SubscriptionReport};
use crate::system;
use crate::traffic::Figure;

pub struct Subscription {
    consumer: ConsumerId,
    pub stream: QueueId,
    pub stream_name: Name,
    offset: OffsetSpec,
    filter: Option<Filter>,
    properties: Table,
    /// The Subscribe, until it is answered.
    request: Option<Correlation>,
    /// The id of the latest consumer update, until it is answered.
    update: Option<u32>,
    /// For whichever of those a group's member waits for.
    deadline: Option<Instant>,
    reading: Reading,
    figures: SubscriptionReport,
    _room: Share,
}

impl Subscription {
    pub fn report(&self) -> ConsumerReport {
        let details =
            ConsumerDetails::Stream { subscription: self.figures, properties: self.properties.clone() };
        ConsumerReport { queue: self.stream, details }
    }
}

#[derive(Default)]
pub struct Subscriptions {
    pub by_id: BTreeMap<u8, Subscription>,
    /// Who is asked first for progress, so that a busy subscription starves no other.
    next_turn: u8,
}

impl Subscriptions {
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        has_room: bool,
    ) -> Poll<(u8, Result<Progress, ReadError>)> {
        let mut poll = |(&id, it): (&u8, &mut Subscription)| match it
            .reading
            .poll(context, if has_room { it.figures.credit } else { 0 })
        {
            Poll::Ready(progress) => Some((id, progress)),
            Poll::Pending => None,
        };
        let found = self.by_id.range_mut(self.next_turn..).find_map(&mut poll);
        let found = found.or_else(|| self.by_id.range_mut(..self.next_turn).find_map(&mut poll));
        found.inspect(|(id, _)| self.next_turn = id.wrapping_add(1)).map_or(Poll::Pending, Poll::Ready)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.by_id.values().filter_map(|subscription| subscription.deadline).min()
    }

    pub fn find(&mut self, consumer: ConsumerId) -> Option<&mut Subscription> {
        self.by_id.values_mut().find(|subscription| subscription.consumer == consumer)
    }
}

fn property<'a>(properties: &[(&str, &'a str)], name: &str) -> Option<&'a str> {
    properties.iter().rfind(|property| property.0 == name).map(|property| property.1)
}

fn filter_of(properties: &[(&str, &str)]) -> Option<Filter> {
    let values = || properties.iter().filter(|(name, _)| name.starts_with("filter.")).map(|(_, value)| value);
    values().next().map(|_| Filter::new(values(), property(properties, "match-unfiltered") == Some("true")))
}

fn is_cut_off(broker: &Broker, stream: QueueId) -> bool {
    let (metadata, status, now) = (broker.metadata(), broker.status(), system::now());
    let is_lost = |&node: &NodeId| {
        let silence = Duration::from_millis(now.saturating_sub(status.contacts.get(node).since));
        !status.contacts.is_reachable(node) && silence >= limits::CUT_OFF_TIME
    };
    let placement = metadata.queue_by_id(stream).map(|stream| &stream.placement);
    placement.is_some_and(|it| it.nodes().filter(is_lost).count() * 2 >= it.replicas.len())
}

impl Connection {
    /// On success the response comes later: once the start is found, or the group is joined.
    pub fn subscribe(&mut self, request: Correlation, subscribe: &Subscribe<'_>) -> Result<(), Code> {
        let &Subscribe { subscription: id, stream, offset, credit, ref properties } = subscribe;
        let stream = self.stream(stream, Access::Read)?;
        if self.subscriptions.by_id.contains_key(&id) {
            return Err(Code::SubscriptionExists);
        }
        let size: usize = properties.iter().map(|(name, value)| 4 + name.len() + value.len()).sum();
        if size > limits::PROPERTY_BYTES {
            return Err(Code::PreconditionFailed);
        }
        let group = self.membership(stream.id, properties)?;
        let table = super::table_of(properties);
        let _room = self.take_room(&table)?;
        let consumer = ConsumerId { client: self.outbox.client(), serial: self.next_serial() };
        let is_active = group.as_ref().map(|_| false);
        let subscription = Subscription {
            consumer,
            stream: stream.id,
            stream_name: stream.name.clone(),
            offset,
            filter: filter_of(properties),
            properties: table,
            _room,
            request: Some(request),
            update: None,
            deadline: group.as_ref().map(|_| self.now + limits::JOIN_TIME),
            reading: match group {
                Some(_) => Reading::Stopped,
                None => Reading::seek(self.broker(), stream.id, offset),
            },
            figures: SubscriptionReport {
                id,
                credit: credit.into(),
                consumed: 0,
                next_offset: None,
                is_active,
            },
        };
        self.subscriptions.by_id.insert(id, subscription);
        let op = Op::Stream(StreamOp::Subscribe { consumer, group });
        self.outbox.submit(stream.id, op, Purpose::Subscribe(consumer));
        Ok(())
    }

    fn membership(&self, stream: QueueId, properties: &[(&str, &str)]) -> Result<Option<Membership>, Code> {
        let name = property(properties, "name").unwrap_or_default();
        let is_member = property(properties, "single-active-consumer") == Some("true");
        if name.len() > limits::NAME_BYTES || (is_member && name.is_empty()) {
            return Err(Code::PreconditionFailed);
        }
        let partition = || {
            let metadata = self.broker().metadata();
            let partitions = metadata.partitions(self.vhost(), property(properties, "super-stream")?)?;
            partitions.iter().position(|partition| partition.stream.id == stream)?.try_into().ok()
        };
        Ok(is_member.then(|| Membership { name: name.to_owned(), partition: partition() }))
    }

    pub fn on_subscribe_answered(&mut self, consumer: ConsumerId, reply: &Reply) {
        let Some(subscription) = self.subscriptions.find(consumer) else { return };
        let SubscriptionReport { id, is_active, .. } = subscription.figures;
        match reply {
            Reply::Done if is_active.is_some() => self.accept_subscription(id),
            Reply::Done => {}
            Reply::Refused(Refusal::Gone) => self.fail_subscription(id, Code::StreamDoesNotExist),
            Reply::Refused(Refusal::Unavailable) => self.fail_subscription(id, Code::StreamNotAvailable),
            _ => self.fail_subscription(id, Code::PreconditionFailed),
        }
    }

    fn accept_subscription(&mut self, id: u8) {
        if let Some(subscription) = self.subscriptions.by_id.get_mut(&id)
            && let Some(request) = subscription.request.take()
        {
            subscription.deadline = None;
            self.respond(request, Ok(Body::Empty));
        }
    }

    /// Once a subscription is accepted, the protocol can only take its whole stream away.
    fn fail_subscription(&mut self, id: u8, code: Code) {
        match self.subscriptions.by_id.get(&id) {
            Some(&Subscription { request: None, stream, .. }) => self.lose_stream(stream),
            _ => _ = self.end_subscription(id, code),
        }
    }

    /// Says whether the client knew of it. If not, `code` answers its Subscribe.
    pub fn end_subscription(&mut self, id: u8, code: Code) -> bool {
        let Some(Subscription { consumer, stream, request, .. }) = self.subscriptions.by_id.remove(&id)
        else {
            return false;
        };
        self.outbox.submit(stream, Op::Close { consumer }, Purpose::Unheeded);
        request.map(|request| self.respond(request, Err(code))).is_none()
    }

    pub fn unsubscribe(&mut self, id: u8) -> Result<(), Code> {
        if !self.subscriptions.by_id.contains_key(&id) {
            return Err(Code::SubscriptionDoesNotExist);
        }
        self.accept_subscription(id);
        self.end_subscription(id, Code::Ok);
        Ok(())
    }

    pub fn add_credit(&mut self, id: u8, chunks: u16) {
        let code = match self.subscriptions.by_id.get_mut(&id) {
            Some(subscription) => {
                subscription.figures.credit = subscription.figures.credit.saturating_add(chunks.into());
                if !matches!(subscription.reading, Reading::Stopped) {
                    return;
                }
                // As in RabbitMQ, an inactive member keeps the credit all the same.
                Code::PreconditionFailed
            }
            None => Code::SubscriptionDoesNotExist,
        };
        self.output.send(&ServerFrame::CreditRefused { subscription: id, code });
    }

    pub fn on_progress(&mut self, id: u8, progress: Result<Progress, ReadError>) {
        let Some(subscription) = self.subscriptions.by_id.get_mut(&id) else { return };
        let (broker, figures) = (&self.node.broker, &mut subscription.figures);
        match progress {
            Ok(Progress::Found(offset)) => {
                let reader = broker.read_stream(subscription.stream, offset, subscription.filter.clone());
                (subscription.reading, figures.next_offset) = (Reading::start(reader), Some(offset));
                self.accept_subscription(id);
            }
            Ok(Progress::Read { .. })
                if figures.is_active.is_some() && is_cut_off(broker, subscription.stream) =>
            {
                self.fail_subscription(id, Code::StreamNotAvailable)
            }
            Ok(Progress::Read { chunks, last_chunk }) => {
                let records = chunks.iter().map(|chunk| u64::from(chunk.records())).sum();
                broker.counters().add(Figure::Delivered, records);
                figures.consumed += records;
                for chunk in &chunks {
                    self.output.deliver(id, self.delivers_v2.then_some(last_chunk), chunk);
                    figures.credit = figures.credit.saturating_sub(1);
                    figures.next_offset = Some(chunk.end_offset());
                }
            }
            Err(error) => self.fail_subscription(id, code_of(error)),
        }
    }

    pub fn on_activated(&mut self, consumer: ConsumerId, active: bool) {
        let Some(id) = self.subscriptions.find(consumer).map(|it| it.figures.id) else { return };
        self.accept_subscription(id);
        let (update, deadline) = (self.next_serial() as u32, self.now + limits::UPDATE_TIME);
        self.subscriptions.by_id.entry(id).and_modify(|member| {
            (member.reading, member.figures.is_active) = (Reading::Stopped, Some(active));
            (member.update, member.deadline) = (Some(update), Some(deadline));
        });
        self.output.send(&ServerFrame::ConsumerUpdate { id: update, subscription: id, active });
    }

    /// The answer to an update that a newer one has overtaken means nothing.
    pub fn on_consumer_updated(&mut self, update: u32, offset: Option<OffsetSpec>) {
        let Some(member) = self.subscriptions.by_id.values_mut().find(|it| it.update == Some(update)) else {
            return;
        };
        (member.update, member.deadline) = (None, None);
        if member.figures.is_active == Some(true) {
            member.reading = Reading::seek(&self.node.broker, member.stream, offset.unwrap_or(member.offset));
        } else {
            let op = Op::Stream(StreamOp::SteppedDown { consumer: member.consumer });
            self.outbox.submit(member.stream, op, Purpose::Unheeded);
        }
    }

    pub fn check_subscription_deadlines(&mut self) {
        while let Some((&id, late)) =
            self.subscriptions.by_id.iter().find(|(_, it)| it.deadline.is_some_and(|at| at <= self.now))
        {
            if late.update.is_some() {
                return self.close("the client did not answer a consumer update");
            }
            self.end_subscription(id, Code::StreamNotAvailable);
        }
    }
}
