//! What a backup reads from the backlog, and what a restore puts back.

use super::*;

impl Backlog {
    /// Every id that has been given out, in the order in which such messages are delivered.
    pub fn spans(&self) -> Vec<Range<MessageId>> {
        let first = |lane: &Lane| lane_of(lane.ids.end);
        let elders = self.lanes.iter().map(|lane| first(lane)..lane.elder_below);
        let others = self.lanes.iter().map(|lane| first(lane).max(lane.elder_below)..lane.ids.end);
        let bypassed = FIRST_BYPASS_ID..FIRST_BYPASS_ID + self.bypassed;
        elders.chain(others).chain([bypassed]).filter(|ids| !ids.is_empty()).collect()
    }

    /// Of `ids`, those behind a cursor, rising, each with whether it may have been delivered before.
    pub fn waiting(&self, ids: Range<MessageId>) -> impl Iterator<Item = (MessageId, bool)> {
        self.lanes.iter().flat_map(move |lane| {
            let wanted = lane.ids.start.max(ids.start)..lane.ids.end.min(ids.end);
            self.stretches(wanted).flatten().map(|id| (id, id < lane.suspect_below))
        })
    }

    pub fn returned(&self) -> impl Iterator<Item = (MessageId, History)> {
        self.returned.histories()
    }

    /// Marks as redelivered all that waits with this priority.
    pub fn suspect(&mut self, priority: u8) {
        if let Some(lane) = self.lanes.iter_mut().find(|lane| lane_of(lane.ids.end) == first_id(priority)) {
            lane.suspect_below = lane.ids.end;
        }
    }
}
