//! Messages on their way from the client to queues.

use warren_core::dead_letter::join_keys;
use warren_core::ids::{Millis, QueueId};
use warren_core::message::Parts;
use warren_core::metadata::bounds::MAX_NAME_BYTES;
use warren_protocol::amqp091::method::{BasicPublish, BasicReturn, ConfirmSelect, ConfirmSelectOk};
use warren_protocol::amqp091::{
    ContentHeader, Frame, FrameKind, Method, Properties, RawTable, ReplyCode, Table, write_content,
};

use super::channel::Channel;
use super::confirms::{Confirms, Fate};
use super::reply_to;
use crate::front::error::{Error, Result};
use crate::front::limits;
use crate::front::serial::Serial;
use crate::front::session::Session;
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

    pub fn take_body(&mut self, session: &mut Session) -> Vec<u8> {
        session.admission.end(std::mem::take(&mut self.announced));
        session.unstage(self.staged);
        session.unfinished_bytes -= std::mem::take(&mut self.staged);
        std::mem::take(&mut self.body)
    }

    fn stage(&mut self, bytes: usize, session: &mut Session) -> Result {
        session.stage(bytes)?;
        session.unfinished_bytes += bytes;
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
    pub fn select_confirms(&mut self, method: ConfirmSelect, session: &mut Session) -> Result {
        if self.transaction.is_some() {
            return Err(Error::precondition("cannot switch from tx to confirm mode"));
        }
        self.confirms.enable();
        self.reply_unless(method.no_wait, Method::ConfirmSelectOk(ConfirmSelectOk {}), session)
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

    pub fn on_content(&mut self, frame: Frame<'_>, session: &mut Session) -> Result {
        let incoming = &mut self.incoming;
        match (incoming.expecting, frame.kind) {
            (Expecting::Header, FrameKind::Header) => {
                let ContentHeader { body_size, properties } = ContentHeader::decode(frame.payload)?;
                let max = session.node.max_message_bytes;
                if body_size > max as u64 {
                    let detail = format!("message size {body_size} is larger than configured max size {max}");
                    return Err(Error::precondition(detail));
                }
                if properties.len() > KEPT_PROPERTIES {
                    incoming.stage(properties.len(), session)?;
                }
                overwrite(&mut incoming.properties, properties);
                incoming.expecting = Expecting::Body { remaining: body_size as usize };
                if body_size > limits::FRAME_MAX.into() {
                    incoming.announced = body_size as usize;
                    session.admission.announce(incoming.announced, session.now);
                }
                if body_size == 0 { self.finish(Some(&[]), session) } else { Ok(()) }
            }
            (Expecting::Body { remaining }, FrameKind::Body) => {
                let Some(remaining) = remaining.checked_sub(frame.payload.len()) else {
                    return Err(Error::new(ReplyCode::FrameError, "the body is longer than its header says"));
                };
                if remaining == 0 && incoming.body.is_empty() {
                    return self.finish(Some(frame.payload), session);
                }
                incoming.stage(frame.payload.len(), session)?;
                incoming.body.extend_from_slice(frame.payload);
                incoming.expecting = Expecting::Body { remaining };
                if remaining > 0 { Ok(()) } else { self.finish(None, session) }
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
    fn finish(&mut self, only_frame: Option<&[u8]>, session: &mut Session) -> Result {
        let gathered = self.incoming.take_body(session);
        let result = self.publish(only_frame.unwrap_or(&gathered), session);
        if self.incoming.properties.capacity() > KEPT_PROPERTIES {
            self.incoming.properties = Vec::new();
        }
        result
    }

    fn publish(&mut self, body: &[u8], session: &mut Session) -> Result {
        self.incoming.expecting = Expecting::Method;
        let Incoming { exchange, routing_key, properties: encoded, mandatory, .. } = &self.incoming;
        let mut properties = Properties::decode(encoded)?;
        let copies = properties.headers.map(Copies::of).transpose()?.unwrap_or_default();
        let ttl = properties.expiration.map(parse_expiration).transpose()?;

        let mut hidden_keys = Vec::new();
        if copies.cc.is_empty() && copies.bcc.is_none() {
            session.route(exchange, &[routing_key], &|| properties)?;
        } else {
            session.route(exchange, &copies.with(routing_key), &|| properties)?;
            hidden_keys = join_keys(copies.bcc.as_deref().unwrap_or_default());
        }
        if let Some(user_id) = properties.user_id {
            session.check_user_id(user_id)?;
        }

        let wants_direct_reply = properties.reply_to == Some(reply_to::PSEUDO_QUEUE.as_bytes());
        if wants_direct_reply {
            let address = self
                .reply_address
                .as_ref()
                .ok_or_else(|| Error::precondition("fast reply consumer does not exist"))?;
            properties.reply_to = Some(address.as_bytes());
        }
        let mut rewritten = Vec::new();
        if copies.bcc.is_some() {
            properties.encode_editing_headers(&["BCC"], &Table::new(), &mut rewritten);
        } else if wants_direct_reply {
            properties.encode(&mut rewritten);
        }

        let message = Parts {
            priority: properties.priority,
            ttl,
            hidden_keys: &hidden_keys,
            exchange,
            routing_key,
            properties: if rewritten.is_empty() { encoded } else { &rewritten },
            body,
            ..Parts::default()
        };
        session.count(&mut self.traffic, Figure::Published, 1);
        if session.routes.is_empty() {
            session.count(&mut self.traffic, if *mandatory { Figure::Returned } else { Figure::Dropped }, 1);
        }
        let queues = std::mem::take(&mut session.routes);
        let result = match &mut self.transaction {
            Some(transaction) => transaction.add(&message, &queues, *mandatory, session),
            None => {
                let watched = *mandatory || self.confirms.enabled();
                let publication = Publication { message, queues: &queues, mandatory: *mandatory, watched };
                publication.send(self.serial, &mut self.confirms, session);
                Ok(())
            }
        };
        session.routes = queues;
        result
    }

    pub fn write_confirms(&mut self, session: &mut Session) {
        let confirmed = self.confirms.write_due(self.number, session.output.buffer());
        session.count(&mut self.traffic, Figure::Confirmed, confirmed);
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
    pub fn send(&self, channel: Serial, confirms: &mut Confirms, session: &mut Session) {
        if !session.charge(self.message.size() * self.queues.len(), confirms.enabled()) {
            let sequence = confirms.expect(1, false);
            confirms.record(sequence, Fate::Refused, session.in_contact);
            return;
        }
        let sequence = self.watched.then(|| confirms.expect(self.queues.len().max(1), self.mandatory));
        session.outbox.publish(self.queues, &self.message, sequence.map(|sequence| (channel, sequence)));
        if let (Some(sequence), []) = (sequence, self.queues)
            && confirms.record(sequence, Fate::NoQueue, session.in_contact)
        {
            return_unroutable(channel.channel(), &self.message, session);
        }
    }
}

pub fn return_unroutable(channel: u16, message: &Parts<'_>, session: &mut Session) {
    let returned = BasicReturn {
        reply_code: ReplyCode::NoRoute.code(),
        reply_text: ReplyCode::NoRoute.name().as_bytes(),
        exchange: message.exchange,
        routing_key: message.routing_key,
    };
    returned.encode(channel, session.out());
    write_content(session.output.buffer(), channel, session.frame_max, message.properties, message.body);
}

/// The further routing keys in a message's headers.
#[derive(Default)]
pub struct Copies<'a> {
    cc: Vec<&'a [u8]>,
    /// Some if the header is there, even with no keys: it must be removed.
    pub bcc: Option<Vec<&'a [u8]>>,
}

impl<'a> Copies<'a> {
    /// Also checks the headers, so that no consumer is ever sent a table that it cannot read.
    pub fn of(headers: RawTable<'a>) -> Result<Self> {
        headers.validate()?;
        let keys = |name: &str| {
            let Some(field) = headers.get(name) else { return Ok(None) };
            let Some(items) = field.as_array() else {
                let kind = field.to_value()?.type_name();
                let detail = format!("invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}");
                return Err(Error::precondition(detail));
            };
            Ok(Some(items.filter_map(|item| item.as_bytes()).collect()))
        };
        Self { cc: keys("CC")?.unwrap_or_default(), bcc: keys("BCC")? }.checked()
    }

    pub fn with(&self, routing_key: &'a [u8]) -> Vec<&'a [u8]> {
        [&[routing_key], &self.cc[..], self.bcc.as_deref().unwrap_or_default()].concat()
    }

    fn checked(self) -> Result<Self> {
        let keys = || self.cc.iter().chain(self.bcc.iter().flatten());
        if keys().count() > limits::COPY_KEYS || keys().any(|key| key.len() > MAX_NAME_BYTES) {
            return Err(Error::precondition(format!(
                "CC and BCC may have at most {} keys, of at most {MAX_NAME_BYTES} bytes each",
                limits::COPY_KEYS
            )));
        }
        Ok(self)
    }
}

pub fn parse_expiration(text: &[u8]) -> Result<Millis> {
    let problem = match str::from_utf8(text).ok().and_then(|text| text.parse::<i128>().ok()) {
        None => "no_integer".to_owned(),
        Some(millis) if millis < 0 => format!("{{value_negative,{millis}}}"),
        Some(millis) if millis > limits::EXPIRATION_MAX.into() => format!("{{value_too_large,{millis}}}"),
        Some(millis) => return Ok(millis as Millis),
    };
    Err(Error::precondition(format!("invalid expiration '{}': {problem}", String::from_utf8_lossy(text))))
}
