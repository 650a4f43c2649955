//! Messages on their way to an AMQP 1.0 consumer. The broker writes the header and adds annotations.
//! The rest of an AMQP 1.0 message keeps its bytes.

use warren_protocol::amqp10::{Header, Section, Sections, Value, Writer};

use super::fields::string_or_binary;
use super::to_10::{Scratch, checked_properties, convert_head, write_annotation};
use super::to_091::stream_key;
use super::*;
use crate::message::{Message, Parts};
use crate::queue::History;

const ACQUIRED_COUNT: &[u8] = b"x-acquired-count";

/// Writes all of a delivery that comes before [`Parts::body`].
pub fn write_head(message: &Parts<'_>, history: History, out: &mut Vec<u8>) {
    match message.amqp10_head {
        Some(_) => rewrite_head(message, Some(history), out),
        None => {
            convert_head(message, &checked_properties(message), Some(history), &mut Scratch::default(), out)
        }
    }
}

/// A header with only the fields that tell of earlier deliveries. A stream's record has no `history`.
pub(super) fn counts(message: &Parts<'_>, history: Option<History>) -> Header<'static> {
    let History { redelivered, failures, .. } =
        history.unwrap_or(History { failures: message.failures, ..History::default() });
    Header {
        first_acquirer: Value::Bool(!redelivered && !message.dead_lettered),
        delivery_count: Value::Uint(failures),
        ..Header::default()
    }
}

/// Whether [`write_acquired_count`] writes this key.
pub(super) fn is_counted(key: &[u8], history: Option<History>) -> bool {
    key == ACQUIRED_COUNT && history.is_some_and(|history| history.returns > 0)
}

pub(super) fn write_acquired_count(history: Option<History>, map: &mut Writer<'_>) {
    if let Some(History { returns: returns @ 1.., .. }) = history {
        map.entry(Value::Symbol(ACQUIRED_COUNT), Value::Long(returns.into()));
    }
}

pub(super) fn rewrite_head(message: &Parts<'_>, history: Option<History>, out: &mut Vec<u8>) {
    let sections = Sections::decode(message.amqp10_head.unwrap_or_default()).unwrap_or_default();
    let Header { durable, priority, ttl, .. } = sections.header;
    let (durable, ttl) = (Value::Bool(durable.is_true()), message.ttl.map_or(Value::Null, |_| ttl));
    let mut writer = Writer::new(out);
    Header { durable, priority, ttl, ..counts(message, history) }.encode(&mut writer);

    let added = checked_properties(message).headers.unwrap_or_default();
    let is_replaced = |key: &[u8]| match key {
        EXCHANGE | ROUTING_KEY => true,
        DEATHS_ANNOTATION => message.dead_lettered,
        _ => is_counted(key, history) || added.get(key).is_some(),
    };
    writer.describe(Section::MessageAnnotations.code()).map(|map| {
        map.entry(Value::Symbol(EXCHANGE), string_or_binary(message.exchange));
        map.entry(Value::Symbol(ROUTING_KEY), string_or_binary(message.routing_key));
        write_acquired_count(history, map);
        for (key, field) in added.iter().filter(|(key, _)| key.starts_with(b"x-")) {
            write_annotation(key, field, message.dead_lettered, map);
        }
        for (key, value) in sections.message_annotations.entries() {
            if !key.as_bytes().is_some_and(is_replaced) {
                map.entry(key, value);
            }
        }
    });
    sections.bare.iter().for_each(|section| out.extend_from_slice(section));
}

/// A stream's record with its offset as an annotation, if `is_wanted`. Its head needs no [`write_head`].
/// One that is not AMQP 1.0 comes out whole, as data.
pub fn record_as_10(
    record: Record<'_>,
    stream: &str,
    is_wanted: impl Fn(&Sections<'_>) -> bool,
) -> Option<Message> {
    let decoded =
        Sections::decode(record.bytes).ok().filter(|it| !record.is_opaque && !it.body.is_interrupted());
    let sections = decoded.unwrap_or_default();
    if !is_wanted(&sections) {
        return None;
    }
    let mut head = Vec::with_capacity(record.bytes.len() - sections.body.encoded.len() + 96);
    let mut writer = Writer::new(&mut head);
    sections.header.encode(&mut writer);
    writer.describe(Section::MessageAnnotations.code()).map(|map| {
        let given = sections.message_annotations;
        map.entry(Value::Symbol(OFFSET), Value::Long(record.offset.cast_signed()));
        for (key, name) in [(EXCHANGE, &b""[..]), (ROUTING_KEY, stream_key(stream))] {
            if given.get(key).is_none() {
                map.entry(Value::Symbol(key), string_or_binary(name));
            }
        }
        let shown = given.entries().filter(|(key, _)| !matches!(key.as_bytes(), Some(OFFSET | REMAINDER)));
        shown.for_each(|(key, value)| map.entry(key, value));
    });
    sections.bare.iter().for_each(|section| head.extend_from_slice(section));
    let body = decoded.map_or(record.bytes, |sections| sections.body.encoded);
    // Stream clients may leave the body out, and AMQP 1.0 clients insist on one.
    if decoded.is_none() || body.is_empty() {
        Writer::new(&mut head).describe(Section::Data.code()).begin_binary(body.len());
    }
    Some(Message::new(&Parts { amqp10_head: Some(&head), body, ..Parts::default() }))
}
