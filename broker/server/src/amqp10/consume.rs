//! Messages on their way from a queue to the client.
//!
//! The link's credit goes to the queue as a grant, so a queue sends nothing that the client has not asked for.
//! What it sent before it heard of less credit is delivered all the same, as if it had been on the network.

use std::collections::VecDeque;
use std::sync::Arc;

use warren_core::conversion::write_head;
use warren_core::ids::ConsumerId;
use warren_core::metadata::QueueRecord;
use warren_core::queue::{
    CONSUMER_WINDOW, CancelReason, ConsumeOptions, Delivery, Op, Outcome, Question, QueueKind, Refusal, Reply,
};

use super::fault::{DETACH_FORCED, Fault, RESOURCE_DELETED, RESOURCE_LIMIT_EXCEEDED, Result};
use super::link::new_ticket;
use super::send::Sender;
use super::settle::Unsettled;
use super::wire::Wire;
use crate::front::context::Context;
use crate::front::output::Shipment;
use crate::front::serial::Serial;
use crate::traffic::Figure;

/// Where an echo or a drain stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Inquiry {
    None,
    Asked(Serial),
    Answered { ready: u64, is_held_back: bool },
}

pub struct Consumer {
    pub id: ConsumerId,
    pub queue: Arc<QueueRecord>,
    pub options: ConsumeOptions,
    /// Deliveries that wait for the session's window.
    waiting: VecDeque<Delivery>,
    /// How many deliveries have begun to go to the client.
    begun: u64,
    inquiry: Inquiry,
    /// Whether it is its queue's single active consumer, until the client has been told.
    pub news_of_turn: Option<bool>,
    /// The cost of deliveries that are in the output, and of those that have left it unknown to the queue.
    unwritten: u64,
    uncredited: u64,
}

fn size_of(deliveries: &VecDeque<Delivery>) -> usize {
    deliveries.iter().map(|delivery| delivery.message.as_bytes().len()).sum()
}

impl Consumer {
    pub fn new(id: ConsumerId, queue: Arc<QueueRecord>, options: ConsumeOptions) -> Self {
        let (waiting, inquiry) = (VecDeque::new(), Inquiry::None);
        let takes_turns = queue.kind == QueueKind::Quorum && queue.settings().single_active_consumer;
        let news_of_turn = takes_turns.then_some(false);
        Self { id, queue, options, waiting, begun: 0, inquiry, news_of_turn, unwritten: 0, uncredited: 0 }
    }

    pub fn on_delivered(
        &mut self,
        deliveries: Vec<Delivery>,
        sender: &mut Sender,
        wire: &mut Wire,
        context: &mut Context,
    ) -> Result {
        let mut deliveries = VecDeque::from(deliveries);
        // A client that keeps its window shut would otherwise pin memory that no budget counts.
        context.unfinished_bytes += size_of(&deliveries);
        match self.waiting.is_empty() {
            true => self.waiting = deliveries,
            false => self.waiting.append(&mut deliveries),
        }
        self.deliver(sender, wire, context)
    }

    fn deliver(&mut self, sender: &mut Sender, wire: &mut Wire, context: &mut Context) -> Result {
        let (mut head, mut result) = (std::mem::take(&mut wire.head), Ok(()));
        let (mut numbers, mut cost, mut count, mut repeats) = (None, 0, 0, 0);
        while let Some(delivery) = self.waiting.front().filter(|_| wire.remote_incoming_window > 0) {
            let (message, number) = (delivery.message.parts(), delivery.number);
            head.clear();
            match message.amqp10_head {
                Some(finished) if self.queue.kind == QueueKind::Stream => head.extend_from_slice(finished),
                _ => write_head(&message, delivery.history, &mut head),
            }
            if !sender.is_within_message() {
                match sender.begin(head.len() + message.body.len(), wire) {
                    Ok(_) if sender.is_settled => {}
                    Ok(id) => {
                        wire.unsettled.push(id, Unsettled { queue: self.queue.id, consumer: self.id, number })
                    }
                    Err(fault) => {
                        result = Err(fault);
                        break;
                    }
                }
                self.begun += 1;
            }
            if sender.transmit(&head, message.body, wire, context) {
                let size = delivery.message.as_bytes().len();
                numbers = Some((numbers.map_or(number, |(first, _)| first), number));
                (cost, count) = (cost + delivery.cost(), count + 1);
                repeats += u64::from(delivery.history.redelivered);
                context.unfinished_bytes -= size;
                self.waiting.pop_front();
            }
        }
        wire.head = head;
        if count > 0 {
            let auto_ack = numbers.filter(|_| sender.is_settled);
            context.output.ship(Shipment { queue: self.queue.id, consumer: self.id, cost, auto_ack });
            self.unwritten += cost;
            context.count(&mut wire.traffic, Figure::Delivered, count);
            context.count(&mut wire.traffic, Figure::Redelivered, repeats);
        }
        result
    }

    pub fn on_shipped(&mut self, cost: u64, context: &mut Context) {
        (self.unwritten, self.uncredited) = (self.unwritten - cost, self.uncredited + cost);
        if self.uncredited >= CONSUMER_WINDOW / 4 {
            let credit = Op::Credit { consumer: self.id, bytes: std::mem::take(&mut self.uncredited) };
            context.outbox.submit(self.queue.id, credit, None);
        }
    }

    pub fn on_reply(&mut self, ticket: Serial, reply: &Reply) -> Result {
        let is_asked = self.inquiry == Inquiry::Asked(ticket);
        match *reply {
            Reply::Granted { ready, is_held_back } if is_asked => {
                self.inquiry = Inquiry::Answered { ready, is_held_back }
            }
            // The queue has ended the consumer, and says so too.
            _ if is_asked => self.inquiry = Inquiry::Answered { ready: 0, is_held_back: false },
            Reply::Refused(Refusal::TooMany) => {
                let detail = format!("{} has no room for the annotations", self.queue.resource());
                return Err(Fault::link(RESOURCE_LIMIT_EXCEEDED, detail));
            }
            _ => {}
        }
        Ok(())
    }

    /// Says whether deliveries are waiting for the session's window.
    pub fn finish_batch(
        &mut self,
        sender: &mut Sender,
        wire: &mut Wire,
        context: &mut Context,
    ) -> Result<bool> {
        // Clients begin to listen for it when they first give credit.
        if let Some(is_active) = self.news_of_turn.take_if(|_| sender.has_had_flow) {
            sender.send_turn(is_active, wire, context);
        }
        self.deliver(sender, wire, context)?;
        match self.inquiry {
            Inquiry::Answered { .. } if sender.has_new_question => self.inquiry = Inquiry::None,
            Inquiry::Answered { .. } if !self.waiting.is_empty() => {}
            // The drain goes on once the consumer's window has opened again.
            Inquiry::Answered { is_held_back: true, .. } if sender.must_drain && self.unwritten > 0 => {}
            Inquiry::Answered { is_held_back: true, .. } if sender.must_drain => {
                (self.inquiry, sender.has_news) = (Inquiry::None, true);
            }
            Inquiry::Answered { ready, .. } => {
                sender.send_flow(ready, wire, context);
                self.inquiry = Inquiry::None;
            }
            Inquiry::None | Inquiry::Asked(_) => {}
        }
        if self.inquiry == Inquiry::None && std::mem::take(&mut sender.has_news) {
            self.grant(sender, context);
        }
        Ok(!self.waiting.is_empty())
    }

    fn grant(&mut self, sender: &mut Sender, context: &mut Context) {
        let question =
            sender.must_drain.then_some(Question::Drain).or(sender.must_echo.then_some(Question::Echo));
        let ticket = question.map(|_| new_ticket(Serial(self.id.serial), context));
        (self.inquiry, sender.has_new_question) = (ticket.map_or(Inquiry::None, Inquiry::Asked), false);
        let grant = Op::Grant { consumer: self.id, total: self.begun + u64::from(sender.credit), question };
        context.outbox.submit(self.queue.id, grant, ticket.map(|ticket| ticket.0));
    }

    pub fn fault_for(&self, reason: CancelReason) -> Fault {
        let queue = self.queue.resource();
        match reason {
            CancelReason::QueueDeleted => Fault::link(RESOURCE_DELETED, format!("{queue} is deleted")),
            CancelReason::Timeout => {
                Fault::link(DETACH_FORCED, format!("a delivery from {queue} was not settled in time"))
            }
            CancelReason::Disconnected => Fault::link(DETACH_FORCED, format!("lost contact with {queue}")),
        }
    }

    /// `outcome` is for what the client has been sent. What it has not never counts as failed.
    pub fn release(self, outcome: Outcome, wire: &mut Wire, context: &mut Context) {
        let (consumer, queue) = (self.id, self.queue.id);
        context.unfinished_bytes -= size_of(&self.waiting);
        wire.unsettled.retain(|unsettled| unsettled.consumer != consumer);
        for shipment in context.output.unwritten_shipments().filter(|shipment| shipment.consumer == consumer)
        {
            // These still go out ahead of the detach, unless the peer is gone.
            if let Some(numbers) = shipment.auto_ack.take().filter(|_| !context.peer_gone) {
                context.outbox.settle(queue, consumer, numbers, Outcome::Ack);
            }
        }
        context.output.end_windows(|ended| ended == consumer);
        if self.queue.kind != QueueKind::Stream {
            let settle = |first, last, outcome| Op::Settle { consumer, first, last, outcome };
            let sent = self.begun.checked_sub(1).map(|last| settle(0, last, outcome));
            let ops =
                [Some(Op::Cancel { consumer }), sent, Some(settle(self.begun, u64::MAX, Outcome::Return))];
            ops.into_iter().flatten().for_each(|op| context.outbox.submit(queue, op, None));
        }
        // With a ticket, so that the connection's close waits for it.
        let ticket = new_ticket(Serial(consumer.serial), context);
        context.outbox.submit(queue, Op::Close { consumer }, Some(ticket.0));
    }

    pub fn shrink(&mut self) {
        self.waiting.shrink_to_fit();
    }
}
