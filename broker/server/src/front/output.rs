//! Bytes on their way to the peer, and what each run of deliveries among them is owed once it has left.

use std::collections::VecDeque;

use warren_core::ids::{ConsumerId, QueueId};

use crate::memory::{Spool, Spooled};

/// Deliveries to one consumer that lie together in the output.
pub struct Shipment {
    pub queue: QueueId,
    pub consumer: ConsumerId,
    /// What they took from the consumer's window. 0 for a get, which has none.
    pub cost: u64,
    /// The first and last delivery number, if they are acknowledged automatically.
    pub auto_ack: Option<(u64, u64)>,
}

/// Two buffers take turns, one filling while the other drains, so a partial write moves no bytes.
#[derive(Default)]
pub struct Output {
    /// What comes before both.
    spool: Spool,
    filling: Vec<u8>,
    draining: Vec<u8>,
    drained: usize,
    written: u64,
    /// Each with the position where it ends.
    shipments: VecDeque<(u64, Shipment)>,
    shipment_cost: u64,
}

impl Output {
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.filling
    }

    pub fn len(&self) -> usize {
        self.spool.len() + self.filling.len() + self.draining.len() - self.drained
    }

    /// At most what is unwritten and not bounded by a consumer's window.
    pub fn len_beyond_windows(&self) -> usize {
        // Framing and a long consumer tag can make a tiny delivery four times its cost.
        self.len().saturating_sub(self.shipment_cost as usize * 4)
    }

    /// Says that the output so far ends with this shipment.
    pub fn ship(&mut self, shipment: Shipment) {
        self.shipment_cost += shipment.cost;
        self.shipments.push_back((self.written + self.len() as u64, shipment));
    }

    /// These consumers have ended, so no window bounds what is left of their deliveries.
    pub fn end_windows(&mut self, ended: impl Fn(ConsumerId) -> bool) {
        for (_, shipment) in self.shipments.iter_mut().filter(|(_, shipment)| ended(shipment.consumer)) {
            self.shipment_cost -= std::mem::take(&mut shipment.cost);
        }
    }

    pub fn unwritten(&mut self) -> &[u8] {
        if !self.spool.is_empty() {
            return self.spool.front();
        }
        if self.drained == self.draining.len() {
            self.draining.clear();
            self.drained = 0;
            std::mem::swap(&mut self.draining, &mut self.filling);
        }
        &self.draining[self.drained..]
    }

    /// `count` bytes of [`Output::unwritten`] have left.
    pub fn advance(&mut self, count: usize) {
        match self.spool.is_empty() {
            true => self.drained += count,
            false => self.spool.advance(count),
        }
        self.written += count as u64;
    }

    pub fn pop_written(&mut self) -> Option<Shipment> {
        let (_, shipment) = self.shipments.pop_front_if(|(end, _)| *end <= self.written)?;
        self.shipment_cost -= shipment.cost;
        Some(shipment)
    }

    pub fn unwritten_shipments(&mut self) -> impl Iterator<Item = &mut Shipment> {
        self.shipments.iter_mut().map(|(_, shipment)| shipment)
    }

    /// Drops the bytes, for a peer that is gone. Their shipments never count as written.
    pub fn discard(&mut self) {
        self.spool = Spool::default();
        self.free_buffers();
    }

    pub fn shrink(&mut self) {
        if self.len() == 0 {
            self.discard();
            self.shipments.shrink_to_fit();
        }
    }
}

impl Spooled for Output {
    fn spool(&mut self) -> &mut Spool {
        &mut self.spool
    }

    fn footprint(&self) -> usize {
        self.filling.capacity() + self.draining.capacity()
    }

    fn progress(&self) -> (u64, u64) {
        (self.written + self.spool.len() as u64, self.written + self.len() as u64)
    }

    fn split(&mut self) -> (&mut Spool, impl Iterator<Item = &[u8]>) {
        (&mut self.spool, [&self.draining[self.drained..], &self.filling[..]].into_iter())
    }

    fn free_buffers(&mut self) {
        (self.filling, self.draining, self.drained) = (Vec::new(), Vec::new(), 0);
    }
}
