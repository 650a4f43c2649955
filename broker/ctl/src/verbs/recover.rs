//! `warrenctl recover`

use std::time::Duration;

use serde_json::json;
use warren_api::client::Client;
use warren_api::warren::Recovery;

use crate::failure::Failure;
use crate::output::Output;
use crate::table::printable;

const PATIENCE: Duration = Duration::from_secs(120);

pub async fn run(broker: &Client, lost: &[String]) -> Result<Output, Failure> {
    let broker = broker.clone().with_timeout(PATIENCE);
    let plan = if lost.is_empty() { broker.recovery().await? } else { broker.recover(lost.to_vec()).await? };
    let ending = match (lost.is_empty(), plan.is_needed()) {
        (false, _) => "Recovered. Empty nodes can now join.".to_owned(),
        (true, true) => format!(
            "Nothing has changed. If their disks are gone for good, add: --give-up {}",
            plan.lost_nodes.join(",")
        ),
        (true, false) => {
            let text = "Every group has a majority. There is nothing to recover.\n".to_owned();
            return Ok(Output::new(text, json!(plan)));
        }
    };
    let lines = describe(&plan).into_iter().chain([ending]);
    Ok(Output::new(lines.map(|line| printable(&line) + "\n").collect(), json!(plan)))
}

fn describe(plan: &Recovery) -> Vec<String> {
    let mut lines =
        vec![format!("Missing, and never to return with their data: {}", plan.lost_nodes.join(", "))];
    lines.extend(plan.metadata_survivor.iter().map(|node| {
        format!("Users and topology go on from {node}. Changes that had not reached it are lost.")
    }));
    lines.extend(plan.queues.iter().map(|queue| {
        let fate = match &queue.survivor {
            Some(node) => format!("goes on from {node}. Messages that had not reached it are lost"),
            None => "has no copy left, and starts again empty".to_owned(),
        };
        format!("Queue '{}' in vhost '{}' {fate}.", queue.name, queue.vhost)
    }));
    lines
}
