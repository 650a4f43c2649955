//! The same traffic in easy and in hard conditions.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::traffic::{ONE_IN_FLIGHT, QUORUM_1KIB, Traffic, time_confirms};
use crate::amqp::{Login, unique_name};
use crate::bench::Bench;
use crate::cluster::Cluster;
use crate::figure::Figures;

const BUSY_QUEUES: u64 = 100;
/// Enough to keep each of the busy queues busy.
const FLOOD: Traffic = Traffic { unconfirmed: Some(10_000), ..QUORUM_1KIB };

pub fn busy_queues(bench: &mut Bench<'_>) -> Result<()> {
    let node = bench.sizes.client_node;
    bench.rounds_against(FLOOD.round(1, node), FLOOD.round(bench.sizes.scaled(BUSY_QUEUES), node))
}

pub fn follower(bench: &mut Bench<'_>) -> Result<()> {
    bench.rounds_against(QUORUM_1KIB.round(1, 0), QUORUM_1KIB.round(1, 1))
}

/// Neither vhost has a quota.
pub fn flooding_tenant(bench: &mut Bench<'_>) -> Result<()> {
    let flooder = Login { vhost: unique_name(), ..bench.cluster.login.clone() };
    let vhost = format!("vhosts/{}", flooder.vhost);
    bench.cluster.put(&vhost, &json!({}))?;
    let quiet_tenant = |cluster: &Cluster, duration: Duration, figures: &mut Figures| {
        let plan = ONE_IN_FLIGHT.plan(1);
        let round = || time_confirms(cluster, || cluster.connect(0), &plan, duration, figures);
        ONE_IN_FLIGHT.with_queues(cluster.connect(0)?, &plan, round)
    };
    let outcome = bench.rounds_against(quiet_tenant, |cluster, duration, figures| {
        during_flood(cluster, &flooder, || quiet_tenant(cluster, duration, figures))
    });
    outcome.and(bench.cluster.delete(&vhost))
}

fn during_flood(cluster: &Cluster, flooder: &Login, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (plan, connect, over) = (FLOOD.plan(1), || cluster.connect_as(0, flooder), AtomicBool::new(false));
    thread::scope(|scope| {
        let (before_flood, flood_begins) = mpsc::channel::<()>();
        let flood = scope.spawn(|| {
            let mut before_flood = Some(before_flood);
            let enough = || {
                before_flood.take();
                Ok(over.load(Ordering::Relaxed))
            };
            FLOOD.with_queues(connect()?, &plan, || FLOOD.exchange(cluster, connect, &plan, enough))
        });
        // Returns when the sender is dropped, also by a flood that fails to begin.
        _ = flood_begins.recv();
        let outcome = work();
        over.store(true, Ordering::Relaxed);
        flood.join().expect("the flood does not panic").context("in the flooding vhost").and(outcome)
    })
}
