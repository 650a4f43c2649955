//! Connections between nodes. Each node dials each peer once for every lane, and sends only on the
//! connections that it dialled.

mod frame;
mod handshake;
mod inbound;
mod outbound;

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use arc_swap::ArcSwap;
use serde::{Deserialize, Serialize};
use warren_cluster::client::QueueReport;
use warren_cluster::founding::{Charter, Introduction};
use warren_cluster::wire::{Lane, PeerMessage};
use warren_core::ids::{ClientId, ClusterId, Millis, NodeId, QueueId};
use warren_core::metadata::Name;
use warren_core::trend::Measured;

pub use inbound::{Doors, serve};
pub use outbound::Haste;

use crate::broker::NodeReport;
use crate::broker::streams::{Finding, Lookup};
use crate::directory::{ConnectionReport, Selection};
use crate::front::{Declared, Login, Usage};
use crate::runtime::Runtime;
use handshake::Purpose;
use outbound::Outbound;

/// A question to one node, outside the state machines.
#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    QueueReports(Option<QueueId>),
    /// With that much of its past.
    NodeReport(Millis),
    Usage(Login),
    OutdatedDeclarers(Option<QueueId>),
    /// Of this vhost.
    QuotaUse(Name),
    /// Add the caller to this cluster.
    Admit(ClusterId),
    /// Answered by a node that has the stream's log.
    Stream(QueueId, Lookup),
    Positions,
    /// Begin the metadata group again, without these nodes.
    RescueMetadata(Vec<NodeId>),
    Connections(Selection),
    CloseConnection {
        client: ClientId,
        reason: String,
    },
    Look(crate::broker::browse::Look),
    /// Answered by the versions that can apply the entries of a restore.
    CanRestore,
    MemoryUse,
    Audit,
    LoginCounts {
        resets: bool,
    },
    ExchangeTraffic {
        vhost: Option<Name>,
        name: Option<Name>,
    },
    /// Of one vhost, or of all.
    Links(Option<Name>),
    Hunger(Vec<QueueId>),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    QueueReports(Vec<QueueReport>),
    NodeReport(Box<NodeReport>),
    Usage(Usage),
    OutdatedDeclarers(Vec<(QueueId, Declared)>),
    QuotaUse(crate::quota::QuotaUse),
    Admission(Result<Charter, String>),
    Stream(Option<Finding>),
    /// Where each group's log ends, and the metadata's voters.
    Positions(Vec<(QueueId, warren_cluster::Position)>, Vec<NodeId>),
    Rescuing,
    Connections(Vec<ConnectionReport>),
    ConnectionClosed(bool),
    Sight(crate::broker::browse::Sight),
    CanRestore,
    MemoryUse(crate::broker::MemoryUse),
    Audit(Option<Vec<crate::audit::Entry>>),
    LoginCounts(Vec<(String, [u64; 2])>),
    /// By vhost and name.
    ExchangeTraffic(Vec<((Name, Name), Measured)>),
    Links(Vec<(warren_core::metadata::LinkId, crate::links::Report)>),
    /// The queues that the node leads, and whose consumers wait for messages.
    Hunger(Vec<QueueId>),
}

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
        Ok(handshake::dial(runtime, address, Purpose::Probe).await?.1.0)
    }

    pub async fn call(&self, runtime: &Runtime, address: &str, call: Call) -> io::Result<Answer> {
        let (mut stream, _) = handshake::dial(runtime, address, Purpose::Call(call)).await?;
        read_answer(&mut stream).await
    }

    pub async fn call_node(&self, runtime: &Runtime, node: NodeId, call: Call) -> io::Result<Answer> {
        Ok(self.open_line(runtime, node, call).await?.1)
    }

    /// Makes a call, and keeps its connection for more.
    pub async fn open_line(&self, runtime: &Runtime, node: NodeId, call: Call) -> io::Result<(Line, Answer)> {
        for address in self.addresses(runtime, node).iter().rev() {
            if let Ok((mut stream, (peer, _))) =
                handshake::dial(runtime, address, Purpose::Call(call.clone())).await
                && peer.node.id == node
            {
                return read_answer(&mut stream).await.map(|answer| (Line(stream), answer));
            }
        }
        Err(io::Error::other(format!("node {node} does not answer")))
    }
}

pub struct Line(handshake::Stream);

impl Line {
    pub async fn call(&mut self, call: Call) -> io::Result<Answer> {
        frame::write(&mut self.0, &call).await?;
        read_answer(&mut self.0).await
    }
}

async fn read_answer(stream: &mut handshake::Stream) -> io::Result<Answer> {
    /// Longer than a change to the metadata can take.
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(20);
    tokio::time::timeout(PATIENCE, frame::read(stream, frame::LARGE)).await?
}
