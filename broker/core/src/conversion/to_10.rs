//! From AMQP 0-9-1 to AMQP 1.0.

use warren_protocol::amqp10::{self, Header, Section, Sections, Value, Writer};
use warren_protocol::amqp091::{Properties, RawField, RawTable};
use warren_protocol::stream::{Published, PublishedBuilder};

use super::fields::{is_text, seconds_to_timestamp, string_or_binary, write_field};
use super::*;
use crate::message::{Pack, Parts};
use crate::queue::History;

/// Each message of the pack as a stream stores it, with its filter value.
pub fn to_stream(pack: &Pack) -> Published {
    let mut builder = PublishedBuilder::with_capacity(pack.size() * 2);
    let mut scratch = Scratch::default();
    for message in pack.messages() {
        let parts = message.parts();
        let properties = checked_properties(&parts);
        let filter = match parts.amqp10_head {
            Some(head) => Sections::decode(head)
                .ok()
                .and_then(|it| it.message_annotations.get(FILTER_VALUE)?.as_bytes()),
            None => properties.headers.and_then(|headers| headers.get(FILTER_VALUE)?.as_bytes()),
        };
        builder.push(filter, |out| {
            match parts.amqp10_head {
                Some(_) => native::rewrite_head(&parts, None, out),
                None => convert_head(&parts, &properties, None, &mut scratch, out),
            }
            out.extend_from_slice(parts.body);
        });
    }
    builder.finish()
}

/// Publishing has checked both. The second check is what bounds the recursion here.
pub(super) fn checked_properties<'a>(parts: &Parts<'a>) -> Properties<'a> {
    let mut properties = Properties::decode(parts.properties).unwrap_or_default();
    properties.headers.take_if(|headers| headers.validate().is_err());
    properties
}

/// Buffers that the messages of a pack share.
#[derive(Default)]
pub(super) struct Scratch {
    /// The sections between the annotations and the body. They are made first, because they add to the remainder.
    sections: Vec<u8>,
    lost_headers: Vec<u8>,
    remainder: Vec<u8>,
}

/// Writes all that comes before the body's bytes. `history` is that of a delivery, which needs no remainder.
pub(super) fn convert_head(
    parts: &Parts<'_>,
    properties: &Properties<'_>,
    history: Option<History>,
    scratch: &mut Scratch,
    out: &mut Vec<u8>,
) {
    let Scratch { sections, lost_headers, remainder } = scratch;
    for buffer in [&mut *sections, lost_headers, remainder] {
        buffer.clear();
    }
    let unique = properties.headers.and_then(without_repeats);
    let headers = unique.as_deref().map(RawTable).or(properties.headers).unwrap_or_default();
    let mut lost = Properties { cluster_id: properties.cluster_id, ..Properties::default() };
    write_header(native::counts(parts, history), properties, &mut lost, &mut Writer::new(out));
    write_properties(properties, &mut lost, &mut Writer::new(sections));
    write_application_properties(headers, lost_headers, &mut Writer::new(sections));

    Writer::new(out).describe(Section::MessageAnnotations.code()).map(|map| {
        let names = [(ROUTING_KEY, Some(parts.routing_key)), (EXCHANGE, Some(parts.exchange))];
        for (key, text) in names.into_iter().chain([(BASIC_TYPE, properties.kind)]) {
            if let Some(text) = text {
                map.value(Value::Symbol(key));
                map.value(string_or_binary(text));
            }
        }
        for (key, field) in headers
            .iter()
            .filter(|&(key, field)| is_annotation(key, field) && !native::is_counted(key, history))
        {
            if !write_annotation(key, field, parts.dead_lettered, map) {
                field.encode_with_key(key, lost_headers);
            }
        }
        native::write_acquired_count(history, map);
        lost.headers = match unique {
            Some(_) => properties.headers,
            None => Some(RawTable(lost_headers)).filter(|headers| !headers.0.is_empty()),
        };
        if history.is_none() && lost != Properties::default() {
            lost.encode(remainder);
            map.value(Value::Symbol(REMAINDER));
            map.value(Value::Binary(remainder));
        }
    });
    out.extend_from_slice(sections);
    if properties.kind != Some(ENCODED_BODY) || !is_typed_body(parts.body) {
        Writer::new(out).describe(Section::Data.code()).begin_binary(parts.body.len());
    }
}

/// If a key repeats, which it may not in a map: the first field with each key.
fn without_repeats(headers: RawTable<'_>) -> Option<Vec<u8>> {
    let mut fields: Vec<_> = headers.iter().collect();
    let count = fields.len();
    fields.sort_by_key(|&(key, _)| key);
    fields.dedup_by_key(|&mut (key, _)| key);
    (fields.len() < count).then(|| {
        let mut encoded = Vec::new();
        fields.iter().for_each(|(key, field)| field.encode_with_key(key, &mut encoded));
        encoded
    })
}

/// Any other section would replace the broker's own, and with it the checked `user-id`.
fn is_typed_body(bytes: &[u8]) -> bool {
    Sections::decode(bytes).is_ok_and(|Sections { body, .. }| {
        body.is_typed && body.encoded.len() == bytes.len() && !body.is_interrupted()
    })
}

fn write_header<'a>(
    counts: Header<'_>,
    given: &Properties<'a>,
    lost: &mut Properties<'a>,
    out: &mut Writer<'_>,
) {
    let ttl: Option<u32> = given.expiration.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    lost.expiration = given.expiration.filter(|text| ttl.is_none() || matches!(text, [b'0' | b'+', _, ..]));
    lost.delivery_mode = given.delivery_mode.filter(|mode| !matches!(mode, 1 | 2));
    let header = Header {
        durable: Value::Bool(given.delivery_mode == Some(2)),
        priority: given.priority.map(Value::Ubyte).unwrap_or_default(),
        ttl: ttl.map(Value::Uint).unwrap_or_default(),
        ..counts
    };
    header.encode(out);
}

fn write_properties<'a>(given: &Properties<'a>, lost: &mut Properties<'a>, out: &mut Writer<'_>) {
    let text = |given: Option<&'a [u8]>, lost: &mut Option<&'a [u8]>, make: fn(&'a [u8]) -> Value<'a>| {
        *lost = given.filter(|bytes| !is_text(bytes));
        given.filter(|_| lost.is_none()).map(make).unwrap_or_default()
    };
    let reply_to = given.reply_to.map(text::queue_to_address);
    let creation_time = given.timestamp.and_then(seconds_to_timestamp);
    lost.timestamp = given.timestamp.filter(|_| creation_time.is_none());
    let properties = amqp10::Properties {
        message_id: identifier(given.message_id, &mut lost.message_id),
        user_id: given.user_id.map(Value::Binary).unwrap_or_default(),
        reply_to: reply_to.as_ref().map(|address| Value::String(address.as_bytes())).unwrap_or_default(),
        correlation_id: identifier(given.correlation_id, &mut lost.correlation_id),
        content_type: text(given.content_type, &mut lost.content_type, Value::Symbol),
        content_encoding: text(given.content_encoding, &mut lost.content_encoding, Value::Symbol),
        creation_time: creation_time.unwrap_or_default(),
        group_id: text(given.app_id, &mut lost.app_id, Value::String),
        ..Default::default()
    };
    properties.encode(out);
}

fn identifier<'a>(given: Option<&'a [u8]>, lost: &mut Option<&'a [u8]>) -> Value<'a> {
    let Some(bytes) = given else { return Value::Null };
    let value = text::urn_to_uuid(bytes).map_or_else(|| string_or_binary(bytes), Value::Uuid);
    let is_exact = match value {
        Value::Uuid(_) => !bytes.iter().any(u8::is_ascii_uppercase),
        other => matches!(other, Value::String(_)),
    };
    *lost = given.filter(|_| !is_exact);
    value
}

fn is_annotation(key: &[u8], field: RawField<'_>) -> bool {
    key.starts_with(b"x-") || (key == b"CC" && field.as_array().is_some())
}

fn write_application_properties(headers: RawTable<'_>, lost: &mut Vec<u8>, out: &mut Writer<'_>) {
    let fits = |&(key, field): &(&[u8], RawField<'_>)| {
        is_text(key) && field.as_array().is_none() && field.as_table().is_none()
    };
    let plain = || headers.iter().filter(|&(key, field)| !is_annotation(key, field));
    plain().filter(|header| !fits(header)).for_each(|(key, field)| field.encode_with_key(key, lost));
    let mut fitting = plain().filter(fits).peekable();
    if fitting.peek().is_none() {
        return;
    }
    out.describe(Section::ApplicationProperties.code()).map(|map| {
        for (key, field) in fitting {
            map.value(Value::String(key));
            if !write_field(field, map) {
                field.encode_with_key(key, lost);
            }
        }
    });
}

/// Says whether the header converts back as it is.
pub(super) fn write_annotation(
    key: &[u8],
    field: RawField<'_>,
    dead_lettered: bool,
    map: &mut Writer<'_>,
) -> bool {
    if key == DEATHS_HEADER && dead_lettered {
        map.value(Value::Symbol(DEATHS_ANNOTATION));
        deaths::write_annotation(field, map);
        return false;
    }
    is_text(key) && !is_reserved(key) && {
        map.value(Value::Symbol(if key == b"CC" { CC_ANNOTATION } else { key }));
        write_field(field, map)
    }
}
