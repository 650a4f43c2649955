//! The cluster's members.

use std::time::{Duration, Instant};

use clap::Subcommand;
use serde_json::json;
use warren_api::client::{self, Client};
use warren_api::warren::NodeState;

use super::recover;
use crate::context::Context;
use crate::failure::{Failure, Status};
use crate::output::Output;
use crate::table::{printable, table};

const POLL: Duration = Duration::from_millis(500);
/// How long a wait bears with a broker that does not answer.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Shows the nodes, and what each holds.
    #[command(visible_alias = "status")]
    ClusterStatus,
    /// Moves every replica off a node, and then removes it. Under the operator, lower `replicas` instead.
    Decommission {
        node: String,
        /// Returns only when the node has left.
        #[arg(long)]
        wait: bool,
        /// Keeps the node after all.
        #[arg(long, conflicts_with = "wait")]
        cancel: bool,
    },
    /// Lists what a lost majority has cost. With --give-up, goes on from the survivors.
    Recover {
        /// Every missing node. Their disks are gone for good, and what only they held is lost.
        #[arg(long = "give-up", value_name = "NODE,...", value_delimiter = ',')]
        give_up: Vec<String>,
    },
}

pub async fn run(context: &Context, verb: &Verb, timeout: Option<Duration>) -> Result<Output, Failure> {
    let broker = &context.broker;
    match verb {
        Verb::ClusterStatus => cluster_status(broker).await,
        Verb::Decommission { node, wait, cancel } => {
            let missing = Failure::naming(format!("member named '{node}'"));
            if *cancel {
                broker.cancel_decommission(node).await.map_err(missing)?;
                return Ok(context.done("node", node, "staying"));
            }
            broker.decommission(node).await.map_err(missing)?;
            if !*wait {
                return Ok(context.done("node", node, "leaving"));
            }
            wait_until_gone(broker, node, timeout).await?;
            Ok(context.done("node", node, "removed"))
        }
        Verb::Recover { give_up } => recover::run(broker, give_up).await,
    }
}

async fn cluster_status(broker: &Client) -> Result<Output, Failure> {
    let cluster = broker.cluster().await?;
    let json = json!(cluster);
    let columns = [
        "name",
        "zone",
        "reachable",
        "decommissioning",
        "metadata_voter",
        "replicas",
        "leaders",
        "classic_queues",
    ];
    let mut text = format!(
        "cluster: {}\nmetadata leader: {}\nsettled: {}\nmoving queues: {}\n\n{}",
        printable(&cluster.cluster_id),
        printable(cluster.metadata_leader.as_deref().unwrap_or("none")),
        cluster.settled,
        cluster.moving_queues,
        table(&json["nodes"], &columns),
    );
    for node in &cluster.nodes {
        for (action, blockers) in [("leave", &node.blockers), ("restart", &node.restart_blockers)] {
            for blocker in blockers {
                text += &printable(&format!("{} cannot {action}: {blocker}", node.name));
                text.push('\n');
            }
        }
    }
    Ok(Output::new(text, json))
}

/// Reports progress on standard error as it changes.
async fn wait_until_gone(broker: &Client, node: &str, timeout: Option<Duration>) -> Result<(), Failure> {
    let (started, mut answered) = (Instant::now(), Instant::now());
    let mut shown = String::new();
    loop {
        let progress = match broker.cluster().await {
            Ok(cluster) => {
                answered = Instant::now();
                match cluster.member(node) {
                    None => return Ok(()),
                    Some(member) if !member.decommissioning => {
                        return Err(Failure::new(
                            Status::Refused,
                            format!("{node} was told to stay after all"),
                        ));
                    }
                    Some(member) if member.blockers.is_empty() => {
                        format!("{} replicas to move", member.replicas + member.classic_queues)
                    }
                    Some(member) => format!("blocked: {}", member.blockers.join("; ")),
                }
            }
            Err(error) => {
                // Asked of the leaving node itself, the answers end when it has left.
                if broker
                    .node()
                    .await
                    .is_ok_and(|asked| asked.name == node && asked.state == NodeState::Removed)
                {
                    return Ok(());
                }
                if !matches!(error, client::Error::Unavailable { .. }) || answered.elapsed() > PATIENCE {
                    return Err(error.into());
                }
                error.to_string()
            }
        };
        let progress = printable(&progress);
        if timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
            return Err(Failure::new(Status::TimedOut, format!("{node} has not left yet: {progress}")));
        }
        if progress != shown {
            eprintln!("{node}: {progress}");
            shown = progress;
        }
        tokio::time::sleep(POLL).await;
    }
}
