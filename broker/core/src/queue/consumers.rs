//! A queue's consumers, what each holds, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::backlog::{Item, Tally};
use super::{CONSUMER_WINDOW, ConsumeOptions, MAX_UNSETTLED, QueueKind, Settings, delivery_cost};
use crate::ids::{ConsumerId, Millis, NodeId};

pub(super) type Key = (NodeId, ConsumerId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsettled {
    pub number: u64,
    pub since: Millis,
    pub item: Item,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Consumer {
    pub options: ConsumeOptions,
    /// False for a get and after a cancel: the consumer only waits to settle what it holds.
    pub subscribed: bool,
    seniority: u64,
    in_line: bool,
    /// Cost of deliveries for which no credit has come back.
    in_transit: u64,
    /// The number of the next delivery.
    pub next: u64,
    /// Deliveries below this number are in an output.
    pub announced: u64,
    /// By rising number.
    pub unsettled: VecDeque<Unsettled>,
    /// For a consumer on credit: the number of the first delivery that it may not have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted: Option<u64>,
}

impl Consumer {
    pub fn has_room(&self) -> bool {
        let prefetch = match self.options.prefetch {
            0 => MAX_UNSETTLED,
            limit => limit.min(MAX_UNSETTLED),
        };
        self.wants_more() && self.unsettled.len() < prefetch as usize && !self.window_is_full()
    }

    pub fn wants_more(&self) -> bool {
        self.subscribed && self.granted.is_none_or(|granted| self.next < granted)
    }

    pub fn window_is_full(&self) -> bool {
        self.in_transit >= CONSUMER_WINDOW
    }

    /// Its claim to be the single active consumer.
    fn rank(&self, kind: QueueKind) -> i64 {
        if kind == QueueKind::Quorum { self.options.priority } else { 0 }
    }

    pub fn hand(&mut self, item: Item, now: Millis, held: &mut Tally) {
        held.add(&item.facts);
        self.in_transit += delivery_cost(item.facts.stored_size as usize);
        self.unsettled.push_back(Unsettled { number: self.next, since: now, item });
        self.next += 1;
    }

    /// Where the deliveries with these numbers lie in `unsettled`.
    pub fn positions(&self, numbers: RangeInclusive<u64>) -> std::ops::Range<usize> {
        let start = self.unsettled.partition_point(|held| held.number < *numbers.start());
        start..self.unsettled.partition_point(|held| held.number <= *numbers.end()).max(start)
    }

    /// When the oldest delivery becomes overdue.
    pub fn deadline(&self, settings: &Settings) -> Option<Millis> {
        let timeout = self.options.timeout.or(settings.consumer_timeout);
        let timeout = timeout.filter(|_| settings.kind == QueueKind::Quorum)?;
        Some(self.unsettled.front()?.since.saturating_add(timeout))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Consumers {
    all: BTreeMap<Key, Consumer>,
    /// The consumers that may have room: by falling priority, and in turn within one priority.
    line: VecDeque<(i64, Key)>,
    /// With a single active consumer, the one that is.
    active: Option<Key>,
    /// No consumer has a higher priority.
    top_priority: i64,
    exclusive: Option<Key>,
    arrivals: u64,
    pub subscribed: u32,
    pub tally: Tally,
    /// The consumer on credit that has been told that it is the single active one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub told_active: Option<Key>,
}

impl Consumers {
    pub fn get(&self, key: Key) -> Option<&Consumer> {
        self.all.get(&key)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<(&mut Consumer, &mut Tally)> {
        Some((self.all.get_mut(&key)?, &mut self.tally))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Consumer)> {
        self.all.iter().map(|(&key, consumer)| (key, consumer))
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = Key> {
        let first = (node, ConsumerId { client: crate::ids::ClientId(0), serial: 0 });
        self.all.range(first..).map(|(&key, _)| key).take_while(move |key| key.0 == node)
    }

    /// Federation links consume below priority 0, so that two queues do not pull from each other.
    pub fn any_waits(&self) -> bool {
        let is_served = |key| self.active.is_none_or(|active| active == key);
        self.iter().any(|(key, it)| it.options.priority >= 0 && it.has_room() && is_served(key))
    }

    pub fn has_exclusive(&self) -> bool {
        self.exclusive.is_some()
    }

    pub fn add(&mut self, key: Key, options: ConsumeOptions, subscribed: bool) {
        if self.all.contains_key(&key) {
            return;
        }
        self.arrivals += 1;
        self.top_priority = self.top_priority.max(options.priority);
        self.subscribed += u32::from(subscribed);
        if options.exclusive {
            self.exclusive = Some(key);
        }
        let consumer = Consumer {
            options,
            subscribed,
            seniority: self.arrivals,
            in_line: false,
            in_transit: 0,
            next: 0,
            announced: 0,
            unsettled: VecDeque::new(),
            granted: None,
        };
        self.all.insert(key, consumer);
        self.line_up(key);
    }

    pub fn cancel(&mut self, key: Key) {
        let Some(consumer) = self.all.get_mut(&key) else { return };
        self.subscribed -= u32::from(std::mem::take(&mut consumer.subscribed));
        if std::mem::take(&mut consumer.in_line) {
            self.line.retain(|&(_, other)| other != key);
        }
        if consumer.unsettled.is_empty() {
            self.all.remove(&key);
        }
        self.active.take_if(|active| *active == key);
        self.exclusive.take_if(|exclusive| *exclusive == key);
    }

    /// Takes back the deliveries with these numbers.
    pub fn settle(&mut self, key: Key, numbers: RangeInclusive<u64>) -> Vec<Item> {
        let Some(consumer) = self.all.get_mut(&key) else { return Vec::new() };
        let positions = consumer.positions(numbers);
        let items: Vec<Item> = consumer.unsettled.drain(positions).map(|held| held.item).collect();
        items.iter().for_each(|item| self.tally.remove(&item.facts));
        if !consumer.subscribed && consumer.unsettled.is_empty() {
            self.all.remove(&key);
        }
        self.line_up(key);
        items
    }

    pub fn credit(&mut self, key: Key, bytes: u64) {
        if let Some(consumer) = self.all.get_mut(&key) {
            consumer.in_transit = consumer.in_transit.saturating_sub(bytes);
            self.line_up(key);
        }
    }

    pub fn grant(&mut self, key: Key, total: u64) {
        if let Some(consumer) = self.all.get_mut(&key) {
            consumer.granted = Some(total);
            self.line_up(key);
        }
    }

    pub fn set_prefetch(&mut self, key: Key, prefetch: u32) {
        if let Some(consumer) = self.all.get_mut(&key) {
            consumer.options.prefetch = prefetch;
            self.line_up(key);
        }
    }

    /// Puts a consumer that has room at the back of its priority's line.
    pub fn line_up(&mut self, key: Key) {
        let Some(consumer) = self.all.get_mut(&key).filter(|it| !it.in_line && it.has_room()) else { return };
        consumer.in_line = true;
        let priority = consumer.options.priority;
        self.line.insert(self.line.partition_point(|&(other, _)| other >= priority), (priority, key));
    }

    /// Whose turn it is, and whether that consumer has no rival and so may take all that it has room for.
    /// The consumer leaves the line until [`Self::line_up`].
    pub fn next_turn(
        &mut self,
        settings: &Settings,
        is_silent: impl Fn(NodeId) -> bool,
    ) -> Option<(Key, bool)> {
        if settings.single_active_consumer {
            let key = self.elect(settings.kind).filter(|key| !is_silent(key.0))?;
            return self.all[&key].has_room().then_some((key, true));
        }
        loop {
            let (priority, key) = self.line.pop_front()?;
            let consumer = self.all.get_mut(&key).expect("only consumers are in line");
            consumer.in_line = false;
            if consumer.has_room() && !is_silent(key.0) {
                return Some((key, self.line.front().is_none_or(|&(next, _)| next < priority)));
            }
        }
    }

    /// An election waits for a message.
    pub fn active_or_next(&self, kind: QueueKind) -> Option<Key> {
        let busy = self.active.filter(|key| !self.all[key].unsettled.is_empty());
        busy.or_else(|| {
            let (best, rival) = self.best(kind)?;
            Some(self.active.filter(|key| self.all[key].rank(kind) >= rival.rank(kind)).unwrap_or(best))
        })
    }

    fn best(&self, kind: QueueKind) -> Option<(Key, &Consumer)> {
        let candidates = self.iter().filter(|(_, consumer)| consumer.subscribed);
        candidates.min_by_key(|(_, it)| (Reverse(it.rank(kind)), it.seniority))
    }

    /// The single active consumer, unless it must first make way for one of a higher priority.
    fn elect(&mut self, kind: QueueKind) -> Option<Key> {
        let rank = |consumer: &Consumer| consumer.rank(kind);
        let is_unrivalled =
            |key: &Key| kind == QueueKind::Classic || rank(&self.all[key]) >= self.top_priority;
        if self.active.as_ref().is_some_and(is_unrivalled) {
            return self.active;
        }
        let (best, top) = self.best(kind).map(|(key, rival)| (key, rank(rival)))?;
        self.top_priority = top;
        match self.active.map(|key| &self.all[&key]) {
            Some(active) if rank(active) >= top => {}
            Some(active) if !active.unsettled.is_empty() => return None,
            _ => self.active = Some(best),
        }
        self.active
    }
}
