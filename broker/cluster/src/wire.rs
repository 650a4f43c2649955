//! What nodes send each other.

use std::ops::RangeInclusive;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_core::ids::{ConsumerId, NodeId, QueueId};
use warren_core::queue::{Batch, CancelReason, Delivery, MessageId, Queue, Reply};
use warren_core::stream::Placed;
use warren_storage::segment::Stored;

use crate::contacts::Heartbeat;
use crate::group::{GroupMessage, SnapshotHeader};

/// The versions of the peer protocol that this build speaks. A version covers the entries of logs too.
pub const VERSIONS: RangeInclusive<u32> = 1..=1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerMessage {
    Control(ControlMessage),
    Queue(QueueId, QueueMessage),
}

/// Each lane has a connection of its own, so that a snapshot delays no confirm and neither delays a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Lane {
    Control,
    Data,
    Bulk,
}

impl PeerMessage {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Control(ControlMessage::Snapshot { .. }) | Self::Queue(_, QueueMessage::Transfer(..)) => {
                Lane::Bulk
            }
            Self::Control(_) => Lane::Control,
            Self::Queue(..) => Lane::Data,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ControlMessage {
    Heartbeat(Heartbeat),
    Group(GroupMessage),
    Snapshot {
        header: SnapshotHeader,
        state: Bytes,
    },
    /// An entry for the metadata leader to propose.
    Propose(Bytes),
    /// The sender has applied the metadata log up to here.
    Applied(u64),
    /// The receiver is no longer a member.
    Removed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum QueueMessage {
    Group(GroupMessage),
    Batch(Batch),
    Response(Response),
    NotLeader {
        hint: Option<NodeId>,
    },
    /// Sent to every node by a new leader.
    Leading {
        term: u64,
        epoch: u64,
    },
    /// A step of the snapshot transfer with this id.
    Transfer(u64, Transfer),
}

/// A stretch of a node's outbox, from the queue's leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Response {
    /// The run of the receiving node that this is for.
    pub boot: u64,
    pub epoch: u64,
    /// The number of the first notice.
    pub first: u64,
    pub notices: Vec<Notice>,
    /// The batches up to this one are on disk, and all replies to them are in this response or before it.
    pub confirmed: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    Reply { batch: u64, op: u32, reply: Reply },
    Delivered { consumer: ConsumerId, deliveries: Vec<Delivery> },
    Cancelled { consumer: ConsumerId, reason: CancelReason },
    Activated { consumer: ConsumerId, active: bool },
}

/// The leader offers its state, and the receiver fetches the messages of it that it lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Transfer {
    Offer {
        header: SnapshotHeader,
        state: Box<Queue>,
    },
    /// An empty range says only that the receiver is still there.
    Want {
        first: MessageId,
        end: MessageId,
    },
    /// Every live message with an id in `first..end`.
    Chunk {
        first: MessageId,
        end: MessageId,
        messages: Vec<Stored>,
    },
    /// A stream's answer to a `Want` of offsets.
    Chunks {
        first: u64,
        chunks: Vec<Placed>,
    },
}
