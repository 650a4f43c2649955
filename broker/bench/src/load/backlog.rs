//! A quorum queue that is filled before it is drained.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use warren_protocol::amqp091::Properties;

use super::traffic::{QUORUM_1KIB, drain};
use crate::amqp::{PERSISTENT, Plan, Publisher, QueueType, Settling, unique_name};
use crate::bench::{Bench, MIB, Round, eventually};
use crate::cluster::{Cluster, START_PATIENCE};
use crate::figure::{Figure, Figures};
use crate::process;

const MILLION: u64 = 1_000_000;
const BODY_BYTES: usize = 100;
const UNCONFIRMED: usize = 1000;
const PREFETCH: u16 = 1000;
const ACK: Settling = Settling::Ack { prefetch: PREFETCH };
/// Of 1 KiB each.
const MESSAGES_PAST_THE_OLD_ONE: u64 = 500_000;
const CLEANING_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Priorities,
    Ttls,
    DelayedRetries,
}

/// The memory that a million messages add, and the time from launching a killed node to its first delivery.
pub fn restart(bench: &mut Bench<'_>) -> Result<()> {
    let (messages, queue) = (bench.sizes.scaled(MILLION), unique_name());
    let plan = plan(Kind::Plain, &queue);
    bench.cluster.connect(0)?.declare_queue(&queue, QueueType::Quorum)?;
    let before = bench.resting_memory()?;
    fill(bench.cluster, &plan, messages)?.record(&mut bench.figures);
    bench.figures.add(Figure::Memory, bench.memory_growth(before)? / MIB);

    for _ in 0..bench.sizes.rounds {
        bench.cluster.kill(0)?;
        let launched = Instant::now();
        bench.cluster.restart(0)?;
        await_ready(bench.cluster, &queue, messages)?;
        let mut connection = bench.cluster.connect(0)?;
        connection.hold_message(&queue)?;
        bench.figures.add(Figure::StartTime, launched.elapsed().as_secs_f64() * 1e3);
        connection.close()?;
        await_ready(bench.cluster, &queue, messages)?;
    }
    bench.figures.add(Figure::DrainRate, drain(bench.cluster, 0, &plan, messages, ACK)?.rate());
    bench.cluster.connect(0)?.delete_empty_queue(&queue)
}

/// Ten million messages against one million, each time on a fresh node.
pub fn growth(bench: &mut Bench<'_>, kind: Kind) -> Result<()> {
    fill_and_drain(bench.cluster, kind, bench.sizes.scaled(MILLION), &mut bench.baseline)?;
    bench.cluster.start_afresh()?;
    fill_and_drain(bench.cluster, kind, bench.sizes.scaled(10 * MILLION), &mut bench.figures)
}

/// The segments that are left when all but the oldest message of a backlog are acked.
pub fn old_unacked_message(bench: &mut Bench<'_>) -> Result<()> {
    let Bench { cluster, sizes, figures, .. } = bench;
    let (plan, messages) = (QUORUM_1KIB.plan(1), sizes.scaled(MESSAGES_PAST_THE_OLD_ONE));
    QUORUM_1KIB.with_queues(cluster.connect(0)?, &plan, || {
        fill(cluster, &plan, 1)?;
        let mut holder = cluster.connect(0)?;
        holder.hold_message(&plan.queues[0])?;
        fill(cluster, &plan, messages)?;
        ensure!(segment_sizes(cluster)?.len() > 1, "the backlog is too small to show anything");
        drain(cluster, 0, &plan, messages, ACK)?;

        // Deleting lags behind the acks. If it never gets there, the figures say so.
        _ = eventually(CLEANING_PATIENCE, || {
            ensure!(segment_sizes(cluster)?.len() <= 1);
            Ok(())
        });
        let left = segment_sizes(cluster)?;
        figures.add(Figure::Segments, left.len() as f64);
        figures.add(Figure::SegmentBytes, left.iter().sum::<u64>() as f64 / MIB);
        holder.close()?;
        drain(cluster, 0, &plan, 1, ACK).map(drop)
    })
}

fn plan(kind: Kind, queue: &str) -> Plan {
    match kind {
        Kind::Plain | Kind::DelayedRetries => Plan::direct(vec![queue.to_owned()], BODY_BYTES, &PERSISTENT),
        Kind::Priorities => {
            let strands = (0..32).map(|priority| Properties { priority: Some(priority), ..*PERSISTENT });
            Plan::stranded(queue, BODY_BYTES, &strands.collect::<Vec<_>>())
        }
        Kind::Ttls => {
            let (mut plan, mut random) =
                (Plan::new(vec![queue.to_owned()], BODY_BYTES), fastrand::Rng::with_seed(0));
            for _ in 0..1000 {
                let one_or_two_hours = random.u32(3_600_000..7_200_000).to_string();
                let properties = Properties { expiration: Some(one_or_two_hours.as_bytes()), ..*PERSISTENT };
                plan.route("", queue, &properties, 0..1);
            }
            plan
        }
    }
}

fn fill_and_drain(cluster: &Cluster, kind: Kind, messages: u64, figures: &mut Figures) -> Result<()> {
    let plan = plan(kind, &unique_name());
    QUORUM_1KIB.with_queues(cluster.connect(0)?, &plan, || {
        let filling = fill(cluster, &plan, messages)?;
        filling.record(figures);
        if kind == Kind::DelayedRetries {
            // Long enough for all to be waiting at once.
            delay_all(cluster, &plan, messages, Duration::from_secs_f64(3.0 * filling.seconds + 3.0))?;
        }
        figures.add(Figure::DrainRate, drain(cluster, 0, &plan, messages, ACK)?.rate());
        for pid in cluster.required_pids()? {
            figures.keep_highest(Figure::Memory, process::peak_resident_bytes(pid)? as f64 / MIB);
        }
        Ok(())
    })
}

/// Returns every message to the queue, and waits until all are due again.
fn delay_all(cluster: &Cluster, plan: &Plan, messages: u64, delay: Duration) -> Result<()> {
    let queue = &plan.queues[0];
    let shown = || cluster.get(0, &cluster.path("queues", queue));
    let definition = json!({"delayed-retry-type": "all", "delayed-retry-min": delay.as_millis() as u64});
    cluster.put(&cluster.path("policies", queue), &json!({"pattern": queue, "definition": definition}))?;
    drain(cluster, 0, plan, messages, Settling::Requeue { prefetch: PREFETCH })?;
    eventually(delay, || {
        let delayed = &shown()?["messages_delayed"];
        ensure!(*delayed == messages, "only {delayed} of {messages} messages are delayed");
        Ok(())
    })?;
    eventually(delay + START_PATIENCE, || {
        ensure!(shown()?["messages_ready"] == messages, "the delayed messages are not all due");
        Ok(())
    })?;
    cluster.delete(&cluster.path("policies", queue))
}

fn fill(cluster: &Cluster, plan: &Plan, messages: u64) -> Result<Round> {
    let mut publisher = Publisher::new(cluster.connect(0)?, Some(UNCONFIRMED))?;
    let round = Round::measure(cluster, || publisher.publish_exactly(plan, messages).map(|()| messages))?;
    publisher.close().map(|()| round)
}

fn await_ready(cluster: &Cluster, queue: &str, messages: u64) -> Result<()> {
    eventually(START_PATIENCE, || {
        let mut connection = cluster.connect(0)?;
        let ready = connection.ready_messages(queue)?;
        connection.close()?;
        ensure!(ready == messages, "the queue has {ready} of {messages} messages");
        Ok(())
    })
}

fn segment_sizes(cluster: &Cluster) -> Result<Vec<u64>> {
    let files = fs::read_dir(cluster.nodes()?.data_directory(0))?.flatten();
    let segments = files.filter(|file| file.path().extension().is_some_and(|ending| ending == "segment"));
    // One may be deleted while it is listed.
    Ok(segments.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).collect())
}
