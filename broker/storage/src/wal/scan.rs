//! Reading every batch that damage has left.

use super::SPARE;
use super::layout::{BATCH_HEADER, FIRST_BATCH, Header, after, file_name, number_of};
use super::replay::numbers;
use crate::error::Doing;
use crate::pieces::Window;
use crate::salvage::damage_in;
use crate::{Disk, Result, StorageError};

/// Where the fields of a file's header begin.
const FIELDS_START: usize = 12;

pub enum Found<'a> {
    Batch {
        file: &'a str,
        payload: &'a [u8],
    },
    /// Records may be missing here. What stands in their place, if anything, fails its checksum.
    Loss {
        remains: &'a [u8],
    },
}

/// Every file of the log.
pub fn files(disk: &dyn Disk) -> Result<Vec<String>> {
    let mut names = disk.list().doing("list", ".")?;
    names.retain(|name| name == SPARE || number_of(name).is_some());
    Ok(names)
}

/// Shows `visit` all that there is, oldest first, and returns what is damaged. Writes nothing.
///
/// If anything is lost it begins with the spare, whose records lead up to the oldest file's checkpoints.
pub fn scan(disk: &dyn Disk, mut visit: impl FnMut(Found<'_>) -> Result<()>) -> Result<Vec<StorageError>> {
    let (numbers, mut has_loss) = (numbers(disk)?, false);
    let scan_all = |visit: &mut dyn FnMut(Found<'_>) -> Result<()>| -> Result<Vec<StorageError>> {
        let mut damage = Vec::new();
        if numbers.is_empty() {
            damage.push(StorageError::damaged("wal-*", "a log file is missing"));
            visit(Found::Loss { remains: &[] })?;
        }
        for number in numbers.clone() {
            let is_last = number + 1 == numbers.end;
            match damage_in(scan_file(disk, file_name(number), number, is_last, visit, &mut damage))? {
                Ok(()) => {}
                Err(error) => {
                    damage.push(error);
                    visit(Found::Loss { remains: &[] })?;
                }
            }
        }
        Ok(damage)
    };
    scan_all(&mut |found| {
        has_loss |= matches!(found, Found::Loss { .. });
        Ok(())
    })?;
    let spare = || Header::read(&mut Window::open(disk, SPARE.to_owned())?);
    if has_loss
        && let Ok(Header { number, .. }) = damage_in(spare())?
        && (numbers.is_empty() || number + 1 == numbers.start)
    {
        scan_file(disk, SPARE.to_owned(), number, false, &mut visit, &mut Vec::new())?;
    }
    scan_all(&mut visit)
}

/// A damaged header's salt is the one, a bit away at most, under which the first batch has its header.
fn guess_header(file: &mut Window<'_>, number: u64) -> Result<Option<Header>> {
    let bytes = file.get(0, (FIRST_BATCH + BATCH_HEADER) as usize)?;
    let Some(batch) = bytes.get(FIRST_BATCH as usize..) else { return Ok(None) };
    let found = Header::of(&bytes[FIELDS_START..]).salt;
    let salts = [found].into_iter().chain((0..u64::BITS).map(|bit| found ^ (1 << bit)));
    Ok(salts
        .map(|salt| Header { number, salt, size: 0 })
        .find(|it| it.batch_in(batch, FIRST_BATCH).is_some()))
}

fn scan_file(
    disk: &dyn Disk,
    name: String,
    number: u64,
    is_last: bool,
    visit: &mut dyn FnMut(Found<'_>) -> Result<()>,
    damage: &mut Vec<StorageError>,
) -> Result<()> {
    let mut file = Window::open(disk, name.clone())?;
    let header = match damage_in(Header::read(&mut file))? {
        Ok(header) if header.number == number => header,
        Ok(header) => {
            return Err(StorageError::damaged(name, format!("it holds log number {}", header.number)));
        }
        Err(error) => match guess_header(&mut file, number)? {
            Some(header) => {
                damage.push(error);
                header
            }
            None => return Err(error),
        },
    };
    let is_cut = file.size < header.size;
    if is_cut {
        damage.push(header.cut(&file));
    }
    let mut offset = FIRST_BATCH;
    loop {
        let is_sealed = match header.payload(&mut file, offset)? {
            Some(payload @ [_, ..]) => {
                visit(Found::Batch { file: &name, payload })?;
                offset = after(offset, payload.len());
                continue;
            }
            seal => seal.is_some(),
        };
        let Some(next) = header.next_batch(&mut file, offset)? else {
            if !is_sealed && !is_cut && !is_last {
                damage.push(header.broken_off(offset));
            }
            return if is_sealed || is_last && !is_cut {
                Ok(())
            } else {
                visit(Found::Loss { remains: &[] })
            };
        };
        damage.push(header.bad_batch(offset));
        let start = offset + BATCH_HEADER;
        visit(Found::Loss { remains: file.get(start, next.saturating_sub(start) as usize)? })?;
        offset = next;
    }
}
