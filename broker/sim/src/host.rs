//! One machine: a disk and a clock that outlive crashes, and a process whose threads are inboxes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use warren_cluster::contacts::{Alarms, STALL, Vitals};
use warren_cluster::{
    Append, ControlInput, Effect, Node, NodeOptions, ReplicaView, Shard, ShardInput, Status,
};
use warren_core::access::PasswordHash;
use warren_core::ids::{Millis, NodeId, QueueId};
use warren_core::metadata::{Command, Metadata};
use warren_storage::job::Job;
use warren_storage::{MemoryDisk, Result};

use crate::client::Client;

/// From this pressure on, the memory alarm is on.
const MEMORY_ALARM: u8 = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thread {
    Control,
    Shard(usize),
    Log,
    Segments,
}

#[derive(Default)]
pub struct Host {
    pub disk: MemoryDisk,
    /// Known once it has started.
    pub id: Option<NodeId>,
    /// Those of the disks that it has lost.
    pub former_ids: Vec<NodeId>,
    pub process: Option<Process>,
    /// How far its clock is ahead.
    pub skew: i64,
    /// Its supervisor starts no process before this.
    pub down_until: Millis,
    pub disk_stalled_until: Millis,
    /// A write may take up to this much longer than usual.
    pub disk_delay: Millis,
    /// With less free than this, the disk alarm is on.
    pub disk_reserve: u64,
    /// When the disk fails, the power goes with it.
    pub is_losing_power: bool,
    /// How often, in a hundred, a shard is refused the memory for a delivery.
    pub memory_pressure: Arc<AtomicU8>,
}

pub struct Process {
    pub node: Node,
    pub metadata: Arc<Metadata>,
    pub status: Arc<Status>,
    pub client: Client,
    /// How many of its changes to the topology have been made.
    pub changes_made: usize,
    pub control_inbox: Vec<ControlInput>,
    pub shard_inboxes: Vec<Vec<ShardInput>>,
    pub appends: Vec<Append>,
    pub jobs: VecDeque<(usize, Job)>,
    pub frozen_until: Millis,
    /// Its first shard waits for a read until then.
    pub shard_stalled_until: Millis,
    /// It has been told to stop, and does so by then.
    pub closing_until: Option<Millis>,
    /// As in the server, the ticks that a thread misses are skipped.
    pub ticks_due: BTreeSet<Thread>,
    /// The threads that the watchdog sees stuck in one batch, and since when.
    busy_since: BTreeMap<Thread, Millis>,
}

impl Process {
    pub fn replicas(&self) -> impl Iterator<Item = ReplicaView<'_>> {
        self.node.shards.iter().flat_map(Shard::replicas)
    }

    pub fn replica(&self, queue: QueueId) -> Option<ReplicaView<'_>> {
        self.replicas().find(|replica| replica.queue == queue)
    }

    pub fn leads(&self, queue: QueueId) -> bool {
        self.node.shards.iter().any(|shard| !shard.reports(Some(queue)).is_empty())
    }

    pub fn is_stalled(&self, now: Millis) -> bool {
        self.busy_since.values().any(|since| now - since > STALL)
    }

    pub fn has_finished_closing(&self, now: Millis) -> bool {
        let Node { control, shards, .. } = &self.node;
        self.closing_until.is_some_and(|deadline| {
            now >= deadline || !control.can_hand_over() && !shards.iter().any(Shard::has_unfinished_work)
        })
    }
}

impl Host {
    fn clock(&self, now: Millis) -> Millis {
        now.saturating_add_signed(self.skew)
    }

    /// Returns the effects to perform first.
    pub fn start(
        &mut self,
        name: String,
        client: Client,
        now: Millis,
        random: &mut fastrand::Rng,
    ) -> Result<Vec<Effect>> {
        let password_hash = PasswordHash::new(b"guest", [0; 4]);
        // Small, so that rollovers, segments and snapshots happen all the time.
        let wal_bytes = random.u64(16..64) << 10;
        let options = NodeOptions {
            address: format!("{name}:25672"),
            name,
            shards: random.usize(1..=2),
            wal_bytes,
            reserve_bytes: 4 * wal_bytes,
            initialise: Command::Initialise { user: "guest".to_owned(), password_hash, loopback_only: true },
            seed: random.u64(..),
        };
        let mut node = Node::start(Arc::new(self.disk.clone()), options, self.clock(now))?;
        for shard in &mut node.shards {
            let (pressure, mut random) = (self.memory_pressure.clone(), random.fork());
            shard.pace_deliveries(Box::new(move |_| random.u8(..100) >= pressure.load(Ordering::Relaxed)));
        }
        let effects = std::mem::take(&mut node.effects);
        self.id = Some(node.me.node);
        self.process = Some(Process {
            metadata: Arc::default(),
            status: node.control.status().clone(),
            client,
            changes_made: 0,
            control_inbox: Vec::new(),
            shard_inboxes: node.shards.iter().map(|_| Vec::new()).collect(),
            appends: Vec::new(),
            jobs: VecDeque::new(),
            frozen_until: 0,
            shard_stalled_until: 0,
            closing_until: None,
            ticks_due: BTreeSet::new(),
            busy_since: BTreeMap::new(),
            node,
        });
        Ok(effects)
    }

    /// Whether the thread cannot run yet.
    pub fn holds_up(&mut self, thread: Thread, now: Millis) -> bool {
        let Some(process) = &mut self.process else { return false };
        let is_stalled = match thread {
            Thread::Log | Thread::Segments => now < self.disk_stalled_until,
            Thread::Shard(0) => now < process.shard_stalled_until,
            Thread::Shard(_) | Thread::Control => false,
        };
        let has_work = thread != Thread::Log || !process.appends.is_empty();
        if is_stalled && has_work && thread != Thread::Segments {
            process.busy_since.entry(thread).or_insert(now);
        }
        is_stalled || now < process.frozen_until
    }

    /// Lets one thread handle all that waits for it.
    pub fn run(&mut self, thread: Thread, now: Millis) -> Result<Vec<Effect>> {
        let clock = self.clock(now);
        let Some(process) = &mut self.process else { return Ok(Vec::new()) };
        let was_busy_since = process.busy_since.remove(&thread);
        let (is_tick_due, stalled) = (process.ticks_due.remove(&thread), process.is_stalled(now));
        let Process { node, control_inbox, shard_inboxes, appends, jobs, busy_since, .. } = process;
        match thread {
            Thread::Control => {
                control_inbox.drain(..).try_for_each(|input| node.control.handle(input, clock))?;
                if is_tick_due {
                    let alarms = Alarms {
                        memory: self.memory_pressure.load(Ordering::Relaxed) >= MEMORY_ALARM,
                        disk: node.writer.is_short_of_room() || self.disk.free() < self.disk_reserve,
                    };
                    node.control.handle(ControlInput::Tick(Vitals { stalled, alarms }), clock)?;
                }
                node.control.flush()
            }
            Thread::Shard(index) => {
                let Some(shard) = node.shards.get_mut(index) else { return Ok(Vec::new()) };
                let tick = is_tick_due.then_some(ShardInput::Tick);
                shard_inboxes[index]
                    .drain(..)
                    .chain(tick)
                    .try_for_each(|input| shard.handle(input, clock))?;
                shard.flush(clock)
            }
            Thread::Log => {
                let is_idle = appends.is_empty();
                let mut effects = node.writer.write(std::mem::take(appends))?;
                effects.extend(node.writer.tidy()?);
                if is_tick_due {
                    node.writer.restock()?;
                }
                if node.writer.is_waiting() {
                    busy_since.insert(thread, was_busy_since.unwrap_or(now));
                }
                if is_idle {
                    node.writer.rest()?;
                }
                Ok(effects)
            }
            Thread::Segments => {
                let mut effects = Vec::new();
                for (shard, job) in jobs.drain(..) {
                    effects.extend(
                        job.run(&self.disk)?
                            .map(|written| Effect::Shard(shard, ShardInput::Spilled(written))),
                    );
                }
                Ok(effects)
            }
        }
    }
}
