//! The backup file.
//!
//! ```text
//! "WARRENBK", version u32, then entries: length u32, CRC-32 of the body, CRC-32 of the chain, body
//! ```
//! Integers are little-endian, and a body is an [`Entry`] in `warren_core::codec`'s encoding. The chain is
//! the file's header and every length and body checksum so far, so an entry cannot be lost, repeated or
//! moved unnoticed, and a length is known to be right before it is used.

use std::io::{self, ErrorKind, Read, Write};

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};
use warren_core::backup::{BackupId, Piece, QueueName};
use warren_core::codec;
use warren_core::ids::Millis;
use warren_core::metadata::Definition;

const MAGIC: &[u8; 8] = b"WARRENBK";
const VERSION: u32 = 1;
/// Room for the largest message that a node can be set to take.
const MAX_ENTRY_BYTES: u32 = 1 << 30;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Begin {
        id: BackupId,
        at: Millis,
        warren_version: String,
    },
    Definitions(Vec<Definition>),
    /// A queue's pages are in order, but other entries can lie between them.
    Page {
        queue: QueueName,
        pieces: Vec<Piece>,
    },
    /// Some or all of this queue's messages were out of reach.
    Incomplete(QueueName),
    End,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is not a Warren backup")]
    Foreign,
    #[error("it has format version {0}, and this warrenctl reads up to {VERSION}")]
    Newer(u32),
    #[error("it is cut short: the backup or a copy of it did not finish")]
    Cut,
    #[error("it is damaged in the entry at byte {0}")]
    Damaged(u64),
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof { Self::Cut } else { Self::Io(error) }
    }
}

pub struct Writer<W> {
    out: W,
    chain: Hasher,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        let (header, mut chain) = ([&MAGIC[..], &VERSION.to_le_bytes()].concat(), Hasher::new());
        chain.update(&header);
        out.write_all(&header)?;
        Ok(Self { out, chain })
    }

    pub fn write(&mut self, entry: &Entry) -> io::Result<()> {
        let body = codec::encode(entry);
        let head = [(body.len() as u32).to_le_bytes(), crc32fast::hash(&body).to_le_bytes()].concat();
        self.chain.update(&head);
        self.out.write_all(&[&head[..], &self.chain.clone().finalize().to_le_bytes()].concat())?;
        self.out.write_all(&body)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write(&Entry::End)?;
        self.out.flush()
    }
}

pub struct Reader<R> {
    input: R,
    chain: Hasher,
    position: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self, ReadError> {
        let (mut magic, mut version, mut chain) = (Vec::new(), [0; 4], Hasher::new());
        input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if !MAGIC.starts_with(&magic) {
            return Err(ReadError::Foreign);
        }
        input.read_exact(&mut version)?;
        if u32::from_le_bytes(version) > VERSION {
            return Err(ReadError::Newer(u32::from_le_bytes(version)));
        }
        chain.update(MAGIC);
        chain.update(&version);
        Ok(Self { input, chain, position: (MAGIC.len() + version.len()) as u64 })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// `None` at the end marker, after which there must be nothing.
    pub fn next(&mut self) -> Result<Option<Entry>, ReadError> {
        let damaged = ReadError::Damaged(self.position);
        let mut head = [[0; 4]; 3];
        self.input.read_exact(head.as_flattened_mut())?;
        self.chain.update(head[..2].as_flattened());
        let [length, crc, chain] = head.map(u32::from_le_bytes);
        if chain != self.chain.clone().finalize() || length > MAX_ENTRY_BYTES {
            return Err(damaged);
        }
        let mut body = Vec::new();
        if self.input.by_ref().take(length.into()).read_to_end(&mut body)? < length as usize {
            return Err(ReadError::Cut);
        }
        self.position += (head.as_flattened().len() + body.len()) as u64;
        if crc32fast::hash(&body) != crc {
            return Err(damaged);
        }
        match codec::decode(&body).map_err(|_| damaged)? {
            Entry::End if self.input.read(&mut [0])? > 0 => Err(ReadError::Damaged(self.position)),
            Entry::End => Ok(None),
            entry => Ok(Some(entry)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str) -> Entry {
        Entry::Incomplete(QueueName { vhost: "/".into(), name: name.into() })
    }

    fn sample() -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes).unwrap();
        ["a", "b"].into_iter().for_each(|name| writer.write(&entry(name)).unwrap());
        writer.finish().unwrap();
        bytes
    }

    fn read(bytes: &[u8]) -> Result<Vec<Entry>, ReadError> {
        let mut reader = Reader::new(bytes)?;
        std::iter::from_fn(|| reader.next().transpose()).collect()
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_noticed() {
        let whole = sample();
        assert_eq!(read(&whole).unwrap(), [entry("a"), entry("b")]);
        for length in 0..whole.len() {
            assert!(matches!(read(&whole[..length]), Err(ReadError::Cut)), "cut at {length}");
        }
        for bit in 0..whole.len() * 8 {
            let mut flipped = whole.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&flipped).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn whole_entries_cannot_be_dropped_swapped_or_added() {
        let (whole, size) = (sample(), 12 + codec::encode(&entry("a")).len());
        let (header, rest) = whole.split_at(12);
        let (a, b, end) = (&rest[..size], &rest[size..2 * size], &rest[2 * size..]);
        for parts in [&[a, end][..], &[b, a, end], &[a, a, b, end], &[a, b, end, end]] {
            let bytes = [header, &parts.concat()].concat();
            assert!(matches!(read(&bytes), Err(ReadError::Damaged(_))));
        }
    }
}
