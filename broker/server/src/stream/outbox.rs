//! A connection's requests to streams, and what each answer will mean.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use warren_cluster::client::{Event, Request, Ticket};
use warren_core::ids::{ClientId, ConsumerId, QueueId};
use warren_core::queue::Op;
use warren_protocol::stream::Correlation;

use super::limits;
use super::publishers::Sent;
use crate::broker::Client;
use crate::memory::{Memory, Window};

/// Bounds the count of small requests.
const REQUEST_COST: usize = 512;

pub enum Purpose {
    Append(Sent),
    /// Answers a DeclarePublisher.
    Claim(Correlation),
    Subscribe(ConsumerId),
    /// The answer only makes room.
    Unheeded,
}

pub struct Outbox {
    client: Client,
    last_ticket: Ticket,
    /// Each with its cost.
    unanswered: HashMap<Ticket, (usize, Purpose)>,
    unanswered_cost: usize,
    pub window: Window,
    has_published: bool,
    has_alarm: bool,
    /// Appends that wait for an alarm to end. They count as unanswered.
    held: Vec<Request>,
}

impl Outbox {
    pub fn new(client: Client, memory: &Arc<Memory>) -> Self {
        let (unanswered, has_published, has_alarm, held) = Default::default();
        let window = Window::new(memory, limits::UNANSWERED_BYTES);
        Self {
            client,
            last_ticket: 0,
            unanswered,
            unanswered_cost: 0,
            window,
            has_published,
            has_alarm,
            held,
        }
    }

    pub fn client(&self) -> ClientId {
        self.client.id()
    }

    pub fn submit(&mut self, queue: QueueId, op: Op, purpose: Purpose) {
        let (cost, is_append) = (op.payload_size() + REQUEST_COST, matches!(purpose, Purpose::Append(_)));
        self.has_published |= is_append;
        self.last_ticket += 1;
        self.unanswered.insert(self.last_ticket, (cost, purpose));
        self.unanswered_cost += cost;
        let request = Request { queue, op, ticket: Some(self.last_ticket) };
        if is_append && self.has_alarm { self.held.push(request) } else { self.client.submit(request) }
    }

    pub fn review_window(&mut self, vhost: &str, now: Instant) {
        self.window.review(self.unanswered_cost, self.has_published.then_some(vhost), now);
    }

    pub fn flush(&mut self) {
        self.client.flush();
    }

    pub fn set_alarm(&mut self, has_alarm: bool) {
        self.has_alarm = has_alarm;
        if !has_alarm {
            std::mem::take(&mut self.held).into_iter().for_each(|request| self.client.submit(request));
        }
    }

    pub fn is_blocked(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.unanswered_cost < if self.is_blocked() { limits::BLOCKED_BYTES } else { self.window.size() }
    }

    pub fn awaits_answers(&self) -> bool {
        self.unanswered.len() > self.held.len()
    }

    /// Cancel-safe.
    pub async fn next_events(&mut self) -> Vec<Event> {
        self.client.next().await
    }

    pub fn take_purpose(&mut self, ticket: Ticket) -> Option<Purpose> {
        let (cost, purpose) = self.unanswered.remove(&ticket)?;
        self.unanswered_cost -= cost;
        Some(purpose)
    }

    pub fn shrink(&mut self) {
        self.unanswered.shrink_to_fit();
    }
}
