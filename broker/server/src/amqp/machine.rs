//! A connection as its task sees it.

use std::collections::VecDeque;

use warren_core::ids::ConsumerId;
use warren_core::queue::{CancelReason, Delivery};
use warren_protocol::amqp091::{HEARTBEAT, MethodId};

use super::channel::Channel;
use super::connection::{Connection, Phase};
use super::handshake::Step;
use crate::directory::{Activity, Protocol};
use crate::front::context::Context;
use crate::front::fate::{Fate, Fates};
use crate::front::jobs::Answer;
use crate::front::outbox::Sent;
use crate::front::output::Shipment;
use crate::front::serial::Serial;
use crate::front::{Error, Machine, limits};
use crate::traffic::Octets;

fn channel_of(consumer: ConsumerId) -> u16 {
    Serial(consumer.serial).channel()
}

impl Machine for Connection {
    const PROTOCOL: Protocol = Protocol::Amqp091;
    const HEARTBEAT: &'static [u8] = &HEARTBEAT;

    fn new(mut context: Context) -> Self {
        let deadline = context.wake_after(limits::HANDSHAKE_TIME);
        let phase = Phase::Handshake { step: Step::ProtocolHeader, deadline };
        Self {
            phase,
            context,
            channels: Vec::new(),
            confirming: Vec::new(),
            paused: VecDeque::new(),
            throttled: Vec::new(),
            is_blocked: false,
            awaiting_output: VecDeque::new(),
        }
    }

    fn context(&self) -> &Context {
        &self.context
    }

    fn context_mut(&mut self) -> &mut Context {
        &mut self.context
    }

    fn on_input(&mut self, bytes: &[u8]) -> usize {
        self.read_frames(bytes)
    }

    fn on_pack_answered(&mut self, sent: &Sent, fates: &Fates) {
        // Only a message that found no queue can have to be returned.
        let unrouted: Vec<_> =
            if fates.usual == Fate::NoQueue { sent.pack.messages().collect() } else { Vec::new() };
        for run in &sent.runs {
            let number = run.watcher.channel();
            self.confirming.push(number);
            self.with_channel(number, |channel, context| {
                channel.on_pack_answered(run, fates, &unrouted, context)
            });
        }
    }

    fn on_delivered(&mut self, consumer: ConsumerId, deliveries: Vec<Delivery>) {
        self.with_channel(channel_of(consumer), |channel, context| {
            channel.on_delivered(consumer, deliveries, context)
        });
    }

    fn on_shipped(&mut self, shipment: &Shipment) {
        if let Some(Some(channel)) = self.channels.get_mut(usize::from(channel_of(shipment.consumer))) {
            channel.on_shipped(shipment, &mut self.context);
        }
    }

    fn on_cancelled(&mut self, consumer: ConsumerId, reason: CancelReason) {
        self.with_channel(channel_of(consumer), |channel, context| {
            channel.on_cancelled(consumer, reason, context)
        });
    }

    /// The protocol has no way to say so.
    fn on_activated(&mut self, _: ConsumerId, _: bool) {}

    fn on_answer(&mut self, ticket: Serial, answer: Answer) {
        self.with_channel(ticket.channel(), |channel, context| channel.on_answer(ticket, answer, context));
    }

    fn on_deadline(&mut self) {
        self.context.wake_at = None;
        self.with_every_channel(Channel::on_deadline);
        let deadline = match &self.phase {
            Phase::Handshake { deadline, .. } if *deadline <= self.context.now => {
                return self.lose("the handshake took too long");
            }
            Phase::Handshake { deadline, .. } => Some(*deadline),
            Phase::Closing(closing) => Some(closing.deadline).filter(|&deadline| deadline > self.context.now),
            Phase::Open => None,
        };
        let waits = self.channels.iter().flatten().filter_map(|channel| channel.wait.as_ref()?.deadline);
        self.context.wake_at = waits.chain(deadline).min();
    }

    fn review_access(&mut self) {
        self.with_every_channel(Channel::review_access);
    }

    fn do_what_is_due(&mut self) {
        self.review_paused();
        for number in self.confirming.drain(..) {
            if let Some(Some(channel)) = self.channels.get_mut(usize::from(number)) {
                channel.write_confirms(&mut self.context);
            }
        }
        self.advance_closing();
    }

    fn shrink(&mut self) {
        self.channels.iter_mut().flatten().for_each(|channel| channel.shrink());
        self.confirming.shrink_to_fit();
        self.context.shrink();
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    fn wants_input(&self) -> bool {
        match &self.phase {
            Phase::Handshake { .. } => true,
            Phase::Closing(closing) => closing.awaits_peer(),
            // What a departed peer left in the socket is bounded, and may hold acks.
            Phase::Open if self.context.peer_gone => true,
            Phase::Open if self.is_blocked => self.context.has_room_for_input(limits::BLOCKED_HELD_BYTES),
            Phase::Open => self.context.has_room_for_input(limits::HELD_BYTES),
        }
    }

    fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    fn unfinished_bytes(&self) -> usize {
        if self.channels_are_live() { self.context.held_bytes + self.context.unfinished_bytes } else { 0 }
    }

    fn activity(&self, octets: &Octets) -> Activity {
        self.report(octets)
    }

    fn force_close(&mut self, error: Error) {
        self.close_after_confirms(error);
    }

    fn close_now(&mut self, error: Error) {
        self.fail(&error, MethodId::default());
    }

    fn abort(&mut self, error: Error) {
        self.close_now(error);
        self.stop_awaiting_peer();
    }

    fn lose(&mut self, why: &str) {
        self.on_lost(why);
    }

    fn has_ended(&self) -> bool {
        matches!(&self.phase, Phase::Closing(closing) if closing.is_over(&self.context))
    }

    fn last_words(&mut self) -> bool {
        self.answer_close()
    }
}
