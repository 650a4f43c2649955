//! Taking messages from the middle of the backlog, as a replay of dead letters does.

use std::collections::BTreeSet;

use super::*;
use crate::queue::MAX_GAPS;

impl Backlog {
    /// Removes those of the messages that are ready, and gives them by id. `None`, and no change, if
    /// that could leave too many gaps.
    pub fn pick<S: MessageStore>(
        &mut self,
        ids: &BTreeSet<MessageId>,
        store: &mut S,
    ) -> Result<Option<Vec<Item>>, S::Error> {
        let stretches = ids.iter().filter(|id| !ids.contains(&id.wrapping_sub(1)));
        let new_gaps = stretches.filter(|&&id| self.would_open_gap(id)).count();
        if self.gaps.len() + new_gaps > MAX_GAPS {
            return Ok(None);
        }
        let mut items = Vec::new();
        for &id in ids {
            match self.lane_with(id) {
                Some(index) if self.lanes[index].ids.start == id => {
                    items.push(self.take(Spot::Lane(index), store)?)
                }
                Some(index) => {
                    let item = self.lanes[index].item(id, store.facts(id)?);
                    self.tally.remove(&item.facts);
                    self.add_gap(id);
                    items.push(item);
                }
                None => {}
            }
        }
        if items.len() < ids.len() {
            let returned = self.returned.extract(ids, store)?;
            returned.iter().for_each(|item| self.tally.remove(&item.facts));
            items.extend(returned);
            items.sort_by_key(|item| item.id);
        }
        Ok(Some(items))
    }

    /// The parts of a lane's `ids` that are not in a gap.
    pub(super) fn stretches(&self, ids: Range<MessageId>) -> impl Iterator<Item = Range<MessageId>> {
        let mut next = self.gap_end(ids.start).unwrap_or(ids.start);
        let gaps = self.gaps.range(next..ids.end.max(next)).map(|(&start, &end)| (start, end));
        let stretches = gaps
            .chain([(ids.end, ids.end)])
            .map(move |(start, end)| std::mem::replace(&mut next, end)..start);
        stretches.filter(|stretch| !stretch.is_empty())
    }

    /// Of the gap that `id` is in.
    fn gap_end(&self, id: MessageId) -> Option<MessageId> {
        self.gaps.range(..=id).next_back().map(|(_, &end)| end).filter(|&end| id < end)
    }

    fn lane_with(&self, id: MessageId) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.ids.contains(&id)).filter(|_| self.gap_end(id).is_none())
    }

    fn would_open_gap(&self, id: MessageId) -> bool {
        self.lane_with(id.wrapping_sub(1)).is_some()
    }

    fn add_gap(&mut self, id: MessageId) {
        let end = self.gaps.remove(&(id + 1)).unwrap_or(id + 1);
        let before = self.gaps.range(..id).next_back().filter(|&(_, &end)| end == id);
        self.gaps.insert(before.map_or(id, |(&start, _)| start), end);
    }
}
