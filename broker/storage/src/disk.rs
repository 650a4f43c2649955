//! One flat directory of files.

use std::fs;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::buffer::spare_capacity;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, pread, retry_on_intr};

use crate::Result;
use crate::error::Doing;

const ZEROS: u64 = 256 << 10;
const UNCHECKED_READ: usize = 1 << 20;

/// Nothing is durable until it is synced: contents by [`File::sync`], names by [`Disk::sync_names`].
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    fn size(&self, name: &str) -> io::Result<u64>;
    /// Fails if the file ends before `offset + length`.
    fn read(&self, name: &str, offset: u64, length: usize) -> io::Result<Vec<u8>>;
    /// Creates the file if it is missing, and keeps its contents if not.
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_names(&self) -> io::Result<()>;

    fn read_all(&self, name: &str) -> io::Result<Vec<u8>> {
        self.read(name, 0, self.size(name)? as usize)
    }

    /// Makes the file at least this long, with room on the disk behind it. A failure may leave it longer too.
    fn allocate(&self, name: &str, size: u64) -> io::Result<()> {
        let mut file = self.open(name)?;
        write_zeros(&mut *file, self.size(name)?, size)
    }
}

/// The file need not exist.
pub(crate) fn remove(disk: &dyn Disk, name: &str) -> Result<()> {
    match disk.remove(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.doing("remove", name),
    }
}

/// Writes and syncs all of a file that is to get its real name later. Errors speak of `name`.
pub(crate) fn write_draft(disk: &dyn Disk, draft: &str, name: &str, bytes: &[u8]) -> Result<()> {
    let mut file = disk.open(draft).doing("write", name)?;
    file.resize(bytes.len() as u64).and_then(|()| file.write(0, bytes)).doing("write", name)?;
    file.sync().syncing(name)
}

fn write_zeros(file: &mut dyn File, start: u64, end: u64) -> io::Result<()> {
    let zeros = vec![0; ZEROS.min(end.saturating_sub(start)) as usize];
    (start..end)
        .step_by(ZEROS as usize)
        .try_for_each(|at| file.write(at, &zeros[..ZEROS.min(end - at) as usize]))
}

pub trait File: Send {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn resize(&mut self, size: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

/// A real directory, locked against a second process for as long as this value lives.
pub struct Directory {
    path: PathBuf,
    handle: fs::File,
}

impl Directory {
    pub fn lock(path: PathBuf) -> io::Result<Self> {
        let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(&path)?;
        let path = path.canonicalize()?;
        for parent in path.ancestors().skip(1).take(missing) {
            fs::File::open(parent)?.sync_all()?;
        }
        let handle = fs::File::open(&path)?;
        handle.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => {
                io::Error::new(io::ErrorKind::WouldBlock, "another process is using it")
            }
            fs::TryLockError::Error(error) => error,
        })?;
        Ok(Self { path, handle })
    }

    fn create(&self, name: &str) -> io::Result<fs::File> {
        let mut options = fs::File::options();
        options.write(true).create(true).truncate(false).mode(0o660).open(self.path.join(name))
    }
}

impl Disk for Directory {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path.join(name))?.len())
    }

    fn read(&self, name: &str, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        // A length may come from a file, so it gets no memory that the file could not fill.
        if length > UNCHECKED_READ && length as u64 > self.size(name)? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // Not zeroed first: that would cost a stream's reader more than its checksums do.
        let (file, mut bytes) = (fs::File::open(self.path.join(name))?, Vec::with_capacity(length));
        while bytes.len() < length {
            let position = offset.saturating_add(bytes.len() as u64);
            if retry_on_intr(|| pread(&file, spare_capacity(&mut bytes), position))? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        bytes.truncate(length);
        Ok(bytes)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.create(name)?))
    }

    fn allocate(&self, name: &str, size: u64) -> io::Result<()> {
        let mut file = self.create(name)?;
        let known = file.metadata()?;
        // A full XFS refuses even a range that the file has already.
        let start = if known.blocks() * 512 >= known.len() { known.len() } else { 0 };
        if start >= size {
            return Ok(());
        }
        match retry_on_intr(|| fallocate(&file, FallocateFlags::empty(), start, size - start)) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => write_zeros(&mut file, known.len(), size),
            result => Ok(result?),
        }
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

impl File for fs::File {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn resize(&mut self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
