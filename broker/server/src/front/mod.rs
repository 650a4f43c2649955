//! What the front ends share, and the AMQP port.
//!
//! Each connection is one task. For AMQP 0-9-1 and AMQP 1.0, [`socket`] does its I/O and drives a [`Machine`]: the
//! protocol's state, around a [`Context`]. The stream protocol has a task of its own, and shares [`login`],
//! [`registry`] and [`heartbeat`].
//!
//! A message is checked and routed in [`publish`], and joins a pack for each of its queues in the [`outbox`]. The
//! queue's answer is its [`fate`], from which the protocol makes a confirm. Deliveries come as events, or from a
//! stream's [`feed`], and leave through the [`output`].

mod admission;
pub mod context;
mod declarers;
pub mod error;
pub mod fate;
pub mod feed;
mod feeds;
mod grant;
pub mod heartbeat;
pub mod jobs;
pub mod ledger;
pub mod limits;
pub mod login;
mod machine;
pub mod names;
pub mod outbox;
pub mod output;
pub mod publish;
mod quota;
pub mod registry;
pub mod reply_to;
pub mod serial;
mod socket;
mod tuning;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;
use tracing::Instrument;

use self::context::{Context, Node};
pub use self::declarers::Declared;
pub use self::error::Error;
pub use self::heartbeat::{Heartbeats, Verdict};
pub use self::machine::Machine;
pub use self::registry::{Login, Registration, Registry, Usage};
use self::socket::Arrival;
pub use self::tuning::{Anonymous, Tuning};
use crate::broker::Broker;
use crate::directory::Ends;
use crate::entrance::Entrance;
use crate::tls::Socket;
use crate::traffic::Figure;
use crate::{amqp, amqp10};

const HEADER_SIZE: usize = 8;

pub async fn serve(entrance: Entrance, broker: Broker) {
    let node = Arc::new(describe_node(&broker));
    let start = |stream, peer, registry| {
        let connection = attend(stream, peer, broker.clone(), node.clone(), registry);
        Some(connection.instrument(tracing::info_span!("amqp", %peer)))
    };
    tokio::join!(accept_until_closing("AMQP", entrance, &broker, start), watch_rights(&broker));
}

/// Gives each connection a task, until the broker is closing. Then gives those a moment to end.
pub async fn accept_until_closing<F: Future<Output = ()> + Send + 'static>(
    protocol: &str,
    mut entrance: Entrance,
    broker: &Broker,
    start: impl Fn(Socket, SocketAddr, Registry) -> Option<F>,
) {
    let mut connections = JoinSet::new();
    let mut closing = pin!(broker.closing());
    loop {
        tokio::select! {
            () = &mut closing => break,
            Some(_) = connections.join_next() => {}
            (stream, peer, admission) = entrance.accept() => {
                if let Some(connection) = start(stream, peer, broker.registry().after(&admission)) {
                    connections.spawn(connection.map(|()| drop(admission)));
                }
            }
        }
    }
    drop(entrance);
    let all_ended = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(limits::SHUTDOWN_TIME, all_ended).await.is_err() {
        tracing::info!(
            count = connections.len(),
            "dropping {protocol} connections that did not close in time"
        );
    }
}

/// Wakes the connections whose rights change, those of the stream protocol too.
async fn watch_rights(broker: &Broker) {
    let (mut changes, mut closing) = (broker.metadata_changes(), pin!(broker.closing()));
    loop {
        tokio::select! {
            () = &mut closing => return,
            Ok(()) = changes.changed() => broker.registry().wake_affected(&broker.metadata()),
        }
    }
}

/// Serves one of this node's own links.
pub fn serve_link(stream: Socket, peer: SocketAddr, broker: &Broker) {
    let (node, registry) = (Arc::new(describe_node(broker)), broker.registry().clone());
    let connection = attend(stream, peer, broker.clone(), node, registry);
    tokio::spawn(connection.instrument(tracing::info_span!("amqp", %peer)));
}

async fn attend(mut stream: Socket, peer: SocketAddr, broker: Broker, node: Arc<Node>, registry: Registry) {
    let ends = match Ends::of(&stream, peer) {
        Ok(ends) => ends,
        Err(error) => return tracing::debug!(%error, "the connection ended at once"),
    };
    let client = broker.client();
    let (registration, rights_changed) = registry.register(client.id());
    let mut context = Context::new(node, client.id(), registration, ends.peer.ip(), Instant::now());
    (context.peer.certified_user, context.peer.link_user) = (stream.certified_user(), stream.link_user());
    broker.counters().add(Figure::ConnectionsOpened, 1);
    let header = Box::pin(read_header(&mut stream, &broker)).await;
    let arrival = Arrival { stream, ends, broker, client, rights_changed };
    let connection = match amqp10::is_header(&header) {
        true => socket::run::<amqp10::Connection>(context, arrival, header).boxed(),
        false => socket::run::<amqp::Connection>(context, arrival, header).boxed(),
    };
    connection.await;
}

/// Whatever cuts it short is still so when the connection's task begins, which deals with it.
async fn read_header(stream: &mut Socket, broker: &Broker) -> Vec<u8> {
    let (mut header, mut limited) = (Vec::with_capacity(HEADER_SIZE), stream.take(HEADER_SIZE as u64));
    tokio::select! {
        _ = limited.read_to_end(&mut header) => {}
        () = tokio::time::sleep(limits::HANDSHAKE_TIME) => {}
        () = broker.closing() => {}
    }
    header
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
        default_vhost: broker.config().default_vhost().to_owned(),
        anonymous: broker.config().anonymous.credentials(),
        purge_needs_configure: broker.config().purge_needs_configure,
        exchange_traffic: broker.exchange_traffic().clone(),
    }
}
