//! The messages of a store that are in memory, by id. Neighbours share a block, which makes the usual
//! steps (add at the end, find, remove from the front) several times cheaper than in a tree of messages.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use warren_core::queue::MessageId;

use crate::segment::Stored;

/// What a resident message takes in memory beside its bytes.
const OVERHEAD: usize = 96;
const BLOCK_IDS: u64 = 128;

pub(super) fn weight(stored: &Stored) -> usize {
    stored.facts.stored_size as usize + OVERHEAD
}

struct Resident {
    stored: Stored,
    /// How often [`Residents::age`] has seen it.
    age: u8,
}

/// By rising id, and never empty.
type Block = VecDeque<Resident>;

/// Where the first message with at least this id is.
fn position(block: &Block, id: MessageId) -> usize {
    let if_dense =
        id.saturating_sub(block.front().map_or(id, |first| first.stored.id)).min(BLOCK_IDS) as usize;
    match block.get(if_dense) {
        Some(found) if found.stored.id == id => if_dense,
        _ if block.back().is_none_or(|last| last.stored.id < id) => block.len(),
        _ => block.partition_point(|resident| resident.stored.id < id),
    }
}

#[derive(Default)]
pub(super) struct Residents {
    blocks: BTreeMap<u64, Block>,
    weight: usize,
}

impl Residents {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stored> {
        self.blocks.values().flatten().map(|resident| &resident.stored)
    }

    pub fn get(&self, id: MessageId) -> Option<&Stored> {
        let block = self.blocks.get(&(id / BLOCK_IDS))?;
        Some(&block.get(position(block, id))?.stored).filter(|stored| stored.id == id)
    }

    pub fn insert(&mut self, stored: Stored) {
        self.weight += weight(&stored);
        let block = self.blocks.entry(stored.id / BLOCK_IDS).or_default();
        let (position, resident) = (position(block, stored.id), Resident { stored, age: 0 });
        match block.get_mut(position) {
            None => block.push_back(resident),
            Some(same) if same.stored.id == resident.stored.id => {
                self.weight -= weight(&std::mem::replace(same, resident).stored);
            }
            Some(_) => block.insert(position, resident),
        }
    }

    pub fn remove(&mut self, ids: Range<MessageId>) {
        if ids.is_empty() {
            return;
        }
        let is_emptied = |_: &u64, block: &mut Block| {
            let removed = block.drain(position(block, ids.start)..position(block, ids.end));
            self.weight -= removed.map(|resident| weight(&resident.stored)).sum::<usize>();
            block.is_empty()
        };
        self.blocks.extract_if(ids.start / BLOCK_IDS..=(ids.end - 1) / BLOCK_IDS, is_emptied).for_each(drop);
    }

    /// Copies each message that is seen for the second time out of the buffer that it arrived in, so
    /// that it pins only itself. Returns the weight of all that have stayed that long.
    pub fn age(&mut self) -> usize {
        let mut lingering = 0;
        for block in self.blocks.values_mut() {
            block.shrink_to(2 * block.len());
            for Resident { stored, age } in block {
                if *age == 1 {
                    stored.message = stored.message.detached();
                }
                lingering += if *age > 0 { weight(stored) } else { 0 };
                *age = age.saturating_add(1);
            }
        }
        lingering
    }
}

impl<'a> FromIterator<&'a Stored> for Residents {
    fn from_iter<I: IntoIterator<Item = &'a Stored>>(messages: I) -> Self {
        let mut residents = Self::default();
        messages.into_iter().for_each(|stored| residents.insert(stored.clone()));
        residents
    }
}

#[cfg(test)]
mod tests {
    use warren_core::message::{Message, Parts};
    use warren_core::queue::Facts;

    use super::*;

    #[test]
    fn behaves_as_an_ordered_map() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut residents, mut model) = (Residents::default(), BTreeMap::new());
        for _ in 0..2_000 {
            let first = random.u64(..4 * BLOCK_IDS);
            let ids = first..first + [0, 1, 3, 20, 2 * BLOCK_IDS][random.usize(..5)];
            if random.bool() {
                residents.remove(ids.clone());
                model.retain(|id, _| !ids.contains(id));
            } else {
                for id in ids {
                    let facts = Facts { stored_size: random.u32(..100), ..Facts::default() };
                    let stored = Stored { id, facts, message: Message::new(&Parts::default()) };
                    residents.insert(stored.clone());
                    model.insert(id, stored);
                }
            }
            let sought = random.u64(..6 * BLOCK_IDS);
            assert_eq!(residents.get(sought), model.get(&sought));
            assert_eq!(residents.weight(), model.values().map(weight).sum());
        }
        assert!(residents.iter().eq(model.values()));
    }
}
