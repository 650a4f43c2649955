//! What a connection asks of queues during one batch: a pack per queue, and settlements as ranges.

use std::ops::Range;

use foldhash::HashMap;
use warren_cluster::client::{Request, Ticket};
use warren_core::ids::{ConsumerId, QueueId};
use warren_core::message::{Pack, PackBuilder, Parts};
use warren_core::queue::{Op, Outcome};

use super::limits;
use super::serial::{Serial, Serials};

/// What a request costs beyond its messages, so that tiny packs also count toward back-pressure.
const PACK_OVERHEAD: usize = 256;

const SCATTERED_QUEUES: usize = 16;

/// From this size on, the queues that get a message share one pack instead of each getting a copy.
const SHARED_SIZE: usize = 16 * 1024;

fn is_shared(message: &Parts<'_>, queues: &[QueueId]) -> bool {
    queues.len() > 1 && message.size() >= SHARED_SIZE
}

/// About how much memory it takes to send a message to these queues.
pub fn publish_cost(message: &Parts<'_>, queues: &[QueueId]) -> usize {
    let Parts { hidden_keys, exchange, routing_key, properties, body, .. } = message;
    let size: usize =
        [hidden_keys, exchange, routing_key, properties, body].iter().map(|part| part.len()).sum();
    let per_queue = if is_shared(message, queues) { PACK_OVERHEAD } else { size + 32 };
    size + PACK_OVERHEAD + per_queue * queues.len().saturating_sub(1)
}

/// Neighbours in a pack whose fate one channel or link waits for.
pub struct Run {
    pub watcher: Serial,
    pub first_sequence: u64,
    pub positions: Range<u32>,
}

impl Run {
    /// Each message's sequence number, and its position in the pack.
    pub fn messages(&self) -> impl Iterator<Item = (u64, u32)> {
        (self.first_sequence..).zip(self.positions.clone())
    }
}

/// A pack that its queue has not answered yet.
pub struct Sent {
    pub queue: QueueId,
    pub pack: Pack,
    pub runs: Vec<Run>,
}

/// The operation on a queue that can still grow. Anything that cannot join it ends it, which keeps order.
#[derive(Default)]
enum Open {
    #[default]
    Nothing,
    Pack {
        builder: PackBuilder,
        count: u32,
        runs: Vec<Run>,
    },
    Settle {
        consumer: ConsumerId,
        first: u64,
        last: u64,
        outcome: Outcome,
    },
}

#[derive(Default)]
pub struct Outbox {
    lanes: Vec<(QueueId, Open)>,
    lane_of: HashMap<QueueId, usize>,
    latest_lane: usize,
    /// How many queues the last batch that published anything had operations for.
    spread: usize,
    requests: Vec<Request>,
    sent: HashMap<Ticket, Sent>,
    /// The size of each unanswered [`Op::Annotate`].
    annotating: HashMap<Ticket, usize>,
    unanswered_bytes: usize,
    tickets: Serials,
}

impl Outbox {
    /// `watcher` is the channel or link that wants to hear of the message, and its sequence number there.
    pub fn publish(&mut self, queues: &[QueueId], message: &Parts<'_>, watcher: Option<(Serial, u64)>) {
        if !is_shared(message, queues) {
            return queues.iter().for_each(|&queue| self.append(queue, message, watcher));
        }
        let mut builder = PackBuilder::default();
        builder.push(message);
        let pack = builder.finish();
        for &queue in queues {
            let lane = self.lane(queue);
            self.finish(lane);
            let run =
                watcher.map(|(watcher, first_sequence)| Run { watcher, first_sequence, positions: 0..1 });
            self.unanswered_bytes += pack.size();
            self.send_pack(queue, pack.clone(), run.into_iter().collect());
        }
    }

    fn append(&mut self, queue: QueueId, message: &Parts<'_>, watcher: Option<(Serial, u64)>) {
        let lane = self.lane(queue);
        if !matches!(self.lanes[lane].1, Open::Pack { .. }) {
            self.finish(lane);
            self.lanes[lane].1 = Open::Pack { builder: PackBuilder::default(), count: 0, runs: Vec::new() };
        }
        let Open::Pack { builder, count, runs } = &mut self.lanes[lane].1 else { return };
        let size_before = builder.size();
        builder.push(message);
        self.unanswered_bytes += builder.size() - size_before;
        if let Some((watcher, sequence)) = watcher {
            match runs.last_mut() {
                Some(run)
                    if run.watcher == watcher
                        && run.positions.end == *count
                        && run.first_sequence + run.positions.len() as u64 == sequence =>
                {
                    run.positions.end += 1;
                }
                _ => runs.push(Run { watcher, first_sequence: sequence, positions: *count..*count + 1 }),
            }
        }
        *count += 1;
        if builder.size() >= PackBuilder::TARGET_SIZE {
            self.finish(lane);
        }
    }

    pub fn settle(
        &mut self,
        queue: QueueId,
        consumer: ConsumerId,
        (first, last): (u64, u64),
        outcome: Outcome,
    ) {
        let lane = self.lane(queue);
        match &mut self.lanes[lane].1 {
            Open::Settle { consumer: open, last: end, outcome: same, .. }
                if *open == consumer && *same == outcome && *end + 1 == first =>
            {
                *end = last;
            }
            _ => {
                self.finish(lane);
                self.lanes[lane].1 = Open::Settle { consumer, first, last, outcome };
            }
        }
    }

    pub fn submit(&mut self, queue: QueueId, op: Op, ticket: Option<Ticket>) {
        if let Some(&lane) = self.lane_of.get(&queue) {
            self.finish(lane);
        }
        if let (Op::Annotate { annotations, .. }, Some(ticket)) = (&op, ticket) {
            self.unanswered_bytes += annotations.size();
            self.annotating.insert(ticket, annotations.size());
        }
        self.requests.push(Request { queue, op, ticket });
    }

    /// Ends the batch.
    pub fn drain(&mut self) -> std::vec::Drain<'_, Request> {
        if !self.lanes.is_empty() {
            if self.lanes.iter().any(|(_, open)| matches!(open, Open::Pack { .. })) {
                self.spread = self.lanes.len();
            }
            (0..self.lanes.len()).for_each(|lane| self.finish(lane));
            self.lanes.clear();
            self.lane_of.clear();
        }
        self.requests.drain(..)
    }

    pub fn take_sent(&mut self, ticket: Ticket) -> Option<Sent> {
        self.unanswered_bytes -= self.annotating.remove(&ticket).unwrap_or(0);
        let sent = self.sent.remove(&ticket)?;
        self.unanswered_bytes -= sent.pack.size() + PACK_OVERHEAD;
        Some(sent)
    }

    /// Each queue's part of a batch has a fixed cost, so a publisher to many is better read in larger batches.
    pub fn is_scattered(&self) -> bool {
        self.spread >= SCATTERED_QUEUES
    }

    pub fn unanswered_bytes(&self) -> usize {
        self.unanswered_bytes
    }

    /// Whether messages that have been read must wait too. To stop reading is not enough when each is copied to
    /// thousands of queues.
    pub fn is_far_behind(&self) -> bool {
        self.unanswered_bytes >= 2 * limits::UNANSWERED_BYTES
    }

    pub fn shrink(&mut self) {
        self.lanes.shrink_to_fit();
        self.lane_of.shrink_to_fit();
        self.requests.shrink_to_fit();
        self.sent.shrink_to_fit();
    }

    fn lane(&mut self, queue: QueueId) -> usize {
        if self.lanes.get(self.latest_lane).is_none_or(|(latest, _)| *latest != queue) {
            self.latest_lane = *self.lane_of.entry(queue).or_insert_with(|| {
                self.lanes.push((queue, Open::Nothing));
                self.lanes.len() - 1
            });
        }
        self.latest_lane
    }

    fn finish(&mut self, lane: usize) {
        let queue = self.lanes[lane].0;
        match std::mem::take(&mut self.lanes[lane].1) {
            Open::Nothing => {}
            Open::Settle { consumer, first, last, outcome } => {
                self.requests.push(Request {
                    queue,
                    op: Op::Settle { consumer, first, last, outcome },
                    ticket: None,
                });
            }
            Open::Pack { builder, runs, .. } => self.send_pack(queue, builder.finish(), runs),
        }
    }

    fn send_pack(&mut self, queue: QueueId, pack: Pack, runs: Vec<Run>) {
        let ticket = self.tickets.next(0).0;
        self.unanswered_bytes += PACK_OVERHEAD;
        self.sent.insert(ticket, Sent { queue, pack: pack.clone(), runs });
        self.requests.push(Request { queue, op: Op::Publish(pack), ticket: Some(ticket) });
    }
}
