//! Connections between nodes. Each node dials each peer once for every lane, and sends only on the
//! connections that it dialled.

mod calls;
mod frame;
mod handshake;
mod inbound;
mod outbound;

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arc_swap::ArcSwap;
use warren_cluster::founding::Introduction;
use warren_cluster::wire::{Lane, PeerMessage};
use warren_core::ids::NodeId;

pub use calls::{Answer, Call};
pub use inbound::{Doors, serve};
pub use outbound::Haste;

use crate::runtime::Runtime;
use handshake::Purpose;
use outbound::Outbound;

/// Longer than a change to the metadata can take.
const CALL_PATIENCE: Duration = Duration::from_secs(20);

/// Where a peer was when it last dialled this node. That can be newer than the roster.
#[derive(Clone)]
struct Sighting {
    advertised: String,
    source: IpAddr,
}

pub struct Peers {
    /// None without a cluster secret.
    keys: Option<handshake::Keys>,
    tokio: tokio::runtime::Handle,
    outbound: ArcSwap<HashMap<(NodeId, Lane), Arc<Outbound>>>,
    /// Also held while `outbound` is changed.
    sightings: Mutex<HashMap<NodeId, Sighting>>,
}

impl Peers {
    pub fn new(secret: Option<String>) -> Self {
        Self {
            keys: secret.as_deref().map(handshake::Keys::new),
            tokio: tokio::runtime::Handle::current(),
            outbound: ArcSwap::default(),
            sightings: Mutex::default(),
        }
    }

    fn sightings(&self) -> MutexGuard<'_, HashMap<NodeId, Sighting>> {
        self.sightings.lock().expect("no panic under this lock")
    }

    /// Never blocks. The message is dropped if the peer cannot be reached or is too far behind.
    pub fn send(&self, runtime: &Arc<Runtime>, to: NodeId, message: &PeerMessage, haste: Haste) {
        let key = (to, message.lane());
        match self.outbound.load().get(&key) {
            Some(outbound) => outbound.send(message, haste),
            None => self.open(runtime, key).send(message, haste),
        }
    }

    fn open(&self, runtime: &Arc<Runtime>, key: (NodeId, Lane)) -> Arc<Outbound> {
        let (mut sightings, metadata) = (self.sightings(), runtime.metadata.load());
        let is_kept = |node: NodeId| node == key.0 || !metadata.roster().is_removed(node);
        sightings.retain(|&node, _| is_kept(node));
        let mut lanes = HashMap::clone(&self.outbound.load());
        lanes.retain(|&(node, _), _| is_kept(node));
        let outbound =
            lanes.entry(key).or_insert_with(|| Arc::new(Outbound::start(runtime, key.0, key.1))).clone();
        self.outbound.store(Arc::new(lanes));
        outbound
    }

    /// The peer's advertised address, then the one that it was last seen at. The second gets a
    /// restarted pod back in contact while DNS still has its old address.
    fn addresses(&self, runtime: &Runtime, node: NodeId) -> Vec<String> {
        let Some(Sighting { advertised, source }) = self.sightings().get(&node).cloned() else {
            let (metadata, charter) = (runtime.metadata.load(), runtime.status.borrow().charter.clone());
            let as_founder = || charter.as_ref()?.founders.iter().find(|founder| founder.id == node);
            let info = metadata.roster().get(node).map(|it| &it.info).or_else(as_founder);
            return info.map(|info| info.address.clone()).into_iter().collect();
        };
        let port = advertised.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        let seen = port.map(|port| std::net::SocketAddr::new(source, port).to_string());
        let is_literal = advertised.parse::<std::net::SocketAddr>().is_ok();
        [Some(advertised), seen.filter(|_| !is_literal)].into_iter().flatten().collect()
    }

    pub async fn probe(&self, runtime: &Runtime, address: &str) -> io::Result<Introduction> {
        Ok(handshake::dial(runtime, address, Purpose::Probe).await?.1.introduction)
    }

    /// Whichever node is at that address.
    pub async fn call(&self, runtime: &Runtime, address: &str, call: Call) -> io::Result<Answer> {
        Line(handshake::dial(runtime, address, Purpose::Calls).await?.0).call(call).await
    }

    pub async fn call_node(&self, runtime: &Runtime, node: NodeId, call: Call) -> io::Result<Answer> {
        Ok(self.open_line(runtime, node, call).await?.1)
    }

    /// Makes a call, and keeps its connection for more.
    pub async fn open_line(&self, runtime: &Runtime, node: NodeId, call: Call) -> io::Result<(Line, Answer)> {
        for address in self.addresses(runtime, node).iter().rev() {
            // Another member may have the address by now, and must not carry the call out.
            if let Ok((stream, welcome)) = handshake::dial(runtime, address, Purpose::Calls).await
                && welcome.introduction.node.id == node
            {
                let mut line = Line(stream);
                return line.call(call).await.map(|answer| (line, answer));
            }
        }
        Err(io::Error::other(format!("node {node} does not answer")))
    }
}

pub struct Line(handshake::Stream);

impl Line {
    pub async fn call(&mut self, call: Call) -> io::Result<Answer> {
        let exchange = async {
            frame::write(&mut self.0, &call).await?;
            frame::read(&mut self.0, frame::LARGE).await
        };
        match tokio::time::timeout(CALL_PATIENCE, exchange).await?? {
            Answer::UnknownCall => Err(io::Error::other("the node's version does not know the call")),
            answer => Ok(answer),
        }
    }
}

#[cfg(test)]
mod tests {
    use warren_formats::Golden;

    use super::handshake::{Greeting, Hello, Welcome};
    use super::*;

    #[test]
    fn the_handshake_and_calls_keep_their_encoding() {
        Golden::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../formats/golden/calls.txt"))
            .check::<Greeting>("Greeting")
            .check::<Hello>("Hello")
            .check::<Welcome>("Welcome")
            .check::<Call>("Call")
            .check::<Answer>("Answer")
            .finish();
    }
}
