//! The AMQP 0-9-1 front end.
//!
//! Each connection is one task. [`socket`] does its I/O, and everything else is a state machine:
//! [`connection`] sorts frames and queue events among the [`channel`]s, which share a [`session`].

mod admission;
mod blocking;
mod census;
mod channel;
mod closing;
mod confirms;
mod connection;
mod consume;
mod consume_stream;
mod declarers;
mod deliver;
mod error;
mod exchanges;
mod feeds;
mod handshake;
mod heartbeat;
mod held;
mod jobs;
mod ledger;
mod limits;
mod names;
mod outbox;
mod output;
mod publish;
mod queues;
mod quotas;
mod registry;
mod reply_to;
mod report;
mod revocation;
mod serial;
mod session;
mod settle;
mod socket;
#[cfg(test)]
mod tests;
mod transaction;
mod tuning;
mod wait;

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use tokio::task::JoinSet;
use tracing::Instrument;

pub use self::declarers::Declared;
pub use self::deliver::with_counts;
pub use self::error::Error;
pub use self::handshake::{certificate_login, credentials, server_properties};
pub use self::heartbeat::{Heartbeats, Verdict};
pub use self::publish::{Copies, parse_expiration};
pub use self::registry::{Login, Registration, Registry, Usage};
pub use self::reply_to::PSEUDO_QUEUE as REPLY_PSEUDO_QUEUE;
use self::session::Node;
pub use self::tuning::Tuning;
use crate::broker::Broker;
use crate::entrance::Entrance;

/// Serves clients until the broker is closing, then gives their connections a moment to end.
pub async fn serve(mut entrance: Entrance, broker: Broker) {
    let node = Arc::new(describe_node(&broker));
    let registry = broker.registry();
    let mut changes = broker.metadata_changes();
    let mut connections = JoinSet::new();
    let mut closing = pin!(broker.closing());
    loop {
        tokio::select! {
            () = &mut closing => break,
            Some(_) = connections.join_next() => {}
            Ok(()) = changes.changed() => registry.wake_affected(&broker.metadata()),
            (stream, peer, admission) = entrance.accept() => {
                let connection = socket::run(stream, peer, broker.clone(), node.clone(), registry.after(&admission));
                let connection = connection.map(|()| drop(admission));
                connections.spawn(connection.instrument(tracing::info_span!("amqp", %peer)));
            }
        }
    }
    drop(entrance);
    let all_ended = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(limits::SHUTDOWN_TIME, all_ended).await.is_err() {
        tracing::info!(count = connections.len(), "dropping AMQP connections that did not close in time");
    }
}

/// Serves one of this node's own links.
pub fn serve_link(stream: crate::tls::Socket, peer: std::net::SocketAddr, broker: &Broker) {
    let (node, registry) = (Arc::new(describe_node(broker)), broker.registry().clone());
    let connection = socket::run(stream, peer, broker.clone(), node, registry);
    tokio::spawn(connection.instrument(tracing::info_span!("amqp", %peer)));
}

fn describe_node(broker: &Broker) -> Node {
    let (sited, named) = (broker.clone(), broker.clone());
    Node {
        incarnation: broker.incarnation(),
        max_message_bytes: broker.config().max_message_bytes,
        tuning: broker.config().tuning,
        memory: broker.runtime().memory.clone(),
        site: Box::new(move || sited.site()),
        cluster_name: Box::new(move || named.cluster_name()),
        purge_needs_configure: broker.config().purge_needs_configure,
        exchange_traffic: broker.exchange_traffic().clone(),
    }
}
