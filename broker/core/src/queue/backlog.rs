//! The messages that are ready. Those never delivered are a cursor per priority, so memory does not
//! follow the backlog's length; returned ones are [`Parked`].

mod carry;
mod gaps;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::parked::Parked;
use super::store::{FIRST_BYPASS_ID, first_id, lane_of};
use super::{Facts, History, MessageId, MessageStore, QueueKind};
use crate::ids::Millis;
use crate::message::Message;

/// A message that has left its cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub id: MessageId,
    pub facts: Facts,
    pub history: History,
}

impl Item {
    pub(super) fn ids(&self) -> Range<MessageId> {
        self.id..self.id + 1
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tally {
    pub count: u64,
    pub bytes: u64,
    /// With envelopes and properties.
    #[serde(default)]
    pub stored: u64,
}

impl Tally {
    pub fn add(&mut self, facts: &Facts) {
        self.count += 1;
        self.bytes += u64::from(facts.body_size);
        self.stored += u64::from(facts.stored_size);
    }

    pub fn remove(&mut self, facts: &Facts) {
        self.count -= 1;
        self.bytes -= u64::from(facts.body_size);
        // A state saved without this field starts from 0.
        self.stored = self.stored.saturating_sub(facts.stored_size.into());
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Lane {
    ids: Range<MessageId>,
    /// The facts of the first message, unless the lane is empty.
    front: Option<Facts>,
    /// Messages below this may have been delivered before a crash.
    suspect_below: MessageId,
    /// Messages below this came while the queue was classic, and go before all later ones.
    #[serde(default)]
    elder_below: MessageId,
}

impl Lane {
    fn item(&self, id: MessageId, facts: Facts) -> Item {
        let redelivered = id < self.suspect_below || facts.failures > 0;
        Item { id, facts, history: History { redelivered, returns: 0, failures: facts.failures } }
    }
}

/// Where a ready message waits.
#[derive(Clone, Copy)]
pub(super) enum Spot {
    Returned,
    Lane(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Backlog {
    /// Highest priority first. A lane stays when it is empty, so that no id is used twice.
    lanes: Vec<Lane>,
    /// Keyed so as to sort among the lanes' ids: see [`Self::put_back`].
    returned: Parked<u64>,
    returns: u64,
    bypassed: u64,
    pub tally: Tally,
    /// The ids that were picked from behind a lane's front: where each stretch starts, and where it ends.
    #[serde(default)]
    gaps: BTreeMap<MessageId, MessageId>,
}

impl Backlog {
    pub fn push(&mut self, priority: u8, facts: Facts, message: Message, store: &mut impl MessageStore) {
        let first = first_id(priority);
        let position = self.lanes.partition_point(|lane| lane.ids.end < first);
        if self.lanes.get(position).is_none_or(|lane| lane_of(lane.ids.end) != first) {
            self.lanes.insert(
                position,
                Lane { ids: first..first, front: None, suspect_below: first, elder_below: 0 },
            );
        }
        let lane = &mut self.lanes[position];
        store.insert(lane.ids.end, facts, message);
        lane.ids.end += 1;
        lane.front.get_or_insert(facts);
        self.tally.add(&facts);
    }

    /// Stores a message that is not to become ready.
    pub fn bypass(&mut self, facts: Facts, message: Message, store: &mut impl MessageStore) -> Item {
        let id = FIRST_BYPASS_ID + self.bypassed;
        self.bypassed += 1;
        store.insert(id, facts, message);
        Item { id, facts, history: History::default() }
    }

    /// A classic queue puts a message back where it was. A quorum queue puts it ahead of every
    /// priority: a count of returns is below any of its ids.
    pub fn put_back(&mut self, item: Item, kind: QueueKind) {
        self.returns += 1;
        let key = match kind {
            QueueKind::Classic => item.id,
            QueueKind::Quorum | QueueKind::Stream => self.returns,
        };
        self.tally.add(&item.facts);
        self.returned.insert(key, item);
        // Without delayed retries, a queue has no more returned messages than were once unsettled together.
        if kind != QueueKind::Classic {
            self.returned.pack();
        }
    }

    /// The first message of each lane and the first returned one, with the keys that order them.
    fn fronts(&self) -> impl Iterator<Item = (u64, Spot, Facts)> {
        let returned = self.returned.first().map(|(key, item)| (key, Spot::Returned, item.facts));
        let lanes = self.lanes.iter().enumerate();
        returned
            .into_iter()
            .chain(lanes.filter_map(|(index, lane)| Some((lane.ids.start, Spot::Lane(index), lane.front?))))
    }

    /// The next message to deliver.
    pub fn head(&self) -> Option<(Spot, Facts)> {
        let elder = self.lanes.iter().position(|lane| lane.ids.start < lane.elder_below);
        let may_lead = |(_, spot, _): &(u64, Spot, Facts)| match *spot {
            Spot::Lane(index) => elder.is_none_or(|elder| elder == index),
            Spot::Returned => true,
        };
        self.fronts()
            .filter(may_lead)
            .take(2)
            .min_by_key(|&(key, ..)| key)
            .map(|(_, spot, facts)| (spot, facts))
    }

    /// A quorum queue's default priority is higher than a classic queue's, so new messages would overtake.
    pub fn become_quorum(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.elder_below = lane.ids.end);
        // Only a quorum queue packs, so what is packed has its keys already.
        for item in self.returned.take_loose() {
            self.returns += 1;
            self.returned.insert(self.returns, item);
        }
    }

    pub fn is_elder(&self, id: MessageId) -> bool {
        self.lanes.iter().any(|lane| (lane_of(lane.ids.end)..lane.elder_below).contains(&id))
    }

    /// Makes elders of all the messages that have the priority of `id`.
    pub fn mark_elder(&mut self, id: MessageId) {
        let lanes = self.lanes.iter_mut().filter(|lane| lane_of(lane.ids.end) == lane_of(id));
        lanes.for_each(|lane| lane.elder_below = lane.ids.end);
    }

    /// The message that expires next, of those that the queue's kind looks at.
    pub fn next_expiry(&self, kind: QueueKind) -> Option<(Spot, Millis)> {
        match kind {
            QueueKind::Classic => self.head().and_then(|(spot, facts)| Some((spot, facts.expires_at?))),
            QueueKind::Quorum | QueueKind::Stream => self
                .fronts()
                .filter_map(|(_, spot, facts)| Some((spot, facts.expires_at?)))
                .min_by_key(|&(_, at)| at),
        }
    }

    /// Removes the message at a spot that [`Self::head`] or [`Self::next_expiry`] has just named.
    pub fn take<S: MessageStore>(&mut self, spot: Spot, store: &mut S) -> Result<Item, S::Error> {
        let item = match spot {
            Spot::Returned => self.returned.pop_first(store)?.expect("the spot holds a message"),
            Spot::Lane(index) => {
                let lane = &mut self.lanes[index];
                let (id, facts) = (lane.ids.start, lane.front.expect("the spot holds a message"));
                lane.ids.start = self.gaps.remove(&(id + 1)).unwrap_or(id + 1);
                lane.front = if lane.ids.is_empty() { None } else { Some(store.facts(lane.ids.start)?) };
                lane.item(id, facts)
            }
        };
        self.tally.remove(&item.facts);
        Ok(item)
    }

    pub fn purge(&mut self, store: &mut impl MessageStore) -> u64 {
        self.ids().for_each(|ids| store.release(ids));
        for lane in &mut self.lanes {
            (lane.ids.start, lane.front) = (lane.ids.end, None);
        }
        (self.returned, self.gaps) = Default::default();
        std::mem::take(&mut self.tally).count
    }

    pub fn mark_redelivered(&mut self) {
        for lane in &mut self.lanes {
            lane.suspect_below = lane.ids.end;
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = Range<MessageId>> {
        self.lanes.iter().flat_map(|lane| self.stretches(lane.ids.clone())).chain(self.returned.ids())
    }

    /// For each priority, the ids given out here that `earlier` had not given out yet.
    pub fn ids_since(&self, earlier: &Self) -> Vec<Range<MessageId>> {
        let since = |end: MessageId| {
            let first = lane_of(end);
            earlier.ends().find(|&before| lane_of(before) == first).unwrap_or(first)..end
        };
        self.ends().map(since).filter(|ids| !ids.is_empty()).collect()
    }

    fn ends(&self) -> impl Iterator<Item = MessageId> {
        self.lanes.iter().map(|lane| lane.ids.end).chain([FIRST_BYPASS_ID + self.bypassed])
    }
}
