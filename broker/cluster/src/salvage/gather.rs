//! Sorting the records that damage has left: for each group, its last checkpoint with what soundly
//! follows it, and what comes only after a loss.

use std::collections::BTreeMap;

use bytes::Bytes;
use warren_core::codec;
use warren_core::ids::QueueId;
use warren_core::queue::Entry;
use warren_storage::wal::{self, Found};
use warren_storage::{Disk, Result, StorageError};

use crate::group::{LogEntry, Position, SavedGroup, Vote};
use crate::journal::{METADATA, Record, SavedControl, SavedReplica};

/// One group's records.
pub(super) struct Trail<T> {
    pub saved: Option<T>,
    /// A classic queue's entries that follow `saved` with nothing missing. A group's are in `saved`.
    pub sound: Vec<Entry>,
    /// A classic queue's other entries.
    pub later: Vec<Entry>,
    /// A group's other entries, by index.
    later_log: BTreeMap<u64, LogEntry>,
    later_term: u64,
    /// How many of the log's losses are known to have spared this group.
    spared: usize,
    /// The messages that the losses since then seem to hold.
    pub glimpsed: u64,
}

impl<T> Default for Trail<T> {
    fn default() -> Self {
        let (sound, later, later_log) = Default::default();
        Self { saved: None, sound, later, later_log, later_term: 0, spared: 0, glimpsed: 0 }
    }
}

impl<T> Trail<T> {
    fn from_checkpoint(saved: T, losses: usize) -> Self {
        Self { saved: Some(saved), spared: losses, ..Self::default() }
    }

    /// Whether records may be missing, in a log with this many losses.
    pub fn is_broken(&self, losses: usize) -> bool {
        self.saved.is_none() || self.spared < losses || !self.later_log.is_empty()
    }

    pub fn later_commands(&self) -> impl Iterator<Item = &Bytes> {
        self.later_log.values().filter_map(LogEntry::command)
    }

    pub fn later_changes_members(&self) -> bool {
        self.later_log.values().any(|entry| entry.changes_members)
    }

    /// No lower than any index and term that the records show.
    pub fn reach(&self, saved: Option<&SavedGroup>) -> Position {
        let saved = saved.map(SavedGroup::reach).unwrap_or_default();
        let index = self.later_log.keys().next_back().map_or(saved.index, |&last| last.max(saved.index));
        Position { index, term: saved.term.max(self.later_term) }
    }

    /// Raft's entries are numbered, so one that follows on shows that none was lost.
    fn append(
        &mut self,
        group: impl FnOnce(&mut T) -> Option<&mut SavedGroup>,
        (vote, entries): (Vote, Vec<LogEntry>),
        losses: usize,
    ) {
        let group = self.saved.as_mut().and_then(group);
        match group.filter(|it| self.later_log.is_empty() && it.is_continued_by(vote, &entries)) {
            Some(group) => {
                let has_entries = !entries.is_empty();
                if group.append(vote, entries).is_ok() && has_entries {
                    (self.spared, self.glimpsed) = (losses, 0);
                }
            }
            None => {
                self.later_term = self.later_term.max(vote.term);
                self.later_log.extend(entries.into_iter().map(|entry| (entry.index, entry)));
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Gathered {
    pub control: Trail<SavedControl>,
    pub replicas: BTreeMap<QueueId, Trail<SavedReplica<'static>>>,
    /// The places in the log where records may be missing.
    pub losses: usize,
    /// The messages that losses seem to hold for queues that no sound record had named by then.
    glimpsed_early: BTreeMap<QueueId, u64>,
}

impl Gathered {
    /// Also returns the damage to the log's files.
    pub fn read(disk: &dyn Disk) -> Result<(Self, Vec<StorageError>)> {
        let mut gathered = Self::default();
        let mut damage = wal::scan(disk, |found| {
            match found {
                Found::Batch { file, mut payload } => {
                    while !payload.is_empty() {
                        gathered.add(Record::take(&mut payload, file)?);
                    }
                }
                Found::Loss { remains } => gathered.note_loss(remains),
            }
            Ok(())
        })?;
        for (queue, trail) in gathered.replicas.iter_mut().filter(|(_, it)| it.saved.is_none()) {
            trail.glimpsed += gathered.glimpsed_early.get(queue).unwrap_or(&0);
        }
        let control = &gathered.control;
        let is_cut_off = control.is_broken(0) && !control.later_log.is_empty()
            || gathered.replicas.values().any(|it| it.is_broken(0));
        if gathered.losses == 0 && is_cut_off {
            damage.push(StorageError::damaged("wal-*", "a log file is missing"));
            gathered.losses = 1;
        }
        Ok((gathered, damage))
    }

    fn add(&mut self, record: Record<'static>) {
        let losses = self.losses;
        match record {
            Record::Control(saved) => self.control = Trail::from_checkpoint(saved, losses),
            Record::Replica(saved) => {
                _ = self.replicas.insert(saved.queue, Trail::from_checkpoint(*saved, losses))
            }
            Record::Dropped(queue) => _ = self.replicas.remove(&queue),
            Record::Applied { queue, entry } => {
                let trail = self.replicas.entry(queue).or_default();
                if trail.is_broken(losses) { &mut trail.later } else { &mut trail.sound }
                    .push(entry.into_owned());
            }
            Record::Append { group: METADATA, vote, entries } => {
                self.control.append(|saved| Some(&mut saved.group), (vote, entries), losses)
            }
            Record::Append { group, vote, entries } => self.replicas.entry(group).or_default().append(
                |it| it.group.as_mut(),
                (vote, entries),
                losses,
            ),
        }
    }

    /// Bytes that fail their checksum serve only to tell the operator where to look.
    fn note_loss(&mut self, mut remains: &[u8]) {
        self.losses += 1;
        let published = |entry: &Entry| entry.messages().count() as u64 + entry.appended();
        while !remains.is_empty() {
            let before = remains.len();
            let record = match Record::take(&mut remains, "") {
                Ok(record) => record,
                Err(_) if remains.len() + size_of::<u32>() < before => continue,
                Err(_) => break,
            };
            let count = match &record {
                Record::Applied { entry, .. } => published(entry),
                Record::Append { entries, .. } => {
                    let commands = entries.iter().filter_map(LogEntry::command);
                    commands.filter_map(|it| codec::decode(it).ok()).map(|entry| published(&entry)).sum()
                }
                _ => 0,
            };
            *match self.replicas.get_mut(&record.group()) {
                Some(trail) => &mut trail.glimpsed,
                None => self.glimpsed_early.entry(record.group()).or_default(),
            } += count;
        }
    }
}
