//! Which nodes hold and lead the quorum queues and streams.

use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::json;
use warren_api::client::{Error, Path};
use warren_api::management::{Queue, STILL_MOVING};

use super::queues::Named;
use crate::context::Context;
use crate::failure::{Failure, Status};
use crate::output::Output;

const POLL: Duration = Duration::from_millis(200);
/// One request may move the replicas of many queues.
const MOVE_PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Shows the members of a quorum queue or a stream.
    #[command(visible_alias = "stream_status")]
    QuorumStatus(Named),
    /// Evens out the leaders and replicas of all quorum queues and streams, and waits for that.
    Rebalance {
        /// Whichever is named, both are evened out.
        #[arg(value_name = "TYPE", value_parser = ["all", "quorum", "stream"])]
        _kind: Option<String>,
    },
    /// Gives a quorum queue or a stream a replica on a node.
    #[command(visible_alias = "add_replica")]
    AddMember(Member),
    /// Removes a quorum queue's or a stream's replica from a node.
    #[command(visible_alias = "delete_replica")]
    DeleteMember(Member),
    /// Gives quorum queues a replica on a node: all, or those with an even number of members.
    Grow {
        node: String,
        #[arg(value_parser = ["all", "even"])]
        strategy: String,
        #[arg(long = "vhost-pattern", default_value = ".*", value_name = "REGEX")]
        vhost_pattern: String,
        #[arg(long = "queue-pattern", default_value = ".*", value_name = "REGEX")]
        queue_pattern: String,
    },
    /// Removes a node's replicas of quorum queues, and does not replace them as decommission does.
    Shrink { node: String },
}

#[derive(Args)]
pub struct Member {
    #[command(flatten)]
    named: Named,
    node: String,
}

pub async fn run(context: &Context, verb: &Verb) -> Result<Output, Failure> {
    let broker = context.broker.clone().with_timeout(MOVE_PATIENCE);
    let of_queue = |named: &Named, step| {
        Path::new(["queues", "quorum", &named.place.vhost, &named.queue, "replicas", step])
    };
    let of_node = |node: &str, step| Path::new(["queues", "quorum", "replicas", "on", node, step]);
    let no_node = |node| Failure::naming(format!("member named '{node}'"));
    match verb {
        Verb::QuorumStatus(named) => status(context, named).await,
        Verb::Rebalance { .. } => rebalance(context).await,
        Verb::AddMember(Member { named, node }) => {
            let added =
                until_moved(async || broker.post(&of_queue(named, "add"), &json!({"node": node})).await)
                    .await;
            added.map_err(Failure::naming(named.description()))?;
            Ok(context.done("node", node, "added"))
        }
        Verb::DeleteMember(Member { named, node }) => {
            let (path, body) = (of_queue(named, "delete"), json!({"node": node}));
            let removed = until_moved(async || broker.delete_with(&path, &body).await).await;
            removed.map_err(Failure::naming(named.description()))?;
            Ok(context.done("node", node, "removed"))
        }
        Verb::Grow { node, strategy, vhost_pattern, queue_pattern } => {
            let body =
                json!({"strategy": strategy, "vhost_pattern": vhost_pattern, "queue_pattern": queue_pattern});
            until_moved(async || broker.post(&of_node(node, "grow"), &body).await)
                .await
                .map_err(no_node(node))?;
            Ok(context.done("node", node, "added"))
        }
        Verb::Shrink { node } => {
            let path = of_node(node, "shrink");
            until_moved(async || broker.delete_with(&path, &json!({})).await).await.map_err(no_node(node))?;
            Ok(context.done("node", node, "removed"))
        }
    }
}

/// The broker ends a long wait with a refusal, while the replicas go on filling.
async fn until_moved<T>(request: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    loop {
        match request().await {
            Err(Error::Unavailable { reason }) if reason == STILL_MOVING => tokio::time::sleep(POLL).await,
            result => return result,
        }
    }
}

async fn status(context: &Context, named: &Named) -> Result<Output, Failure> {
    let found = context.broker.get(&Path::queue(&named.place.vhost, &named.queue)).await;
    let queue: Queue = found.map_err(Failure::naming(named.description()))?;
    if queue.kind == "classic" {
        let reason = format!("{} is a classic queue, and has no replicas", named.description());
        return Err(Failure::new(Status::Refused, reason));
    }
    let members = queue.members.iter().map(|node| {
        let role = if queue.leader.as_ref() == Some(node) { "leader" } else { "follower" };
        json!({ "node": node, "role": role, "online": queue.online.contains(node) })
    });
    Ok(context.list(&members.collect(), &["node", "role", "online"]))
}

async fn rebalance(context: &Context) -> Result<Output, Failure> {
    context.broker.post(&Path::new(["rebalance", "queues"]), &json!({})).await?;
    let mut shown = (0, 0);
    loop {
        let cluster = context.broker.cluster().await?;
        if let Some(node) = cluster.nodes.iter().find(|node| !node.reachable) {
            let reason = format!("{} is out of contact; rebalancing ends when it is back", node.name);
            return Err(Failure::new(Status::Unavailable, reason));
        }
        if cluster.settled && cluster.moving_leaders == 0 {
            return Ok(context.list(&json!(cluster.nodes), &["name", "leaders", "replicas"]));
        }
        let moving = (cluster.moving_queues, cluster.moving_leaders);
        if std::mem::replace(&mut shown, moving) != moving && !context.is_quiet {
            eprintln!("{} replicas and {} leaders to move", moving.0, moving.1);
        }
        tokio::time::sleep(POLL).await;
    }
}
