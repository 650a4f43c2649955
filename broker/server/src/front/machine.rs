//! What a connection's task needs of a protocol: bytes, queue events and the time go in; bytes, requests and
//! jobs come out, through the [`Context`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use warren_cluster::client::Event;
use warren_core::ids::ConsumerId;
use warren_core::metadata::Metadata;
use warren_core::queue::{CancelReason, Delivery, Outcome};

use super::context::Context;
use super::error::Error;
use super::fate::Fates;
use super::jobs::Answer;
use super::outbox::Sent;
use super::output::Shipment;
use super::serial::Serial;
use super::{heartbeat, limits};
use crate::directory::{Activity, Ends, Profile, Protocol};
use crate::system;
use crate::traffic::Octets;

/// The methods that have a body here are what both protocols do alike.
pub trait Machine: Send {
    const PROTOCOL: Protocol;
    const HEARTBEAT: &'static [u8];

    fn new(context: Context) -> Self;
    fn context(&self) -> &Context;
    fn context_mut(&mut self) -> &mut Context;

    /// Handles whole frames, and says how many bytes those were.
    fn on_input(&mut self, bytes: &[u8]) -> usize;
    /// A queue has answered messages that the client published.
    fn on_pack_answered(&mut self, sent: &Sent, fates: &Fates);
    fn on_delivered(&mut self, consumer: ConsumerId, deliveries: Vec<Delivery>);
    /// Deliveries have left the node, so their queue may send more.
    fn on_shipped(&mut self, shipment: &Shipment);
    fn on_cancelled(&mut self, consumer: ConsumerId, reason: CancelReason);
    /// A single active consumer's turn has come or gone.
    fn on_activated(&mut self, consumer: ConsumerId, active: bool);
    fn on_answer(&mut self, ticket: Serial, answer: Answer);
    /// Acts on the deadlines that have passed, and sets [`Context::wake_at`] to the next.
    fn on_deadline(&mut self);
    /// Ends what reads from queues that the user may no longer read.
    fn review_access(&mut self);
    /// Does what is done once for a whole batch, such as writing confirms.
    fn do_what_is_due(&mut self);
    /// Gives back memory that only a busy connection needs.
    fn shrink(&mut self);

    fn is_open(&self) -> bool;
    /// False is back-pressure, or a connection that has no more use for input.
    fn wants_input(&self) -> bool;
    /// An alarm or a quota holds its publishers.
    fn is_blocked(&self) -> bool;
    /// Input that has been read, and has not gone to a queue or a transaction.
    fn unfinished_bytes(&self) -> usize;
    fn activity(&self, octets: &Octets) -> Activity;

    /// The broker ends a connection that has done nothing wrong, and first sends the confirms that are nearly due.
    fn force_close(&mut self, error: Error);
    /// Sends the close at once.
    fn close_now(&mut self, error: Error);
    /// The same, and waits for no answer.
    fn abort(&mut self, error: Error);
    /// The socket ended, or the peer is given up on.
    fn lose(&mut self, why: &str);
    /// Whether nothing is left but to delete exclusive queues and to write the last words.
    fn has_ended(&self) -> bool;
    /// Says whether there were any.
    fn last_words(&mut self) -> bool;

    /// Starts a batch. A change of rights takes effect here, before any frame or delivery.
    fn observe(&mut self, now: Instant, metadata: Arc<Metadata>, in_contact: bool) {
        let context = self.context_mut();
        (context.now, context.in_contact) = (now, in_contact);
        if context.use_metadata(metadata) {
            match context.registration.renew(&context.metadata) {
                Ok(false) => {}
                Ok(true) => self.review_access(),
                Err(error) => self.close_now(error),
            }
        }
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Delivered { consumer, deliveries } => self.on_delivered(consumer, deliveries),
            Event::Cancelled { consumer, reason } => self.on_cancelled(consumer, reason),
            Event::Activated { consumer, active } => self.on_activated(consumer, active),
            Event::Replied { ticket, reply } => {
                let context = self.context_mut();
                context.unanswered_requests -= 1;
                match context.outbox.take_sent(ticket) {
                    Some(sent) => self.on_pack_answered(&sent, &Fates::new(reply)),
                    None => self.on_answer(Serial(ticket), Answer::Queue(reply)),
                }
            }
        }
    }

    fn on_job_done(&mut self, ticket: Serial, answer: Answer) {
        self.context_mut().unanswered_jobs -= 1;
        self.on_answer(ticket, answer);
    }

    /// `count` bytes of the output have left. Only now is a delivery that needs no ack gone from its queue.
    fn on_written(&mut self, count: usize) {
        self.context_mut().output.advance(count);
        while let Some(shipment) = self.context_mut().output.pop_written() {
            if let Some(numbers) = shipment.auto_ack {
                self.context_mut().outbox.settle(shipment.queue, shipment.consumer, numbers, Outcome::Ack);
            }
            self.on_shipped(&shipment);
        }
    }

    fn finish_batch(&mut self) {
        self.do_what_is_due();
        let Context { admission, outbox, login, now, peer_gone, output, .. } = self.context_mut();
        admission.review(outbox.unanswered_bytes(), &login.vhost, *now);
        if *peer_gone {
            output.discard();
        }
    }

    /// Whether it is blocked, and reading on would finish no large message.
    fn is_blocked_between_messages(&self) -> bool {
        let context = self.context();
        self.is_blocked() && self.is_open() && !context.peer_gone && !context.admission.expects_body()
    }

    /// Whether the peer may leave unnoticed unless something is written to it.
    fn needs_probing(&self) -> bool {
        self.is_blocked() || (self.is_open() && !self.wants_input())
    }

    /// Whether input that it has stopped in should be offered again.
    fn may_resume(&self) -> bool {
        false
    }

    /// How much a blocked connection may hold before reading stops.
    fn blocked_allowance(&self) -> usize {
        limits::BLOCKED_HELD_BYTES
    }

    /// For how many halves of this interval between heartbeats the peer may be silent.
    fn silent_ticks(&self, _interval: Duration) -> u32 {
        heartbeat::SILENT_TICKS
    }

    /// Call it once, when the connection has opened.
    fn take_profile(&mut self, ends: Ends) -> Profile {
        let context = self.context_mut();
        Profile {
            protocol: Self::PROTOCOL,
            ends,
            login: context.login.clone(),
            mechanism: std::mem::take(&mut context.peer.mechanism),
            client_properties: std::mem::take(&mut context.peer.properties),
            frame_max: context.frame_max,
            channel_max: context.channel_max,
            heartbeat: context.heartbeat,
            connected_at: system::now(),
        }
    }
}
