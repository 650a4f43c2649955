//! How much one connection may have published that its queues have not answered.
//!
//! All vhosts share the log, the shards and the CPUs, so a confirm waits behind whatever is on its way.
//! While one vhost has a *modest* publisher, the others' heavy ones therefore *yield*: they share a small window.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Memory, TIGHT_WINDOW};
use crate::budget::{Budget, Share};

/// A modest publisher has had no more than this on its way. No window is smaller.
const MODEST: usize = 16 << 10;
/// A modest publisher is remembered for this many periods.
const REMEMBERED: u32 = 10;
const PERIOD: Duration = Duration::from_millis(100);
/// What has no answer for this long waits for a queue that is down, and is in nobody's way.
const STUCK: Duration = Duration::from_millis(100);

/// A vhost's hash and a period, in one word.
#[derive(Clone, Copy, PartialEq)]
struct Stamp(u64);

impl Stamp {
    fn is_same_vhost(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32
    }

    fn is_near(self, other: Self) -> bool {
        (self.0 as u32).abs_diff(other.0 as u32) <= REMEMBERED
    }
}

/// Which vhosts have had a modest publisher lately.
pub(super) struct Neighbours {
    shared_window: usize,
    /// Counts the connections that yield, and have more than [`MODEST`] on its way.
    heavy: Budget,
    /// The stamps of the latest two vhosts. Every publisher looks, so there is no lock.
    latest: [AtomicU64; 2],
    hasher: RandomState,
    started: Instant,
}

impl Neighbours {
    pub fn new(shared_window: usize) -> Self {
        let (heavy, started) = (Budget::new(usize::MAX), Instant::now());
        Self { shared_window, heavy, latest: Default::default(), hasher: RandomState::new(), started }
    }

    fn stamp(&self, vhost: &str, now: Instant) -> Stamp {
        let period = now.saturating_duration_since(self.started).as_millis() / PERIOD.as_millis();
        Stamp(self.hasher.hash_one(vhost) << 32 | u64::from((period as u32).wrapping_add(REMEMBERED + 1)))
    }

    fn note_modest(&self, stamp: Stamp) {
        let before = Stamp(self.latest[0].load(Relaxed));
        if before != stamp {
            self.latest[0].store(stamp.0, Relaxed);
        }
        if !before.is_same_vhost(stamp) {
            self.latest[1].store(before.0, Relaxed);
        }
    }

    fn has_other(&self, stamp: Stamp) -> bool {
        let mut latest = self.latest.iter().map(|it| Stamp(it.load(Relaxed)));
        latest.any(|seen| !seen.is_same_vhost(stamp) && seen.is_near(stamp))
    }
}

pub struct Window {
    memory: Arc<Memory>,
    usual: usize,
    unanswered: Share,
    heavy: Share,
    /// The most that has been unanswered since all was answered.
    peak: usize,
    /// While it yields: its part of the shared window, and what is stuck.
    narrowed: Option<usize>,
    stuck: usize,
    /// When all that is unanswered will count as stuck.
    stuck_at: Option<Instant>,
}

impl Window {
    pub fn new(memory: &Arc<Memory>, usual: usize) -> Self {
        let (unanswered, heavy) = (memory.incoming.empty_share(), memory.neighbours.heavy.empty_share());
        let memory = memory.clone();
        Self { memory, usual, unanswered, heavy, peak: 0, narrowed: None, stuck: 0, stuck_at: None }
    }

    pub fn size(&self) -> usize {
        let size = if self.memory.incoming.has_room() { self.usual } else { TIGHT_WINDOW };
        self.narrowed.map_or(size, |narrowed| narrowed.min(size))
    }

    /// The most to read at once.
    pub fn read_limit(&self) -> usize {
        self.narrowed.map_or(usize::MAX, |size| size.saturating_sub(self.unanswered.amount()).max(MODEST))
    }

    pub fn next_review(&self) -> Option<Instant> {
        self.stuck_at.filter(|_| self.narrowed.is_some())
    }

    /// Call it at the end of each batch. `vhost` is None for a connection that only consumes.
    pub fn review(&mut self, unanswered: usize, vhost: Option<&str>, now: Instant) {
        let before = self.unanswered.amount();
        self.unanswered.set(unanswered);
        let Some(vhost) = vhost.filter(|_| before > 0 || unanswered > 0) else { return };
        self.review_stuck(unanswered, unanswered < before, now);

        let neighbours = &self.memory.neighbours;
        let stamp = neighbours.stamp(vhost, now);
        if unanswered == 0 && self.peak <= MODEST {
            neighbours.note_modest(stamp);
        }
        self.peak = if unanswered == 0 { 0 } else { self.peak.max(unanswered) };

        let yields = neighbours.has_other(stamp);
        self.heavy.set(usize::from(yields && unanswered - self.stuck > MODEST));
        let others = neighbours.heavy.used() - self.heavy.amount();
        let part = (neighbours.shared_window / (others + 1)).max(MODEST);
        self.narrowed = yields.then(|| part.saturating_add(self.stuck));
    }

    fn review_stuck(&mut self, unanswered: usize, has_answer: bool, now: Instant) {
        let stuck_at = self.stuck_at.filter(|_| !has_answer).unwrap_or(now + STUCK);
        self.stuck = if stuck_at <= now { unanswered } else { self.stuck.min(unanswered) };
        self.stuck_at = (unanswered > self.stuck).then_some(stuck_at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: usize = 4 << 20;
    const SHARED: usize = 96 << 10;

    fn windows<const N: usize>() -> [Window; N] {
        let memory = Arc::new(Memory::new(1 << 30, 1 << 20, SHARED, "unused".as_ref()));
        [(); N].map(|()| Window::new(&memory, USUAL))
    }

    fn publish(window: &mut Window, bytes: usize, vhost: &str, now: Instant) {
        window.review(bytes, Some(vhost), now);
        window.review(0, Some(vhost), now);
    }

    #[test]
    fn heavy_publishers_share_a_window_while_another_vhost_has_a_modest_one() {
        let ([mut modest, mut first, mut second], now) = (windows(), Instant::now());
        publish(&mut modest, 100, "flood", now);
        publish(&mut second, USUAL, "other flood", now);
        publish(&mut first, USUAL, "flood", now);
        assert_eq!((first.size(), first.read_limit()), (USUAL, usize::MAX));

        publish(&mut modest, 100, "quiet", now);
        publish(&mut modest, 100, "flood", now);
        first.review(2 * MODEST, Some("flood"), now);
        assert_eq!((first.size(), first.read_limit()), (SHARED, SHARED - 2 * MODEST));
        publish(&mut second, USUAL, "flood", now);
        assert_eq!(second.size(), SHARED / 2);

        publish(&mut first, 100, "flood", now + (REMEMBERED + 1) * PERIOD);
        assert_eq!(first.size(), USUAL);
    }

    #[test]
    fn what_waits_for_a_queue_that_is_down_takes_none_of_the_shared_window() {
        let ([mut modest, mut mixed], now) = (windows(), Instant::now());
        publish(&mut modest, 100, "quiet", now);
        mixed.review(SHARED, Some("flood"), now);
        assert_eq!((mixed.size(), mixed.next_review()), (SHARED, Some(now + STUCK)));
        mixed.review(SHARED, Some("flood"), now + STUCK);
        assert_eq!((mixed.size(), mixed.next_review()), (2 * SHARED, None));
        // A healthy queue answers, and then the other.
        for (unanswered, size) in [(SHARED + 100, 2 * SHARED), (SHARED, 2 * SHARED), (0, SHARED)] {
            mixed.review(unanswered, Some("flood"), now + STUCK);
            assert_eq!(mixed.size(), size);
        }
    }

    #[test]
    fn nobody_yields_to_a_consumer() {
        let ([mut consumer, mut heavy], now) = (windows(), Instant::now());
        consumer.review(100, None, now);
        consumer.review(0, None, now);
        publish(&mut heavy, USUAL, "flood", now);
        assert_eq!(heavy.size(), USUAL);
    }
}
