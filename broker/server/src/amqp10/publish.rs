//! Messages on their way from the client to queues.

use std::cell::OnceCell;

use warren_core::conversion::properties_as_091;
use warren_core::message::Parts;
use warren_core::metadata::Resource;
use warren_core::metadata::bounds::MAX_NAME_BYTES;
use warren_protocol::amqp10::{Sections, Value};
use warren_protocol::amqp091::{self, Properties, RawTable, Table};

use super::address::Address;
use super::confirms::{Pending, Verdict};
use super::fault::{
    DECODE_ERROR, Fault, INVALID_FIELD, MESSAGE_SIZE_EXCEEDED, PRECONDITION_FAILED, RESOURCE_DELETED,
    RESOURCE_LIMIT_EXCEEDED, Result, UNAUTHORIZED_ACCESS,
};
use super::limits::HEAD_BYTES;
use super::receive::Receiver;
use super::wire::Wire;
use crate::front::context::Context;
use crate::front::limits::COPY_KEYS;
use crate::front::serial::Serial;
use crate::traffic::Figure;

pub enum Destination {
    Queue(String),
    /// Without a key, each message's subject is its key.
    Exchange {
        name: String,
        key: Option<String>,
    },
    /// Each message has an address.
    Anonymous,
}

impl Destination {
    pub fn checked(self, context: &mut Context) -> Result<Self> {
        match &self {
            Self::Queue(name) => {
                context.check_writable(b"")?;
                let vhost = &context.login.vhost;
                context
                    .metadata
                    .queue(vhost, name)
                    .ok_or_else(|| Resource::queue(vhost, name).not_found())?;
            }
            Self::Exchange { name, .. } => context.check_writable(name.as_bytes())?,
            Self::Anonymous => {}
        }
        Ok(self)
    }

    fn named_by(message: &Sections<'_>) -> Result<Self> {
        match message.properties.to.as_str().map(Address::parse_current) {
            Some(Some(Address::Queue(name))) => Ok(Self::Queue(name)),
            Some(Some(Address::Exchange { name, key })) => Ok(Self::Exchange { name, key }),
            Some(_) => Err(Fault::link(PRECONDITION_FAILED, "bad 'to' address")),
            None => {
                Err(Fault::link(PRECONDITION_FAILED, "a message on an anonymous link needs a 'to' address"))
            }
        }
    }

    fn exchange_and_key<'a>(&'a self, message: &Sections<'a>) -> Result<(&'a [u8], &'a [u8])> {
        match self {
            Self::Queue(name) => Ok((b"", name.as_bytes())),
            Self::Exchange { name, key: Some(key) } => Ok((name.as_bytes(), key.as_bytes())),
            Self::Exchange { name, key: None } => {
                match message.properties.subject.as_bytes().unwrap_or_default() {
                    key if key.len() <= MAX_NAME_BYTES => Ok((name.as_bytes(), key)),
                    _ => Err(Fault::link(INVALID_FIELD, "the subject is too long for a routing key")),
                }
            }
            Self::Anonymous => Err(Fault::link(PRECONDITION_FAILED, "the message has no address")),
        }
    }
}

impl Receiver {
    /// `unsettled` is the delivery id, if the client wants to hear what becomes of the message.
    pub fn publish(
        &mut self,
        link: Serial,
        payload: &[u8],
        unsettled: Option<u32>,
        wire: &mut Wire,
        context: &mut Context,
    ) -> Result {
        let Some(destination) = &self.destination else { return Ok(()) };
        let sections =
            Sections::decode_strictly(payload).map_err(|error| Fault::link(DECODE_ERROR, error))?;
        let watcher = unsettled.map(|_| (link, self.last_sequence + 1));
        let result = match destination {
            Destination::Anonymous => Destination::named_by(&sections)
                .and_then(|named| send(&named, &sections, payload, watcher, context)),
            _ => send(destination, &sections, payload, watcher, context),
        };
        context.count(&mut wire.traffic, Figure::Published, 1);
        let verdict = match (result, unsettled) {
            (Ok(Some(queues @ 1..)), Some(delivery_id)) => {
                self.last_sequence += 1;
                self.unconfirmed.push(self.last_sequence, Pending::new(delivery_id, queues));
                return Ok(());
            }
            (Ok(Some(1..)), None) => return Ok(()),
            (Ok(Some(_)), _) => Verdict::for_unrouted(context),
            (Ok(None), _) => {
                Verdict::rejected(&Fault::link(RESOURCE_LIMIT_EXCEEDED, "the vhost is at its quota"))
            }
            // The link's other addresses are still good.
            (Err(fault), Some(_))
                if matches!(destination, Destination::Anonymous)
                    && fault.condition != UNAUTHORIZED_ACCESS =>
            {
                Verdict::rejected(&fault)
            }
            (Err(fault), _) => {
                wire.verdicts.extend(unsettled, Verdict::Released);
                return Err(fault);
            }
        };
        let is_unrouted = verdict == Verdict::Released;
        let figure = if unsettled.is_some() { Figure::Returned } else { Figure::Dropped };
        context.count(&mut wire.traffic, figure, u64::from(is_unrouted));
        wire.verdicts.extend(unsettled, verdict);
        match destination {
            Destination::Queue(name) if is_unrouted => Err(Fault::link(
                RESOURCE_DELETED,
                format!("{} is deleted", Resource::queue(&context.login.vhost, name)),
            )),
            _ => Ok(()),
        }
    }
}

/// Says how many queues the message has gone to. None if a quota refuses it.
fn send(
    destination: &Destination,
    sections: &Sections<'_>,
    payload: &[u8],
    watcher: Option<(Serial, u64)>,
    context: &mut Context,
) -> Result<Option<usize>> {
    let (head, body) = payload.split_at(payload.len() - sections.body.encoded.len());
    if body.is_empty() {
        return Err(Fault::link(DECODE_ERROR, "the message has no body"));
    } else if head.len() > HEAD_BYTES {
        let detail = format!("the sections before the body take more than {HEAD_BYTES} bytes");
        return Err(Fault::link(MESSAGE_SIZE_EXCEEDED, detail));
    }
    if !sections.properties.user_id.is_null() {
        let claimed = sections.properties.user_id.as_bytes();
        let claimed = claimed.ok_or_else(|| Fault::link(INVALID_FIELD, "a user-id is binary"))?;
        context.check_user_id(claimed).map_err(|error| Fault::link(UNAUTHORIZED_ACCESS, error.detail()))?;
    }
    let (exchange, routing_key) = destination.exchange_and_key(sections)?;
    let (ttl, copies) = (sections.header.ttl.to::<u32>(), copy_keys(sections)?);
    let noted = (ttl.is_some() || !copies.is_empty()).then(|| noted_properties(ttl, &copies));
    let message = Parts {
        priority: sections.header.priority.to(),
        ttl: ttl.map(u64::from),
        exchange,
        routing_key,
        properties: noted.as_deref().unwrap_or(Properties::NONE),
        amqp10_head: Some(head),
        body,
        ..Parts::default()
    };
    let converted = OnceCell::new();
    let properties =
        || Properties::decode(converted.get_or_init(|| properties_as_091(&message))).unwrap_or_default();
    match copies.is_empty() {
        true => context.route(exchange, &[routing_key], &properties)?,
        false => context.route(exchange, &[&[routing_key], &copies[..]].concat(), &properties)?,
    }
    if !context.charge(message.size() * context.routes.len(), watcher.is_some()) {
        return Ok(None);
    }
    context.outbox.publish(&context.routes, &message, watcher);
    Ok(Some(context.routes.len()))
}

fn copy_keys<'a>(message: &Sections<'a>) -> Result<Vec<&'a [u8]>> {
    let Some(annotation) = message.message_annotations.get("x-cc") else { return Ok(Vec::new()) };
    let key = |key: Value<'a>| key.as_bytes().filter(|key| key.len() <= MAX_NAME_BYTES);
    let keys: Option<Vec<_>> = annotation.several().take(COPY_KEYS + 1).map(key).collect();
    keys.filter(|keys| matches!(annotation, Value::List(_)) && keys.len() <= COPY_KEYS).ok_or_else(|| {
        Fault::link(
            INVALID_FIELD,
            format!("'x-cc' is a list of at most {COPY_KEYS} strings of at most {MAX_NAME_BYTES} bytes"),
        )
    })
}

/// What dead-lettering reads: see [`Parts::properties`].
fn noted_properties(ttl: Option<u32>, copies: &[&[u8]]) -> Vec<u8> {
    let headers =
        Table::new().with("CC", copies.iter().map(amqp091::Value::string).collect::<Vec<_>>()).to_fields();
    let (expiration, mut encoded) = (ttl.map(|ttl| ttl.to_string()), Vec::new());
    let properties = Properties {
        expiration: expiration.as_deref().map(str::as_bytes),
        headers: (!copies.is_empty()).then_some(RawTable(&headers)),
        ..Properties::default()
    };
    properties.encode(&mut encoded);
    encoded
}
