//! Every scenario and its targets, in the order of the table.

use anyhow::{Context, Result};

use crate::amqp10;
use crate::figure::Figure::*;
use crate::load::backlog::{self, Kind};
use crate::load::failover::{self, Fault};
use crate::load::traffic::{CLASSIC_1KIB, QUORUM_1KIB, QUORUM_1MIB, TRANSIENT_16B};
use crate::load::traffic::{confirm_time, throughput, throughput_over_tls};
use crate::load::{connections, contention, elections, many_queues, routing};
use crate::scenario::Target::{self, AtLeastTimesBaseline, AtMost, AtMostTimesBaseline, TimesBetter};
use crate::scenario::{Row, Scenario};
use crate::stream::{self, Timed};

const TWICE_THE_MEMORY: Target = AtMostTimesBaseline(2.0);
/// A single drain of a million messages varies by this much.
const SAME_RATE: Target = AtLeastTimesBaseline(0.8);

pub fn named(name: &str) -> Result<&'static Scenario> {
    SCENARIOS
        .iter()
        .find(|scenario| scenario.name == name)
        .context("no such scenario: see `warren-bench list`")
}

#[rustfmt::skip]
pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("classic-16B", 1, |bench| throughput(bench, TRANSIENT_16B), &[
        Row("Classic, 16 B transient", Rate, TimesBetter(15.0)),
    ]),
    Scenario::new("classic-1KiB", 1, |bench| throughput(bench, CLASSIC_1KIB), &[
        Row("Classic, 1 KiB persistent", Rate, TimesBetter(8.0)),
    ]),
    Scenario::new("quorum-1KiB", 1, |bench| throughput(bench, QUORUM_1KIB), &[
        Row("Quorum, 1 KiB, one node", Rate, TimesBetter(6.0)),
    ]).also_tuned(),
    Scenario::new("quorum-3-nodes-1KiB", 3, |bench| throughput(bench, QUORUM_1KIB), &[
        Row("Quorum, 1 KiB, three nodes", Rate, TimesBetter(4.0)),
    ]).also_tuned(),
    Scenario::new("amqp10-quorum-1KiB", 1, |bench| amqp10::throughput(bench, QUORUM_1KIB), &[
        Row("Quorum, 1 KiB, over AMQP 1.0", Rate, TimesBetter(4.0)),
    ]).also_tuned(),
    Scenario::new("quorum-confirm", 1, confirm_time, &[
        Row("Quorum, median confirm, one node", MedianConfirm, TimesBetter(1.7)),
    ]).also_tuned(),
    Scenario::new("quorum-3-nodes-confirm", 3, confirm_time, &[
        Row("Quorum, median confirm, three nodes", MedianConfirm, TimesBetter(2.0)),
    ]).also_tuned(),
    Scenario::new("stream-amqp-write", 1, |bench| stream::run(bench, Timed::AmqpWrite), &[
        Row("Stream write over AMQP 0-9-1", Rate, TimesBetter(15.0)),
    ]),
    Scenario::new("stream-write", 1, |bench| stream::run(bench, Timed::Write), &[
        Row("Stream write, one node", Rate, TimesBetter(1.5)),
    ]),
    Scenario::new("stream-3-nodes-write", 3, |bench| stream::run(bench, Timed::Write), &[
        Row("Stream write, three nodes", Rate, Target::None),
    ]),
    Scenario::new("stream-replay", 1, |bench| stream::run(bench, Timed::Replay), &[
        Row("Stream replay", Rate, TimesBetter(0.9)),
    ]),
    Scenario::new("topic", 1, routing::topic, &[
        Row("Topic, 10,000 bindings", Rate, TimesBetter(25.0)),
    ]).own_nodes(),
    Scenario::new("backlog-1M", 1, backlog::restart, &[
        Row("1 million queued: memory growth", Memory, TimesBetter(20.0)),
        Row("1 million queued: restart", StartTime, TimesBetter(10.0)),
    ]).own_nodes(),
    Scenario::new("queues-1000", 3, many_queues::thousand, &[
        Row("1,000 quorum queues: memory each", MemoryEach, TimesBetter(6.0)),
        Row("1,000 quorum queues: declares", DeclareRate, TimesBetter(10.0)),
    ]).own_nodes(),
    Scenario::new("idle", 1, connections::idle, &[
        Row("Idle connection: memory", MemoryEach, TimesBetter(5.0)),
        Row("Idle node: memory", Memory, TimesBetter(8.0)),
        Row("Start", StartTime, TimesBetter(30.0)),
    ]).own_nodes(),
    Scenario::new("leader-killed", 3, |bench| failover::run(bench, Fault::Kill), &[
        Row("Pause in confirms: leader killed", Pause, TimesBetter(2.0)),
    ]).own_nodes(),
    Scenario::new("leader-frozen", 3, |bench| failover::run(bench, Fault::Freeze), &[
        Row("Pause in confirms: leader frozen", Pause, TimesBetter(4.0)),
    ]).own_nodes(),

    Scenario::new("fan-out", 1, routing::fan_out, &[
        Row("Fan-out to 100 classic queues: deliveries", Rate, Target::None),
    ]),
    Scenario::new("quorum-1MiB", 1, |bench| throughput(bench, QUORUM_1MIB), &[
        Row("Quorum, 1 MiB", Rate, Target::None),
    ]).also_tuned(),
    Scenario::new("tls", 1, |bench| throughput_over_tls(bench, QUORUM_1KIB), &[
        Row("Quorum, 1 KiB, over TLS", Rate, Target::None),
    ]).with_tls().also_tuned(),
    Scenario::new("connections-10000", 1, connections::busy, &[
        Row("10,000 connections: publishing", Rate, Target::None),
        Row("10,000 connections: opening", ConnectRate, Target::None),
    ]).own_nodes(),

    Scenario::new("backlog-10M", 1, |bench| backlog::growth(bench, Kind::Plain), &[
        Row("10 million queued, against 1 million: memory", Memory, TWICE_THE_MEMORY),
        Row("10 million queued: draining", DrainRate, SAME_RATE),
    ]).warren_only().own_nodes(),
    Scenario::new("backlog-10M-priorities", 1, |bench| backlog::growth(bench, Kind::Priorities), &[
        Row("10 million with priorities: memory", Memory, TWICE_THE_MEMORY),
        Row("10 million with priorities: draining", DrainRate, SAME_RATE),
    ]).warren_only().own_nodes(),
    Scenario::new("backlog-10M-ttls", 1, |bench| backlog::growth(bench, Kind::Ttls), &[
        Row("10 million with TTLs: memory", Memory, TWICE_THE_MEMORY),
        Row("10 million with TTLs: draining", DrainRate, SAME_RATE),
    ]).warren_only().own_nodes(),
    Scenario::new("backlog-10M-retries", 1, |bench| backlog::growth(bench, Kind::DelayedRetries), &[
        Row("10 million delayed retries: memory", Memory, TWICE_THE_MEMORY),
        Row("10 million delayed retries: draining", DrainRate, SAME_RATE),
    ]).warren_only().own_nodes(),
    Scenario::new("old-unacked", 1, backlog::old_unacked_message, &[
        Row("Segments held by one old unacked message", Segments, AtMost(1.0)),
    ]).warren_only().own_nodes(),
    Scenario::new("queues-20000", 3, many_queues::twenty_thousand, &[
        Row("20,000 quorum queues: idle CPU of three nodes", IdleCpu, AtMost(2.0)),
        Row("20,000 quorum queues: all writable after losing a node", Pause, AtMost(10_000.0)),
    ]).warren_only().own_nodes(),
    Scenario::new("busy-queues", 1, contention::busy_queues, &[
        Row("100 busy queues, against one", Rate, AtLeastTimesBaseline(1.0)),
    ]).warren_only(),
    Scenario::new("follower", 3, contention::follower, &[
        Row("Clients on a follower, against the leader", Rate, AtLeastTimesBaseline(0.5)),
    ]).warren_only(),
    Scenario::new("flooding-tenant", 1, contention::flooding_tenant, &[
        Row("p99 confirm beside a flooding tenant, against alone", P99Confirm, AtMostTimesBaseline(3.0)),
    ]).warren_only(),
    Scenario::new("busy-machine", 3, elections::on_a_busy_machine, &[
        Row("Busy machine: changes of leader", LeaderChanges, AtMost(0.0)),
        Row("Busy machine: nodes taken for dead", LostContacts, AtMost(0.0)),
    ]).warren_only().own_nodes(),
    Scenario::new("stream-10GB", 1, stream::volume::run, &[
        Row("Stream of 10 GB: write", Rate, Target::None),
        Row("Stream of 10 GB: replay", DrainRate, Target::None),
        Row("Stream of 10 GB: peak anonymous memory", Memory, AtMost(100.0)),
        Row("Stream of 10 GB: most read by a seek", SeekRead, AtMost(4.0)),
    ]).warren_only().own_nodes(),
];
