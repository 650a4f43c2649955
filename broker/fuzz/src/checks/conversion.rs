//! A message's envelope, its conversions to and from AMQP 1.0, and its death.

use bytes::Bytes;
use warren_core::conversion::{from_stream, to_stream};
use warren_core::dead_letter::{forward, join_keys};
use warren_core::message::{Message, Pack, Parts};
use warren_core::queue::{DeadLetterTarget, DeathReason};
use warren_protocol::amqp10::Sections;
use warren_protocol::amqp091::{Properties, RawTable, Table};

use super::{deliverable, well_formed};
use crate::samples::{self, METADATA};

/// What a content header has room for in the largest frame.
const MAX_PROPERTIES: usize = (128 << 10) - 20;
const OFFSET: &[u8] = b"x-stream-offset";

pub fn message_seeds() -> Vec<Vec<u8>> {
    let (hidden_keys, mut seeds) = (join_keys(&[b"a.c", b"hidden"]), Vec::new());
    for properties in samples::properties() {
        let fresh = Parts {
            body: b"\x00\x53\x76\x45\x00\x53\x76\x45\x00\x53\x77\x54\x01",
            ..samples::parts(&properties)
        };
        let (priority, ttl, hidden_keys) = (Some(3), Some(5), &hidden_keys[..]);
        let dead = Parts { priority, ttl, failures: 2, dead_lettered: true, hidden_keys, ..fresh };
        seeds.extend([fresh, dead].map(|parts| Message::new(&parts).as_bytes().to_vec()));
    }
    seeds
}

pub fn envelope_seeds() -> Vec<Vec<u8>> {
    let messages = message_seeds();
    let pack =
        messages[..2].iter().flat_map(|it| [&(it.len() as u32).to_le_bytes(), &it[..]].concat()).collect();
    [messages, vec![pack]].concat()
}

pub fn envelope(input: &[u8]) {
    let bytes = Bytes::copy_from_slice(input);
    let packed = Pack::try_from(bytes.clone()).map(|pack| pack.messages().collect::<Vec<_>>());
    for message in packed.into_iter().flatten().chain(Message::try_from(bytes)) {
        let repacked = samples::pack_of(&[message.parts()]);
        assert!(repacked.messages().next().unwrap().parts() == message.parts());
    }
}

fn stored(message: &Message) -> Vec<u8> {
    to_stream(&samples::pack_of(&[message.parts()])).iter().next().unwrap().entry[4..].to_vec()
}

pub fn records() -> Vec<Vec<u8>> {
    message_seeds().into_iter().map(|it| stored(&Message::try_from(Bytes::from(it)).unwrap())).collect()
}

pub fn record_seeds() -> Vec<Vec<u8>> {
    super::amqp::value_seeds()
}

pub fn from_amqp10(input: &[u8]) {
    let message = from_stream(input, 7, "stream");
    deliverable(&message);
    assert!(message.parts().properties.len() <= MAX_PROPERTIES);
    // A consumer may publish it again.
    comes_back(&message);
}

pub fn to_amqp10(input: &[u8]) {
    if let Ok(message) = Message::try_from(Bytes::copy_from_slice(input)) {
        comes_back(&message);
    }
}

/// A 0-9-1 message comes out of a stream as it went in.
fn comes_back(message: &Message) {
    if message.parts().amqp10_head.is_some() {
        return drop(stored(message));
    }
    let record = stored(message);
    assert!(Sections::decode(&record).is_ok());
    let (back, sent) = (from_stream(&record, 7, "stream"), message.parts());
    let got = deliverable(&back);
    let Some(given) = well_formed(sent.properties) else { return };
    // The offset and the counts of a dead letter must fit as well.
    if sent.properties.len() > MAX_PROPERTIES / 2 {
        return;
    }
    let Parts { exchange, routing_key, body, .. } = back.parts();
    assert_eq!((exchange, routing_key, body), (sent.exchange, sent.routing_key, sent.body));
    let expected = Properties {
        headers: got.headers,
        delivery_mode: given.delivery_mode.or(Some(1)),
        user_id: given.user_id.filter(|user| str::from_utf8(user).is_ok() && !user.contains(&0)),
        ..given
    };
    assert_eq!(got, expected);
    assert_eq!(meaning(got.headers), meaning(given.headers));
}

/// Of two headers with one key, the first counts. The order of the others does not.
fn meaning(headers: Option<RawTable<'_>>) -> Vec<u8> {
    let table = headers.unwrap_or_default().to_table().unwrap();
    let mut fields: Vec<_> = table.iter().filter(|(key, _)| *key != OFFSET).collect();
    fields.sort_by_key(|(key, _)| *key);
    fields.dedup_by_key(|(key, _)| *key);
    fields.into_iter().map(|(key, value)| (key, value.clone())).collect::<Table>().to_fields()
}

pub fn dead_letter(input: &[u8]) {
    let Ok(mut message) = Message::try_from(Bytes::copy_from_slice(input)) else { return };
    if well_formed(message.parts().properties).is_none() {
        return;
    }
    let (queue, body) = (METADATA.queue("/", "classic").unwrap(), message.parts().body.to_vec());
    for (exchange, routing_key) in [("topic", None), ("headers", Some("key".to_owned())), ("direct", None)] {
        let target = DeadLetterTarget { exchange: exchange.to_owned(), routing_key, at_least_once: false };
        message = forward(&METADATA, queue, &target, &message, DeathReason::Expired, 1, 1_000).message;
        let deaths = deliverable(&message).headers.unwrap().get("x-death").unwrap();
        let latest = deaths.as_array().unwrap().next().unwrap().as_table().unwrap();
        assert_eq!(latest.get("queue").unwrap().as_bytes(), Some(&b"classic"[..]));
        assert_eq!(message.parts().body, body);
    }
    comes_back(&message);
}
