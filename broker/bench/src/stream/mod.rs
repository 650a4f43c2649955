//! The stream scenarios. Each round has a stream of its own.

mod connection;
mod load;
pub mod volume;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::connection::Connection;
use crate::amqp::{PERSISTENT, Plan, Publisher, unique_name};
use crate::bench::{Bench, Round, after};
use crate::cluster::Cluster;

const BODY_BYTES: usize = 100;
const UNCONFIRMED: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Timed {
    AmqpWrite,
    Write,
    Replay,
}

pub fn run(bench: &mut Bench<'_>, timed: Timed) -> Result<()> {
    let node = bench.sizes.client_node;
    bench.rounds(|cluster, duration, figures| {
        round(cluster, node, timed, duration).map(|round| round.record(figures))
    })
}

/// Writes and then replays, which checks what was written. One of the two is timed.
fn round(cluster: &Cluster, node: usize, timed: Timed, duration: Duration) -> Result<Round> {
    with_stream(cluster, node, |stream, writer, reader| {
        let end = Instant::now() + duration;
        let written = Round::measure(cluster, || match timed {
            Timed::AmqpWrite => {
                let plan = Plan::direct(vec![stream.to_owned()], BODY_BYTES, &PERSISTENT);
                let mut publisher = Publisher::new(cluster.connect(node)?, Some(UNCONFIRMED))?;
                let sent = publisher.publish_until(&plan, None, after(duration))?;
                publisher.close().map(|()| sent)
            }
            Timed::Write | Timed::Replay => load::write(writer, stream, |_| Instant::now() >= end),
        });
        let written = written.context("while publishing")?;

        let mut replay = || load::replay(reader, stream, written.messages, |_| ());
        replay().context("while replaying")?;
        if timed != Timed::Replay {
            return Ok(written);
        }
        let end = Instant::now() + duration;
        Round::measure(cluster, || {
            let mut messages = 0;
            while Instant::now() < end {
                replay().context("while replaying")?;
                messages += written.messages;
            }
            Ok(messages)
        })
    })
}

/// Gives `work` a new stream's name, a connection to its leader, and one to `reading_node`.
fn with_stream<T>(
    cluster: &Cluster,
    reading_node: usize,
    work: impl FnOnce(&str, &mut Connection, &mut Connection) -> Result<T>,
) -> Result<T> {
    let open = |node| Connection::open(cluster.stream_address(node)?, &cluster.login);
    let (stream, mut owner) = (unique_name(), open(0)?);
    owner.create(&stream)?;
    let outcome = (|| work(&stream, &mut open(0)?, &mut open(reading_node)?))();
    let deleted = owner.delete(&stream);
    outcome.and_then(|outcome| deleted.map(|()| outcome))
}
