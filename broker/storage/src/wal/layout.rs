//! The bytes of a log file.
//!
//! A file is a header and then batches, each written and synced as a whole and starting at a
//! multiple of 8: `salt u32, length u32, payload CRC u32, header CRC u32, payload`. The header CRC
//! also covers the file's number and the batch's offset, so that nothing left in a recycled file,
//! and no payload, can pass for a batch.

use bytes::{Buf, BufMut};

use crate::format::Format;
use crate::pieces::Window;
use crate::{Result, StorageError};

pub(super) const FORMAT: Format = Format { magic: b"WARRENWL", version: 1 };
const FIELDS: usize = 24;
pub(super) const FIRST_BATCH: u64 = (Format::OVERHEAD + FIELDS) as u64;
pub(super) const BATCH_HEADER: u64 = 16;
pub(super) const ALIGNMENT: u64 = 8;
const SCAN: usize = 256 << 10;

pub(super) fn file_name(number: u64) -> String {
    format!("wal-{number:010}")
}

pub(super) fn number_of(name: &str) -> Option<u64> {
    name.strip_prefix("wal-")?.parse::<u32>().ok().map(u64::from)
}

/// Where the batch after this one begins.
pub(super) fn after(offset: u64, payload: usize) -> u64 {
    (offset + BATCH_HEADER + payload as u64).next_multiple_of(ALIGNMENT)
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub number: u64,
    pub salt: u64,
    /// The file has been this long, so a shorter one has been cut.
    pub size: u64,
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        FORMAT.header(&[self.number, self.salt, self.size].map(u64::to_le_bytes).concat())
    }

    pub fn read(file: &mut Window<'_>) -> Result<Self> {
        let name = file.name.clone();
        Ok(Self::of(FORMAT.fields(&name, file.get(0, FIRST_BATCH as usize)?, FIELDS)?))
    }

    pub fn of(mut fields: &[u8]) -> Self {
        Self { number: fields.get_u64_le(), salt: fields.get_u64_le(), size: fields.get_u64_le() }
    }

    pub fn batch_header(&self, offset: u64, length: u32, payload_crc: u32) -> [u8; BATCH_HEADER as usize] {
        let mut out = [0; BATCH_HEADER as usize];
        let mut fields = &mut out[..];
        [self.salt as u32, length, payload_crc].into_iter().for_each(|field| fields.put_u32_le(field));
        let mut crc = crc32fast::Hasher::new();
        [self.number, self.salt, offset].iter().for_each(|field| crc.update(&field.to_le_bytes()));
        crc.update(&out[..12]);
        out[12..].copy_from_slice(&crc.finalize().to_le_bytes());
        out
    }

    pub fn seal(&self, offset: u64) -> [u8; BATCH_HEADER as usize] {
        self.batch_header(offset, 0, crc32fast::hash(&[]))
    }

    /// The length and CRC of the payload, if `bytes` starts with the header of a batch at `offset`.
    pub fn batch_in(&self, bytes: &[u8], offset: u64) -> Option<(usize, u32)> {
        let found = bytes.get(..BATCH_HEADER as usize)?;
        let mut fields = found.strip_prefix(&(self.salt as u32).to_le_bytes())?;
        let (length, crc) = (fields.get_u32_le(), fields.get_u32_le());
        (self.batch_header(offset, length, crc) == found).then_some((length as usize, crc))
    }

    /// The payload of the batch at `offset`, if a whole one stands there.
    pub fn payload<'a>(&self, file: &'a mut Window<'_>, offset: u64) -> Result<Option<&'a [u8]>> {
        let Some((length, crc)) = self.batch_in(file.get(offset, BATCH_HEADER as usize)?, offset) else {
            return Ok(None);
        };
        let payload = file.get(offset + BATCH_HEADER, length)?;
        Ok(Some(payload).filter(|it| it.len() == length && crc32fast::hash(it) == crc))
    }

    pub fn cut(&self, file: &Window<'_>) -> StorageError {
        self.damaged(format!("it was cut from {} to {} bytes", self.size, file.size))
    }

    pub fn bad_batch(&self, offset: u64) -> StorageError {
        self.damaged(format!("the batch at offset {offset} fails its checksum"))
    }

    pub fn broken_off(&self, offset: u64) -> StorageError {
        self.damaged(format!("it breaks off at offset {offset}, and is not the last log file"))
    }

    fn damaged(&self, detail: String) -> StorageError {
        StorageError::damaged(file_name(self.number), detail)
    }

    /// The first batch header past `offset`.
    pub fn next_batch(&self, file: &mut Window<'_>, offset: u64) -> Result<Option<u64>> {
        let salt = (self.salt as u32).to_le_bytes();
        for start in (offset + ALIGNMENT..file.size).step_by(SCAN) {
            let bytes = file.get(start, SCAN + ALIGNMENT as usize)?;
            let mut at = 0;
            while at + BATCH_HEADER as usize <= bytes.len() {
                if bytes[at] == salt[0] && self.batch_in(&bytes[at..], start + at as u64).is_some() {
                    return Ok(Some(start + at as u64));
                }
                at += ALIGNMENT as usize;
            }
        }
        Ok(None)
    }
}
