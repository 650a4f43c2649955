//! The messages that a link has taken and not yet handed over.
//!
//! One that the destination refuses is kept and sent again, and not given back: a source counts each
//! return, and drops the message at its delivery limit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::client::{Client, Message};
use super::settings::AckMode;
use crate::budget::{Budget, Share};

/// A link may always hold this much, and up to the next while the node has room. A larger message waits for room.
const OWN_BYTES: usize = 128 * 1024;
const MAX_BYTES: usize = 8 << 20;
const OVERHEAD_BYTES: usize = 256;
const UNWRITTEN_BYTES: usize = 128 * 1024;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

struct Held {
    /// Its place in the order of arrival.
    serial: u64,
    /// `None` if the source expects no ack.
    tag: Option<u64>,
    message: Message,
    is_returned: bool,
    has_failed: bool,
}

impl Held {
    fn size(&self) -> usize {
        let Message { exchange, routing_key, properties, body, .. } = &self.message;
        OVERHEAD_BYTES + exchange.len() + routing_key.len() + properties.len() + body.len()
    }
}

pub struct Load {
    mode: AckMode,
    memory: Share,
    /// For a large body that is arriving.
    reserved: Option<Share>,
    arrivals: u64,
    /// By serial.
    waiting: BTreeMap<u64, Held>,
    /// By the number of the publish.
    unconfirmed: BTreeMap<u64, Held>,
    refused: Vec<Held>,
    published: u64,
    /// How many may be unconfirmed. A nack can leave copies in other queues, so one message tests the way.
    window: usize,
    is_paused: bool,
    pause: Duration,
    pub retry_at: Option<Instant>,
    open_tags: BTreeSet<u64>,
    due_acks: Vec<u64>,
    failed: usize,
    trouble: String,
    pub forwarded: u64,
}

impl Load {
    pub fn new(mode: AckMode, memory: &Budget) -> Self {
        Self {
            mode,
            memory: memory.empty_share(),
            reserved: None,
            arrivals: 0,
            waiting: BTreeMap::new(),
            unconfirmed: BTreeMap::new(),
            refused: Vec::new(),
            published: 0,
            window: usize::MAX,
            is_paused: false,
            pause: FIRST_PAUSE,
            retry_at: None,
            open_tags: BTreeSet::new(),
            due_acks: Vec::new(),
            failed: 0,
            trouble: String::new(),
            forwarded: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len() + self.unconfirmed.len() + self.refused.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether to read on from a source that is sending a body of this size, or none.
    pub fn make_room(&mut self, expected_bytes: usize) -> bool {
        let (held, budget) = (self.memory.amount(), self.memory.budget());
        if expected_bytes <= OWN_BYTES {
            self.reserved = None;
            return held < OWN_BYTES || (held < MAX_BYTES && budget.has_room());
        }
        if self.reserved.is_none() && held < MAX_BYTES {
            self.reserved = budget.try_overdraw(expected_bytes);
        }
        self.reserved.is_some()
    }

    /// Ends when other links have made room, if that is what is lacking.
    pub async fn relieved(&self) {
        match self.memory.budget() {
            budget if self.memory.amount() < MAX_BYTES => budget.room().await,
            _ => std::future::pending().await,
        }
    }

    pub fn owes_acks(&self) -> bool {
        !self.due_acks.is_empty()
    }

    /// Why a message that is held has not got through.
    pub fn trouble(&self) -> Option<&str> {
        (self.failed > 0).then_some(&self.trouble)
    }

    pub fn add(&mut self, tag: u64, message: Message) {
        self.arrivals += 1;
        let tag = (self.mode != AckMode::NoAck).then_some(tag);
        let held = Held { serial: self.arrivals, tag, message, is_returned: false, has_failed: false };
        self.memory.set(self.memory.amount() + held.size());
        self.reserved = None;
        self.open_tags.extend(tag);
        self.waiting.insert(held.serial, held);
    }

    /// For a message that is not to be forwarded.
    pub fn discard(&mut self, tag: u64) {
        self.due_acks.extend((self.mode != AckMode::NoAck).then_some(tag));
    }

    pub fn publish(&mut self, destination: &mut Client, needs_route: bool) {
        if self.retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.waiting.extend(self.refused.drain(..).map(|held| (held.serial, held)));
            (self.is_paused, self.pause) = (false, (self.pause * 2).min(LONGEST_PAUSE));
        }
        while !self.is_paused
            && self.unconfirmed.len() < self.window
            && destination.unwritten() < UNWRITTEN_BYTES
            && let Some((_, mut held)) = self.waiting.pop_first()
        {
            destination.publish(&held.message, needs_route && self.mode == AckMode::OnConfirm);
            if self.mode == AckMode::OnConfirm {
                (held.is_returned, self.published) = (false, self.published + 1);
                self.unconfirmed.insert(self.published, held);
            } else {
                self.complete(held);
            }
        }
    }

    /// A return has no number, so each message that it could be is sent again. The broker may have changed
    /// the properties.
    pub fn on_return(&mut self, returned: &Message) {
        let is_like = |held: &Held| {
            held.message.body == returned.body && held.message.routing_key == returned.routing_key
        };
        let is_same = |held: &Held| {
            held.message.properties == returned.properties && held.message.exchange == returned.exchange
        };
        let is_unchanged = self.unconfirmed.values().any(|held| is_like(held) && is_same(held));
        for held in self.unconfirmed.values_mut() {
            held.is_returned |= is_like(held) && (is_same(held) || !is_unchanged);
        }
    }

    pub fn on_confirm(&mut self, number: u64, is_multiple: bool, is_taken: bool) {
        let numbers = match (is_multiple, number) {
            (true, 0) => 0..=u64::MAX,
            (true, _) => 0..=number,
            (false, _) => number..=number,
        };
        while let Some((&number, _)) = self.unconfirmed.range(numbers.clone()).next()
            && let Some(mut held) = self.unconfirmed.remove(&number)
        {
            if is_taken {
                self.window = self.window.saturating_add(1);
            } else {
                (self.window, self.is_paused) = (1, true);
            }
            if is_taken && !held.is_returned {
                self.complete(held);
                continue;
            }
            let why = if is_taken {
                "the destination has no route for a message"
            } else {
                "the destination refuses a message"
            };
            self.note_failure(&mut held, why);
            self.refused.push(held);
            self.retry_at.get_or_insert_with(|| Instant::now() + self.pause);
        }
    }

    pub fn ack(&mut self, source: &mut Client) {
        let first_open = self.open_tags.first().copied().unwrap_or(u64::MAX);
        if let Some(last) = self.due_acks.iter().copied().filter(|&tag| tag < first_open).max() {
            source.ack(last, true);
        }
        self.due_acks.drain(..).filter(|&tag| tag > first_open).for_each(|tag| source.ack(tag, false));
    }

    pub fn lose_destination(&mut self, why: &str) {
        for mut held in std::mem::take(&mut self.unconfirmed).into_values() {
            self.note_failure(&mut held, why);
            self.waiting.insert(held.serial, held);
        }
        self.waiting.extend(self.refused.drain(..).map(|held| (held.serial, held)));
        (self.published, self.window, self.is_paused, self.retry_at) = (0, 1, false, None);
    }

    /// What the source will deliver again is let go, but for the oldest that has failed. Until that one has
    /// got through, consuming again would only use up deliveries.
    pub fn lose_source(&mut self, will_redeliver: bool) {
        let mut unsent: Vec<Held> =
            std::mem::take(&mut self.waiting).into_values().chain(self.refused.drain(..)).collect();
        let probe = unsent.iter().filter(|held| held.has_failed).map(|held| held.serial).min();
        for mut held in unsent.drain(..) {
            if held.tag.take().is_some() && will_redeliver && Some(held.serial) != probe {
                self.release(&held);
            } else {
                self.waiting.insert(held.serial, held);
            }
        }
        self.unconfirmed.values_mut().for_each(|held| held.tag = None);
        self.open_tags.clear();
        self.due_acks.clear();
    }

    fn note_failure(&mut self, held: &mut Held, why: &str) {
        self.failed += usize::from(!std::mem::replace(&mut held.has_failed, true));
        why.clone_into(&mut self.trouble);
    }

    fn complete(&mut self, held: Held) {
        self.release(&held);
        self.forwarded += 1;
        if held.has_failed {
            self.pause = FIRST_PAUSE;
        }
        self.due_acks.extend(held.tag.filter(|tag| self.open_tags.remove(tag)));
    }

    fn release(&mut self, held: &Held) {
        self.memory.shrink(held.size());
        self.failed -= usize::from(held.has_failed);
    }
}
