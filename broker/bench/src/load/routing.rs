//! Traffic through exchanges. Binding takes long, so the rounds share their queues.

use anyhow::Result;

use super::traffic::{CLASSIC_1KIB, TRANSIENT_16B, Traffic};
use crate::amqp::{Plan, unique_name, unique_names};
use crate::bench::Bench;

const TOPIC_BINDINGS: u64 = 10_000;
const TOPIC_QUEUES: u64 = 10;
const KEYS_PER_BINDING: u64 = 5;
const FAN_OUT_QUEUES: u64 = 100;
const FAN_OUT: Traffic = Traffic { unconfirmed: Some(100), deliveries_ahead: Some(50_000), ..CLASSIC_1KIB };

/// Each key matches one binding, and so one queue.
pub fn topic(bench: &mut Bench<'_>) -> Result<()> {
    let (exchange, count) = (unique_name(), bench.sizes.scaled(TOPIC_BINDINGS));
    let queue_of = |binding| (binding % TOPIC_QUEUES) as usize;
    let mut plan = Plan::new(unique_names(TOPIC_QUEUES), TRANSIENT_16B.body_bytes);
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..count * KEYS_PER_BINDING {
        let binding = random.u64(..count);
        let (key, queue) = (matching_key(&pattern(binding), &mut random), queue_of(binding));
        plan.route(&exchange, &key, TRANSIENT_16B.properties(), queue..queue + 1);
    }
    let bindings = (0..count).map(|binding| (queue_of(binding), pattern(binding)));
    run(bench, TRANSIENT_16B, &plan, [&exchange, "topic"], bindings)
}

pub fn fan_out(bench: &mut Bench<'_>) -> Result<()> {
    let exchange = unique_name();
    let mut plan = Plan::new(unique_names(bench.sizes.scaled(FAN_OUT_QUEUES)), FAN_OUT.body_bytes);
    let queues = 0..plan.queues.len();
    plan.route(&exchange, "", FAN_OUT.properties(), queues.clone());
    run(bench, FAN_OUT, &plan, [&exchange, "fanout"], queues.map(|queue| (queue, String::new())))
}

fn run(
    bench: &mut Bench<'_>,
    traffic: Traffic,
    plan: &Plan,
    [exchange, kind]: [&str; 2],
    mut bindings: impl Iterator<Item = (usize, String)>,
) -> Result<()> {
    let node = bench.sizes.client_node;
    traffic.with_queues(bench.cluster.connect(0)?, plan, || {
        let mut home = bench.cluster.connect(0)?;
        home.declare_exchange(exchange, kind)?;
        bindings.try_for_each(|(queue, pattern)| home.bind(&plan.queues[queue], exchange, &pattern))?;
        home.close()?;
        bench.rounds(|cluster, duration, figures| traffic.timed(cluster, node, plan, duration, figures))
    })
}

/// The word for the device is this binding's alone. The others are shared with many.
fn pattern(binding: u64) -> String {
    let (region, service, device) = (binding % 7, binding % 97, binding);
    match binding % 4 {
        0 => format!("r{region}.s{service}.d{device}.created"),
        1 => format!("r{region}.*.d{device}.*"),
        2 => format!("*.s{service}.d{device}.#"),
        _ => format!("#.d{device}.failed"),
    }
}

fn matching_key(pattern: &str, random: &mut fastrand::Rng) -> String {
    let words = pattern.split('.').enumerate().map(|(position, word)| match (position, word) {
        (0, "*") => format!("r{}", random.u8(..7)),
        (0, "#") => format!("r{}.s{}", random.u8(..7), random.u8(..97)),
        (1, "*") => format!("s{}", random.u8(..97)),
        (_, "*") => format!("e{}", random.u16(..1000)),
        (_, "#") => format!("e{}.v{}", random.u16(..1000), random.u8(..10)),
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(".")
}
