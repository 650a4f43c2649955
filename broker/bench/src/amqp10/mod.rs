//! An AMQP 1.0 client with one link on each connection. It checks all that it receives.

mod link;
mod receiver;
mod sender;

use std::thread;

use anyhow::{Context, Result, anyhow, ensure};

use crate::bench::{Bench, Round, after};
use crate::load::traffic::Traffic;

/// How many messages may be unsettled, in either direction.
const IN_FLIGHT: u32 = 1000;

/// The queue is declared, and checked afterwards, over AMQP 0-9-1.
pub fn throughput(bench: &mut Bench<'_>, traffic: Traffic) -> Result<()> {
    let node = bench.sizes.client_node;
    bench.rounds(|cluster, duration, figures| {
        let plan = traffic.plan(1);
        traffic.with_queues(cluster.connect(0)?, &plan, || {
            let attach =
                |role| link::Link::attach(cluster.amqp_address(node)?, &cluster.login, &plan.queues[0], role);
            let (mut sending, mut receiving) = (attach(link::Role::Sender)?, attach(link::Role::Receiver)?);
            let round = Round::measure(cluster, || {
                let outcomes = thread::scope(|scope| {
                    let consuming = scope.spawn(|| receiver::receive(&mut receiving, traffic.body_bytes));
                    let sent = sender::send(&mut sending, traffic.body_bytes, after(duration));
                    (sent.context("while sending"), consuming.join().expect("the receiver does not panic"))
                });
                let (sent, received) = match outcomes {
                    // Either may be the cause of the other.
                    (Err(first), Err(second)) => return Err(anyhow!("{first:#}; {second:#}")),
                    (sent, received) => (sent?, received.context("while receiving")?),
                };
                ensure!(received == sent, "{sent} messages were accepted, but {received} arrived");
                Ok(received)
            })?;
            round.record(figures);
            sending.close().and_then(|()| receiving.close())
        })
    })
}
