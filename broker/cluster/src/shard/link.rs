//! This node's end of its conversation with one queue.
//!
//! The link gathers its clients' operations into numbered batches and keeps each until the queue
//! confirms it, resending in order to whichever node leads. The queue drops repeats, and the link
//! drops repeated notices, so a failover shows only as a pause.

use std::collections::{BTreeSet, VecDeque};

use warren_core::ids::{ClientId, ConsumerId, NodeId, QueueId};
use warren_core::metadata::QueueRecord;
use warren_core::queue::{Batch, CancelReason, Op, QueueKind, Refusal, Reply};
use warren_core::stream::StreamOp;

use super::context::Context;
use crate::client::{Event, Ticket};
use crate::contacts::Changes;
use crate::wire::{Notice, QueueMessage, Response};

/// A batch ends with the operation that takes it past this size.
const BATCH_SIZE: usize = 512 << 10;
const OP_SIZE: usize = 64;
/// How much may be sent and not yet confirmed.
const WINDOW: usize = 8 << 20;
/// A link that holds this much and has made no progress for [`STUCK_TICKS`] refuses further work.
const STUCK_SIZE: usize = 64 << 20;
const STUCK_TICKS: u32 = 100;
/// A node that is stopping waits no longer than this for a queue.
const HOPELESS_TICKS: u32 = 30;
/// Deliveries of this size are acknowledged at once, smaller ones at the next tick.
const PROMPT_ACK_SIZE: usize = 2 << 20;
const FIRST_PATIENCE_TICKS: u32 = 5;
/// A large message takes longer to confirm, and repeating it would only add to that.
const SIZE_PER_TICK: usize = 1 << 20;
const MAX_PATIENCE_TICKS: u32 = 40;

struct Waiter {
    op: u32,
    client: ClientId,
    ticket: Ticket,
    /// What the client hears when the batch is confirmed, unless it has been answered by then.
    reply: Reply,
}

#[derive(Default)]
struct Pending {
    epoch: Option<u64>,
    ops: Vec<Op>,
    size: usize,
    /// By rising `op`.
    waiters: VecDeque<Waiter>,
}

pub(super) struct Link {
    queue: QueueId,
    open: Pending,
    /// Sealed and unconfirmed; the first has the sequence `confirmed + 1`.
    pending: VecDeque<Pending>,
    pending_size: usize,
    confirmed: u64,
    route: Route,
    /// The highest term that a leader has announced.
    term: u64,
    epoch: Option<u64>,
    /// How many notices of this epoch have come, and how many of them the queue has been told of.
    received: u64,
    acknowledged: u64,
    unacknowledged_size: usize,
    ack_due: bool,
    ticks_without_progress: u32,
    subscribed: BTreeSet<ConsumerId>,
}

/// Where batches go, and how many have gone there.
#[derive(Default)]
struct Route {
    node: Option<NodeId>,
    /// The node has shown that it leads. Until then it gets only the oldest batch.
    proven: bool,
    sent: usize,
    sent_size: usize,
    /// How many more ticks to wait for progress before trying again.
    ticks_left: u32,
    /// Attempts since the last progress.
    attempts: u32,
    /// A hint has been followed in this tick: two nodes may be pointing at each other.
    hinted: bool,
}

impl Route {
    fn restart(&mut self, node: Option<NodeId>, proven: bool) {
        (self.node, self.proven, self.sent, self.sent_size) = (node, proven, 0, 0);
        self.renew_patience();
    }

    fn renew_patience(&mut self) {
        self.ticks_left = (FIRST_PATIENCE_TICKS << self.attempts.min(8)).min(MAX_PATIENCE_TICKS);
    }
}

/// The consumer that the operation begins.
fn subscriber(op: &Op) -> Option<ConsumerId> {
    match *op {
        Op::Consume { consumer, .. }
        | Op::ConsumeOnCredit { consumer, .. }
        | Op::Stream(StreamOp::Subscribe { consumer, .. }) => Some(consumer),
        _ => None,
    }
}

impl Link {
    pub fn new(queue: &QueueRecord, leader: Option<NodeId>) -> Self {
        let mut route = Route::default();
        route.restart(leader, leader.is_some());
        // A classic queue can forget a batch that it has delivered from. Only by the batch's epoch does it
        // then know to mark the repeat as redelivered, so an empty batch goes first and asks for that.
        let may_forget = queue.durable && queue.kind == QueueKind::Classic;
        Self {
            queue: queue.id,
            open: Pending::default(),
            pending: may_forget.then(Pending::default).into_iter().collect(),
            pending_size: 0,
            confirmed: 0,
            route,
            term: 0,
            epoch: None,
            received: 0,
            acknowledged: 0,
            unacknowledged_size: 0,
            ack_due: false,
            ticks_without_progress: 0,
            subscribed: BTreeSet::new(),
        }
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// Whether operations are under way, to a queue that still answers.
    pub fn is_waiting(&self) -> bool {
        self.ticks_without_progress < HOPELESS_TICKS && self.pending.iter().any(|batch| !batch.ops.is_empty())
    }

    pub fn request(&mut self, client: ClientId, op: Op, ticket: Option<Ticket>, context: &mut Context) {
        // If a later id were then stored, the retry of a refused one would pass for a repeat, and be lost.
        let is_numbered = matches!(op, Op::Stream(StreamOp::Append { publisher: Some(_), .. }));
        let is_stuck = self.pending_size > STUCK_SIZE && self.ticks_without_progress > STUCK_TICKS;
        if is_stuck && !op.winds_down() && !is_numbered {
            let refuse = |ticket| Event::Replied { ticket, reply: Reply::Refused(Refusal::Unavailable) };
            return ticket.into_iter().for_each(|ticket| context.tell(client, refuse(ticket)));
        }
        self.subscribed.extend(subscriber(&op));
        if let Op::Cancel { consumer } | Op::Close { consumer } = op {
            self.subscribed.remove(&consumer);
        }
        if let Some(ticket) = ticket {
            // A reply can only go missing in a restart of a classic queue, which also ends its consumers.
            let is_implied = op.winds_down()
                || matches!(
                    op,
                    Op::Publish(_) | Op::Stream(StreamOp::Append { .. } | StreamOp::StoreOffset { .. })
                );
            let reply = if is_implied { Reply::Done } else { Reply::Refused(Refusal::Unavailable) };
            self.open.waiters.push_back(Waiter { op: self.open.ops.len() as u32, client, ticket, reply });
        }
        self.open.size += OP_SIZE + op.payload_size();
        self.open.ops.push(op);
        if self.open.size >= BATCH_SIZE {
            self.seal();
        }
    }

    fn seal(&mut self) {
        self.pending_size += self.open.size;
        self.pending.push_back(Pending { epoch: self.epoch, ..std::mem::take(&mut self.open) });
    }

    pub fn flush(&mut self, context: &mut Context) {
        let must_ack =
            self.ack_due && self.route.sent == self.pending.len() && self.acknowledged < self.received;
        if !self.open.ops.is_empty() || must_ack {
            self.seal();
        }
        if self.pending.is_empty() {
            return;
        }
        let Some(node) = self.route.node.or_else(|| self.choose(context)) else { return };
        let awaits_epoch = self.epoch.is_none() && self.pending[0].ops.is_empty();
        let route = &mut self.route;
        // A due acknowledgement may exceed the window: the confirm that would open it may be waiting for that.
        while let Some(pending) = self.pending.get(route.sent)
            && (route.sent == 0
                || route.proven && !awaits_epoch && (route.sent_size < WINDOW || self.ack_due))
        {
            let batch = Batch {
                origin: context.me,
                sequence: self.confirmed + 1 + route.sent as u64,
                oldest: route.sent == 0,
                epoch: pending.epoch,
                received: self.received,
                ops: pending.ops.clone(),
            };
            context.send(node, self.queue, QueueMessage::Batch(batch));
            (route.sent, route.sent_size) = (route.sent + 1, route.sent_size + pending.size);
            route.ticks_left += (pending.size / SIZE_PER_TICK) as u32;
            if pending.epoch == self.epoch {
                (self.acknowledged, self.unacknowledged_size, self.ack_due) = (self.received, 0, false);
            }
        }
    }

    /// Picks the next of the queue's nodes to try.
    fn choose(&mut self, context: &Context) -> Option<NodeId> {
        let placement = &context.view.metadata.queue_by_id(self.queue)?.placement;
        let nodes: Vec<NodeId> =
            placement.nodes().filter(|&node| context.contacts.is_reachable(node)).collect();
        let node = nodes.get((self.route.attempts as usize).checked_rem(nodes.len())?).copied();
        self.route.restart(node, false);
        node
    }

    pub fn follow(&mut self, leader: NodeId, term: u64, epoch: u64, context: &mut Context) {
        if self.epoch.is_some_and(|known| known < epoch) {
            self.enter_epoch(epoch, context);
        }
        if term > self.term {
            self.term = term;
            self.route.attempts = 0;
            self.route.restart(Some(leader), true);
        }
    }

    pub fn refused(&mut self, node: NodeId, hint: Option<NodeId>, context: &Context) {
        let route = &mut self.route;
        if route.node != Some(node) {
            return;
        }
        match hint.filter(|&hint| hint != node && context.contacts.is_reachable(hint)) {
            Some(hint) if !std::mem::replace(&mut route.hinted, true) => route.restart(Some(hint), false),
            // An election is under way, and its winner will say so. Asking around is the fallback.
            _ => (route.proven, route.ticks_left) = (false, route.ticks_left.min(2)),
        }
    }

    pub fn contacts_changed(&mut self, changes: &Changes) {
        if self.route.node.is_some_and(|node| changes.lost.contains(&node) || changes.found.contains(&node)) {
            self.route.restart(None, false);
        }
        // A classic queue that restarted may not remember this node, so it is for the link to ask.
        if !changes.found.is_empty() && !self.subscribed.is_empty() && self.pending.is_empty() {
            self.seal();
        }
    }

    /// Returns whether the link has more to do.
    pub fn tick(&mut self) -> bool {
        self.ack_due = self.acknowledged < self.received;
        self.route.hinted = false;
        if self.pending.is_empty() {
            return self.ack_due;
        }
        self.ticks_without_progress = self.ticks_without_progress.saturating_add(1);
        let route = &mut self.route;
        route.ticks_left = route.ticks_left.saturating_sub(1);
        if route.ticks_left == 0 {
            route.attempts = route.attempts.wrapping_add(1);
            route.restart(route.node.filter(|_| route.proven), false);
        }
        true
    }

    pub fn receive(&mut self, from: NodeId, response: Response, context: &mut Context) {
        if response.boot != context.me.boot || Some(response.epoch) < self.epoch {
            return;
        }
        if self.epoch != Some(response.epoch) {
            self.enter_epoch(response.epoch, context);
        }
        match self.route.node {
            Some(node) if node == from => self.route.proven = true,
            _ if !self.route.proven => self.route.restart(Some(from), true),
            _ => {}
        }
        // After a gap, wait for the leader to resend.
        let Some(repeated) = self.received.checked_sub(response.first) else { return };
        // A leader that repeats itself has missed an acknowledgement.
        self.acknowledged = self.acknowledged.min(response.first);
        for notice in response.notices.into_iter().skip(repeated as usize) {
            self.received += 1;
            self.take_notice(notice, context);
        }
        self.ack_due |= self.unacknowledged_size >= PROMPT_ACK_SIZE;
        while Some(self.confirmed) < response.confirmed
            && let Some(batch) = self.pending.pop_front()
        {
            self.confirmed += 1;
            self.pending_size -= batch.size;
            self.ticks_without_progress = 0;
            let route = &mut self.route;
            (route.sent, route.sent_size) =
                (route.sent.saturating_sub(1), route.sent_size.saturating_sub(batch.size));
            route.attempts = 0;
            route.renew_patience();
            for Waiter { client, ticket, reply, .. } in batch.waiters {
                context.tell(client, Event::Replied { ticket, reply });
            }
        }
    }

    fn take_notice(&mut self, notice: Notice, context: &mut Context) {
        match notice {
            Notice::Reply { batch, op, reply } => {
                self.take_reply(batch, op, reply, context).unwrap_or_default()
            }
            Notice::Delivered { deliveries, .. } if deliveries.is_empty() => {}
            Notice::Delivered { consumer, deliveries } => {
                self.unacknowledged_size +=
                    deliveries.iter().map(|it| it.message.as_bytes().len()).sum::<usize>();
                context.tell(consumer.client, Event::Delivered { consumer, deliveries });
            }
            Notice::Activated { consumer, active } => {
                context.tell(consumer.client, Event::Activated { consumer, active })
            }
            Notice::Cancelled { consumer, reason } => {
                self.subscribed.remove(&consumer);
                context.tell(consumer.client, Event::Cancelled { consumer, reason });
            }
        }
    }

    fn take_reply(&mut self, sequence: u64, op: u32, reply: Reply, context: &mut Context) -> Option<()> {
        let batch = self.pending.get_mut(sequence.checked_sub(self.confirmed + 1)? as usize)?;
        let position = batch.waiters.binary_search_by_key(&op, |waiter| waiter.op).ok()?;
        match (&batch.ops[op as usize], &mut batch.waiters[position].reply, reply) {
            // A classic queue that restarted may judge a pack again, and differently.
            (Op::Publish(_), Reply::Rejected(known), Reply::Rejected(more)) => {
                known.extend(more);
                known.sort_unstable();
                known.dedup();
            }
            // These answers must not be undone by a crash.
            (Op::Publish(_) | Op::Purge | Op::Seal { .. } | Op::Restore(_), kept, reply) => *kept = reply,
            (op, _, reply) => {
                if let (Some(consumer), Reply::Refused(_)) = (subscriber(op), &reply) {
                    self.subscribed.remove(&consumer);
                }
                let Waiter { client, ticket, .. } = batch.waiters.remove(position)?;
                context.tell(client, Event::Replied { ticket, reply });
            }
        }
        Some(())
    }

    /// The first response, or one from a classic queue that has restarted. That has ended every
    /// consumer, and takes only the publishes of the batches made before.
    fn enter_epoch(&mut self, epoch: u64, context: &mut Context) {
        if !self.open.ops.is_empty() {
            self.seal();
        }
        (self.received, self.acknowledged) = (0, 0);
        if self.epoch.replace(epoch).is_none() {
            return self.pending.iter_mut().for_each(|batch| batch.epoch = Some(epoch));
        }
        for batch in &mut self.pending {
            for waiter in batch
                .waiters
                .iter_mut()
                .filter(|it| matches!(it.reply, Reply::Removed(_) | Reply::Restored(_)))
            {
                waiter.reply = Reply::Refused(Refusal::Unavailable);
            }
        }
        for consumer in self.cancel_all(CancelReason::Disconnected, context) {
            // In case its subscription, sent before the epoch was known, applies after the restart.
            self.request(consumer.client, Op::Close { consumer }, None, context);
        }
    }

    fn cancel_all(&mut self, reason: CancelReason, context: &mut Context) -> BTreeSet<ConsumerId> {
        for &consumer in &self.subscribed {
            context.tell(consumer.client, Event::Cancelled { consumer, reason });
        }
        std::mem::take(&mut self.subscribed)
    }

    /// The queue is deleted, or out of this node's reach for good.
    pub fn close(mut self, refusal: Refusal, context: &mut Context) {
        self.seal();
        for Pending { ops, waiters, .. } in std::mem::take(&mut self.pending) {
            for Waiter { op, client, ticket, reply } in waiters {
                if let Some(consumer) = subscriber(&ops[op as usize]) {
                    self.subscribed.remove(&consumer);
                }
                let stands = matches!(reply, Reply::Removed(_)) && refusal == Refusal::Gone;
                context.tell(
                    client,
                    Event::Replied { ticket, reply: if stands { reply } else { Reply::Refused(refusal) } },
                );
            }
        }
        // A removed node closes its connections instead: a client takes a cancel as final, and would not return.
        if refusal == Refusal::Gone {
            self.cancel_all(CancelReason::QueueDeleted, context);
        }
    }
}
