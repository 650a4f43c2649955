//! A number for each name: publishers' claims or last ids, or consumers' stored offsets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Past this, the sixteenth of the names that were written longest ago is forgotten.
pub const MAX_NAMES: usize = 16_384;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tracking {
    /// Each name's number, and which write set it.
    numbers: BTreeMap<String, (u64, u64)>,
    writes: u64,
}

impl Tracking {
    pub fn get(&self, name: &str) -> Option<u64> {
        self.numbers.get(name).map(|&(number, _)| number)
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = (String, u64)> {
        let mut all: Vec<_> = self.numbers.iter().collect();
        all.sort_unstable_by_key(|(_, (_, write))| write);
        all.into_iter().map(|(name, &(number, _))| (name.clone(), number))
    }

    pub fn set(&mut self, name: &str, number: u64) {
        self.writes += 1;
        match self.numbers.get_mut(name) {
            Some(kept) => *kept = (number, self.writes),
            None => _ = self.numbers.insert(name.to_owned(), (number, self.writes)),
        }
        if self.numbers.len() > MAX_NAMES {
            let mut writes: Vec<u64> = self.numbers.values().map(|&(_, write)| write).collect();
            let oldest_kept = *writes.select_nth_unstable(MAX_NAMES / 16).1;
            self.numbers.retain(|_, &mut (_, write)| write >= oldest_kept);
        }
    }
}
