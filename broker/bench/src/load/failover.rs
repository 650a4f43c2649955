//! The longest pause in confirms when a quorum queue loses its leader.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use super::traffic::{ONE_IN_FLIGHT, drain};
use crate::amqp::Publisher;
use crate::bench::{Bench, eventually};
use crate::cluster::{Cluster, START_PATIENCE};
use crate::figure::Figure;

/// How long confirms flow before the fault, and after the longest pause.
const CALM: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Fault {
    Kill,
    Freeze,
}

pub fn run(bench: &mut Bench<'_>, fault: Fault) -> Result<()> {
    ensure!(bench.cluster.size() >= 3, "this scenario needs three nodes");
    for _ in 0..bench.sizes.rounds {
        let pause = round(bench.cluster, fault)?;
        bench.figures.add(Figure::Pause, pause.as_secs_f64() * 1e3);
    }
    Ok(())
}

fn round(cluster: &mut Cluster, fault: Fault) -> Result<Duration> {
    let plan = ONE_IN_FLIGHT.plan(1);
    let queue = &plan.queues[0];
    cluster.connect(0)?.declare_queue(queue, ONE_IN_FLIGHT.queue_type)?;
    let leader = eventually(START_PATIENCE, || leader_of_whole_queue(cluster, queue))?;
    let survivor = (leader + 1) % cluster.size();

    let mut publisher = Publisher::new(cluster.connect(survivor)?, ONE_IN_FLIGHT.unconfirmed)?;
    let (mut confirmed_at, mut calm_since) = (Instant::now(), Instant::now());
    let mut longest: Option<Duration> = None;
    let messages = publisher.publish_until(&plan, None, || {
        let now = Instant::now();
        let pause = now - std::mem::replace(&mut confirmed_at, now);
        match longest {
            None if now - calm_since >= CALM => {
                ensure!(leader_of_whole_queue(cluster, queue)? == leader, "the leader moved by itself");
                cluster.signal(leader, if let Fault::Kill = fault { Signal::KILL } else { Signal::STOP })?;
                (longest, confirmed_at, calm_since) = (Some(Duration::ZERO), Instant::now(), Instant::now());
            }
            Some(known) if pause > known => (longest, calm_since) = (Some(pause), now),
            _ => {}
        }
        Ok(longest.is_some() && now - calm_since >= CALM)
    })?;
    publisher.close()?;
    // While the old leader is still away, so that the survivors alone must have everything.
    drain(cluster, survivor, &plan, messages, ONE_IN_FLIGHT.settling)?;

    match fault {
        Fault::Kill => cluster.kill(leader).and_then(|()| cluster.restart(leader))?,
        Fault::Freeze => cluster.signal(leader, Signal::CONT)?,
    }
    cluster.await_all()?;
    eventually(START_PATIENCE, || leader_of_whole_queue(cluster, queue))?;
    cluster.connect(survivor)?.delete_empty_queue(queue)?;
    longest.context("the fault never came")
}

/// Fails unless three members are online.
fn leader_of_whole_queue(cluster: &Cluster, queue: &str) -> Result<usize> {
    let (shown, nodes) = (cluster.get(0, &cluster.path("queues", queue))?, cluster.nodes()?);
    ensure!(shown["online"].as_array().is_some_and(|online| online.len() == 3), "a member is not online");
    (0..cluster.size()).find(|node| shown["leader"] == nodes.name(*node)).context("the queue has no leader")
}
