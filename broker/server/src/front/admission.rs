//! A connection's part in the node's budgets for publishes. A large message waits, after its header and
//! before its body is read, until the node has memory for it.

use std::sync::Arc;
use std::time::Instant;

use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;

use super::context::Context;
use super::limits;
use super::serial::Serial;
use crate::memory::{Memory, Window};

pub struct Admission {
    memory: Arc<Memory>,
    pub window: Window,
    /// The whole size of the large messages whose bodies are to come.
    announced: usize,
    /// With the time at which it lapses.
    permit: Option<(OwnedSemaphorePermit, Instant)>,
    request: Option<BoxFuture<'static, OwnedSemaphorePermit>>,
    /// The tickets of the channels that wait for `request`.
    waiting: Vec<Serial>,
}

impl Admission {
    pub fn new(memory: &Arc<Memory>) -> Self {
        let (memory, window) = (memory.clone(), Window::new(memory, limits::UNANSWERED_BYTES));
        Self { memory, window, announced: 0, permit: None, request: None, waiting: Vec::new() }
    }

    /// A large message begins. Pair it with [`Self::end`].
    pub fn announce(&mut self, size: usize, now: Instant) {
        let is_interleaved = self.expects_body();
        self.announced += size;
        if self.request.is_none() {
            match self.memory.try_admit(size) {
                Some(permit) => self.keep(permit, now),
                // Its frames would block those of the message that is under way.
                None if is_interleaved => {}
                None => self.request = Some(Box::pin(self.memory.admit(size))),
            }
        }
    }

    pub fn end(&mut self, size: usize) {
        self.announced -= size;
    }

    pub fn expects_body(&self) -> bool {
        self.announced > 0
    }

    pub fn is_waiting(&self) -> bool {
        self.request.is_some()
    }

    pub fn hold(&mut self, ticket: Serial) {
        self.waiting.push(ticket);
    }

    /// Cancel-safe. Give the permit to [`Context::on_admitted`].
    pub async fn granted(&mut self) -> Option<OwnedSemaphorePermit> {
        Some(self.request.as_mut()?.await)
    }

    fn keep(&mut self, mut permit: OwnedSemaphorePermit, now: Instant) {
        if let Some((earlier, _)) = self.permit.take() {
            permit.merge(earlier);
        }
        self.permit = Some((permit, now + limits::ADMISSION_TIME));
    }

    /// Gives back what is no longer needed.
    pub fn review(&mut self, unanswered: usize, vhost: &str, now: Instant) {
        self.window.review(unanswered, Some(vhost), now);
        // A message that waits for its own permit must not keep an earlier one's.
        let needed = unanswered + if self.is_waiting() { 0 } else { self.announced };
        self.permit.take_if(|(_, lapses_at)| needed == 0 || *lapses_at <= now);
        if let Some((permit, _)) = &mut self.permit {
            drop(permit.split(permit.num_permits().saturating_sub(needed)));
        }
    }

    pub fn lapses_at(&self) -> Option<Instant> {
        self.permit.as_ref().map(|&(_, at)| at)
    }

    /// For a connection that takes no more messages.
    pub fn leave(&mut self) {
        (self.permit, self.request) = (None, None);
    }
}

impl Context {
    /// Gives the tickets that may go on. An alarm that has begun meanwhile sends the connection to the back of the line.
    pub fn on_admitted(&mut self, permit: OwnedSemaphorePermit) -> Vec<Serial> {
        let admission = &mut self.admission;
        if self.alarm.is_some() {
            admission.request = Some(Box::pin(admission.memory.admit(permit.num_permits())));
            return Vec::new();
        }
        admission.request = None;
        admission.keep(permit, self.now);
        std::mem::take(&mut admission.waiting)
    }
}
