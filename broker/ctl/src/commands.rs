//! From the parsed command line to the module that does the work.

use std::time::Duration;

use clap::CommandFactory;
use warren_api::client::Client;

use crate::cli::{Cli, Command, Formatter};
use crate::context::Context;
use crate::failure::{Failure, Status};
use crate::output::Output;
use crate::verbs::{
    access, cluster, definitions, diagnostics, links, lists, parameters, policies, queues, replicas,
    super_streams, vhosts,
};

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
        Command::Cluster(cluster::Verb::Decommission { wait: true, .. })
            | Command::Backup(_)
            | Command::Restore(_)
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
        Command::Cluster(verb) => cluster::run(context, verb, timeout).await,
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
        Command::SuperStream(verb) => super_streams::run(context, verb).await,
        Command::Backup(options) => crate::backup::backup(broker, options, timeout).await,
        Command::Restore(options) => crate::backup::restore(broker, options, timeout).await,
        Command::Convert(options) => crate::convert::run(options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "warrenctl", &mut script);
            let script = String::from_utf8_lossy(&script).into_owned();
            Ok(Output::new(script.clone(), script.into()))
        }
    }
}
