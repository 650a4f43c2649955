//! How a set of figures has moved lately, for rates, charts and forecasts.
//!
//! A sample is taken just before the figures first change in a step, so figures at rest cost nothing.

use serde::{Deserialize, Serialize};

use crate::ids::Millis;

pub const STEP: Millis = 5_000;
/// What a rate needs: it covers the last whole step and the present one.
pub const RATE_SPAN: Millis = 2 * STEP;

/// Each sample holds from the step after the one before it, up to its own time.
#[derive(Clone, Debug, Default)]
pub struct Trend<const N: usize, const EVERY: Millis = STEP>(Vec<(Millis, [u64; N])>);

impl<const N: usize, const EVERY: Millis> Trend<N, EVERY> {
    /// Call before each change. `figures` is given the start of the step.
    pub fn roll(&mut self, now: Millis, span: Millis, figures: impl FnOnce(Millis) -> [u64; N]) {
        let start = now - now % EVERY;
        if self.0.last().is_none_or(|&(at, _)| at != start) {
            self.forget(now, span);
            self.0.reserve_exact(1);
            self.0.push((start, figures(start)));
        }
    }

    /// Drops what is older than `span`, and what a clock that went back has left in the future.
    pub fn forget(&mut self, now: Millis, span: Millis) {
        self.0.retain(|&(at, _)| at <= now && now - at <= span);
        if self.0.is_empty() {
            self.0 = Vec::new();
        }
    }

    pub fn measured(&self, now: Millis, span: Millis, figures: [u64; N]) -> Measured {
        let kept = self.0.iter().filter(|&&(at, _)| at <= now && now - at <= span);
        let earlier = kept.map(|(at, figures)| (*at, figures.to_vec())).collect();
        Measured { now, span, figures: figures.to_vec(), earlier }
    }
}

/// Figures by their position, and their past. One that a node of another version lacks is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measured {
    now: Millis,
    span: Millis,
    figures: Vec<u64>,
    earlier: Vec<(Millis, Vec<u64>)>,
}

impl Measured {
    pub fn span(&self) -> Millis {
        self.span
    }

    pub fn value(&self, figure: usize) -> u64 {
        self.figures.get(figure).copied().unwrap_or(0)
    }

    /// Exact for the start of a step within the span.
    pub fn value_at(&self, figure: usize, time: Millis) -> u64 {
        self.sample(time).1.get(figure).copied().unwrap_or(0)
    }

    /// The time of the sample that holds at `time`.
    pub fn sampled_at(&self, time: Millis) -> Millis {
        self.sample(time).0
    }

    fn sample(&self, time: Millis) -> (Millis, &[u64]) {
        let found = self.earlier.get(self.earlier.partition_point(|(at, _)| *at < time));
        found.map_or((self.now, &self.figures), |(at, figures)| (*at, figures))
    }

    /// The start of the last whole step, and how long ago that is.
    pub fn rate_window(&self) -> (Millis, Millis) {
        let start = (self.now - self.now % STEP).saturating_sub(STEP);
        (start, (self.now - start).max(1))
    }

    /// The change in a second.
    pub fn rate(&self, figure: usize) -> f64 {
        let (start, length) = self.rate_window();
        (self.value(figure) as f64 - self.value_at(figure, start) as f64) * 1000.0 / length as f64
    }

    /// In how many seconds the figure will be down at `floor`, at its pace since its last peak.
    /// `None` unless it has fallen within the last `lately`.
    pub fn seconds_until(&self, figure: usize, floor: u64, lately: Millis) -> Option<u64> {
        let (value, since) = (self.value(figure), self.now.saturating_sub(lately));
        if value >= self.value_at(figure, since.next_multiple_of(STEP)) {
            return None;
        }
        let past = self.earlier.iter().map(|&(at, _)| (self.value_at(figure, at), at));
        let (peak, at) = past.max()?;
        let left = u128::from(value.saturating_sub(floor)) * u128::from(self.now.saturating_sub(at));
        let fallen = u128::from(peak.checked_sub(value).filter(|&fallen| fallen > 0)?);
        Some(u64::try_from(left.div_ceil(fallen * 1000)).unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Millis = 60_000;

    /// Sets one figure at those times, and measures it at `now`.
    fn measure(changes: &[(Millis, u64)], now: Millis) -> Measured {
        let (mut trend, mut figures) = (Trend::<1>::default(), [0]);
        for &(at, value) in changes {
            trend.roll(at, MINUTE, |_| figures);
            figures = [value];
        }
        trend.measured(now, MINUTE, figures)
    }

    #[test]
    fn a_rate_shows_at_once_and_ends_within_two_steps() {
        let rates = [101_000, 104_999, 105_000, 109_000, 110_000, 900_000]
            .map(|now| measure(&[(100_500, 90)], now).rate(0).round());
        assert_eq!(rates, [15.0, 9.0, 18.0, 10.0, 0.0, 0.0]);
    }

    #[test]
    fn every_step_has_the_value_that_it_began_with() {
        let measured = measure(&[(101_000, 1), (102_000, 2), (117_000, 3)], 131_000);
        let values: Vec<_> =
            (95..=130).step_by(5).map(|second| measured.value_at(0, second * 1000)).collect();
        assert_eq!(values, [0, 0, 2, 2, 2, 3, 3, 3]);
        assert_eq!(measured.value_at(1, 100_000), 0);
    }

    #[test]
    fn a_forecast_goes_by_the_pace_since_the_peak_and_ends_with_the_fall() {
        let changes = [(71_000, 1000), (101_000, 900), (106_000, 800)];
        assert_eq!(measure(&changes, 110_000).seconds_until(0, 0, RATE_SPAN), Some(40));
        assert_eq!(measure(&changes, 110_000).seconds_until(0, 600, RATE_SPAN), Some(10));
        assert_eq!(measure(&changes, 121_000).seconds_until(0, 0, RATE_SPAN), None);
        assert_eq!(measure(&changes[..1], 72_000).seconds_until(0, 0, RATE_SPAN), None);
    }

    #[test]
    fn samples_are_bounded_and_a_clock_that_goes_back_drops_them() {
        let mut trend = Trend::<1>::default();
        (0..1000).for_each(|second| trend.roll(second * 1000, MINUTE, |_| [second]));
        assert_eq!(trend.0.len(), 13);
        trend.roll(7_000, MINUTE, |_| [1]);
        assert_eq!(trend.0, [(5_000, [1])]);
    }
}
