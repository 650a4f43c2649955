//! Which edition of a queue's arguments each connection on this node has declared, so that an
//! administrator can see when every application has caught up with an edit.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use warren_core::ids::{Millis, QueueId};
use warren_core::metadata::{Edition, Metadata, QueueRecord};

/// Who has declared a queue in one way, or in any earlier way.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Declared {
    /// Those that are still open.
    pub connections: u64,
    /// The latest declaration that was out of date when it was made.
    pub last_outdated: Option<Millis>,
}

impl Declared {
    pub fn plus(self, other: Self) -> Self {
        Self {
            connections: self.connections.saturating_add(other.connections),
            last_outdated: self.last_outdated.max(other.last_outdated),
        }
    }
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<(QueueId, Edition), Declared>,
    prune_at: usize,
}

impl Table {
    fn leave(&mut self, key: (QueueId, Edition)) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        entry.connections = entry.connections.saturating_sub(1);
        if entry.connections == 0 && entry.last_outdated.is_none() {
            self.entries.remove(&key);
        }
    }

    /// Keeps the table within twice the number of editions that exist.
    fn prune(&mut self, metadata: &Metadata) {
        if self.entries.len() >= self.prune_at {
            self.entries.retain(|&(id, edition), entry| {
                entry.connections > 0 || metadata.queue_by_id(id).is_some_and(|it| it.editions.has(edition))
            });
            self.prune_at = 2 * self.entries.len() + 16;
        }
    }
}

#[derive(Clone, Default)]
pub struct Declarers(Arc<Mutex<Table>>);

impl Declarers {
    pub fn connection(&self) -> Declarer {
        Declarer { all: self.clone(), editions: HashMap::new(), prune_at: 0 }
    }

    /// For each queue, or `only` one, who has declared an edition other than the present one.
    pub fn outdated(&self, metadata: &Metadata, only: Option<QueueId>) -> Vec<(QueueId, Declared)> {
        let (first, last) = only.map_or((QueueId(0), QueueId(u64::MAX)), |id| (id, id));
        let is_outdated =
            |id, edition| metadata.queue_by_id(id).is_some_and(|queue| queue.editions.current() != edition);
        (self.lock().entries.range((first, 0)..=(last, Edition::MAX)))
            .filter(|&(&(id, edition), _)| is_outdated(id, edition))
            .map(|(&(id, _), &declared)| (id, declared))
            .collect()
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One connection. It counts until this is dropped.
pub struct Declarer {
    all: Declarers,
    editions: HashMap<QueueId, Edition>,
    prune_at: usize,
}

impl Declarer {
    pub fn note(&mut self, queue: &QueueRecord, edition: Edition, metadata: &Metadata, now: Millis) {
        let (before, is_outdated) =
            (self.editions.insert(queue.id, edition), edition != queue.editions.current());
        if before == Some(edition) && !is_outdated {
            return;
        }
        let mut table = self.all.lock();
        let entry = table.entries.entry((queue.id, edition)).or_default();
        entry.connections += 1;
        entry.last_outdated = is_outdated.then_some(now).or(entry.last_outdated);
        before.into_iter().for_each(|before| table.leave((queue.id, before)));
        if self.editions.len() >= self.prune_at {
            let gone = self.editions.extract_if(|&id, _| metadata.queue_by_id(id).is_none());
            gone.for_each(|key| table.leave(key));
            self.prune_at = 2 * self.editions.len() + 16;
        }
        table.prune(metadata);
    }
}

impl Drop for Declarer {
    fn drop(&mut self) {
        let mut table = self.all.lock();
        self.editions.drain().for_each(|key| table.leave(key));
    }
}
