//! A message as it is stored and replicated: a short envelope, then the bytes that the publisher sent.
//!
//! ```text
//! flags u8, [priority u8], [ttl u64], [failures u32], [hidden keys: u32 length, bytes],
//! exchange: u8 length, bytes, routing key: u8 length, bytes, properties: u32 length, bytes,
//! [AMQP 1.0 head: u32 length, bytes], body
//! ```
//! Integers are little-endian. The top two bits of the flags name the encoding of the message:
//! 0 is AMQP 0-9-1, and 1 is AMQP 1.0.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::codec::{self, Shared};
use crate::ids::Millis;

const HAS_PRIORITY: u8 = 1;
const HAS_TTL: u8 = 1 << 1;
const HAS_FAILURES: u8 = 1 << 2;
const HAS_HIDDEN_KEYS: u8 = 1 << 3;
const DEAD_LETTERED: u8 = 1 << 4;
const AMQP_10: u8 = 1 << 6;
const KNOWN_FLAGS: u8 = HAS_PRIORITY | HAS_TTL | HAS_FAILURES | HAS_HIDDEN_KEYS | DEAD_LETTERED | AMQP_10;

/// The parts of a message, borrowed. The queue reads only the first three and the body's length.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Parts<'a> {
    pub priority: Option<u8>,
    pub ttl: Option<Millis>,
    /// Failed deliveries that a dead letter brings from its last queue.
    pub failures: u32,
    /// The broker wrote this message's `x-death` header, not its publisher.
    pub dead_lettered: bool,
    /// Further routing keys, such as BCC, as a run of short strings. Only dead-lettering reads them.
    pub hidden_keys: &'a [u8],
    /// At most 255 bytes.
    pub exchange: &'a [u8],
    /// At most 255 bytes.
    pub routing_key: &'a [u8],
    /// A content header from its property flags on.
    /// An AMQP 1.0 message has here only what the broker reads or adds: its expiration, `CC`, and its deaths.
    pub properties: &'a [u8],
    /// An AMQP 1.0 message's sections before its body, which is then sections too.
    /// A reader that wants AMQP 0-9-1 calls [`Message::as_091`] first.
    pub amqp10_head: Option<&'a [u8]>,
    pub body: &'a [u8],
}

impl<'a> Parts<'a> {
    /// Of the envelope, leaving out its few optional numbers.
    pub fn size(&self) -> usize {
        const FLAGS_AND_LENGTHS: usize = 7;
        let parts = [self.hidden_keys, self.exchange, self.routing_key, self.properties, self.body];
        let head = self.amqp10_head.map_or(0, |head| 4 + head.len());
        FLAGS_AND_LENGTHS + head + parts.iter().map(|part| part.len()).sum::<usize>()
    }

    fn write(&self, out: &mut Vec<u8>) {
        let flag = |present: bool, bit: u8| if present { bit } else { 0 };
        out.put_u8(
            flag(self.priority.is_some(), HAS_PRIORITY)
                | flag(self.ttl.is_some(), HAS_TTL)
                | flag(self.failures > 0, HAS_FAILURES)
                | flag(!self.hidden_keys.is_empty(), HAS_HIDDEN_KEYS)
                | flag(self.dead_lettered, DEAD_LETTERED)
                | flag(self.amqp10_head.is_some(), AMQP_10),
        );
        if let Some(priority) = self.priority {
            out.put_u8(priority);
        }
        if let Some(ttl) = self.ttl {
            out.put_u64_le(ttl);
        }
        if self.failures > 0 {
            out.put_u32_le(self.failures);
        }
        if !self.hidden_keys.is_empty() {
            put_long(out, self.hidden_keys);
        }
        put_short(out, self.exchange);
        put_short(out, self.routing_key);
        put_long(out, self.properties);
        if let Some(head) = self.amqp10_head {
            put_long(out, head);
        }
        out.extend_from_slice(self.body);
    }

    fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let input = &mut bytes;
        let flags = input.try_get_u8().ok().filter(|flags| flags & !KNOWN_FLAGS == 0)?;
        let has = |bit: u8| flags & bit != 0;
        Some(Self {
            priority: if has(HAS_PRIORITY) { Some(input.try_get_u8().ok()?) } else { None },
            ttl: if has(HAS_TTL) { Some(input.try_get_u64_le().ok()?) } else { None },
            failures: if has(HAS_FAILURES) { input.try_get_u32_le().ok()? } else { 0 },
            dead_lettered: has(DEAD_LETTERED),
            hidden_keys: if has(HAS_HIDDEN_KEYS) { take_long(input)? } else { &[] },
            exchange: take_short(input)?,
            routing_key: take_short(input)?,
            properties: take_long(input)?,
            amqp10_head: if has(AMQP_10) { Some(take_long(input)?) } else { None },
            body: input,
        })
    }
}

fn put_short(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u8(u8::try_from(bytes.len()).expect("names and keys are checked where they arrive"));
    out.extend_from_slice(bytes);
}

fn put_long(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(bytes.len() as u32);
    out.extend_from_slice(bytes);
}

fn take_short<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u8().ok()?;
    input.split_off(..usize::from(length))
}

fn take_long<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u32_le().ok()?;
    input.split_off(..length as usize)
}

#[derive(Debug, thiserror::Error)]
#[error("malformed message envelope")]
pub struct MalformedMessage;

/// A well-formed envelope, shared by reference count.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Shared")]
pub struct Message(#[serde(with = "codec::shared")] Bytes);

impl Message {
    pub fn new(parts: &Parts<'_>) -> Self {
        let mut out = Vec::with_capacity(parts.size() + 24);
        parts.write(&mut out);
        Self(out.into())
    }

    pub fn parts(&self) -> Parts<'_> {
        Parts::read(&self.0).expect("checked when the message was made")
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// A copy that no longer keeps alive the larger buffer that this message is a slice of.
    pub fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }
}

impl TryFrom<Shared> for Message {
    type Error = MalformedMessage;

    fn try_from(Shared(bytes): Shared) -> Result<Self, MalformedMessage> {
        bytes.try_into()
    }
}

impl TryFrom<Bytes> for Message {
    type Error = MalformedMessage;

    fn try_from(bytes: Bytes) -> Result<Self, MalformedMessage> {
        Parts::read(&bytes).ok_or(MalformedMessage)?;
        Ok(Self(bytes))
    }
}

// Payloads must never reach a log.
impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Message({} bytes)", self.0.len())
    }
}

/// Messages for one queue, in order and in one buffer, each after its `u32` length.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Shared")]
pub struct Pack(#[serde(with = "codec::shared")] Bytes);

impl Pack {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn messages(&self) -> impl Iterator<Item = Message> + '_ {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || take_long(&mut rest).map(|bytes| Message(self.0.slice_ref(bytes))))
    }
}

impl TryFrom<Shared> for Pack {
    type Error = MalformedMessage;

    fn try_from(Shared(bytes): Shared) -> Result<Self, MalformedMessage> {
        bytes.try_into()
    }
}

impl TryFrom<Bytes> for Pack {
    type Error = MalformedMessage;

    fn try_from(bytes: Bytes) -> Result<Self, MalformedMessage> {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            take_long(&mut rest).and_then(Parts::read).ok_or(MalformedMessage)?;
        }
        Ok(Self(bytes))
    }
}

impl std::fmt::Debug for Pack {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Pack({} bytes)", self.0.len())
    }
}

#[derive(Default)]
pub struct PackBuilder(Vec<u8>);

impl PackBuilder {
    /// Where a publisher should finish a pack and start another.
    pub const TARGET_SIZE: usize = 256 * 1024;

    pub fn push(&mut self, parts: &Parts<'_>) {
        let start = self.0.len();
        self.0.reserve(4 + parts.size());
        self.0.put_u32_le(0);
        parts.write(&mut self.0);
        let length = (self.0.len() - start - 4) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn finish(self) -> Pack {
        Pack(self.0.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Parts<'static> = Parts {
        priority: Some(7),
        ttl: Some(1_000),
        failures: 2,
        dead_lettered: true,
        hidden_keys: b"\x03bcc",
        exchange: b"orders",
        routing_key: b"eu.paid",
        properties: b"\x10\x00\x02",
        amqp10_head: Some(b"\x00\x53\x70\x45"),
        body: b"body",
    };

    #[test]
    fn a_pack_gives_back_its_messages_in_order() {
        let mut builder = PackBuilder::default();
        builder.push(&FULL);
        builder.push(&Parts::default());
        let pack: Pack = crate::codec::decode(&crate::codec::encode(&builder.finish())).unwrap();
        let messages: Vec<_> = pack.messages().collect();
        assert!(messages.iter().map(Message::parts).eq([FULL, Parts::default()]));
    }

    #[test]
    fn an_envelope_cut_before_its_body_is_refused() {
        let whole = Message::new(&FULL).0;
        for length in 0..whole.len() - FULL.body.len() {
            assert!(Message::try_from(whole.slice(..length)).is_err(), "accepted {length} bytes");
        }
    }
}
