//! What a queue's leader remembers of its figures, for rates and forecasts.

use warren_core::ids::Millis;
use warren_core::queue::Queue;
use warren_core::trend::{Measured, RATE_SPAN, Trend};

use crate::client::{Motion, QueueFigure};

const SPAN: Millis = 60_000;

#[derive(Default)]
pub(super) struct Meter {
    trend: Trend<{ QueueFigure::COUNT }>,
    /// How long messages had been ready, and so waiting for a consumer, by `changed_at`.
    waited: Millis,
    changed_at: Millis,
}

impl Meter {
    pub fn new(now: Millis) -> Self {
        Self { changed_at: now, ..Self::default() }
    }

    /// Call before the queue changes.
    pub fn note(&mut self, queue: &Queue, now: Millis) {
        let mut trend = std::mem::take(&mut self.trend);
        trend.roll(now, SPAN, |start| self.figures(queue, start));
        *self = Self { trend, waited: self.waited_by(queue, now), changed_at: now };
    }

    pub fn tidy(&mut self, now: Millis) {
        self.trend.forget(now, SPAN);
    }

    /// Unless it is to be `whole`, it has only the past that rates need.
    pub fn motion(&self, queue: &Queue, now: Millis, whole: bool) -> Motion {
        let figures = self.figures(queue, now);
        let measured = self.trend.measured(now, SPAN, figures);
        let is_queue = queue.stream().is_none();
        Motion {
            drain_seconds: measured
                .seconds_until(QueueFigure::Messages as usize, 0, RATE_SPAN)
                .filter(|_| is_queue),
            capacity_per_mille: if queue.stats().consumers > 0 && is_queue { capacity(&measured) } else { 0 },
            figures: if whole { measured } else { self.trend.measured(now, RATE_SPAN, figures) },
        }
    }

    fn waited_by(&self, queue: &Queue, time: Millis) -> Millis {
        self.waited + if queue.has_ready() { time.saturating_sub(self.changed_at) } else { 0 }
    }

    /// In the order of [`QueueFigure`].
    fn figures(&self, queue: &Queue, time: Millis) -> [u64; QueueFigure::COUNT] {
        let (stats, traffic) = (queue.stats(), queue.traffic());
        [
            stats.messages(),
            stats.ready,
            stats.unsettled,
            traffic.published,
            traffic.delivered,
            traffic.redelivered,
            traffic.acked,
            self.waited_by(queue, time),
        ]
    }
}

/// The share of the time in which consumers took whatever there was.
fn capacity(measured: &Measured) -> u16 {
    let (waited, (start, length)) = (QueueFigure::Waited as usize, measured.rate_window());
    // Waiting goes on while nothing changes, so a later sample has more of it.
    let was_waiting = measured.value_at(QueueFigure::Ready as usize, start) > 0;
    let surplus = if was_waiting { measured.sampled_at(start) - start } else { 0 };
    let recently = measured.value(waited).saturating_sub(measured.value_at(waited, start)) + surplus;
    (1000 - 1000 * recently.min(length) / length) as u16
}
