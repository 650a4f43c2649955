//! How a connection talks to queues, wherever in the cluster they are.

use serde::{Deserialize, Serialize};
use warren_core::ids::{ConsumerId, NodeId, QueueId};
use warren_core::queue::{CancelReason, Delivery, Op, Reply, Stats};
use warren_core::stream::Bounds;
use warren_core::trend::Measured;

/// Chosen by the client, and given back with the reply.
pub type Ticket = u64;

#[derive(Debug)]
pub struct Request {
    pub queue: QueueId,
    pub op: Op,
    /// A request with a ticket gets exactly one [`Event::Replied`], however long its queue is away.
    pub ticket: Option<Ticket>,
}

/// A queue's events keep their order, except that a publish is answered only once it is on disk.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Replied {
        ticket: Ticket,
        reply: Reply,
    },
    Delivered {
        consumer: ConsumerId,
        deliveries: Vec<Delivery>,
    },
    Cancelled {
        consumer: ConsumerId,
        reason: CancelReason,
    },
    /// A member of a stream's consumer group is to start, or to stop and say so. For a consumer on
    /// credit: whether it is now its queue's single active consumer.
    Activated {
        consumer: ConsumerId,
        active: bool,
    },
}

/// A queue as its leader sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueReport {
    pub queue: QueueId,
    pub leader: NodeId,
    /// Of two nodes that claim to lead, the one with the higher term does.
    pub term: u64,
    pub voters: Vec<NodeId>,
    /// The voters that are in contact and keeping up.
    pub caught_up: Vec<NodeId>,
    pub stats: Stats,
    /// Dead letters are waiting for a route, or for a target that is down or refuses them.
    pub dead_letters_stuck: bool,
    #[serde(default)]
    pub stream: Option<StreamReport>,
    #[serde(default)]
    pub motion: Motion,
    /// With a single active consumer, which it is.
    #[serde(default)]
    pub active_consumer: Option<(NodeId, ConsumerId)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Motion {
    /// By [`QueueFigure`].
    pub figures: Measured,
    /// Until it is empty, if it is shrinking.
    pub drain_seconds: Option<u64>,
    /// The share of the time in which consumers had room for every message.
    pub capacity_per_mille: u16,
}

/// Peers know these by number: add only at the end.
#[derive(Clone, Copy)]
pub enum QueueFigure {
    Messages,
    Ready,
    Unsettled,
    Published,
    Delivered,
    Redelivered,
    Acked,
    /// Milliseconds in which a message was ready.
    Waited,
}

impl QueueFigure {
    pub const COUNT: usize = Self::Waited as usize + 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamReport {
    pub bounds: Bounds,
    pub segments: u64,
}
