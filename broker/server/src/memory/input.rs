//! What a connection has read and cannot pass on yet.

use std::sync::Arc;

use bytes::BufMut;
use bytes::buf::Limit;

use super::{Memory, TIGHT_WINDOW};
use crate::budget::Share;

/// A read starts small, and grows while the socket keeps filling it.
const SMALLEST_READ: usize = 1024;
const LARGEST_READ: usize = 256 * 1024;
const LARGEST_SCATTERED_READ: usize = 1024 * 1024;

pub struct Input {
    memory: Arc<Memory>,
    bytes: Vec<u8>,
    read_size: usize,
    unfinished: Share,
}

impl Input {
    pub const REFUSAL: &str = "the node has no memory left for unfinished frames and messages";

    pub fn new(memory: &Arc<Memory>, bytes: Vec<u8>) -> Self {
        let unfinished = memory.unfinished.empty_share();
        Self { memory: memory.clone(), bytes, read_size: SMALLEST_READ, unfinished }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// With room for a read of at most `limit` bytes.
    pub fn buffer(&mut self, limit: usize) -> Limit<&mut Vec<u8>> {
        if self.bytes.capacity() - self.bytes.len() < self.read_size / 2 {
            self.bytes.reserve_exact(self.read_size);
        }
        (&mut self.bytes).limit(limit)
    }

    /// Call it after a read. Returns whether there is anything to [`Self::shrink`].
    pub fn grow_if_filled(&mut self, is_scattered: bool) -> bool {
        if self.bytes.len() == self.bytes.capacity() {
            let largest = if is_scattered { LARGEST_SCATTERED_READ } else { LARGEST_READ };
            self.read_size = (self.read_size * 16).min(largest);
        }
        self.read_size > SMALLEST_READ
    }

    pub fn consume(&mut self, count: usize) {
        self.bytes.drain(..count);
        if self.read_size > TIGHT_WINDOW && (self.is_tight() || !self.memory.incoming.has_room()) {
            self.read_size = TIGHT_WINDOW;
            self.bytes.shrink_to(self.bytes.len() + TIGHT_WINDOW);
        }
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to(SMALLEST_READ);
        self.read_size = SMALLEST_READ;
    }

    pub fn is_tight(&self) -> bool {
        self.unfinished.budget().is_tight()
    }

    /// Counts these bytes and those that the connection holds `elsewhere`. False means that they are dropped,
    /// and it must end. One that holds little, or no more than before, never has to.
    pub fn settle(&mut self, elsewhere: usize) -> bool {
        let held = self.bytes.len() + elsewhere;
        let is_growing = held > self.unfinished.amount().max(TIGHT_WINDOW / 8);
        let is_allowed = !is_growing || self.unfinished.budget().has_room();
        self.unfinished.set(held);
        if !is_allowed {
            self.bytes = Vec::new();
        }
        is_allowed
    }
}
