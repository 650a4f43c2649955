//! One machine: a disk that outlives crashes, and a process whose threads are inboxes.

use std::collections::VecDeque;
use std::sync::Arc;

use warren_cluster::{Append, ControlInput, Effect, Node, NodeOptions, ShardInput, Status};
use warren_core::access::PasswordHash;
use warren_core::ids::{Millis, NodeId};
use warren_core::metadata::{Command, Metadata};
use warren_storage::segment::Job;
use warren_storage::{MemoryDisk, Result};

use crate::client::Client;

/// Small, so that rollovers, segments and snapshots happen all the time.
const WAL_BYTES: u64 = 32 << 10;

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
    pub process: Option<Process>,
}

pub struct Process {
    pub node: Node,
    pub metadata: Arc<Metadata>,
    pub status: Arc<Status>,
    pub client: Client,
    pub control_inbox: Vec<ControlInput>,
    pub shard_inboxes: Vec<Vec<ShardInput>>,
    pub appends: Vec<Append>,
    pub jobs: VecDeque<(usize, Job)>,
}

impl Host {
    /// Returns the effects to perform first.
    pub fn start(
        &mut self,
        name: String,
        client: Client,
        now: Millis,
        random: &mut fastrand::Rng,
    ) -> Result<Vec<Effect>> {
        let password_hash = PasswordHash::new(b"guest", [0; 4]);
        let options = NodeOptions {
            address: format!("{name}:25672"),
            name,
            shards: random.usize(1..=2),
            wal_bytes: WAL_BYTES,
            reserve_bytes: 4 * WAL_BYTES,
            initialise: Command::Initialise { user: "guest".to_owned(), password_hash, loopback_only: true },
            seed: random.u64(..),
        };
        let mut node = Node::start(Arc::new(self.disk.clone()), options, now)?;
        let effects = std::mem::take(&mut node.effects);
        self.id = Some(node.me.node);
        self.process = Some(Process {
            metadata: Arc::default(),
            status: node.control.status().clone(),
            client,
            control_inbox: Vec::new(),
            shard_inboxes: node.shards.iter().map(|_| Vec::new()).collect(),
            appends: Vec::new(),
            jobs: VecDeque::new(),
            node,
        });
        Ok(effects)
    }

    /// Lets one thread handle all that waits for it.
    pub fn run(&mut self, thread: Thread, now: Millis) -> Result<Vec<Effect>> {
        let Some(Process { node, control_inbox, shard_inboxes, appends, jobs, .. }) = &mut self.process
        else {
            return Ok(Vec::new());
        };
        match thread {
            Thread::Control => {
                control_inbox.drain(..).try_for_each(|input| node.control.handle(input, now))?;
                node.control.flush()
            }
            Thread::Shard(index) => {
                let Some(shard) = node.shards.get_mut(index) else { return Ok(Vec::new()) };
                shard_inboxes[index].drain(..).try_for_each(|input| shard.handle(input, now))?;
                shard.flush(now)
            }
            Thread::Log => {
                let mut effects = node.writer.write(std::mem::take(appends))?;
                effects.extend(node.writer.tidy()?);
                if now.is_multiple_of(8) {
                    node.writer.rest()?;
                    node.writer.restock()?;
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
