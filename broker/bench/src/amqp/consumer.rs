use std::sync::mpsc::Sender;

use anyhow::{Context, Result, bail};
use warren_protocol::amqp091::Method;
use warren_protocol::amqp091::method::{BasicAck, BasicConsume, BasicNack, BasicQos, BasicQosOk};

use super::checker::Checker;
use super::connection::CHANNEL;
use super::{Connection, Plan};

/// How often a consumer tells a [`super::Leash`] its count. No leash may be shorter.
const REPORT_EVERY: u64 = 1024;

/// With a prefetch, the consumer settles a tenth of it at a time, with `multiple`.
#[derive(Clone, Copy)]
pub enum Settling {
    Automatic,
    Ack { prefetch: u16 },
    Requeue { prefetch: u16 },
}

pub struct Consumer<'a> {
    connection: Connection,
    checker: Checker<'a>,
    settling: Settling,
}

impl Settling {
    fn prefetch(self) -> u16 {
        match self {
            Self::Automatic => 0,
            Self::Ack { prefetch } | Self::Requeue { prefetch } => prefetch,
        }
    }
}

impl<'a> Consumer<'a> {
    /// Its subscriptions to the plan's queues leave with the next call.
    pub fn new(mut connection: Connection, plan: &'a Plan, settling: Settling) -> Result<Self> {
        set_prefetch(&mut connection, settling)?;
        let no_ack = matches!(settling, Settling::Automatic);
        for (index, queue) in plan.queues.iter().enumerate() {
            let tag = index.to_string();
            let (queue, consumer_tag) = (queue.as_bytes(), tag.as_bytes());
            BasicConsume { queue, consumer_tag, no_ack, no_wait: true, ..Default::default() }
                .encode(CHANNEL, &mut connection.socket.output);
        }
        Ok(Self { connection, checker: Checker::new(plan), settling })
    }

    /// Only for empty queues. A channel answers in order, so any call will do.
    pub fn await_subscriptions(&mut self) -> Result<()> {
        set_prefetch(&mut self.connection, self.settling)
    }

    /// Consumes and checks up to the last message, and returns the number of deliveries.
    pub fn run(&mut self, progress: Option<Sender<u64>>) -> Result<u64> {
        let settle_every = (self.settling.prefetch() / 10).max(1);
        let (mut body, mut unsettled) = (Vec::new(), 0);
        loop {
            let (delivery_tag, queue) = match self.connection.method()? {
                Method::BasicDeliver(delivery) => (delivery.delivery_tag, queue_index(delivery.consumer_tag)),
                other => bail!("the consumer got {}", other.name()),
            };
            self.connection.content(&mut body)?;
            let done =
                self.checker.accept(queue.context("a delivery has an unknown consumer tag")?, &body)?;
            unsettled += 1;
            if done || unsettled == settle_every {
                self.settle(delivery_tag);
                unsettled = 0;
            }
            let received = self.checker.received;
            if let Some(progress) = progress.as_ref().filter(|_| received.is_multiple_of(REPORT_EVERY)) {
                // A publisher that has finished no longer listens.
                _ = progress.send(received);
            }
            if done {
                self.connection.socket.flush()?;
                return Ok(received);
            }
        }
    }

    /// Fails if the broker delivers anything more.
    pub fn close(self) -> Result<()> {
        self.connection.close()
    }

    fn settle(&mut self, delivery_tag: u64) {
        let out = &mut self.connection.socket.output;
        match self.settling {
            Settling::Automatic => {}
            Settling::Ack { .. } => BasicAck { delivery_tag, multiple: true }.encode(CHANNEL, out),
            Settling::Requeue { .. } => {
                BasicNack { delivery_tag, multiple: true, requeue: true }.encode(CHANNEL, out)
            }
        }
    }
}

fn set_prefetch(connection: &mut Connection, settling: Settling) -> Result<()> {
    let qos = BasicQos { prefetch_count: settling.prefetch(), ..Default::default() };
    connection.call(Method::BasicQos(qos), BasicQosOk::ID).map(drop)
}

fn queue_index(consumer_tag: &[u8]) -> Option<usize> {
    consumer_tag
        .iter()
        .try_fold(0, |index, digit| Some(index * 10 + char::from(*digit).to_digit(10)? as usize))
}
