//! Starting and ending consumers, gets, and prefetch limits.

use std::sync::Arc;

use warren_core::ids::ConsumerId;
use warren_core::metadata::QueueRecord;
use warren_core::queue::{CancelReason, ConsumeOptions, Delivery, Op, Outcome, QueueKind, Refusal, Reply};
use warren_protocol::amqp091::method::{
    BasicCancel, BasicCancelOk, BasicConsume, BasicConsumeOk, BasicGet, BasicGetEmpty, BasicQos, BasicQosOk,
};
use warren_protocol::amqp091::{Method, ReplyCode, Table, Value};

use super::channel::Channel;
use super::consume_stream::{STREAM_ARGUMENTS, refuse_for_stream};
use super::wait::{Next, count_for_wire};
use crate::front::context::Context;
use crate::front::error::{Error, Result};
use crate::front::jobs::Answer;
use crate::front::limits;
use crate::front::names;
use crate::front::registry::ConsumerRoom;
use crate::front::reply_to;

pub struct Consumer {
    pub queue: Arc<QueueRecord>,
    pub tag: Vec<u8>,
    pub auto_ack: bool,
    /// Its own limit. 0 is none.
    pub prefetch: u16,
    /// The cost of deliveries that have left, and that the queue has not heard of yet.
    pub credit: u64,
    pub options: ConsumeOptions,
    _room: ConsumerRoom,
}

/// A consumer that has no queue yet.
pub struct Subscription {
    pub tag: Vec<u8>,
    pub auto_ack: bool,
    pub no_wait: bool,
}

pub struct Get {
    pub queue: Arc<QueueRecord>,
    pub consumer: ConsumerId,
    pub auto_ack: bool,
    pub delivery: Option<Delivery>,
}

impl Consumer {
    /// The limit that the queue applies. The channel's limit is part of it, so that few deliveries are parked.
    fn queue_prefetch(&self, channel_prefetch: u16) -> u32 {
        let limits =
            [self.prefetch, channel_prefetch].into_iter().filter(|&limit| limit > 0 && !self.auto_ack);
        limits.min().unwrap_or(0).into()
    }
}

fn consume_options(arguments: &Table, queue: &QueueRecord) -> Result<ConsumeOptions> {
    let invalid = |key: &str, why: &str| {
        Error::precondition(format!("invalid arg '{key}' for {}{why}", queue.resource()))
    };
    let integer = |key: &str| {
        let unacceptable =
            |value: &Value| invalid(key, &format!(": {{unacceptable_type,{}}}", value.type_name()));
        arguments.get(key).map(|value| value.as_i64().ok_or_else(|| unacceptable(value))).transpose()
    };
    if let Some(key) = STREAM_ARGUMENTS.into_iter().find(|key| arguments.get(key).is_some()) {
        return Err(Error::argument_of_another_type(key, queue));
    }
    let timeout = integer("x-consumer-timeout")?.map(|millis| {
        u64::try_from(millis)
            .map_err(|_| invalid("x-consumer-timeout", &format!(": {{value_negative,{millis}}}")))
    });
    Ok(ConsumeOptions {
        priority: integer("x-priority")?.unwrap_or(0),
        timeout: timeout.transpose()?,
        ..ConsumeOptions::default()
    })
}

impl Channel {
    pub fn qos(&mut self, method: BasicQos, context: &mut Context) -> Result {
        if method.prefetch_size != 0 {
            return Err(Error::new(
                ReplyCode::NotImplemented,
                format!("prefetch_size!=0 ({})", method.prefetch_size),
            ));
        }
        // As in RabbitMQ, setting the limit for consumers lifts the channel's.
        let channel_prefetch = if method.global { method.prefetch_count } else { 0 };
        if !method.global {
            self.consumer_prefetch = method.prefetch_count;
        }
        for (&id, consumer) in &self.consumers {
            let prefetch = consumer.queue_prefetch(channel_prefetch);
            if prefetch != consumer.queue_prefetch(self.channel_prefetch) {
                context.outbox.submit(consumer.queue.id, Op::Prefetch { consumer: id, prefetch }, None);
            }
        }
        self.channel_prefetch = channel_prefetch;
        self.reply(Method::BasicQosOk(BasicQosOk {}), context)?;
        self.unpark(context);
        Ok(())
    }

    pub fn consume(&mut self, method: BasicConsume<'_>, context: &mut Context) -> Result {
        if self.consumer_tags.contains_key(method.consumer_tag) {
            let tag = String::from_utf8_lossy(method.consumer_tag);
            return Err(Error::new(ReplyCode::NotAllowed, format!("attempt to reuse consumer tag '{tag}'")));
        }
        if self.consumers.len() >= limits::CONSUMERS_PER_CHANNEL {
            let detail =
                format!("reached maximum ({}) of consumers per channel", limits::CONSUMERS_PER_CHANNEL);
            return Err(Error::new(ReplyCode::NotAllowed, detail));
        }
        context.registration.check_room_for_consumer()?;
        let tag = match method.consumer_tag {
            [] => names::generate("amq.ctag")?.into_bytes(),
            tag => tag.to_vec(),
        };
        let subscription = Subscription { tag, auto_ack: method.no_ack, no_wait: method.no_wait };
        if method.queue == reply_to::PSEUDO_QUEUE.as_bytes() {
            return self.consume_replies(subscription, context);
        }
        let queue = self.readable_queue(method.queue, context)?;
        let arguments = method.arguments.to_table()?;
        if queue.kind == QueueKind::Stream {
            return self.consume_stream(queue, subscription, &arguments, context);
        }
        let options = consume_options(&arguments, &queue)?;
        self.subscribe(
            queue,
            subscription,
            ConsumeOptions { exclusive: method.exclusive, ..options },
            context,
        )
    }

    pub fn subscribe(
        &mut self,
        queue: Arc<QueueRecord>,
        subscription: Subscription,
        options: ConsumeOptions,
        context: &mut Context,
    ) -> Result {
        let no_wait = subscription.no_wait;
        let (consumer, prefetch) = self.add_consumer(queue.clone(), subscription, options, context);
        let options = ConsumeOptions { prefetch, ..options };
        self.ask(&queue, Op::Consume { consumer, options }, Next::Consume { consumer, no_wait }, context)
    }

    /// Gives the consumer's id, and the prefetch limit for its queue.
    pub fn add_consumer(
        &mut self,
        queue: Arc<QueueRecord>,
        Subscription { tag, auto_ack, .. }: Subscription,
        options: ConsumeOptions,
        context: &mut Context,
    ) -> (ConsumerId, u32) {
        let consumer = Consumer {
            queue,
            tag: tag.clone(),
            auto_ack,
            prefetch: self.consumer_prefetch,
            credit: 0,
            options,
            _room: context.registration.room_for_consumer(),
        };
        let prefetch = consumer.queue_prefetch(self.channel_prefetch);
        let id = context.new_consumer(self.number);
        self.consumers.insert(id, Box::new(consumer));
        self.consumer_tags.insert(tag, id);
        (id, prefetch)
    }

    pub fn after_consume(
        &mut self,
        id: ConsumerId,
        no_wait: bool,
        reply: Reply,
        context: &mut Context,
    ) -> Result {
        let Some(consumer) = self.consumers.get(&id) else { return Ok(()) };
        if reply != Reply::Done {
            return Err(Error::from_queue(&consumer.queue, &reply));
        }
        self.reply_unless(
            no_wait,
            Method::BasicConsumeOk(BasicConsumeOk { consumer_tag: &consumer.tag }),
            context,
        )
    }

    pub fn cancel(&mut self, method: BasicCancel<'_>, context: &mut Context) -> Result {
        let Some((&id, consumer)) =
            self.consumer_tags.get(method.consumer_tag).and_then(|id| self.consumers.get_key_value(id))
        else {
            let cancelled = BasicCancelOk { consumer_tag: method.consumer_tag };
            return self.reply_unless(method.no_wait, Method::BasicCancelOk(cancelled), context);
        };
        let next = Next::Cancel { consumer: id, no_wait: method.no_wait };
        self.ask(&consumer.queue.clone(), Op::Cancel { consumer: id }, next, context)
    }

    pub fn after_cancel(
        &mut self,
        id: ConsumerId,
        no_wait: bool,
        reply: Reply,
        context: &mut Context,
    ) -> Result {
        let Some(consumer) = self.consumers.get(&id) else { return Ok(()) };
        if reply == Reply::Refused(Refusal::Unavailable) {
            return Err(Error::from_queue(&consumer.queue, &reply));
        }
        let cancelled = BasicCancelOk { consumer_tag: &consumer.tag };
        self.reply_unless(no_wait, Method::BasicCancelOk(cancelled), context)?;
        self.forget_consumer(id, context);
        Ok(())
    }

    /// The queue has ended a consumer.
    pub fn on_cancelled(&mut self, id: ConsumerId, reason: CancelReason, context: &mut Context) -> Result {
        if let Some(wait) = &mut self.wait {
            match wait.next {
                // Some clients fail a deletion if the cancel that it causes comes before `queue.delete-ok`.
                Next::Delete { ref queue, ref mut cancelled, .. }
                    if reason == CancelReason::QueueDeleted
                        && self.consumers.get(&id).is_some_and(|consumer| consumer.queue.id == queue.id) =>
                {
                    cancelled.push(id);
                    return Ok(());
                }
                Next::Cancel { consumer, .. } if consumer == id => {
                    let ticket = wait.ticket;
                    return self.on_answer(ticket, Answer::Queue(Reply::Done), context);
                }
                // The client must hear that the consumer began before it hears that it ended.
                Next::Consume { consumer, .. } if consumer == id => {
                    let ticket = wait.ticket;
                    self.on_answer(ticket, Answer::Queue(Reply::Done), context)?;
                }
                _ => {}
            }
        }
        let Some(consumer) = self.forget_consumer(id, context) else { return Ok(()) };
        // A client takes a cancel as final. A replicated queue is still there, so the client should reconnect.
        let should_return = reason == CancelReason::Disconnected && consumer.queue.kind != QueueKind::Classic;
        if context.peer.cancel_notify && !should_return {
            return self.reply(
                Method::BasicCancel(BasicCancel { consumer_tag: &consumer.tag, no_wait: true }),
                context,
            );
        }
        self.method = Default::default();
        match reason {
            CancelReason::QueueDeleted => Ok(()),
            CancelReason::Timeout => Err(Error::precondition(format!(
                "delivery acknowledgement on channel {} timed out",
                self.number
            ))),
            // Nothing else would tell this client to subscribe again.
            CancelReason::Disconnected => Err(Error::new(
                ReplyCode::ConnectionForced,
                format!("lost contact with {}", consumer.queue.resource()),
            )),
        }
    }

    /// What the client has been sent stays unacknowledged. What it has not goes back.
    fn forget_consumer(&mut self, id: ConsumerId, context: &mut Context) -> Option<Box<Consumer>> {
        let consumer = self.consumers.remove(&id)?;
        self.consumer_tags.remove(&consumer.tag);
        context.output.end_windows(|ended| ended == id);
        self.reply_address.take_if(|address| *address == consumer.queue.name);
        self.parked.retain(|(owner, delivery)| {
            if *owner == id {
                context.outbox.settle(
                    consumer.queue.id,
                    id,
                    (delivery.number, delivery.number),
                    Outcome::Return,
                );
            }
            *owner != id
        });
        Some(consumer)
    }

    pub fn get(&mut self, method: BasicGet<'_>, context: &mut Context) -> Result {
        let queue = self.readable_queue(method.queue, context)?;
        refuse_for_stream("basic.get", &queue)?;
        let consumer = context.new_consumer(self.number);
        let get = Get { queue: queue.clone(), consumer, auto_ack: method.no_ack, delivery: None };
        self.ask(&queue, Op::Get { consumer }, Next::Get(get), context)
    }

    pub fn after_get(&mut self, get: Get, reply: Reply, context: &mut Context) -> Result {
        let Reply::Counts { ready, .. } = reply else {
            // The get may yet take a message.
            context.outbox.submit(get.queue.id, Op::Close { consumer: get.consumer }, None);
            return Err(Error::from_queue(&get.queue, &reply));
        };
        match &get.delivery {
            Some(delivery) => self.write_got(&get, delivery, count_for_wire(ready), context),
            None => BasicGetEmpty {}.encode(self.number, context.out()),
        }
        Ok(())
    }
}
