//! The records in the write-ahead log, and one writer's buffer of them.
//!
//! A checkpoint record replaces everything logged earlier for its group. At each rollover every group
//! writes one into the new file, and then the older files can go.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use warren_core::codec::{self, DecodeError, Rope};
use warren_core::ids::{QueueId, ReplicaId};
use warren_core::queue::{Entry, Queue};
use warren_storage::store::SavedStore;
use warren_storage::stream::SavedLog;
use warren_storage::{Result, StorageError};

use crate::founding::Charter;
use crate::group::{LogEntry, SavedGroup, Vote};
use crate::{Append, Effect, Part};

/// The metadata group's key. No queue has this id.
pub const METADATA: QueueId = QueueId(0);

#[derive(Serialize, Deserialize)]
pub enum Record<'a> {
    Control(SavedControl),
    Replica(Box<SavedReplica<'a>>),
    /// Raft entries, which replace any at the same and later indexes.
    Append {
        group: QueueId,
        vote: Vote,
        entries: Vec<LogEntry>,
    },
    /// An entry of a classic queue.
    Applied {
        queue: QueueId,
        entry: Cow<'a, Entry>,
    },
    Dropped(QueueId),
}

#[derive(Serialize, Deserialize)]
pub struct SavedControl {
    pub charter: Charter,
    pub removed: bool,
    pub group: SavedGroup,
    pub state: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct SavedReplica<'a> {
    pub queue: QueueId,
    pub id: ReplicaId,
    pub state: Cow<'a, Queue>,
    pub store: SavedStore,
    /// A classic queue has none.
    pub group: Option<SavedGroup>,
    /// Only a stream has one.
    #[serde(default)]
    pub log: Option<SavedLog>,
}

impl Record<'_> {
    pub fn group(&self) -> QueueId {
        match self {
            Self::Control(_) => METADATA,
            Self::Replica(saved) => saved.queue,
            Self::Append { group: queue, .. } | Self::Applied { queue, .. } | Self::Dropped(queue) => *queue,
        }
    }

    /// Takes the next record off a batch of the log file named `file`.
    pub fn take(batch: &mut &[u8], file: &str) -> Result<Record<'static>> {
        let bytes = batch.try_get_u32_le().ok().and_then(|length| batch.split_off(..length as usize));
        let bytes = bytes.ok_or_else(|| StorageError::damaged(file, "a record runs past its batch"))?;
        codec::decode(bytes).map_err(|error| StorageError::unknown(file, error))
    }
}

/// For what was decoded from a record, by when its file is no longer known.
pub(crate) fn unknown(error: DecodeError) -> StorageError {
    StorageError::unknown("wal-*", error)
}

/// Numbers one writer's appends, from 1.
pub type Mark = u64;

pub(crate) struct Journal {
    part: Part,
    records: Rope,
    /// The mark that `records` will get.
    open: Mark,
    synced: Mark,
    ends_checkpoint: bool,
    wants_rollover: bool,
    is_awaited: bool,
    /// The groups that have written since the last sync.
    waiting: VecDeque<(Mark, QueueId)>,
}

impl Journal {
    pub fn new(part: Part) -> Self {
        Self {
            part,
            records: Rope::default(),
            open: 1,
            synced: 0,
            ends_checkpoint: false,
            wants_rollover: false,
            is_awaited: false,
            waiting: VecDeque::new(),
        }
    }

    /// The record is on disk once the returned mark [`Self::is_synced`].
    pub fn write(&mut self, record: &Record<'_>) -> Mark {
        self.write_unawaited(record);
        self.is_awaited = true;
        let waiter = (self.open, record.group());
        if self.waiting.back() != Some(&waiter) {
            self.waiting.push_back(waiter);
        }
        self.open
    }

    /// The record is on disk no later than any that follows it, and otherwise in a moment.
    pub fn write_unawaited(&mut self, record: &Record<'_>) {
        self.records.push(record, |parts| (parts.map(<[u8]>::len).sum::<usize>() as u32).to_le_bytes());
    }

    /// The checkpoint is on disk once the returned mark [`Self::is_synced`].
    pub fn end_checkpoint(&mut self) -> Mark {
        self.ends_checkpoint = true;
        self.open
    }

    pub fn ask_for_rollover(&mut self) {
        self.wants_rollover = true;
    }

    pub fn is_synced(&self, mark: Mark) -> bool {
        mark <= self.synced
    }

    /// The groups that wait for a sync, some more than once.
    pub fn waiting(&self) -> impl Iterator<Item = QueueId> {
        self.waiting.iter().map(|&(_, group)| group)
    }

    /// Returns the groups that were waiting for this.
    pub fn set_synced(&mut self, mark: Mark) -> impl Iterator<Item = QueueId> {
        self.synced = mark;
        self.waiting
            .drain(..self.waiting.partition_point(|&(awaited, _)| awaited <= mark))
            .map(|(_, group)| group)
    }

    /// Puts the append ahead of `effects`. Whatever those cause on this node is then logged after
    /// it, and so is never on disk without it.
    pub fn lead(&mut self, mut effects: Vec<Effect>) -> Vec<Effect> {
        if !self.records.is_empty() || self.ends_checkpoint || self.wants_rollover {
            let append = Append {
                part: self.part,
                mark: self.open,
                records: std::mem::take(&mut self.records),
                ends_checkpoint: std::mem::take(&mut self.ends_checkpoint),
                wants_rollover: std::mem::take(&mut self.wants_rollover),
                is_awaited: std::mem::take(&mut self.is_awaited),
            };
            self.open += 1;
            effects.insert(0, Effect::Append(append));
        }
        effects
    }
}
