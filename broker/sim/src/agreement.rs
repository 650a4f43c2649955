//! Replicas that have applied the same entries must be the same.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Debug;

use warren_cluster::{Control, METADATA, Position, ReplicaView, Shard};
use warren_core::ids::QueueId;
use warren_core::metadata::Metadata;
use warren_core::queue::{MessageId, Queue};

use crate::history::History;
use crate::label::Label;
use crate::summary::Milestone;

/// Copying a queue's state at every index would take longer than the rest of the run.
const SAMPLING: u64 = 8;

/// A queue and its epoch. A new epoch may use the indexes and message ids of an older one again.
type Lineage = (QueueId, u64);

#[derive(Default)]
pub struct Agreement {
    terms: BTreeMap<(Lineage, u64), u64>,
    metadata: BTreeMap<u64, Metadata>,
    queues: BTreeMap<(Lineage, u64), Queue>,
    messages: BTreeMap<(Lineage, MessageId), Label>,
}

/// Keeps the first value for each key, and holds later ones to it. Returns whether there was one.
fn agree<K: Ord + Debug, V: Clone + PartialEq + Debug>(
    what: &str,
    seen: &mut BTreeMap<K, V>,
    (key, value): (K, &V),
    history: &mut History,
) -> bool {
    match seen.entry(key) {
        Entry::Vacant(entry) => {
            entry.insert(value.clone());
            false
        }
        Entry::Occupied(entry) => {
            if entry.get() != value {
                history.violate(format!(
                    "replicas differ in {what} {:?}:\n{:?}\n{value:?}",
                    entry.key(),
                    entry.get()
                ));
            }
            true
        }
    }
}

impl Agreement {
    /// The metadata of the node that has come furthest.
    pub fn newest(&self) -> Option<&Metadata> {
        self.metadata.values().next_back()
    }

    fn compare_term(&mut self, lineage: Lineage, applied: Position, history: &mut History) {
        agree("the term of entry", &mut self.terms, ((lineage, applied.index), &applied.term), history);
    }

    pub fn watch_control(&mut self, control: &Control, history: &mut History) {
        if let Some((standing, metadata)) = control.replica().filter(|(it, _)| it.applied.index > 0) {
            self.compare_term((METADATA, 0), standing.applied, history);
            agree("the metadata at entry", &mut self.metadata, (standing.applied.index, metadata), history);
        }
    }

    pub fn watch_shard(&mut self, shard: &Shard, history: &mut History) {
        shard.replicas().for_each(|replica| self.watch_replica(&replica, SAMPLING, history));
    }

    fn watch_replica(&mut self, replica: &ReplicaView<'_>, sampling: u64, history: &mut History) {
        // A group of one may begin again from another state, if a crash takes its first checkpoint.
        let Some(applied) = replica.standing.as_ref().filter(|it| it.members > 1).map(|it| it.applied) else {
            return;
        };
        let lineage = (replica.queue, replica.state.epoch());
        self.compare_term(lineage, applied, history);
        if applied.index.is_multiple_of(sampling)
            && agree(
                "the state at entry",
                &mut self.queues,
                ((lineage, applied.index), replica.state),
                history,
            )
        {
            history.reach(Milestone::StatesCompared);
        }
    }

    /// Also reads every message. Those of one publisher must wait in its order, unless `may_repeat`.
    pub fn audit(&mut self, replica: &ReplicaView<'_>, may_repeat: bool, history: &mut History) {
        self.watch_replica(replica, 1, history);
        let lineage = (replica.queue, replica.state.epoch());
        // Ids are comparable within one priority, and a queue's conversion changes the default.
        for run in labels(replica).chunk_by(|(earlier, _), (later, _)| later - earlier < 1 << 32) {
            let mut latest = BTreeMap::new();
            for &(id, label) in run {
                agree("message", &mut self.messages, ((lineage, id), &label), history);
                if latest.insert(label.publisher, label.sequence) >= Some(label.sequence) && !may_repeat {
                    history.violate(format!("{:?} holds {label:?} twice or out of order", replica.queue));
                }
            }
        }
    }
}

/// The messages that a replica holds.
pub fn labels(replica: &ReplicaView<'_>) -> Vec<(MessageId, Label)> {
    let messages = replica.messages().unwrap_or_else(|error| panic!("{:?}: {error}", replica.queue));
    let label = |body| Label::of(body).unwrap_or_else(|| panic!("{:?} holds a damaged body", replica.queue));
    messages.iter().map(|stored| (stored.id, label(stored.message.parts().body))).collect()
}
