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

use std::sync::Arc;

use tracing::Instrument;
use warren_protocol::amqp091::Table;

pub use self::endpoint::Endpoint;
use self::endpoint::Endpoints;
use crate::broker::Broker;
use crate::entrance::Entrance;
use crate::front;
use crate::tls::Socket;

/// What is the same for all of a node's plain connections, or all of its encrypted ones.
struct Node {
    broker: Broker,
    server_properties: Vec<(String, String)>,
    endpoints: Endpoints,
}

pub async fn serve(entrance: Entrance, broker: Broker) {
    let node = |is_encrypted| {
        Some(Arc::new(Node {
            broker: broker.clone(),
            server_properties: server_properties(&broker),
            endpoints: Endpoints::new(&Endpoint::of(&broker), is_encrypted)?,
        }))
    };
    let (plain, encrypted) = (node(false), node(true));
    let start = |stream: Socket, peer, registry| {
        let node = if stream.is_encrypted() { &encrypted } else { &plain }.clone()?;
        Some(socket::run(stream, peer, node, registry).instrument(tracing::info_span!("stream", %peer)))
    };
    front::accept_until_closing("stream", entrance, &broker, start).await;
}

fn server_properties(broker: &Broker) -> Vec<(String, String)> {
    front::login::server_properties(&broker.cluster_name())
        .iter()
        .filter_map(|(name, value)| Some((String::from_utf8_lossy(name).into(), value.as_str()?.into())))
        .collect()
}

fn table_of(properties: &[(&str, &str)]) -> Table {
    properties.iter().map(|&(name, value)| (name.to_owned(), value)).collect()
}
