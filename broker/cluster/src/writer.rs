//! Group commit and rollover of the write-ahead log.

use std::collections::{BTreeMap, VecDeque};

use warren_storage::Result;
use warren_storage::wal::Wal;

use crate::{Append, ControlInput, Effect, Part, ShardInput};

const FIRST_PATIENCE: u32 = 10;
const MAX_PATIENCE: u32 = 3_000;
/// A batch ends with the append that takes it past this size.
const BATCH_SIZE: usize = 8 << 20;

pub struct LogWriter {
    wal: Wal,
    shards: usize,
    file_size: u64,
    phase: Phase,
    /// The appends that the disk has had no room for, oldest first.
    waiting: VecDeque<Append>,
    /// A part has asked for a rollover since the last one.
    is_rollover_wanted: bool,
    /// How often the writer has rested since the last write that was not a checkpoint.
    rests: Option<u32>,
    /// How many rests it takes to compact a log that has outgrown its size.
    patience: u32,
}

enum Phase {
    /// This many parts have yet to rewrite their state into the newest file.
    Checkpointing {
        parts: usize,
    },
    Appending {
        until: u64,
    },
}

impl LogWriter {
    /// A log starts in a new file, so with a checkpoint.
    pub(crate) fn new(wal: Wal, shards: usize, file_size: u64) -> (Self, Vec<Effect>) {
        let mut writer = Self {
            wal,
            shards,
            file_size,
            phase: Phase::Appending { until: 0 },
            waiting: VecDeque::new(),
            is_rollover_wanted: false,
            rests: None,
            patience: FIRST_PATIENCE,
        };
        let effects = writer.begin_checkpoint();
        (writer, effects)
    }

    /// Writes the appends with one sync. Perform the effects, then call [`Self::tidy`].
    ///
    /// Those that find no room are kept, and each later call tries them first.
    pub fn write(&mut self, appends: Vec<Append>) -> Result<Vec<Effect>> {
        self.waiting.extend(appends);
        let (mut effects, mut most) = (Vec::new(), usize::MAX);
        while self.is_waiting() && most > 0 {
            let (mut count, mut size) = (0, 0);
            while let Some(append) = self.waiting.get(count).filter(|_| size < BATCH_SIZE && count < most) {
                (count, size) = (count + 1, size + append.size());
            }
            if size > 0 && !self.wal.make_room(size)? {
                // The spare has room of its own, so the reserve comes second.
                self.end_checkpoint()?;
                effects.extend(self.roll_over()?);
            }
            let written =
                self.wal.append(self.waiting.range(..count).flat_map(|append| append.records.parts()));
            if !had_room(written)? {
                // Fewer may fit.
                most = count / 2;
                continue;
            }
            let appends: Vec<Append> = self.waiting.drain(..count).collect();
            effects.extend(self.note_written(&appends));
        }
        Ok(effects)
    }

    /// Whether some appends have found no room.
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether publishers must pause, until [`Self::restock`] finds room.
    pub fn is_short_of_room(&self) -> bool {
        self.is_waiting() || self.wal.is_short()
    }

    /// Call several times a second, busy or not.
    pub fn restock(&mut self) -> Result<()> {
        self.wal.restock()
    }

    fn note_written(&mut self, appends: &[Append]) -> Vec<Effect> {
        self.is_rollover_wanted |= appends.iter().any(|append| append.wants_rollover);
        if appends.iter().any(|append| !append.ends_checkpoint) {
            self.rests = Some(0);
        }
        if let Phase::Checkpointing { parts } = &mut self.phase {
            *parts -= appends.iter().filter(|append| append.ends_checkpoint).count();
        }
        let marks: BTreeMap<Part, _> = appends.iter().map(|append| (append.part, append.mark)).collect();
        let synced = |(part, mark)| match part {
            Part::Control => Effect::Control(ControlInput::Synced(mark)),
            Part::Shard(shard) => Effect::Shard(shard, ShardInput::Synced(mark)),
        };
        marks.into_iter().map(synced).collect()
    }

    /// Rolls over or recycles files, when it is time.
    pub fn tidy(&mut self) -> Result<Vec<Effect>> {
        self.end_checkpoint()?;
        match self.phase {
            Phase::Appending { until } if self.wal.written() >= until || self.is_rollover_wanted => {
                self.roll_over()
            }
            _ => Ok(Vec::new()),
        }
    }

    fn end_checkpoint(&mut self) -> Result<()> {
        if let Phase::Checkpointing { parts: 0 } = self.phase {
            self.wal.release_older()?;
            // However large checkpoints get, they are never more than half of what is written.
            let checkpoint = self.wal.written();
            self.phase = Phase::Appending { until: self.file_size.max(2 * checkpoint) };
            if !self.wal.is_oversize() {
                self.patience = FIRST_PATIENCE;
            }
        }
        Ok(())
    }

    /// Does nothing during a checkpoint, or if there is no room for a file.
    fn roll_over(&mut self) -> Result<Vec<Effect>> {
        let has_rolled = matches!(self.phase, Phase::Appending { .. }) && had_room(self.wal.roll_over())?;
        Ok(if has_rolled { self.begin_checkpoint() } else { Vec::new() })
    }

    /// Call each time that nothing has come for a moment, and before stopping.
    pub fn rest(&mut self) -> Result<()> {
        self.rests = self.rests.map(|rests| rests.saturating_add(1));
        // A large checkpoint made the file large, and what it held may be gone by now.
        if let Phase::Appending { until } = &mut self.phase
            && self.wal.is_oversize()
            && self.rests.take_if(|rests| *rests >= self.patience).is_some()
        {
            (*until, self.patience) = (0, MAX_PATIENCE.min(2 * self.patience));
        }
        had_room(self.wal.seal()).map(drop)
    }

    fn begin_checkpoint(&mut self) -> Vec<Effect> {
        (self.phase, self.is_rollover_wanted) = (Phase::Checkpointing { parts: self.shards + 1 }, false);
        let shards = (0..self.shards).map(|shard| Effect::Shard(shard, ShardInput::Checkpoint));
        shards.chain([Effect::Control(ControlInput::Checkpoint)]).collect()
    }
}

fn had_room(result: Result<()>) -> Result<bool> {
    match result {
        Err(error) if error.is_no_room() => Ok(false),
        result => result.map(|()| true),
    }
}
