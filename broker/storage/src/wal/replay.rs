//! Reading the log at a node's start, one batch at a time.

use std::ops::Range;

use super::layout::{BATCH_HEADER, FIRST_BATCH, Header, after, file_name, number_of};
use crate::error::Doing;
use crate::pieces::Window;
use crate::{Disk, Result, StorageError};

const COPY: u64 = 1 << 20;

/// Where a file's batches end.
#[derive(Clone, Copy)]
pub(super) struct End {
    pub header: Header,
    pub last_batch: u64,
    pub offset: u64,
    pub sealed: bool,
}

impl End {
    /// What [`Self::close`] writes, all of which takes room where overwriting does.
    pub fn closing_size(&self) -> u64 {
        BATCH_HEADER + if self.sealed { 0 } else { self.offset - self.last_batch }
    }

    /// Cuts off a torn tail.
    pub fn close(&self, disk: &dyn Disk) -> Result<()> {
        let name = file_name(self.header.number);
        let mut file = disk.open(&name).doing("open", &name)?;
        if !self.sealed {
            // After a failed fsync the batch may be only in the cache, and count as written there.
            let end = self.offset.min(disk.size(&name).doing("find", &name)?);
            for start in (self.last_batch..end).step_by(COPY as usize) {
                let bytes = disk.read(&name, start, COPY.min(end - start) as usize).doing("read", &name)?;
                file.write(start, &bytes).doing("write", &name)?;
            }
        }
        // What a killed process wrote may only be cached, and the seal must not overtake it.
        file.sync().syncing(&name)?;
        file.write(self.offset, &self.header.seal(self.offset)).doing("write", &name)?;
        file.sync().syncing(&name)
    }
}

fn read_file(disk: &dyn Disk, number: u64, visit: &mut impl FnMut(&str, &[u8]) -> Result<()>) -> Result<End> {
    let name = file_name(number);
    let mut file = Window::open(disk, name.clone())?;
    let header = Header::read(&mut file)?;
    if header.number != number {
        return Err(StorageError::damaged(name, format!("it holds log number {}", header.number)));
    }
    if file.size < header.size {
        return Err(header.cut(&file));
    }
    let (mut last_batch, mut offset) = (FIRST_BATCH, FIRST_BATCH);
    let sealed = loop {
        match header.payload(&mut file, offset)? {
            None => break false,
            Some([]) => break true,
            Some(payload) => {
                visit(&name, payload)?;
                (last_batch, offset) = (offset, after(offset, payload.len()));
            }
        }
    };
    if header.next_batch(&mut file, offset)?.is_some() {
        return Err(header.bad_batch(offset));
    }
    Ok(End { header, last_batch, offset, sealed })
}

/// A log that has been read and not yet changed.
pub struct Replayed {
    pub(super) numbers: Range<u64>,
    pub(super) end: Option<End>,
}

impl Replayed {
    pub fn is_missing(&self) -> bool {
        self.numbers.is_empty()
    }
}

/// From the oldest file to the newest.
pub(super) fn numbers(disk: &dyn Disk) -> Result<Range<u64>> {
    let names = disk.list().doing("list", ".")?;
    let present = || names.iter().filter_map(|name| number_of(name));
    Ok(present().min().unwrap_or(1)..present().max().unwrap_or(0) + 1)
}

/// Shows `visit` the file name and payload of every batch, oldest first. Writes nothing.
pub fn replay(disk: &dyn Disk, mut visit: impl FnMut(&str, &[u8]) -> Result<()>) -> Result<Replayed> {
    let numbers = numbers(disk)?;
    let mut end: Option<End> = None;
    for number in numbers.clone() {
        if let Some(End { header, offset, sealed: false, .. }) = end {
            return Err(header.broken_off(offset));
        }
        end = Some(read_file(disk, number, &mut visit)?);
    }
    Ok(Replayed { numbers, end })
}
