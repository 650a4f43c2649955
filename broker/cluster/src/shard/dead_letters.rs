//! Moving a queue's held dead letters to their targets, one round at a time.
//!
//! A dead letter leaves its queue only after the targets have answered. So a leader that fails in
//! between makes a duplicate, never a loss.

use std::collections::{BTreeMap, BTreeSet};

use warren_core::dead_letter;
use warren_core::ids::QueueId;
use warren_core::message::PackBuilder;
use warren_core::metadata::QueueRecord;
use warren_core::queue::{Command, Op, Refusal, Reply};
use warren_storage::Result;

use super::context::Context;
use super::replica::Replica;
use crate::client::{Request, Ticket};

const ROUND_COUNT: usize = 1_024;
const ROUND_SIZE: usize = 1 << 20;
const RETRY_TICKS: u32 = 10;
/// Rounds that send nothing wait for nothing, and must not keep the shard from its other queues.
const ROUNDS_AT_ONCE: usize = 4;

/// The metadata's index, the index that the queue's settings are from, and the count of changes in contact.
type RoutesVersion = (u64, u64, u64);

#[derive(Default)]
pub(super) struct Forwarder {
    /// The number of the next dead letter to look at.
    cursor: u64,
    /// For each pack of this round that is unanswered, its target and the dead letters in it.
    packs: BTreeMap<Ticket, (QueueId, Vec<u64>)>,
    /// The dead letters of this round that no target has refused.
    round: BTreeSet<u64>,
    /// Targets that have a dead letter already, and must not get it again when another refuses.
    delivered: BTreeSet<(u64, QueueId)>,
    /// The first dead letter that a target refused, and the ticks until it is tried again.
    retry: Option<(u64, u32)>,
    /// The first dead letter that had no route or a target out of reach, and the version of the routes that it was tried with.
    unrouted: Option<(u64, RoutesVersion)>,
    /// The ticks until those may be looked at again, however often the routes change.
    rescan_in: u32,
    /// Forwarded, and not yet gone from the queue's state.
    finished: BTreeSet<u64>,
    at_least_once: bool,
}

impl Forwarder {
    pub fn is_stuck(&self) -> bool {
        self.retry.is_some() || self.unrouted.is_some()
    }

    pub fn tick(&mut self) {
        self.rescan_in = self.rescan_in.saturating_sub(1);
        self.retry.iter_mut().for_each(|(_, ticks)| *ticks = ticks.saturating_sub(1));
    }

    fn answered(&mut self, ticket: Ticket, reply: &Reply) {
        let Some((target, numbers)) = self.packs.remove(&ticket) else { return };
        for (position, number) in (0..).zip(numbers) {
            let must_retry = match reply {
                Reply::Rejected(positions) => {
                    self.at_least_once && positions.binary_search(&position).is_ok()
                }
                // The target may be deleted, or so new that its shard has not heard of it. Routing again tells.
                Reply::Refused(Refusal::Gone | Refusal::Unavailable) => true,
                _ => false,
            };
            if must_retry {
                self.round.remove(&number);
                self.retry = Some((self.retry.map_or(number, |(first, _)| first.min(number)), RETRY_TICKS));
            } else {
                self.delivered.insert((number, target));
            }
        }
    }

    /// Returns false while a refusal holds back the dead letters behind it.
    fn rewind(&mut self, routes: RoutesVersion, is_at_end: bool) -> bool {
        let refused = self.retry.take_if(|(_, ticks)| *ticks == 0).map(|(first, _)| first);
        let may_rescan = is_at_end && self.rescan_in == 0;
        let unrouted =
            self.unrouted.take_if(|(_, tried)| may_rescan && *tried != routes).map(|(first, _)| first);
        if unrouted.is_some() {
            self.rescan_in = RETRY_TICKS;
        }
        self.cursor = [refused, unrouted].into_iter().flatten().fold(self.cursor, u64::min);
        self.retry.is_none()
    }
}

impl Replica {
    pub fn forwarded(&mut self, ticket: Ticket, reply: &Reply) {
        self.leader.iter_mut().for_each(|leader| leader.forwarder.answered(ticket, reply));
    }

    pub fn forward_dead_letters(&mut self, record: &QueueRecord, context: &mut Context) -> Result<()> {
        // Until it has applied what earlier leaders committed, a leader would repeat their work.
        if self.group.as_ref().is_some_and(|group| !group.is_established()) {
            return Ok(());
        }
        for _ in 0..ROUNDS_AT_ONCE {
            if !(self.finish_round(context)? && self.begin_round(record, context)?) {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether no round is under way any more.
    fn finish_round(&mut self, context: &mut Context) -> Result<bool> {
        let Some(forwarder) = self.leader.as_ref().map(|it| &it.forwarder).filter(|it| it.packs.is_empty())
        else {
            return Ok(false);
        };
        let numbers: Vec<u64> = forwarder.round.iter().copied().collect();
        let is_finished = numbers.is_empty() || self.submit(Command::Forwarded(numbers), context)?;
        if let Some(leader) = self.leader.as_mut().filter(|_| is_finished) {
            leader.forwarder.finished.append(&mut leader.forwarder.round);
        }
        Ok(is_finished)
    }

    /// Returns whether there was anything to look at.
    fn begin_round(&mut self, record: &QueueRecord, context: &mut Context) -> Result<bool> {
        let Some(forwarder) = self.leader.as_mut().map(|leader| &mut leader.forwarder) else {
            return Ok(false);
        };
        let state = &self.state;
        let Some(target) = state.settings().dead_letter.as_ref().filter(|_| state.held(0).next().is_some())
        else {
            *forwarder = Forwarder::default();
            return Ok(false);
        };
        let is_held = |number: u64| state.held(number).next().is_some_and(|(first, _)| first == number);
        forwarder.finished.retain(|&number| is_held(number));
        forwarder.delivered.retain(|&(number, _)| is_held(number));
        let routes = (context.view.index, state.configured_at(), context.contact_changes);
        if !forwarder.rewind(routes, state.held(forwarder.cursor).next().is_none()) {
            return Ok(false);
        }
        forwarder.at_least_once = target.at_least_once;

        let (start, mut size) = (forwarder.cursor, 0);
        let mut packs: BTreeMap<QueueId, (PackBuilder, Vec<u64>)> = BTreeMap::new();
        for (number, held) in state.held(start).take(ROUND_COUNT) {
            if size >= ROUND_SIZE {
                break;
            }
            forwarder.cursor = number + 1;
            if forwarder.finished.contains(&number) {
                continue;
            }
            let message = state.annotated(held.item.id, self.store.read(held.item.id)?.message);
            size += message.as_bytes().len();
            let (reason, failures) = (held.reason, held.item.history.failures);
            let forward = dead_letter::forward(
                &context.view.metadata,
                record,
                target,
                &message,
                reason,
                failures,
                context.now,
            );
            let is_away = |queue: &QueueId| {
                let target = context.view.metadata.queue_by_id(*queue);
                target.is_some_and(|target| !context.contacts.has_majority(target.placement.nodes()))
            };
            // Sent now, it would hold up the round, and with it the dead letters for other targets.
            if (target.at_least_once && !forward.routed) || forward.queues.iter().any(is_away) {
                forwarder.unrouted.get_or_insert((number, routes));
                continue;
            }
            forwarder.round.insert(number);
            for queue in
                forward.queues.into_iter().filter(|&queue| !forwarder.delivered.contains(&(number, queue)))
            {
                let (pack, numbers) = packs.entry(queue).or_default();
                pack.push(&forward.message.parts());
                numbers.push(number);
            }
        }
        for (queue, (pack, numbers)) in packs {
            let ticket = context.serial();
            forwarder.packs.insert(ticket, (queue, numbers));
            context.forwarding.insert(ticket, self.queue);
            context.request(Request { queue, op: Op::Publish(pack.finish()), ticket: Some(ticket) });
        }
        Ok(forwarder.cursor > start)
    }
}
