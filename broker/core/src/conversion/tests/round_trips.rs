//! Messages published over 0-9-1: as `fe2o3-amqp-types` reads them, and as they come back.

use fe2o3_amqp_types::messaging::annotations::OwnedKey;
use fe2o3_amqp_types::messaging::message::__private::Deserializable;
use fe2o3_amqp_types::messaging::{self as oracle, Body, MessageId};
use serde_amqp::Value as Oracle;
use warren_protocol::amqp091::{MAX_NESTING, RawTable, Value};

use super::*;
use crate::conversion::{from_stream, to_stream};
use crate::message::{PackBuilder, Parts};

const PARTS: Parts<'static> = Parts {
    priority: None,
    ttl: None,
    amqp10_head: None,
    failures: 0,
    dead_lettered: false,
    hidden_keys: b"",
    exchange: b"orders",
    routing_key: b"eu.paid",
    properties: b"",
    body: b"body",
};

fn record(parts: Parts<'_>, given: Properties<'_>, headers: &Table) -> Vec<u8> {
    let (mut properties, mut pack) = (Vec::new(), PackBuilder::default());
    given.encode_with_headers(headers, &mut properties);
    pack.push(&Parts { properties: &properties, ..parts });
    let published = to_stream(&pack.finish());
    let entry = published.iter().next().unwrap();
    assert_eq!(entry.filter, headers.get("x-stream-filter-value").and_then(Value::as_bytes));
    entry.entry[4..].to_vec()
}

/// Checks that the message comes back whole, and gives it as the oracle reads it.
fn check(parts: Parts<'_>, given: Properties<'_>, given_headers: Table) -> oracle::Message<Body<Oracle>> {
    let record = record(parts, given, &given_headers);
    let back = from_stream(&record, 7, "stream");
    assert!(back.parts() == Parts { properties: back.parts().properties, dead_lettered: false, ..parts });
    let expected = Properties { delivery_mode: given.delivery_mode.or(Some(1)), ..given };
    assert_eq!(Properties { headers: None, ..properties(&back) }, expected);
    assert_eq!(headers(&back), with_offset(given_headers, 7));
    serde_amqp::from_slice::<Deserializable<_>>(&record).unwrap().0
}

fn annotation_keys(message: &oracle::Message<Body<Oracle>>) -> Vec<&str> {
    let keys = message.message_annotations.as_ref().unwrap().0.keys();
    keys.map(|key| if let OwnedKey::Symbol(key) = key { key.as_str() } else { "" }).collect()
}

#[test]
fn an_ordinary_message_is_stored_as_rabbitmq_stores_it() {
    let given = Properties {
        content_type: Some(b"text/plain"),
        content_encoding: Some(b"gzip"),
        delivery_mode: Some(2),
        priority: Some(9),
        correlation_id: Some(b"urn:uuid:01010101-0101-0101-0101-010101010101"),
        reply_to: Some(b"a/b c"),
        expiration: Some(b"5000"),
        message_id: Some(b"id"),
        timestamp: Some(12),
        kind: Some(b"order"),
        user_id: Some(b"guest"),
        app_id: Some(b"shop"),
        ..Properties::default()
    };
    let headers = Table::new().with("n", 1).with("x-stream-filter-value", "eu").with("CC", vec!["k".into()]);
    let message = check(PARTS, given, headers);
    let keys = ["x-routing-key", "x-exchange", "x-basic-type", "x-stream-filter-value", "x-cc"];
    assert_eq!(annotation_keys(&message), keys);
    let header = oracle::Header::builder().durable(true).priority(9).ttl(5000).first_acquirer(true);
    assert_eq!(message.header, Some(header.build()));
    let expected = oracle::Properties::builder()
        .message_id(MessageId::String("id".into()))
        .user_id(b"guest".to_vec())
        .reply_to("/queues/a%2Fb%20c")
        .correlation_id(MessageId::Uuid([1; 16].into()))
        .content_type("text/plain")
        .content_encoding("gzip")
        .creation_time(Some(12_000.into()))
        .group_id("shop".to_owned());
    assert_eq!(message.properties, Some(expected.build()));
    assert_eq!(
        message.application_properties,
        Some(oracle::ApplicationProperties::builder().insert("n", 1).build())
    );
    assert!(matches!(message.body, Body::Data(data) if data.len() == 1 && data[0].0 == b"body"));
}

#[test]
fn every_header_survives_under_every_kind_of_name() {
    let mut values = vec![
        Value::Bool(true),
        Value::I8(-1),
        Value::U8(200),
        Value::I16(-300),
        Value::U16(60_000),
        Value::I32(5),
        Value::U32(0),
        Value::I64(i64::MIN),
        Value::F32(0.5),
        Value::F64(-0.25),
        Value::Decimal { scale: 2, value: 125 },
        Value::string("é"),
        Value::string(b"\xff\0"),
        Value::string([b'a'; 5000]),
        Value::Bytes("raw".into()),
        Value::Timestamp(12),
        Value::Timestamp(u64::MAX),
        Value::Void,
    ];
    let nested = values
        .iter()
        .flat_map(|value| [vec![value.clone()].into(), Table::new().with("key", value.clone()).into()]);
    values.extend(nested.collect::<Vec<Value>>());
    values.push(Table::new().with(b"\xff", 1).into());
    values.push((1..MAX_NESTING).fold(Value::Void, |inner, _| vec![inner].into()));
    let names =
        ["plain", "x-note", "CC", "x-cc", "x-death", "x-exchange", "x-basic-type", "x-opt-warren-amqp091"];
    for name in names.map(str::as_bytes).into_iter().chain([&b"\xff"[..], b"x-\xff", b""]) {
        for value in &values {
            check(PARTS, Properties::default(), Table::new().with(name, value.clone()).with("other", 1));
        }
    }
}

#[test]
fn properties_that_amqp_10_cannot_hold_survive() {
    let texts: [&[u8]; 7] = [
        b"",
        b"\xff",
        b"007",
        b"+7",
        b"315360000000",
        b"/queues/a%2F",
        b"urn:uuid:0A010101-0101-0101-0101-010101010101",
    ];
    for bytes in texts {
        let text = Some(bytes);
        let given = Properties {
            content_type: text,
            content_encoding: text,
            delivery_mode: Some(0),
            correlation_id: text,
            reply_to: text,
            expiration: text,
            message_id: text,
            timestamp: Some(u64::MAX),
            kind: text,
            app_id: text,
            cluster_id: text,
            ..Properties::default()
        };
        check(Parts { routing_key: bytes, ..PARTS }, given, Table::new());
    }
}

#[test]
fn a_body_of_amqp_10_sections_is_stored_as_sections() {
    let given = Properties { kind: Some(b"amqp-1.0"), ..Properties::default() };
    let message = check(Parts { body: b"\x00\x53\x77\x54\x05", ..PARTS }, given, Table::new());
    assert_eq!(message.body, Body::Value(oracle::AmqpValue(Oracle::Int(5))));
    for body in [&b"not sections"[..], b"\x00\x53\x70\x45\x00\x53\x77\x40", b""] {
        assert!(check(Parts { body, ..PARTS }, given, Table::new()).body.is_data());
    }
}

#[test]
fn a_dead_letter_has_its_deaths_in_both_forms() {
    let death = Table::new()
        .with("original-expiration", "5")
        .with("queue", "source")
        .with("reason", "expired")
        .with("count", 2_i64)
        .with("time", Value::Timestamp(12))
        .with("exchange", "")
        .with("routing-keys", vec!["a".into(), "b".into()]);
    let given = Table::new().with("x-death", vec![death.clone().into(), death.into()]);
    let parts = Parts { dead_lettered: true, ..PARTS };
    let mut record = record(parts, Properties::default(), &given);
    // With the remainder renamed, only `x-opt-deaths` is left, as in a message that RabbitMQ wrote.
    let remainder = record.windows(12).position(|window| window == b"x-opt-warren").unwrap();
    record[remainder] = b'y';
    assert_eq!(headers(&from_stream(&record, 0, "stream")), with_offset(given.clone(), 0));
    let back = from_stream(&self::record(parts, Properties::default(), &given), 0, "stream");
    assert_eq!(headers(&back), with_offset(given, 0));
}

#[test]
fn a_damaged_record_still_gives_a_well_formed_message() {
    let given =
        Table::new().with("list", vec![1.into()]).with("x-map", Table::new().with("k", "v")).with("n", 1);
    let whole = record(PARTS, Properties { message_id: Some(b"id"), ..Properties::default() }, &given);
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..20_000 {
        let mut record = whole.clone();
        for _ in 0..rng.u8(1..4) {
            record[rng.usize(..whole.len())] = rng.u8(..);
        }
        let message = from_stream(&record, 3, "stream");
        let fields: RawTable<'_> = properties(&message).headers.unwrap();
        assert_eq!(fields.to_table().unwrap().get("x-stream-offset"), Some(&Value::I64(3)));
    }
}

#[test]
fn a_body_of_sections_cannot_bring_properties_of_its_own() {
    let (value, forged) = (&b"\x00\x53\x77\x54\x01"[..], b"\x00\x53\x73\xc0\x09\x02\x40\xa0\x05admin");
    let given = Properties { kind: Some(b"amqp-1.0"), user_id: Some(b"guest"), ..Properties::default() };
    check(Parts { body: &[value, forged, value].concat(), ..PARTS }, given, Table::new());
}

#[test]
fn of_two_headers_with_one_key_the_first_still_counts() {
    let given: Table =
        [("a", Value::I32(1)), ("a", Table::new().into()), ("a", 3.into())].into_iter().collect();
    let message = check(PARTS, Properties::default(), given);
    let stored: Vec<_> = message.application_properties.unwrap().0.into_iter().collect();
    assert_eq!(stored, [("a".to_owned(), 1.into())]);
}
