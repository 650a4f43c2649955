//! What a shard does while its disk is short of room.
//!
//! Messages that find no room in a segment stay in memory, where the log covers them, and are tried
//! again with the node's reserve. Consumers go on meanwhile, and each segment that they empty makes room.

use warren_storage::job::{Job, Target};

use super::Shard;
use super::context::Context;
use super::replica::Replica;
use crate::wire::Transfer;

/// How long no segment is begun after one has failed even with the reserve.
const PAUSE_TICKS: u32 = 5;
/// By then the disk alarm has had time to go off.
const FULL_TICKS: u32 = 20;
/// During a disk alarm, a replica with this much in memory writes no checkpoint of its own.
const HEAVY_WEIGHT: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Room {
    /// The ticks since a segment last found no room, until the disk alarm has ended.
    full_for: Option<u32>,
    paused_ticks: u32,
    /// Removals that wait for the checkpoint of the next rollover.
    deferred: Vec<Job>,
}

impl Context {
    fn has_disk_alarm(&self) -> bool {
        self.contacts.get(self.me.node).alarms.disk
    }

    /// Starts the job that `begin` makes, if it is worth a try.
    pub fn start_spill(&mut self, begin: impl FnOnce(&mut Self) -> Option<Job>) {
        if self.room.paused_ticks == 0
            && let Some(job) = begin(self)
        {
            self.start(if self.room.full_for.is_some() { Job::Urgent(Box::new(job)) } else { job });
        }
    }

    pub fn tick_room(&mut self) {
        let has_alarm = self.has_disk_alarm();
        let room = &mut self.room;
        room.paused_ticks = room.paused_ticks.saturating_sub(1);
        room.full_for =
            room.full_for.map(|ticks| ticks.saturating_add(1)).filter(|&it| has_alarm || it < FULL_TICKS);
    }

    /// Call when every replica has written its checkpoint.
    pub fn end_checkpoint(&mut self) {
        let mark = self.journal.end_checkpoint();
        for removal in std::mem::take(&mut self.room.deferred) {
            self.remove_after(mark, removal);
        }
    }

    /// A refill must not use up the reserve. It breaks off, and the next one begins from a later state,
    /// which may need less. Chunks that replace the whole log make room.
    pub fn has_room_for(&self, step: &Transfer) -> bool {
        self.room.full_for.is_none()
            || match step {
                Transfer::Chunk { .. } => false,
                Transfer::Chunks { first, chunks } => chunks.first().is_some_and(|it| it.segment > *first),
                _ => true,
            }
    }
}

impl Replica {
    /// Removes files once no replay of the log can need them.
    pub fn remove_files(&self, removal: Job, context: &mut Context) {
        // A checkpoint repeats the messages in memory. A rollover's takes the place of the old copy.
        if self.durable && context.has_disk_alarm() && self.resident_weight() >= HEAVY_WEIGHT {
            context.journal.ask_for_rollover();
            context.room.deferred.push(removal);
        } else {
            let mark = self.checkpoint(context);
            context.remove_after(mark, removal);
        }
    }

    fn cancel_spill(&mut self, target: Target) {
        self.upkeep.note_change();
        match target {
            Target::Segment(segment) => {
                self.store.cancel_spill(segment);
                self.incoming.iter_mut().for_each(|it| it.store.cancel_spill(segment));
            }
            Target::Chunks(id) => {
                self.log.iter_mut().filter(|log| log.id() == id).for_each(|log| log.cancel_spill())
            }
        }
    }
}

impl Shard {
    pub(super) fn found_no_room(&mut self, target: Target) {
        let queue = target.queue();
        if self.context.room.full_for.replace(0).is_some() {
            self.context.room.paused_ticks = PAUSE_TICKS;
        }
        self.replicas.get_mut(&queue).into_iter().for_each(|replica| replica.cancel_spill(target));
        self.dirty.insert(queue);
    }
}
