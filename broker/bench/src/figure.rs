//! What scenarios measure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Rate,
    DrainRate,
    DeclareRate,
    ConnectRate,
    BrokerCpu,
    GeneratorCpu,
    IdleCpu,
    MedianConfirm,
    P99Confirm,
    Pause,
    StartTime,
    SeekTime,
    SeekRead,
    Memory,
    MemoryEach,
    Segments,
    SegmentBytes,
    LeaderChanges,
    LostContacts,
    TcpThroughput,
    TcpRoundTrip,
    SyncAppending,
    SyncOverwriting,
    SyncedWritesSmall,
    SyncedWritesLarge,
}

impl Figure {
    pub fn unit(self) -> &'static str {
        use Figure::*;
        match self {
            Rate | DrainRate => " msg/s",
            DeclareRate | ConnectRate => "/s",
            BrokerCpu | GeneratorCpu | MedianConfirm | P99Confirm => " µs",
            TcpRoundTrip | SyncAppending | SyncOverwriting => " µs",
            Pause | StartTime | SeekTime => " ms",
            IdleCpu => "% of a core",
            Memory | SegmentBytes | SeekRead => " MiB",
            MemoryEach => " KiB",
            TcpThroughput | SyncedWritesSmall | SyncedWritesLarge => " MB/s",
            Segments | LeaderChanges | LostContacts => "",
        }
    }

    pub fn more_is_better(self) -> bool {
        self.unit().ends_with("/s")
    }

    pub fn show(self, value: f64) -> String {
        format!("{}{}", three_digits(value), self.unit())
    }
}

/// Each figure's value in each round.
#[derive(Default, Serialize, Deserialize)]
pub struct Figures(BTreeMap<Figure, Vec<f64>>);

impl Figures {
    pub fn add(&mut self, figure: Figure, value: f64) {
        self.0.entry(figure).or_default().push(value);
    }

    /// For a figure that is a worst case.
    pub fn keep_highest(&mut self, figure: Figure, value: f64) {
        let highest = self.median(figure).map_or(value, |known| known.max(value));
        self.0.insert(figure, vec![highest]);
    }

    pub fn median(&self, figure: Figure) -> Option<f64> {
        quantile(&mut self.0.get(&figure)?.clone(), 0.5)
    }

    /// A line for each figure, with every round.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(figure, values)| {
            let values: Vec<_> = values.iter().copied().map(three_digits).collect();
            format!("{figure:?}: {}{}", values.join("; "), figure.unit())
        })
    }
}

/// Interpolates between the two nearest values.
pub fn quantile(values: &mut [f64], fraction: f64) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let position = values.len().checked_sub(1)? as f64 * fraction;
    let (below, above) = (values[position.floor() as usize], values[position.ceil() as usize]);
    Some(below + (above - below) * position.fract())
}

/// Rounds to three significant digits, and groups thousands.
pub fn three_digits(value: f64) -> String {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    let mut text = rounded.to_string();
    if rounded >= 1000.0 && rounded.is_finite() {
        (1..=text.len() - 3).rev().step_by(3).for_each(|position| text.insert(position, ','));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(quantile(&mut [900.0, 1.0, 20.0], 0.5), Some(20.0));
        assert_eq!(quantile(&mut [11.0, 9.0], 0.5), Some(10.0));
        assert_eq!(quantile(&mut (0..=100).map(f64::from).collect::<Vec<_>>(), 0.99), Some(99.0));
        assert_eq!(quantile(&mut [], 0.5), None);
    }

    #[test]
    fn numbers_have_three_digits() {
        let shown = [0.0, 0.04567, 12.34, 999.7, 123_456.0, 17_949_000.0].map(three_digits);
        assert_eq!(shown, ["0", "0.0457", "12.3", "1,000", "123,000", "17,900,000"]);
    }
}
