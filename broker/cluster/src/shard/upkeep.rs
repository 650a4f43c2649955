//! When a replica moves messages from memory to segments, and gives segments back.

use std::cmp::Reverse;

use warren_core::ids::QueueId;
use warren_storage::Result;
use warren_storage::job::Job;
use warren_storage::segment::SegmentId;
use warren_storage::store::Store;
use warren_storage::stream::LogId;

use super::context::Context;
use super::replica::Replica;

/// A queue with this much in memory writes a segment.
pub(super) const SPILL_WEIGHT: usize = 4 << 20;
/// Nothing leaves a stream soon, so waiting longer would only make checkpoints larger.
const STREAM_SPILL_WEIGHT: usize = 2 << 20;
/// A queue with this much in memory is outrunning the disk. One message of the usual largest size is enough.
const OVERFULL_WEIGHT: usize = 12 << 20;
const STREAM_OVERFULL_WEIGHT: usize = 8 << 20;
/// Messages that outlive two rollovers go to a segment, unless there are fewer than this. Those few
/// stay in the checkpoints, which all small queues share.
const LINGERING_WEIGHT: usize = 32 << 10;
/// Between rollovers, messages are aged each time this much has come in.
const AGING_WEIGHT: usize = 16 << 20;
const COLLECT_TICKS: u32 = 10;
/// A busy queue's spill waits behind those made to meet the shard's budget, so there are few at once.
const MAX_BUDGET_SPILLS: usize = 32;

#[derive(Default)]
pub(super) struct Upkeep {
    /// The ticks until segments are next collected, if anything has changed since the last time.
    collect_in: Option<u32>,
}

impl Upkeep {
    pub fn note_change(&mut self) {
        self.collect_in.get_or_insert(COLLECT_TICKS);
    }
}

pub(super) fn spill(store: &mut Store, queue: QueueId, context: &mut Context) {
    context.start_spill(|context| store.spill(context.new_segment(queue)));
}

/// Spills until what stays in memory weighs no more than `target`.
pub(super) fn spill_heaviest<'a>(
    replicas: impl Iterator<Item = &'a mut Replica>,
    target: usize,
    context: &mut Context,
) {
    let (spilling, mut replicas): (Vec<_>, Vec<_>) = replicas.partition(|replica| replica.is_spilling());
    replicas.sort_by_key(|replica| Reverse(replica.resident_weight()));
    let mut remaining: usize = replicas.iter().map(|replica| replica.resident_weight()).sum();
    for replica in replicas.into_iter().take(MAX_BUDGET_SPILLS.saturating_sub(spilling.len())) {
        if remaining <= target {
            break;
        }
        remaining -= replica.resident_weight();
        replica.spill(context);
    }
}

impl Replica {
    pub fn resident_weight(&self) -> usize {
        self.log.as_ref().map_or(self.store.resident_weight(), |log| log.resident_weight())
    }

    fn is_spilling(&self) -> bool {
        self.log.as_ref().map_or(self.store.is_spilling(), |log| log.is_spilling())
    }

    fn spill(&mut self, context: &mut Context) {
        match &mut self.log {
            Some(log) => context.start_spill(|_| log.spill()),
            None => spill(&mut self.store, self.queue, context),
        }
    }

    pub fn is_overfull(&self) -> bool {
        self.resident_weight() >= self.overfull_weight()
    }

    /// No publisher waits for a follower, so one with a slow disk has to refuse entries and catch up later.
    pub fn is_swamped(&self) -> bool {
        self.resident_weight() >= 2 * self.overfull_weight()
    }

    fn overfull_weight(&self) -> usize {
        if self.log.is_some() { STREAM_OVERFULL_WEIGHT } else { OVERFULL_WEIGHT }
    }

    pub fn limit_memory(&mut self, context: &mut Context) {
        if self.resident_weight() >= if self.log.is_some() { STREAM_SPILL_WEIGHT } else { SPILL_WEIGHT } {
            self.spill(context);
        } else if self.store.inserted_since_aging() >= AGING_WEIGHT {
            self.store.age();
        }
    }

    /// Returns whether the segment is one that this replica was waiting for.
    pub fn spilled(&mut self, segment: SegmentId) -> bool {
        self.upkeep.note_change();
        self.store.finish_spill(segment)
            || self.incoming.as_mut().is_some_and(|it| it.store.finish_spill(segment))
    }

    pub fn extended(&mut self, id: LogId) {
        self.upkeep.note_change();
        self.log.iter_mut().filter(|log| log.id() == id).for_each(|log| log.finish_spill());
    }

    /// Writes all that this replica needs into the new log file.
    pub fn roll_over(&mut self, context: &mut Context) {
        self.group.iter_mut().for_each(|group| group.roll_over());
        self.leader.iter_mut().for_each(|leader| leader.meter.tidy(context.now));
        let lingering = if self.log.is_some() { self.resident_weight() } else { self.store.age() };
        if lingering >= LINGERING_WEIGHT && self.durable {
            self.spill(context);
        }
        self.checkpoint(context);
    }

    /// Returns whether a collection is still to come.
    pub fn tick_upkeep(&mut self, context: &mut Context) -> Result<bool> {
        let Some(ticks) = &mut self.upkeep.collect_in else { return Ok(false) };
        *ticks = ticks.saturating_sub(1);
        let is_pinned =
            self.log.is_none() && self.leader.as_ref().is_some_and(|leader| !leader.outgoing.is_empty());
        if *ticks > 0 || is_pinned {
            return Ok(true);
        }
        self.upkeep.collect_in = None;
        if let Some(unused) = self.log.as_mut().map(|log| log.take_unused()).filter(|it| !it.is_empty()) {
            self.remove_files(Job::RemoveStream(unused), context);
        }
        if self.store.segments().next().is_some() {
            let collected = self.store.collect(&self.state.live())?;
            self.store.drop_cache();
            if collected.again {
                self.upkeep.note_change();
            }
            // Replaying the log from the last checkpoint would still read these segments.
            if !collected.unused.is_empty() {
                self.remove_files(Job::Remove(collected.unused), context);
            }
        }
        Ok(true)
    }
}
