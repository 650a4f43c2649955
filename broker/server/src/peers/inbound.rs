//! The cluster listener. It serves peers, and lets the operator through to the management API and AMQP.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use warren_cluster::wire::Lane;
use warren_core::codec;
use warren_core::ids::{Incarnation, NodeId};
use warren_core::roster::NodeInfo;
use warren_tls::Service;

use super::handshake::{self, Hello, Purpose, Stream};
use super::{Answer, CALL_PATIENCE, Call, Sighting, frame};
use crate::broker::Broker;
use crate::budget::Budget;
use crate::entrance::Door;
use crate::listener::{Complaints, Listener};

/// Connections that have not proved the secret yet. More wait in the listener's backlog.
const MAX_HANDSHAKES: usize = 128;
/// A lane is not read while this much of it waits for the shards. A peer repeats what is slow to be answered.
const MAX_UNHANDLED: usize = 4 << 20;

pub struct Doors {
    pub management: Door,
    pub amqp: Door,
}

struct Inbound {
    broker: Broker,
    /// Dropping a sender ends its lane's connection, which a newer one has replaced.
    lanes: Mutex<HashMap<(NodeId, Lane), oneshot::Sender<()>>>,
    doors: Doors,
    complaints: Complaints,
}

pub async fn serve(listener: Listener, doors: Doors, broker: Broker) {
    let inbound =
        Arc::new(Inbound { broker, lanes: Mutex::default(), doors, complaints: Complaints::default() });
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    while let Ok(permit) = handshakes.clone().acquire_owned().await {
        let (socket, source) = listener.accept().await;
        let inbound = inbound.clone();
        tokio::spawn(async move {
            // Our own errors have this kind; the others are connections that simply ended.
            if let Err(error) = inbound.attend(socket, source, permit).await
                && error.kind() == io::ErrorKind::Other
                && inbound.complaints.is_due()
            {
                tracing::warn!(%source, "refused a peer: {error}");
            }
        });
    }
}

impl Inbound {
    async fn attend(&self, socket: TcpStream, source: SocketAddr, permit: impl Send) -> io::Result<()> {
        let runtime = self.broker.runtime();
        let (stream, service) = handshake::encrypt_accepted(runtime, socket).await?;
        drop(permit);
        let door = match service {
            Some(Service::Peer) => return self.attend_peer(stream, source).await,
            Some(Service::Management) => &self.doors.management,
            Some(Service::Amqp) => &self.doors.amqp,
            None => return Ok(()),
        };
        // A node that is not ready, or is stopping, takes no AMQP client.
        _ = door.send_timeout((stream, source), CALL_PATIENCE).await;
        Ok(())
    }

    async fn attend_peer(&self, stream: Stream, source: SocketAddr) -> io::Result<()> {
        let runtime = self.broker.runtime();
        let (stream, hello) = handshake::accept(runtime, stream).await?;
        let ours = self.broker.status().cluster_id();
        if let (Some(theirs), Some(ours)) = (hello.cluster, ours)
            && theirs != ours
        {
            return Err(io::Error::other(format!("it belongs to cluster {theirs}, and this node to {ours}")));
        }
        let is_fellow = hello.cluster.is_some() && hello.cluster == ours;
        match hello.purpose {
            Purpose::Calls => self.answer_calls(stream, &hello.node, is_fellow).await,
            Purpose::Lane(to, lane) if is_fellow && to == runtime.me.node => {
                self.listen(stream, hello, lane, source).await
            }
            _ => Ok(()),
        }
    }

    async fn answer_calls(&self, mut stream: Stream, caller: &NodeInfo, is_fellow: bool) -> io::Result<()> {
        loop {
            let body =
                tokio::time::timeout(CALL_PATIENCE, frame::read_body(&mut stream, frame::LARGE)).await??;
            let answer = match codec::decode(&body) {
                Ok(call) if is_fellow || matches!(call, Call::Admit(_)) => {
                    self.broker.answer(call, caller).await
                }
                Ok(_) => return Ok(()),
                Err(_) => Answer::UnknownCall,
            };
            tokio::time::timeout(CALL_PATIENCE, frame::write(&mut stream, &answer)).await??;
            if !is_fellow {
                return Ok(());
            }
        }
    }

    fn note_unknown(&self, peer: &NodeInfo, error: codec::DecodeError) {
        if self.complaints.is_due() {
            tracing::warn!(peer = peer.name, "dropped a message that this version does not know: {error}");
        }
    }

    async fn listen(
        &self,
        mut stream: Stream,
        hello: Hello,
        lane: Lane,
        source: SocketAddr,
    ) -> io::Result<()> {
        let (runtime, from) = (self.broker.runtime(), Incarnation { node: hello.node.id, boot: hello.boot });
        runtime
            .peers
            .sightings()
            .insert(from.node, Sighting { advertised: hello.node.address.clone(), source: source.ip() });
        let (current, replaced) = oneshot::channel();
        {
            let mut lanes = self.lanes.lock().expect("no panic under this lock");
            lanes.retain(|_, current| !current.is_closed());
            lanes.insert((from.node, lane), current);
        }
        let unhandled = Budget::new(MAX_UNHANDLED);
        let read = async {
            loop {
                let body = frame::read_body(&mut stream, frame::LARGE).await?;
                let (message, size) = (codec::decode_shared(&body), body.len());
                drop(body);
                match message {
                    Ok(message) => runtime.receive(from, message, unhandled.force(size)).await,
                    // Any message may be lost. Ending the connection would lose those behind it too.
                    Err(error) => self.note_unknown(&hello.node, error),
                }
                unhandled.room().await;
            }
        };
        tokio::select! {
            result = read => result,
            _ = replaced => Ok(()),
        }
    }
}
