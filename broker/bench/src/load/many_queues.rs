//! Thousands of idle quorum queues.

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::traffic::{QUORUM_1KIB, Traffic, drain};
use crate::amqp::{Plan, Publisher};
use crate::bench::{Bench, KIB, Round, eventually};
use crate::cluster::{Cluster, START_PATIENCE};
use crate::figure::Figure;

const ONE_SMALL_MESSAGE_EACH: Traffic = Traffic { body_bytes: 16, ..QUORUM_1KIB };

pub fn thousand(bench: &mut Bench<'_>) -> Result<()> {
    let plan = declare(bench, 1_000)?;
    measure_idle_cpu(bench)?;
    write_to_each(bench.cluster, 0, &plan)?;
    drain(bench.cluster, 0, &plan, plan.queues.len() as u64, QUORUM_1KIB.settling).map(drop)
}

/// Also times how long after a node's death the last queue confirms a message.
pub fn twenty_thousand(bench: &mut Bench<'_>) -> Result<()> {
    let plan = declare(bench, 20_000)?;
    eventually(START_PATIENCE, || {
        let status = bench.cluster.get(0, "warren/cluster")?;
        ensure!(status["settled"] == true && status["moving_queues"] == 0, "queues are still moving");
        Ok(())
    })?;
    measure_idle_cpu(bench)?;

    let killed = Instant::now();
    bench.cluster.kill(0)?;
    write_to_each(bench.cluster, 1, &plan).context("after a node was killed")?;
    bench.figures.add(Figure::Pause, killed.elapsed().as_secs_f64() * 1e3);
    drain(bench.cluster, 1, &plan, plan.queues.len() as u64, QUORUM_1KIB.settling).map(drop)
}

/// One at a time, on each node in turn, so that the leaders are spread.
fn declare(bench: &mut Bench<'_>, count: u64) -> Result<Plan> {
    let plan = ONE_SMALL_MESSAGE_EACH.plan(bench.sizes.scaled(count));
    let (nodes, count) = (bench.cluster.size(), plan.queues.len() as f64);
    let mut connections = (0..nodes).map(|node| bench.cluster.connect(node)).collect::<Result<Vec<_>>>()?;
    let (before, start) = (bench.resting_memory()?, Instant::now());
    for (index, queue) in plan.queues.iter().enumerate() {
        connections[index % nodes].declare_queue(queue, ONE_SMALL_MESSAGE_EACH.queue_type)?;
    }
    bench.figures.add(Figure::DeclareRate, count / start.elapsed().as_secs_f64());
    bench.figures.add(Figure::MemoryEach, bench.memory_growth(before)? / KIB / count);
    Ok(plan)
}

/// Over all the rounds' time at once, as the kernel counts in ticks of 10 ms.
fn measure_idle_cpu(bench: &mut Bench<'_>) -> Result<()> {
    let rest = Round::measure(bench.cluster, || {
        thread::sleep(bench.sizes.round_time * bench.sizes.rounds.into());
        Ok(0)
    })?;
    let busy = rest.broker_cpu_seconds.context("this scenario needs --pids")?;
    bench.figures.add(Figure::IdleCpu, busy / rest.seconds * 100.0);
    Ok(())
}

fn write_to_each(cluster: &Cluster, node: usize, plan: &Plan) -> Result<()> {
    let mut publisher = Publisher::new(cluster.connect(node)?, Some(plan.queues.len()))?;
    publisher.publish_exactly(plan, plan.queues.len() as u64)?;
    publisher.close()
}
