//! The open connections of every protocol, for the management API to list and to close.
//!
//! A connection is asked what it is doing only when someone wants to know, so it keeps no shared figures.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use warren_core::ids::{ClientId, ConsumerId, Millis, NodeId, QueueId};
use warren_core::metadata::Name;
use warren_core::queue::ConsumeOptions;
use warren_core::trend::Measured;
use warren_protocol::amqp091::Table;

use crate::broker::Broker;
use crate::front::Login;
use crate::peers::{Answer, Call};
use crate::tls::Socket;

/// How long a connection has to answer or to end.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Amqp091,
    Stream,
    Amqp10,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ends {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    #[serde(default)]
    pub is_encrypted: bool,
}

impl Ends {
    /// IPv4 addresses look like it even on a listener for both families.
    pub fn new(peer: SocketAddr, local: SocketAddr) -> Self {
        let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Self { peer: plain(peer), local: plain(local), is_encrypted: false }
    }

    pub fn of(socket: &Socket, peer: SocketAddr) -> std::io::Result<Self> {
        Ok(Self { is_encrypted: socket.is_encrypted(), ..Self::new(peer, socket.local_addr()?) })
    }

    /// The connection's name.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.peer, self.local)
    }
}

/// What a handshake settles.
#[derive(Clone, Serialize, Deserialize)]
pub struct Profile {
    pub protocol: Protocol,
    pub ends: Ends,
    pub login: Login,
    pub mechanism: String,
    pub client_properties: Table,
    pub frame_max: usize,
    pub channel_max: u16,
    pub heartbeat: Option<Duration>,
    pub connected_at: Millis,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Activity {
    pub is_blocked: bool,
    pub channels: u64,
    pub publishers: Vec<PublisherReport>,
    pub consumers: Vec<ConsumerReport>,
    #[serde(default)]
    pub channel_reports: Vec<ChannelReport>,
    /// As in [`crate::traffic::Octets`].
    pub octets: Measured,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sessions: Vec<SessionReport>,
}

/// Its fields, and those of its links, have the management API's names.
#[derive(Serialize, Deserialize)]
pub struct SessionReport {
    pub channel_number: u16,
    pub handle_max: u32,
    pub next_incoming_id: u32,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub remote_incoming_window: u32,
    pub remote_outgoing_window: u32,
    pub outgoing_unsettled_deliveries: usize,
    pub incoming_links: Vec<IncomingLinkReport>,
    pub outgoing_links: Vec<OutgoingLinkReport>,
}

#[derive(Serialize, Deserialize)]
pub struct IncomingLinkReport {
    pub handle: u32,
    pub link_name: String,
    pub target_address: Option<String>,
    pub snd_settle_mode: String,
    pub max_message_size: usize,
    pub delivery_count: u32,
    pub credit: u32,
    pub unconfirmed_messages: usize,
}

#[derive(Serialize, Deserialize)]
pub struct OutgoingLinkReport {
    pub handle: u32,
    pub link_name: String,
    pub source_address: Option<String>,
    pub queue_name: String,
    pub send_settled: bool,
    pub max_message_size: Option<u64>,
    pub delivery_count: u32,
    pub credit: u32,
}

#[derive(Serialize, Deserialize)]
pub struct ChannelReport {
    pub number: u16,
    pub confirms: bool,
    pub is_transactional: bool,
    pub consumers: usize,
    pub prefetch: u16,
    pub global_prefetch: u16,
    pub unacknowledged: usize,
    pub unconfirmed: usize,
    pub uncommitted: usize,
    pub uncommitted_acks: usize,
    /// By [`crate::traffic::Figure`].
    pub traffic: Measured,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PublisherReport {
    pub id: u8,
    pub stream: QueueId,
    pub name: Option<String>,
    pub published: u64,
    pub confirmed: u64,
    pub errored: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ConsumerReport {
    pub queue: QueueId,
    pub details: ConsumerDetails,
}

#[derive(Serialize, Deserialize)]
pub enum ConsumerDetails {
    /// For an AMQP 1.0 link, the channel is its session's and the tag is its name.
    Amqp {
        channel: u16,
        tag: String,
        prefetch: u16,
        acknowledges: bool,
        id: ConsumerId,
        options: ConsumeOptions,
    },
    Stream {
        subscription: SubscriptionReport,
        properties: Table,
    },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SubscriptionReport {
    pub id: u8,
    pub credit: u32,
    pub consumed: u64,
    /// Of the next message that it will be sent.
    pub next_offset: Option<u64>,
    /// `None` outside a group.
    pub is_active: Option<bool>,
}

#[derive(Serialize, Deserialize)]
pub struct ConnectionReport {
    pub client: ClientId,
    pub profile: Profile,
    pub activity: Activity,
}

/// Each field that is set must match.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub protocol: Option<Protocol>,
    pub vhost: Option<Name>,
    pub user: Option<Name>,
    pub name: Option<String>,
}

impl Selection {
    fn covers(&self, profile: &Profile) -> bool {
        self.protocol.is_none_or(|protocol| protocol == profile.protocol)
            && self.vhost.as_ref().is_none_or(|vhost| *vhost == profile.login.vhost)
            && self.user.as_ref().is_none_or(|user| *user == profile.login.user)
            && self.name.as_ref().is_none_or(|name| *name == profile.ends.name())
    }
}

pub enum Inquiry {
    Report(oneshot::Sender<Activity>),
    Close { reason: String },
}

#[derive(Clone)]
struct Entry {
    profile: Arc<Profile>,
    inquiries: mpsc::Sender<Inquiry>,
}

#[derive(Clone, Default)]
pub struct Directory(Arc<Mutex<BTreeMap<ClientId, Entry>>>);

impl Directory {
    pub fn list(&self, client: ClientId, profile: Arc<Profile>) -> Listing {
        let (sender, inquiries) = mpsc::channel(1);
        self.lock().insert(client, Entry { profile, inquiries: sender });
        Listing { directory: self.clone(), client, inquiries }
    }

    pub async fn reports(&self, selection: &Selection) -> Vec<ConnectionReport> {
        let all: Vec<_> = self.lock().iter().map(|(&client, entry)| (client, entry.clone())).collect();
        let report = async |(client, Entry { profile, inquiries })| {
            let (reply, activity) = oneshot::channel();
            let ask = async {
                inquiries.send(Inquiry::Report(reply)).await.ok()?;
                activity.await.ok()
            };
            // One that has ended is left out, and one that is busy is shown without its activity.
            let activity = timeout(PATIENCE, ask).await.unwrap_or_else(|_| Some(Activity::default()))?;
            Some(ConnectionReport { client, profile: Profile::clone(&profile), activity })
        };
        let mut asked = Vec::new();
        for connection in all {
            if selection.covers(&connection.1.profile) {
                asked.push(report(connection));
            }
        }
        futures::future::join_all(asked).await.into_iter().flatten().collect()
    }

    /// False if the connection could not be told.
    pub async fn close(&self, client: ClientId, reason: String) -> bool {
        let Some(Entry { inquiries, .. }) = self.lock().get(&client).cloned() else { return true };
        let mut is_told = false;
        let close = async {
            _ = inquiries.send(Inquiry::Close { reason }).await;
            is_told = true;
            inquiries.closed().await;
        };
        _ = timeout(PATIENCE, close).await;
        is_told
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<ClientId, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A connection is in the directory until it drops this.
pub struct Listing {
    directory: Directory,
    client: ClientId,
    inquiries: mpsc::Receiver<Inquiry>,
}

impl Listing {
    /// Cancel-safe.
    pub async fn next(&mut self) -> Inquiry {
        self.inquiries.recv().await.expect("the directory keeps the sender")
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.directory.lock().remove(&self.client);
    }
}

impl Broker {
    /// On the nodes in contact.
    pub async fn connections(&self, selection: Selection) -> Vec<(NodeId, ConnectionReport)> {
        let mut all = Vec::new();
        for (node, answer) in self.gather(Call::Connections(selection), |_| true).await {
            if let Answer::Connections(reports) = answer {
                all.extend(reports.into_iter().map(|report| (node, report)));
            }
        }
        all
    }

    /// False if the connection could not be told.
    pub async fn close_connection(&self, node: NodeId, client: ClientId, reason: String) -> bool {
        let answers = self.gather(Call::CloseConnection { client, reason }, |other| other == node).await;
        matches!(answers[..], [(_, Answer::ConnectionClosed(true))])
    }
}
