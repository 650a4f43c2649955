//! From a data directory to a running node's state machines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warren_core::ids::{Incarnation, Millis, NodeId, QueueId};
use warren_core::metadata::Command;
use warren_core::queue::Entry;
use warren_core::roster::NodeInfo;
use warren_storage::job::Job;
use warren_storage::segment::{self, SegmentId};
use warren_storage::stream::{self, FileId};
use warren_storage::{Disk, Result, StorageError, identity, salvage, wal};

use crate::journal::{METADATA, Record, SavedControl, SavedReplica};
use crate::{Control, Effect, LogWriter, Shard, shard_of};

pub struct NodeOptions {
    pub name: String,
    pub address: String,
    pub shards: usize,
    /// The size at which the log rolls over.
    pub wal_bytes: u64,
    /// The room to set aside for when the disk is full.
    pub reserve_bytes: u64,
    /// The [`Command::Initialise`] that gives a new cluster its first user.
    pub initialise: Command,
    /// The source of all randomness, a new node's id included.
    pub seed: u64,
}

pub struct Node {
    pub me: Incarnation,
    pub control: Control,
    pub shards: Vec<Shard>,
    pub writer: LogWriter,
    /// To perform first.
    pub effects: Vec<Effect>,
}

/// A replica's last checkpoint, with what was logged after it.
pub(crate) struct RecoveredReplica {
    pub saved: SavedReplica<'static>,
    /// A classic queue's later entries. A quorum queue's are in `saved.group`.
    pub entries: Vec<Entry>,
}

#[derive(Default)]
struct Recovered {
    control: Option<SavedControl>,
    replicas: BTreeMap<QueueId, RecoveredReplica>,
    /// Groups with records but, so far, no checkpoint: theirs was in a file that has been recycled.
    baseless: BTreeSet<QueueId>,
}

impl Recovered {
    fn add(&mut self, record: Record<'static>, file: &str) -> Result<()> {
        match record {
            Record::Control(saved) => {
                self.baseless.remove(&METADATA);
                self.control = Some(saved);
            }
            Record::Replica(saved) => {
                self.baseless.remove(&saved.queue);
                self.replicas.insert(saved.queue, RecoveredReplica { saved: *saved, entries: Vec::new() });
            }
            Record::Dropped(queue) => {
                self.baseless.remove(&queue);
                self.replicas.remove(&queue);
            }
            Record::Applied { queue, entry } => match self.replicas.get_mut(&queue) {
                Some(replica) => replica.entries.push(entry.into_owned()),
                None => _ = self.baseless.insert(queue),
            },
            Record::Append { group, vote, entries } => {
                let saved = match group {
                    METADATA => self.control.as_mut().map(|control| &mut control.group),
                    queue => self.replicas.get_mut(&queue).and_then(|replica| replica.saved.group.as_mut()),
                };
                match saved {
                    Some(saved) => {
                        saved.append(vote, entries).map_err(|gap| StorageError::damaged(file, gap))?
                    }
                    None => _ = self.baseless.insert(group),
                }
            }
        }
        Ok(())
    }

    /// Checks every segment in use, and returns the others, which a crash left behind.
    fn stray_segments(&self, disk: &dyn Disk) -> Result<Vec<SegmentId>> {
        let mut stray: BTreeSet<SegmentId> = segment::list(disk)?.into_iter().collect();
        for store in self.replicas.values().map(|replica| &replica.saved.store) {
            store.check(disk)?;
            store.segments().for_each(|segment| _ = stray.remove(&segment));
        }
        stray.iter().try_for_each(|segment| segment.refuse_newer(disk))?;
        Ok(stray.into_iter().collect())
    }

    /// The same for streams.
    fn stray_stream_files(&self, disk: &dyn Disk) -> Result<Vec<FileId>> {
        let mut stray: BTreeSet<FileId> = stream::list(disk)?.into_iter().collect();
        for log in self.replicas.values().filter_map(|replica| replica.saved.log.as_ref()) {
            log.check(disk)?;
            log.files().for_each(|file| _ = stray.remove(&file));
        }
        stray.iter().try_for_each(|file| file.refuse_newer(disk))?;
        Ok(stray.into_iter().collect())
    }
}

impl Node {
    /// Reads and checks the log before it writes anything.
    pub fn start(disk: Arc<dyn Disk>, options: NodeOptions, now: Millis) -> Result<Self> {
        let NodeOptions { name, address, shards, wal_bytes, reserve_bytes, initialise, seed } = options;
        let mut random = fastrand::Rng::with_seed(seed);

        if salvage::is_unfinished(&*disk)? {
            return Err(StorageError::UnfinishedSalvage);
        }
        let last_run = identity::read(&*disk)?;
        let mut recovered = Recovered::default();
        let replayed = wal::replay(&*disk, |file, mut batch| {
            while !batch.is_empty() {
                recovered.add(Record::take(&mut batch, file)?, file)?;
            }
            Ok(())
        })?;
        let (stray, stray_streams) =
            (recovered.stray_segments(&*disk)?, recovered.stray_stream_files(&*disk)?);
        if last_run.is_some() && replayed.is_missing() || !recovered.baseless.is_empty() {
            return Err(StorageError::damaged("wal-*", "a log file is missing"));
        }
        if last_run.is_none()
            && (recovered.control.is_some() || !stray.is_empty() || !stray_streams.is_empty())
        {
            return Err(StorageError::damaged(identity::FILE, "it is missing"));
        }

        let me = match last_run {
            Some(last) => Incarnation { boot: last.boot + 1, ..last },
            None => Incarnation { node: NodeId::from_random(random.u64(..)), boot: 1 },
        };
        // On a full disk the identity may need the spare's room. But a new one must not come before its log.
        last_run.map(|_| identity::write(&*disk, me)).transpose()?;
        let wal = replayed.resume_with_reserve(disk.clone(), wal_bytes, reserve_bytes, random.u64(..))?;
        if last_run.is_none() {
            identity::write(&*disk, me)?;
        }

        let info = NodeInfo { id: me.node, name, address };
        let mut control = Control::new(me, info, initialise, shards, recovered.control, random.fork(), now)?;
        let mut effects = control.flush()?;
        let mut replicas: Vec<Vec<RecoveredReplica>> = (0..shards).map(|_| Vec::new()).collect();
        if let Some(view) = control.view() {
            effects.push(Effect::Segment { shard: 0, job: Job::Remove(stray) });
            effects.push(Effect::Segment { shard: 0, job: Job::RemoveStream(stray_streams) });
            for (queue, replica) in recovered.replicas {
                replicas[shard_of(queue, shards)].push(replica);
            }
            effects.extend((0..shards).map(|shard| Effect::Shard(shard, view.input(None))));
        }
        let view = control.view();
        let start_shard = |(index, replicas)| {
            Shard::new(me, (index, shards), disk.clone(), view.clone(), replicas, random.fork(), now)
        };
        let shards: Vec<Shard> = replicas.into_iter().enumerate().map(start_shard).collect::<Result<_>>()?;
        let (writer, checkpoint) = LogWriter::new(wal, shards.len(), wal_bytes);
        effects.extend(checkpoint);
        Ok(Self { me, control, shards, writer, effects })
    }
}
