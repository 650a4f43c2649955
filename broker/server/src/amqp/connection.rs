//! A connection as a state machine: bytes, queue events and the time go in; bytes, requests and jobs come out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use warren_cluster::client::Event;
use warren_core::metadata::Metadata;
use warren_core::queue::{Outcome, Refusal, Reply};
use warren_protocol::amqp091::method::ChannelOpenOk;
use warren_protocol::amqp091::{Frame, FrameKind, Method, MethodId, ReplyCode};

use super::blocking::must_pause_after;
use super::channel::{Channel, State};
use super::closing::Closing;
use super::confirms::Fate;
use super::handshake::Step;
use super::publish::return_unroutable;
use super::wait::Next;
use crate::front::error::{Error, Result};
use crate::front::jobs::Answer;
use crate::front::limits;
use crate::front::outbox::Sent;
use crate::front::serial::Serial;
use crate::front::session::Session;
use crate::traffic::Figure;

pub enum Phase {
    Handshake { step: Step, deadline: Instant },
    Open,
    Closing(Closing),
}

pub struct Connection {
    pub phase: Phase,
    pub session: Session,
    /// By channel number.
    pub channels: Vec<Option<Box<Channel>>>,
    /// Channels that may have confirms to write at the end of the batch.
    confirming: Vec<u16>,
    /// The tickets of channels that wait for [`Next::Room`].
    pub paused: VecDeque<Serial>,
    /// The tickets of channels that wait for their vhost's quotas.
    pub throttled: Vec<Serial>,
    /// An alarm or a quota holds its publishers.
    pub blocked: bool,
    /// The tickets of channels that wait for the client to read. An alarm does not hold these.
    pub awaiting_output: VecDeque<Serial>,
}

impl Connection {
    pub fn new(mut session: Session) -> Self {
        let deadline = session.wake_after(limits::HANDSHAKE_TIME);
        let phase = Phase::Handshake { step: Step::ProtocolHeader, deadline };
        Self {
            phase,
            session,
            channels: Vec::new(),
            confirming: Vec::new(),
            paused: VecDeque::new(),
            throttled: Vec::new(),
            blocked: false,
            awaiting_output: VecDeque::new(),
        }
    }

    /// Starts a batch.
    pub fn observe(&mut self, now: Instant, metadata: Arc<Metadata>, in_contact: bool) {
        (self.session.now, self.session.in_contact) = (now, in_contact);
        if self.session.use_metadata(metadata) {
            self.review_access();
        }
    }

    /// False is back-pressure, or a connection that has no more use for input.
    pub fn wants_input(&self) -> bool {
        match &self.phase {
            Phase::Handshake { .. } => true,
            Phase::Closing(closing) => closing.awaits_peer(),
            // What a departed peer left in the socket is bounded, and may hold acks.
            Phase::Open if self.session.peer_gone => true,
            Phase::Open => {
                !self.session.admission.is_waiting()
                    && self.session.outbox.unanswered_bytes() < self.session.admission.window.size()
                    && self.session.held_bytes
                        < if self.blocked { limits::BLOCKED_HELD_BYTES } else { limits::HELD_BYTES }
                    && !self.session.output_is_full()
            }
        }
    }

    /// Whether it is blocked, and reading on would finish no large message.
    pub fn is_blocked_between_messages(&self) -> bool {
        let is_open = matches!(self.phase, Phase::Open) && !self.session.peer_gone;
        self.blocked && is_open && !self.session.admission.expects_body()
    }

    /// Input that has been read, and has not gone to a queue or a transaction.
    pub fn unfinished_bytes(&self) -> usize {
        if self.channels_are_live() { self.session.held_bytes + self.session.unfinished_bytes } else { 0 }
    }

    /// Whether the peer may leave unnoticed unless something is written to it.
    pub fn needs_probing(&self) -> bool {
        self.blocked || (matches!(self.phase, Phase::Open) && !self.wants_input())
    }

    /// Handles every whole frame, and says how many bytes those were.
    pub fn on_input(&mut self, bytes: &[u8]) -> usize {
        let mut input = bytes;
        if !self.read_protocol_header(&mut input) {
            return 0;
        }
        loop {
            let handled = bytes.len() - input.len();
            match Frame::split(&mut input, self.session.frame_max) {
                _ if self.session.login_delay.is_some() => return handled,
                Ok(Some(frame)) if let Some(login) = self.census_for(frame) => {
                    self.session.census = Some(login);
                    return handled;
                }
                Ok(Some(frame)) if frame.channel != 0 && matches!(self.phase, Phase::Open) => {
                    self.on_channel_frame(frame)
                }
                Ok(Some(frame)) => self.on_connection_frame(frame),
                Ok(None) => return handled,
                Err(error) => {
                    self.fail(&Error::new(ReplyCode::FrameError, error), MethodId::default());
                    self.stop_awaiting_peer();
                    return bytes.len();
                }
            }
        }
    }

    fn on_connection_frame(&mut self, frame: Frame<'_>) {
        let id = MethodId::of(frame.payload).filter(|_| frame.kind == FrameKind::Method).unwrap_or_default();
        let result = match frame.kind {
            _ if matches!(self.phase, Phase::Closing(_)) => return self.on_method_while_closing(id),
            _ if frame.channel != 0 => Err(Error::new(
                ReplyCode::ChannelError,
                format!("frame on channel {} before 'connection.open'", frame.channel),
            )),
            FrameKind::Heartbeat => Ok(()),
            FrameKind::Method => {
                Method::decode(frame.payload).map_err(Error::from).and_then(|method| self.on_method(method))
            }
            FrameKind::Header | FrameKind::Body => {
                Err(Error::new(ReplyCode::UnexpectedFrame, "content on channel 0"))
            }
        };
        if let Err(error) = result {
            self.fail(&error, id);
        }
    }

    fn on_channel_frame(&mut self, frame: Frame<'_>) {
        let Some(Some(channel)) = self.channels.get_mut(usize::from(frame.channel)) else {
            if let Err(error) = self.open_channel(frame) {
                self.fail(&error, MethodId::of(frame.payload).unwrap_or_default());
            }
            return;
        };
        if channel.wait.is_some() {
            let before = channel.held.len();
            channel.held.push(frame);
            self.session.held_bytes += channel.held.len() - before;
            return;
        }
        let result = channel.on_frame(frame, &mut self.session);
        if channel.confirms.any_due() && self.confirming.last() != Some(&frame.channel) {
            self.confirming.push(frame.channel);
        }
        if result.is_err() || channel.state == State::Closed {
            self.conclude(frame.channel, result);
        } else if self.session.admission.is_waiting() && channel.incoming.is_large() {
            let ticket = self.session.serials.next(frame.channel);
            channel.wait_for(ticket, None, Next::Room, &mut self.session);
            self.session.admission.hold(ticket);
        } else if channel.state == State::Open && must_pause_after(frame, &self.session) {
            let ticket = self.session.serials.next(frame.channel);
            channel.wait_for(ticket, None, Next::Room, &mut self.session);
            self.paused.push_back(ticket);
        } else if channel.state == State::Open && channel.is_throttled_after(frame, &mut self.session) {
            let ticket = self.session.serials.next(frame.channel);
            channel.wait_for(ticket, None, Next::Room, &mut self.session);
            self.throttled.push(ticket);
        }
    }

    fn open_channel(&mut self, frame: Frame<'_>) -> Result {
        let (number, max) = (frame.channel, self.session.channel_max);
        match (frame.kind, Method::decode(frame.payload)) {
            (FrameKind::Method, Ok(Method::ChannelOpen(_))) => {}
            // The answer to a close that crossed the client's own.
            (FrameKind::Method, Ok(Method::ChannelCloseOk(_))) => return Ok(()),
            _ => return Err(Error::new(ReplyCode::ChannelError, "expected 'channel.open'")),
        }
        // As in RabbitMQ, the limit is on how many channels are open, not on their numbers.
        let open = self.session.registration.channels();
        if open >= u64::from(max) {
            let detail =
                format!("number of channels opened ({open}) has reached the negotiated channel_max ({max})");
            return Err(Error::new(ReplyCode::NotAllowed, detail));
        }
        self.session.registration.open_channel(number, &self.session.metadata)?;
        if self.channels.len() <= usize::from(number) {
            self.channels.resize_with(usize::from(number) + 1, || None);
        }
        self.channels[usize::from(number)] = Some(Box::new(Channel::new(self.session.serials.next(number))));
        self.session.counts[Figure::ChannelsOpened as usize] += 1;
        ChannelOpenOk {}.encode(number, self.session.out());
        Ok(())
    }

    /// Acts on how a channel's step went: closes the channel or the connection, or forgets a closed channel.
    fn conclude(&mut self, number: u16, result: Result) {
        let Some(slot) = self.channels.get_mut(usize::from(number)) else { return };
        let Some(channel) = slot else { return };
        match result {
            Err(error) if error.code.closes_connection() => {
                let method = channel.method;
                self.fail(&error, method);
            }
            Err(error) => {
                tracing::info!(channel = number, error = ?error.text, "closing a channel");
                channel.fail(&error, &mut self.session);
            }
            Ok(()) if channel.state == State::Closed => {
                *slot = None;
                self.session.registration.close_channel();
            }
            Ok(()) => {}
        }
    }

    /// Gives a channel something other than a frame. If that ends its wait, its held frames follow.
    pub fn with_channel(&mut self, number: u16, step: impl FnOnce(&mut Channel, &mut Session) -> Result) {
        let Some(Some(channel)) = self.channels.get_mut(usize::from(number)) else { return };
        let result = step(channel, &mut self.session);
        let mut held = std::mem::take(&mut channel.held);
        self.conclude(number, result);

        self.session.held_bytes -= held.len();
        while self.channels_are_live() {
            if let Some(Some(channel)) = self.channels.get_mut(usize::from(number)) {
                // To stop reading is not enough: each held frame may fetch a message.
                if channel.wait.is_none() && held.len() > 0 && self.session.output_is_full() {
                    let ticket = self.session.serials.next(number);
                    channel.wait_for(ticket, None, Next::Room, &mut self.session);
                    self.awaiting_output.push_back(ticket);
                }
                if channel.wait.is_some() {
                    self.session.held_bytes += held.len();
                    channel.held = held;
                    return;
                }
            }
            let Some(frame) = held.pop() else { return };
            self.on_channel_frame(frame);
        }
    }

    pub fn on_event(&mut self, event: Event) {
        match event {
            Event::Delivered { consumer, deliveries } => {
                self.with_channel(Serial(consumer.serial).channel(), |channel, session| {
                    channel.on_delivered(consumer, deliveries, session)
                });
            }
            Event::Cancelled { consumer, reason } => {
                self.with_channel(Serial(consumer.serial).channel(), |channel, session| {
                    channel.on_cancelled(consumer, reason, session)
                });
            }
            // No AMQP consumer is in a stream's consumer group.
            Event::Activated { .. } => {}
            Event::Replied { ticket, reply } => {
                self.session.unanswered_requests -= 1;
                match self.session.outbox.take_sent(ticket) {
                    Some(sent) => self.on_pack_answered(&sent, reply),
                    None => self.on_answer(Serial(ticket), Answer::Queue(reply)),
                }
            }
        }
    }

    pub fn on_job_done(&mut self, ticket: Serial, answer: Answer) {
        self.session.unanswered_jobs -= 1;
        self.on_answer(ticket, answer);
    }

    pub fn on_answer(&mut self, ticket: Serial, answer: Answer) {
        self.with_channel(ticket.channel(), |channel, session| channel.on_answer(ticket, answer, session));
    }

    fn on_pack_answered(&mut self, sent: &Sent, reply: Reply) {
        let (fate, mut rejected) = match reply {
            Reply::Done => (Fate::Stored, Vec::new()),
            Reply::Rejected(positions) => (Fate::Stored, positions),
            Reply::Refused(Refusal::Gone) => (Fate::NoQueue, Vec::new()),
            _ => (Fate::Refused, Vec::new()),
        };
        rejected.sort_unstable();
        // Only a message that found no queue can have to be returned.
        let messages: Vec<_> =
            if fate == Fate::NoQueue { sent.pack.messages().collect() } else { Vec::new() };
        for run in &sent.runs {
            self.confirming.push(run.channel.channel());
            self.with_channel(run.channel.channel(), |channel, session| {
                if channel.serial != run.channel {
                    return Ok(());
                }
                for (sequence, position) in (run.first_sequence..).zip(run.positions.clone()) {
                    let fate = if rejected.binary_search(&position).is_ok() { Fate::Refused } else { fate };
                    if channel.confirms.record(sequence, fate, session.in_contact)
                        && let Some(message) = messages.get(position as usize)
                    {
                        return_unroutable(channel.number, &message.parts(), session);
                    }
                }
                channel.advance_commit(session)
            });
        }
    }

    /// `count` bytes of the output have left.
    pub fn on_written(&mut self, count: usize) {
        self.session.output.advance(count);
        while let Some(shipment) = self.session.output.pop_written() {
            if let Some(numbers) = shipment.auto_ack {
                self.session.outbox.settle(shipment.queue, shipment.consumer, numbers, Outcome::Ack);
            }
            if let Some(Some(channel)) =
                self.channels.get_mut(usize::from(Serial(shipment.consumer.serial).channel()))
            {
                channel.on_written(&shipment, &mut self.session);
            }
        }
    }

    /// Acts on the deadlines that have passed, and sets [`Session::wake_at`] to the next.
    pub fn on_deadline(&mut self) {
        self.session.wake_at = None;
        for number in (0..=u16::MAX).take(self.channels.len()) {
            self.with_channel(number, Channel::on_deadline);
        }
        let deadline = match &self.phase {
            Phase::Handshake { deadline, .. } if *deadline <= self.session.now => {
                return self.lose("the handshake took too long");
            }
            Phase::Handshake { deadline, .. } => Some(*deadline),
            Phase::Closing(closing) => Some(closing.deadline).filter(|&deadline| deadline > self.session.now),
            Phase::Open => None,
        };
        let waits = self.channels.iter().flatten().filter_map(|channel| channel.wait.as_ref()?.deadline);
        self.session.wake_at = waits.chain(deadline).min();
    }

    /// Finishes what is done once per batch.
    pub fn finish_batch(&mut self) {
        self.review_paused();
        for number in self.confirming.drain(..) {
            if let Some(Some(channel)) = self.channels.get_mut(usize::from(number)) {
                channel.write_confirms(&mut self.session);
            }
        }
        self.advance_closing();
        let Session { admission, outbox, login, now, .. } = &mut self.session;
        admission.review(outbox.unanswered_bytes(), &login.vhost, *now);
        if self.session.peer_gone {
            self.session.output.discard();
        }
    }

    /// Gives back memory that only a busy connection needs.
    pub fn shrink(&mut self) {
        self.channels.iter_mut().flatten().for_each(|channel| channel.shrink());
        self.confirming.shrink_to_fit();
        self.session.shrink();
    }
}
