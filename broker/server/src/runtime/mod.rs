//! Runs the node's state machines on threads of their own, and performs their effects.
//!
//! The threads' inboxes have no bound, so that no thread ever blocks on another. What is in
//! them is bounded at its source: by publishers' and consumers' credit, and by Raft's window.

mod inbox;
mod logs;
mod shard_host;
mod shortage;
mod threads;

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{oneshot, watch};
use warren_cluster::client::{Event, Request};
use warren_cluster::wire::PeerMessage;
use warren_cluster::{
    Append, ChangeError, Control, ControlInput, Effect, Node, Shard, ShardInput, Status, shard_of,
};
use warren_core::ids::{ClientId, Incarnation, QueueId};
use warren_core::metadata::{Command, Metadata, Outcome};
use warren_storage::Disk;
use warren_storage::job::Job;

use crate::alarms::{Monitor, Thresholds};
use crate::budget::Share;
use crate::config::Config;
use crate::memory::Memory;
use crate::peers::{Haste, Peers};
use inbox::Inbox;
pub use logs::Logs;
use shard_host::ShardHost;
use shortage::Shortage;
use threads::Watchdog;

const SYNC_BUCKETS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];

/// With the events comes the memory of their deliveries.
pub type EventSender = tokio::sync::mpsc::UnboundedSender<(Vec<Event>, Share)>;
type Inspection<T> = Box<dyn FnOnce(&T) + Send>;

pub enum ControlWork {
    Input(ControlInput),
    Change(Command, oneshot::Sender<Result<Outcome, ChangeError>>),
    Inspect(Inspection<Control>),
    CheckAlarms,
}

pub enum ShardWork {
    Input(ShardInput),
    Requests {
        client: ClientId,
        events: EventSender,
        requests: Vec<Request>,
    },
    Forget(ClientId),
    /// With its memory, which counts until the effects have been performed.
    Peer(ShardInput, [Share; 2]),
    Inspect(Inspection<Shard>),
}

enum LogWork {
    Append(Append),
    /// Answered when all that came before is on disk and sealed.
    Rest(oneshot::Sender<()>),
}

pub fn stop(error: &warren_storage::StorageError) -> ! {
    let error = crate::salvage::explain(error);
    // Standard error may be a file on the disk that has failed.
    _ = writeln!(std::io::stderr(), "warren: stopping, with the data directory left as it is: {error}");
    std::process::exit(1)
}

/// The way to every thread of the node.
pub struct Runtime {
    pub me: Incarnation,
    pub peers: Peers,
    pub thresholds: Thresholds,
    pub memory: Arc<Memory>,
    /// The same as `metadata_changes` holds, readable without a lock.
    pub metadata: ArcSwap<Metadata>,
    pub metadata_changes: watch::Sender<Arc<Metadata>>,
    pub status: watch::Sender<Arc<Status>>,
    pub logs: Logs,
    pub snapshots_installed: AtomicU64,
    /// How long each group commit took to write and sync.
    pub sync_seconds: Histogram,
    control: Inbox<ControlWork>,
    shards: Vec<ShardHost>,
    log: Inbox<LogWork>,
    segments: Inbox<(usize, Job)>,
    watchdog: Watchdog,
    shortage: Shortage,
}

impl Runtime {
    /// Call inside tokio. The threads run until the process ends.
    pub fn start(node: Node, disk: Arc<dyn Disk>, config: &Config) -> std::io::Result<Arc<Self>> {
        let Node { me, control, shards, writer, effects } = node;
        let thresholds = Thresholds::of(config);
        let (largest, shared_window) = (config.max_message_bytes, config.shared_window_bytes);
        let memory = Arc::new(Memory::new(thresholds.memory, largest, shared_window, &config.data_dir));
        let runtime = Arc::new(Self {
            me,
            peers: Peers::new(config.cluster_secret.clone()),
            thresholds,
            memory: memory.clone(),
            metadata: ArcSwap::default(),
            metadata_changes: watch::Sender::default(),
            status: watch::Sender::new(control.status().clone()),
            logs: Logs::default(),
            snapshots_installed: AtomicU64::new(0),
            sync_seconds: Histogram::new(SYNC_BUCKETS),
            control: Inbox::default(),
            watchdog: Watchdog::new(shards.len()),
            shards: shards.into_iter().map(|shard| ShardHost::new(shard, memory.clone())).collect(),
            log: Inbox::default(),
            segments: Inbox::default(),
            shortage: Shortage::default(),
        });
        runtime.note_log(&writer);
        effects.into_iter().for_each(|effect| runtime.perform(effect));

        let monitor = Monitor::new(runtime.thresholds, config.data_dir.clone());
        runtime.spawn("control".into(), move |it| threads::run_control(it, control, monitor))?;
        runtime.spawn("wal".into(), move |it| threads::run_log(it, writer))?;
        runtime.spawn("segments".into(), move |it| threads::run_segments(it, &*disk))?;
        for index in 0..runtime.shard_count() {
            runtime.spawn(format!("shard-{index}"), move |it| it.shards[index].run(it, index))?;
        }
        Ok(runtime)
    }

    /// A node that cannot trust its disk, or has lost a thread, must not go on confirming.
    fn spawn(
        self: &Arc<Self>,
        name: String,
        run: impl FnOnce(&Arc<Self>) -> warren_storage::Result<()> + Send + 'static,
    ) -> std::io::Result<()> {
        let runtime = self.clone();
        let body = move || {
            if let Ok(Err(error)) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(&runtime))) {
                stop(&error);
            }
            std::process::exit(1);
        };
        std::thread::Builder::new().name(name).spawn(body).map(drop)
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub fn to_control(&self, work: ControlWork) {
        self.control.add(work);
    }

    pub fn to_shard(&self, shard: usize, work: ShardWork) {
        self.shards[shard].inbox.add(work);
    }

    /// The same, but light work may be done at once, on this thread.
    pub fn run_on_shard(self: &Arc<Self>, shard: usize, work: ShardWork) {
        self.shards[shard].run_or_add(self, work);
    }

    /// Performs any effect but those for clients, which the thread that made them delivers.
    pub fn perform(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Send { to, message } => self.peers.send(self, to, &message, Haste::Gathered),
            Effect::Append(append) if append.can_wait() => self.log.add_unhurried(LogWork::Append(append)),
            Effect::Append(append) => self.log.add(LogWork::Append(append)),
            Effect::Segment { shard, job } => self.segments.add((shard, job)),
            Effect::Control(input) => self.to_control(ControlWork::Input(input)),
            Effect::Shard(shard, input) => self.to_shard(shard, ShardWork::Input(input)),
            Effect::Metadata(metadata) => {
                self.metadata.store(metadata.clone());
                self.metadata_changes.send_replace(metadata);
            }
            Effect::Status(status) => _ = self.status.send_replace(status),
            Effect::Stream { queue, log } => self.logs.announce(queue, log),
            Effect::SnapshotInstalled => _ = self.snapshots_installed.fetch_add(1, Ordering::Relaxed),
            Effect::Events { .. } | Effect::Answer { .. } => {
                unreachable!("delivered by the thread that made it")
            }
        }
    }

    /// Takes a peer's message, and keeps `size` until a shard has handled it.
    pub async fn receive(self: &Arc<Self>, from: Incarnation, message: PeerMessage, size: Share) {
        let deliveries = self.memory.take_from_peer(&message).await;
        match Effect::received(from, message, self.shard_count()) {
            Effect::Shard(shard, input) => {
                self.run_on_shard(shard, ShardWork::Peer(input, [size, deliveries]))
            }
            effect => self.perform(effect),
        }
    }

    pub async fn inspect_control<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Control) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = oneshot::channel();
        self.to_control(ControlWork::Inspect(Box::new(move |control| _ = sender.send(look(control)))));
        answer.await.ok()
    }

    pub async fn inspect_shards<T: Send + 'static>(
        &self,
        look: impl Fn(&Shard) -> T + Send + Clone + 'static,
    ) -> Vec<T> {
        let ask = move |shard| self.inspect_shard(shard, look.clone());
        futures::future::join_all((0..self.shard_count()).map(ask)).await.into_iter().flatten().collect()
    }

    pub async fn inspect_shard_of<T: Send + 'static>(
        &self,
        queue: QueueId,
        look: impl FnOnce(&Shard) -> T + Send + 'static,
    ) -> Option<T> {
        self.inspect_shard(shard_of(queue, self.shard_count()), look).await.ok()
    }

    fn inspect_shard<T: Send + 'static>(
        &self,
        shard: usize,
        look: impl FnOnce(&Shard) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, answer) = oneshot::channel();
        self.to_shard(shard, ShardWork::Inspect(Box::new(move |shard| _ = sender.send(look(shard)))));
        answer
    }

    /// Returns once all that has been given to the log is on disk.
    pub async fn rest_log(&self) {
        let (sender, rested) = oneshot::channel();
        self.log.add(LogWork::Rest(sender));
        _ = rested.await;
    }
}
