//! Runs the node's state machines on threads of their own, and performs their effects.
//!
//! The channels between threads have no bound, so that no thread ever blocks on another. What is in
//! them is bounded at its source: by publishers' and consumers' credit, and by Raft's window.

mod logs;
mod shortage;
mod threads;

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use arc_swap::ArcSwap;
use tokio::sync::{oneshot, watch};
use warren_cluster::client::{Event, Request};
use warren_cluster::wire::PeerMessage;
use warren_cluster::{Append, ChangeError, Control, ControlInput, Effect, Node, Shard, ShardInput, Status};
use warren_core::ids::{ClientId, Incarnation};
use warren_core::metadata::{Command, Metadata, Outcome};
use warren_storage::Disk;
use warren_storage::segment::Job;

use crate::alarms::{Monitor, Thresholds};
use crate::config::Config;
use crate::memory::{Memory, Share};
use crate::peers::Peers;
pub use logs::Logs;
use shortage::Shortage;
use threads::Watchdog;

/// With the events comes the memory of their deliveries.
pub type EventSender = tokio::sync::mpsc::UnboundedSender<(Vec<Event>, Share)>;
type Inspection<T> = Box<dyn FnOnce(&T) + Send>;

pub enum ControlWork {
    Input(ControlInput),
    Change(Command, oneshot::Sender<Result<Outcome, ChangeError>>),
    Inspect(Inspection<Control>),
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
    control: mpsc::Sender<ControlWork>,
    shards: Vec<mpsc::Sender<ShardWork>>,
    log: mpsc::Sender<LogWork>,
    segments: mpsc::Sender<(usize, Job)>,
    watchdog: Watchdog,
    shortage: Shortage,
}

impl Runtime {
    /// Call inside tokio. The threads run until the process ends.
    pub fn start(node: Node, disk: Arc<dyn Disk>, config: &Config) -> std::io::Result<Arc<Self>> {
        let Node { me, control, shards, writer, effects } = node;
        let (control_sender, control_inbox) = mpsc::channel();
        let (log_sender, log_inbox) = mpsc::channel();
        let (segment_sender, segment_inbox) = mpsc::channel();
        let (shard_senders, shard_inboxes): (Vec<_>, Vec<_>) = shards.iter().map(|_| mpsc::channel()).unzip();
        let thresholds = Thresholds::of(config);
        let runtime = Arc::new(Self {
            me,
            peers: Peers::new(config.cluster_secret.clone()),
            thresholds,
            memory: Arc::new(Memory::new(thresholds.memory, config.max_message_bytes, &config.data_dir)),
            metadata: ArcSwap::default(),
            metadata_changes: watch::Sender::default(),
            status: watch::Sender::new(control.status().clone()),
            logs: Logs::default(),
            snapshots_installed: AtomicU64::new(0),
            control: control_sender,
            shards: shard_senders,
            log: log_sender,
            segments: segment_sender,
            watchdog: Watchdog::new(shards.len()),
            shortage: Shortage::default(),
        });
        runtime.shortage.note_log(&writer);
        effects.into_iter().for_each(|effect| runtime.perform(effect));

        let monitor = Monitor::new(runtime.thresholds, config.data_dir.clone());
        runtime
            .spawn("control".into(), move |it| threads::run_control(it, control, monitor, &control_inbox))?;
        runtime.spawn("wal".into(), move |it| threads::run_log(it, writer, &log_inbox))?;
        runtime.spawn("segments".into(), move |it| threads::run_segments(it, &*disk, &segment_inbox))?;
        for (index, (shard, inbox)) in shards.into_iter().zip(shard_inboxes).enumerate() {
            runtime
                .spawn(format!("shard-{index}"), move |it| threads::run_shard(it, index, shard, &inbox))?;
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

    // A send fails only when its thread has ended, and that ends the process.
    pub fn to_control(&self, work: ControlWork) {
        _ = self.control.send(work);
    }

    pub fn to_shard(&self, shard: usize, work: ShardWork) {
        _ = self.shards[shard].send(work);
    }

    /// Performs any effect but those for clients, which the thread that made them delivers.
    pub fn perform(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Send { to, message } => self.peers.send(self, to, &message),
            Effect::Append(append) => _ = self.log.send(LogWork::Append(append)),
            Effect::Segment { shard, job } => _ = self.segments.send((shard, job)),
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
            Effect::Shard(shard, input) => self.to_shard(shard, ShardWork::Peer(input, [size, deliveries])),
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
        look: impl Fn(&Shard) -> T + Send + Copy + 'static,
    ) -> Vec<T> {
        let ask = |shard| {
            let (sender, answer) = oneshot::channel();
            self.to_shard(shard, ShardWork::Inspect(Box::new(move |shard| _ = sender.send(look(shard)))));
            answer
        };
        futures::future::join_all((0..self.shard_count()).map(ask)).await.into_iter().flatten().collect()
    }

    /// Returns once all that has been given to the log is on disk.
    pub async fn rest_log(&self) {
        let (sender, rested) = oneshot::channel();
        _ = self.log.send(LogWork::Rest(sender));
        _ = rested.await;
    }
}
