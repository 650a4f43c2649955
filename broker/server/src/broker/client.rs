//! One connection's way to the shards. It sends and receives in batches.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use warren_cluster::client::{Event, Request};
use warren_cluster::shard_of;
use warren_core::ids::{ClientId, QueueId};
use warren_core::queue::{Delivery, Op, Refusal, Reply};

use crate::budget::Share;
use crate::runtime::{EventSender, Runtime, ShardWork};

/// Requests that have been flushed are carried out even if this is dropped.
pub struct Client {
    id: ClientId,
    runtime: Arc<Runtime>,
    /// For each shard that has been used, its index and the requests not yet flushed.
    outboxes: Vec<(usize, Vec<Request>)>,
    sender: EventSender,
    events: mpsc::UnboundedReceiver<(Vec<Event>, Share)>,
    /// For the last events, until the caller has dealt with them and asks for more.
    share: Option<Share>,
}

impl Client {
    pub(super) fn new(id: ClientId, runtime: Arc<Runtime>) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self { id, runtime, outboxes: Vec::new(), sender, events, share: None }
    }

    pub fn id(&self) -> ClientId {
        self.id
    }

    pub fn submit(&mut self, request: Request) {
        let shard = shard_of(request.queue, self.runtime.shard_count());
        match self.outboxes.iter_mut().find(|(used, _)| *used == shard) {
            Some((_, requests)) => requests.push(request),
            None => self.outboxes.push((shard, vec![request])),
        }
    }

    pub fn flush(&mut self) {
        for (shard, requests) in self.outboxes.iter_mut().filter(|(_, requests)| !requests.is_empty()) {
            let (events, requests) = (self.sender.clone(), std::mem::take(requests));
            self.runtime.run_on_shard(*shard, ShardWork::Requests { client: self.id, events, requests });
        }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Vec<Event> {
        self.share = None;
        let (events, share) = self.events.recv().await.expect("the client keeps a sender");
        self.share = Some(share);
        events
    }

    /// For a client with nothing else under way. Gives the reply, and what was delivered before it.
    pub(super) async fn ask(&mut self, queue: QueueId, op: Op, patience: Duration) -> (Reply, Vec<Delivery>) {
        self.submit(Request { queue, op, ticket: Some(0) });
        self.flush();
        let answered = async {
            let mut delivered = Vec::new();
            loop {
                for event in self.next().await {
                    match event {
                        Event::Replied { reply, .. } => return (reply, delivered),
                        Event::Delivered { deliveries, .. } => delivered.extend(deliveries),
                        Event::Cancelled { .. } | Event::Activated { .. } => {}
                    }
                }
            }
        };
        tokio::time::timeout(patience, answered)
            .await
            .unwrap_or((Reply::Refused(Refusal::Unavailable), Vec::new()))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        for (shard, _) in &self.outboxes {
            self.runtime.to_shard(*shard, ShardWork::Forget(self.id));
        }
    }
}
