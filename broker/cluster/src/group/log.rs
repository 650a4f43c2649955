//! A group's Raft log in memory, and its form on disk.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{ConfState, Entry, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};
use serde::{Deserialize, Serialize};
use warren_core::ids::ReplicaId;

/// What an entry takes in memory beside its data.
const ENTRY_OVERHEAD: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub index: u64,
    pub term: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub voted_for: u64,
    pub commit: u64,
}

impl From<HardState> for Vote {
    fn from(state: HardState) -> Self {
        Self { term: state.term, voted_for: state.vote, commit: state.commit }
    }
}

/// Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    pub voters: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
}

impl Members {
    pub fn new(
        voters: impl IntoIterator<Item = ReplicaId>,
        learners: impl IntoIterator<Item = ReplicaId>,
    ) -> Self {
        let mut members =
            Self { voters: voters.into_iter().collect(), learners: learners.into_iter().collect() };
        members.voters.sort_unstable();
        members.learners.sort_unstable();
        members
    }

    pub fn all(&self) -> impl Iterator<Item = ReplicaId> {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub(super) fn conf_state(&self) -> ConfState {
        ConfState::from((self.voters.iter().map(|id| id.0), self.learners.iter().map(|id| id.0)))
    }

    pub(super) fn snapshot(&self, at: Position) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (at.index, at.term);
        metadata.set_conf_state(self.conf_state());
        snapshot
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    pub index: u64,
    pub term: u64,
    /// The data is a change of members, not an entry of the state machine.
    pub changes_members: bool,
    #[serde(with = "warren_core::codec::shared")]
    pub data: Bytes,
}

// A change of members travels in the context, so that protobuf never parses what a peer sent.
impl From<Entry> for LogEntry {
    fn from(entry: Entry) -> Self {
        let changes_members = entry.entry_type == EntryType::EntryConfChange;
        let data = if changes_members { entry.context } else { entry.data };
        Self { index: entry.index, term: entry.term, changes_members, data }
    }
}

impl From<LogEntry> for Entry {
    fn from(LogEntry { index, term, changes_members, data }: LogEntry) -> Self {
        match changes_members {
            true => {
                Self { index, term, entry_type: EntryType::EntryConfChange, context: data, ..Self::default() }
            }
            false => Self { index, term, data, ..Self::default() },
        }
    }
}

/// A group in a checkpoint. The state machine saved beside it has applied the log up to `base`.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedGroup {
    pub(super) vote: Vote,
    pub(super) base: Position,
    pub(super) members: Members,
    pub(super) entries: Vec<LogEntry>,
}

#[derive(Debug, thiserror::Error)]
#[error("a group's log has a gap at index {0}")]
pub struct Gap(u64);

impl SavedGroup {
    pub fn append(&mut self, vote: Vote, entries: Vec<LogEntry>) -> Result<(), Gap> {
        for entry in entries {
            let position =
                entry.index.checked_sub(self.base.index + 1).filter(|&at| at <= self.entries.len() as u64);
            self.entries.truncate(position.ok_or(Gap(entry.index))? as usize);
            self.entries.push(entry);
        }
        self.vote = vote;
        match vote.commit.checked_sub(self.base.index) {
            Some(committed) if committed <= self.entries.len() as u64 => Ok(()),
            _ => Err(Gap(vote.commit)),
        }
    }
}

pub(super) struct Log {
    pub vote: Vote,
    /// As of `applied`.
    pub members: Members,
    pub applied: Position,
    /// The last entry that has been dropped.
    base: Position,
    entries: VecDeque<LogEntry>,
    weight: usize,
}

fn weight(entry: &LogEntry) -> usize {
    entry.data.len() + ENTRY_OVERHEAD
}

impl Log {
    pub fn new(SavedGroup { vote, base, members, entries }: SavedGroup) -> Self {
        Self {
            vote,
            members,
            applied: base,
            base,
            weight: entries.iter().map(weight).sum(),
            entries: entries.into(),
        }
    }

    fn unapplied(&self) -> impl Iterator<Item = &LogEntry> {
        self.entries.range((self.applied.index - self.base.index) as usize..)
    }

    pub fn is_applied_but_for(&self, most_weight: usize) -> bool {
        self.unapplied().try_fold(most_weight, |left, entry| left.checked_sub(weight(entry))).is_some()
    }

    pub fn save(&self) -> SavedGroup {
        SavedGroup {
            vote: self.vote,
            base: self.applied,
            members: self.members.clone(),
            entries: self.unapplied().cloned().collect(),
        }
    }

    pub fn append(&mut self, entries: &[LogEntry]) {
        let Some(first) = entries.first() else { return };
        let replaced = self.entries.drain((first.index - self.base.index - 1) as usize..);
        self.weight -= replaced.map(|entry| weight(&entry)).sum::<usize>();
        self.weight += entries.iter().map(weight).sum::<usize>();
        self.entries.extend(entries.iter().cloned());
    }

    /// Drops the entries up to `unneeded`, and more while the log weighs over `budget`, but none past `limit`.
    pub fn trim(&mut self, unneeded: u64, budget: usize, limit: u64) {
        while let Some(entry) = self
            .entries
            .pop_front_if(|it| it.index <= limit && (it.index <= unneeded || self.weight > budget))
        {
            self.weight -= weight(&entry);
            self.base = Position { index: entry.index, term: entry.term };
        }
    }

    pub fn shrink(&mut self) {
        self.entries.shrink_to_fit();
    }

    fn last(&self) -> u64 {
        self.base.index + self.entries.len() as u64
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let Vote { term, voted_for: vote, commit } = self.vote;
        Ok(RaftState::new(
            HardState { term, vote, commit, ..HardState::default() },
            self.members.conf_state(),
        ))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.base.index {
            return Err(StorageError::Compacted.into());
        }
        if high > self.last() + 1 {
            return Err(StorageError::Unavailable.into());
        }
        let (max, mut size) = (max.into().unwrap_or(u64::MAX), 0);
        let fits = |entry: &&LogEntry| {
            size += weight(entry) as u64;
            entry.index == low || size <= max
        };
        let position = |index: u64| (index - self.base.index - 1) as usize;
        Ok(self
            .entries
            .range(position(low)..position(high))
            .take_while(fits)
            .cloned()
            .map(Entry::from)
            .collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.index) {
            None => Err(StorageError::Compacted.into()),
            Some(0) => Ok(self.base.term),
            Some(after) => Ok(self.entries.get(after as usize - 1).ok_or(StorageError::Unavailable)?.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(self.members.snapshot(self.applied))
    }
}
