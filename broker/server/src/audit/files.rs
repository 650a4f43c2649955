//! The audit log on disk: for each of its two kinds, a file of JSON lines and the one before it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::Entry;
use crate::system;

const FILE_BYTES: u64 = 1 << 20;
/// Syncing each entry would slow the syncs that confirm messages.
const SYNC_TIME: Duration = Duration::from_secs(1);

pub enum Work {
    Append { entry: Box<Entry>, changes_access: bool },
    Read(oneshot::Sender<io::Result<Vec<Entry>>>),
}

pub struct Files {
    general: Pair,
    access: Pair,
    lost: Arc<AtomicU64>,
}

impl Files {
    pub fn new(directory: &Path, lost: Arc<AtomicU64>) -> Self {
        Self { general: Pair::new(directory, "audit"), access: Pair::new(directory, "audit-access"), lost }
    }

    pub fn serve(mut self, inbox: &Receiver<Work>) {
        let mut sync_at: Option<Instant> = None;
        loop {
            match inbox.recv_timeout(
                sync_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now())),
            ) {
                Ok(Work::Append { entry, changes_access }) => {
                    let pair = if changes_access { &mut self.access } else { &mut self.general };
                    if let Err(error) = pair.append(&entry) {
                        tracing::warn!(%error, "cannot write to the audit log");
                        self.lost.fetch_add(1, Relaxed);
                    }
                    sync_at.get_or_insert_with(|| Instant::now() + SYNC_TIME);
                }
                Ok(Work::Read(reader)) => _ = reader.send(self.read()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if sync_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.note_losses();
                if let Err(error) = self.general.close().and(self.access.close()) {
                    tracing::warn!(%error, "cannot sync the audit log");
                }
            }
        }
    }

    fn read(&mut self) -> io::Result<Vec<Entry>> {
        self.note_losses();
        Ok(self.general.read()?.into_iter().chain(self.access.read()?).collect())
    }

    fn note_losses(&mut self) {
        let count = self.lost.load(Relaxed);
        let gap = Entry {
            time: system::now(),
            user: None,
            address: None,
            protocol: String::new(),
            action: "entries_lost".to_owned(),
            vhost: None,
            name: String::new(),
            detail: format!("{count} entries found the disk full or slow"),
        };
        if count > 0 && self.general.append(&gap).is_ok() {
            self.lost.fetch_sub(count, Relaxed);
        }
    }
}

struct Pair {
    present: PathBuf,
    earlier: PathBuf,
    /// From a write until its sync.
    open: Option<File>,
}

impl Pair {
    fn new(directory: &Path, name: &str) -> Self {
        let path = |ending| directory.join(format!("{name}.{ending}"));
        Self { present: path("jsonl"), earlier: path("1.jsonl"), open: None }
    }

    fn append(&mut self, entry: &Entry) -> io::Result<()> {
        let mut file = self.open.take().map_or_else(|| self.reopen(), Ok)?;
        if file.metadata()?.len() >= FILE_BYTES {
            file.sync_data()?;
            fs::rename(&self.present, &self.earlier)?;
            file = self.reopen()?;
        }
        file.write_all((serde_json::to_string(entry)? + "\n").as_bytes())?;
        self.open = Some(file);
        Ok(())
    }

    /// Ends a line that a crash or a full disk has cut short, so that it spoils no other.
    fn reopen(&self) -> io::Result<File> {
        let mut file =
            OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&self.present)?;
        let mut last = *b"\n";
        if let Some(offset) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, offset)?;
        }
        if last != *b"\n" {
            file.write_all(b"\n")?;
        }
        Ok(file)
    }

    fn close(&mut self) -> io::Result<()> {
        self.open.take().map_or(Ok(()), |file| file.sync_data())
    }

    /// Oldest first.
    fn read(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for path in [&self.earlier, &self.present] {
            let bytes = match fs::read(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                result => result?,
            };
            entries.extend(
                bytes
                    .split(|&byte| byte == b'\n')
                    .filter_map(|line| serde_json::from_slice::<Entry>(line).ok()),
            );
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(time: u64) -> Entry {
        let (user, address, vhost, protocol, action, name) = Default::default();
        Entry { time, user, address, protocol, action, vhost, name, detail: "d".repeat(400) }
    }

    fn times(pair: &Pair) -> Vec<u64> {
        pair.read().unwrap().iter().map(|entry| entry.time).collect()
    }

    #[test]
    fn the_newest_entries_are_kept_in_two_bounded_files() {
        let directory = tempfile::tempdir().unwrap();
        let mut pair = Pair::new(directory.path(), "audit");
        (0..10_000).for_each(|time| pair.append(&entry(time)).unwrap());
        let kept = times(&pair);
        assert!((2_000..4_300).contains(&kept.len()), "{}", kept.len());
        assert!(kept.iter().copied().eq(10_000 - kept.len() as u64..10_000));
    }

    #[test]
    fn a_torn_line_costs_only_itself() {
        let directory = tempfile::tempdir().unwrap();
        let mut pair = Pair::new(directory.path(), "audit");
        (1..=2).for_each(|time| pair.append(&entry(time)).unwrap());
        let file = pair.open.take().unwrap();
        file.set_len(file.metadata().unwrap().len() - 9).unwrap();
        pair.append(&entry(3)).unwrap();
        assert_eq!(times(&pair), [1, 3]);
    }
}
