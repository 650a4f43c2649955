use std::time::{Duration, Instant};

use serde_json::{Value, json};
use warren_api::client::{self, Client, DeleteIf, Path};
use warren_api::management::Queue;
use warren_api::warren::NodeState;

use crate::cli::Command;
use crate::failure::{Failure, Status};
use crate::table::{printable, table};

const POLL: Duration = Duration::from_millis(500);
/// How long a wait bears with a broker that does not answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// A command's result in both formats.
pub struct Output {
    pub text: String,
    pub json: Value,
    /// For work that was done only in part.
    pub failure: Option<Failure>,
}

impl Output {
    pub fn new(text: String, json: Value) -> Self {
        Self { text, json, failure: None }
    }

    fn list(json: Value, columns: &[&str]) -> Self {
        Self::new(table(&json, columns), json)
    }

    fn state(kind: &str, name: &str, state: &str) -> Self {
        Self::new(format!("{}: {state}\n", printable(name)), json!({ kind: name, "state": state }))
    }
}

pub async fn run(broker: &Client, command: &Command) -> Result<Output, Failure> {
    match command {
        Command::ClusterStatus => cluster_status(broker).await,
        Command::ListQueues { vhost } => {
            let missing = Failure::naming(format!("vhost '{}'", vhost.as_deref().unwrap_or_default()));
            let queues = broker.queues(vhost.as_deref()).await.map_err(missing)?;
            let columns = [
                "vhost",
                "name",
                "type",
                "state",
                "messages_ready",
                "messages_unacknowledged",
                "consumers",
                "node",
            ];
            Ok(Output::list(json!(queues), &columns))
        }
        Command::ListVhosts => {
            Ok(Output::list(json!(broker.vhosts().await?), &["name", "default_queue_type", "tags"]))
        }
        Command::ListUsers => Ok(Output::list(json!(broker.users().await?), &["name", "tags"])),
        Command::QuorumStatus { queue, vhost } => quorum_status(broker, vhost, queue).await,
        Command::AddSuperStream { name, vhost, options } => {
            let missing = Failure::naming(format!("vhost '{vhost}'"));
            broker.add_super_stream(vhost, name, &options.settings()).await.map_err(missing)?;
            Ok(Output::state("super_stream", name, "created"))
        }
        Command::DeleteSuperStream { name, vhost } => {
            let missing = Failure::naming(format!("super stream '{name}' in vhost '{vhost}'"));
            broker.delete(&Path::super_stream(vhost, name), DeleteIf::default()).await.map_err(missing)?;
            Ok(Output::state("super_stream", name, "deleted"))
        }
        Command::Decommission { node, wait, timeout, cancel } => {
            let missing = Failure::naming(format!("member named '{node}'"));
            if *cancel {
                broker.cancel_decommission(node).await.map_err(missing)?;
                return Ok(Output::state("node", node, "staying"));
            }
            broker.decommission(node).await.map_err(missing)?;
            if !*wait {
                return Ok(Output::state("node", node, "leaving"));
            }
            wait_until_gone(broker, node, timeout.map(|seconds| Duration::from_secs(seconds.into()))).await?;
            Ok(Output::state("node", node, "removed"))
        }
        Command::Recover { give_up } => crate::recover::run(broker, give_up).await,
        Command::Backup(options) => crate::backup::backup(broker, options).await,
        Command::Restore(options) => crate::backup::restore(broker, options).await,
        Command::Ping => {
            broker.ready().await?;
            Ok(Output::new("ready\n".to_owned(), json!({ "state": "ready" })))
        }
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

async fn quorum_status(broker: &Client, vhost: &str, name: &str) -> Result<Output, Failure> {
    let description = format!("queue '{name}' in vhost '{vhost}'");
    let queue: Queue =
        broker.get(&Path::queue(vhost, name)).await.map_err(Failure::naming(description.clone()))?;
    if queue.kind == "classic" {
        return Err(Failure::new(
            Status::Refused,
            format!("{description} is a classic queue, and has no replicas"),
        ));
    }
    let members = queue.members.iter().map(|node| {
        let role = if queue.leader.as_ref() == Some(node) { "leader" } else { "follower" };
        json!({ "node": node, "role": role, "online": queue.online.contains(node) })
    });
    Ok(Output::list(members.collect(), &["node", "role", "online"]))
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
