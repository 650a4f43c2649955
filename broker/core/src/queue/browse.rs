//! Looking at a queue's live messages without changing anything.
//!
//! Messages are found by id, which a message keeps for life and which is the same on every replica. So a
//! reader holds nothing on the node, and can go on at another replica while consumers work.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::store::lane_of;
use super::{DeathReason, History, MessageId, Progress, Queue};
use crate::backup::{Fence, Piece};

/// What has happened to a live message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handling {
    /// A consumer has it, or may have had it.
    pub delivered: bool,
    /// How often it has been handed out, if it is unsettled, delayed or requeued. A classic queue does not count.
    pub acquired: Option<u32>,
    pub failures: u32,
    /// It is a dead letter that waits for its target.
    pub held: Option<DeathReason>,
}

/// Where a live message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Ready,
    Unacknowledged,
    Delayed,
    /// A dead letter that waits for its target.
    Held,
}

impl Place {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Unacknowledged => "unacknowledged",
            Self::Delayed => "delayed",
            Self::Held => "held",
        }
    }
}

/// How far a queue had come at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub epoch: u64,
    /// Every id that has been given out, in the order of delivery; or the offsets that a stream holds.
    pub spans: Vec<Range<u64>>,
    pub is_stream: bool,
    pub is_empty: bool,
    /// How many dead letters have left.
    pub departures: u64,
    pub restored: Option<Progress>,
    /// A stream's stored offsets and publishers' ids.
    pub names: Vec<Piece>,
}

impl Mark {
    /// The spans from the id or offset `first` on, or all of them.
    pub fn spans_from(&self, first: Option<u64>) -> Vec<Range<u64>> {
        let Some(first) = first else { return self.spans.clone() };
        let rest = self.spans.iter().skip_while(|span| !self.is_stream && !span.contains(&first));
        let mut spans: Vec<_> = rest.cloned().collect();
        if let Some(span) = spans.first_mut() {
            span.start = span.start.max(first);
        }
        spans
    }

    /// The spans without what `earlier` had.
    pub fn since(&self, earlier: &Self) -> Vec<Range<u64>> {
        if !self.is_stream && !self.continues(earlier) {
            return self.spans.clone();
        }
        let rest = |span: &Range<u64>| {
            let alike = |old: &&Range<u64>| self.is_stream || lane_of(old.start) == lane_of(span.start);
            let seen = earlier.spans.iter().filter(alike).map(|old| old.end).max();
            span.start.max(seen.unwrap_or(0))..span.end
        };
        self.spans.iter().map(rest).filter(|span| !span.is_empty()).collect()
    }

    /// Whether the ids in `earlier`, which were on disk, still mean the same messages. They outlast a
    /// restart. A queue may give them out again in a new home, which the epoch's upper half counts, or
    /// once it is salvaged.
    fn continues(&self, earlier: &Self) -> bool {
        let is_reached = |old: &Range<u64>| {
            self.spans.iter().any(|span| lane_of(span.start) == lane_of(old.start) && span.end >= old.end)
        };
        self.epoch >> 32 == earlier.epoch >> 32 && earlier.spans.iter().all(is_reached)
    }
}

impl Queue {
    pub fn has_passed(&self, Fence { origin, batch }: Fence) -> bool {
        self.origins.boot_of(origin.node) > Some(origin.boot)
            || self.origin(origin).is_some_and(|it| it.applied >= batch)
    }

    pub fn mark(&self) -> Mark {
        let bounds = self.stream_bounds();
        let offsets = bounds.first..bounds.next;
        Mark {
            epoch: self.epoch,
            spans: if self.stream.is_some() { vec![offsets] } else { self.backlog.spans() },
            is_stream: self.stream.is_some(),
            is_empty: self.is_empty(),
            departures: self.deaths - self.held_tally.count,
            restored: self.restored,
            names: self.stream().map(|stream| stream.names()).unwrap_or_default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stats().messages() == 0
    }

    /// The first `limit` live messages in `ids`: ready, unsettled, delayed or held. For one that has never
    /// left its cursor, the failures that it arrived with are in its facts.
    pub fn browse(&self, ids: Range<MessageId>, limit: usize) -> BTreeMap<MessageId, (Handling, Place)> {
        let of = |id, history: History, acquired: Option<u32>, held: Option<DeathReason>, place| {
            let delivered = acquired.is_some() || history.redelivered;
            (id, (Handling { delivered, acquired, failures: history.failures, held }, place))
        };
        let unsettled = self.consumers.iter().flat_map(|(_, it)| &it.unsettled).map(|it| &it.item);
        let delayed = self.delayed.histories().map(|it| (it, Place::Delayed));
        let returned = delayed.chain(self.backlog.returned().map(|it| (it, Place::Ready)));
        let recorded = unsettled
            .map(|it| {
                of(it.id, it.history, Some(it.history.returns.saturating_add(1)), None, Place::Unacknowledged)
            })
            .chain(returned.map(|((id, history), place)| of(id, history, Some(history.returns), None, place)))
            .chain(
                self.held
                    .values()
                    .map(|it| of(it.item.id, it.item.history, None, Some(it.reason), Place::Held)),
            )
            .filter(|(id, _)| ids.contains(id));
        let waiting = self.backlog.waiting(ids.clone()).take(limit);
        let mut found: BTreeMap<_, _> = waiting
            .map(|(id, delivered)| (id, (Handling { delivered, ..Handling::default() }, Place::Ready)))
            .collect();
        for (id, state) in recorded {
            found.insert(id, state);
            if found.len() > limit {
                found.pop_last();
            }
        }
        found
    }
}
