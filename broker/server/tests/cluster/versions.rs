//! A node beside a later build. That is played by hand, with types of its own, from `docs/formats.md`.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use warren_cluster::founding::{Charter, Introduction};
use warren_cluster::stored::Proposal;
use warren_cluster::wire::{ControlMessage, Lane, PeerMessage};
use warren_core::codec;
use warren_core::ids::{ClusterId, Incarnation, NodeId};
use warren_core::metadata::Command;
use warren_core::roster::{NodeInfo, RosterChange};
use warren_tls::{ClusterKey, Service};

use crate::harness::{Cluster, Node, eventually, soon};

const MORE: &str = "what a later version adds";

#[derive(Serialize)]
enum Purpose {
    Calls,
    Lane(NodeId, Lane),
}

#[derive(Serialize)]
enum Call {
    Admit(ClusterId),
    Hunger(Vec<u64>),
    Later,
}

#[derive(Debug, PartialEq, Deserialize)]
enum Answer {
    Admission(Result<Charter, String>),
    Hunger(Vec<u64>),
    UnknownCall,
}

struct Later {
    stream: TlsStream<TcpStream>,
    info: NodeInfo,
}

fn key_of(node: &Node) -> Arc<ClusterKey> {
    ClusterKey::new(&node.settings["WARREN_CLUSTER_SECRET"])
}

impl Later {
    async fn dial(node: &Node, info: &NodeInfo, versions: (u32, u32)) -> Self {
        let socket = TcpStream::connect(node.cluster_address()).await.unwrap();
        let connector = TlsConnector::from(Arc::new(key_of(node).client(Service::Peer)));
        let stream = connector.connect("node".try_into().unwrap(), socket).await.unwrap();
        Self { stream: stream.into(), info: info.clone() }.greet(versions).await
    }

    async fn accept(listener: &TcpListener, node: &Node, versions: (u32, u32)) -> Self {
        let socket = soon("the node to dial", listener.accept()).await.unwrap().0;
        let stream = TlsAcceptor::from(Arc::new(key_of(node).server())).accept(socket).await.unwrap();
        Self { stream: stream.into(), info: info_of(listener) }.greet(versions).await
    }

    async fn greet(mut self, versions: (u32, u32)) -> Self {
        self.write(&(versions, MORE)).await;
        assert_eq!(self.read().await, Some(((1, 1),)));
        self
    }

    async fn hello(mut self, cluster: Option<ClusterId>, purpose: Purpose) -> Self {
        self.write(&((self.info.clone(), 1, cluster, purpose), MORE)).await;
        let ((introduction, _boot),): ((Introduction, u64),) = self.read().await.unwrap();
        assert_eq!(introduction.node.name, "node0");
        self
    }

    async fn write(&mut self, value: &impl Serialize) {
        let body = codec::encode(value);
        let header = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes).concat();
        self.stream.write_all(&[header, body].concat()).await.unwrap();
        self.stream.flush().await.unwrap();
    }

    /// `None` once the connection has ended.
    async fn read<T: DeserializeOwned>(&mut self) -> Option<T> {
        let length = soon("a frame or the end", self.stream.read_u32_le()).await.ok()?;
        let (crc, mut body) = (self.stream.read_u32_le().await.unwrap(), vec![0; length as usize]);
        self.stream.read_exact(&mut body).await.unwrap();
        assert_eq!(crc32fast::hash(&body), crc);
        Some(codec::decode(&body).unwrap())
    }

    async fn call(&mut self, call: Call) -> Option<Answer> {
        self.write(&call).await;
        self.read().await
    }
}

fn info_of(listener: &TcpListener) -> NodeInfo {
    NodeInfo {
        id: NodeId::from_random(2),
        name: "later".into(),
        address: listener.local_addr().unwrap().to_string(),
    }
}

async fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").await.unwrap()
}

async fn expect_log(node: &Node, text: &str) {
    eventually(text, async || node.log(), |log| log.contains(text)).await;
}

#[tokio::test]
async fn a_build_that_also_speaks_version_2_joins_and_is_known_for_it() {
    let (cluster, listener) = (Cluster::start(1).await, listen().await);
    let (node, info) = (&cluster[0], info_of(&listener));
    let shown = node.api().node().await.unwrap();
    let (id, cluster_id) = (shown.id.parse().unwrap(), shown.cluster_id.unwrap().parse().unwrap());

    let mut outsider = Later::dial(node, &info, (1, 2)).await.hello(None, Purpose::Calls).await;
    assert!(matches!(outsider.call(Call::Admit(cluster_id)).await, Some(Answer::Admission(Ok(_)))));

    let mut calls = Later::dial(node, &info, (1, 2)).await.hello(Some(cluster_id), Purpose::Calls).await;
    assert_eq!(calls.call(Call::Later).await, Some(Answer::UnknownCall));
    assert_eq!(calls.call(Call::Hunger(Vec::new())).await, Some(Answer::Hunger(Vec::new())));

    // Neither an unknown message nor an unknown change holds up what follows on the same connection.
    let purpose = Purpose::Lane(id, Lane::Control);
    let mut lane = Later::dial(node, &info, (1, 2)).await.hello(Some(cluster_id), purpose).await;
    let origin = Incarnation { node: info.id, boot: 1 };
    let command = Command::Roster(RosterChange::Booted { node: info, boot: 1, version: 2 });
    lane.write(&Call::Later).await;
    for entry in
        [codec::encode(&(origin, 1, Call::Later)), codec::encode(&Proposal { origin, serial: 2, command })]
    {
        lane.write(&PeerMessage::Control(ControlMessage::Propose(entry.into()))).await;
    }
    let versions = async || {
        let members = node.api().cluster().await.unwrap();
        ["node0", "later"].map(|name| members.member(name).map(|it| it.protocol_version))
    };
    eventually("each member's version", versions, |seen| *seen == [Some(1), Some(2)]).await;
    expect_log(node, "dropped a message that this version does not know").await;
    expect_log(node, "dropped a change that this version does not know").await;
}

#[tokio::test]
async fn a_node_that_dials_a_later_build_understands_its_welcome_and_its_refusal_of_a_call() {
    let (listener, mut node) = (listen().await, Node::new("node0"));
    node.set("WARREN_PEERS", listener.local_addr().unwrap());
    node.start();
    let charter = Charter::new(ClusterId(7), vec![info_of(&listener)]);
    let introduction = Introduction { node: info_of(&listener), charter: Some(charter) };
    loop {
        let mut later = Later::accept(&listener, &node, (1, 2)).await;
        let ((_, _, _, purpose),): ((NodeInfo, u64, Option<ClusterId>, String),) =
            later.read().await.unwrap();
        later.write(&((&introduction, 1), MORE)).await;
        if purpose == "Calls" {
            later.read::<serde::de::IgnoredAny>().await.unwrap();
            later.write(&"UnknownCall").await;
            break;
        }
    }
    expect_log(&node, "the node's version does not know the call").await;
}

#[tokio::test]
async fn builds_with_no_version_in_common_part_and_say_why() {
    const REASON: &str =
        "speaks versions 2 to 3 of the peer protocol, and this node 1 to 1: upgrade this node";
    let (cluster, listener) = (Cluster::start(1).await, listen().await);
    assert_eq!(Later::dial(&cluster[0], &info_of(&listener), (2, 3)).await.read::<()>().await, None);
    expect_log(&cluster[0], REASON).await;

    let mut joiner = Node::new("joiner");
    joiner.set("WARREN_PEERS", listener.local_addr().unwrap());
    joiner.start();
    assert_eq!(Later::accept(&listener, &joiner, (2, 3)).await.read::<()>().await, None);
    expect_log(&joiner, REASON).await;
}
