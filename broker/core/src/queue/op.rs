//! What a client can ask of a queue, and what it hears back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{MessageId, Restore};
use crate::conversion::Annotations;
use crate::ids::{ConsumerId, Millis};
use crate::message::{Message, Pack};
use crate::stream::{Bounds, StreamOp};

/// How many bytes a queue sends to one consumer before it needs [`Op::Credit`].
pub const CONSUMER_WINDOW: u64 = 2 * 1024 * 1024;

/// The most that one consumer holds unsettled, when it asks for no limit.
pub const MAX_UNSETTLED: u32 = 1_000_000;

/// How many gaps picking may leave in a backlog. Each takes memory until delivery has passed it.
pub const MAX_GAPS: usize = 65_536;

/// What a delivery takes from the consumer's window, given the size of the message's whole envelope.
/// The constant bounds the count of tiny messages.
pub fn delivery_cost(message_size: usize) -> u64 {
    message_size as u64 + 128
}

/// Each node's operations on a queue apply exactly once and in order, whatever fails in between.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Answered, once the messages are safe on disk, by [`Reply::Done`] or [`Reply::Rejected`].
    Publish(Pack),
    /// Answered by [`Reply::Done`], before any delivery, or [`Reply::Refused`].
    Consume {
        consumer: ConsumerId,
        options: ConsumeOptions,
    },
    /// Takes one message for a fresh consumer id, which ends when that message is settled.
    /// The delivery, if there is one, comes just before the [`Reply::Counts`] of what remains.
    Get {
        consumer: ConsumerId,
    },
    /// Stops deliveries; none follows its [`Reply::Done`]. The consumer ends once it has settled everything.
    Cancel {
        consumer: ConsumerId,
    },
    /// Ends the consumer and takes back what it holds, as failed deliveries. Answered by [`Reply::Done`].
    Close {
        consumer: ConsumerId,
    },
    /// Settles whatever the consumer still holds of the deliveries numbered `first` to `last`.
    /// Every delivery needs settling: for automatic acks, do it once the message is written out.
    Settle {
        consumer: ConsumerId,
        first: u64,
        last: u64,
        outcome: Outcome,
    },
    /// Gives back the [`Delivery::cost`] of deliveries that have left the node's memory.
    /// Send it whenever a quarter of [`CONSUMER_WINDOW`] has added up.
    Credit {
        consumer: ConsumerId,
        bytes: u64,
    },
    /// Changes a consumer's [`ConsumeOptions::prefetch`].
    Prefetch {
        consumer: ConsumerId,
        prefetch: u32,
    },
    /// Answered by [`Reply::Removed`].
    Purge,
    /// Answered by [`Reply::Counts`]. `declared` says that a client declared the queue, which holds off expiry.
    Count {
        declared: bool,
    },
    /// The first half of a deletion: from now on the queue rejects everything.
    /// Answered by [`Reply::Removed`] or [`Reply::Refused`].
    Seal {
        if_empty: Option<Emptiness>,
        if_unused: bool,
    },
    Stream(StreamOp),
    /// Answered, once the pieces are safe on disk, by [`Reply::Restored`] or [`Reply::Refused`].
    Restore(Restore),
    /// As a get, for those of these messages that are ready, wherever they stand. Answered by [`Reply::Counts`].
    /// [`Refusal::TooMany`] says that this could leave more than [`MAX_GAPS`] gaps.
    Pick {
        consumer: ConsumerId,
        ids: BTreeSet<MessageId>,
    },
    /// As [`Op::Consume`], for a consumer that gets only what [`Op::Grant`] allows.
    ConsumeOnCredit {
        consumer: ConsumerId,
        options: ConsumeOptions,
    },
    /// Lets the consumer have `total` deliveries since it began.
    /// With a question, it is answered by [`Reply::Granted`], after the deliveries that it allows at once.
    Grant {
        consumer: ConsumerId,
        total: u64,
        question: Option<Question>,
    },
    /// Adds annotations to the messages that the consumer holds under these numbers, for their later deliveries.
    /// Answered by [`Reply::Done`], or by [`Refusal::TooMany`] if the queue has no room for them.
    Annotate {
        consumer: ConsumerId,
        first: u64,
        last: u64,
        annotations: Annotations,
    },
}

impl Op {
    /// Whether this only gives back or ends what a consumer has. It is never refused.
    pub fn winds_down(&self) -> bool {
        matches!(
            self,
            Self::Settle { .. }
                | Self::Credit { .. }
                | Self::Grant { .. }
                | Self::Annotate { .. }
                | Self::Cancel { .. }
                | Self::Close { .. }
                | Self::Stream(StreamOp::SteppedDown { .. })
        )
    }

    /// The bytes of messages that this carries.
    pub fn payload_size(&self) -> usize {
        match self {
            Self::Publish(pack) => pack.size(),
            Self::Stream(StreamOp::Append { messages, .. }) => messages.size(),
            Self::Restore(restore) => restore.pieces.iter().map(|piece| piece.size()).sum(),
            Self::Annotate { annotations, .. } => annotations.size(),
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// How many messages are ready.
    Echo,
    /// The same, and what is left of the grant lapses.
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Emptiness {
    /// As `queue.delete` means it.
    NoneReady,
    /// Unsettled and delayed messages and held dead letters count too.
    NoneAtAll,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumeOptions {
    /// 0 is [`MAX_UNSETTLED`].
    pub prefetch: u32,
    pub priority: i64,
    pub exclusive: bool,
    /// Overrides the queue's consumer timeout.
    pub timeout: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Ack,
    /// Requeue without counting a failed delivery, as `basic.nack` does.
    Return,
    /// Requeue and count a failed delivery, as `basic.reject` does.
    Fail,
    /// Dead-letter or drop.
    Reject,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// The positions, in a pack, of the messages that the queue refused. It kept the others.
    Rejected(Vec<u32>),
    Counts {
        ready: u64,
        consumers: u32,
    },
    /// How many ready messages went.
    Removed(u64),
    Refused(Refusal),
    /// What a stream has under a name.
    Stored(Option<u64>),
    Bounds(Bounds),
    /// How many of a backup's pieces the queue has taken in all.
    Restored(u64),
    Granted {
        ready: u64,
        /// The consumer would have got more, but for its [`CONSUMER_WINDOW`].
        is_held_back: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The queue is deleted. A publish with this answer was not stored, or went with the queue.
    Gone,
    /// The queue's node restarted, or too much is waiting for the queue. The operation may have applied.
    Unavailable,
    /// An exclusive consumer conflicts with another consumer or with single-active mode.
    ExclusiveUse,
    /// A get on a quorum queue with a single active consumer.
    SingleActive,
    NotEmpty,
    InUse,
    /// A stream's operation on a queue, or the reverse.
    WrongKind,
    /// The consumer group exists, for another partition.
    OtherPartition,
    /// The stream has all the subscribers that it can take, the backlog all the gaps, or the queue all the annotations.
    TooMany,
    /// Another publisher has claimed the name.
    Superseded,
}

/// Why a queue ended a consumer. It has taken back what the consumer held; late settlements are harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CancelReason {
    QueueDeleted,
    Timeout,
    /// The consumer's node was out of contact for too long, or a classic queue's node restarted.
    Disconnected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeathReason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

/// What happened to a message before this delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub redelivered: bool,
    /// Earlier returns of any kind: `x-acquired-count`. Always 0 on a classic queue.
    pub returns: u32,
    /// Earlier failed deliveries: `x-delivery-count`. Always 0 on a classic queue.
    pub failures: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// Rises with each delivery to one consumer.
    pub number: u64,
    pub history: History,
    pub message: Message,
    /// The message's size before consumers annotated it, which is what the queue knows.
    pub stored_size: u32,
}

impl Delivery {
    /// Of a message as it is stored, delivered for the first time.
    pub fn first(number: u64, message: Message) -> Self {
        Self { number, history: History::default(), stored_size: message.as_bytes().len() as u32, message }
    }

    /// What it took from its consumer's window.
    pub fn cost(&self) -> u64 {
        delivery_cost(self.stored_size as usize)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    pub ready: u64,
    pub ready_bytes: u64,
    pub unsettled: u64,
    pub unsettled_bytes: u64,
    pub delayed: u64,
    pub delayed_bytes: u64,
    /// Dead letters that wait for their target.
    pub held: u64,
    pub held_bytes: u64,
    pub consumers: u32,
    /// Of all these messages, whole.
    #[serde(default)]
    pub stored_bytes: u64,
}

impl Stats {
    /// Every message that deleting the queue would destroy.
    pub fn messages(&self) -> u64 {
        self.ready + self.unsettled + self.delayed + self.held
    }

    /// Of their bodies.
    pub fn message_bytes(&self) -> u64 {
        self.ready_bytes + self.unsettled_bytes + self.delayed_bytes + self.held_bytes
    }
}

/// Counts of messages over a queue's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub published: u64,
    pub delivered: u64,
    pub redelivered: u64,
    pub acked: u64,
}
