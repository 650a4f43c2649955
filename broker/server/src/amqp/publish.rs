//! Messages on their way from the client to queues.

use warren_core::ids::QueueId;
use warren_core::message::{Message, Parts};
use warren_protocol::amqp091::method::{BasicPublish, BasicReturn, ConfirmSelect, ConfirmSelectOk};
use warren_protocol::amqp091::{ContentHeader, Frame, FrameKind, Method, ReplyCode, write_content};

use super::channel::Channel;
use super::confirms::Confirms;
use crate::front::context::Context;
use crate::front::error::{Error, Result};
use crate::front::fate::{Fate, Fates};
use crate::front::limits;
use crate::front::outbox::Run;
use crate::front::publish::{Heading, check_size};
use crate::front::serial::Serial;
use crate::traffic::Figure;

/// Larger properties count as part of an unfinished message, and their buffer is not used again.
const KEPT_PROPERTIES: usize = 2048;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Method,
    Header,
    Body {
        remaining: usize,
    },
}

/// The message whose frames are arriving. Its buffers serve one message after another.
#[derive(Default)]
pub struct Incoming {
    expecting: Expecting,
    mandatory: bool,
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    properties: Vec<u8>,
    /// Used only for a body of several frames.
    body: Vec<u8>,
    /// The size of a body that the node must find memory for, or else 0.
    announced: usize,
    /// What counts toward the connection's unfinished messages.
    staged: usize,
}

impl Incoming {
    pub fn is_under_way(&self) -> bool {
        self.expecting != Expecting::Method
    }

    pub fn is_large(&self) -> bool {
        self.announced > 0
    }

    pub fn take_body(&mut self, context: &mut Context) -> Vec<u8> {
        context.admission.end(std::mem::take(&mut self.announced));
        context.unstage_unfinished(std::mem::take(&mut self.staged));
        std::mem::take(&mut self.body)
    }

    fn stage(&mut self, bytes: usize, context: &mut Context) -> Result {
        context.stage_unfinished(bytes)?;
        self.staged += bytes;
        Ok(())
    }

    pub fn shrink(&mut self) {
        if !self.is_under_way() {
            *self = Self::default();
        }
    }
}

fn overwrite(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.clear();
    // Comparing an empty name in a buffer that has no memory costs 100 ns with AVX-512.
    buffer.reserve(1);
    buffer.extend_from_slice(bytes);
}

impl Channel {
    pub fn select_confirms(&mut self, method: ConfirmSelect, context: &mut Context) -> Result {
        if self.transaction.is_some() {
            return Err(Error::precondition("cannot switch from tx to confirm mode"));
        }
        self.confirms.enable();
        self.reply_unless(method.no_wait, Method::ConfirmSelectOk(ConfirmSelectOk {}), context)
    }

    pub fn begin_publish(&mut self, method: BasicPublish<'_>) -> Result {
        if method.immediate {
            return Err(Error::new(ReplyCode::NotImplemented, "immediate=true"));
        }
        overwrite(&mut self.incoming.exchange, method.exchange);
        overwrite(&mut self.incoming.routing_key, method.routing_key);
        self.incoming.mandatory = method.mandatory;
        self.incoming.expecting = Expecting::Header;
        Ok(())
    }

    pub fn on_content(&mut self, frame: Frame<'_>, context: &mut Context) -> Result {
        let incoming = &mut self.incoming;
        match (incoming.expecting, frame.kind) {
            (Expecting::Header, FrameKind::Header) => {
                let ContentHeader { body_size, properties } = ContentHeader::decode(frame.payload)?;
                check_size(body_size, context.node.max_message_bytes)?;
                if properties.len() > KEPT_PROPERTIES {
                    incoming.stage(properties.len(), context)?;
                }
                overwrite(&mut incoming.properties, properties);
                incoming.expecting = Expecting::Body { remaining: body_size as usize };
                if body_size > limits::FRAME_MAX.into() {
                    incoming.announced = body_size as usize;
                    context.admission.announce(incoming.announced, context.now);
                }
                if body_size == 0 { self.finish(Some(&[]), context) } else { Ok(()) }
            }
            (Expecting::Body { remaining }, FrameKind::Body) => {
                let Some(remaining) = remaining.checked_sub(frame.payload.len()) else {
                    return Err(Error::new(ReplyCode::FrameError, "the body is longer than its header says"));
                };
                if remaining == 0 && incoming.body.is_empty() {
                    return self.finish(Some(frame.payload), context);
                }
                incoming.stage(frame.payload.len(), context)?;
                incoming.body.extend_from_slice(frame.payload);
                incoming.expecting = Expecting::Body { remaining };
                if remaining > 0 { Ok(()) } else { self.finish(None, context) }
            }
            (expecting, kind) => {
                let expected = match expecting {
                    Expecting::Method => "a method",
                    Expecting::Header => "a content header",
                    Expecting::Body { .. } => "a content body",
                };
                Err(Error::new(
                    ReplyCode::UnexpectedFrame,
                    format!("expected {expected}, got a {kind:?} frame instead"),
                ))
            }
        }
    }

    /// `only_frame` is the body, unless that has been gathered from several frames.
    fn finish(&mut self, only_frame: Option<&[u8]>, context: &mut Context) -> Result {
        let gathered = self.incoming.take_body(context);
        let result = self.publish(only_frame.unwrap_or(&gathered), context);
        if self.incoming.properties.capacity() > KEPT_PROPERTIES {
            self.incoming.properties = Vec::new();
        }
        result
    }

    fn publish(&mut self, body: &[u8], context: &mut Context) -> Result {
        self.incoming.expecting = Expecting::Method;
        let Incoming { exchange, routing_key, properties, mandatory, .. } = &self.incoming;
        let heading = Heading::read(properties, self.reply_address.as_deref())?;
        match heading.copies.is_empty() {
            true => context.route(exchange, &[routing_key], &|| heading.given)?,
            false => context.route(exchange, &heading.copies.with(routing_key), &|| heading.given)?,
        }
        if let Some(user_id) = heading.given.user_id {
            context.check_user_id(user_id)?;
        }
        let message = heading.message(exchange, routing_key, body);
        context.count(&mut self.traffic, Figure::Published, 1);
        if context.routes.is_empty() {
            context.count(&mut self.traffic, if *mandatory { Figure::Returned } else { Figure::Dropped }, 1);
        }
        let queues = std::mem::take(&mut context.routes);
        let result = match &mut self.transaction {
            Some(transaction) => transaction.add(&message, &queues, *mandatory, context),
            None => {
                let watched = *mandatory || self.confirms.enabled();
                let publication = Publication { message, queues: &queues, mandatory: *mandatory, watched };
                publication.send(self.serial, &mut self.confirms, context);
                Ok(())
            }
        };
        context.routes = queues;
        result
    }

    /// `unrouted` has the pack's messages if their queue is gone.
    pub fn on_pack_answered(
        &mut self,
        run: &Run,
        fates: &Fates,
        unrouted: &[Message],
        context: &mut Context,
    ) -> Result {
        if self.serial != run.watcher {
            return Ok(());
        }
        for (sequence, position) in run.messages() {
            if self.confirms.record(sequence, fates.of(position), context.in_contact)
                && let Some(message) = unrouted.get(position as usize)
            {
                return_unroutable(self.number, &message.parts(), context);
            }
        }
        self.advance_commit(context)
    }

    pub fn write_confirms(&mut self, context: &mut Context) {
        let confirmed = self.confirms.write_due(self.number, context.output.buffer());
        context.count(&mut self.traffic, Figure::Confirmed, confirmed);
    }
}

/// A message that has been checked and routed.
pub struct Publication<'a> {
    pub message: Parts<'a>,
    pub queues: &'a [QueueId],
    pub mandatory: bool,
    /// Whether the channel needs to hear what becomes of it.
    pub watched: bool,
}

impl Publication<'_> {
    pub fn send(&self, channel: Serial, confirms: &mut Confirms, context: &mut Context) {
        if !context.charge(self.message.size() * self.queues.len(), confirms.enabled()) {
            let sequence = confirms.expect(1, false);
            confirms.record(sequence, Fate::Full, context.in_contact);
            return;
        }
        let sequence = self.watched.then(|| confirms.expect(self.queues.len().max(1), self.mandatory));
        context.outbox.publish(self.queues, &self.message, sequence.map(|sequence| (channel, sequence)));
        if let (Some(sequence), []) = (sequence, self.queues)
            && confirms.record(sequence, Fate::NoQueue, context.in_contact)
        {
            return_unroutable(channel.channel(), &self.message, context);
        }
    }
}

fn return_unroutable(channel: u16, message: &Parts<'_>, context: &mut Context) {
    let returned = BasicReturn {
        reply_code: ReplyCode::NoRoute.code(),
        reply_text: ReplyCode::NoRoute.name().as_bytes(),
        exchange: message.exchange,
        routing_key: message.routing_key,
    };
    returned.encode(channel, context.out());
    write_content(context.output.buffer(), channel, context.frame_max, message.properties, message.body);
}
