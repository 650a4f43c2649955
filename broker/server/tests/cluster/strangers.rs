//! What the cluster port gives to those without the cluster secret.

use std::sync::Arc;

use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use warren_api::client::{Credentials, Error};
use warren_tls::{ClusterKey, Service};

use crate::harness::{Cluster, Node, soon};

const SERVICES: [Service; 3] = [Service::Peer, Service::Management, Service::Amqp];
/// A TLS record of this type and length says only that the handshake has failed.
const ALERT: [u8; 5] = [0x15, 3, 3, 0, 2];

/// What makes the service answer at once, with no login.
fn opening(service: Service) -> &'static [u8] {
    match service {
        Service::Peer => b"the node greets first",
        Service::Management => b"GET /api/warren/health/live HTTP/1.0\r\n\r\n",
        Service::Amqp => b"AMQP\x00\x00\x09\x01",
    }
}

/// The first bytes that come back, or none if the connection ends first.
async fn ask(mut stream: impl AsyncRead + AsyncWrite + Unpin, service: Service) -> Vec<u8> {
    let mut answer = Vec::new();
    _ = stream.write_all(opening(service)).await;
    _ = soon("an answer or the end", stream.read_buf(&mut answer)).await;
    answer
}

async fn ask_over_tls(node: &Node, config: ClientConfig, service: Service) -> Vec<u8> {
    let socket = TcpStream::connect(node.cluster_address()).await.unwrap();
    match TlsConnector::from(Arc::new(config)).connect("node".try_into().unwrap(), socket).await {
        Ok(stream) => ask(stream, service).await,
        Err(_) => Vec::new(),
    }
}

#[tokio::test]
async fn no_service_answers_without_the_secret() {
    let cluster = Cluster::start(1).await;
    let node = &cluster[0];
    let ours = ClusterKey::new(&node.settings["WARREN_CLUSTER_SECRET"]);
    for service in SERVICES {
        let plain = ask(TcpStream::connect(node.cluster_address()).await.unwrap(), service).await;
        assert!(plain.is_empty() || plain.starts_with(&ALERT), "{service:?} answered {plain:?}");

        for other in ["", "the secret of another cluster"].map(ClusterKey::new) {
            // Names the service rightly and trusts the node, so only the node's check of its key is left.
            let mut informed = ours.client(service);
            informed.client_auth_cert_resolver = other.client(service).client_auth_cert_resolver;
            let mut unnamed = informed.clone();
            unnamed.alpn_protocols.clear();
            for config in [other.client(service), informed, unnamed] {
                assert_eq!(ask_over_tls(node, config, service).await, b"", "{service:?}");
            }
        }
        assert_ne!(ask_over_tls(node, ours.client(service), service).await, b"", "{service:?}");
    }
    cluster.settled(0, &[0]).await;
}

#[tokio::test]
async fn a_node_without_a_secret_takes_no_peer_and_no_token() {
    for is_unset in [true, false] {
        let mut node = Node::new("alone");
        node.set("WARREN_CLUSTER_SECRET", "");
        node.settings.retain(|&name, _| !is_unset || name != "WARREN_CLUSTER_SECRET");
        node.start();
        assert!(!node.listeners().contains_key("cluster"));
        assert!(TcpStream::connect(node.cluster_address()).await.is_err());
        let answer = node.api_with(Credentials::from_cluster_secret("")).node().await;
        assert!(matches!(answer, Err(Error::Unauthorized { .. })), "{answer:?}");
    }
}
