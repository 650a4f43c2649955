//! A chunk as it is stored and sent between nodes.
//!
//! ```text
//! CRC-32 u32 (little-endian), filter size u8, Bloom filter, the chunk as the stream protocol delivers it
//! ```
//! This checksum covers the filter and the chunk's header. The header has one for the entries.

mod salvage;

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize, Serializer};
use warren_protocol::stream::{Chunk, ChunkHeader, PublishedEntry};

use super::filter::{Filter, bloom};
use crate::codec::{self, Shared};
use crate::ids::Millis;

const CRC: usize = 4;
const BLOOM_START: usize = CRC + 1;

#[derive(Debug, thiserror::Error)]
#[error("a chunk fails its checksum")]
pub struct DamagedRecord;

/// Has passed its checksums.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Shared")]
pub struct Record {
    bytes: Bytes,
    chunk: Chunk,
}

impl Record {
    /// From 1 to 65,535 entries.
    pub fn new(
        entries: &[PublishedEntry<'_>],
        first_offset: u64,
        timestamp: Millis,
        filter_size: u8,
        trailer_length: u32,
    ) -> Self {
        let bloom = bloom(entries.iter().map(|it| it.filter), filter_size);
        let length: usize = entries.iter().map(|it| it.entry.len()).sum();
        let chunk_start = BLOOM_START + bloom.len();
        let data_start = chunk_start + ChunkHeader::SIZE;

        let mut out = Vec::with_capacity(data_start + length);
        out.put_u32_le(0);
        out.put_u8(bloom.len() as u8);
        out.put_slice(&bloom);
        out.resize(data_start, 0);
        entries.iter().for_each(|it| out.extend_from_slice(it.entry));
        let header = ChunkHeader {
            entries: entries.len() as u16,
            records: entries.iter().map(|it| u32::from(it.records)).sum(),
            timestamp,
            first_offset,
            crc: crc32fast::hash(&out[data_start..]),
            length: length as u32,
            trailer_length,
        };
        out[chunk_start..data_start].copy_from_slice(&header.encode());
        let crc = crc32fast::hash(&out[CRC..data_start]);
        out[..CRC].copy_from_slice(&crc.to_le_bytes());

        let bytes = Bytes::from(out);
        Self { chunk: Chunk::new(bytes.slice(chunk_start..)).expect("just made"), bytes }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn chunk(&self) -> &Chunk {
        &self.chunk
    }

    /// A copy that no longer keeps alive the larger buffer that this is a slice of.
    pub fn detached(&self) -> Self {
        Self::try_from(Bytes::copy_from_slice(&self.bytes)).expect("a copy passes the same checks")
    }

    pub fn into_chunk(self) -> Chunk {
        self.chunk
    }

    pub fn may_match(&self, filter: &Filter) -> bool {
        filter.may_match(&self.bytes[BLOOM_START..self.bytes.len() - self.chunk.as_bytes().len()])
    }

    fn check(bytes: Bytes) -> Option<Self> {
        let chunk_start = BLOOM_START + usize::from(*bytes.get(CRC)?);
        let covered = bytes.get(CRC..chunk_start + ChunkHeader::SIZE)?;
        let is_intact = bytes.starts_with(&crc32fast::hash(covered).to_le_bytes());
        let chunk = Chunk::new(bytes.slice(chunk_start..))?;
        (is_intact && chunk.records() > 0 && chunk.passes_checksum() && chunk.numbers_its_entries())
            .then_some(Self { bytes, chunk })
    }
}

impl TryFrom<Shared> for Record {
    type Error = DamagedRecord;

    fn try_from(Shared(bytes): Shared) -> Result<Self, DamagedRecord> {
        bytes.try_into()
    }
}

impl TryFrom<Bytes> for Record {
    type Error = DamagedRecord;

    fn try_from(bytes: Bytes) -> Result<Self, DamagedRecord> {
        Self::check(bytes).ok_or(DamagedRecord)
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        codec::shared::serialize(&self.bytes, serializer)
    }
}

impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.chunk.fmt(f)
    }
}
