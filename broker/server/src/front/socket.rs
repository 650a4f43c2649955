//! A connection's task: it moves bytes, queue events and time into the state machine, and its effects out.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::{sleep_until, timeout};
use warren_cluster::client::Event;
use warren_cluster::contacts::Alarms;
use warren_core::queue::{Op, Reply};
use warren_protocol::amqp091::ReplyCode;

use super::context::Context;
use super::error::Error;
use super::feed::Fed;
use super::feeds::Feeds;
use super::heartbeat::{Heartbeats, Verdict};
use super::jobs::{Answer, Jobs};
use super::limits;
use super::machine::Machine;
use super::serial::Serial;
use crate::audit::{Actor, Deed};
use crate::broker::{Broker, Client, Status};
use crate::directory::{Ends, Inquiry, Listing};
use crate::memory::{Input, Spooled, Unread};
use crate::system;
use crate::tls::Socket;
use crate::traffic::{Figure, Octets};

enum Wake {
    Read(std::io::Result<usize>),
    Wrote(std::io::Result<usize>),
    Events(Vec<Event>),
    Fed(Fed),
    JobDone(Serial, Answer),
    MustClose(Error),
    Inquiry(Inquiry),
    /// Input that has been read may now be handled.
    Resumed,
    Admitted(OwnedSemaphorePermit),
    /// Time has passed, an alarm has ended, or the user's rights have changed.
    LookAround,
}

pub struct Arrival {
    pub stream: Socket,
    pub ends: Ends,
    pub broker: Broker,
    pub client: Client,
    pub rights_changed: Arc<Notify>,
}

struct Driver<M> {
    connection: M,
    broker: Broker,
    client: Client,
    ends: Ends,
    /// From when the connection is open.
    listing: Option<Listing>,
    feeds: Feeds,
    jobs: Jobs,
    heartbeats: Heartbeats,
    unread: Unread,
    input: Input,
    /// None while the buffers are as small as they get.
    shrink_at: Option<Instant>,
    counted_channels: u64,
    octets: Octets,
}

/// `header` is what has been read to tell the protocol.
pub async fn run<M: Machine>(context: Context, arrival: Arrival, header: Vec<u8>) {
    let Arrival { mut stream, ends, broker, client, rights_changed } = arrival;
    let mut driver = Driver {
        unread: Unread::new(&context.node.memory),
        input: Input::new(&context.node.memory, header),
        connection: M::new(context),
        broker,
        client,
        ends,
        listing: None,
        feeds: Feeds::default(),
        jobs: Jobs::default(),
        heartbeats: Heartbeats::default(),
        shrink_at: None,
        counted_channels: 0,
        octets: Octets::default(),
    };
    driver.handle(Wake::Resumed);
    driver.serve(&mut stream, &rights_changed).await;
    driver.broker.counters().add(Figure::ConnectionsClosed, 1);
    driver.broker.counters().add(Figure::ChannelsClosed, driver.counted_channels);
    // Boxed, so that its state is no part of every open connection.
    Box::pin(driver.finish(stream)).await;
}

impl<M: Machine> Driver<M> {
    async fn serve(&mut self, stream: &mut Socket, rights_changed: &Notify) {
        let (mut reader, mut writer) = stream.split();
        let broker = self.broker.clone();
        let mut must_close = pin!(reason_to_close(&broker));
        let mut told_to_close = false;
        let mut timer = pin!(sleep_until(self.connection.context().now.into()));
        while !self.connection.has_ended() {
            // A timer that is early does no harm, so it moves only to fire sooner.
            let deadline = self.next_deadline();
            if let Some(deadline) =
                deadline.filter(|&at| timer.is_elapsed() || at < timer.deadline().into_std())
            {
                timer.as_mut().reset(deadline.into());
            }
            let reading = self.connection.wants_input() && !self.holds_enough();
            let blocked = self.connection.is_blocked();
            let Context { admission, output, alarm, .. } = self.connection.context_mut();
            let mut input = self.input.buffer(admission.window.read_limit());
            let (has_alarm, output) = (alarm.is_some(), output.unwritten());
            let wake = tokio::select! {
                result = reader.read_buf(&mut input), if reading => Wake::Read(result),
                result = writer.write(output), if !output.is_empty() => Wake::Wrote(result),
                events = self.client.next() => Wake::Events(events),
                Some(permit) = admission.granted(), if !has_alarm => Wake::Admitted(permit),
                Some(fed) = self.feeds.next() => Wake::Fed(fed),
                Some((ticket, answer)) = self.jobs.next() => Wake::JobDone(ticket, answer),
                error = &mut must_close, if !told_to_close => Wake::MustClose(error),
                Some(inquiry) = async { Some(self.listing.as_mut()?.next().await) } => Wake::Inquiry(inquiry),
                () = rights_changed.notified() => Wake::LookAround,
                () = &mut timer, if deadline.is_some() => Wake::LookAround,
                _ = broker.status_when(no_alarm), if blocked && has_alarm => Wake::LookAround,
            };
            told_to_close |= matches!(wake, Wake::MustClose(_));
            if !reading || blocked {
                self.heartbeats.note_heard();
            }
            self.handle(wake);
            self.resume_input().await;
        }
    }

    /// Goes on with input that the connection has stopped in, for as long as it may.
    async fn resume_input(&mut self) {
        loop {
            if let Some(delay) = self.connection.context_mut().login_delay.take() {
                Box::pin(tokio::time::sleep(delay)).await;
            } else if let Some(login) = self.connection.context_mut().census.take() {
                let elsewhere = Box::pin(self.broker.usage_elsewhere(login)).await;
                self.connection.context_mut().registration.set_census(elsewhere);
            } else if !self.connection.may_resume() {
                return;
            }
            self.handle(Wake::Resumed);
        }
    }

    /// A blocked publisher's partial frame counts toward what it may still send, and in a crowd it may send nothing.
    fn holds_enough(&self) -> bool {
        let held = self.input.bytes().len() + self.connection.unfinished_bytes();
        self.connection.is_blocked_between_messages()
            && (held >= self.connection.blocked_allowance() || (held > 0 && self.input.is_tight()))
    }

    fn next_deadline(&self) -> Option<Instant> {
        let Context { wake_at, admission, .. } = self.connection.context();
        [
            *wake_at,
            admission.lapses_at(),
            admission.window.next_review(),
            self.heartbeats.next_tick(),
            self.unread.next_review(),
            self.shrink_at,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn handle(&mut self, wake: Wake) {
        let now = Instant::now();
        let status = self.broker.status();
        self.connection.context_mut().alarm = alarm_reason(status.contacts.alarms());
        self.connection.observe(now, self.broker.metadata(), status.in_contact);
        let shrink_at = *self.shrink_at.get_or_insert(now + limits::SHRINK_TIME);
        let (mut carried, wall_time) = (None, system::now());
        self.connection.context_mut().wall_time = wall_time;
        match wake {
            Wake::Read(Ok(count)) => self.octets.add(Octets::READ, count as u64, wall_time),
            Wake::Wrote(Ok(count)) => self.octets.add(Octets::WRITTEN, count as u64, wall_time),
            _ => {}
        }
        match wake {
            Wake::Read(Ok(0)) => self.connection.lose("the client closed its socket"),
            Wake::Read(Err(error)) => self.connection.lose(&error.to_string()),
            Wake::Read(Ok(_)) | Wake::Resumed => self.on_read(),
            Wake::Wrote(Ok(count @ 1..)) => {
                // A heartbeat does not put off the next one.
                if count > M::HEARTBEAT.len() {
                    self.heartbeats.note_spoke();
                }
                self.connection.on_written(count);
            }
            // Reading goes on until it fails too: the peer may have sent acks before it left.
            Wake::Wrote(_) => self.connection.context_mut().peer_gone = true,
            Wake::Events(events) => events.into_iter().for_each(|event| self.on_event(event)),
            Wake::Admitted(permit) => {
                for ticket in self.connection.context_mut().on_admitted(permit) {
                    self.connection.on_answer(ticket, Answer::Queue(Reply::Done));
                }
            }
            Wake::Fed(Fed::Event(event, share)) => {
                self.on_event(event);
                carried = share;
            }
            Wake::Fed(Fed::Answer(ticket, reply)) => self.connection.on_answer(ticket, Answer::Queue(reply)),
            Wake::JobDone(ticket, answer) => self.connection.on_job_done(ticket, answer),
            Wake::MustClose(error) => self.connection.force_close(error),
            Wake::Inquiry(Inquiry::Report(reply)) => _ = reply.send(self.connection.activity(&self.octets)),
            Wake::Inquiry(Inquiry::Close { reason }) => {
                self.connection.force_close(Error::new(ReplyCode::ConnectionForced, reason));
            }
            Wake::LookAround => {}
        }
        if self.listing.is_none() && self.connection.is_open() {
            let profile = Arc::new(self.connection.take_profile(self.ends));
            self.listing = Some(self.broker.directory().list(self.client.id(), profile));
        }
        if self.connection.context().wake_at.is_some_and(|deadline| deadline <= now) {
            self.connection.on_deadline();
        }
        if !self.input.settle(self.connection.unfinished_bytes()) {
            self.connection.abort(Error::new(ReplyCode::ResourceError, Input::REFUSAL));
        }
        self.check_heartbeats(now);
        self.flush();
        if self.heartbeats.next_tick().is_none() {
            // The end of the batch may have paused reading.
            self.check_heartbeats(now);
        }
        if shrink_at <= now {
            self.shrink();
        }
        if let Err(error) = self.unread.review(&mut self.connection.context_mut().output, now) {
            tracing::warn!(%error, "closing: the client does not read, and its output cannot be kept");
            self.connection.lose("its output cannot be kept");
            self.flush();
        }
        // Only now do the deliveries count as output.
        drop(carried);
    }

    fn on_event(&mut self, event: Event) {
        self.feeds.observe(&event);
        self.connection.on_event(event);
    }

    fn on_read(&mut self) {
        self.heartbeats.note_heard();
        if self.listing.is_some() {
            self.input.grow_if_filled(self.connection.context().outbox.is_scattered());
        }
        let used = self.connection.on_input(self.input.bytes());
        self.input.consume(used);
    }

    fn check_heartbeats(&mut self, now: Instant) {
        let probe = self.connection.needs_probing().then_some(limits::PROBE_TIME);
        let Some(interval) = self.connection.context().heartbeat.into_iter().chain(probe).min() else {
            self.heartbeats = Heartbeats::default();
            return;
        };
        match self.heartbeats.check_allowing(now, interval, self.connection.silent_ticks(interval)) {
            Verdict::PeerIsDead => self.connection.lose("missed heartbeats"),
            Verdict::SendHeartbeat if self.connection.context().output.len() == 0 => {
                self.connection.context_mut().out().extend_from_slice(M::HEARTBEAT);
            }
            _ => {}
        }
    }

    fn flush(&mut self) {
        let (mut any_request, mut purged) = (false, Vec::new());
        self.connection.finish_batch();
        let context = self.connection.context_mut();
        context.readings.drain(..).for_each(|reading| self.feeds.add(reading));
        let mut diverted = 0;
        for request in context.take_requests() {
            let has_ticket = request.ticket.is_some();
            let Some(request) = self.feeds.divert(request) else {
                diverted += usize::from(has_ticket);
                continue;
            };
            any_request = true;
            purged.extend(matches!(request.op, Op::Purge).then_some(request.queue));
            self.client.submit(request);
        }
        // A feed that ends answers nothing more.
        context.unanswered_requests -= diverted;
        if any_request {
            self.client.flush();
        }
        // After the requests, so that a deletion does not overtake the publishes before it, nor a feed its subscription.
        self.feeds.start_added(&self.broker);
        let actor = || Actor {
            user: Some(context.login.user.clone()),
            address: self.ends.peer.ip(),
            protocol: "amqp",
        };
        for (ticket, job) in context.jobs.drain(..) {
            self.jobs.start(ticket, job, actor(), self.broker.clone());
        }
        for queue in purged.into_iter().filter_map(|queue| context.metadata.queue_by_id(queue)) {
            self.broker.audit().record(&actor(), Deed::to(queue, "purge_queue", String::new()));
        }

        let (mut counts, channels) = (context.take_counts(), context.registration.channels());
        let most =
            std::mem::replace(&mut self.counted_channels, channels) + counts[Figure::ChannelsOpened as usize];
        counts[Figure::ChannelsClosed as usize] = most.saturating_sub(channels);
        self.broker.counters().add_all(counts);
    }

    fn shrink(&mut self) {
        self.connection.shrink();
        self.input.shrink();
        self.shrink_at = None;
    }

    async fn finish(mut self, mut stream: Socket) {
        let context = self.connection.context_mut();
        context.registration.leave();
        context.admission.leave();
        drop((self.feeds, self.listing, self.client, self.unread, self.input));
        let (vhost, names) = (context.login.vhost.clone(), context.take_exclusive_queues());
        // A task of its own outlives this wait.
        let clean_up = tokio::spawn(self.jobs.clean_up(self.broker, context.client, vhost, names));
        if timeout(limits::CLOSE_TIME, clean_up).await.is_err() {
            tracing::info!("the connection's exclusive queues will be deleted when the cluster answers");
        }
        if context.peer_gone {
            return;
        }
        let peer_closes = self.connection.last_words();
        let output = &mut self.connection.context_mut().output;
        let farewell = async {
            while output.len() > 0 {
                output.spool().read_ahead()?;
                let bytes = output.unwritten();
                stream.write_all(bytes).await?;
                let count = bytes.len();
                output.advance(count);
            }
            if peer_closes {
                // Some clients log an error if the socket ends right behind `connection.close-ok`.
                _ = timeout(limits::LINGER_TIME, stream.read(&mut [0])).await;
            }
            stream.shutdown().await?;
            // Closing with input unread would send a reset, which can destroy what the peer has yet to read.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        if !matches!(timeout(limits::CLOSE_TIME, farewell).await, Ok(Ok(_))) {
            tracing::debug!("the client did not close its socket in an orderly way");
        }
    }
}

/// The reason that `connection.blocked` gives, if there is an alarm.
fn alarm_reason(alarms: Alarms) -> Option<&'static str> {
    match (alarms.memory, alarms.disk) {
        (false, false) => None,
        (true, false) => Some("low on memory"),
        (false, true) => Some("low on disk"),
        (true, true) => Some("low on disk & memory"),
    }
}

fn no_alarm(status: &Status) -> bool {
    alarm_reason(status.contacts.alarms()).is_none()
}

async fn reason_to_close(broker: &Broker) -> Error {
    broker.closing().await;
    Error::new(ReplyCode::ConnectionForced, "broker forced connection closure with reason 'shutdown'")
}
