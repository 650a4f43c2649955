//! A row with its outcomes, and whether Warren reached its target.

use super::{Outcome, Results};
use crate::cluster::Broker;
use crate::figure::{Figure, three_digits};
use crate::scenario::{Row, Scenario, Target};

pub struct Line<'a> {
    pub scenario: &'static Scenario,
    pub title: &'static str,
    pub figure: Figure,
    pub target: Target,
    results: &'a Results,
}

impl<'a> Line<'a> {
    /// None for a scenario that has never run.
    pub fn all(scenario: &'static Scenario, results: &'a Results) -> impl Iterator<Item = Self> {
        let line = move |&Row(title, figure, target)| Self { scenario, title, figure, target, results };
        scenario.rows.iter().map(line).filter(|line| line.outcomes().next().is_some())
    }

    pub fn outcome(&self, broker: Broker) -> Option<&'a Outcome> {
        self.results.latest(self.scenario.name, broker.label())
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &'a Outcome> {
        self.scenario.brokers.iter().filter_map(|broker| self.outcome(*broker))
    }

    pub fn median(&self, broker: Broker, figure: Figure) -> Option<f64> {
        self.outcome(broker).filter(|outcome| outcome.error.is_none())?.figures.median(figure)
    }

    pub fn baseline(&self) -> Option<f64> {
        self.outcome(Broker::Warren)?.baseline.median(self.figure)
    }

    pub fn times_better_than(&self, other: Broker) -> Option<f64> {
        let (ours, theirs) = (self.median(Broker::Warren, self.figure)?, self.median(other, self.figure)?);
        Some(if self.figure.more_is_better() { ours / theirs } else { theirs / ours })
    }

    /// To Warren's own baseline if the row has one, and otherwise to RabbitMQ.
    pub fn ratio(&self) -> Option<f64> {
        match self.baseline() {
            Some(baseline) => Some(self.median(Broker::Warren, self.figure)? / baseline),
            None => self.times_better_than(Broker::RabbitMq),
        }
    }

    /// `None` without a target, or without the figures to tell.
    pub fn is_met(&self) -> Option<bool> {
        Some(match self.target {
            Target::None => return None,
            Target::TimesBetter(least) | Target::AtLeastTimesBaseline(least) => self.ratio()? >= least,
            Target::AtMostTimesBaseline(most) => self.ratio()? <= most,
            Target::AtMost(most) => self.median(Broker::Warren, self.figure)? <= most,
        })
    }

    pub fn requirement(&self) -> String {
        match self.target {
            Target::None => String::new(),
            Target::TimesBetter(least) | Target::AtLeastTimesBaseline(least) => format!("≥ {least}"),
            Target::AtMostTimesBaseline(most) => format!("≤ {most}"),
            Target::AtMost(most) => format!("≤ {}", self.figure.show(most)),
        }
    }

    pub fn failure(&self) -> Option<String> {
        let Self { title, scenario: Scenario { name, .. }, .. } = self;
        if let Some((label, error)) =
            self.outcomes().find_map(|each| Some((&each.label, each.error.as_ref()?)))
        {
            return Some(format!("{title} ({name}) failed on {label}: {error}"));
        }
        let reached = match self.target {
            Target::AtMost(_) => self.figure.show(self.median(Broker::Warren, self.figure)?),
            _ => format!("a ratio of {}", three_digits(self.ratio()?)),
        };
        (!self.is_met()?).then(|| format!("{title} ({name}): {reached}, but must be {}", self.requirement()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog;

    /// Judges a scenario's first row. `other` is RabbitMQ's figure, or the baseline if only Warren runs it.
    fn fails(name: &str, rounds: &[f64], other: Option<f64>, error: Option<&str>) -> bool {
        let scenario = catalog::named(name).unwrap();
        let figure = scenario.rows[0].1;
        let [mut warren, mut rabbitmq] =
            [Broker::Warren, Broker::RabbitMq].map(|broker| Outcome::empty(name, broker.label()));
        rounds.iter().for_each(|value| warren.figures.add(figure, *value));
        warren.error = error.map(String::from);
        let others = if scenario.brokers.len() == 1 { &mut warren.baseline } else { &mut rabbitmq.figures };
        other.into_iter().for_each(|value| others.add(figure, value));
        let mut results = Results::default();
        results.outcomes = vec![warren, rabbitmq];
        Line::all(scenario, &results).next().unwrap().failure().is_some()
    }

    #[test]
    fn medians_are_judged_in_the_right_direction() {
        for (name, passing, failing, other) in [
            ("classic-16B", 150.0, 149.0, Some(10.0)),
            ("leader-killed", 50.0, 51.0, Some(100.0)),
            ("backlog-10M", 20.0, 21.0, Some(10.0)),
            ("follower", 50.0, 49.0, Some(100.0)),
            ("busy-machine", 0.0, 1.0, None),
        ] {
            assert!(!fails(name, &[passing, failing, passing], other, None), "{name}");
            assert!(fails(name, &[failing, passing, failing], other, None), "{name}");
        }
    }

    #[test]
    fn an_error_fails_but_a_missing_comparison_does_not() {
        assert!(fails("classic-16B", &[1000.0], Some(1.0), Some("message 7 is lost")));
        assert!(!fails("classic-16B", &[1.0], None, None));
    }
}
