//! The Kubernetes operator for Warren.

mod election;
mod health;

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;
use warren_api::client::Pool;
use warren_operator_common::metrics::METRICS;
use warren_operator_common::watch::Scope;

use crate::election::Election;

/// Runs Warren brokers, and their vhosts, users and queues, from Kubernetes resources.
#[derive(Parser)]
#[command(name = "warren-operator", version)]
struct Settings {
    /// The image for a RabbitCluster that names none.
    #[arg(long, env = "WARREN_OPERATOR_BROKER_IMAGE", value_parser = NonEmptyStringValueParser::new())]
    broker_image: String,
    /// The namespace of the Lease that elects one active operator [default: the operator's own]
    #[arg(long, env = "WARREN_OPERATOR_LEASE_NAMESPACE", value_parser = NonEmptyStringValueParser::new())]
    lease_namespace: Option<String>,
    /// The namespaces to serve, separated by commas [default: all]
    #[arg(long, env = "WARREN_OPERATOR_WATCH_NAMESPACES", value_delimiter = ',', value_parser = namespace_name)]
    watch_namespaces: Vec<String>,
    /// Where to serve /healthz, /readyz and /metrics.
    #[arg(long, env = "WARREN_OPERATOR_HEALTH_LISTEN", default_value = "127.0.0.1:8081")]
    health_listen: SocketAddr,
    /// What to log: a level, or a tracing filter such as `info,kube=debug`.
    #[arg(long, env = "WARREN_LOG", default_value = "info")]
    log: String,
}

fn namespace_name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let valid = (1..=63).contains(&text.len()) && text.chars().all(allowed);
    valid.then(|| text.to_owned()).ok_or("a namespace has 1 to 63 lower-case letters, digits and hyphens")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let settings = Settings::parse();
    let filter = EnvFilter::try_new(&settings.log).context("WARREN_LOG is not a valid filter")?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds without aws-lc")]
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().map_err(|_| anyhow!("cannot set up TLS"))?;

    let client = kube::Client::try_default().await.context("cannot find a Kubernetes to connect to")?;
    let pool = Pool::new()?;
    let namespace = settings.lease_namespace.as_deref().unwrap_or(client.default_namespace());
    let election = Arc::new(Election::new(client.clone(), namespace));
    let scope = Scope::new(client, settings.watch_namespaces);
    let health = TcpListener::bind(settings.health_listen)
        .await
        .with_context(|| format!("cannot listen on {}", settings.health_listen))?;
    let routes = health::router(election.clone());
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let lead = async {
        let since = election.win().await;
        tracing::info!("leading");
        METRICS.became_leader();
        tokio::select! {
            error = election.hold(since) => error,
            () = warren_operator_cluster::run(scope.clone(), pool.clone(), settings.broker_image) => {
                anyhow!("the cluster controller stopped")
            }
            () = warren_operator_topology::run(scope.clone(), pool.clone()) => {
                anyhow!("the topology controllers stopped")
            }
        }
    };
    // Reconciles may be cut off anywhere, so stopping does not wait for them.
    tokio::select! {
        error = lead => return Err(error),
        result = axum::serve(health, routes) => bail!("the health listener stopped: {result:?}"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    election.resign().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_help_matches_its_snapshot() {
        let mut command = Settings::command().mut_args(|argument| argument.hide_env_values(true));
        assert!(!command.has_subcommands(), "the snapshot must show each subcommand's help too");
        let help = format!("$ warren-operator --help\n{}", command.render_long_help());
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../surface/warren-operator.txt");
        if std::env::var_os("WARREN_UPDATE_SURFACE").is_some() {
            std::fs::write(path, &help).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).is_ok_and(|saved| saved == help),
            "surface/warren-operator.txt is stale: refresh it by running this test with WARREN_UPDATE_SURFACE=1"
        );
    }
}
