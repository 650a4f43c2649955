//! A connection as its task sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use warren_core::ids::ConsumerId;
use warren_core::queue::{CancelReason, Delivery};
use warren_protocol::amqp10::HEARTBEAT;

use super::connection::{Connection, Phase};
use super::handshake::Step;
use super::link::{Link, Role, delete_temporary};
use crate::directory::{Activity, Protocol};
use crate::front::context::Context;
use crate::front::fate::Fates;
use crate::front::jobs::Answer;
use crate::front::outbox::Sent;
use crate::front::output::Shipment;
use crate::front::serial::Serial;
use crate::front::{Error, Machine, limits};
use crate::traffic::Octets;

impl Machine for Connection {
    const PROTOCOL: Protocol = Protocol::Amqp10;
    const HEARTBEAT: &'static [u8] = &HEARTBEAT;

    fn new(mut context: Context) -> Self {
        Self {
            phase: Phase::Handshake {
                step: Step::SaslHeader,
                deadline: context.wake_after(limits::HANDSHAKE_TIME),
            },
            context,
            sessions: BTreeMap::new(),
            due: Vec::new(),
            frame_max: limits::HANDSHAKE_FRAME_MAX,
            is_blocked: false,
            stalled_at: None,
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
        for run in &sent.runs {
            self.with_link(run.watcher, |link, wire, context| {
                link.on_pack_answered(sent.queue, run, fates, wire, context)
            });
        }
    }

    fn on_delivered(&mut self, consumer: ConsumerId, deliveries: Vec<Delivery>) {
        self.with_consumer(consumer, |consumer, sender, wire, context| {
            consumer.on_delivered(deliveries, sender, wire, context)
        });
    }

    fn on_shipped(&mut self, shipment: &Shipment) {
        self.with_consumer(shipment.consumer, |consumer, _, _, context| {
            consumer.on_shipped(shipment.cost, context);
            Ok(())
        });
    }

    fn on_cancelled(&mut self, consumer: ConsumerId, reason: CancelReason) {
        self.with_consumer(consumer, |consumer, _, _, _| Err(consumer.fault_for(reason)));
    }

    fn on_activated(&mut self, consumer: ConsumerId, active: bool) {
        self.with_consumer(consumer, |consumer, _, _, _| {
            consumer.news_of_turn = Some(active);
            Ok(())
        });
    }

    fn on_answer(&mut self, ticket: Serial, answer: Answer) {
        if let Some(name) = self.context.unwanted_queues.remove(&ticket.0) {
            delete_temporary(&name, ticket, &mut self.context);
        }
        self.with_link(ticket, |link, wire, context| link.on_answer(ticket, answer, wire, context));
    }

    fn on_deadline(&mut self) {
        let now = self.context.now;
        let links = self.sessions.values().flat_map(|session| session.links.values());
        let waits =
            links.filter_map(|link| link.wait.as_ref()).filter_map(|it| Some((it.deadline?, it.ticket)));
        let (overdue, later): (Vec<_>, Vec<_>) = waits.partition(|&(deadline, _)| deadline <= now);
        let own = match &self.phase {
            Phase::Handshake { deadline, .. } if *deadline <= now => {
                self.context.wake_at = None;
                return self.lose("the handshake took too long");
            }
            Phase::Handshake { deadline, .. } => Some(*deadline),
            Phase::Closing(closing) => Some(closing.deadline).filter(|&deadline| deadline > now),
            Phase::Open => None,
        };
        self.context.wake_at = later.into_iter().map(|(deadline, _)| deadline).chain(own).min();
        overdue.into_iter().for_each(|(_, ticket)| self.on_answer(ticket, Link::NO_ANSWER));
    }

    fn review_access(&mut self) {
        self.with_every_link(Link::review_access);
    }

    fn do_what_is_due(&mut self) {
        self.finish_sessions();
        self.advance_closing();
    }

    fn shrink(&mut self) {
        self.sessions.values_mut().for_each(|session| session.shrink());
        self.context.shrink();
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    fn wants_input(&self) -> bool {
        let context = &self.context;
        match &self.phase {
            Phase::Handshake { .. } => true,
            Phase::Closing(closing) => closing.awaits_peer(),
            // What a departed peer left in the socket is bounded, and may hold dispositions.
            Phase::Open if context.peer_gone => true,
            Phase::Open => self.stalled_at.is_none() && context.has_room_for_input(limits::HELD_BYTES),
        }
    }

    fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    fn unfinished_bytes(&self) -> usize {
        self.context.held_bytes + self.context.unfinished_bytes
    }

    fn activity(&self, octets: &Octets) -> Activity {
        self.report(octets)
    }

    fn force_close(&mut self, error: Error) {
        self.close_after_confirms(error.into());
    }

    fn close_now(&mut self, error: Error) {
        self.fail(&error.into());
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

    fn may_resume(&self) -> bool {
        self.stalled_at.is_some_and(|backlog| backlog != self.backlog())
    }

    /// A connection that does more than publish must be heard past what its publishers' credit lets them send.
    fn blocked_allowance(&self) -> usize {
        let mut links = self.sessions.values().flat_map(|session| session.links.values());
        let receives =
            self.is_blocked && links.any(|link| matches!(link.role, Role::Consumer(_) | Role::Responses));
        if receives { limits::HELD_BYTES } else { limits::BLOCKED_HELD_BYTES }
    }

    fn silent_ticks(&self, interval: Duration) -> u32 {
        match self.context.node.tuning.heartbeat_seconds {
            0 => u32::MAX,
            seconds => (f64::from(seconds) * 2.0 / interval.as_secs_f64()).ceil() as u32,
        }
    }
}
