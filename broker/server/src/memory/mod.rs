//! The node's budgets for messages that are on their way in or out.
//!
//! Each connection has limits of its own, but nothing bounds their sum, and the memory alarm comes too late
//! for a burst. These budgets do: past them, publishers and deliveries wait.

mod input;
mod spool;
mod trim;
mod unread;
mod window;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use warren_cluster::client::Event;
use warren_cluster::wire::{Notice, PeerMessage, QueueMessage};
use warren_core::queue::Delivery;

use crate::budget::{Budget, Share};
pub use input::Input;
pub use spool::Spool;
pub use trim::trim_when_quiet;
pub use unread::{Spooled, Unread};
use window::Neighbours;
pub use window::Window;

/// Each budget is this fraction of the memory alarm's threshold: a message is copied a few times on its way.
const BUDGET_DIVISOR: u64 = 10;
const SMALLEST_BUDGET: u64 = 4 << 20;
const LARGEST_BUDGET: u64 = 1 << 30;
/// The budget for unfinished input, in ordinary budgets.
const UNFINISHED_BUDGETS: usize = 5;
/// What a connection may have unanswered, and read at once, while the budget for publishes is spent.
const TIGHT_WINDOW: usize = 32 << 10;
/// How long a peer's deliveries wait for room. Raft's messages wait behind them.
const PEER_PATIENCE: Duration = Duration::from_millis(250);
/// Fewer bytes from a peer do not wait: many short waits would add up to an election.
const PACED_FROM_PEER: usize = 256 << 10;
/// A stream's chunk can be this large, and its size is not known before it is read.
const LIKELY_LARGEST_CHUNK: usize = 16 << 20;

pub struct Memory {
    /// Publishes that their queues have not answered.
    incoming: Budget,
    neighbours: Neighbours,
    /// Deliveries, from when they are read until their socket or a [`Spool`] has them.
    pub outgoing: Budget,
    /// Deliveries on their way to other nodes. Counted apart, or two nodes could each wait for the other to read.
    pub relayed: Budget,
    /// Parts of frames and messages, and frames that wait. Waiting would not finish them, so see [`Input`].
    unfinished: Budget,
    pub stream_reads: Arc<Semaphore>,
    /// A permit for each byte of the large messages that are being taken in.
    large_messages: Arc<Semaphore>,
    budget: usize,
    spool_directory: PathBuf,
}

impl Memory {
    pub fn new(
        alarm_threshold: u64,
        max_message_bytes: usize,
        shared_window: usize,
        spool_directory: &Path,
    ) -> Self {
        let budget = (alarm_threshold / BUDGET_DIVISOR).clamp(SMALLEST_BUDGET, LARGEST_BUDGET) as usize;
        Self {
            incoming: Budget::new(budget),
            neighbours: Neighbours::new(shared_window),
            outgoing: Budget::new(budget),
            relayed: Budget::new(budget),
            unfinished: Budget::new((UNFINISHED_BUDGETS * budget).max(2 * max_message_bytes)),
            stream_reads: Arc::new(Semaphore::new(budget.div_ceil(LIKELY_LARGEST_CHUNK))),
            large_messages: Arc::new(Semaphore::new(budget)),
            budget,
            spool_directory: spool_directory.to_owned(),
        }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    /// Publishes that are unfinished or unanswered.
    pub fn incoming_bytes(&self) -> usize {
        self.incoming.used() + self.unfinished.used()
    }

    /// For a shard that is about to read deliveries.
    pub fn try_deliver(&self, size: usize) -> Option<Share> {
        self.relayed.has_room().then(|| self.outgoing.try_overdraw(size))?
    }

    /// Waits a while for room, which slows the peer down.
    pub async fn take_from_peer(&self, message: &PeerMessage) -> Share {
        let size = delivered_by_peer(message);
        if size >= PACED_FROM_PEER
            && let Ok(share) = tokio::time::timeout(PEER_PATIENCE, self.outgoing.overdraw(size)).await
        {
            return share;
        }
        self.outgoing.force(size)
    }

    /// Fails if others are waiting. A message larger than the budget takes all of it.
    pub fn try_admit(&self, size: usize) -> Option<OwnedSemaphorePermit> {
        self.large_messages.clone().try_acquire_many_owned(size.min(self.budget) as u32).ok()
    }

    /// First come, first served, so keep polling it or drop it.
    pub fn admit(&self, size: usize) -> impl Future<Output = OwnedSemaphorePermit> + use<> {
        let permit = self.large_messages.clone().acquire_many_owned(size.min(self.budget) as u32);
        async { permit.await.expect("the semaphore is never closed") }
    }
}

fn size_of_deliveries(deliveries: &[Delivery]) -> usize {
    deliveries.iter().map(|delivery| delivery.message.as_bytes().len()).sum()
}

/// The bytes of the messages that these deliver.
pub fn delivered_by_events(events: &[Event]) -> usize {
    let size = |event: &Event| match event {
        Event::Delivered { deliveries, .. } => size_of_deliveries(deliveries),
        _ => 0,
    };
    events.iter().map(size).sum()
}

pub fn delivered_by_peer(message: &PeerMessage) -> usize {
    let PeerMessage::Queue(_, QueueMessage::Response(response)) = message else { return 0 };
    let size = |notice: &Notice| match notice {
        Notice::Delivered { deliveries, .. } => size_of_deliveries(deliveries),
        _ => 0,
    };
    response.notices.iter().map(size).sum()
}
