//! The state machine behind every kind of queue.
//!
//! Every replica applies the same [`Entry`]s and reaches the same state, deliveries included. What
//! a node must be told waits in that node's outbox, which is part of the state.

mod apply;
mod backlog;
mod browse;
mod command;
mod consumers;
mod flow;
mod notes;
mod op;
mod origins;
mod parked;
mod restore;
mod salvage;
mod settings;
mod store;
mod streaming;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use backlog::Item;
pub use browse::{Handling, Mark, Place};
pub use command::*;
pub use consumers::Unsettled;
pub use op::*;
pub use origins::{Origin, Output};
pub use restore::{Progress, Restore};
pub use salvage::Standing;
pub use settings::*;
pub use store::{Facts, LiveSet, MessageId, MessageStore};

use crate::ids::{ConsumerId, Incarnation, Millis, NodeId};
use crate::stream::Stream;
use backlog::{Backlog, Tally};
use consumers::Consumers;
use notes::Notes;
use origins::Origins;
use parked::Parked;

/// With this many dead letters waiting for their target, a queue stops delivering, expiring and
/// trimming until some have moved.
pub const MAX_HELD: u64 = 250_000;

/// A dead letter on its way to the dead-letter exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub item: Item,
    pub reason: DeathReason,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    settings: Settings,
    /// The metadata index that `settings` came from; 0 before the first.
    configured_at: u64,
    epoch: u64,
    /// The latest time in the log. It never goes back, whatever leaders' clocks do.
    now: Millis,
    origins: Origins,
    backlog: Backlog,
    consumers: Consumers,
    /// Returned messages that wait out a retry delay, by when they are due.
    delayed: Parked<(Millis, MessageId)>,
    delayed_tally: Tally,
    held: BTreeMap<u64, Held>,
    held_tally: Tally,
    deaths: u64,
    /// A quorum queue that passed its limit refuses publishes until it is well below it.
    refusing: bool,
    /// No consumer is overdue before this time.
    timeouts_due: Option<Millis>,
    last_used: Millis,
    had_consumer: bool,
    /// Set once the queue is sealed: when its leader is to delete it from the metadata.
    delete_at: Option<Millis>,
    /// A stream has this, and no backlog or consumers.
    #[serde(default)]
    stream: Option<Box<Stream>>,
    #[serde(default)]
    restored: Option<Progress>,
    #[serde(default)]
    traffic: Traffic,
    #[serde(default, skip_serializing_if = "Notes::is_empty")]
    notes: Notes,
}

impl Queue {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn configured_at(&self) -> u64 {
        self.configured_at
    }

    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn delete_at(&self) -> Option<Millis> {
        self.delete_at
    }

    pub fn origins(&self) -> impl Iterator<Item = (Incarnation, &Origin)> {
        self.origins.iter()
    }

    pub fn origin(&self, who: Incarnation) -> Option<&Origin> {
        self.origins.get(who)
    }

    pub fn has_consumers_on(&self, node: NodeId) -> bool {
        self.consumers.on(node).next().is_some()
            || self.stream().is_some_and(|it| it.subscribers.on(node).next().is_some())
    }

    /// Of the deliveries with these numbers, those that the consumer still holds.
    pub fn unsettled(
        &self,
        node: NodeId,
        consumer: ConsumerId,
        numbers: Range<u64>,
    ) -> impl Iterator<Item = &Unsettled> {
        let consumer = self.consumers.get((node, consumer)).filter(|_| !numbers.is_empty());
        consumer
            .into_iter()
            .flat_map(move |it| it.unsettled.range(it.positions(numbers.start..=numbers.end - 1)))
    }

    /// The held dead letters, oldest first, from the one numbered `first` on.
    pub fn held(&self, first: u64) -> impl Iterator<Item = (u64, &Held)> {
        self.held.range(first..).map(|(&number, held)| (number, held))
    }

    pub fn stats(&self) -> Stats {
        if let Some(Stream { extent, subscribers, .. }) = self.stream() {
            let (ready, consumers) =
                (extent.bounds().next - extent.bounds().first, subscribers.count() as u32);
            return Stats {
                ready,
                ready_bytes: extent.size(),
                stored_bytes: extent.size(),
                consumers,
                ..Stats::default()
            };
        }
        Stats {
            ready: self.backlog.tally.count,
            ready_bytes: self.backlog.tally.bytes,
            unsettled: self.consumers.tally.count,
            unsettled_bytes: self.consumers.tally.bytes,
            delayed: self.delayed_tally.count,
            delayed_bytes: self.delayed_tally.bytes,
            held: self.held_tally.count,
            held_bytes: self.held_tally.bytes,
            consumers: self.consumers.subscribed,
            stored_bytes: [self.backlog.tally, self.consumers.tally, self.delayed_tally, self.held_tally]
                .iter()
                .map(|it| it.stored)
                .sum(),
        }
    }

    /// Whether a consumer could take a message, and there is none.
    pub fn is_hungry(&self) -> bool {
        self.backlog.tally.count == 0 && self.consumers.any_waits()
    }

    pub fn traffic(&self) -> Traffic {
        match self.stream() {
            Some(stream) => Traffic { published: stream.extent.bounds().next, ..Traffic::default() },
            None => self.traffic,
        }
    }

    pub fn has_ready(&self) -> bool {
        self.backlog.tally.count > 0
    }

    /// Where consumers take turns, the one whose turn it is.
    pub fn active_consumer(&self) -> Option<(NodeId, ConsumerId)> {
        self.settings.single_active_consumer.then(|| self.consumers.active_or_next(self.settings.kind))?
    }

    pub fn live(&self) -> LiveSet {
        let unsettled = self.consumers.iter().flat_map(|(_, consumer)| &consumer.unsettled);
        let items =
            unsettled.map(|unsettled| &unsettled.item).chain(self.held.values().map(|held| &held.item));
        self.backlog.ids().chain(self.delayed.ids()).chain(items.map(Item::ids)).collect()
    }

    /// The ids of the messages published after `earlier`, a past state of this queue. A replica in
    /// that state has every other message that is live now.
    pub fn ids_since(&self, earlier: &Self) -> Vec<Range<MessageId>> {
        self.backlog.ids_since(&earlier.backlog)
    }

    /// When a [`Command::Tick`] will next have something to do.
    pub fn next_deadline(&self) -> Option<Millis> {
        if self.delete_at.is_some() {
            return None;
        }
        if let Some(stream) = self.stream() {
            return stream.next_deadline(self.settings.stream?);
        }
        let expiry = self.backlog.next_expiry(self.settings.kind).filter(|_| !self.is_clogged());
        let retry = self.delayed.first().map(|((due, _), _)| due);
        [expiry.map(|(_, at)| at), retry, self.timeouts_due, self.unused_at()].into_iter().flatten().min()
    }

    fn unused_at(&self) -> Option<Millis> {
        let expires =
            self.settings.expires.filter(|_| self.consumers.subscribed == 0 && !self.is_clogged())?;
        Some(self.last_used.saturating_add(expires))
    }

    fn is_clogged(&self) -> bool {
        self.held_tally.count >= MAX_HELD
    }

    fn is_quorum(&self) -> bool {
        self.settings.kind == QueueKind::Quorum
    }
}
