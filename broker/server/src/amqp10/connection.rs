//! Sorts frames and queue events among the sessions.

use std::collections::BTreeMap;
use std::time::Instant;

use warren_core::ids::ConsumerId;
use warren_protocol::amqp10::performative::{Begin, End, Performative};
use warren_protocol::amqp10::{Frame, FrameKind, Value};

use super::closing::Closing;
use super::consume::Consumer;
use super::fault::{DECODE_ERROR, FRAMING_ERROR, Fault, ILLEGAL_STATE, Result, Scope};
use super::handshake::Step;
use super::limits::JOBS;
use super::link::{Link, Role, handle_of};
use super::send::Sender;
use super::session::Session;
use super::wire::Wire;
use crate::front::context::Context;
use crate::front::serial::Serial;

pub enum Phase {
    Handshake { step: Step, deadline: Instant },
    Open,
    Closing(Closing),
}

pub struct Connection {
    pub phase: Phase,
    pub context: Context,
    /// By channel number, which is the same in both directions.
    pub sessions: BTreeMap<u16, Box<Session>>,
    /// The sessions that have something to do at the end of the batch.
    pub due: Vec<u16>,
    /// The largest frame that the client may send. The context has the largest that it takes.
    pub frame_max: usize,
    pub is_blocked: bool,
    /// Input has stopped at a frame that must wait, when this was the [`Self::backlog`].
    pub stalled_at: Option<(usize, usize)>,
}

impl Connection {
    pub fn read_frames(&mut self, bytes: &[u8]) -> usize {
        let mut input = bytes;
        self.stalled_at = None;
        loop {
            if self.context.login_delay.is_some() || !self.read_protocol_header(&mut input) {
                return bytes.len() - input.len();
            }
            let handled = bytes.len() - input.len();
            let result = match Frame::split(&mut input, self.frame_max) {
                Ok(Some(frame)) => self.on_frame(frame),
                Ok(None) => return handled,
                Err(error) => {
                    self.fail(&Fault::connection(FRAMING_ERROR, error));
                    self.stop_awaiting_peer();
                    return bytes.len();
                }
            };
            if let Err(fault) = result {
                self.fail(&fault);
            } else if self.context.census.is_some() || self.stalled_at.is_some() {
                return handled;
            }
        }
    }

    fn on_frame(&mut self, Frame { kind, channel, mut body }: Frame<'_>) -> Result {
        if body.is_empty() {
            return Ok(());
        }
        let whole = body;
        let performative =
            Performative::take(&mut body).map_err(|error| Fault::connection(DECODE_ERROR, error))?;
        match (&self.phase, &performative) {
            (Phase::Handshake { step, .. }, _) => return self.on_handshake(*step, kind, &performative),
            (Phase::Closing(_), Performative::Close(_)) => self.on_close_while_closing(),
            (Phase::Closing(_), _) => {}
            _ if kind != FrameKind::Amqp => return Err(unexpected(&performative)),
            _ if self.would_drop_held(channel, &performative) => self.stalled_at = Some(self.backlog()),
            // A link has one job at a time, but a job outlasts a link that is detached.
            (_, Performative::Attach(_)) if self.context.unanswered_jobs >= JOBS => {
                self.stalled_at = Some(self.backlog())
            }
            (_, Performative::Close(_)) => self.close_for_peer(),
            (_, Performative::Begin(begin)) => return self.begin(channel, begin),
            (_, Performative::End(_)) => return self.end(channel),
            _ if !self.sessions.contains_key(&channel) => return Err(no_session(channel)),
            _ => self.with_session(channel, |session, context| {
                session.on_frame(&performative, whole, body, context)
            }),
        }
        Ok(())
    }

    pub fn backlog(&self) -> (usize, usize) {
        (self.context.held_bytes, self.context.unanswered_jobs)
    }

    /// Leaving is no way past an alarm or a quota, and no reason to drop the messages sent before.
    fn would_drop_held(&self, channel: u16, performative: &Performative<'_>) -> bool {
        if self.context.held_bytes == 0 || self.context.peer_gone {
            return false;
        }
        let holds = |session: &Session| session.links.values().any(|link| link.holds_messages());
        let session = self.sessions.get(&channel);
        match performative {
            Performative::Close(_) => self.sessions.values().any(|session| holds(session)),
            Performative::End(_) => session.is_some_and(|session| holds(session)),
            Performative::Detach(detach) => session
                .and_then(|it| it.links.get(&detach.handle.to()?))
                .is_some_and(|link| link.holds_messages()),
            _ => false,
        }
    }

    fn begin(&mut self, channel: u16, begin: &Begin<'_>) -> Result {
        let context = &mut self.context;
        if channel > context.channel_max {
            let detail = format!("channel number ({channel}) exceeds the maximum ({})", context.channel_max);
            return Err(Fault::connection(FRAMING_ERROR, detail));
        }
        if self.sessions.contains_key(&channel) || !begin.remote_channel.is_null() {
            return Err(Fault::connection(
                ILLEGAL_STATE,
                format!("channel {channel} cannot begin a session"),
            ));
        }
        context.census = context.census_for_channel();
        if context.census.is_none() {
            self.sessions.insert(channel, Box::new(Session::begin(channel, begin, context)?));
        }
        Ok(())
    }

    fn end(&mut self, channel: u16) -> Result {
        let mut session = self.sessions.remove(&channel).ok_or_else(|| no_session(channel))?;
        if !session.is_ending {
            session.release(&mut self.context);
            End { error: Value::Null }.send(channel, self.context.out());
        }
        self.context.registration.close_channel();
        Ok(())
    }

    /// Also acts on how the step went, and marks the session as due.
    pub fn with_session(&mut self, channel: u16, step: impl FnOnce(&mut Session, &mut Context) -> Result) {
        let Some(session) = self.sessions.get_mut(&channel).filter(|session| !session.is_ending) else {
            return;
        };
        if !std::mem::replace(&mut session.is_due, true) {
            self.due.push(channel);
        }
        match step(session, &mut self.context) {
            Ok(()) => {}
            Err(fault) if fault.scope == Scope::Connection => self.fail(&fault),
            Err(fault) => session.fail(&fault, &mut self.context),
        }
    }

    /// Does nothing if the link that made `serial` has gone.
    pub fn with_link(
        &mut self,
        serial: Serial,
        step: impl FnOnce(&mut Link, &mut Wire, &mut Context) -> Result,
    ) {
        self.with_session(serial.channel(), |session, context| {
            let handle = handle_of(serial);
            let is_there = session.links.get(&handle).is_some_and(|link| link.made(serial));
            if is_there { session.with_link(handle, context, step) } else { Ok(()) }
        });
    }

    pub fn with_consumer(
        &mut self,
        id: ConsumerId,
        step: impl FnOnce(&mut Consumer, &mut Sender, &mut Wire, &mut Context) -> Result,
    ) {
        self.with_link(Serial(id.serial), |link, wire, context| match &mut link.role {
            Role::Consumer(consumer) => step(consumer, &mut link.sender, wire, context),
            _ => Ok(()),
        });
    }

    pub fn with_every_link(&mut self, step: impl Fn(&mut Link, &mut Context) -> Result) {
        let links = self.sessions.values().flat_map(|session| session.links.values());
        for serial in links.map(|link| link.serial).collect::<Vec<_>>() {
            self.with_link(serial, |link, _, context| step(link, context));
        }
    }

    pub fn finish_sessions(&mut self) {
        let mut is_blocked = self.context.alarm.is_some() && self.context.admission.is_waiting();
        for channel in std::mem::take(&mut self.due) {
            let Some(session) = self.sessions.get_mut(&channel) else { continue };
            let mut is_waiting = false;
            // It is still marked, so this does not list it again.
            session.is_due = true;
            self.with_session(channel, |session, context| {
                is_waiting = session.finish_batch(context)?;
                is_blocked |= std::mem::take(&mut session.wire.is_blocked);
                session.is_due = is_waiting;
                Ok(())
            });
            if is_waiting && !self.due.contains(&channel) {
                self.due.push(channel);
            }
        }
        self.is_blocked = is_blocked;
    }
}

pub fn unexpected(performative: &Performative<'_>) -> Fault {
    Fault::connection(ILLEGAL_STATE, format!("unexpected frame {}", performative.name()))
}

fn no_session(channel: u16) -> Fault {
    Fault::connection(ILLEGAL_STATE, format!("channel {channel} has no session"))
}
