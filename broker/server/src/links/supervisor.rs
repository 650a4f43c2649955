//! Starts and stops the links that the metadata puts on this node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tracing::Instrument;
use warren_core::metadata::{Command, LinkChange, LinkId, LinkKind};

use super::client::Dialler;
use super::exchange::FederatedExchange;
use super::plan::{Plan, Planner, Work};
use super::queue::FederatedQueue;
use super::relay::Relay;
use super::report::{Gauge, State};
use super::shovel::Shovelling;
use super::{Changes, buffer, sleep_until};
use crate::broker::Broker;

/// A node that is cut off for longer stops its links, which another has by then. An election is shorter.
const ISOLATION_TIME: Duration = Duration::from_secs(10);
const STOP_PATIENCE: Duration = Duration::from_secs(3);

pub struct Running {
    pub plan: Plan,
    pub gauge: Arc<Gauge>,
    /// Dropping it stops the link.
    _stop: oneshot::Sender<()>,
}

pub async fn run(broker: &Broker) {
    let (mut changes, mut tasks) = (Changes::new(broker), BTreeMap::new());
    let mut isolated_at = Some(Instant::now());
    loop {
        let now = Instant::now();
        isolated_at =
            if broker.status().in_contact { None } else { isolated_at.or(Some(now + ISOLATION_TIME)) };
        changes.time(|| reconcile(broker, isolated_at.is_some_and(|at| at <= now), &mut tasks));
        tokio::select! {
            () = changes.next() => {}
            () = sleep_until(isolated_at.filter(|&at| at > now)) => {}
            () = broker.closing() => break,
        }
    }
    broker.links().running().clear();
    _ = tokio::time::timeout(STOP_PATIENCE, futures::future::join_all(tasks.into_values())).await;
}

fn reconcile(broker: &Broker, is_isolated: bool, tasks: &mut BTreeMap<LinkId, JoinHandle<()>>) {
    let (metadata, me) = (broker.metadata(), broker.incarnation().node);
    let mut planner = Planner::new(&metadata);
    let ours = metadata.link_homes().iter().filter(|(_, home)| home.node == me && !is_isolated);
    let plans: BTreeMap<_, _> = ours.filter_map(|(link, _)| Some((link, planner.plan(link)?))).collect();
    let mut running = broker.links().running();
    running.retain(|link, it| plans.get(link) == Some(&it.plan));
    tasks.retain(|_, task| !task.is_finished());
    for (link, plan) in plans {
        if running.contains_key(link) {
            continue;
        }
        let ((stop, stopped), gauge) =
            (oneshot::channel(), Arc::new(Gauge::new(broker.links().total(link.kind).clone())));
        let work =
            perform(Dialler::new(broker.clone(), link.clone()), plan.work.clone(), gauge.clone(), stopped);
        let span = tracing::info_span!("link", vhost = ?link.vhost, kind = ?link.kind, name = ?link.name);
        let predecessor = tasks.remove(link);
        let task = async move {
            if let Some(predecessor) = predecessor {
                _ = predecessor.await;
            }
            work.await;
        };
        tasks.insert(link.clone(), tokio::spawn(task.instrument(span)));
        running.insert(link.clone(), Running { plan, gauge, _stop: stop });
    }
}

async fn perform(dialler: Dialler, work: Work, gauge: Arc<Gauge>, stopped: oneshot::Receiver<()>) {
    let stopped = futures::FutureExt::shared(async { _ = stopped.await });
    let (Dialler { broker, link, .. }, stop) = (&dialler, stopped.clone());
    let memory = &broker.links().memory;
    match work.clone() {
        Work::Shovel { shovel, revision } => {
            // The one before this may have finished it meanwhile.
            let is_wanted = Planner::new(&broker.metadata()).work(link).as_ref() == Some(&work);
            let (pace, errand) = (shovel.pace, Shovelling::new(dialler.clone(), shovel));
            if is_wanted && let Some(forwarded) = Relay::new(errand, pace, gauge, memory).run(stop).await {
                tracing::info!(forwarded, "a shovel has finished");
                let (vhost, name) = (link.vhost.to_string(), link.name.to_string());
                broker
                    .change_eventually(Command::Links(LinkChange::FinishShovel {
                        vhost,
                        name,
                        revision,
                        forwarded,
                    }))
                    .await;
            }
        }
        Work::Federation(upstream) if link.kind == LinkKind::Exchange => {
            let (pace, errand) = (upstream.pace, FederatedExchange::new(dialler.clone(), upstream));
            Relay::new(errand, pace, gauge, memory).run(stop).await;
        }
        Work::Federation(upstream) => {
            let (pace, errand) = (upstream.pace, FederatedQueue::new(dialler.clone(), upstream));
            Relay::new(errand, pace, gauge, memory).run(stop).await;
        }
        Work::Unreadable(reason) => gauge.note_state(State::Failed(reason)),
    }
    stopped.await;
    let next = Planner::new(&broker.metadata()).work(link);
    buffer::remove_if_abandoned(&dialler, &work, next.as_ref()).await;
}
