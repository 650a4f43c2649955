//! Segment files: one queue's messages, written once and never changed.
//!
//! After the header comes an index with a slot of fixed size for each message, then the messages.
//! A slot is `id u64, expiry u64, body size u32, failures u32, offset u64, length u32, message CRC u32,
//! slot CRC u32`. Followers read only the index.

mod scan;

use std::fmt;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use warren_core::ids::QueueId;
use warren_core::message::Message;
use warren_core::queue::{Facts, MessageId};

use crate::error::Doing;
use crate::format::{Format, checked};
use crate::{Disk, Result, StorageError, pieces};

const FORMAT: Format = Format { magic: b"WARRENSG", version: 1 };
const SLOT: usize = 44;
const NO_EXPIRY: u64 = u64::MAX;
const SUFFIX: &str = ".segment";

/// Unique within a data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SegmentId {
    pub queue: QueueId,
    pub boot: u64,
    pub serial: u64,
}

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue-{}-{}-{}{SUFFIX}", self.queue.0, self.boot, self.serial)
    }
}

impl SegmentId {
    fn from_name(name: &str) -> Option<Self> {
        let mut numbers = name.strip_prefix("queue-")?.strip_suffix(SUFFIX)?.split('-');
        let mut next = || numbers.next()?.parse().ok();
        Some(Self { queue: QueueId(next()?), boot: next()?, serial: next()? })
            .filter(|id| id.to_string() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub id: MessageId,
    pub facts: Facts,
    pub message: Message,
}

pub fn list(disk: &dyn Disk) -> Result<Vec<SegmentId>> {
    Ok(disk.list().doing("list", ".")?.iter().filter_map(|name| SegmentId::from_name(name)).collect())
}

/// What the messages take in a segment.
pub(crate) fn size_of(messages: &[Stored]) -> u64 {
    messages.iter().map(|stored| (SLOT + stored.message.as_bytes().len()) as u64).sum()
}

pub(crate) fn write(disk: &dyn Disk, name: &str, messages: &[Stored]) -> Result<()> {
    let mut buffer = FORMAT.header(&[]);
    let mut offset = (buffer.len() + messages.len() * SLOT) as u64;
    for Stored { id, facts, message } in messages {
        let start = buffer.len();
        buffer.put_u64_le(*id);
        buffer.put_u64_le(facts.expires_at.unwrap_or(NO_EXPIRY));
        buffer.put_u32_le(facts.body_size);
        buffer.put_u32_le(facts.failures);
        buffer.put_u64_le(offset);
        buffer.put_u32_le(facts.stored_size);
        buffer.put_u32_le(crc32fast::hash(message.as_bytes()));
        buffer.put_u32_le(crc32fast::hash(&buffer[start..]));
        offset += u64::from(facts.stored_size);
    }
    let mut file = disk.open(name).doing("create", name)?;
    let parts = [&buffer[..]].into_iter().chain(messages.iter().map(|stored| stored.message.as_bytes()));
    pieces::write(&mut *file, 0, &mut Vec::new(), parts).doing("write", name)?;
    file.sync().syncing(name)?;
    disk.sync_names().syncing(".")
}

impl SegmentId {
    /// Checks the file's format and length. Messages are checked as they are read.
    pub(crate) fn check(self, disk: &dyn Disk, slots: u64) -> Result<()> {
        let name = self.to_string();
        FORMAT.check(disk, &name)?;
        let last = Format::OVERHEAD as u64 + slots.saturating_sub(1) * SLOT as u64;
        let (_, slot) = Slot::decode(&disk.read(&name, last, SLOT).doing("read", &name)?)
            .ok_or_else(|| StorageError::damaged(&name, "its index fails its checksum"))?;
        match disk.size(&name).doing("find", &name)? >= slot.end() {
            true => Ok(()),
            false => Err(StorageError::damaged(name, "it is cut short")),
        }
    }

    pub(crate) fn check_header(self, disk: &dyn Disk) -> Result<()> {
        FORMAT.check(disk, &self.to_string())
    }

    /// For a file that nothing uses, and that a crash may have left unfinished.
    pub fn refuse_newer(self, disk: &dyn Disk) -> Result<()> {
        FORMAT.refuse_newer(disk, &self.to_string())
    }
}

fn bad_message(file: &str, id: MessageId) -> StorageError {
    StorageError::damaged(file, format!("message {id} fails its checksum"))
}

struct Slot {
    facts: Facts,
    offset: u64,
    crc: u32,
}

impl Slot {
    fn decode(bytes: &[u8]) -> Option<(MessageId, Self)> {
        let mut fields = checked(bytes).filter(|_| bytes.len() == SLOT)?;
        let (id, expires_at) = (fields.get_u64_le(), Some(fields.get_u64_le()).filter(|&at| at != NO_EXPIRY));
        let (body_size, failures, offset) = (fields.get_u32_le(), fields.get_u32_le(), fields.get_u64_le());
        let facts = Facts { body_size, stored_size: fields.get_u32_le(), failures, expires_at };
        Some((id, Self { facts, offset, crc: fields.get_u32_le() }))
    }

    fn end(&self) -> u64 {
        self.offset.saturating_add(self.facts.stored_size.into())
    }

    fn message(&self, bytes: Bytes) -> Option<Message> {
        Message::try_from(Some(bytes).filter(|bytes| crc32fast::hash(bytes) == self.crc)?).ok()
    }
}

/// A stretch of one segment's index, for messages with consecutive ids, and some of those messages.
pub(crate) struct Page {
    name: String,
    first: MessageId,
    slots: Vec<Slot>,
    /// Read ahead: the file's bytes from this offset on.
    window: (u64, Bytes),
}

impl Page {
    const READ_AHEAD: u64 = 256 << 10;

    pub fn load(
        disk: &dyn Disk,
        segment: SegmentId,
        first_slot: u32,
        first: MessageId,
        count: usize,
    ) -> Result<Self> {
        let name = segment.to_string();
        let offset = Format::OVERHEAD + first_slot as usize * SLOT;
        let index = disk.read(&name, offset as u64, count * SLOT).doing("read", &name)?;
        let decode = |(id, bytes): (MessageId, &[u8])| match Slot::decode(bytes) {
            Some((found, slot)) if found == id => Ok(slot),
            _ => Err(StorageError::damaged(&name, format!("the index of message {id} fails its checksum"))),
        };
        let slots: Vec<Slot> = (first..).zip(index.chunks_exact(SLOT)).map(decode).collect::<Result<_>>()?;
        if !slots.is_sorted_by(|slot, next| slot.end() == next.offset) {
            return Err(StorageError::damaged(name, "its index has messages that overlap or lie apart"));
        }
        Ok(Self { name, first, slots, window: Default::default() })
    }

    pub fn holds(&self, id: MessageId) -> bool {
        id.checked_sub(self.first).is_some_and(|position| position < self.slots.len() as u64)
    }

    pub fn facts(&self, id: MessageId) -> Facts {
        self.slots[(id - self.first) as usize].facts
    }

    pub fn read(&mut self, disk: &dyn Disk, id: MessageId) -> Result<Stored> {
        let ahead = &self.slots[(id - self.first) as usize..];
        let end_of = Slot::end;
        let slot = &ahead[0];
        if slot.offset < self.window.0 || end_of(slot) > self.window.0 + self.window.1.len() as u64 {
            let ends = ahead.iter().map(end_of).take_while(|&end| end - slot.offset <= Self::READ_AHEAD);
            let length = ends.last().unwrap_or(end_of(slot)) - slot.offset;
            let bytes = disk.read(&self.name, slot.offset, length as usize).doing("read", &self.name)?;
            self.window = (slot.offset, bytes.into());
        }
        let start = (slot.offset - self.window.0) as usize;
        let message = slot
            .message(self.window.1.slice(start..start + slot.facts.stored_size as usize))
            .ok_or_else(|| bad_message(&self.name, id))?;
        if self.window.1.len() as u64 > Self::READ_AHEAD {
            self.window = Default::default();
        }
        Ok(Stored { id, facts: slot.facts, message })
    }
}
