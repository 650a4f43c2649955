//! A connection's task: it moves bytes, stream events, chunks and time into the state, and its output out.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Buf;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::task::JoinError;
use tokio::time::{sleep_until, timeout};
use warren_cluster::client::Event;
use warren_core::metadata::Metadata;
use warren_protocol::stream::{Code, ServerFrame};

use super::connection::Connection;
use super::handshake::Handshake;
use super::output::Output;
use super::reading::Progress;
use super::{Node, limits};
use crate::broker::Status;
use crate::broker::streams::ReadError;
use crate::directory::{Activity, Ends, Inquiry, Listing};
use crate::front::{Heartbeats, Registry, Verdict};
use crate::memory::{Input, Spooled, Unread};
use crate::system;
use crate::tls::Socket;
use crate::traffic::{Figure, Octets};

const HEARTBEAT_SIZE: usize = 8;

enum Wake {
    Read(io::Result<usize>),
    Wrote(io::Result<usize>),
    Events(Vec<Event>),
    Progress(u8, Result<Progress, ReadError>),
    Response(Result<ServerFrame<'static>, JoinError>),
    Inquiry(Inquiry),
    MetadataChanged,
    /// Time has passed, or an alarm has ended.
    LookAround,
}

struct Driver {
    connection: Connection,
    listing: Listing,
    metadata_changes: watch::Receiver<Arc<Metadata>>,
    heartbeats: Heartbeats,
    unread: Unread,
    input: Input,
    /// None while the buffers are as small as they get.
    shrink_at: Option<Instant>,
    octets: Octets,
}

pub async fn run(mut stream: Socket, peer: SocketAddr, node: Arc<Node>, registry: Registry) {
    match converse(&mut stream, peer, node, registry).await {
        Ok(Some(output)) => take_leave(stream, output).await,
        Ok(None) => {}
        // Health checks connect and leave.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
        Err(error) => tracing::info!(%error, "the handshake failed"),
    }
}

/// Gives what is left to write, if the peer is still there.
async fn converse(
    stream: &mut Socket,
    peer: SocketAddr,
    node: Arc<Node>,
    registry: Registry,
) -> io::Result<Option<Output>> {
    let (broker, mut input) = (node.broker.clone(), Vec::new());
    let client = broker.client();
    let (mut registration, rights_changed) = registry.register(client.id());
    let handshake = Handshake::new(&node, Ends::of(stream, peer)?, stream.certified_user());
    let opened = tokio::select! {
        opened = Box::pin(handshake.run(stream, &mut input, &mut registration)) => opened?,
        () = broker.closing() => None,
    };
    let Some((profile, open)) = opened else { return Ok(Some(Output::default())) };
    let profile = Arc::new(profile);
    let mut driver = Driver {
        listing: broker.directory().list(client.id(), profile.clone()),
        connection: Connection::new(node, profile, client, open),
        metadata_changes: broker.metadata_changes(),
        heartbeats: Heartbeats::default(),
        unread: Unread::new(&broker.runtime().memory),
        input: Input::new(&broker.runtime().memory, input),
        shrink_at: None,
        octets: Octets::default(),
    };
    let revoked = async {
        loop {
            rights_changed.notified().await;
            if let Err(error) = registration.renew(&broker.metadata()) {
                return error.text;
            }
        }
    };
    let reason_to_close = async {
        tokio::select! {
            reason = revoked => reason,
            () = broker.closing() => "the node is stopping".to_owned(),
        }
    };
    broker.counters().add(Figure::ConnectionsOpened, 1);
    driver.serve(stream, reason_to_close).await;
    broker.counters().add(Figure::ConnectionsClosed, 1);
    Ok(driver.connection.finish().then_some(driver.connection.output))
}

async fn take_leave(mut stream: Socket, mut output: Output) {
    let farewell = async {
        while output.has_remaining() {
            output.spool().read_ahead()?;
            if stream.write_buf(&mut output).await? == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        stream.shutdown().await?;
        // Closing with input unread would send a reset, which can destroy what the peer has yet to read.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    if !matches!(timeout(limits::CLOSE_TIME, farewell).await, Ok(Ok(_))) {
        tracing::debug!("the client did not close its socket in an orderly way");
    }
}

fn has_alarm(status: &Status) -> bool {
    let alarms = status.contacts.alarms();
    alarms.memory || alarms.disk
}

impl Driver {
    async fn serve(&mut self, stream: &mut Socket, reason_to_close: impl Future<Output = String>) {
        let (mut reader, mut writer) = stream.split();
        let (broker, mut reason_to_close) = (self.connection.broker().clone(), pin!(reason_to_close));
        let mut timer = pin!(sleep_until(self.connection.now.into()));
        self.handle(Wake::LookAround);
        while !self.connection.has_ended() {
            // A timer that is early does no harm, so it moves only to fire sooner.
            let deadline = self.next_deadline();
            if let Some(deadline) =
                deadline.filter(|&at| timer.is_elapsed() || at < timer.deadline().into_std())
            {
                timer.as_mut().reset(deadline.into());
            }
            let connection = &mut self.connection;
            let (is_reading, unwritten) = (connection.takes_frames(), connection.output.remaining());
            let (is_blocked, is_open) = (connection.outbox.is_blocked(), connection.ending.is_none());
            let uses_streams =
                !connection.publishers.is_empty() || !connection.subscriptions.by_id.is_empty();
            let progress = std::future::poll_fn(|context| {
                connection.subscriptions.poll(context, unwritten < limits::READ_AHEAD_BYTES)
            });
            // Reading comes first, so that the next read runs beside this write.
            let delivery = async {
                tokio::select! {
                    biased;
                    (id, progress) = progress => Wake::Progress(id, progress),
                    result = writer.write_buf(&mut connection.output), if unwritten > 0 => Wake::Wrote(result),
                }
            };
            let mut input = self.input.buffer(connection.outbox.window.read_limit());
            let wake = tokio::select! {
                result = reader.read_buf(&mut input), if is_reading => Wake::Read(result),
                wake = delivery => wake,
                events = connection.outbox.next_events() => Wake::Events(events),
                Some(response) = connection.queries.join_next() => Wake::Response(response),
                Some(response) = connection.changes.join_next() => Wake::Response(response),
                inquiry = self.listing.next() => Wake::Inquiry(inquiry),
                reason = &mut reason_to_close, if is_open => Wake::Inquiry(Inquiry::Close { reason }),
                Ok(()) = self.metadata_changes.changed(), if uses_streams => Wake::MetadataChanged,
                () = &mut timer, if deadline.is_some() => Wake::LookAround,
                _ = broker.status_when(|status| !has_alarm(status)), if is_blocked => Wake::LookAround,
            };
            if !is_reading {
                self.heartbeats.note_heard();
            }
            self.handle(wake);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        let Connection { ending, subscriptions, .. } = &self.connection;
        let ends_at = ending.as_ref().map(|ending| ending.deadline);
        [
            ends_at,
            self.connection.throttled_until,
            self.connection.outbox.window.next_review(),
            subscriptions.next_deadline(),
            self.heartbeats.next_tick(),
            self.unread.next_review(),
            self.shrink_at,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn handle(&mut self, wake: Wake) {
        let connection = &mut self.connection;
        connection.now = Instant::now();
        connection.outbox.set_alarm(has_alarm(&connection.node.broker.status()));
        // Before any frame or chunk, so that none gets by on a permission that is gone.
        if self.metadata_changes.borrow_and_update().has_changed() || matches!(wake, Wake::MetadataChanged) {
            connection.review_streams();
        }
        match wake {
            Wake::Read(Ok(count)) => self.octets.add(Octets::READ, count as u64, system::now()),
            Wake::Wrote(Ok(count)) => self.octets.add(Octets::WRITTEN, count as u64, system::now()),
            _ => {}
        }
        match wake {
            Wake::Read(Ok(0)) => connection.hang_up("the client closed its socket"),
            Wake::Read(Err(error)) => connection.hang_up(&error.to_string()),
            Wake::Read(Ok(_)) => self.on_read(),
            // A heartbeat does not put off the next one.
            Wake::Wrote(Ok(1..=HEARTBEAT_SIZE)) | Wake::MetadataChanged | Wake::LookAround => {}
            Wake::Wrote(Ok(0) | Err(_)) => connection.on_write_failed(),
            Wake::Wrote(Ok(_)) => self.heartbeats.note_spoke(),
            Wake::Events(events) => events.into_iter().for_each(|event| connection.on_event(event)),
            Wake::Progress(id, progress) => connection.on_progress(id, progress),
            Wake::Response(Ok(response)) => connection.output.send(&response),
            Wake::Response(Err(error)) => connection.close(&error.to_string()),
            Wake::Inquiry(Inquiry::Report(reply)) => {
                _ = reply
                    .send(Activity { octets: self.octets.measured(system::now()), ..connection.activity() })
            }
            Wake::Inquiry(Inquiry::Close { reason }) => connection.close(&reason),
        }
        self.connection.check_subscription_deadlines();
        self.connection.announce_losses();
        // A window that widens lets in the frames that have been waiting.
        self.review_window();
        let used = self.connection.on_input(self.input.bytes());
        self.input.consume(used);
        if !self.input.settle(0) {
            self.connection.fail(Code::InternalError, Input::REFUSAL);
        }
        self.check_heartbeats();
        self.review_window();
        self.connection.outbox.flush();
        if let Err(error) = self.unread.review(&mut self.connection.output, self.connection.now) {
            tracing::warn!(%error, "closing: the client does not read, and its output cannot be kept");
            self.connection.hang_up("its output cannot be kept");
        }
        if self.shrink_at.take_if(|at| *at <= self.connection.now).is_some() {
            self.connection.outbox.shrink();
            self.input.shrink();
        }
    }

    fn review_window(&mut self) {
        let Connection { outbox, profile, now, .. } = &mut self.connection;
        outbox.review_window(&profile.login.vhost, *now);
    }

    fn on_read(&mut self) {
        self.heartbeats.note_heard();
        if self.input.grow_if_filled(false) {
            self.shrink_at = Some(self.connection.now + limits::SHRINK_TIME);
        }
    }

    fn check_heartbeats(&mut self) {
        let connection = &mut self.connection;
        let probe = (!connection.takes_frames()).then_some(limits::PROBE_TIME);
        let interval = connection.profile.heartbeat.into_iter().chain(probe).min();
        let Some(interval) = interval.filter(|_| connection.ending.is_none()) else {
            self.heartbeats = Heartbeats::default();
            return;
        };
        match self.heartbeats.check(connection.now, interval) {
            Verdict::PeerIsDead => connection.hang_up("missed heartbeats"),
            Verdict::SendHeartbeat if !connection.output.has_remaining() => {
                connection.output.send(&ServerFrame::Heartbeat);
            }
            _ => {}
        }
    }
}
