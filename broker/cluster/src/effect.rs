//! What the state machines ask of whoever runs them.

use std::sync::Arc;

use warren_core::codec::Rope;
use warren_core::ids::{ClientId, Incarnation, NodeId, QueueId};
use warren_core::metadata::{Metadata, Outcome};
use warren_storage::job::Job;
use warren_storage::stream::LogReader;

use crate::client::{Event, Ticket};
use crate::wire::PeerMessage;
use crate::{ChangeError, ControlInput, ShardInput, Status, shard_of};

/// Perform effects in order, and keep the order of those that go to one place.
pub enum Effect {
    /// May be lost, late or overtaken.
    Send {
        to: NodeId,
        message: PeerMessage,
    },
    /// For the [`crate::LogWriter`].
    Append(Append),
    /// Run the job, and give the shard a [`ShardInput::Spilled`] if it returns something.
    Segment {
        shard: usize,
        job: Job,
    },
    Control(ControlInput),
    Shard(usize, ShardInput),
    Events {
        client: ClientId,
        events: Vec<Event>,
    },
    /// The end of a [`ControlInput::Change`].
    Answer {
        ticket: Ticket,
        result: Result<Outcome, ChangeError>,
    },
    /// For connections to route by.
    Metadata(Arc<Metadata>),
    Status(Arc<Status>),
    /// This node's log of a stream has grown, or is gone.
    Stream {
        queue: QueueId,
        log: Option<LogReader>,
    },
    SnapshotInstalled,
}

impl Effect {
    /// Hands a peer's message to the part of the node that it is for.
    pub fn received(from: Incarnation, message: PeerMessage, shards: usize) -> Self {
        match message {
            PeerMessage::Control(message) => Self::Control(ControlInput::Peer { from, message }),
            PeerMessage::Queue(queue, message) => {
                Self::Shard(shard_of(queue, shards), ShardInput::Peer { from, queue, message })
            }
        }
    }
}

/// A writer of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Control,
    Shard(usize),
}

pub struct Append {
    pub(crate) part: Part,
    pub(crate) mark: crate::journal::Mark,
    pub(crate) records: Rope,
    /// With this, the part has rewritten all that it needs from older log files.
    pub(crate) ends_checkpoint: bool,
    /// The part has something that waits for the checkpoints of a new log file.
    pub(crate) wants_rollover: bool,
    pub(crate) is_awaited: bool,
}

impl Append {
    /// Whether it needs no sync of its own, only its place ahead of later appends.
    pub fn can_wait(&self) -> bool {
        !(self.is_awaited || self.ends_checkpoint || self.wants_rollover)
    }

    pub fn size(&self) -> usize {
        self.records.len()
    }
}
