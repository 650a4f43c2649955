//! Reading and writing a file in pieces, so that memory does not follow its size.

use std::io;

use crate::error::Doing;
use crate::{Disk, File, Result};

/// A part of this size is worth a write of its own.
const DIRECT: usize = 64 << 10;
const GATHERED: usize = 512 << 10;
const READ_AHEAD: usize = 1 << 20;

/// Writes the parts one after another: large ones from where they are, and small ones through `buffer`.
pub(crate) fn write<'a>(
    file: &mut dyn File,
    mut offset: u64,
    buffer: &mut Vec<u8>,
    parts: impl IntoIterator<Item = &'a [u8]>,
) -> io::Result<()> {
    let mut put = |bytes: &[u8]| {
        let start = offset;
        offset += bytes.len() as u64;
        if bytes.is_empty() { Ok(()) } else { file.write(start, bytes) }
    };
    buffer.clear();
    for part in parts {
        if part.len() >= DIRECT || buffer.len() + part.len() > GATHERED {
            put(buffer)?;
            buffer.clear();
        }
        match part.len() >= DIRECT {
            true => put(part)?,
            false => buffer.extend_from_slice(part),
        }
    }
    put(buffer)
}

/// A file that is read mostly from front to back.
pub(crate) struct Window<'a> {
    disk: &'a dyn Disk,
    pub name: String,
    pub size: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn open(disk: &'a dyn Disk, name: String) -> Result<Self> {
        Ok(Self { size: disk.size(&name).doing("read", &name)?, disk, name, start: 0, bytes: Vec::new() })
    }

    /// Gives fewer than `length` bytes where the file ends.
    pub fn get(&mut self, offset: u64, length: usize) -> Result<&[u8]> {
        let offset = offset.min(self.size);
        let rest = usize::try_from(self.size - offset).unwrap_or(usize::MAX);
        let length = length.min(rest);
        if offset < self.start || offset + length as u64 > self.start + self.bytes.len() as u64 {
            (self.start, self.bytes) = (offset, Vec::new());
            let ahead = length.max(READ_AHEAD).min(rest);
            self.bytes = self.disk.read(&self.name, offset, ahead).doing("read", &self.name)?;
        }
        Ok(&self.bytes[(offset - self.start) as usize..][..length])
    }
}
