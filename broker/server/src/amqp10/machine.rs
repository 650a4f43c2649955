//! A connection as its task sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use warren_cluster::client::Event;
use warren_core::metadata::Metadata;
use warren_core::queue::Outcome;
use warren_protocol::amqp10::HEARTBEAT;

use super::Context;
use super::connection::{Connection, Phase};
use super::handshake::Step;
use super::link::{Link, Role, delete_temporary};
use crate::directory::{Activity, Protocol};
use crate::front::jobs::Answer;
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

    fn session(&self) -> &Context {
        &self.context
    }

    fn session_mut(&mut self) -> &mut Context {
        &mut self.context
    }

    fn observe(&mut self, now: Instant, metadata: Arc<Metadata>, in_contact: bool) {
        (self.context.now, self.context.in_contact) = (now, in_contact);
        if self.context.use_metadata(metadata) {
            match self.context.registration.renew(&self.context.metadata) {
                Ok(false) => {}
                Ok(true) => self.with_every_link(Link::review_access),
                Err(error) => self.fail(&error.into()),
            }
        }
    }

    fn on_input(&mut self, bytes: &[u8]) -> usize {
        self.read_frames(bytes)
    }

    fn on_written(&mut self, count: usize) {
        self.context.output.advance(count);
        while let Some(shipment) = self.context.output.pop_written() {
            if let Some(numbers) = shipment.auto_ack {
                self.context.outbox.settle(shipment.queue, shipment.consumer, numbers, Outcome::Ack);
            }
            self.with_link(Serial(shipment.consumer.serial), |link, _, context| {
                if let Role::Consumer(consumer) = &mut link.role {
                    consumer.on_written(shipment.cost, context);
                }
                Ok(())
            });
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Delivered { consumer, deliveries } => {
                self.with_link(Serial(consumer.serial), |link, wire, context| match &mut link.role {
                    Role::Consumer(consumer) => {
                        consumer.on_delivered(deliveries, &mut link.sender, wire, context)
                    }
                    _ => Ok(()),
                });
            }
            Event::Cancelled { consumer, reason } => {
                self.with_link(Serial(consumer.serial), |link, _, _| match &link.role {
                    Role::Consumer(consumer) => Err(consumer.fault_for(reason)),
                    _ => Ok(()),
                });
            }
            Event::Activated { consumer, active } => self.with_link(Serial(consumer.serial), |link, _, _| {
                if let Role::Consumer(consumer) = &mut link.role {
                    consumer.news_of_turn = Some(active);
                }
                Ok(())
            }),
            Event::Replied { ticket, reply } => {
                self.context.unanswered_requests -= 1;
                match self.context.outbox.take_sent(ticket) {
                    Some(sent) => self.on_pack_answered(&sent, reply),
                    None => self.on_answer(Serial(ticket), Answer::Queue(reply)),
                }
            }
        }
    }

    fn on_answer(&mut self, ticket: Serial, answer: Answer) {
        self.with_link(ticket, |link, wire, context| link.on_answer(ticket, answer, wire, context));
    }

    fn on_job_done(&mut self, ticket: Serial, answer: Answer) {
        self.context.unanswered_jobs -= 1;
        if let Some(name) = self.context.unwanted_queues.remove(&ticket.0) {
            delete_temporary(&name, ticket, &mut self.context);
        }
        self.on_answer(ticket, answer);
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

    fn finish_batch(&mut self) {
        self.finish_sessions();
        self.advance_closing();
        let Context { admission, outbox, login, now, .. } = &mut self.context;
        admission.review(outbox.unanswered_bytes(), &login.vhost, *now);
        if self.context.peer_gone {
            self.context.output.discard();
        }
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
            Phase::Open => {
                self.stalled_at.is_none()
                    && !context.admission.is_waiting()
                    && context.outbox.unanswered_bytes() < context.admission.window.size()
                    && context.held_bytes < limits::HELD_BYTES
                    && !context.output_is_full()
            }
        }
    }

    fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    fn is_blocked_between_messages(&self) -> bool {
        self.is_blocked && self.is_open() && !self.context.peer_gone && !self.context.admission.expects_body()
    }

    fn unfinished_bytes(&self) -> usize {
        self.context.held_bytes + self.context.unfinished_bytes
    }

    fn needs_probing(&self) -> bool {
        self.is_blocked || (self.is_open() && !self.wants_input())
    }

    fn activity(&self, octets: &Octets) -> Activity {
        self.report(octets)
    }

    fn force_close(&mut self, error: Error) {
        self.close_after_confirms(error.into());
    }

    fn abort(&mut self, error: &Error) {
        self.fail(&error.clone().into());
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
