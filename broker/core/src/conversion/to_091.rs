//! From AMQP 1.0 to AMQP 0-9-1.

use std::borrow::Cow;
use std::collections::HashSet;

use warren_protocol::amqp10::{Body, Header, Items, Sections, Value};
use warren_protocol::amqp091::{Properties, RawTable, Value as Field};

use super::fields::{FieldReader, Unconvertible, is_text, short_string, timestamp_to_seconds};
use super::*;
use crate::message::{Message, Parts};

/// What the largest frame has room for. Properties cannot be split over frames.
const MAX_PROPERTIES: usize = 131_072 - 20;

type Headers<'a> = Vec<(&'a [u8], Field)>;

/// A stream's record, with its offset as a header. `stream` is the routing key of one that has none.
/// A record that is not AMQP 1.0, or whose properties are too large or deep for 0-9-1, comes out whole, as a body.
pub fn from_stream(record: &[u8], offset: u64, stream: &str) -> Message {
    convert(record, offset, stream).unwrap_or_else(|Unconvertible| opaque(record, offset, stream))
}

/// A message that has these bytes for its body, and no property but its offset.
pub fn opaque(body: &[u8], offset: u64, stream: &str) -> Message {
    let properties = encode(Properties::default(), Vec::new(), RawTable(&offset_header(offset)));
    Message::new(&Parts {
        routing_key: stream_key(stream),
        properties: &properties,
        body,
        ..Parts::default()
    })
}

fn offset_header(offset: u64) -> Vec<u8> {
    let mut fields = Vec::with_capacity(32);
    Field::I64(offset.cast_signed()).encode_with_key(OFFSET, &mut fields);
    fields
}

impl Message {
    /// The message as AMQP 0-9-1 and the management API show it.
    /// If its properties are too large or deep for that, all its sections are the body.
    pub fn as_091(&self) -> Cow<'_, Self> {
        let parts = self.parts();
        let Some(head) = parts.amqp10_head else { return Cow::Borrowed(self) };
        let sections = Sections::decode(parts.body).unwrap_or_default().body;
        let (properties, body) = match convert_queued(&parts, sections) {
            Ok(properties) => (properties, body(sections)),
            Err(Unconvertible) => (parts.properties.to_vec(), [head, parts.body].concat().into()),
        };
        Cow::Owned(Self::new(&Parts { properties: &properties, amqp10_head: None, body: &body, ..parts }))
    }
}

/// The properties by which exchanges route an AMQP 1.0 message.
pub fn properties_as_091(message: &Parts<'_>) -> Vec<u8> {
    let body = Sections::decode(message.body).unwrap_or_default().body;
    convert_queued(message, body).unwrap_or_else(|Unconvertible| message.properties.to_vec())
}

fn convert_queued(message: &Parts<'_>, body: Body<'_>) -> Result<Vec<u8>, Unconvertible> {
    let mut sections = Sections { body, ..Sections::decode(message.amqp10_head.unwrap_or_default())? };
    let added = Properties::decode(message.properties).unwrap_or_default();
    sections.header.durable = Value::Bool(sections.header.durable.is_true());
    // A dead letter has lost its time to live.
    if added.expiration.is_none() {
        sections.header.ttl = Value::Null;
    }
    Ok(convert_properties(&sections, added.headers.unwrap_or_default())?.0)
}

pub(super) fn stream_key(stream: &str) -> &[u8] {
    &stream.as_bytes()[..stream.len().min(255)]
}

/// The annotations that are not headers.
#[derive(Default)]
struct Reserved<'a> {
    exchange: Option<&'a [u8]>,
    routing_key: Option<&'a [u8]>,
    /// From `x-basic-` annotations.
    basic: Properties<'a>,
    remainder: Properties<'a>,
}

fn convert(record: &[u8], offset: u64, stream: &str) -> Result<Message, Unconvertible> {
    let sections = Sections::decode(record)?;
    let (properties, [exchange, routing_key]) =
        convert_properties(&sections, RawTable(&offset_header(offset)))?;
    Ok(Message::new(&Parts {
        exchange: exchange.unwrap_or_default(),
        routing_key: routing_key.unwrap_or(stream_key(stream)),
        properties: &properties,
        body: &body(sections.body),
        ..Parts::default()
    }))
}

/// The exchange and the routing key that the annotations name.
type Route<'a> = [Option<&'a [u8]>; 2];

fn convert_properties<'a>(
    sections: &Sections<'a>,
    added: RawTable<'_>,
) -> Result<(Vec<u8>, Route<'a>), Unconvertible> {
    let (mut reader, mut headers) = (FieldReader { room: MAX_PROPERTIES }, Vec::new());
    let Reserved { exchange, routing_key, basic, remainder } =
        read_annotations(sections.message_annotations, &mut reader, &mut headers)?;
    reader.read_map(sections.application_properties, 1, &mut headers)?;

    let (Header { durable, priority, ttl, .. }, given) = (sections.header, sections.properties);
    let mut id = |kept: Option<_>, value, key| {
        kept.map(Cow::Borrowed).or_else(|| identifier(value, key, &mut headers))
    };
    let message_id = id(remainder.message_id, given.message_id, b"x-message-id");
    let correlation_id = id(remainder.correlation_id, given.correlation_id, b"x-correlation-id");
    let reply_to = given.reply_to.as_bytes().map(text::address_to_queue);
    let ttl = if let Value::Uint(ttl) = ttl { Some(ttl.to_string()) } else { None };
    let delivery_mode = if let Value::Bool(durable) = durable { Some(1 + u8::from(durable)) } else { None };
    let properties = Properties {
        content_type: remainder.content_type.or(short_string(given.content_type)),
        content_encoding: remainder.content_encoding.or(short_string(given.content_encoding)),
        headers: remainder.headers,
        delivery_mode: remainder.delivery_mode.or(delivery_mode).or(basic.delivery_mode),
        priority: ubyte(priority).or(basic.priority),
        correlation_id: correlation_id.as_deref(),
        reply_to: reply_to.as_deref().filter(|queue| queue.len() <= 255),
        expiration: remainder.expiration.or(ttl.as_deref().map(str::as_bytes)).or(basic.expiration),
        message_id: message_id.as_deref(),
        timestamp: remainder.timestamp.or(timestamp_to_seconds(given.creation_time)),
        kind: if sections.body.is_typed { Some(ENCODED_BODY) } else { basic.kind },
        user_id: short_string(given.user_id).filter(|user| is_text(user) && !user.contains(&0)),
        app_id: remainder.app_id.or(short_string(given.group_id)),
        cluster_id: remainder.cluster_id,
    };
    let properties = encode(properties, headers, added);
    if properties.len() > MAX_PROPERTIES {
        return Err(Unconvertible);
    }
    Ok((properties, [exchange, routing_key]))
}

fn read_annotations<'a>(
    map: Items<'a>,
    reader: &mut FieldReader,
    headers: &mut Headers<'a>,
) -> Result<Reserved<'a>, Unconvertible> {
    let mut found = Reserved::default();
    for pair in map.pairs() {
        let (key, value) = pair?;
        match (short_string(key).unwrap_or_default(), value) {
            (EXCHANGE, _) => found.exchange = short_string(value),
            (ROUTING_KEY, _) => found.routing_key = short_string(value),
            (BASIC_TYPE, _) => found.basic.kind = short_string(value),
            (b"x-basic-delivery-mode", _) => found.basic.delivery_mode = ubyte(value),
            (b"x-basic-priority", _) => found.basic.priority = ubyte(value),
            (b"x-basic-expiration", _) => found.basic.expiration = short_string(value),
            (REMAINDER, Value::Binary(bytes)) => {
                found.remainder = read_remainder(bytes).ok_or(Unconvertible)?
            }
            (RECEIVED_TIME, Value::Timestamp(millis)) => {
                headers
                    .extend(reader.read(Value::Long(millis), 1)?.map(|time| (&b"timestamp_in_ms"[..], time)));
            }
            (CC_ANNOTATION, _) => headers.extend(reader.read(value, 1)?.map(|keys| (&b"CC"[..], keys))),
            (DEATHS_ANNOTATION, _) => {
                let deaths = reader.read(value, 1)?.as_ref().and_then(deaths::to_header);
                headers.extend(deaths.map(|deaths| (DEATHS_HEADER, deaths)));
            }
            (key @ [b'x', b'-', ..], _) if !is_reserved(key) => {
                headers.extend(reader.read(value, 1)?.map(|field| (key, field)));
            }
            _ => {}
        }
    }
    Ok(found)
}

/// A stream client can write this annotation too, so nothing about it is trusted.
fn read_remainder(bytes: &[u8]) -> Option<Properties<'_>> {
    let remainder = Properties::decode(bytes).ok().filter(|_| bytes.len() <= MAX_PROPERTIES)?;
    remainder.headers.unwrap_or_default().validate().is_ok().then_some(remainder)
}

/// An id that a short string cannot hold becomes the header `key`.
fn identifier<'a>(value: Value<'a>, key: &'a [u8], headers: &mut Headers<'a>) -> Option<Cow<'a, [u8]>> {
    let field = match value {
        Value::Uuid(uuid) => return Some(text::uuid_to_urn(uuid).into_bytes().into()),
        Value::Ulong(number) => return Some(number.to_string().into_bytes().into()),
        Value::String(text) if text.len() <= 255 => return Some(text.into()),
        Value::String(text) => Field::string(text),
        Value::Binary(bytes) => Field::Bytes(bytes.to_vec().into()),
        _ => return None,
    };
    headers.push((key, field));
    None
}

fn ubyte(value: Value<'_>) -> Option<u8> {
    if let Value::Ubyte(value) = value { Some(value) } else { None }
}

fn body(body: Body<'_>) -> Cow<'_, [u8]> {
    if body.is_typed {
        return body.encoded.into();
    }
    let mut sections = body.data();
    let mut joined = Cow::Borrowed(sections.next().unwrap_or_default());
    sections.for_each(|more| joined.to_mut().extend_from_slice(more));
    joined
}

/// The headers that `properties` has win over `converted`, and those that the broker has `added` over both.
fn encode(properties: Properties<'_>, converted: Headers<'_>, added: RawTable<'_>) -> Vec<u8> {
    let kept = properties.headers.unwrap_or_default();
    let kept_keys: HashSet<_> = kept.iter().map(|(key, _)| key).collect();
    let mut fields = Vec::with_capacity(32 * (converted.len() + 1) + kept.0.len());
    for (key, field) in
        converted.iter().filter(|(key, _)| added.get(key).is_none() && !kept_keys.contains(key))
    {
        field.encode_with_key(key, &mut fields);
    }
    for (key, field) in kept.iter().filter(|(key, _)| added.get(key).is_none()) {
        field.encode_with_key(key, &mut fields);
    }
    fields.extend_from_slice(added.0);
    let mut out = Vec::with_capacity(fields.len() + 64);
    Properties { headers: Some(RawTable(&fields)).filter(|it| !it.0.is_empty()), ..properties }
        .encode(&mut out);
    out
}
