//! The start of every file: `magic [u8; 8], version u32, fields, CRC-32 u32`, little-endian.

use bytes::{Buf, BufMut};
use serde::de::DeserializeOwned;
use warren_core::codec;

use crate::error::Doing;
use crate::{Disk, Result, StorageError};

pub(crate) struct Format {
    pub magic: &'static [u8; 8],
    pub version: u32,
}

impl Format {
    /// What a header takes beside its fields.
    pub const OVERHEAD: usize = 16;

    pub fn header(&self, fields: &[u8]) -> Vec<u8> {
        let mut out = self.magic.to_vec();
        out.put_u32_le(self.version);
        out.put_slice(fields);
        out.put_u32_le(crc32fast::hash(&out));
        out
    }

    /// The `length` bytes of fields in the header that `bytes` starts with.
    pub fn fields<'a>(&self, file: &str, bytes: &'a [u8], length: usize) -> Result<&'a [u8]> {
        let damaged = |detail| StorageError::damaged(file, detail);
        let mut rest = bytes.strip_prefix(self.magic).ok_or_else(|| damaged("it lacks its magic number"))?;
        let found = rest.try_get_u32_le().map_err(|_| damaged("its header is cut short"))?;
        let was_known = || {
            let mut header = bytes.get(..Self::OVERHEAD + length)?.to_vec();
            header[self.magic.len()..][..4].copy_from_slice(&self.version.to_le_bytes());
            checked(&header).map(drop)
        };
        let is_flipped = (found ^ self.version).is_power_of_two() && was_known().is_some();
        if found > self.version && !is_flipped {
            return Err(StorageError::NewerFormat { file: file.to_owned(), found, known: self.version });
        }
        let header =
            bytes.get(..Self::OVERHEAD + length).ok_or_else(|| damaged("its header is cut short"))?;
        let covered = checked(header).ok_or_else(|| damaged("its header fails its checksum"))?;
        Ok(&covered[covered.len() - length..])
    }

    /// Of a file that is only a header, with one encoded value for its fields.
    pub fn value<T: DeserializeOwned>(&self, file: &str, bytes: &[u8]) -> Result<T> {
        let fields = self.fields(file, bytes, bytes.len().saturating_sub(Self::OVERHEAD))?;
        codec::decode(fields).map_err(|error| StorageError::damaged(file, error))
    }

    /// Checks a header that has no fields.
    pub fn check(&self, disk: &dyn Disk, file: &str) -> Result<()> {
        self.fields(file, &disk.read(file, 0, Self::OVERHEAD).doing("read", file)?, 0).map(drop)
    }

    /// Passes a file that is missing or damaged.
    pub fn refuse_newer(&self, disk: &dyn Disk, file: &str) -> Result<()> {
        match self.check(disk, file) {
            Err(StorageError::Damaged { .. }) => Ok(()),
            result => result,
        }
    }
}

/// Strips the CRC that `bytes` ends with, if it is right.
pub(crate) fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (covered, crc) = bytes.split_last_chunk()?;
    (crc32fast::hash(covered) == u32::from_le_bytes(*crc)).then_some(covered)
}
