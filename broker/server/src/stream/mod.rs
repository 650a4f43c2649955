//! The front end for the RabbitMQ stream protocol.
//!
//! Each connection is one task. After the [`handshake`], [`socket`] does its I/O, and [`connection`] sorts
//! its frames among [`publishers`], [`subscriptions`], [`queries`] and [`changes`].

mod changes;
mod connection;
mod ending;
mod endpoint;
mod handshake;
mod limits;
mod locate;
mod outbox;
mod output;
mod publishers;
mod queries;
mod reading;
mod socket;
mod subscriptions;

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use tokio::task::JoinSet;
use tracing::Instrument;
use warren_protocol::amqp091::Table;

pub use self::endpoint::Endpoint;
use self::endpoint::Endpoints;
use crate::amqp;
use crate::broker::Broker;
use crate::entrance::Entrance;

/// What is the same for all of a node's plain connections, or all of its encrypted ones.
struct Node {
    broker: Broker,
    server_properties: Vec<(String, String)>,
    endpoints: Endpoints,
}

/// Serves clients until the broker is closing, then gives their connections a moment to end.
pub async fn serve(mut entrance: Entrance, broker: Broker) {
    let node = |is_encrypted| {
        Some(Arc::new(Node {
            broker: broker.clone(),
            server_properties: server_properties(&broker),
            endpoints: Endpoints::new(&Endpoint::of(&broker), is_encrypted)?,
        }))
    };
    let (plain, encrypted) = (node(false), node(true));
    let mut connections = JoinSet::new();
    let mut closing = pin!(broker.closing());
    loop {
        tokio::select! {
            () = &mut closing => break,
            Some(_) = connections.join_next() => {}
            (stream, peer, admission) = entrance.accept() => {
                let Some(node) = (if stream.is_encrypted() { &encrypted } else { &plain }) else { continue };
                let connection = socket::run(stream, peer, node.clone(), broker.registry().after(&admission));
                let connection = connection.map(|()| drop(admission));
                connections.spawn(connection.instrument(tracing::info_span!("stream", %peer)));
            }
        }
    }
    drop(entrance);
    let all_ended = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(limits::SHUTDOWN_TIME, all_ended).await.is_err() {
        tracing::info!(count = connections.len(), "dropping stream connections that did not close in time");
    }
}

/// Those of the AMQP front end that are text.
fn server_properties(broker: &Broker) -> Vec<(String, String)> {
    amqp::server_properties(&broker.cluster_name())
        .iter()
        .filter_map(|(name, value)| Some((String::from_utf8_lossy(name).into(), value.as_str()?.into())))
        .collect()
}

fn table_of(properties: &[(&str, &str)]) -> Table {
    properties.iter().map(|&(name, value)| (name.to_owned(), value)).collect()
}
