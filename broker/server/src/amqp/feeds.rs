//! What stands in for a queue when a connection consumes a stream: for each consumer, a task that reads the log and
//! delivers within the prefetch limit and the consumer's window. Settlements and credit go to it, not to the stream.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tracing::Instrument;
use warren_cluster::client::{Event, Request};
use warren_core::conversion::from_chunk;
use warren_core::ids::ConsumerId;
use warren_core::message::Message;
use warren_core::queue::{
    CONSUMER_WINDOW, CancelReason, Delivery, History, MAX_UNSETTLED, Op, Refusal, Reply, delivery_cost,
};

use super::consume_stream::{Position, Reading};
use super::serial::Serial;
use crate::broker::Broker;
use crate::broker::streams::UNCOMPRESSED_BATCH_BYTES;
use crate::broker::streams::{ReadError, Start};
use crate::budget::Share;

const CHUNKS_PER_READ: usize = 256;
/// How long a feed converts and decompresses before it delivers, and lets other tasks run.
const TURN: Duration = Duration::from_millis(1);

pub enum Fed {
    Started(Serial, Reply),
    /// With the memory of its deliveries.
    Event(Event, Option<Share>),
}

/// What the connection has granted a feed since it began.
#[derive(Clone, Copy)]
struct Allowance {
    prefetch: u32,
    settled: u64,
    credited_bytes: u64,
}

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
        let (granter, allowance) =
            watch::channel(Allowance { prefetch: reading.prefetch, settled: 0, credited_bytes: 0 });
        self.allowances.insert(reading.consumer, granter);
        let out = self.channel.get_or_insert_with(mpsc::unbounded_channel).0.clone();
        let feed =
            Feed { consumer: reading.consumer, allowance, out, pending: Vec::new(), count: 0, cost: 0 };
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

struct Feed {
    consumer: ConsumerId,
    allowance: watch::Receiver<Allowance>,
    out: mpsc::UnboundedSender<Fed>,
    pending: Vec<Delivery>,
    /// Of all deliveries so far, the pending ones included.
    count: u64,
    cost: u64,
}

impl Feed {
    async fn run(mut self, reading: Reading, broker: Broker) {
        let mut allowance = self.allowance.clone();
        tokio::select! {
            biased;
            () = async { while allowance.changed().await.is_ok() {} } => {}
            () = self.serve(reading, &broker) => {}
        }
    }

    async fn serve(&mut self, reading: Reading, broker: &Broker) {
        let start = match reading.position {
            Position::At(start) => start,
            Position::Age(age) => Start::Time(crate::system::now().saturating_sub(age)),
        };
        let (ticket, resolved) = (reading.ticket, broker.resolve_start(reading.queue.id, start).await);
        let reply = match resolved {
            Ok(_) => Reply::Done,
            Err(ReadError::Gone) => Reply::Refused(Refusal::Gone),
            Err(ReadError::Unavailable) => Reply::Refused(Refusal::Unavailable),
        };
        _ = self.out.send(Fed::Started(ticket, reply));
        let Ok(offset) = resolved else { return };
        let reason = match self.deliver_from(offset, reading, broker).await {
            ReadError::Gone => CancelReason::QueueDeleted,
            ReadError::Unavailable => CancelReason::Disconnected,
        };
        _ = self.out.send(Fed::Event(Event::Cancelled { consumer: self.consumer, reason }, None));
    }

    async fn deliver_from(&mut self, offset: u64, reading: Reading, broker: &Broker) -> ReadError {
        let batch_limit = UNCOMPRESSED_BATCH_BYTES;
        let mut reader = broker.read_stream(reading.queue.id, offset, reading.filter);
        let outgoing = &broker.runtime().memory.outgoing;
        loop {
            self.wait_for_room().await;
            let chunks = match reader.next(CHUNKS_PER_READ).await {
                Ok(chunks) => chunks,
                Err(error) => return error,
            };
            let mut turn_began = Instant::now();
            let size = chunks.iter().map(|chunk| chunk.as_bytes().len()).sum();
            let mut share = Some(outgoing.overdraw(size).await);
            for chunk in chunks {
                for message in from_chunk(&chunk, offset, &reading.queue.name, batch_limit) {
                    // Not after the message: a stalled consumer would then pin a large chunk that it is done with.
                    if !self.has_room() || (!self.pending.is_empty() && turn_began.elapsed() >= TURN) {
                        self.flush(share.take());
                        self.wait_for_room().await;
                        turn_began = Instant::now();
                    }
                    self.push(message);
                }
            }
            self.flush(share);
        }
    }

    fn push(&mut self, message: Message) {
        self.count += 1;
        self.cost += delivery_cost(message.as_bytes().len());
        self.pending.push(Delivery { number: self.count, history: History::default(), message });
    }

    fn flush(&mut self, share: Option<Share>) {
        if !self.pending.is_empty() {
            let deliveries = std::mem::take(&mut self.pending);
            _ = self.out.send(Fed::Event(Event::Delivered { consumer: self.consumer, deliveries }, share));
        }
    }

    fn has_room(&mut self) -> bool {
        let Allowance { prefetch, settled, credited_bytes } = *self.allowance.borrow_and_update();
        let prefetch = if prefetch == 0 { MAX_UNSETTLED } else { prefetch };
        self.count < settled + u64::from(prefetch) && self.cost < credited_bytes + CONSUMER_WINDOW
    }

    async fn wait_for_room(&mut self) {
        if self.has_room() {
            return tokio::task::yield_now().await;
        }
        while !self.has_room() {
            if self.allowance.changed().await.is_err() {
                // `run` is about to drop this future.
                std::future::pending::<()>().await;
            }
        }
    }
}
