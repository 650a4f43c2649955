//! Every way in to one service: its plain listener, its TLS listener, and the cluster listener.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use crate::budget::{Budget, Share};
use crate::capacity::{CLIENT_FILES, Capacity};
use crate::config::{Config, DEFAULT_AMQP, DEFAULT_HTTP, DEFAULT_STREAM};
use crate::listener::{Complaints, Listener};
use crate::tls::{Audience, Certificates, Socket};

/// From when the connection is accepted, its wait for a turn included.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// Takes connections whose TLS handshake is done.
pub type Door = mpsc::Sender<(Socket, SocketAddr)>;

pub type Arrival = (Socket, SocketAddr, Admission);

/// Keep it for as long as the socket is open.
pub struct Admission {
    /// Its place under the limit, and its descriptor.
    _held: Option<(Share, Share)>,
    refusal: Option<Arc<str>>,
}

impl Admission {
    /// For a connection that is let in only to be told this.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }
}

/// One limit on connections.
struct Gate {
    places: Budget,
    /// How many places a connection with TLS takes.
    encrypted_places: usize,
    /// The places that are left for plain connections, because a TLS handshake cannot be evicted.
    plain_reserve: usize,
    refusals: Budget,
    reason: Arc<str>,
    complaints: Complaints,
}

impl Gate {
    /// `None` if there is no room even to refuse the connection in words.
    fn admit(&self, peer: SocketAddr, is_encrypted: bool) -> Option<Admission> {
        let (needed, reserve) =
            if is_encrypted { (self.encrypted_places, self.plain_reserve) } else { (1, 0) };
        let (mut place, file) = (self.places.empty_share(), CLIENT_FILES.take(1));
        let has_place = file.is_some() && place.grow_leaving(needed, reserve);
        if !has_place && self.complaints.is_due() {
            let reason =
                if file.is_some() { &*self.reason } else { "connection refused: no file descriptor is left" };
            tracing::warn!(%peer, "{reason}");
        }
        let (place, refusal) =
            if has_place { (place, None) } else { (self.refusals.take(1)?, Some(self.reason.clone())) };
        Some(Admission { _held: Some((place, file?)), refusal })
    }
}

pub struct Entrance {
    plain: Option<Listener>,
    gate: Arc<Gate>,
    encrypted: mpsc::Receiver<Arrival>,
    /// Holders of the cluster secret, whom no limit keeps out.
    trusted: mpsc::Receiver<(Socket, SocketAddr)>,
    pub door: Door,
    pub plain_address: Option<SocketAddr>,
    pub tls_address: Option<SocketAddr>,
}

pub struct Entrances {
    pub amqp: Entrance,
    pub stream: Entrance,
    pub http: Entrance,
    pub metrics: Entrance,
}

/// The addresses that the node is bound to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Listeners {
    pub amqp: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub cluster: Option<SocketAddr>,
    pub stream: Option<SocketAddr>,
    pub amqp_tls: Option<SocketAddr>,
    pub http_tls: Option<SocketAddr>,
    pub metrics_tls: Option<SocketAddr>,
    pub stream_tls: Option<SocketAddr>,
}

impl Listeners {
    pub fn new(Entrances { amqp, stream, http, metrics }: &Entrances, cluster: Option<SocketAddr>) -> Self {
        Self {
            amqp: amqp.plain_address,
            http: http.plain_address,
            metrics: metrics.plain_address,
            cluster,
            stream: stream.plain_address,
            amqp_tls: amqp.tls_address,
            http_tls: http.tls_address,
            metrics_tls: metrics.tls_address,
            stream_tls: stream.tls_address,
        }
    }

    /// Each with its name in the start-up line, and RabbitMQ's name for its protocol.
    pub fn open(self) -> impl Iterator<Item = (&'static str, &'static str, SocketAddr)> {
        [
            ("amqp", "amqp", self.amqp),
            ("stream", "stream", self.stream),
            ("http", "http", self.http),
            ("cluster", "clustering", self.cluster),
            ("metrics", "http/prometheus", self.metrics),
            ("amqp-tls", "amqp/ssl", self.amqp_tls),
            ("stream-tls", "stream/ssl", self.stream_tls),
            ("http-tls", "https", self.http_tls),
            ("metrics-tls", "https/prometheus", self.metrics_tls),
        ]
        .into_iter()
        .filter_map(|(name, protocol, address)| Some((name, protocol, address?)))
    }
}

impl Entrances {
    pub async fn open(
        config: &Config,
        capacity: &Capacity,
        certificates: Option<&Arc<Certificates>>,
    ) -> anyhow::Result<Self> {
        let tls = &config.tls;
        let refusals = Budget::new(capacity.refusals);
        let gate = |limit, encrypted_places, plain_reserve, what: &str| {
            let reason = format!("connection refused: {what} limit ({limit}) is reached").into();
            let (places, refusals) = (Budget::new(limit), refusals.clone());
            Arc::new(Gate {
                places,
                encrypted_places,
                plain_reserve,
                refusals,
                reason,
                complaints: Complaints::default(),
            })
        };
        let messaging_gate = gate(capacity.connections, 2, 0, "node connection");
        let open = async |name: &str, plain: &str, chosen: &Option<String>, tls_port, audience| {
            let gate = match audience {
                Audience::Messaging => messaging_gate.clone(),
                Audience::Http => {
                    gate(capacity.http_connections, 1, capacity.http_connections / 16, "HTTP connection")
                }
            };
            let bind = async |setting: String, address: &str, is_default: bool| {
                let mut listener = Listener::bind(&setting, address).await?;
                if is_default {
                    listener.also_on_ipv6_loopback().await;
                }
                anyhow::Ok(listener)
            };
            let is_default = [DEFAULT_AMQP, DEFAULT_STREAM, DEFAULT_HTTP].contains(&plain);
            let (exit, encrypted) = mpsc::channel(1);
            let mut entrance = Entrance::new(
                gate.clone(),
                encrypted,
                match tls.closes_plain(name) {
                    true => None,
                    false => Some(bind(format!("WARREN_{name}_LISTEN"), plain, is_default).await?),
                },
            );
            if let Some(certificates) = certificates {
                let address = chosen.clone().unwrap_or_else(|| beside(plain, tls_port));
                let setting = format!("WARREN_{name}_TLS_LISTEN");
                let listener = bind(setting, &address, is_default && chosen.is_none()).await?;
                entrance.tls_address = Some(listener.address);
                let (certificates, turns) = (certificates.clone(), Semaphore::new(capacity.handshakes));
                let handshakes =
                    Handshakes { certificates, audience, turns, exit, complaints: Complaints::default() };
                tokio::spawn(Arc::new(handshakes).serve(listener, gate));
            }
            anyhow::Ok(entrance)
        };
        let (messaging, http) = (Audience::Messaging, Audience::Http);
        Ok(Self {
            amqp: open("AMQP", &config.amqp_listen, &tls.amqp_tls_listen, 5671, messaging).await?,
            stream: open("STREAM", &config.stream_listen, &tls.stream_tls_listen, 5551, messaging).await?,
            http: open("HTTP", &config.http_listen, &tls.http_tls_listen, 15671, http).await?,
            metrics: open("METRICS", &config.metrics_listen, &tls.metrics_tls_listen, 15691, http).await?,
        })
    }
}

/// Another port on the host of `plain`. Where that picks any free port, so does this.
fn beside(plain: &str, port: u16) -> String {
    match plain.rsplit_once(':') {
        Some((host, plain_port)) if plain_port != "0" => format!("{host}:{port}"),
        _ => plain.to_owned(),
    }
}

/// Those of one TLS listener.
struct Handshakes {
    certificates: Arc<Certificates>,
    audience: Audience,
    turns: Semaphore,
    exit: mpsc::Sender<Arrival>,
    complaints: Complaints,
}

impl Handshakes {
    /// Each handshake is a task, so that a slow client delays no other. Ends with the entrance.
    async fn serve(self: Arc<Self>, listener: Listener, gate: Arc<Gate>) {
        loop {
            let (stream, peer) = tokio::select! {
                accepted = listener.accept() => accepted,
                () = self.exit.closed() => return,
            };
            if let Some(admission) = gate.admit(peer, true) {
                tokio::spawn(self.clone().attend(stream, peer, listener.address.port(), admission));
            }
        }
    }

    async fn attend(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, port: u16, admission: Admission) {
        let handshake = async {
            // A client that says nothing takes no turn.
            stream.readable().await?;
            let _turn = self.turns.acquire().await;
            Box::pin(self.certificates.accept(stream, self.audience)).await
        };
        match timeout(HANDSHAKE_TIME, handshake).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(socket) => _ = self.exit.send((socket, peer, admission)).await,
            Err(error) if error.kind() == io::ErrorKind::InvalidData && self.complaints.is_due() => {
                tracing::warn!(%peer, port, "the TLS handshake failed: {error}");
            }
            // Health checks connect and leave.
            Err(error) => tracing::debug!(%peer, port, "the TLS handshake failed: {error}"),
        }
    }
}

impl Entrance {
    fn new(gate: Arc<Gate>, encrypted: mpsc::Receiver<Arrival>, plain: Option<Listener>) -> Self {
        let (door, trusted) = mpsc::channel(1);
        let plain_address = plain.as_ref().map(|it| it.address);
        Self { plain, gate, encrypted, trusted, door, plain_address, tls_address: None }
    }

    pub fn places(&self) -> Budget {
        self.gate.places.clone()
    }

    pub fn is_nearly_full(&self) -> bool {
        self.gate.places.left() <= self.gate.places.limit() / 8
    }

    /// Cancel-safe.
    pub async fn accept(&mut self) -> Arrival {
        loop {
            tokio::select! {
                Some((stream, peer)) = async { Some(self.plain.as_ref()?.accept().await) } => {
                    let Some(admission) = self.gate.admit(peer, false) else { continue };
                    // This fails only for a connection that has ended, which its first read reports.
                    _ = stream.set_nodelay(true);
                    return (Socket::Plain(stream), peer, admission);
                }
                Some(arrival) = self.encrypted.recv() => return arrival,
                arrival = self.trusted.recv() => {
                    let (socket, peer) = arrival.expect("the entrance holds a door of its own");
                    return (socket, peer, Admission { _held: None, refusal: None });
                }
            }
        }
    }
}
