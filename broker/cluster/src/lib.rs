//! Replication, membership and placement as state machines.
//!
//! A node is one [`Control`], some [`Shard`]s and one [`LogWriter`]. Each takes inputs and the time,
//! and returns [`Effect`]s. The server performs those with threads and sockets; the simulator, with
//! a seeded clock, network and disk.

pub mod client;
pub mod contacts;
mod control;
mod effect;
pub mod founding;
mod group;
mod journal;
pub mod placement;
mod recovery;
pub mod rescue;
pub mod salvage;
mod shard;
pub mod wire;
mod writer;

use warren_core::ids::{Millis, QueueId};

pub use control::{ChangeError, Control, ControlInput, NodeState, Status};
pub use effect::{Append, Effect, Part};
pub use group::{Position, Standing};
pub use journal::METADATA;
pub use recovery::{Node, NodeOptions};
pub use shard::{ReplicaView, Shard, ShardInput, TakeRoom};
pub use writer::LogWriter;

/// What the write-ahead log holds, for those who read it by `docs/formats.md`.
pub mod stored {
    pub use crate::control::{Proposal, SavedState};
    pub use crate::group::{Change, LogEntry, SavedGroup};
    pub use crate::journal::{Record, SavedControl, SavedReplica};
}

/// How often [`Control`] and each [`Shard`] expect a tick.
pub const TICK: Millis = 100;

/// The shard that owns a queue's replica and its link, on a node with `shards` of them.
pub fn shard_of(queue: QueueId, shards: usize) -> usize {
    (queue.0 % shards as u64) as usize
}
