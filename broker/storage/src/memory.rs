//! A disk in memory that can fill, fail and lose power, for tests and the simulator.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::{Disk, File};

/// What is written whole or not at all.
const SECTOR: usize = 512;

#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: BTreeMap<u64, Contents>,
    names: BTreeMap<String, u64>,
    synced_names: BTreeMap<String, u64>,
    next_file: u64,
    capacity: Option<u64>,
    copies_on_write: bool,
    /// How many more changes succeed before every one fails.
    fuse: Option<u32>,
    /// How many more changes succeed before a single one fails.
    glitch: Option<u32>,
    has_glitched: bool,
}

#[derive(Default)]
struct Contents {
    current: Vec<u8>,
    synced: Vec<u8>,
    /// The sectors written since the last sync.
    dirty: BTreeSet<usize>,
    /// The smallest size since the last sync.
    cut: usize,
}

impl MemoryDisk {
    /// Lets this many more changes succeed, and fails every one after them.
    pub fn fail_after(&self, changes: u32) {
        self.state().fuse = Some(changes);
    }

    /// Lets this many more changes succeed, and fails the next alone. If that is a sync, then as on
    /// Linux the file still reads as it was written, but no later sync saves those writes.
    pub fn fail_once_after(&self, changes: u32) {
        self.state().glitch = Some(changes);
    }

    pub fn has_failed(&self) -> bool {
        let state = self.state();
        state.fuse == Some(0) || state.has_glitched
    }

    /// Ends any failure, and keeps all that is cached.
    pub fn repair(&self) {
        let state = &mut *self.state();
        (state.fuse, state.glitch, state.has_glitched) = (None, None, false);
    }

    /// Once the files' sizes add up to this, creating or growing one fails with
    /// [`io::ErrorKind::StorageFull`]. Such a write stores the part that fits.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.state().capacity = bytes;
    }

    /// From now on a write needs free room for all of its bytes, even for those that it overwrites.
    pub fn copy_on_write(&self) {
        self.state().copies_on_write = true;
    }

    pub fn used(&self) -> u64 {
        self.state().used()
    }

    pub fn free(&self) -> u64 {
        self.state().free()
    }

    /// Keeps what was synced, and a random choice of the sectors and names that were not.
    pub fn lose_power(&self, random: &mut fastrand::Rng) {
        self.repair();
        let state = &mut *self.state();
        if random.bool() {
            state.synced_names.clone_from(&state.names);
        }
        state.names.clone_from(&state.synced_names);
        for file in state.files.values_mut() {
            if random.bool() {
                file.save_size();
            }
            file.write_back(|| random.bool());
            file.current.clone_from(&file.synced);
            file.cut = file.current.len();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no panic while the disk is locked")
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.count_change()?;
        Ok(state)
    }
}

impl State {
    fn count_change(&mut self) -> io::Result<()> {
        if let Some(fuse) = &mut self.fuse {
            *fuse = fuse.checked_sub(1).ok_or_else(|| io::Error::other("the power failed"))?;
        }
        let is_due = self.glitch == Some(0);
        self.glitch = self.glitch.and_then(|changes| changes.checked_sub(1));
        self.has_glitched |= is_due;
        if is_due { Err(io::Error::other("input/output error")) } else { Ok(()) }
    }

    fn bytes(&self, name: &str) -> io::Result<&[u8]> {
        Ok(&self.files[self.names.get(name).ok_or(io::ErrorKind::NotFound)?].current)
    }

    fn file(&mut self, id: u64) -> io::Result<&mut Contents> {
        self.files.get_mut(&id).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn used(&self) -> u64 {
        self.names.values().map(|id| self.files[id].current.len() as u64).sum()
    }

    fn free(&self) -> u64 {
        self.capacity.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used()))
    }
}

impl Disk for MemoryDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(self.state().bytes(name)?.len() as u64)
    }

    fn read(&self, name: &str, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let wanted = offset as usize..length.saturating_add(offset as usize);
        Ok(self.state().bytes(name)?.get(wanted).ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let state = &mut *self.change()?;
        if !state.names.contains_key(name) && state.free() == 0 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        state.next_file += 1;
        let id = *state.names.entry(name.to_owned()).or_insert(state.next_file);
        state.files.entry(id).or_default();
        Ok(Box::new(MemoryFile { disk: self.clone(), id }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.change()?;
        let id = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), id);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change()?.names.remove(name).map(drop).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn sync_names(&self) -> io::Result<()> {
        let state = &mut *self.change()?;
        state.synced_names.clone_from(&state.names);
        state.files.retain(|id, _| state.names.values().any(|named| named == id));
        Ok(())
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    id: u64,
}

/// Unless it is fully optimised, `Vec::resize` goes a byte at a time.
fn resize(bytes: &mut Vec<u8>, size: usize) {
    bytes.truncate(size);
    bytes.extend_from_slice(&vec![0; size - bytes.len()]);
}

impl Contents {
    fn resize(&mut self, size: usize) {
        self.cut = self.cut.min(size);
        resize(&mut self.current, size);
    }

    fn save_size(&mut self) {
        self.synced.truncate(std::mem::replace(&mut self.cut, self.current.len()));
        resize(&mut self.synced, self.current.len());
    }

    /// Leaves no sector dirty, and saves those that `arrives` picks.
    fn write_back(&mut self, mut arrives: impl FnMut() -> bool) {
        let size = self.synced.len().min(self.current.len());
        for sector in std::mem::take(&mut self.dirty).into_iter().filter(|_| arrives()) {
            let bytes = size.min(sector * SECTOR)..size.min((sector + 1) * SECTOR);
            self.synced[bytes.clone()].copy_from_slice(&self.current[bytes]);
        }
    }
}

impl File for MemoryFile {
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.disk.change()?;
        let free = state.free();
        if state.copies_on_write && free < bytes.len() as u64 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let file = state.file(self.id)?;
        let room = free.saturating_add(file.current.len() as u64).saturating_sub(offset);
        let (start, length) = (offset as usize, room.min(bytes.len() as u64) as usize);
        if length > 0 {
            file.resize(file.current.len().max(start + length));
            file.current[start..][..length].copy_from_slice(&bytes[..length]);
            file.dirty.extend(start / SECTOR..(start + length).div_ceil(SECTOR));
        }
        if length == bytes.len() { Ok(()) } else { Err(io::ErrorKind::StorageFull.into()) }
    }

    fn resize(&mut self, size: u64) -> io::Result<()> {
        let mut state = self.disk.change()?;
        let free = state.free();
        let file = state.file(self.id)?;
        if size.saturating_sub(file.current.len() as u64) > free {
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.resize(size as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.disk.state();
        let glitches = state.glitch == Some(0);
        let outcome = state.count_change();
        let file = state.file(self.id)?;
        if outcome.is_ok() {
            file.save_size();
        }
        if outcome.is_ok() || glitches {
            file.write_back(|| outcome.is_ok());
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_takes_what_fits_and_still_overwrites() {
        let disk = MemoryDisk::default();
        disk.set_capacity(Some(1_024));
        let mut file = disk.open("a").unwrap();
        assert_eq!(file.resize(4_096).unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(file.write(0, &[1; 2_000]).unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(disk.read_all("a").unwrap(), [1; 1_024]);
        file.write(0, &[2; 1_024]).unwrap();
        assert_eq!(disk.open("b").err().unwrap().kind(), io::ErrorKind::StorageFull);
        disk.remove("a").unwrap();
        assert_eq!((disk.used(), disk.free()), (0, 1_024));
    }

    #[test]
    fn what_a_failed_sync_dropped_is_readable_until_the_power_goes() {
        let disk = MemoryDisk::default();
        let mut file = disk.open("a").unwrap();
        disk.sync_names().unwrap();
        file.write(0, b"cached").unwrap();
        disk.fail_once_after(0);
        assert!(file.sync().is_err() && disk.has_failed());
        file.sync().unwrap();
        assert_eq!(disk.read_all("a").unwrap(), b"cached");
        disk.lose_power(&mut fastrand::Rng::with_seed(1));
        assert_eq!(disk.read_all("a").unwrap(), [0; 6]);
    }
}
