//! One channel: which method goes where, and how the channel ends.

use std::collections::{BTreeMap, HashSet, VecDeque};

use warren_core::ids::{ConsumerId, QueueId};
use warren_core::metadata::Name;
use warren_core::queue::{Delivery, Op, Outcome};
use warren_protocol::amqp091::method::{
    AccessRequestOk, BasicPublish, BasicRecoverOk, ChannelClose, ChannelCloseOk, ChannelFlowOk,
};
use warren_protocol::amqp091::{Frame, FrameKind, Method, MethodId, ReplyCode};

use super::confirms::Confirms;
use super::consume::Consumer;
use super::held::Held;
use super::publish::Incoming;
use super::settle::Unacked;
use super::transaction::Transaction;
use super::wait::{Next, Wait};
use crate::front::context::Context;
use crate::front::error::{Error, Result};
use crate::front::ledger::Ledger;
use crate::front::limits;
use crate::front::serial::Serial;
use crate::traffic::{Figure, Tally};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    /// We have sent `channel.close`, and ignore everything until the answer.
    Closing,
    Closed,
}

pub struct Channel {
    pub number: u16,
    /// Tells this channel from an earlier one with its number.
    pub serial: Serial,
    pub state: State,
    /// The method being carried out, which an error names.
    pub method: MethodId,
    pub wait: Option<Box<Wait>>,
    pub held: Held,
    /// What an empty queue name stands for.
    pub last_queue: Option<String>,

    pub incoming: Incoming,
    pub confirms: Confirms,
    pub transaction: Option<Transaction>,

    pub consumers: BTreeMap<ConsumerId, Box<Consumer>>,
    pub consumer_tags: BTreeMap<Vec<u8>, ConsumerId>,
    /// The queue of the channel's direct reply-to consumer.
    pub reply_address: Option<Name>,
    /// For consumers started from now on. 0 is no limit.
    pub consumer_prefetch: u16,
    /// Global QoS, shared by all consumers. 0 is no limit.
    pub channel_prefetch: u16,
    /// Deliveries that global QoS keeps back.
    pub parked: VecDeque<(ConsumerId, Delivery)>,
    pub last_delivery_tag: u64,
    pub unacked: Ledger<Unacked>,
    pub traffic: Tally<{ Figure::OF_CHANNELS }>,
}

impl Channel {
    pub fn new(serial: Serial) -> Self {
        Self {
            number: serial.channel(),
            serial,
            state: State::Open,
            method: MethodId::default(),
            wait: None,
            held: Held::default(),
            last_queue: None,
            incoming: Incoming::default(),
            confirms: Confirms::default(),
            transaction: None,
            consumers: BTreeMap::new(),
            consumer_tags: BTreeMap::new(),
            reply_address: None,
            consumer_prefetch: 0,
            channel_prefetch: 0,
            parked: VecDeque::new(),
            last_delivery_tag: 0,
            unacked: Ledger::default(),
            traffic: Tally::default(),
        }
    }

    pub fn on_frame(&mut self, frame: Frame<'_>, context: &mut Context) -> Result {
        if self.state != State::Open {
            self.on_frame_while_closing(frame, context);
            return Ok(());
        }
        if frame.kind != FrameKind::Method || self.incoming.is_under_way() {
            self.method = BasicPublish::ID;
            return self.on_content(frame, context);
        }
        self.method = MethodId::of(frame.payload).unwrap_or_default();
        self.on_method(frame.payload, context)
    }

    fn on_frame_while_closing(&mut self, frame: Frame<'_>, context: &mut Context) {
        match (frame.kind, MethodId::of(frame.payload)) {
            (FrameKind::Method, Some(ChannelCloseOk::ID)) => self.state = State::Closed,
            (FrameKind::Method, Some(ChannelClose::ID)) => {
                ChannelCloseOk {}.encode(self.number, context.out())
            }
            _ => {}
        }
    }

    fn on_method(&mut self, payload: &[u8], context: &mut Context) -> Result {
        match Method::decode(payload)? {
            Method::BasicPublish(method) => self.begin_publish(method),
            Method::BasicAck(method) => {
                self.settle(method.delivery_tag, method.multiple, Outcome::Ack, context)
            }
            Method::BasicNack(method) => {
                let outcome = if method.requeue { Outcome::Return } else { Outcome::Reject };
                self.settle(method.delivery_tag, method.multiple, outcome, context)
            }
            Method::BasicReject(method) => {
                let outcome = if method.requeue { Outcome::Fail } else { Outcome::Reject };
                self.settle(method.delivery_tag, false, outcome, context)
            }
            Method::BasicRecoverAsync(method) => self.recover(method.requeue, context),
            Method::BasicRecover(method) => {
                self.recover(method.requeue, context)?;
                self.reply(Method::BasicRecoverOk(BasicRecoverOk {}), context)
            }
            Method::BasicQos(method) => self.qos(method, context),
            Method::BasicConsume(method) => self.consume(method, context),
            Method::BasicCancel(method) => self.cancel(method, context),
            // Some clients answer our `basic.cancel`, though it asks for no answer.
            Method::BasicCancelOk(_) => Ok(()),
            Method::BasicGet(method) => self.get(method, context),

            Method::ConfirmSelect(method) => self.select_confirms(method, context),
            Method::TxSelect(_) => self.select_transactions(context),
            Method::TxCommit(_) => self.commit(context),
            Method::TxRollback(_) => self.rollback(context),

            Method::ExchangeDeclare(method) => self.declare_exchange(method, context),
            Method::ExchangeDelete(method) => self.delete_exchange(method, context),
            Method::ExchangeBind(method) => self.bind_exchange(method, context),
            Method::ExchangeUnbind(method) => self.unbind_exchange(method, context),
            Method::QueueDeclare(method) => self.declare_queue(method, context),
            Method::QueueBind(method) => self.bind_queue(method, context),
            Method::QueueUnbind(method) => self.unbind_queue(method, context),
            Method::QueuePurge(method) => self.purge_queue(method, context),
            Method::QueueDelete(method) => self.delete_queue(method, context),

            Method::ChannelClose(_) => {
                self.close(context);
                Ok(())
            }
            Method::ChannelFlow(method) if method.active => {
                self.reply(Method::ChannelFlowOk(ChannelFlowOk { active: true }), context)
            }
            Method::ChannelFlow(_) => Err(Error::new(ReplyCode::NotImplemented, "active=false")),
            Method::ChannelOpen(_) => Err(Error::new(ReplyCode::ChannelError, "second 'channel.open' seen")),
            // AMQP 0-8 clients ask for a ticket, which nothing checks.
            Method::AccessRequest(_) => {
                self.reply(Method::AccessRequestOk(AccessRequestOk { ticket: 1 }), context)
            }
            other => Err(Error::unexpected_method(&other, self.number)),
        }
    }

    pub fn reply(&self, method: Method<'_>, context: &mut Context) -> Result {
        method.encode(self.number, context.out());
        Ok(())
    }

    pub fn reply_unless(&self, no_wait: bool, method: Method<'_>, context: &mut Context) -> Result {
        if no_wait { Ok(()) } else { self.reply(method, context) }
    }

    /// The client closes the channel. It hears back once the queues have what the channel held.
    fn close(&mut self, context: &mut Context) {
        let ticket = context.serials.next(self.number);
        match self.release(ticket, context) {
            0 => self.finish_close(context),
            replies => self.wait_for(ticket, Some(limits::CLOSE_TIME), Next::Close { replies }, context),
        }
    }

    pub fn finish_close(&mut self, context: &mut Context) {
        ChannelCloseOk {}.encode(self.number, context.out());
        self.state = State::Closed;
    }

    pub fn fail(&mut self, error: &Error, context: &mut Context) {
        self.release(context.serials.next(self.number), context);
        let close = ChannelClose {
            reply_code: error.code.code(),
            reply_text: error.text.as_bytes(),
            class_id: self.method.class,
            method_id: self.method.method,
        };
        close.encode(self.number, context.out());
        self.state = State::Closing;
    }

    /// Gives back everything that the channel holds, and says how many replies will come under `ticket`.
    pub fn release(&mut self, ticket: Serial, context: &mut Context) -> usize {
        self.write_confirms(context);
        self.abandon_transaction(context);
        self.incoming.take_body(context);

        // In the order of delivery, which is the order in which a quorum queue offers them again.
        let mut holders: Vec<(QueueId, ConsumerId)> = Vec::new();
        let mut seen = HashSet::new();
        let mut note = |queue, consumer| {
            if seen.insert(consumer) {
                holders.push((queue, consumer));
            }
        };
        self.unacked.values().for_each(|unacked| note(unacked.queue, unacked.consumer));
        self.consumers.iter().for_each(|(id, consumer)| note(consumer.queue.id, *id));
        if let Some(Next::Get(get)) = self.wait.as_ref().map(|wait| &wait.next) {
            note(get.queue.id, get.consumer);
        }
        for shipment in context.output.unwritten_shipments() {
            if Serial(shipment.consumer.serial).channel() == self.number
                && let Some(numbers) = shipment.auto_ack.take()
            {
                // These still go out ahead of the close, unless the peer is gone.
                if context.peer_gone {
                    note(shipment.queue, shipment.consumer);
                } else {
                    context.outbox.settle(shipment.queue, shipment.consumer, numbers, Outcome::Ack);
                }
            }
        }
        context.output.end_windows(|consumer| Serial(consumer.serial).channel() == self.number);
        if !self.parked.is_empty() {
            // A close would count these as failed, though no client saw them. Older deliveries go back first.
            self.unacked.values().for_each(|unacked| unacked.settle(Outcome::Fail, context));
            for (id, Delivery { number, .. }) in &self.parked {
                if let Some(consumer) = self.consumers.get(id) {
                    context.outbox.settle(consumer.queue.id, *id, (*number, *number), Outcome::Return);
                }
            }
        }
        for &(queue, consumer) in &holders {
            context.outbox.submit(queue, Op::Close { consumer }, Some(ticket.0));
        }

        let (held, method, state) = (std::mem::take(&mut self.held), self.method, self.state);
        *self = Self { held, method, state, ..Self::new(context.serials.next(self.number)) };
        holders.len()
    }

    pub fn shrink(&mut self) {
        self.incoming.shrink();
        self.confirms.shrink();
        self.unacked.shrink();
        self.parked.shrink_to_fit();
    }
}
