//! Making one replica whole again.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use warren_core::codec;
use warren_core::ids::{QueueId, ReplicaId};
use warren_core::message::Message;
use warren_core::metadata::QueueRecord;
use warren_core::queue::{Entry, LiveSet, Queue, QueueKind, Standing};
use warren_storage::job::Job;
use warren_storage::salvage::damage_in;
use warren_storage::segment::{SegmentId, Stored};
use warren_storage::store::{SavedStore, Store};
use warren_storage::stream::{FileId, Log, LogId, Rewrite, SavedLog};
use warren_storage::{Disk, Result, StorageError};

use super::copies::Copies;
use super::gather::Trail;
use super::output::Output;
use super::report::Fate;
use crate::group::{Group, Position};
use crate::journal::{Record, SavedReplica};

/// All that the directory has of one queue.
#[derive(Default)]
pub(super) struct Remains {
    pub trail: Trail<SavedReplica<'static>>,
    /// Records of it may be missing from the log.
    pub is_broken: bool,
    /// Some file that its checkpoint lists is damaged.
    pub has_bad_files: bool,
    /// Oldest first, and whether the checkpoint lists them or not.
    pub segments: Vec<SegmentId>,
    pub stream_files: Vec<FileId>,
}

fn decode(entry: &[u8]) -> Result<Entry> {
    codec::decode(entry).map_err(crate::journal::unknown)
}

fn fingerprint(message: &Message) -> u64 {
    let mut hasher = DefaultHasher::new();
    message.as_bytes().hash(&mut hasher);
    hasher.finish()
}

impl Remains {
    /// Reads every file that the checkpoint lists.
    pub fn verify(&mut self, disk: &Arc<dyn Disk>) -> Result<Vec<StorageError>> {
        let Some(saved) = &self.trail.saved else { return Ok(Vec::new()) };
        let damage = match &saved.log {
            Some(log) => Log::new(disk.clone(), log.clone()).verify()?,
            None => saved.store.verify(&**disk)?,
        };
        self.has_bad_files = !damage.is_empty();
        Ok(damage)
    }

    pub fn is_harmed(&self) -> bool {
        self.is_broken || self.has_bad_files
    }

    /// For a queue that the metadata has lost.
    pub fn apparent_kind(&self) -> Result<QueueKind> {
        let (saved, mut has_appends) = (self.trail.saved.as_ref(), false);
        for command in self.trail.later_commands() {
            has_appends |= decode(command)?.appended() > 0;
        }
        Ok(if has_appends || !self.stream_files.is_empty() || saved.is_some_and(|it| it.log.is_some()) {
            QueueKind::Stream
        } else if saved.map_or(self.trail.later_commands().next().is_some(), |it| it.group.is_some()) {
            QueueKind::Quorum
        } else {
            QueueKind::Classic
        })
    }

    /// Logs the replica exactly as it was.
    pub fn keep(&mut self, queue: QueueId, output: &mut Output) -> Result<()> {
        let Some(saved) = self.trail.saved.take() else { return Ok(()) };
        let record = Record::Replica(Box::new(saved));
        output.log(&record)?;
        if let Record::Replica(saved) = record {
            self.trail.saved = Some(*saved);
        }
        let mut entries = self.trail.sound.iter().map(Cow::Borrowed);
        entries.try_for_each(|entry| output.log(&Record::Applied { queue, entry }))
    }

    /// Logs a new replica of the queue `record`, which has all that is left and is the queue's only one.
    pub fn restore(
        self,
        (was, record, id): (QueueId, &QueueRecord, ReplicaId),
        disk: &Arc<dyn Disk>,
        output: &mut Output,
    ) -> Result<Fate> {
        let Self { mut trail, is_broken, has_bad_files, segments, stream_files } = self;
        let is_stream = record.kind == QueueKind::Stream;
        // Files are named after their queue.
        let must_copy = has_bad_files || was != record.id || is_stream && trail.saved.is_none();
        let saved = trail.saved.take().unwrap_or_else(|| SavedReplica {
            queue: was,
            id,
            state: Cow::Owned(Queue::with_settings(record.settings().clone())),
            store: SavedStore::default(),
            group: None,
            log: None,
        });
        let reach = trail.reach(saved.group.as_ref());
        let mut entries = std::mem::take(&mut trail.sound);
        for command in saved.group.iter().flat_map(|group| group.commands()) {
            entries.push(decode(command)?);
        }
        let mut later = std::mem::take(&mut trail.later);
        for command in trail.later_commands() {
            later.push(decode(command)?);
        }

        let listed: BTreeSet<SegmentId> = saved.store.segments().collect();
        let store = Store::new(disk.clone(), saved.store).wary();
        let mut work = Work {
            queue: record.id,
            state: saved.state.into_owned(),
            store,
            fate: Fate::of(record),
            disk,
            output,
        };
        work.fate.log_loss = is_broken.then_some(trail.glimpsed);
        let epoch = (work.state.epoch() + 1).max(u64::from(record.placement.rescued) << 32);
        let log = if is_stream {
            let new_id = LogId { queue: record.id, generation: id.generation() };
            let old_id = stream_files.last().map_or(new_id, |file| file.log);
            let log = Log::new(disk.clone(), saved.log.unwrap_or(SavedLog::empty(old_id)));
            let files: Vec<FileId> = stream_files.into_iter().filter(|file| file.log == log.id()).collect();
            Some(work.restore_stream(log, &files, (&entries, &later), must_copy.then_some(new_id))?)
        } else {
            let unapplied = work.replay(entries)?;
            let later: Vec<Entry> = unapplied.into_iter().chain(later).collect();
            let given_out: LiveSet = work.state.ids_since(&Queue::default()).into_iter().collect();
            work.interrupt(epoch);
            let unlisted: Vec<SegmentId> = segments.into_iter().filter(|it| !listed.contains(it)).collect();
            // The next start would delete them.
            if is_broken || must_copy {
                work.output.replaced.extend(unlisted.iter().map(SegmentId::to_string));
            }
            if must_copy {
                work.output.replaced.extend(listed.iter().map(SegmentId::to_string));
                work.copy_messages(&unlisted)?;
            }
            if is_broken {
                work.take_strays(&unlisted, &given_out, &later)?;
            }
            for entry in &later {
                work.fate.unrestored += work.state.apply_after_loss(entry, &mut work.store)?;
                work.output.limit_memory(work.queue, &mut work.store)?;
            }
            work.fate.may_repeat = !later.is_empty();
            None
        };
        work.interrupt(epoch.max(work.state.epoch() + 1));

        let Work { state, store, mut fate, output, .. } = work;
        let stats = state.stats();
        fate.saved = stats.ready + stats.delayed + stats.held - if is_stream { fate.lost_count() } else { 0 };
        let at = Position { index: reach.index + 1, term: reach.term.max(state.epoch()) + 1 };
        let alone = || Group::alone(record.id, id, at, fastrand::Rng::with_seed(0)).map(|group| group.save());
        output.log(&Record::Replica(Box::new(SavedReplica {
            queue: record.id,
            id,
            state: Cow::Owned(state),
            store: store.save(),
            group: record.kind.is_replicated().then(alone).transpose()?,
            log,
        })))?;
        Ok(fate)
    }
}

struct Work<'a> {
    queue: QueueId,
    state: Queue,
    store: Store,
    fate: Fate,
    disk: &'a Arc<dyn Disk>,
    output: &'a mut Output,
}

impl Work<'_> {
    fn interrupt(&mut self, epoch: u64) {
        self.state.interrupt(epoch, &mut self.store);
    }

    /// Applies the entries up to the first that needs a damaged index, and returns the rest.
    fn replay(&mut self, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let (state, store) = (self.state.clone(), self.store.freeze());
        for (position, entry) in entries.iter().enumerate() {
            if damage_in(self.state.apply(entry, &mut self.store))?.is_err() {
                // A failed entry leaves the state undefined.
                (self.state, self.store) = (state, store);
                entries[..position].iter().try_for_each(|entry| self.state.apply(entry, &mut self.store))?;
                return Ok(entries.split_off(position));
            }
        }
        Ok(Vec::new())
    }

    /// Moves every message that can be read into new segments.
    fn copy_messages(&mut self, unlisted: &[SegmentId]) -> Result<()> {
        let mut copies = Copies::in_segments(unlisted, &**self.disk)?;
        let empty = self.state.emptied();
        let old = std::mem::replace(&mut self.state, empty);
        let mut store =
            std::mem::replace(&mut self.store, Store::new(self.disk.clone(), SavedStore::default()));
        for (position, standing) in (1..).zip(old.standings()) {
            match damage_in(store.read(standing.id))? {
                Ok(stored) => self.put(standing, stored)?,
                Err(_) => match copies.take(standing.id)? {
                    Some(stored) => self.put(standing, stored)?,
                    None => self.fate.note_lost(position..position + 1),
                },
            }
        }
        Ok(())
    }

    fn put(&mut self, standing: Standing, Stored { facts, message, .. }: Stored) -> Result<()> {
        self.state.put_again(standing, facts, message, &mut self.store);
        self.output.limit_memory(self.queue, &mut self.store)
    }

    /// Segments that no surviving checkpoint lists may hold what the log has lost.
    ///
    /// They also hold what `later` publishes, under ids that are no longer known, so those messages are
    /// told by their bytes. Where several have the same bytes, a repeat is better than a loss.
    fn take_strays(&mut self, strays: &[SegmentId], given_out: &LiveSet, later: &[Entry]) -> Result<()> {
        let (mut to_come, mut seen) = (BTreeMap::<u64, u32>::new(), BTreeSet::new());
        for message in later.iter().flat_map(Entry::messages) {
            *to_come.entry(fingerprint(&message)).or_default() += 1;
        }
        to_come.retain(|_, count| *count == 1);
        for segment in strays {
            let disk = self.disk.clone();
            let damage = segment.scan(&*disk, |stored| {
                let is_new = given_out.within(stored.id..stored.id.saturating_add(1)).next().is_none()
                    && seen.insert(stored.id)
                    && to_come.remove(&fingerprint(&stored.message)).is_none();
                Standing::of_stray(stored.id).filter(|_| is_new).map_or(Ok(()), |standing| {
                    self.fate.regained += 1;
                    self.put(standing, stored)
                })
            })?;
            self.fate.stray_damage.extend(damage.map(|it| it.to_string()));
        }
        Ok(())
    }

    fn restore_stream(
        &mut self,
        mut log: Log,
        files: &[FileId],
        (entries, later): (&[Entry], &[Entry]),
        copy: Option<LogId>,
    ) -> Result<SavedLog> {
        for entry in entries {
            self.state.apply(entry, &mut self.store)?;
            log.trim(self.state.stream_bounds().first);
            if !self.state.take_appended().into_iter().all(|placed| log.append(placed)) {
                return Err(StorageError::damaged("wal-*", format!("stream {} has a gap", self.queue.0)));
            }
        }
        self.interrupt(self.state.epoch());
        let mut unplaced = Vec::new();
        for entry in later {
            self.state.apply_after_loss(entry, &mut self.store)?;
            unplaced.extend(self.state.take_appended().into_iter().map(|placed| placed.record));
        }
        if copy.is_some() {
            self.output.replaced.extend(files.iter().flat_map(|file| file.names()));
        }
        let write = &mut |job: Job| self.output.write(&job);
        let mended = log.mend(files, unplaced, copy.map(|id| Rewrite { id, write }))?;
        self.state.set_extent(mended.log.extent());
        (self.fate.lost, self.fate.regained) = (mended.lost, mended.regained);
        self.fate.renumbered_from = mended.renumbered_from;
        Ok(mended.log.save())
    }
}
