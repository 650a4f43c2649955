//! Room that the node sets aside in a file of no meaning, so that it can go on when the disk is full.
//!
//! The file is shortened by just what a write needs, and just before it, so that whatever filled the
//! disk has little chance to take that too.

use std::io::ErrorKind;

use crate::error::Doing;
use crate::{Disk, Result};

pub const FILE: &str = "reserve";
/// A file takes whole blocks, and some for its own bookkeeping.
const SLACK: u64 = 16 << 10;
/// A file that is set aside grows in this many steps, so that it takes what room there is.
const STEPS: u64 = 16;

pub(crate) fn size_of(disk: &dyn Disk, name: &str) -> Result<u64> {
    match disk.size(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        size => size.doing("find", name),
    }
}

/// Returns whether the file now has that size.
pub(crate) fn fill(disk: &dyn Disk, name: &str, size: u64) -> Result<bool> {
    let mut filled = size_of(disk, name)?;
    while filled < size {
        filled = size.min(filled + size.div_ceil(STEPS));
        match disk.allocate(name, filled).doing("allocate", name) {
            Err(error) if error.is_no_room() => return Ok(false),
            result => result?,
        }
    }
    Ok(true)
}

/// Shortens a file to `size`, if it is longer.
pub(crate) fn trim(disk: &dyn Disk, name: &str, size: u64) -> Result<()> {
    if size_of(disk, name)? > size {
        disk.open(name).and_then(|mut file| file.resize(size)).doing("shorten", name)?;
    }
    Ok(())
}

/// If `write` finds no room, takes room for `bytes` from the file `source` and tries once more.
pub(crate) fn drawing_on<T>(
    disk: &dyn Disk,
    source: &str,
    bytes: u64,
    mut write: impl FnMut() -> Result<T>,
) -> Result<T> {
    match write() {
        Err(error) if error.is_no_room() => {
            trim(disk, source, size_of(disk, source)?.saturating_sub(bytes + SLACK))?;
            write()
        }
        result => result,
    }
}

/// Whether a segment may take this much. Some is always left for the log, which acks need.
pub(crate) fn can_spare(disk: &dyn Disk, bytes: u64) -> Result<bool> {
    Ok(bytes + SLACK <= size_of(disk, FILE)? / 4 * 3)
}
