//! A leader's end of its conversation with one node: what it has accepted, and what it has sent.
//! None of this is replicated. A new leader starts from the node's outbox in the queue's state.

use std::collections::VecDeque;

use warren_core::ids::{Incarnation, QueueId};
use warren_core::queue::{Batch, Delivery, Origin, Output, Queue};
use warren_storage::Result;
use warren_storage::store::Store;

use super::context::Context;
use crate::journal::Mark;
use crate::wire::{Notice, QueueMessage, Response};

/// A response ends with the notice that takes it past this size.
const RESPONSE_SIZE: usize = 1 << 20;
/// How much may be sent to a node and not yet acknowledged.
const WINDOW: usize = 16 << 20;
const FIRST_PATIENCE_TICKS: u32 = 10;
const MAX_PATIENCE_TICKS: u32 = 50;

#[derive(Default)]
pub(super) struct Session {
    pub boot: u64,
    /// The last batch that this leader has put in the log.
    accepted: u64,
    /// A classic queue's batches that are applied but not on disk, with the writes that carry them.
    unsynced: VecDeque<(Mark, u64)>,
    /// The number of the next output to send.
    next: u64,
    /// The confirmation that the node was last sent.
    told: Option<u64>,
    /// The end and size of each response that is not acknowledged.
    in_transit: VecDeque<(u64, usize)>,
    in_transit_size: usize,
    acknowledged: u64,
    ticks_unacknowledged: u32,
    resends: u32,
}

impl Session {
    pub fn new(boot: u64) -> Self {
        Self { boot, ..Self::default() }
    }

    /// Whether the batch belongs in the log. If it is a repeat, the node has missed something.
    pub fn admits(&mut self, batch: &Batch, origin: Option<&Origin>) -> bool {
        let is_next = batch.follows(self.accepted.max(origin.map_or(0, |origin| origin.applied)));
        if !is_next && batch.oldest {
            self.rewind();
        }
        is_next
    }

    pub fn accept(&mut self, sequence: u64, unsynced: Option<Mark>) {
        self.accepted = sequence;
        self.unsynced.extend(unsynced.map(|mark| (mark, sequence)));
    }

    pub fn rewind(&mut self) {
        (self.next, self.told, self.in_transit_size, self.ticks_unacknowledged) = (0, None, 0, 0);
        self.in_transit.clear();
    }

    /// Resends what stays unacknowledged for too long.
    pub fn tick(&mut self, origin: &Origin) {
        if origin.outbox.is_empty() || origin.acknowledged != self.acknowledged {
            (self.acknowledged, self.ticks_unacknowledged, self.resends) = (origin.acknowledged, 0, 0);
            return;
        }
        self.ticks_unacknowledged += 1;
        if self.ticks_unacknowledged >= (FIRST_PATIENCE_TICKS << self.resends.min(8)).min(MAX_PATIENCE_TICKS)
        {
            self.resends += 1;
            self.rewind();
        }
    }

    /// Sends the node its new outputs and, if `may_confirm`, how far its batches are safe.
    pub fn respond(
        &mut self,
        (id, queue, store): (QueueId, &Queue, &mut Store),
        (who, origin): (Incarnation, &Origin),
        may_confirm: bool,
        context: &mut Context,
    ) -> Result<()> {
        while self.unsynced.pop_front_if(|(mark, _)| context.journal.is_synced(*mark)).is_some() {}
        while let Some((_, size)) = self.in_transit.pop_front_if(|(end, _)| *end <= origin.acknowledged) {
            self.in_transit_size -= size;
        }
        let safe = self.unsynced.front().map_or(origin.applied, |&(_, sequence)| sequence - 1);
        self.next = self.next.max(origin.acknowledged);
        loop {
            let (first, mut size, mut notices) = (self.next, 0, Vec::new());
            while self.next < origin.end() && size < RESPONSE_SIZE && self.in_transit_size + size < WINDOW {
                let output = &origin.outbox[(self.next - origin.acknowledged) as usize];
                let more = delivered_size(output, who, queue);
                if more > 0 && !context.pacer.admits(id, more) {
                    break;
                }
                notices.push(notice(output, who, queue, store)?);
                size += more;
                self.next += 1;
            }
            // A batch is confirmed only behind its replies, one of which may be a refusal.
            let mut unsent = origin.outbox.range((self.next - origin.acknowledged) as usize..);
            let unanswered =
                unsent.find_map(|it| if let Output::Reply { batch, .. } = it { Some(*batch) } else { None });
            let answered = unanswered.map_or(safe, |batch| safe.min(batch - 1));
            // Even a node that can be confirmed nothing must hear who leads, and in which epoch, or its
            // consumers could not drain the queue.
            let confirmed = Some(if may_confirm { answered } else { 0 }).filter(|&it| self.told < Some(it));
            if notices.is_empty() && confirmed.is_none() {
                return Ok(());
            }
            self.told = confirmed.or(self.told);
            if size > 0 {
                self.in_transit.push_back((self.next, size));
                self.in_transit_size += size;
            }
            let response = Response { boot: who.boot, epoch: queue.epoch(), first, notices, confirmed };
            context.send(who.node, id, QueueMessage::Response(response));
        }
    }
}

fn delivered_size(output: &Output, to: Incarnation, queue: &Queue) -> usize {
    let Output::Deliver { consumer, first, end } = *output else { return 0 };
    queue.unsettled(to.node, consumer, first..end).map(|it| it.item.facts.stored_size as usize).sum()
}

fn notice(output: &Output, to: Incarnation, queue: &Queue, store: &mut Store) -> Result<Notice> {
    Ok(match *output {
        Output::Reply { batch, op, ref reply } => Notice::Reply { batch, op, reply: reply.clone() },
        Output::Cancelled { consumer, reason } => Notice::Cancelled { consumer, reason },
        Output::Activated { consumer, active } => Notice::Activated { consumer, active },
        Output::Deliver { consumer, first, end } => {
            let mut deliveries = Vec::with_capacity((end - first) as usize);
            for unsettled in queue.unsettled(to.node, consumer, first..end) {
                let message = queue.annotated(unsettled.item.id, store.read(unsettled.item.id)?.message);
                deliveries.push(Delivery {
                    number: unsettled.number,
                    history: unsettled.item.history,
                    message,
                    stored_size: unsettled.item.facts.stored_size,
                });
            }
            Notice::Delivered { consumer, deliveries }
        }
    })
}
