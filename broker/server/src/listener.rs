//! A listening address.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Mutex, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};

/// A failed accept usually means no file descriptors, which takes a while to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A misconfigured peer or client dials several times a second; the log hears of it this often.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// Thousands of clients return at once after a restart. The kernel may allow fewer.
const BACKLOG: u32 = 4096;

pub struct Listener {
    sockets: Vec<TcpListener>,
    pub address: SocketAddr,
    complaints: Complaints,
}

impl Listener {
    /// `setting` names the address in an error.
    pub async fn bind(setting: &str, address: &str) -> anyhow::Result<Self> {
        let socket = listen_on_any(address)
            .await
            .with_context(|| format!("cannot listen on {address} ({setting})"))?;
        Ok(Self { address: socket.local_addr()?, sockets: vec![socket], complaints: Complaints::default() })
    }

    /// Some clients look `localhost` up as `::1` only. Without IPv6 on the machine, none can.
    pub async fn also_on_ipv6_loopback(&mut self) {
        self.sockets.extend(listen((Ipv6Addr::LOCALHOST, self.address.port()).into()));
    }

    /// Cancel-safe.
    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            let accepted = std::future::poll_fn(|context| {
                self.sockets
                    .iter()
                    .map(|socket| socket.poll_accept(context))
                    .find(Poll::is_ready)
                    .unwrap_or(Poll::Pending)
            });
            match accepted.await {
                Ok(connection) => return connection,
                Err(error) if self.complaints.is_due() => {
                    tracing::warn!(%error, address = %self.address, "cannot accept a connection");
                }
                Err(_) => {}
            }
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
    }
}

async fn listen_on_any(address: &str) -> io::Result<TcpListener> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in lookup_host(address).await? {
        outcome = outcome.or_else(|_| listen(address));
    }
    outcome
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// When a listener last logged a refusal.
#[derive(Default)]
pub struct Complaints(Mutex<Option<Instant>>);

impl Complaints {
    pub fn is_due(&self) -> bool {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|last| last.elapsed() >= COMPLAINT_INTERVAL);
        let is_due = last.is_none();
        last.get_or_insert_with(Instant::now);
        is_due
    }
}
