//! A persistent map that is one flat slice while it is small, as nearly all in a routing index are.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use imbl::HashMap;

const MAX_FLAT: usize = 8;

#[derive(Clone)]
pub enum SmallMap<K, V> {
    Flat(Arc<[(K, V)]>),
    Hashed(HashMap<K, V>),
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self::Flat(Arc::default())
    }
}

impl<K: Ord + Hash + Clone, V: Clone> SmallMap<K, V> {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Flat(entries) => entries.is_empty(),
            Self::Hashed(entries) => entries.is_empty(),
        }
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Flat(entries) => {
                entries.iter().find(|(own, _)| own.borrow() == key).map(|(_, value)| value)
            }
            Self::Hashed(entries) => entries.get(key),
        }
    }

    /// Sets the key's value, or removes the key.
    pub fn set(&mut self, key: K, value: Option<V>) {
        match (&mut *self, value) {
            (Self::Hashed(entries), Some(value)) => drop(entries.insert(key, value)),
            (Self::Hashed(entries), None) => drop(entries.remove(&key)),
            (Self::Flat(entries), value) => {
                let mut next: Vec<_> = entries.iter().filter(|(own, _)| *own != key).cloned().collect();
                if let Some(value) = value {
                    next.push((key, value));
                }
                *self = match next.len() {
                    ..=MAX_FLAT => Self::Flat(next.into()),
                    _ => Self::Hashed(next.into_iter().collect()),
                };
            }
        }
    }

    /// In no particular order.
    pub fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a K, &'a V)) {
        match self {
            Self::Flat(entries) => entries.iter().for_each(|(key, value)| visit(key, value)),
            Self::Hashed(entries) => entries.iter().for_each(|(key, value)| visit(key, value)),
        }
    }

    fn entries(&self) -> Vec<(&K, &V)> {
        let mut entries = Vec::new();
        self.for_each(|key, value| entries.push((key, value)));
        entries.sort_by_key(|&(key, _)| key);
        entries
    }
}

impl<K: Ord + Hash + Clone, V: Clone + PartialEq> PartialEq for SmallMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.entries() == other.entries()
    }
}
