//! A chunk: the unit in which a stream is stored and delivered. A header, then entries.

use bytes::{Buf, BufMut, Bytes};

const MAGIC_AND_VERSION: u8 = 0x50;
const USER_DATA: u8 = 0;
/// Clients ignore the epoch. A constant keeps a chunk the same under every leader.
const EPOCH: u64 = 1;
const IS_BATCH: u8 = 0x80;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed stream entry")]
pub struct MalformedEntry;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry<'a> {
    Simple(&'a [u8]),
    /// Once decompressed, `data` is a run of messages, each after its `u32` length.
    Batch {
        compression: u8,
        records: u16,
        uncompressed_size: u32,
        data: &'a [u8],
    },
}

impl<'a> Entry<'a> {
    pub(super) fn take(input: &mut &'a [u8]) -> Option<Self> {
        let take_sized = |input: &mut &'a [u8]| {
            let length = input.try_get_u32().ok()?;
            input.split_off(..length as usize)
        };
        if input.first()? & IS_BATCH == 0 {
            return take_sized(input).map(Self::Simple);
        }
        Some(Self::Batch {
            compression: (input.get_u8() >> 4) & 7,
            // An entry with no message would have no offset.
            records: input.try_get_u16().ok().filter(|&records| records > 0)?,
            uncompressed_size: input.try_get_u32().ok()?,
            data: take_sized(input)?,
        })
    }

    /// How many offsets the entry takes.
    pub fn records(&self) -> u16 {
        match *self {
            Self::Simple(_) => 1,
            Self::Batch { records, .. } => records,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChunkHeader {
    pub entries: u16,
    pub records: u32,
    pub timestamp: u64,
    pub first_offset: u64,
    /// Of the entries.
    pub crc: u32,
    pub length: u32,
    /// Of the publishers' ids that RabbitMQ keeps after the entries. It is stated, and never sent.
    pub trailer_length: u32,
}

impl ChunkHeader {
    pub const SIZE: usize = 48;

    pub fn encode(&self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let out = &mut &mut bytes[..];
        out.put_slice(&[MAGIC_AND_VERSION, USER_DATA]);
        out.put_u16(self.entries);
        out.put_u32(self.records);
        out.put_u64(self.timestamp);
        out.put_u64(EPOCH);
        out.put_u64(self.first_offset);
        out.put_u32(self.crc);
        out.put_u32(self.length);
        out.put_u32(self.trailer_length);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = bytes.get(..Self::SIZE)?.strip_prefix(&[MAGIC_AND_VERSION, USER_DATA])?;
        let (entries, records, timestamp) = (input.get_u16(), input.get_u32(), input.get_u64());
        let (_epoch, first_offset) = (input.get_u64(), input.get_u64());
        first_offset.checked_add(records.into())?;
        Some(Self {
            entries,
            records,
            timestamp,
            first_offset,
            crc: input.get_u32(),
            length: input.get_u32(),
            trailer_length: input.get_u32(),
        })
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Chunk {
    header: ChunkHeader,
    bytes: Bytes,
}

impl Chunk {
    /// Checks the header and the length, but not the checksum.
    pub fn new(bytes: Bytes) -> Option<Self> {
        let header = ChunkHeader::decode(&bytes)?;
        (bytes.len() - ChunkHeader::SIZE == header.length as usize).then_some(Self { header, bytes })
    }

    pub fn passes_checksum(&self) -> bool {
        crc32fast::hash(&self.bytes[ChunkHeader::SIZE..]) == self.header.crc
    }

    /// Whether the header has an offset for every message.
    pub fn numbers_its_entries(&self) -> bool {
        self.entries().map(|entry| u64::from(entry.records())).sum::<u64>() <= self.header.records.into()
    }

    /// As it follows the fixed fields of a Deliver frame.
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn first_offset(&self) -> u64 {
        self.header.first_offset
    }

    pub fn end_offset(&self) -> u64 {
        self.header.first_offset + u64::from(self.header.records)
    }

    pub fn timestamp(&self) -> u64 {
        self.header.timestamp
    }

    pub fn records(&self) -> u32 {
        self.header.records
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = &self.bytes[ChunkHeader::SIZE..];
        std::iter::from_fn(move || Entry::take(&mut rest))
    }
}

// Payloads must never reach a log.
impl std::fmt::Debug for Chunk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.header.fmt(f)
    }
}
