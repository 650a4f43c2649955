//! Where a node's memory goes.

use clap::ValueEnum;
use serde_json::{Value, json};
use warren_api::client::Path;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Output;

/// The API has RabbitMQ's names for them.
const PARTS: [(&str, &str); 7] = [
    ("queue_procs", "messages of classic queues"),
    ("quorum_queue_procs", "messages of quorum queues"),
    ("stream_queue_procs", "messages of streams"),
    ("connection_readers", "publishes under way"),
    ("connection_writers", "deliveries under way"),
    ("metadata_store", "topology, estimated"),
    ("other_system", "connections, logs, caches and the rest"),
];

#[derive(Clone, Copy, ValueEnum)]
pub enum Unit {
    Bytes,
    #[value(alias = "megabytes")]
    Mb,
    #[value(alias = "gigabytes")]
    Gb,
}

/// Of the node that answers.
pub async fn breakdown(context: &Context, unit: Unit) -> Result<Output, Failure> {
    let node = context.broker.node().await?.name;
    let answer: Value = context.broker.get(&Path::new(["nodes", &node, "memory"])).await?;
    let (memory, bytes) = (&answer["memory"], |value: &Value| value.as_u64().unwrap_or(0));
    let (column, total) = (["bytes", "mb", "gb"][unit as usize], bytes(&memory["total"]["rss"]));
    let mut parts = PARTS.map(|(name, meaning)| (name, meaning, bytes(&memory[name])));
    parts.sort_by_key(|&(.., size)| std::cmp::Reverse(size));
    let rows = parts.into_iter().chain([("total", "anonymous resident memory", total)]).map(|(name, meaning, size)| {
        let amount = match unit {
            Unit::Bytes => json!(size),
            Unit::Mb => json!((size / 1_000) as f64 / 1_000.0),
            Unit::Gb => json!((size / 100_000) as f64 / 10_000.0),
        };
        json!({"category": name, column: amount, "percent": 100 * size / total.max(1), "meaning": meaning})
    });
    Ok(context.list(&rows.collect(), &["category", column, "percent", "meaning"]))
}
