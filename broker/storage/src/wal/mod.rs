//! The node's one write-ahead log.
//!
//! A batch is begun only after the one before it is synced. So a bad batch with a good one anywhere
//! after it is damage, and one without is a torn tail. An empty batch, the seal, gives the last
//! real batch such a successor; the next batch overwrites it.
//!
//! The open file and the spare hold their room on the disk, so the log can go on from one to the
//! other when the disk is full. A write that finds no room changes nothing, and may be made again.

mod layout;
mod replay;
mod scan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use replay::{Replayed, replay};
pub use scan::{Found, files, scan};

use crate::error::Doing;
use crate::{Disk, File, Result, pieces, reserve};
use layout::{BATCH_HEADER, FIRST_BATCH, Header, after, file_name};
use replay::End;

/// An old file kept for reuse: overwriting syncs about twice as fast as appending.
pub const SPARE: &str = "wal-spare";
/// A file that is full grows by this share of the usual size, or a multiple.
const GROWTH_DIVISOR: u64 = 16;
/// Room that has never been written syncs as slowly as an append. So a small batch that gets there brings
/// these along, and the next ones overwrite them.
static PRIMER: [u8; 256 << 10] = [0; _];
const SMALL_BATCH: usize = 32 << 10;

/// What the log takes of the disk.
#[derive(Clone, Copy)]
struct Stock {
    file_size: u64,
    reserve: u64,
}

impl Stock {
    /// Returns whether the reserve, and the spare if one is due, are whole.
    fn replenish(self, disk: &dyn Disk, with_spare: bool) -> Result<bool> {
        reserve::trim(disk, reserve::FILE, self.reserve)?;
        Ok((!with_spare || reserve::fill(disk, SPARE, self.file_size)?)
            && reserve::fill(disk, reserve::FILE, self.reserve)?)
    }

    /// The size of a file that begins with such a checkpoint, and the most that it is left to have.
    ///
    /// A file ends a little past its size. The spare is not cut for that, as salvage may need what it holds.
    fn sizes(self, checkpoint: u64) -> (u64, u64) {
        let size = self.file_size.max(2 * checkpoint);
        (size, size + size / 2)
    }
}

impl Replayed {
    /// Like [`Self::resume_with_reserve`], with no reserve.
    pub fn resume(self, disk: Arc<dyn Disk>, file_size: u64, seed: u64) -> Result<Wal> {
        self.resume_with_reserve(disk, file_size, 0, seed)
    }

    /// Cuts off a torn tail and starts a new file, of `file_size` bytes to begin with. On a full disk
    /// it goes on in the last file, if that has more room.
    pub fn resume_with_reserve(
        self,
        disk: Arc<dyn Disk>,
        file_size: u64,
        reserve: u64,
        seed: u64,
    ) -> Result<Wal> {
        if let Some(end) = self.end {
            reserve::drawing_on(&*disk, reserve::FILE, end.closing_size(), || end.close(&*disk))?;
        }
        let (stock, mut random) = (Stock { file_size, reserve }, fastrand::Rng::with_seed(seed));
        let is_short = !stock.replenish(&*disk, true)?;
        let spare = reserve::size_of(&*disk, SPARE)?;
        let is_better = |end: &End| spare < file_size && spare <= end.header.size.saturating_sub(end.offset);
        let open = match self.end.filter(is_better) {
            Some(end) => OpenFile::reopen(&*disk, end)?,
            None => OpenFile::create(&*disk, self.numbers.end, random.u64(..))?,
        };
        Ok(Wal {
            disk,
            stock,
            is_short,
            has_large_checkpoint: false,
            open,
            spare_primed: 0,
            oldest: self.numbers.start,
            random,
            buffer: Vec::new(),
        })
    }
}

struct OpenFile {
    file: Box<dyn File>,
    name: String,
    header: Header,
    /// The header follows once a sync has made this safe.
    size: u64,
    offset: u64,
    /// The file has been written up to here, in this use or an earlier one.
    primed: u64,
    sealed: bool,
}

impl OpenFile {
    /// Takes the spare, however large. The file gets its name only once its header is on disk.
    fn create(disk: &dyn Disk, number: u64, salt: u64) -> Result<Self> {
        let (name, least) = (file_name(number), FIRST_BATCH + BATCH_HEADER);
        let header = Header { number, salt, size: reserve::size_of(disk, SPARE)?.max(least) };
        // A copy of the directory may have holes where the file had zeros.
        match disk.allocate(SPARE, header.size).doing("allocate", SPARE) {
            Err(error) if error.is_no_room() => {}
            result => result?,
        }
        let file = reserve::drawing_on(disk, reserve::FILE, least, || {
            let mut file = disk.open(SPARE).doing("create", &name)?;
            file.write(0, &[&header.encode()[..], &header.seal(FIRST_BATCH)].concat())
                .doing("create", &name)?;
            file.sync().syncing(&name)?;
            disk.rename(SPARE, &name).doing("create", &name)?;
            Ok(file)
        })?;
        disk.sync_names().syncing(".")?;
        Ok(Self { file, name, header, size: header.size, offset: FIRST_BATCH, primed: 0, sealed: true })
    }

    fn reopen(disk: &dyn Disk, End { header, offset, .. }: End) -> Result<Self> {
        let name = file_name(header.number);
        // The run that named the file may have ended before that was on disk.
        disk.sync_names().syncing(".")?;
        let (file, size) = (disk.open(&name).doing("open", &name)?, reserve::size_of(disk, &name)?);
        Ok(Self { file, name, header, size, offset, primed: 0, sealed: true })
    }

    /// Writes zeros from `start`, if the disk has room for them.
    fn prime(&mut self, start: u64, size: u64) -> Result<()> {
        let zeros = &PRIMER[..PRIMER.len().min((size - start) as usize)];
        self.primed = start + zeros.len() as u64;
        match self.file.write(start, zeros).doing("write", &self.name) {
            Err(error) if error.is_no_room() => Ok(()),
            result => result,
        }
    }

    /// The size that the file needs for one more batch and its seal.
    fn size_for(&self, payload: usize, step: u64) -> u64 {
        match after(self.offset, payload) + BATCH_HEADER {
            needed if needed > self.size => needed.next_multiple_of(step),
            _ => self.size,
        }
    }

    fn grow(&mut self, disk: &dyn Disk, size: u64) -> Result<()> {
        if size > self.size {
            disk.allocate(&self.name, size).doing("extend", &self.name)?;
            self.size = size;
        }
        Ok(())
    }

    fn shrink(&mut self, size: u64) -> Result<()> {
        let header = Header { size, ..self.header };
        match self.file.write(0, &header.encode()).doing("write", &self.name) {
            Err(error) if error.is_no_room() => return Ok(()),
            result => result?,
        }
        self.file.sync().syncing(&self.name)?;
        (self.header, self.size) = (header, size);
        self.file.resize(size).doing("shorten", &self.name)
    }

    /// Call after a sync. The next one carries the header along.
    fn record_size(&mut self) -> Result<()> {
        if self.header.size < self.size {
            let header = Header { size: self.size, ..self.header };
            match self.file.write(0, &header.encode()).doing("write", &self.name) {
                Err(error) if error.is_no_room() => {}
                result => self.header = result.map(|()| header)?,
            }
        }
        Ok(())
    }
}

pub struct Wal {
    disk: Arc<dyn Disk>,
    stock: Stock,
    is_short: bool,
    /// The files have been left larger than usual for its sake.
    has_large_checkpoint: bool,
    open: OpenFile,
    /// A guess at the spare's `primed`: that of the file before the open one, which becomes the spare.
    spare_primed: u64,
    oldest: u64,
    random: fastrand::Rng,
    buffer: Vec<u8>,
}

impl Wal {
    /// Returns whether a batch of this size can be written without the reserve.
    pub fn make_room(&mut self, payload: usize) -> Result<bool> {
        match self.open.grow(&*self.disk, self.size_for(payload)) {
            Err(error) if error.is_no_room() => self.is_short = true,
            result => return result.map(|()| true),
        }
        Ok(false)
    }

    fn size_for(&self, payload: usize) -> u64 {
        self.open.size_for(payload, self.stock.file_size.div_ceil(GROWTH_DIVISOR))
    }

    /// Writes the parts as one batch, and returns once it is on disk.
    pub fn append<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let parts: Vec<&[u8]> = parts.into_iter().collect();
        let payload: usize = parts.iter().map(|part| part.len()).sum();
        if payload == 0 {
            return Ok(());
        }
        let size = self.size_for(payload);
        let Self { disk, open, buffer, is_short, .. } = self;
        let length = u32::try_from(payload).map_err(std::io::Error::other).doing("write", &open.name)?;
        // Where overwriting takes room too, it is the batch that needs it.
        let needed = if size > open.size { size - open.size } else { u64::from(length) };
        let mut header = None;
        reserve::drawing_on(&**disk, reserve::FILE, needed, || {
            open.grow(&**disk, size)?;
            let header = header.get_or_insert_with(|| {
                let mut crc = crc32fast::Hasher::new();
                parts.iter().for_each(|part| crc.update(part));
                open.header.batch_header(open.offset, length, crc.finalize())
            });
            open.sealed = false;
            let batch = [&header[..]].into_iter().chain(parts.iter().map(|part| &part[..]));
            pieces::write(&mut *open.file, open.offset, buffer, batch).doing("write", &open.name)
        })?;
        let end = open.offset + BATCH_HEADER + u64::from(length);
        if end > open.primed && payload < SMALL_BATCH && !*is_short {
            open.prime(end, size)?;
        }
        open.file.sync().syncing(&open.name)?;
        (open.offset, open.primed) = (after(open.offset, payload), open.primed.max(end));
        open.record_size()
    }

    /// Marks the last batch as whole, so that damage to it is not taken for a torn write.
    pub fn seal(&mut self) -> Result<()> {
        let open = &mut self.open;
        if !open.sealed {
            reserve::drawing_on(&*self.disk, reserve::FILE, BATCH_HEADER, || {
                open.file.write(open.offset, &open.header.seal(open.offset)).doing("write", &open.name)
            })?;
            open.file.sync().syncing(&open.name)?;
            open.sealed = true;
        }
        Ok(())
    }

    /// The bytes written to the newest file.
    pub fn written(&self) -> u64 {
        self.open.offset
    }

    pub fn roll_over(&mut self) -> Result<()> {
        self.seal()?;
        reserve::fill(&*self.disk, SPARE, self.stock.file_size)?;
        let next = OpenFile::create(&*self.disk, self.open.header.number + 1, self.random.u64(..))?;
        let primed = std::mem::replace(&mut self.spare_primed, self.open.primed);
        self.open = OpenFile { primed: primed.min(next.size), ..next };
        Ok(())
    }

    /// Drops every file but the newest, which must by now hold all that is still needed.
    pub fn release_older(&mut self) -> Result<()> {
        while self.oldest < self.open.header.number {
            let name = file_name(self.oldest);
            match self.disk.rename(&name, SPARE).doing("recycle", &name) {
                Err(error) if error.is_no_room() => self.disk.remove(&name).doing("remove", &name)?,
                result => result?,
            }
            self.disk.sync_names().syncing(".")?;
            self.oldest += 1;
        }
        let (size, most) = self.stock.sizes(self.open.offset);
        self.has_large_checkpoint = size > self.stock.file_size;
        if reserve::size_of(&*self.disk, SPARE)? > most {
            reserve::trim(&*self.disk, SPARE, size)?;
        }
        if self.open.size > most {
            self.open.shrink(size)?;
        }
        self.restock()
    }

    /// Whether a rollover with a small checkpoint would give room back.
    pub fn is_oversize(&self) -> bool {
        self.open.offset > self.stock.file_size || self.has_large_checkpoint
    }

    /// Takes back the room of the spare and the reserve, as far as there is any.
    pub fn restock(&mut self) -> Result<()> {
        self.is_short = !self.stock.replenish(&*self.disk, self.oldest == self.open.header.number)?;
        Ok(())
    }

    /// Whether the disk has lacked room, and a [`Self::restock`] has not found enough since.
    pub fn is_short(&self) -> bool {
        self.is_short
    }
}
