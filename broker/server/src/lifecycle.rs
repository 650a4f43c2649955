//! A node's run, from its data directory and listeners to a clean stop.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use warren_cluster::{Control, ControlInput, Node, NodeOptions, Shard};
use warren_storage::Directory;

use crate::alarms::SetAside;
use crate::broker::{Broker, NodeState};
use crate::capacity::Capacity;
use crate::config::{Config, volume};
use crate::entrance::{Entrance, Entrances, Listeners};
use crate::listener::Listener;
use crate::preparation::Preparation;
use crate::runtime::{ControlWork, Runtime};
use crate::tls::Certificates;
use crate::{contact, front, http, http_server, metrics, peers, salvage, stream, system};

/// A pod that was deleted by force may still be running when its successor starts.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// Returns after SIGTERM or SIGINT. A fault of the disk ends the process instead.
pub fn serve(config: Config) -> anyhow::Result<()> {
    let preparation = Preparation::new(&config)?;
    volume::refuse_rabbitmq_data(&config)?;
    system::raise_open_files_limit();
    system::map_large_buffers();
    let directory = lock(&config).map_err(|error| {
        let (directory, advice) = (config.data_dir.display(), volume::advice(&error));
        anyhow::anyhow!("cannot use the data directory {directory}: {error}{advice}")
    })?;
    salvage::refuse_detached_member(&config)?;
    let tokio =
        tokio::runtime::Builder::new_multi_thread().worker_threads(config.shards).enable_all().build()?;
    let result = tokio.block_on(run(config, Arc::new(directory), preparation));
    tokio.shutdown_background();
    result
}

fn lock(config: &Config) -> std::io::Result<Directory> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match Directory::lock(config.data_dir.clone()) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock && Instant::now() < deadline => {
                std::thread::sleep(POLL);
            }
            result => {
                let directory = result?;
                rustix::fs::access(&config.data_dir, rustix::fs::Access::WRITE_OK)?;
                return Ok(directory);
            }
        }
    }
}

fn advertised(config: &Config, bound: Option<SocketAddr>) -> String {
    match (&config.cluster_advertise, bound, config.cluster_listen.rsplit_once(':')) {
        (Some(address), ..) => address.clone(),
        (None, Some(bound), _) if bound.ip().is_unspecified() => {
            format!("{}:{}", system::host_name(), bound.port())
        }
        (None, Some(bound), Some((host, _))) => format!("{host}:{}", bound.port()),
        _ => config.cluster_listen.clone(),
    }
}

async fn run(config: Config, disk: Arc<Directory>, preparation: Preparation) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let certificates = Certificates::watch(&config.tls)?;
    let capacity = Capacity::of(&config)?;
    tracing::info!(?capacity, "limits");
    let entrances = Entrances::open(&config, &capacity, certificates.as_ref()).await?;
    let cluster_listener = match config.cluster_secret {
        Some(_) => Some(Listener::bind("WARREN_CLUSTER_LISTEN", &config.cluster_listen).await?),
        None => None,
    };
    let cluster = cluster_listener.as_ref().map(|listener| listener.address);

    let SetAside { wal_bytes, reserve_bytes } = SetAside::of(&config);
    let options = NodeOptions {
        name: config.node_name.clone(),
        address: advertised(&config, cluster),
        shards: config.shards,
        wal_bytes,
        reserve_bytes,
        initialise: config.initialise(),
        seed: u64::from_le_bytes(system::random()),
    };
    let node = Node::start(disk.clone(), options, system::now()).map_err(|error| {
        let (directory, cause) = (config.data_dir.display(), salvage::explain(&error));
        anyhow::anyhow!("cannot start from {directory}, which is left as it is: {cause}")
    })?;
    tracing::info!(name = config.node_name, id = %node.me.node, boot = node.me.boot, data_dir = ?config.data_dir, "starting");
    let runtime = Runtime::start(node, disk, &config)?;
    let listeners = Listeners::new(&entrances, cluster);
    contact::publish(&config, &listeners);
    let broker = Broker::new(config, capacity, runtime, listeners, entrances.amqp.places(), certificates)?;
    tokio::spawn(crate::traffic::record(broker.clone()));

    let watched = broker.clone();
    crate::memory::trim_when_quiet(move || watched.counters().messages_moved())?;

    if let Some(listener) = cluster_listener {
        let doors =
            peers::Doors { management: entrances.http.door.clone(), amqp: entrances.amqp.door.clone() };
        tokio::spawn(peers::serve(listener, doors, broker.clone()));
    }
    tokio::spawn(http_server::serve(
        entrances.http,
        preparation.guard(http::router(broker.clone()), &broker),
    ));
    tokio::spawn(http_server::serve(entrances.metrics, metrics::router(broker.clone())));
    let (failure, mut failed) = tokio::sync::mpsc::channel(1);
    let clients =
        tokio::spawn(serve_clients(entrances.amqp, entrances.stream, broker.clone(), preparation, failure));
    let bound: String = listeners.open().map(|(name, _, address)| format!(" {name}={address}")).collect();
    // Standard output may be a file on a full disk.
    _ = writeln!(std::io::stdout(), "listening{bound}");

    let membership = async {
        if broker.status().state == NodeState::Empty {
            broker.discover().await;
        }
        broker.status_when(|status| status.state == NodeState::Removed).await;
        tracing::warn!(
            "this node is no longer a member of its cluster; to rejoin, it needs an empty data directory"
        );
        broker.close();
        std::future::pending::<()>().await;
    };
    let outcome = tokio::select! {
        () = membership => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        Some(error) = failed.recv() => Err(error),
    };
    tracing::info!("stopping");
    broker.runtime().to_control(ControlWork::Input(ControlInput::Close));
    broker.close();
    clients.await?;
    hand_over(broker.runtime()).await;
    outcome
}

/// Clients that connect before the node is ready wait in the listeners' backlogs.
async fn serve_clients(
    amqp: Entrance,
    stream: Entrance,
    broker: Broker,
    preparation: Preparation,
    failure: tokio::sync::mpsc::Sender<anyhow::Error>,
) {
    let prepared = async {
        broker.status_when(|status| status.ready).await;
        preparation.run(&broker).await
    };
    tokio::select! {
        prepared = prepared => {
            if let Err(error) = prepared {
                _ = failure.send(error).await;
                return;
            }
            tracing::info!("ready");
            let links = tokio::spawn(crate::links::run(broker.clone()));
            tokio::join!(front::serve(amqp, broker.clone()), stream::serve(stream, broker.clone()), crate::quota::run(broker.clone()));
            _ = links.await;
        }
        () = broker.closing() => {}
    }
}

async fn hand_over(runtime: &Runtime) {
    let finished = async {
        while runtime.inspect_control(Control::can_hand_over).await == Some(true)
            || runtime.inspect_shards(Shard::has_unfinished_work).await.contains(&true)
        {
            tokio::time::sleep(POLL).await;
        }
    };
    if tokio::time::timeout(HAND_OVER_PATIENCE, finished).await.is_err() {
        tracing::warn!("stopping without having handed everything over");
    }
    runtime.rest_log().await;
}
