//! One publisher and one consumer, at the same time or one after the other.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use warren_protocol::amqp091::Properties;

use crate::amqp::{Connection, Consumer, Leash, PERSISTENT, Plan, Publisher, QueueType};
use crate::amqp::{Settling, TRANSIENT, unique_names};
use crate::bench::{Bench, Round, after};
use crate::cluster::Cluster;
use crate::figure::{Figure, Figures, quantile};

#[derive(Clone, Copy)]
pub struct Traffic {
    pub queue_type: QueueType,
    pub body_bytes: usize,
    /// With `None`, messages are transient and not confirmed.
    pub unconfirmed: Option<usize>,
    pub deliveries_ahead: Option<u64>,
    pub settling: Settling,
}

pub const TRANSIENT_16B: Traffic = Traffic {
    queue_type: QueueType::Classic,
    body_bytes: 16,
    unconfirmed: None,
    deliveries_ahead: Some(20_000),
    settling: Settling::Automatic,
};
pub const QUORUM_1KIB: Traffic = Traffic {
    queue_type: QueueType::Quorum,
    body_bytes: 1024,
    unconfirmed: Some(1000),
    deliveries_ahead: None,
    settling: Settling::Ack { prefetch: 1000 },
};
pub const CLASSIC_1KIB: Traffic = Traffic { queue_type: QueueType::Classic, ..QUORUM_1KIB };
pub const ONE_IN_FLIGHT: Traffic = Traffic { unconfirmed: Some(1), ..QUORUM_1KIB };
pub const QUORUM_1MIB: Traffic = Traffic {
    body_bytes: 1 << 20,
    unconfirmed: Some(20),
    settling: Settling::Ack { prefetch: 20 },
    ..QUORUM_1KIB
};

impl Traffic {
    pub fn properties(self) -> &'static Properties<'static> {
        if self.unconfirmed.is_some() { &PERSISTENT } else { &TRANSIENT }
    }

    /// To that many new queues in turn.
    pub fn plan(self, queues: u64) -> Plan {
        Plan::direct(unique_names(queues), self.body_bytes, self.properties())
    }

    /// Declares the plan's queues for `work`, and fails unless it leaves them empty.
    pub fn with_queues<T>(
        self,
        mut home: Connection,
        plan: &Plan,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        plan.queues.iter().try_for_each(|queue| home.declare_queue(queue, self.queue_type))?;
        let outcome = work();
        let deleted = plan.queues.iter().try_for_each(|queue| home.delete_empty_queue(queue));
        let outcome = outcome?;
        deleted.and_then(|()| home.close()).map(|()| outcome)
    }

    /// Counts deliveries, from the first publish to the last confirm or delivery.
    pub fn exchange(
        self,
        cluster: &Cluster,
        connect: impl Fn() -> Result<Connection>,
        plan: &Plan,
        enough: impl FnMut() -> Result<bool>,
    ) -> Result<Round> {
        let mut publisher = Publisher::new(connect()?, self.unconfirmed)?;
        let (reporter, progress) = mpsc::channel();
        let leash = self.deliveries_ahead.map(|deliveries_ahead| Leash { deliveries_ahead, progress });
        let reporter = leash.is_some().then_some(reporter);
        let consumer = Consumer::new(connect()?, plan, self.settling)?;
        let publish = || publisher.publish_until(plan, leash, enough);
        let round = while_consuming(cluster, plan, consumer, reporter, publish)?;
        publisher.close().map(|()| round)
    }

    /// Records the rate on queues that exist.
    pub fn timed(
        self,
        cluster: &Cluster,
        node: usize,
        plan: &Plan,
        duration: Duration,
        figures: &mut Figures,
    ) -> Result<()> {
        self.exchange(cluster, || cluster.connect(node), plan, after(duration))?.record(figures);
        Ok(())
    }

    /// Records the rate on new queues, which are declared on the first node.
    pub fn round(self, queues: u64, node: usize) -> impl Fn(&Cluster, Duration, &mut Figures) -> Result<()> {
        move |cluster, duration, figures| {
            let plan = self.plan(queues);
            self.with_queues(cluster.connect(0)?, &plan, || {
                self.timed(cluster, node, &plan, duration, figures)
            })
        }
    }
}

/// `publish` returns how many messages it sent.
pub fn while_consuming(
    cluster: &Cluster,
    plan: &Plan,
    mut consumer: Consumer<'_>,
    progress: Option<mpsc::Sender<u64>>,
    publish: impl FnOnce() -> Result<u64>,
) -> Result<Round> {
    consumer.await_subscriptions()?;
    let round = Round::measure(cluster, || {
        let outcomes = thread::scope(|scope| {
            let consuming = scope.spawn(|| consumer.run(progress));
            let sent = publish().context("while publishing");
            (sent, consuming.join().expect("the consumer does not panic").context("while consuming"))
        });
        let (due, received) = match outcomes {
            // Either may be the cause of the other.
            (Err(first), Err(second)) => return Err(anyhow!("{first:#}; {second:#}")),
            (sent, received) => (plan.deliveries(sent?), received?),
        };
        ensure!(received == due, "{due} deliveries were due, but {received} arrived");
        Ok(received)
    })?;
    consumer.close().map(|()| round)
}

/// Consumes and checks what was published earlier.
pub fn drain(
    cluster: &Cluster,
    node: usize,
    plan: &Plan,
    messages: u64,
    settling: Settling,
) -> Result<Round> {
    let mut consumer = Consumer::new(cluster.connect(node)?, plan, settling)?;
    let round = Round::measure(cluster, || consumer.run(None)).context("while draining")?;
    let (due, received) = (plan.deliveries(messages), round.messages);
    ensure!(received == due, "{due} deliveries were due, but {received} arrived");
    consumer.close().map(|()| round)
}

pub fn throughput(bench: &mut Bench<'_>, traffic: Traffic) -> Result<()> {
    bench.rounds(traffic.round(1, bench.sizes.client_node))
}

pub fn throughput_over_tls(bench: &mut Bench<'_>, traffic: Traffic) -> Result<()> {
    let node = bench.sizes.client_node;
    bench.rounds(|cluster, duration, figures| {
        let plan = traffic.plan(1);
        let exchange = || traffic.exchange(cluster, || cluster.connect_tls(node), &plan, after(duration));
        traffic.with_queues(cluster.connect(0)?, &plan, exchange).map(|round| round.record(figures))
    })
}

pub fn confirm_time(bench: &mut Bench<'_>) -> Result<()> {
    let node = bench.sizes.client_node;
    bench.rounds(|cluster, duration, figures| {
        let plan = ONE_IN_FLIGHT.plan(1);
        let round = || time_confirms(cluster, || cluster.connect(node), &plan, duration, figures);
        ONE_IN_FLIGHT.with_queues(cluster.connect(0)?, &plan, round)
    })
}

/// Each message is published as soon as the one before it is confirmed.
pub fn time_confirms(
    cluster: &Cluster,
    connect: impl Fn() -> Result<Connection>,
    plan: &Plan,
    duration: Duration,
    figures: &mut Figures,
) -> Result<()> {
    let (mut micros, mut published, mut enough) = (Vec::new(), None, after(duration));
    let round = ONE_IN_FLIGHT.exchange(cluster, connect, plan, || {
        let now = Instant::now();
        micros.extend(published.replace(now).map(|published| (now - published).as_secs_f64() * 1e6));
        enough()
    })?;
    round.record(figures);
    for (figure, fraction) in [(Figure::MedianConfirm, 0.5), (Figure::P99Confirm, 0.99)] {
        figures.add(figure, quantile(&mut micros, fraction).context("the round was too short")?);
    }
    Ok(())
}
