//! The address at which stream clients are told to find each node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use warren_core::ids::NodeId;

use crate::broker::Broker;
use crate::config::{Config, DEFAULT_STREAM};

/// A node's addresses, one for each listener that it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    plain: Option<Address>,
    encrypted: Option<Address>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// `None` when the whole cluster is on one machine, which each client knows by the address it dialled.
    host: Option<String>,
    port: u16,
}

fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl Endpoint {
    pub fn of(broker: &Broker) -> Self {
        let (config, listeners, status) = (broker.config(), broker.listeners(), broker.status());
        let address = |bound, listen, port| Address::new(config, listen, bound, port, &status.node.address);
        let tls_listen = config.tls.stream_tls_listen.as_ref().unwrap_or(&config.stream_listen);
        Self {
            plain: listeners
                .stream
                .map(|it| address(it, &config.stream_listen, config.stream_advertised_port)),
            encrypted: listeners
                .stream_tls
                .map(|it| address(it, tls_listen, config.tls.stream_advertised_tls_port)),
        }
    }

    fn address(&self, is_encrypted: bool) -> Option<Address> {
        if is_encrypted { self.encrypted.clone() } else { self.plain.clone() }
    }
}

impl Address {
    fn new(
        config: &Config,
        listen: &str,
        bound: SocketAddr,
        port: Option<u16>,
        cluster_address: &str,
    ) -> Self {
        let host = match &config.stream_advertised_host {
            Some(host) => Some(host.as_str()),
            None if listen == DEFAULT_STREAM => Some("localhost"),
            None if !bound.ip().is_unspecified() => Some(host_of(listen)),
            None => Some(host_of(cluster_address))
                .filter(|host| config.cluster_secret.is_some() && !is_loopback(host)),
        };
        Self { host: host.map(str::to_owned), port: port.unwrap_or(bound.port()) }
    }

    /// The host and port for a client that reached the cluster at `dialled`.
    pub fn seen_from(&self, dialled: IpAddr) -> (String, u16) {
        (self.host.clone().unwrap_or_else(|| dialled.to_string()), self.port)
    }
}

/// The addresses for plain clients, or those for encrypted ones.
pub struct Endpoints {
    pub own: Address,
    is_encrypted: bool,
    /// Each with the boot that it holds for.
    known: Mutex<BTreeMap<NodeId, (u64, Endpoint)>>,
}

impl Endpoints {
    /// `None` if this node has no such listener.
    pub fn new(own: &Endpoint, is_encrypted: bool) -> Option<Self> {
        Some(Self { own: own.address(is_encrypted)?, is_encrypted, known: Mutex::default() })
    }

    /// Leaves out a node that has not answered since it started, or has no such listener.
    pub async fn of(&self, broker: &Broker, nodes: &BTreeSet<NodeId>) -> BTreeMap<NodeId, Address> {
        let contacts = broker.status().contacts.clone();
        let look_up = |&node: &NodeId| match self.known().get(&node) {
            _ if node == broker.incarnation().node => Some(Some(self.own.clone())),
            Some((boot, endpoint)) if *boot == contacts.get(node).boot => {
                Some(endpoint.address(self.is_encrypted))
            }
            _ => None,
        };
        if nodes.iter().any(|node| contacts.is_reachable(*node) && look_up(node).is_none()) {
            let reports = broker.node_reports(0).await;
            let mut known = self.known();
            known.retain(|&node, _| contacts.is_reachable(node));
            for (node, report) in reports {
                known.extend(report.stream_endpoint.map(|it| (node, (contacts.get(node).boot, it))));
            }
        }
        nodes.iter().filter_map(|node| Some((*node, look_up(node)??))).collect()
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<NodeId, (u64, Endpoint)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        config: Config,
    }

    fn advertised(flags: &str, cluster_address: &str) -> (String, u16) {
        let Flags { config } = Flags::parse_from(["warren"].into_iter().chain(flags.split_whitespace()));
        let bound = config.stream_listen.parse().unwrap();
        Address::new(&config, &config.stream_listen, bound, config.stream_advertised_port, cluster_address)
            .seen_from([192, 0, 2, 7].into())
    }

    #[test]
    fn the_advertised_address_is_one_that_clients_can_reach() {
        let in_a_cluster = "--stream-listen [::]:1 --cluster-secret s";
        for (flags, cluster_address, host, port) in [
            ("", "node:25672", "localhost", 5552),
            ("--stream-listen [2001:db8::1]:1", "node:25672", "2001:db8::1", 1),
            ("--stream-listen 0.0.0.0:1", "node:25672", "192.0.2.7", 1),
            (in_a_cluster, "node:25672", "node", 1),
            (in_a_cluster, "127.0.0.1:25672", "192.0.2.7", 1),
            ("--stream-advertised-host outside --stream-advertised-port 2", "node:25672", "outside", 2),
        ] {
            assert_eq!(advertised(flags, cluster_address), (host.to_owned(), port), "{flags}");
        }
    }
}
