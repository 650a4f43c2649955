//! The results in Markdown.

use super::verdict::Line;
use super::{MACHINE, Outcome, Results};
use crate::cluster::Broker;
use crate::figure::{Figure, three_digits};
use crate::machine::LIMITS;

const HEADING: [&str; 7] = [
    "Scenario",
    "Warren",
    "RabbitMQ",
    "RabbitMQ, tuned",
    "Ratio",
    "Required",
    "CPU per message in µs: Warren; RabbitMQ; generator",
];
const EARLIER: &str = " †";

pub fn render(lines: &[Line<'_>], results: &Results) -> String {
    let rows = [HEADING.map(String::from), HEADING.map(|_| "---".to_owned())].into_iter();
    let mut text: String =
        rows.chain(lines.iter().map(cells)).map(|row| format!("| {} |\n", row.join(" | "))).collect();
    if let Some(machine) = results.latest(MACHINE, MACHINE) {
        let limit = |&(figure, words): &(Figure, &str)| {
            Some(format!("{words} {}", figure.show(machine.figures.median(figure)?)))
        };
        let limits: Vec<_> = LIMITS.iter().filter_map(limit).collect();
        text += &format!("\nThis machine{}: {}.\n", age(machine), limits.join("; "));
    }
    if text.contains(EARLIER) {
        text += &format!("\n{} Not from this run, but from an earlier one.\n", EARLIER.trim());
    }
    text
}

fn cells(line: &Line<'_>) -> [String; 7] {
    let mut ratio = line.ratio().map(three_digits).unwrap_or_default();
    if let Some(tuned) = line.times_better_than(Broker::TunedRabbitMq) {
        ratio += &format!(" (tuned: {})", three_digits(tuned));
    }
    let missed = if line.is_met() == Some(false) { ", **missed**" } else { "" };
    [
        line.title.to_owned(),
        value(line, Broker::Warren),
        value(line, Broker::RabbitMq),
        value(line, Broker::TunedRabbitMq),
        ratio,
        line.requirement() + missed,
        cpu(line),
    ]
}

fn value(line: &Line<'_>, broker: Broker) -> String {
    let Some(outcome) = line.outcome(broker) else {
        return if line.scenario.brokers.contains(&broker) { "not run" } else { "" }.to_owned();
    };
    let shown = match (line.median(broker, line.figure), line.baseline()) {
        (None, _) => "**failed**".to_owned(),
        (Some(value), None) => line.figure.show(value),
        (Some(value), Some(baseline)) => {
            format!("{} against {}", three_digits(value), line.figure.show(baseline))
        }
    };
    shown + age(outcome)
}

/// The generator's is that of its run against Warren.
fn cpu(line: &Line<'_>) -> String {
    if !matches!(line.figure, Figure::Rate | Figure::MedianConfirm) {
        return String::new();
    }
    [
        (Broker::Warren, Figure::BrokerCpu),
        (Broker::RabbitMq, Figure::BrokerCpu),
        (Broker::Warren, Figure::GeneratorCpu),
    ]
    .map(|(broker, figure)| line.median(broker, figure).map_or("-".to_owned(), three_digits))
    .join("; ")
}

fn age(outcome: &Outcome) -> &'static str {
    if outcome.is_earlier { EARLIER } else { "" }
}
