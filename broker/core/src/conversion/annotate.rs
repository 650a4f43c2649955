//! Adding a consumer's annotations to a message of either encoding.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_protocol::amqp10::{Section, Sections, Value, Writer, encoded};
use warren_protocol::amqp091::{Properties, Table};

use super::fields::FieldReader;
use super::{DEATHS_HEADER, OFFSET, is_reserved};
use crate::message::{Message, Parts};

/// What an entry takes in memory beside its bytes.
const ENTRY_OVERHEAD: usize = 96;

/// For each key, an encoded AMQP 1.0 value.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Annotations(BTreeMap<Bytes, Bytes>);

impl Annotations {
    /// For one message.
    pub const MAX_BYTES: usize = 16 << 10;

    /// Gives the size of the entry.
    pub fn insert(&mut self, key: &[u8], value: Value<'_>) -> usize {
        let value = encoded(|out| out.value(value));
        let size = key.len() + value.len() + ENTRY_OVERHEAD;
        self.0.insert(Bytes::copy_from_slice(key), value.into());
        size
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.len() + ENTRY_OVERHEAD).sum()
    }

    pub fn merged(mut self, later: &Self) -> Self {
        self.0.extend(later.0.clone());
        self
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], Value<'_>)> {
        let entries = self.0.iter().filter(|(key, _)| may_annotate(key));
        entries.map(|(key, value)| (&key[..], Value::from_encoded(value)))
    }
}

// Their values are a client's, as a payload is.
impl std::fmt::Debug for Annotations {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Annotations({})", self.0.len())
    }
}

/// False for what only the broker writes. A forged death could send a replay to any queue.
pub fn may_annotate(key: &[u8]) -> bool {
    key.len() <= 255 && !is_reserved(key) && key != DEATHS_HEADER && key != OFFSET
}

pub fn annotate(message: &Message, annotations: &Annotations) -> Message {
    let (parts, mut rewritten) = (message.parts(), Vec::new());
    let Some(head) = parts.amqp10_head else {
        let mut reader = FieldReader { room: Annotations::MAX_BYTES };
        let fields = annotations.iter().filter_map(|(key, value)| Some((key, reader.read(value, 1).ok()??)));
        let properties = Properties::decode(parts.properties).unwrap_or_default();
        properties.encode_editing_headers(&[], &fields.collect::<Table>(), &mut rewritten);
        return Message::new(&Parts { properties: &rewritten, ..parts });
    };
    let sections = Sections::decode(head).unwrap_or_default();
    let mut out = Writer::new(&mut rewritten);
    sections.header.encode(&mut out);
    out.describe(Section::MessageAnnotations.code()).map(|map| {
        let is_kept = |key: &Value<'_>| key.as_bytes().is_none_or(|key| !annotations.0.contains_key(key));
        let kept = sections.message_annotations.entries().filter(|(key, _)| is_kept(key));
        let added = annotations.iter().map(|(key, value)| (Value::Symbol(key), value));
        kept.chain(added).for_each(|(key, value)| map.entry(key, value));
    });
    sections.bare.iter().for_each(|section| rewritten.extend_from_slice(section));
    Message::new(&Parts { amqp10_head: Some(&rewritten), ..parts })
}
