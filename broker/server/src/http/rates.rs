//! Figures with their rates, and with samples if the query asks for them.

use serde_json::{Map, Value, json};
use warren_core::ids::Millis;
use warren_core::trend::Measured;

use super::ApiError;
use crate::system;
use crate::traffic::{Figure, LONGEST_HISTORY};

const MAX_SAMPLES: u64 = 1_500;

/// RabbitMQ's names for what a channel or a node counts.
pub const MESSAGES: [(&str, usize); Figure::OF_CHANNELS] = [
    ("publish", Figure::Published as usize),
    ("confirm", Figure::Confirmed as usize),
    ("deliver_get", Figure::Delivered as usize),
    ("redeliver", Figure::Redelivered as usize),
    ("ack", Figure::Acked as usize),
    ("return_unroutable", Figure::Returned as usize),
    ("drop_unroutable", Figure::Dropped as usize),
];

/// How far back samples go, and how far apart they are. With no age there are none.
#[derive(Clone, Copy, Default)]
pub struct Past {
    pub age: Millis,
    step: Millis,
}

/// The query's `*_age` and `*_incr`.
#[derive(Clone, Copy, Default)]
pub struct Pasts {
    pub lengths: Past,
    pub messages: Past,
    pub data: Past,
    pub node: Past,
}

impl Pasts {
    /// False for any other parameter.
    pub fn read(&mut self, name: &str, value: &str) -> Result<bool, ApiError> {
        let (past, part) = match name.rsplit_once('_') {
            Some(("lengths", part)) => (&mut self.lengths, part),
            Some(("msg_rates", part)) => (&mut self.messages, part),
            Some(("data_rates", part)) => (&mut self.data, part),
            Some(("node_stats", part)) => (&mut self.node, part),
            _ => return Ok(false),
        };
        let field = match part {
            "age" => &mut past.age,
            "incr" => &mut past.step,
            _ => return Ok(false),
        };
        let most = LONGEST_HISTORY / 1000;
        let wrong =
            || ApiError::bad_request(format!("the query parameter '{name}' must be 1 to {most} seconds"));
        *field = 1000
            * value.parse().ok().filter(|seconds: &u64| (1..=most).contains(seconds)).ok_or_else(wrong)?;
        Ok(true)
    }

    pub fn check(&self) -> Result<(), ApiError> {
        for Past { age, step } in [self.lengths, self.messages, self.data, self.node] {
            if (age == 0) != (step == 0) {
                return Err(ApiError::bad_request("samples take both an '_age' and an '_incr'"));
            }
            if age > step * MAX_SAMPLES {
                return Err(ApiError::bad_request(format!(
                    "a figure may have at most {MAX_SAMPLES} samples"
                )));
            }
        }
        Ok(())
    }
}

/// Each figure summed over `parts`, as `NAME` and `NAME_details`.
pub fn show(parts: &[&Measured], figures: &[(&str, usize)], past: Past) -> Value {
    let mut shown = Map::new();
    for &(name, figure) in figures {
        shown.insert(name.to_owned(), parts.iter().map(|part| part.value(figure)).sum::<u64>().into());
        shown.insert(format!("{name}_details"), details(parts, figure, past));
    }
    shown.into()
}

pub fn details(parts: &[&Measured], figure: usize, past: Past) -> Value {
    let mut details = json!({"rate": rounded(parts.iter().map(|part| part.rate(figure)).sum())});
    if past.age == 0 {
        return details;
    }
    let (now, span) = (system::now(), parts.iter().map(|part| part.span()).min().unwrap_or(0));
    let count = past.age.min(span) / past.step;
    let times = (0..=count).map(|nth| (now - now % past.step).saturating_sub(nth * past.step));
    let samples: Vec<(Millis, u64)> =
        times.map(|time| (time, parts.iter().map(|part| part.value_at(figure, time)).sum())).collect();
    let values = || samples.iter().map(|&(_, value)| value as f64);
    let change = values().next().unwrap_or(0.0) - values().next_back().unwrap_or(0.0);
    details["avg"] = rounded(values().sum::<f64>() / samples.len() as f64).into();
    details["avg_rate"] = rounded(change * 1000.0 / (count * past.step).max(1) as f64).into();
    details["samples"] =
        samples.iter().map(|(time, value)| json!({"sample": value, "timestamp": time})).collect();
    details
}

/// Adding 0 turns -0 into 0.
fn rounded(number: f64) -> f64 {
    (number * 10.0).round() / 10.0 + 0.0
}
