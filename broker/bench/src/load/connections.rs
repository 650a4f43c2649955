//! An empty node, and many connections to it.

use std::time::Instant;

use anyhow::Result;

use super::traffic::{CLASSIC_1KIB, while_consuming};
use crate::amqp::{Connection, Consumer, PERSISTENT, Plan, Publisher, unique_name};
use crate::bench::{Bench, KIB, MIB};
use crate::body::Stamp;
use crate::figure::Figure;

const IDLE_CONNECTIONS: u64 = 2_000;
const BUSY_CONNECTIONS: u64 = 10_000;

/// Each round starts an empty node.
pub fn idle(bench: &mut Bench<'_>) -> Result<()> {
    for _ in 0..bench.sizes.rounds {
        let start_time = bench.cluster.start_afresh()?;
        bench.figures.add(Figure::StartTime, start_time.as_secs_f64() * 1e3);
        let empty = bench.resting_memory()?;
        bench.figures.add(Figure::Memory, empty / MIB);
        let connections = open(bench, IDLE_CONNECTIONS)?;
        bench.figures.add(Figure::MemoryEach, bench.memory_growth(empty)? / KIB / connections.len() as f64);
        // Shows that the broker kept them all.
        connections.into_iter().try_for_each(Connection::close)?;
    }
    Ok(())
}

/// Every connection keeps one message unconfirmed, all to one queue.
pub fn busy(bench: &mut Bench<'_>) -> Result<()> {
    let connections = open(bench, BUSY_CONNECTIONS)?.into_iter();
    let mut publishers = connections.map(|each| Publisher::new(each, Some(1))).collect::<Result<Vec<_>>>()?;
    let plan = Plan::stranded(&unique_name(), CLASSIC_1KIB.body_bytes, &vec![*PERSISTENT; publishers.len()]);
    let Bench { cluster, sizes, figures, .. } = bench;
    CLASSIC_1KIB.with_queues(cluster.connect(0)?, &plan, || {
        for _ in 0..sizes.rounds {
            let consumer = Consumer::new(cluster.connect(sizes.client_node)?, &plan, CLASSIC_1KIB.settling)?;
            let publish = || take_turns(&mut publishers, &plan, Instant::now() + sizes.round_time);
            while_consuming(cluster, &plan, consumer, None, publish)?.record(figures);
        }
        Ok(())
    })?;
    publishers.into_iter().try_for_each(Publisher::close)
}

/// One after the other, each with a channel.
fn open(bench: &mut Bench<'_>, count: u64) -> Result<Vec<Connection>> {
    let (start, count) = (Instant::now(), bench.sizes.scaled(count));
    let connections =
        (0..count).map(|_| bench.cluster.connect(bench.sizes.client_node)).collect::<Result<_>>()?;
    bench.figures.add(Figure::ConnectRate, count as f64 / start.elapsed().as_secs_f64());
    Ok(connections)
}

fn take_turns(publishers: &mut [Publisher], plan: &Plan, end: Instant) -> Result<u64> {
    let (mut sent, mut last) = (0, false);
    while !last {
        last = sent >= publishers.len() && Instant::now() >= end;
        publishers[sent % publishers.len()].publish_one(plan, Stamp { number: sent as u64, last })?;
        sent += 1;
    }
    publishers.iter_mut().try_for_each(Publisher::await_confirms)?;
    Ok(sent as u64)
}
