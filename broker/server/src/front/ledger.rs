//! Entries under rising numbers, which mostly leave from the front but may leave in any order.

use std::collections::VecDeque;

/// Removal from the middle leaves a gap, and gaps are swept out once they outnumber the entries,
/// so one old entry pins only itself.
pub struct Ledger<T> {
    /// In order, and the first is never a gap.
    slots: VecDeque<(u64, Option<T>)>,
    live: usize,
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), live: 0 }
    }
}

impl<T> Ledger<T> {
    pub fn len(&self) -> usize {
        self.live
    }

    pub fn first(&self) -> Option<u64> {
        self.slots.front().map(|(number, _)| *number)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(|(_, value)| value.as_ref())
    }

    /// `number` must be above every earlier one.
    pub fn push(&mut self, number: u64, value: T) {
        self.slots.push_back((number, Some(value)));
        self.live += 1;
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut T> {
        let position = self.position(number)?;
        self.slots[position].1.as_mut()
    }

    pub fn remove(&mut self, number: u64) -> Option<T> {
        let position = self.position(number)?;
        let value = self.slots[position].1.take()?;
        self.live -= 1;
        while let Some((_, None)) = self.slots.front() {
            self.slots.pop_front();
        }
        if self.slots.len() > 2 * self.live + 64 {
            self.slots.retain(|(_, value)| value.is_some());
        }
        Some(value)
    }

    /// Removes the first entry, if its number is at most `last`.
    pub fn pop_through(&mut self, last: u64) -> Option<(u64, T)> {
        let first = self.first().filter(|&first| first <= last)?;
        Some((first, self.remove(first)?))
    }

    /// Removes the first entry whose number is from `first` to `last`.
    pub fn pop_within(&mut self, first: u64, last: u64) -> Option<(u64, T)> {
        if self.first()? >= first {
            return self.pop_through(last);
        }
        let within = self.slots.range(self.slots.partition_point(|(number, _)| *number < first)..);
        let number = within.take_while(|(number, _)| *number <= last).find(|(_, value)| value.is_some())?.0;
        Some((number, self.remove(number)?))
    }

    pub fn retain(&mut self, is_kept: impl Fn(&T) -> bool) {
        self.slots.retain(|(_, value)| value.as_ref().is_some_and(&is_kept));
        self.live = self.slots.len();
    }

    /// Puts back entries that were removed.
    pub fn restore(&mut self, entries: impl Iterator<Item = (u64, T)>) {
        self.slots.retain(|(_, value)| value.is_some());
        self.slots.extend(entries.map(|(number, value)| (number, Some(value))));
        self.slots.make_contiguous().sort_by_key(|(number, _)| *number);
        self.live = self.slots.len();
    }

    pub fn shrink(&mut self) {
        self.slots.shrink_to(self.slots.len() * 2);
    }

    fn position(&self, number: u64) -> Option<usize> {
        let if_dense = usize::try_from(number.checked_sub(self.first()?)?).ok()?;
        match self.slots.get(if_dense) {
            Some((found, _)) if *found == number => Some(if_dense),
            _ => self.slots.binary_search_by_key(&number, |(number, _)| *number).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn behaves_as_an_ordered_map_and_forgets_what_left() {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut ledger, mut model) = (Ledger::default(), BTreeMap::new());
        let mut next = 0;
        for _ in 0..20_000 {
            let recent = next - rng.u64(..=next.min(8));
            match rng.u16(..1000) {
                0..300 => {
                    next += rng.u64(1..3);
                    ledger.push(next, next);
                    model.insert(next, next);
                }
                300 => {
                    let taken: Vec<_> = std::iter::from_fn(|| ledger.pop_through(recent)).collect();
                    assert!(
                        taken.iter().map(|(number, _)| number).eq(model.range(..=recent).map(|(n, _)| n))
                    );
                    ledger.restore(taken.into_iter());
                }
                301..320 => {
                    let expected = model.extract_if(recent..=recent + 2, |_, _| true).next();
                    assert_eq!(ledger.pop_within(recent, recent + 2), expected);
                }
                _ => assert_eq!(ledger.remove(recent), model.remove(&recent)),
            }
            assert_eq!((ledger.len(), ledger.first()), (model.len(), model.keys().next().copied()));
            assert!(ledger.slots.len() <= 2 * model.len() + 64);
        }
        assert!(ledger.values().eq(model.values()));
    }
}
