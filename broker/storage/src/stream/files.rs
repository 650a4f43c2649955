//! A stream segment's two files. Both only grow, and a checkpoint says how much of them counts.
//!
//! After its header, `.chunks` holds records. `.index` holds a slot for each: `first offset u64,
//! timestamp u64, position u64, length u32, CRC u32`, little-endian.

mod scan;

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use warren_core::ids::{Millis, QueueId};
use warren_core::stream::Record;

use crate::disk::remove;
use crate::error::Doing;
use crate::format::{Format, checked};
use crate::{Disk, Result, StorageError, pieces, reserve};

const CHUNKS: Format = Format { magic: b"WARRENCH", version: 1 };
const INDEX: Format = Format { magic: b"WARRENIX", version: 1 };
const HEADER: u64 = Format::OVERHEAD as u64;
const SLOT: u64 = 32;
/// How many slots are read at once.
const PAGE: u64 = 256;

/// One replica's log. A node that rejoins a stream starts another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogId {
    pub queue: QueueId,
    pub generation: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    pub log: LogId,
    pub first: u64,
}

impl FileId {
    pub fn queue(self) -> QueueId {
        self.log.queue
    }

    pub fn names(self) -> [String; 2] {
        let Self { log: LogId { queue, generation }, first } = self;
        ["chunks", "index"].map(|suffix| format!("stream-{}-{generation}-{first}.{suffix}", queue.0))
    }

    fn from_name(name: &str) -> Option<Self> {
        let mut numbers = name.strip_prefix("stream-")?.split(['-', '.']);
        let mut next = || numbers.next()?.parse::<u64>().ok();
        let log = LogId { queue: QueueId(next()?), generation: next()?.try_into().ok()? };
        Some(Self { log, first: next()? }).filter(|id| id.names().iter().any(|known| known == name))
    }

    /// A crash may have left only one of the two files.
    pub(crate) fn remove(self, disk: &dyn Disk) -> Result<()> {
        self.names().iter().try_for_each(|name| remove(disk, name))
    }

    /// For files that nothing uses, and that a crash may have left unfinished.
    pub fn refuse_newer(self, disk: &dyn Disk) -> Result<()> {
        self.names()
            .iter()
            .zip([CHUNKS, INDEX])
            .try_for_each(|(name, format)| format.refuse_newer(disk, name))
    }
}

pub fn list(disk: &dyn Disk) -> Result<Vec<FileId>> {
    Ok(disk.list().doing("list", ".")?.iter().filter_map(|name| FileId::from_name(name)).collect())
}

struct Slot {
    offset: u64,
    timestamp: Millis,
    position: u64,
    length: u32,
}

/// What is safe on disk of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Segment {
    pub first: u64,
    pub end: u64,
    pub newest: Millis,
    chunks: u64,
    pub size: u64,
}

impl Slot {
    /// Undecoded, as a reader needs only a few of them.
    fn read(disk: &dyn Disk, index: &str, numbers: Range<u64>) -> Result<Vec<u8>> {
        let length = (numbers.end - numbers.start) * SLOT;
        disk.read(index, HEADER + numbers.start * SLOT, length as usize).doing("read", index)
    }

    fn decode(bytes: &[u8], index: &str) -> Result<Self> {
        let mut fields =
            checked(bytes).ok_or_else(|| StorageError::damaged(index, "a slot fails its checksum"))?;
        let (offset, timestamp) = (fields.get_u64_le(), fields.get_u64_le());
        Ok(Self { offset, timestamp, position: fields.get_u64_le(), length: fields.get_u32_le() })
    }
}

impl Segment {
    pub fn empty(first: u64) -> Self {
        Self { first, end: first, newest: 0, chunks: 0, size: 0 }
    }

    pub fn id(&self, log: LogId) -> FileId {
        FileId { log, first: self.first }
    }

    pub fn grow(&mut self, record: &Record) {
        (self.end, self.newest) = (record.chunk().end_offset(), record.chunk().timestamp());
        (self.chunks, self.size) = (self.chunks + 1, self.size + record.as_bytes().len() as u64);
    }

    pub fn check(&self, log: LogId, disk: &dyn Disk) -> Result<()> {
        for ((name, format), size) in
            self.id(log).names().iter().zip([CHUNKS, INDEX]).zip([self.size, self.chunks * SLOT])
        {
            format.check(disk, name)?;
            if disk.size(name).doing("find", name)? < HEADER + size {
                return Err(StorageError::damaged(name, "it is cut short"));
            }
        }
        Ok(())
    }

    fn slots(&self, disk: &dyn Disk, index: &str, numbers: Range<u64>) -> Result<Vec<Slot>> {
        Slot::read(disk, index, numbers)?
            .chunks_exact(SLOT as usize)
            .map(|bytes| Slot::decode(bytes, index))
            .collect()
    }

    /// How many slots at the start pass the test, by bisection.
    fn count_while(&self, disk: &dyn Disk, index: &str, test: impl Fn(&Slot) -> bool) -> Result<u64> {
        let (mut low, mut high) = (0, self.chunks);
        while high - low > PAGE {
            let middle = low.midpoint(high);
            match self.slots(disk, index, middle..middle + 1)?.iter().all(&test) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        let (first, page) = (low, Slot::read(disk, index, low..high)?);
        while low < high {
            let middle = low.midpoint(high);
            let bytes = &page[((middle - first) * SLOT) as usize..][..SLOT as usize];
            match test(&Slot::decode(bytes, index)?) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        Ok(low)
    }

    /// The first offset of the first chunk from this time on.
    pub fn seek(&self, log: LogId, disk: &dyn Disk, time: Millis) -> Result<u64> {
        let [_, index] = self.id(log).names();
        let number = self.count_while(disk, &index, |slot| slot.timestamp < time)?;
        let slots = self.slots(disk, &index, number..self.chunks.min(number + 1))?;
        Ok(slots.first().map_or(self.end, |slot| slot.offset))
    }

    /// At least the chunk that holds `offset`, and those after it up to the limits.
    pub fn read(
        &self,
        log: LogId,
        disk: &dyn Disk,
        offset: u64,
        (max_chunks, max_size): (usize, usize),
    ) -> Result<Vec<Record>> {
        let [chunks, index] = self.id(log).names();
        let number = self.count_while(disk, &index, |slot| slot.offset <= offset)?.saturating_sub(1);
        let page =
            Slot::read(disk, &index, number..self.chunks.min(number + (max_chunks as u64).clamp(1, PAGE)))?;
        let (mut slots, mut start, mut length) = (Vec::new(), None, 0);
        for bytes in page.chunks_exact(SLOT as usize) {
            let slot = Slot::decode(bytes, &index)?;
            let follows =
                slot.position.checked_sub(*start.get_or_insert(slot.position)) == Some(length as u64);
            if !follows || (length > 0 && length + slot.length as usize > max_size) {
                break;
            }
            length += slot.length as usize;
            slots.push(slot);
        }
        let start = start.unwrap_or(0);
        let mut bytes = Bytes::from(disk.read(&chunks, start, length).doing("read", &chunks)?);
        let decode = |slot: &Slot| {
            let record = Record::try_from(bytes.split_to(slot.length as usize)).ok();
            record.filter(|it| it.chunk().first_offset() == slot.offset).ok_or_else(|| {
                StorageError::damaged(
                    &chunks,
                    format!("the chunk at offset {} fails its checksum", slot.offset),
                )
            })
        };
        let records: Vec<Record> = slots.iter().map(decode).collect::<Result<_>>()?;
        // Sound files of another segment would otherwise make a reader skip messages, or go round for ever.
        let (chunks, wanted) = (|| records.iter().map(Record::chunk), offset.max(self.first));
        let is_in_place =
            chunks().next().is_some_and(|it| (it.first_offset()..it.end_offset()).contains(&wanted))
                && chunks().is_sorted_by(|chunk, next| chunk.end_offset() == next.first_offset())
                && chunks().all(|chunk| chunk.end_offset() <= self.end);
        match is_in_place {
            true => Ok(records),
            false => Err(StorageError::damaged(
                index,
                format!("it has other chunks than those from offset {wanted}"),
            )),
        }
    }
}

/// Records to add to segments.
#[derive(Debug)]
pub struct Extension {
    pub(super) log: LogId,
    pub(super) parts: Vec<(Segment, Vec<Record>)>,
}

impl Extension {
    pub(crate) fn log(&self) -> LogId {
        self.log
    }

    pub(crate) fn size(&self) -> u64 {
        let records = self.parts.iter().flat_map(|(_, records)| records);
        records.map(|record| SLOT + record.as_bytes().len() as u64).sum()
    }

    /// Gives back the room that a failed write took.
    pub(crate) fn undo(&self, disk: &dyn Disk) -> Result<()> {
        for (segment, _) in &self.parts {
            let id = segment.id(self.log);
            if segment.chunks == 0 {
                id.remove(disk)?;
            }
            for (name, kept) in id.names().iter().zip([segment.size, segment.chunks * SLOT]) {
                reserve::trim(disk, name, HEADER + kept)?;
            }
        }
        Ok(())
    }

    pub(crate) fn write(&self, disk: &dyn Disk) -> Result<()> {
        for (segment, records) in &self.parts {
            let [chunks, index] = segment.id(self.log).names();
            let (mut slots, mut position) = (Vec::new(), HEADER + segment.size);
            for record in records {
                let (start, length) = (slots.len(), record.as_bytes().len() as u32);
                slots.put_u64_le(record.chunk().first_offset());
                slots.put_u64_le(record.chunk().timestamp());
                slots.put_u64_le(position);
                slots.put_u32_le(length);
                slots.put_u32_le(crc32fast::hash(&slots[start..]));
                position += u64::from(length);
            }
            extend(disk, &chunks, CHUNKS, segment.size, records.iter().map(Record::as_bytes))?;
            extend(disk, &index, INDEX, segment.chunks * SLOT, [&slots[..]])?;
        }
        if self.parts.iter().any(|(segment, _)| segment.chunks == 0) {
            disk.sync_names().syncing(".")?;
        }
        Ok(())
    }
}

/// Overwrites whatever a crash left past the `kept` bytes that follow the header.
fn extend<'a>(
    disk: &dyn Disk,
    name: &str,
    format: Format,
    kept: u64,
    parts: impl IntoIterator<Item = &'a [u8]>,
) -> Result<()> {
    let mut file = disk.open(name).doing("open", name)?;
    if kept == 0 {
        file.write(0, &format.header(&[])).doing("write", name)?;
    }
    pieces::write(&mut *file, HEADER + kept, &mut Vec::new(), parts).doing("write", name)?;
    file.sync().syncing(name)
}
