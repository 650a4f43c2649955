//! What stands in for a queue when a connection consumes a stream: a [`Feed`] for each consumer.
//! Settlements and credit go to it, not to the stream.

use std::collections::HashMap;

use tokio::sync::{mpsc, watch};
use tracing::Instrument;
use warren_cluster::client::{Event, Request};
use warren_core::ids::ConsumerId;
use warren_core::queue::Op;

use super::feed::{Allowance, Fed, Feed, Reading};
use super::serial::Serial;
use crate::broker::Broker;

/// A feed ends when its allowance is dropped.
#[derive(Default)]
pub struct Feeds {
    allowances: HashMap<ConsumerId, watch::Sender<Allowance>>,
    /// Made for the first feed. The consumers' windows bound what is in it.
    channel: Option<(mpsc::UnboundedSender<Fed>, mpsc::UnboundedReceiver<Fed>)>,
    unstarted: Vec<(Reading, Feed)>,
}

impl Feeds {
    /// From now on the consumer's requests are diverted.
    pub fn add(&mut self, reading: Reading) {
        let (granter, allowance) = watch::channel(Allowance::at_first(&reading));
        self.allowances.insert(reading.consumer, granter);
        let out = self.channel.get_or_insert_with(mpsc::unbounded_channel).0.clone();
        let feed = Feed::new(&reading, allowance, out);
        self.unstarted.push((reading, feed));
    }

    pub fn start_added(&mut self, broker: &Broker) {
        for (reading, feed) in std::mem::take(&mut self.unstarted) {
            tokio::spawn(feed.run(reading, broker.clone()).in_current_span());
        }
    }

    /// Gives the request back if its queue must hear of it.
    pub fn divert(&mut self, request: Request) -> Option<Request> {
        match request.op {
            Op::Settle { consumer, first, last, .. }
                if let Some(granter) = self.allowances.get(&consumer) =>
            {
                granter.send_modify(|allowance| allowance.settled += last - first + 1);
            }
            Op::Credit { consumer, bytes } if let Some(granter) = self.allowances.get(&consumer) => {
                granter.send_modify(|allowance| allowance.credited_bytes += bytes);
            }
            Op::Prefetch { consumer, prefetch } if let Some(granter) = self.allowances.get(&consumer) => {
                granter.send_modify(|allowance| allowance.prefetch = prefetch);
            }
            Op::Grant { consumer, total, question } if let Some(granter) = self.allowances.get(&consumer) => {
                granter.send_modify(|allowance| {
                    (allowance.granted, allowance.asked) = (total, request.ticket.map(Serial).zip(question));
                });
            }
            Op::Cancel { consumer } | Op::Close { consumer } => {
                self.allowances.remove(&consumer);
                return Some(request);
            }
            _ => return Some(request),
        }
        None
    }

    pub fn observe(&mut self, event: &Event) {
        if let Event::Cancelled { consumer, .. } = event {
            self.allowances.remove(consumer);
        }
    }

    /// Cancel-safe. None when there has never been a feed.
    pub async fn next(&mut self) -> Option<Fed> {
        self.channel.as_mut()?.1.recv().await
    }
}
