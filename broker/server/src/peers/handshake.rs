//! How two nodes encrypt their connection with the cluster secret, agree on a version, and say who they are.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use warren_cluster::founding::Introduction;
use warren_cluster::wire::{Lane, VERSIONS};
use warren_core::codec::Extensible;
use warren_core::ids::{ClusterId, NodeId};
use warren_core::roster::NodeInfo;
use warren_tls::{ClusterKey, Service};

use super::frame;
use crate::runtime::Runtime;
use crate::tls::{Encrypted, Socket};

const PATIENCE: Duration = Duration::from_secs(2);
const READ_BUFFER: usize = 32 << 10;

pub type Stream = Socket;

pub struct Keys {
    key: Arc<ClusterKey>,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Keys {
    pub fn new(secret: &str) -> Self {
        let key = ClusterKey::new(secret);
        let (client, server) = (Arc::new(key.client(Service::Peer)), Arc::new(key.server()));
        Self { key, connector: client.into(), acceptor: server.into() }
    }

    fn of(runtime: &Runtime) -> io::Result<&Self> {
        runtime.peers.keys.as_ref().ok_or_else(|| io::Error::other("this node has no cluster secret"))
    }
}

/// The oldest and the newest version that a node speaks. Both ends send it first, in every version.
pub type Greeting = (u32, u32);

/// What the dialling node says once they agree on a version.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub node: NodeInfo,
    pub boot: u64,
    pub cluster: Option<ClusterId>,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// The introduction is all that is wanted.
    Probe,
    /// Calls follow, each after the answer to the last. A node outside the cluster gets to make one.
    Calls,
    /// Messages for one node, one way, until the connection ends.
    Lane(NodeId, Lane),
}

/// The listening node's reply.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub introduction: Introduction,
    pub boot: u64,
}

pub async fn dial(runtime: &Runtime, address: &str, purpose: Purpose) -> io::Result<(Stream, Welcome)> {
    within_patience(async {
        // The name is resolved afresh each time: a pod that restarts has a new address.
        let mut stream = encrypt_dialled(runtime, TcpStream::connect(address).await?).await?;
        agree_on_version(&mut stream).await?;
        let status = runtime.status.borrow().clone();
        let hello =
            Hello { node: status.node.clone(), boot: runtime.me.boot, cluster: status.cluster_id(), purpose };
        frame::write(&mut stream, &Extensible(hello)).await?;
        let Extensible(welcome) = frame::read(&mut stream, frame::LARGE).await?;
        Ok((stream, welcome))
    })
    .await
}

pub async fn accept(runtime: &Runtime, mut stream: Stream) -> io::Result<(Stream, Hello)> {
    within_patience(async {
        agree_on_version(&mut stream).await?;
        let Extensible(hello) = frame::read(&mut stream, frame::LARGE).await?;
        let status = runtime.status.borrow().clone();
        let introduction =
            Introduction { node: status.node.clone(), charter: status.charter.as_deref().cloned() };
        frame::write(&mut stream, &Extensible(Welcome { introduction, boot: runtime.me.boot })).await?;
        Ok((stream, hello))
    })
    .await
}

async fn within_patience<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(PATIENCE, work).await?
}

async fn encrypt_dialled(runtime: &Runtime, socket: TcpStream) -> io::Result<Stream> {
    let name = ServerName::from(socket.peer_addr()?.ip());
    match Keys::of(runtime)?.connector.connect(name, Encrypted::transport(socket, READ_BUFFER)?).await {
        Ok(stream) => Ok(Encrypted::socket(stream.into(), None)),
        Err(error) if warren_tls::is_wrong_secret(&error) => {
            Err(io::Error::other("the nodes do not have the same cluster secret"))
        }
        Err(error) => Err(blame(error, "the other end is not a Warren node's cluster listener")),
    }
}

/// Also says what the dialler, who has proved the secret, came for.
pub async fn encrypt_accepted(runtime: &Runtime, socket: TcpStream) -> io::Result<(Stream, Option<Service>)> {
    let keys = Keys::of(runtime)?;
    let stream = within_patience(keys.acceptor.accept(Encrypted::transport(socket, READ_BUFFER)?))
        .await
        .map_err(|error| blame(error, "it does not have the same cluster secret, or is no Warren node"))?;
    let service = stream.get_ref().1.alpn_protocol().and_then(|protocol| keys.key.service(protocol));
    Ok((Encrypted::socket(stream.into(), None), service))
}

/// Explains a failure of TLS, and leaves one of the connection as it is.
fn blame(error: io::Error, cause: &str) -> io::Error {
    match error.kind() {
        io::ErrorKind::InvalidData => io::Error::other(format!("{cause} ({error})")),
        _ => error,
    }
}

/// What follows is in the newest version that both speak.
async fn agree_on_version(stream: &mut Stream) -> io::Result<()> {
    let ours: Greeting = VERSIONS.into_inner();
    frame::write(stream, &Extensible(ours)).await?;
    let Extensible::<Greeting>(theirs) = frame::read(stream, frame::SMALL).await?;
    if theirs.0.max(ours.0) <= theirs.1.min(ours.1) {
        return Ok(());
    }
    let older = if theirs.1 < ours.0 { "the peer" } else { "this node" };
    Err(io::Error::other(format!(
        "the peer speaks versions {} to {} of the peer protocol, and this node {} to {}: upgrade {older}",
        theirs.0, theirs.1, ours.0, ours.1
    )))
}
