//! What an exchange keeps beside its bindings in order to match them quickly.

use bytes::Bytes;

use super::small_map::SmallMap;
use super::topic::Trie;
use crate::metadata::{Destination, ExchangeKind};

#[derive(Clone, Copy)]
pub enum Edit {
    Add,
    Remove,
}

/// Destinations, each with the number of bindings that lead to it.
#[derive(Clone, Default, PartialEq)]
pub struct Destinations(SmallMap<Destination, u32>);

impl Destinations {
    pub fn edit(&mut self, edit: Edit, destination: &Destination) {
        let count = self.0.get(destination).copied().unwrap_or(0);
        let count = match edit {
            Edit::Add => count + 1,
            Edit::Remove => count.saturating_sub(1),
        };
        self.0.set(destination.clone(), Some(count).filter(|&count| count > 0));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn visit<'a>(&'a self, found: &mut impl FnMut(&'a Destination)) {
        self.0.for_each(|destination, _| found(destination));
    }
}

#[derive(Clone, Default, PartialEq)]
pub enum Index {
    Direct(SmallMap<Bytes, Destinations>),
    Fanout(Destinations),
    Topic(Trie),
    /// Headers and consistent-hash exchanges look at every binding.
    #[default]
    None,
}

impl Index {
    pub fn new(kind: ExchangeKind) -> Self {
        match kind {
            ExchangeKind::Direct => Self::Direct(SmallMap::default()),
            ExchangeKind::Fanout | ExchangeKind::FederationUpstream => Self::Fanout(Destinations::default()),
            ExchangeKind::Topic => Self::Topic(Trie::default()),
            ExchangeKind::Headers | ExchangeKind::ConsistentHash => Self::None,
        }
    }

    pub fn edit(&mut self, edit: Edit, key: &Bytes, destination: &Destination) {
        match self {
            Self::Direct(by_key) => {
                let mut bound = by_key.get(key).cloned().unwrap_or_default();
                bound.edit(edit, destination);
                by_key.set(key.clone(), Some(bound).filter(|bound| !bound.is_empty()));
            }
            Self::Fanout(bound) => bound.edit(edit, destination),
            Self::Topic(trie) => trie.edit(edit, key, destination),
            Self::None => {}
        }
    }

    pub fn visit<'a>(&'a self, keys: &[&[u8]], found: &mut impl FnMut(&'a Destination)) {
        match self {
            Self::Direct(by_key) => {
                keys.iter().filter_map(|&key| by_key.get(key)).for_each(|bound| bound.visit(found));
            }
            Self::Fanout(bound) => bound.visit(found),
            Self::Topic(trie) => keys.iter().for_each(|key| trie.visit(key, found)),
            Self::None => {}
        }
    }
}

impl std::fmt::Debug for Index {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Index(..)")
    }
}
