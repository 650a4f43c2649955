//! What the AMQP and HTTP front ends see of their node and its cluster.

pub mod browse;
mod client;
mod footprint;
mod memory_use;
mod recovery;
mod reports;
pub mod streams;
mod take;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use warren_cluster::client::QueueReport;
pub use warren_cluster::{ChangeError, NodeState, Status};
use warren_core::ids::{ClientId, Incarnation, QueueId};
use warren_core::metadata::{Command, Metadata, MetadataError, Outcome};
use warren_core::queue::{Emptiness, Op, Refusal, Reply};
use warren_core::roster::Site;

pub use client::Client;
pub use memory_use::MemoryUse;
pub use reports::NodeReport;

use self::footprint::Footprint;
use crate::audit::{Actor, Audit, Deed};
use crate::budget::Budget;
use crate::capacity::Capacity;
use crate::config::Config;
use crate::directory::Directory;
use crate::discovery::Joining;
use crate::entrance::Listeners;
use crate::front::Registry;
use crate::links::Links;
use crate::runtime::{ControlWork, Runtime};
use crate::tls::Certificates;
use crate::traffic::{Counters, ExchangeTraffic, History};

/// The global parameter that holds it.
pub const CLUSTER_NAME: &str = "cluster_name";

const ASK_PATIENCE: Duration = Duration::from_secs(15);
/// How long an unconditional deletion waits to learn how many messages go with the queue.
const COUNT_PATIENCE: Duration = Duration::from_secs(3);
/// How long a deletion waits for the queue's dead letters to reach their targets.
const DEAD_LETTER_PATIENCE: Duration = Duration::from_secs(10);
const DEAD_LETTER_POLL: Duration = Duration::from_millis(20);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Broker(Arc<Shared>);

struct Shared {
    config: Config,
    capacity: Capacity,
    footprint: Footprint,
    runtime: Arc<Runtime>,
    listeners: Listeners,
    connection_places: Budget,
    certificates: Option<Arc<Certificates>>,
    started: Instant,
    counters: Counters,
    history: History,
    exchange_traffic: ExchangeTraffic,
    audit: Audit,
    last_client: AtomicU64,
    closing: watch::Sender<bool>,
    joining: Joining,
    registry: Registry,
    directory: Directory,
    links: Links,
}

impl Broker {
    pub fn new(
        config: Config,
        capacity: Capacity,
        runtime: Arc<Runtime>,
        listeners: Listeners,
        connection_places: Budget,
        certificates: Option<Arc<Certificates>>,
    ) -> std::io::Result<Self> {
        let (counters, history, exchange_traffic, last_client, closing, joining) = Default::default();
        let links = Links::new(runtime.thresholds.memory);
        Ok(Self(Arc::new(Shared {
            audit: Audit::start(&config.data_dir)?,
            config,
            capacity,
            footprint: Footprint::new(capacity.topology_bytes),
            runtime,
            listeners,
            connection_places,
            certificates,
            started: Instant::now(),
            counters,
            history,
            exchange_traffic,
            last_client,
            closing,
            joining,
            registry: Registry::new(&capacity),
            directory: Directory::default(),
            links,
        })))
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub fn capacity(&self) -> &Capacity {
        &self.0.capacity
    }

    pub fn listeners(&self) -> Listeners {
        self.0.listeners
    }

    pub fn takes_connections(&self) -> bool {
        self.0.connection_places.left() > 0
    }

    pub fn certificates(&self) -> Option<&Certificates> {
        self.0.certificates.as_deref()
    }

    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.0.runtime
    }

    pub fn joining(&self) -> &Joining {
        &self.0.joining
    }

    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    pub fn directory(&self) -> &Directory {
        &self.0.directory
    }

    pub fn links(&self) -> &Links {
        &self.0.links
    }

    pub fn cluster_name(&self) -> String {
        let given =
            self.metadata().global_parameter(CLUSTER_NAME).and_then(|json| serde_json::from_str(json).ok());
        given.unwrap_or_else(|| {
            self.status().cluster_id().map_or_else(|| "warren".to_owned(), |id| format!("warren-{id}"))
        })
    }

    pub fn history(&self) -> &History {
        &self.0.history
    }

    pub fn exchange_traffic(&self) -> &ExchangeTraffic {
        &self.0.exchange_traffic
    }

    pub fn audit(&self) -> &Audit {
        &self.0.audit
    }

    pub fn counters(&self) -> &Counters {
        &self.0.counters
    }

    pub fn incarnation(&self) -> Incarnation {
        self.runtime().me
    }

    /// Cheap enough to take for every batch of frames. `Arc::ptr_eq` tells whether it has changed.
    pub fn metadata(&self) -> Arc<Metadata> {
        self.runtime().metadata.load_full()
    }

    pub fn metadata_changes(&self) -> watch::Receiver<Arc<Metadata>> {
        self.runtime().metadata_changes.subscribe()
    }

    pub fn status(&self) -> Arc<Status> {
        self.runtime().status.borrow().clone()
    }

    pub async fn status_when(&self, condition: impl Fn(&Status) -> bool) -> Arc<Status> {
        let mut changes = self.runtime().status.subscribe();
        let status = changes.wait_for(|status| condition(status)).await;
        status.expect("the broker keeps the sender").clone()
    }

    /// Where a queue declared now is declared from.
    pub fn site(&self) -> Site {
        let (status, metadata) = (self.status(), self.metadata());
        let unreachable =
            metadata.roster().active().filter(|&node| !status.contacts.can_lead(node)).collect();
        Site { node: self.incarnation().node, unreachable }
    }

    /// Refuses a change that would cost too much even to preview.
    pub fn check_cost(&self, command: &Command) -> Result<(), MetadataError> {
        command.check_pattern_cost()?;
        self.0.footprint.check_alone(command)
    }

    /// Answers once every node in contact has applied the change.
    pub async fn change(&self, command: Command) -> Result<Outcome, ChangeError> {
        if let Command::DeleteQueue { queue } = command {
            _ = tokio::time::timeout(DEAD_LETTER_PATIENCE, self.dead_letters_forwarded(queue)).await;
        }
        let _pending = self.0.footprint.admit(&command, &self.metadata()).map_err(ChangeError::Refused)?;
        let (caller, answer) = oneshot::channel();
        self.runtime().to_control(ControlWork::Change(command, caller));
        answer.await.unwrap_or(Err(ChangeError::Unavailable))
    }

    async fn dead_letters_forwarded(&self, queue: QueueId) {
        let is_moving = |report: &QueueReport| report.stats.held > 0 && !report.dead_letters_stuck;
        while self.metadata().queue_by_id(queue).is_some_and(|queue| queue.settings().dead_letter.is_some())
            && self.queue_reports(Some(queue)).await.values().any(is_moving)
        {
            tokio::time::sleep(DEAD_LETTER_POLL).await;
        }
    }

    /// For clean-up: tries until the change has applied, or this node has left the cluster.
    pub async fn change_eventually(&self, command: Command) {
        while matches!(self.change(command.clone()).await, Err(ChangeError::Unavailable))
            && self.status().state != NodeState::Removed
        {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    pub fn client(&self) -> Client {
        Client::new(ClientId(self.0.last_client.fetch_add(1, Ordering::Relaxed) + 1), self.runtime().clone())
    }

    pub async fn ask(&self, queue: QueueId, op: Op) -> Reply {
        self.ask_within(queue, op, ASK_PATIENCE).await
    }

    async fn ask_within(&self, queue: QueueId, op: Op, patience: Duration) -> Reply {
        self.client().ask(queue, op, patience).await.0
    }

    /// Returns how many ready messages went with the queue. The queue itself checks the conditions,
    /// and takes nothing more once they hold. Without conditions, a queue that is out of reach goes too.
    pub async fn delete_queue(
        &self,
        actor: &Actor,
        queue: QueueId,
        if_empty: Option<Emptiness>,
        if_unused: bool,
    ) -> Result<u64, Refusal> {
        let is_conditional = if_empty.is_some() || if_unused;
        let patience = if is_conditional { ASK_PATIENCE } else { COUNT_PATIENCE };
        let record = self.metadata().queue_by_id(queue).filter(|it| it.exclusive.is_none()).cloned();
        let result = match self.ask_within(queue, Op::Seal { if_empty, if_unused }, patience).await {
            Reply::Refused(refusal) if is_conditional && refusal != Refusal::Gone => Err(refusal),
            reply => {
                let count = if let Reply::Removed(count) = reply { Some(count) } else { None };
                self.change(Command::DeleteQueue { queue })
                    .await
                    .map(|_| count)
                    .map_err(|_| Refusal::Unavailable)
            }
        };
        if let (Some(record), Ok(_) | Err(Refusal::Unavailable)) = (record, result) {
            let detail =
                result.ok().flatten().map(|count| format!("{count} ready messages")).unwrap_or_default();
            let deed = Deed::to(&record, "delete_queue", detail);
            self.audit().record(actor, if result.is_ok() { deed } else { deed.unconfirmed() });
        }
        result.map(Option::unwrap_or_default)
    }

    /// Tells every connection to end.
    pub fn close(&self) {
        self.0.closing.send_replace(true);
    }

    pub async fn closing(&self) {
        _ = self.0.closing.subscribe().wait_for(|&closing| closing).await;
    }
}
