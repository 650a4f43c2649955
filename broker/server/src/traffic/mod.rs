//! What a node counts, and how those figures have moved.

mod exchanges;
mod history;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use warren_core::ids::Millis;
use warren_core::trend::{Measured, RATE_SPAN, Trend};

pub use self::exchanges::{ExchangeCounter, ExchangeTraffic};
pub use self::history::{History, LONGEST_HISTORY, record};

/// Peers know these by number: add only at the end.
#[derive(Clone, Copy)]
pub enum Figure {
    Published,
    Confirmed,
    Delivered,
    Redelivered,
    Acked,
    Returned,
    Dropped,
    ConnectionsOpened,
    ConnectionsClosed,
    ChannelsOpened,
    ChannelsClosed,
    QueuesDeclared,
    /// This and the next are the cluster's, not the node's.
    QueuesCreated,
    QueuesDeleted,
    /// This and the next two are of the queues that the node leads.
    Messages,
    Ready,
    Unsettled,
    DiskFree,
    MemoryUsed,
}

impl Figure {
    /// The first so many count messages, which a channel does too.
    pub const OF_CHANNELS: usize = Self::Dropped as usize + 1;
    /// The first so many are counted. The others are looked up.
    pub const COUNTED: usize = Self::QueuesDeclared as usize + 1;
    pub const ALL: usize = Self::MemoryUsed as usize + 1;
}

#[derive(Default)]
pub struct Counters([AtomicU64; Figure::COUNTED]);

impl Counters {
    pub fn add(&self, figure: Figure, count: u64) {
        self.0[figure as usize].fetch_add(count, Relaxed);
    }

    pub fn add_all(&self, counts: [u64; Figure::COUNTED]) {
        for (counter, count) in self.0.iter().zip(counts).filter(|&(_, count)| count > 0) {
            counter.fetch_add(count, Relaxed);
        }
    }

    pub fn get(&self, figure: Figure) -> u64 {
        self.0[figure as usize].load(Relaxed)
    }

    pub fn connections(&self) -> u64 {
        self.get(Figure::ConnectionsOpened).saturating_sub(self.get(Figure::ConnectionsClosed))
    }

    pub fn channels(&self) -> u64 {
        self.get(Figure::ChannelsOpened).saturating_sub(self.get(Figure::ChannelsClosed))
    }

    pub fn messages_moved(&self) -> u64 {
        self.get(Figure::Published).wrapping_add(self.get(Figure::Delivered))
    }
}

/// Counts with as much of their past as rates need.
pub struct Tally<const N: usize> {
    counts: [u64; N],
    trend: Trend<N>,
}

/// The bytes that a connection has read, and written.
pub type Octets = Tally<2>;

impl<const N: usize> Default for Tally<N> {
    fn default() -> Self {
        Self { counts: [0; N], trend: Trend::default() }
    }
}

impl<const N: usize> Tally<N> {
    pub fn add(&mut self, position: usize, count: u64, now: Millis) {
        self.trend.roll(now, RATE_SPAN, |_| self.counts);
        self.counts[position] += count;
    }

    pub fn measured(&self, now: Millis) -> Measured {
        self.trend.measured(now, RATE_SPAN, self.counts)
    }
}

impl Octets {
    pub const READ: usize = 0;
    pub const WRITTEN: usize = 1;
}
