//! Shovels and federation.
//!
//! A link is an AMQP 0-9-1 client of both its ends, also of this cluster, which it reaches within the
//! process. [`placement`] gives it a node, that node's [`supervisor`] starts it, and [`relay`] is its loop.

mod access;
mod bindings;
mod buffer;
mod client;
mod errand;
mod exchange;
mod headers;
mod hunger;
mod load;
mod placement;
mod plan;
mod queue;
mod relay;
mod report;
mod settings;
mod shovel;
pub mod status;
mod supervisor;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use warren_core::metadata::{LinkId, LinkKind, Metadata};

pub use self::access::check_host_pattern;
pub use self::client::NODE_PROPERTY;
use self::hunger::Hunger;
use self::plan::Planner;
pub use self::report::{Report, State};
pub use self::settings::{Refusal, admit, shown_value};
use self::supervisor::Running;
use crate::broker::{Broker, Status};
use crate::budget::Budget;

/// The messages that a node's links hold take about this part of its memory.
const MEMORY_PART: u64 = 16;
/// Following the metadata takes at most about this part of the time.
const REST_FACTOR: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_millis(10);

/// A node's links.
pub struct Links {
    running: Mutex<BTreeMap<LinkId, Running>>,
    memory: Budget,
    hunger: Hunger,
    /// Messages forwarded, by kind.
    totals: [Arc<AtomicU64>; 3],
}

impl Links {
    pub fn new(memory_bytes: u64) -> Self {
        let (running, hunger, totals) = Default::default();
        Self { running, memory: Budget::new((memory_bytes / MEMORY_PART) as usize), hunger, totals }
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<LinkId, Running>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn total(&self, kind: LinkKind) -> &Arc<AtomicU64> {
        &self.totals[kind as usize]
    }

    /// Leaves out a link that has yet to hear of its new settings.
    pub fn reports(&self, metadata: &Metadata, vhost: Option<&str>) -> Vec<(LinkId, Report)> {
        let (mut planner, running) = (Planner::new(metadata), self.running());
        let here = running.iter().filter(|(link, _)| vhost.is_none_or(|vhost| *link.vhost == *vhost));
        let current = here.filter(|(link, it)| planner.plan(link).as_ref() == Some(&it.plan));
        current.map(|(link, it)| (link.clone(), it.gauge.read().clone())).collect()
    }

    /// Cheap, as anyone may ask for metrics.
    pub fn last_reports(&self) -> Vec<(LinkId, Report)> {
        self.running().iter().map(|(link, it)| (link.clone(), it.gauge.read().clone())).collect()
    }
}

/// Returns once the broker is closing, and the links have stopped.
pub async fn run(broker: Broker) {
    tokio::select! {
        () = supervisor::run(&broker) => {}
        () = placement::run(&broker) => {}
        () = broker.links().hunger.run(&broker) => {}
    }
}

/// For ever, without a deadline.
async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// Changes to the metadata or to the node's contacts, no faster than their reader can afford.
struct Changes {
    metadata: watch::Receiver<Arc<Metadata>>,
    status: watch::Receiver<Arc<Status>>,
    rests_until: Instant,
}

impl Changes {
    fn new(broker: &Broker) -> Self {
        let (metadata, status) = (broker.metadata_changes(), broker.runtime().status.subscribe());
        Self { metadata, status, rests_until: Instant::now() }
    }

    fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), work());
        self.rests_until =
            start + (start.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, Duration::from_secs(1));
        result
    }

    async fn rest(&self) {
        sleep_until(Some(self.rests_until)).await;
    }

    async fn next(&mut self) {
        self.rest().await;
        tokio::select! {
            Ok(()) = self.metadata.changed() => {}
            Ok(()) = self.status.changed() => {}
            else => std::future::pending().await,
        }
    }
}
