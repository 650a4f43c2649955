//! From an endpoint to an open channel, over the network or within this process.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::net::TcpStream;
use warren_core::metadata::{LinkId, LinkKind};
use warren_protocol::amqp091::method::{ConnectionOpen, ConnectionStartOk, ConnectionTuneOk};
use warren_protocol::amqp091::{LongString, Method, PROTOCOL_HEADER, RawTable, Table, Value};

use super::inbox::{Arrival, Inbox};
use super::wire::{FRAME_MAX, Stream, Wire};
use super::{Client, Failure, MAIN, Result, tls};
use crate::broker::Broker;
use crate::links::access;
use crate::links::settings::{Endpoint, Mechanism, Uri};
use crate::system;
use crate::tls::{InProcess, Socket};

/// The server property by which a link knows a node of its own cluster, under any address.
pub const NODE_PROPERTY: &str = "warren_node";
const DEFAULT_ACCOUNT: &str = "guest";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_HEARTBEAT_SECONDS: u16 = 10;
const FRAME_MIN: u32 = 4096;
const PIPE_BYTES: usize = 128 * 1024;

#[derive(Clone)]
pub struct Dialler {
    pub broker: Broker,
    pub link: LinkId,
    /// For tidying up after the vhost is gone.
    last_hosts: Option<Arc<[String]>>,
}

impl Dialler {
    pub fn new(broker: Broker, link: LinkId) -> Self {
        let last_hosts =
            broker.metadata().vhost(&link.vhost).map_or(Some([].into()), |it| it.link_hosts.clone());
        Self { broker, link, last_hosts }
    }

    fn hosts(&self) -> Option<Arc<[String]>> {
        self.broker.metadata().vhost(&self.link.vhost).map_or(&self.last_hosts, |it| &it.link_hosts).clone()
    }

    /// The link's own vhost, with every right.
    pub async fn dial_home(&self) -> Result<Client> {
        let uris = vec![Uri::parse("amqp://").map_err(Failure::new)?];
        self.dial(&Endpoint { uris, default_vhost: self.link.vhost.to_string(), author: None }).await
    }

    /// Tries each URI in turn, from a random one on.
    pub async fn dial(&self, endpoint: &Endpoint) -> Result<Client> {
        let (first, count) = (usize::from(u8::from_le_bytes(system::random())), endpoint.uris.len());
        let mut failures = Vec::new();
        for uri in endpoint.uris.iter().cycle().skip(first).take(count) {
            match tokio::time::timeout(uri.timeout.unwrap_or(DEFAULT_TIMEOUT), self.open(endpoint, uri)).await
            {
                Ok(Ok(client)) => return Ok(client),
                Ok(Err(failure)) => failures.push(format!("{uri}: {failure}")),
                Err(_) => failures.push(format!("{uri}: no answer in time")),
            }
        }
        failures.sort();
        Err(Failure::new(failures.join("; ")))
    }

    async fn open(&self, endpoint: &Endpoint, uri: &Uri) -> Result<Client> {
        let (home, hosts) = (&*self.link.vhost, self.hosts());
        access::permit(&self.broker.metadata(), home, hosts.as_deref(), endpoint, uri)
            .map_err(Failure::new)?;
        let mut client = Client {
            wire: Wire::new(self.connect(endpoint, uri).await?),
            inbox: Inbox::new(self.broker.config().max_message_bytes),
            frame_max: 0,
            unanswered: 0,
            consumer_tag: None,
            queue_length: None,
            is_blocked: false,
            uri: uri.clone(),
            vhost: endpoint.vhost_of(uri).to_owned(),
            cluster_name: None,
        };
        client.wire.output.extend_from_slice(&PROTOCOL_HEADER);
        let Arrival::Start(server) = client.next_arrival().await? else { return Err(out_of_turn()) };
        client.cluster_name = server.get("cluster_name").and_then(Value::as_bytes).map(<[u8]>::to_vec);

        let is_external =
            uri.mechanism == Mechanism::External || (uri.host.is_none() && uri.password.is_none());
        let [user, password] = [&uri.user, &uri.password].map(|it| it.as_deref().unwrap_or(DEFAULT_ACCOUNT));
        if self.is_own_node(&server) {
            let (metadata, user) = (self.broker.metadata(), Some(user).filter(|_| !is_external));
            access::permit_inside(&metadata, home, hosts.as_deref(), endpoint, &client.vhost, user)
                .map_err(Failure::new)?;
        }
        let response = if is_external { String::new() } else { format!("\0{user}\0{password}") };
        let properties = self.client_properties().to_fields();
        let start = ConnectionStartOk {
            client_properties: RawTable(&properties),
            mechanism: if is_external { b"EXTERNAL" } else { b"PLAIN" },
            response: LongString(response.as_bytes()),
            locale: b"en_US",
        };
        client.send(0, Method::ConnectionStartOk(start));
        client.tune().await?;
        let open = ConnectionOpen { virtual_host: endpoint.vhost_of(uri).as_bytes() };
        client.request(0, Method::ConnectionOpen(open));
        client.answers().await?;
        client.open_channel(MAIN).await?;
        Ok(client)
    }

    async fn connect(&self, endpoint: &Endpoint, uri: &Uri) -> Result<Box<dyn Stream>> {
        let Some(host) = &uri.host else {
            let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
            let user = access::local_user(endpoint, uri).to_owned();
            let voucher = uri.password.is_none().then(|| Box::new(InProcess { user }));
            crate::front::serve_link(Socket::Link(theirs, voucher), next_address(), &self.broker);
            return Ok(Box::new(ours));
        };
        let socket = TcpStream::connect((host.as_str(), uri.port)).await?;
        socket.set_nodelay(true)?;
        Ok(if uri.is_tls { Box::new(tls::connect(socket, host, uri).await?) } else { Box::new(socket) })
    }

    fn is_own_node(&self, server: &Table) -> bool {
        let node = server.get(NODE_PROPERTY).and_then(|id| id.as_str()?.parse().ok());
        node.is_some_and(|node| self.broker.metadata().roster().get(node).is_some())
    }

    fn client_properties(&self) -> Table {
        let LinkId { kind, name, upstream, .. } = &self.link;
        let name = match kind {
            LinkKind::Shovel => format!("Shovel {name}"),
            _ => format!("Federation link {name} (upstream: {upstream})"),
        };
        let capabilities =
            ["authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"];
        Table::new()
            .with("capabilities", capabilities.into_iter().map(|name| (name, true)).collect::<Table>())
            .with("connection_name", name)
            .with("product", "Warren")
            .with("version", env!("CARGO_PKG_VERSION"))
    }
}

/// Connections are listed by their addresses, so each within the process gets one of its own, in 127.1.0.0/16.
fn next_address() -> SocketAddr {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    let [high, low, port @ ..] = COUNT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    (Ipv4Addr::new(127, 1, high, low), u16::from_be_bytes(port)).into()
}

fn out_of_turn() -> Failure {
    Failure::new("the broker's handshake is out of turn")
}

impl Client {
    async fn next_arrival(&mut self) -> Result<Arrival> {
        loop {
            match self.arrival()? {
                Some(arrival) => return Ok(arrival),
                None => self.pump(true).await?,
            }
        }
    }

    async fn tune(&mut self) -> Result {
        let Arrival::Tune { channel_max, frame_max } = self.next_arrival().await? else {
            return Err(out_of_turn());
        };
        // 0 is no limit.
        let frame_max = [Some(frame_max), self.uri.frame_max]
            .into_iter()
            .flatten()
            .filter(|&it| it > 0)
            .fold(FRAME_MAX, u32::min);
        let channel_max =
            [Some(channel_max), self.uri.channel_max].into_iter().flatten().filter(|&it| it > 0).min();
        if frame_max < FRAME_MIN {
            return Err(Failure::new("the broker's frame_max is below the protocol's minimum"));
        }
        let usual = if self.uri.host.is_some() { DEFAULT_HEARTBEAT_SECONDS } else { 0 };
        let heartbeat = self.uri.heartbeat_seconds.unwrap_or(usual);
        self.frame_max = frame_max as usize;
        self.wire.heartbeat = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));
        self.send(
            0,
            Method::ConnectionTuneOk(ConnectionTuneOk {
                channel_max: channel_max.unwrap_or(0),
                frame_max,
                heartbeat,
            }),
        );
        Ok(())
    }
}
