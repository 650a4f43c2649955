//! The records that only salvage makes.

use bytes::{BufMut, Bytes};
use warren_protocol::stream::{Chunk, ChunkHeader};

use super::{BLOOM_START, CRC, Record};
use crate::ids::Millis;

impl Record {
    /// The most bytes that come before a record's entries.
    pub const MAX_HEAD: usize = BLOOM_START + u8::MAX as usize + ChunkHeader::SIZE;

    /// The length of the record that `bytes` begins with, if what comes before its entries is intact.
    pub fn length_of(bytes: &[u8]) -> Option<usize> {
        let chunk_start = BLOOM_START + usize::from(*bytes.get(CRC)?);
        let head = bytes.get(..chunk_start + ChunkHeader::SIZE)?;
        let header = ChunkHeader::decode(&head[chunk_start..])?;
        let is_intact = head.starts_with(&crc32fast::hash(&head[CRC..]).to_le_bytes());
        is_intact.then_some(head.len() + header.length as usize)
    }

    /// Takes up the offsets of one or more lost messages. It has no entries, and goes to no client.
    pub fn blank(first_offset: u64, records: u32, timestamp: Millis) -> Self {
        let header = ChunkHeader { records, timestamp, first_offset, ..ChunkHeader::default() };
        Self::assemble(&[0], header, &[])
    }

    pub fn is_blank(&self) -> bool {
        self.entry_bytes().is_empty()
    }

    pub fn moved_to(&self, first_offset: u64) -> Self {
        let header = ChunkHeader::decode(self.chunk.as_bytes()).expect("checked when the record was made");
        let filter = &self.bytes[CRC..self.bytes.len() - self.chunk.as_bytes().len()];
        Self::assemble(filter, ChunkHeader { first_offset, ..header }, self.entry_bytes())
    }

    /// Whether the two differ in their offsets at most.
    pub fn is_moved(&self, other: &Self) -> bool {
        self.chunk.timestamp() == other.chunk.timestamp() && self.entry_bytes() == other.entry_bytes()
    }

    fn entry_bytes(&self) -> &[u8] {
        &self.chunk.as_bytes()[ChunkHeader::SIZE..]
    }

    /// `filter` begins with its size.
    fn assemble(filter: &[u8], header: ChunkHeader, entries: &[u8]) -> Self {
        let head = [filter, &header.encode()].concat();
        let mut out = Vec::with_capacity(CRC + head.len() + entries.len());
        out.put_u32_le(crc32fast::hash(&head));
        out.put_slice(&head);
        out.put_slice(entries);
        let bytes = Bytes::from(out);
        Self { chunk: Chunk::new(bytes.slice(CRC + filter.len()..)).expect("just made"), bytes }
    }
}
