use std::time::{Duration, Instant};

use clap::CommandFactory;
use serde_json::{Value, json};
use warren_api::client::{self, Client, DeleteIf, Path};
use warren_api::warren::NodeState;

use crate::cli::{Cli, Command, Formatter};
use crate::context::Context;
use crate::failure::{Failure, Status};
use crate::table::{printable, table};
use crate::verbs::{
    access, definitions, diagnostics, links, lists, parameters, policies, queues, replicas, vhosts,
};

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

    pub fn state(kind: &str, name: &str, state: &str) -> Self {
        Self::new(format!("{}: {state}\n", printable(name)), json!({ kind: name, "state": state }))
    }
}

pub async fn run(context: &Context, cli: &Cli) -> Result<Output, Failure> {
    let timeout = cli.timeout.map(|seconds| Duration::from_secs(seconds.into()));
    let work = async {
        if let Some(name) = &cli.expected_node {
            check_node(&context.broker, name).await?;
        }
        dispatch(context, cli, timeout).await
    };
    let keeps_its_own_time = matches!(
        cli.command,
        Command::Decommission { wait: true, .. } | Command::Backup(_) | Command::Restore(_)
    );
    match timeout.filter(|_| !keeps_its_own_time) {
        None => work.await,
        Some(timeout) => tokio::time::timeout(timeout, work)
            .await
            .unwrap_or_else(|_| Err(Failure::new(Status::TimedOut, format!("not done after {timeout:?}")))),
    }
}

/// RabbitMQ's tools choose a node by its name. Warren's does by a URL, and must not answer for another node.
async fn check_node(broker: &Client, wanted: &str) -> Result<(), Failure> {
    let host = |name: &str| name.rsplit('@').next().unwrap_or_default().to_owned();
    let name = broker.node().await?.name;
    if [host(&name), "localhost".to_owned()].contains(&host(wanted)) {
        return Ok(());
    }
    Err(Failure::new(
        Status::Usage,
        format!("the node that answers is '{name}', not '{wanted}': choose one with --url"),
    ))
}

async fn dispatch(context: &Context, cli: &Cli, timeout: Option<Duration>) -> Result<Output, Failure> {
    let broker = &context.broker;
    match &cli.command {
        Command::ClusterStatus => cluster_status(broker).await,
        Command::List(verb) => lists::run(context, verb).await,
        Command::Queue(verb) => queues::run(context, verb, cli.formatter == Formatter::Json).await,
        Command::Vhost(verb) => vhosts::run(context, verb).await,
        Command::Access(verb) => access::run(context, verb).await,
        Command::Policy(verb) => policies::run(context, verb).await,
        Command::Definitions(verb) => definitions::run(context, verb).await,
        Command::Diagnostic(verb) => diagnostics::run(context, verb, timeout.is_some()).await,
        Command::Parameter(verb) => parameters::run(context, verb).await,
        Command::Link(verb) => links::run(context, verb).await,
        Command::Replica(verb) => replicas::run(context, verb).await,
        Command::AddSuperStream { name, vhost, options } => {
            let missing = Failure::naming(format!("vhost '{vhost}'"));
            broker.add_super_stream(vhost, name, &options.settings()).await.map_err(missing)?;
            Ok(context.done("super_stream", name, "created"))
        }
        Command::DeleteSuperStream { name, vhost } => {
            let missing = Failure::naming(format!("super stream '{name}' in vhost '{vhost}'"));
            broker.delete(&Path::super_stream(vhost, name), DeleteIf::default()).await.map_err(missing)?;
            Ok(context.done("super_stream", name, "deleted"))
        }
        Command::Decommission { node, wait, cancel } => {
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
        Command::Recover { give_up } => crate::recover::run(broker, give_up).await,
        Command::Backup(options) => crate::backup::backup(broker, options).await,
        Command::Restore(options) => crate::backup::restore(broker, options).await,
        Command::Convert(options) => crate::convert::run(options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "warrenctl", &mut script);
            let script = String::from_utf8_lossy(&script).into_owned();
            Ok(Output::new(script.clone(), script.into()))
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
