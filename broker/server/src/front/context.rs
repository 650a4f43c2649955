//! What the channels, or the AMQP 1.0 sessions, of one connection share.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use warren_cluster::client::Request;
use warren_core::access::Access;
use warren_core::ids::{ClientId, ConsumerId, Incarnation, Millis, QueueId};
use warren_core::metadata::{Command, Exchange, Metadata, Outcome, QueueDeclaration, QueueRecord, Resource};
use warren_core::queue::Op;
use warren_core::roster::Site;
use warren_core::stream::StreamOp;
use warren_protocol::amqp091::Table;

use super::admission::Admission;
use super::error::{Error, Result};
use super::feed::Reading;
use super::limits;
use super::outbox::Outbox;
use super::output::Output;
use super::quota::Quota;
use super::registry::{Login, Registration};
use super::serial::{Serial, Serials};
use crate::memory::Memory;
use crate::system;
use crate::traffic::{ExchangeCounter, ExchangeTraffic, Figure, Tally};

/// Stands in for the snapshot of an idle connection, which would otherwise pin an old one.
static NO_METADATA: LazyLock<Arc<Metadata>> = LazyLock::new(Arc::default);

/// What is the same for all of a node's AMQP connections.
pub struct Node {
    pub incarnation: Incarnation,
    pub max_message_bytes: usize,
    pub tuning: super::Tuning,
    pub memory: Arc<Memory>,
    pub site: Box<dyn Fn() -> Site + Send + Sync>,
    pub cluster_name: Box<dyn Fn() -> String + Send + Sync>,
    pub default_vhost: String,
    /// The user and the password that SASL ANONYMOUS stands for.
    pub anonymous: Option<(String, String)>,
    pub purge_needs_configure: bool,
    pub exchange_traffic: ExchangeTraffic,
}

/// What the client is, and what it says that it understands.
pub struct Peer {
    pub address: IpAddr,
    pub certified_user: Option<String>,
    /// The user that a link of this node is, with no password.
    pub link_user: Option<String>,
    pub cancel_notify: bool,
    pub blocked_notify: bool,
    pub mechanism: String,
    pub properties: Table,
}

/// Work for the broker, whose end comes back as an answer.
pub enum Job {
    Change(Box<Command>),
    DeleteQueue { queue: QueueId, if_empty: bool, if_unused: bool },
    FindLeader(QueueId),
}

impl Job {
    pub fn change(command: Command) -> Self {
        Self::Change(Box::new(command))
    }
}

pub struct Context {
    pub node: Arc<Node>,
    pub client: ClientId,
    pub peer: Peer,
    pub login: Login,
    pub registration: Registration,
    pub frame_max: usize,
    pub channel_max: u16,
    pub heartbeat: Option<Duration>,

    pub now: Instant,
    pub wall_time: Millis,
    pub metadata: Arc<Metadata>,
    /// Rises with each new snapshot.
    pub epoch: u64,
    pub in_contact: bool,
    /// Why publishers are blocked, if they are.
    pub alarm: Option<&'static str>,
    pub quota: Quota,
    pub admission: Admission,
    pub peer_gone: bool,
    /// Input has stopped at a frame that needs this login counted on the other nodes.
    pub census: Option<Login>,
    /// Input has stopped after a login, and nothing may be written for this long.
    pub login_delay: Option<Duration>,
    /// Of frames that wait to be handled.
    pub held_bytes: usize,

    pub output: Output,
    pub outbox: Outbox,
    pub jobs: Vec<(Serial, Job)>,
    /// Consumers of streams that need a feed.
    pub readings: Vec<Reading>,
    /// What the node's counters have yet to hear of.
    pub counts: [u64; Figure::COUNTED],
    /// No deadline comes before this.
    pub wake_at: Option<Instant>,

    pub serials: Serials,
    pub unanswered_requests: usize,
    pub unanswered_jobs: usize,
    /// Spare room for a message's queues.
    pub routes: Vec<QueueId>,
    pub(super) writable: Vec<(Arc<Exchange>, ExchangeCounter)>,
    staged_bytes: usize,
    /// Of messages that are still arriving, and of AMQP 1.0 deliveries and responses that wait for a window or credit.
    pub unfinished_bytes: usize,
    /// Temporary queues whose links ended before they were declared, by the ticket of the declaration.
    pub unwanted_queues: BTreeMap<u64, String>,
    /// Every exclusive queue that this connection owns, and perhaps some that are gone.
    exclusive_queues: BTreeSet<String>,
    prune_exclusive_at: usize,
}

impl Context {
    pub fn new(
        node: Arc<Node>,
        client: ClientId,
        registration: Registration,
        address: IpAddr,
        now: Instant,
    ) -> Self {
        Self {
            admission: Admission::new(&node.memory),
            node,
            client,
            peer: Peer {
                address,
                certified_user: None,
                link_user: None,
                cancel_notify: false,
                blocked_notify: false,
                mechanism: String::new(),
                properties: Table::new(),
            },
            login: Login::default(),
            registration,
            frame_max: limits::HANDSHAKE_FRAME_MAX,
            channel_max: limits::CHANNEL_MAX,
            heartbeat: None,
            now,
            wall_time: 0,
            metadata: NO_METADATA.clone(),
            epoch: 0,
            in_contact: false,
            alarm: None,
            quota: Quota::default(),
            peer_gone: false,
            census: None,
            login_delay: None,
            held_bytes: 0,
            output: Output::default(),
            outbox: Outbox::default(),
            jobs: Vec::new(),
            readings: Vec::new(),
            counts: Default::default(),
            wake_at: None,
            serials: Serials::default(),
            unanswered_requests: 0,
            unanswered_jobs: 0,
            routes: Vec::new(),
            writable: Vec::new(),
            staged_bytes: 0,
            unfinished_bytes: 0,
            unwanted_queues: BTreeMap::new(),
            exclusive_queues: BTreeSet::new(),
            prune_exclusive_at: 0,
        }
    }

    /// Says whether the snapshot is a new one.
    pub fn use_metadata(&mut self, metadata: Arc<Metadata>) -> bool {
        let is_new = !Arc::ptr_eq(&self.metadata, &metadata);
        if is_new {
            self.metadata = metadata;
            self.epoch += 1;
            self.writable.clear();
        }
        is_new
    }

    pub fn out(&mut self) -> &mut Vec<u8> {
        self.output.buffer()
    }

    /// Whether the client must read before more of its frames are handled.
    pub fn output_is_full(&self) -> bool {
        !self.peer_gone && self.output.len_beyond_windows() >= limits::UNWRITTEN_BYTES
    }

    /// Whether an open connection may be read, if it can hold this much in frames that wait.
    pub fn has_room_for_input(&self, most_held: usize) -> bool {
        !self.admission.is_waiting()
            && self.outbox.unanswered_bytes() < self.admission.window.size()
            && self.held_bytes < most_held
            && !self.output_is_full()
    }

    pub fn awaits_answers(&self) -> bool {
        self.unanswered_requests + self.unanswered_jobs > 0
    }

    /// Counts messages, for a channel and for the node.
    pub fn count(&mut self, channel: &mut Tally<{ Figure::OF_CHANNELS }>, figure: Figure, count: u64) {
        if count > 0 {
            channel.add(figure as usize, count, self.wall_time);
            self.counts[figure as usize] += count;
        }
    }

    /// Ends a batch.
    pub fn take_counts(&mut self) -> [u64; Figure::COUNTED] {
        self.writable.iter_mut().for_each(|(_, counter)| counter.flush());
        std::mem::take(&mut self.counts)
    }

    /// The requests of the batch that has finished.
    pub fn take_requests(&mut self) -> impl Iterator<Item = Request> {
        let Self { outbox, unanswered_requests, .. } = self;
        outbox.drain().inspect(|request| *unanswered_requests += usize::from(request.ticket.is_some()))
    }

    pub fn start(&mut self, ticket: Serial, job: Job) {
        self.jobs.push((ticket, job));
        self.unanswered_jobs += 1;
    }

    pub fn read_stream(&mut self, reading: Reading) {
        // Not waited for: a replica serves readers while the stream has no leader.
        let subscribe = StreamOp::Subscribe { consumer: reading.consumer, group: None };
        self.outbox.submit(reading.queue.id, Op::Stream(subscribe), None);
        self.readings.push(reading);
    }

    pub fn wake_after(&mut self, delay: Duration) -> Instant {
        let deadline = self.now + delay;
        self.wake_at = Some(self.wake_at.map_or(deadline, |earlier| earlier.min(deadline)));
        deadline
    }

    pub fn new_consumer(&mut self, channel: u16) -> ConsumerId {
        ConsumerId { client: self.client, serial: self.serials.next(channel).0 }
    }

    /// How an exclusive queue names this connection.
    pub fn owner(&self) -> Option<(Incarnation, ClientId)> {
        Some((self.node.incarnation, self.client))
    }

    pub fn check(&self, access: Access, resource: Resource<'_>) -> Result {
        Ok(self.metadata.check_access(&self.login.user, access, resource)?)
    }

    /// The queue, if it exists. Permission comes first, so that a refusal does not tell whether it does.
    pub fn permitted_queue(&self, name: &str, access: Access) -> Result<Option<Arc<QueueRecord>>> {
        self.check(access, Resource::queue(&self.login.vhost, name))?;
        self.unlocked_queue(name)
    }

    /// The queue, if it exists. Fails if it is exclusive to another connection.
    pub fn unlocked_queue(&self, name: &str) -> Result<Option<Arc<QueueRecord>>> {
        let Some(queue) = self.metadata.queue(&self.login.vhost, name) else { return Ok(None) };
        queue.check_exclusive(self.owner())?;
        Ok(Some(queue.clone()))
    }

    /// Checks permission for a change, and gives its outcome if it would change nothing.
    pub fn preview(&self, command: &Command) -> Result<Option<Outcome>> {
        self.metadata.authorize(&self.login.user, command)?;
        // A node that is cut off cannot know that there is nothing to remove.
        if !self.in_contact && matches!(command, Command::Unbind(_) | Command::DeleteExchange { .. }) {
            return Ok(None);
        }
        Ok(self.metadata.preview(command).transpose()?)
    }

    /// Counts bytes of unfinished messages and open transactions.
    pub fn stage(&mut self, bytes: usize) -> Result {
        let limit = self.node.max_message_bytes + limits::STAGED_BYTES;
        if self.staged_bytes + bytes > limit {
            let detail =
                format!("open transactions and unfinished messages on this connection exceed {limit} bytes");
            return Err(Error::precondition(detail));
        }
        self.staged_bytes += bytes;
        Ok(())
    }

    pub fn unstage(&mut self, bytes: usize) {
        self.staged_bytes -= bytes;
    }

    /// For a part of a message that is still arriving.
    pub fn stage_unfinished(&mut self, bytes: usize) -> Result {
        self.stage(bytes)?;
        self.unfinished_bytes += bytes;
        Ok(())
    }

    pub fn unstage_unfinished(&mut self, bytes: usize) {
        self.unstage(bytes);
        self.unfinished_bytes -= bytes;
    }

    /// Records which edition of its arguments a declaration that succeeded has named.
    pub fn note_declared(&mut self, declared: &QueueDeclaration) {
        if declared.exclusive.is_none()
            && let Some((queue, edition)) = self.metadata.declared_edition(declared)
        {
            self.registration.declarer.note(queue, edition, &self.metadata, system::now());
        }
    }

    /// Call it before declaring: a declaration that times out may take effect all the same.
    pub fn note_exclusive(&mut self, name: &str) {
        // Another channel's declaration may be on its way, so only a quiet moment shows what is gone.
        if self.exclusive_queues.len() >= self.prune_exclusive_at && self.unanswered_jobs == 0 {
            self.exclusive_queues.retain(|name| self.metadata.queue(&self.login.vhost, name).is_some());
            self.prune_exclusive_at = 2 * self.exclusive_queues.len() + 16;
        }
        self.exclusive_queues.insert(name.to_owned());
    }

    pub fn take_exclusive_queues(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.exclusive_queues)
    }

    pub fn shrink(&mut self) {
        self.use_metadata(NO_METADATA.clone());
        self.routes = Vec::new();
        self.readings.shrink_to_fit();
        self.output.shrink();
        self.outbox.shrink();
    }
}
