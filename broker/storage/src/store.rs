//! Where one replica keeps its messages: the newest in memory, where the log covers them, and the
//! rest in segments.
//!
//! A message that is settled soon never reaches a segment. The store does not count what is live in
//! a segment; [`Store::collect`] works that out from the queue's state.

mod residents;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_core::message::Message;
use warren_core::queue::{Facts, LiveSet, MessageId, MessageStore};

use crate::job::Job;
use crate::salvage::damage_in;
use crate::segment::{Page, SegmentId, Stored};
use crate::{Disk, Result, StorageError};
use residents::{Residents, weight};

/// A spill ends with the message that takes it past this size.
const SEGMENT_SIZE: usize = 16 << 20;
const PAGE_SLOTS: u64 = 256;
const CACHED_PAGES: usize = 8;
/// A segment of which less than this share is live is rewritten, once nobody is draining it.
const SPARSE_DIVISOR: u64 = 4;
/// None is rewritten while this much is in memory already, as it stays when the disk is full.
const EVACUATION_ROOM: usize = 4 << 20;

/// Messages with consecutive ids in consecutive slots of one segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Run {
    end: MessageId,
    segment: SegmentId,
    first_slot: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Usage {
    slots: u64,
    /// As of the last collection.
    live: u64,
}

/// A store in a checkpoint.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SavedStore {
    resident: Vec<Stored>,
    runs: BTreeMap<MessageId, Run>,
    segments: BTreeMap<SegmentId, Usage>,
}

impl SavedStore {
    pub fn segments(&self) -> impl Iterator<Item = SegmentId> + '_ {
        self.segments.keys().copied()
    }

    /// Reads every message, and returns the first damage in each segment.
    pub fn verify(&self, disk: &dyn Disk) -> Result<Vec<StorageError>> {
        let mut damage = Vec::new();
        for (segment, usage) in &self.segments {
            let unfit = damage_in(segment.check(disk, usage.slots))?.err();
            damage.extend(unfit.or(segment.scan(disk, |_| Ok(()))?));
        }
        Ok(damage)
    }

    /// Checks each segment's format and length.
    pub fn check(&self, disk: &dyn Disk) -> Result<()> {
        self.segments.iter().try_for_each(|(segment, usage)| segment.check(disk, usage.slots))
    }
}

/// What a collection found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Collected {
    /// The store no longer uses these. Remove them once a newer checkpoint is on disk.
    pub unused: Vec<SegmentId>,
    /// Another collection may free more, even if the queue does not change.
    pub again: bool,
}

pub struct Store {
    disk: Arc<dyn Disk>,
    resident: Residents,
    inserted_since_aging: usize,
    /// By first id. They do not overlap.
    runs: BTreeMap<MessageId, Run>,
    segments: BTreeMap<SegmentId, Usage>,
    /// The segment being written, and the ids in it.
    spilling: Option<(SegmentId, Vec<Range<MessageId>>)>,
    /// Most recently loaded first.
    pages: VecDeque<Page>,
    /// Each message is read by itself, so that damage to the rest of its segment does not matter.
    is_wary: bool,
}

impl Store {
    pub fn new(disk: Arc<dyn Disk>, saved: SavedStore) -> Self {
        let mut store = Self {
            disk,
            resident: Residents::default(),
            inserted_since_aging: 0,
            runs: saved.runs,
            segments: saved.segments,
            spilling: None,
            pages: VecDeque::new(),
            is_wary: false,
        };
        saved.resident.into_iter().for_each(|stored| store.put(stored));
        store
    }

    pub fn save(&self) -> SavedStore {
        SavedStore {
            resident: self.resident.iter().cloned().collect(),
            runs: self.runs.clone(),
            segments: self.segments.clone(),
        }
    }

    /// A view that later changes leave alone, for as long as its segments are not removed.
    pub fn freeze(&self) -> Self {
        Self { is_wary: self.is_wary, ..Self::new(self.disk.clone(), self.save()) }
    }

    /// Makes this a store for salvage, which is slow and reads around damage.
    pub fn wary(self) -> Self {
        Self { is_wary: true, ..self }
    }

    pub fn put(&mut self, stored: Stored) {
        self.inserted_since_aging += weight(&stored);
        self.resident.insert(stored);
    }

    pub fn read(&mut self, id: MessageId) -> Result<Stored> {
        if let Some(resident) = self.resident.get(id) {
            return Ok(resident.clone());
        }
        let page = self.load_page(id)?;
        self.pages[page].read(&*self.disk, id)
    }

    /// The position in `pages` of a page that holds the message.
    fn load_page(&mut self, id: MessageId) -> Result<usize> {
        if let Some(position) = self.pages.iter().position(|page| page.holds(id)) {
            return Ok(position);
        }
        let Some((&first, run)) = self.runs.range(..=id).next_back().filter(|(_, run)| id < run.end) else {
            return Err(StorageError::damaged(
                "wal-*",
                format!("no checkpoint or segment holds message {id}"),
            ));
        };
        let (slot, count) = (
            run.first_slot + (id - first) as u32,
            (run.end - id).min(if self.is_wary { 1 } else { PAGE_SLOTS }),
        );
        if slot == 0 && !self.is_wary {
            run.segment.check_header(&*self.disk)?;
        }
        self.pages.truncate(CACHED_PAGES - 1);
        self.pages.push_front(Page::load(&*self.disk, run.segment, slot, id, count as usize)?);
        Ok(0)
    }

    pub fn drop_cache(&mut self) {
        self.pages = VecDeque::new();
    }

    /// The memory that resident messages take.
    pub fn resident_weight(&self) -> usize {
        self.resident.weight()
    }

    pub fn inserted_since_aging(&self) -> usize {
        self.inserted_since_aging
    }

    /// Call it now and then. Returns the weight of the messages that were in memory at the last call too.
    pub fn age(&mut self) -> usize {
        self.inserted_since_aging = 0;
        self.resident.age()
    }

    pub fn is_spilling(&self) -> bool {
        self.spilling.is_some()
    }

    pub fn segments(&self) -> impl Iterator<Item = SegmentId> + '_ {
        self.segments.keys().copied()
    }

    /// Starts to move resident messages into `segment`. They stay until [`Self::finish_spill`].
    pub fn spill(&mut self, segment: SegmentId) -> Option<Job> {
        if self.is_spilling() || self.resident.weight() == 0 {
            return None;
        }
        let mut size = 0;
        let fits = |stored: &&Stored| {
            let before = size;
            size += weight(stored);
            before < SEGMENT_SIZE
        };
        let messages: Vec<Stored> = self.resident.iter().take_while(fits).cloned().collect();
        let runs =
            messages.chunk_by(|a, b| a.id + 1 == b.id).map(|run| run[0].id..run[0].id + run.len() as u64);
        self.spilling = Some((segment, runs.collect()));
        Some(Job::Write { segment, messages })
    }

    /// The segment could not be written, and its messages stay where they are.
    pub fn cancel_spill(&mut self, segment: SegmentId) {
        self.spilling.take_if(|(spilling, _)| *spilling == segment);
    }

    /// Returns whether the segment was this store's.
    pub fn finish_spill(&mut self, segment: SegmentId) -> bool {
        let Some((_, runs)) = self.spilling.take_if(|(spilling, _)| *spilling == segment) else {
            return false;
        };
        let mut slots = 0;
        for ids in runs {
            self.runs.insert(ids.start, Run { end: ids.end, segment, first_slot: slots as u32 });
            slots += ids.end - ids.start;
            self.release(ids);
        }
        self.segments.insert(segment, Usage { slots, live: slots });
        true
    }

    /// Lets go of dead segments, and of one sparse segment by reading what is live in it back into
    /// memory, from where it goes into the next checkpoint or segment.
    pub fn collect(&mut self, live: &LiveSet) -> Result<Collected> {
        let mut counts: BTreeMap<SegmentId, u64> = BTreeMap::new();
        self.runs.retain(|&first, run| {
            let count: u64 = live.within(first..run.end).map(|ids| ids.end - ids.start).sum();
            *counts.entry(run.segment).or_default() += count;
            count > 0
        });
        let mut collected = Collected::default();
        let mut sparse = None;
        for (&segment, usage) in &mut self.segments {
            let before = std::mem::replace(&mut usage.live, counts.get(&segment).copied().unwrap_or(0));
            if usage.live == 0 {
                collected.unused.push(segment);
            } else if usage.live * SPARSE_DIVISOR < usage.slots {
                collected.again = true;
                sparse = sparse.or((usage.live == before).then_some(segment));
            }
        }
        if let Some(segment) =
            sparse.filter(|_| !self.is_spilling() && self.resident.weight() < EVACUATION_ROOM)
        {
            self.evacuate(segment, live)?;
            collected.unused.push(segment);
        }
        for segment in &collected.unused {
            self.segments.remove(segment);
            self.pages.clear();
        }
        Ok(collected)
    }

    fn evacuate(&mut self, segment: SegmentId, live: &LiveSet) -> Result<()> {
        let runs = self.runs.iter().filter(|(_, run)| run.segment == segment);
        let ids: Vec<MessageId> =
            runs.flat_map(|(&first, run)| live.within(first..run.end)).flatten().collect();
        for id in ids {
            let stored = self.read(id)?;
            self.put(Stored { message: stored.message.detached(), ..stored });
        }
        self.runs.retain(|_, run| run.segment != segment);
        Ok(())
    }

    /// Takes in the messages that came with a snapshot, which are all newer than this store's own,
    /// and forgets the resident ones that the snapshot's state does not need.
    pub fn absorb(&mut self, mut newer: Self, live: &LiveSet) {
        self.runs.append(&mut newer.runs);
        self.segments.append(&mut newer.segments);
        let all = self.resident.iter().chain(newer.resident.iter());
        self.resident = all.filter(|it| live.within(it.id..it.id + 1).next().is_some()).collect();
    }
}

impl MessageStore for Store {
    type Error = StorageError;

    fn insert(&mut self, id: MessageId, facts: Facts, message: Message) {
        self.put(Stored { id, facts, message });
    }

    fn facts(&mut self, id: MessageId) -> Result<Facts> {
        if let Some(resident) = self.resident.get(id) {
            return Ok(resident.facts);
        }
        let page = self.load_page(id)?;
        Ok(self.pages[page].facts(id))
    }

    fn release(&mut self, ids: Range<MessageId>) {
        self.resident.remove(ids);
    }
}
