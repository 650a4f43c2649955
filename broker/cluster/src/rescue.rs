//! Which groups have lost their majority, and the survivor that each is to begin again from.

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_core::ids::{NodeId, QueueId};
use warren_core::metadata::{Metadata, QueueRecord};
use warren_core::roster::{NodeRecord, Roster, Stage};

use crate::{METADATA, Position};

#[derive(Default)]
pub struct Damage {
    /// The members that do not answer.
    pub missing: Vec<NodeRecord>,
    /// The node with the newest metadata, if that group has no majority.
    pub metadata: Option<NodeId>,
    /// Each with the node of its newest copy, if there is one.
    pub queues: Vec<(Arc<QueueRecord>, Option<NodeId>)>,
}

/// What the nodes that answer say of themselves.
#[derive(Default)]
pub struct Survey {
    positions: BTreeMap<NodeId, BTreeMap<QueueId, Position>>,
    metadata_voters: BTreeMap<NodeId, Vec<NodeId>>,
}

impl Survey {
    pub fn add(
        &mut self,
        node: NodeId,
        positions: impl IntoIterator<Item = (QueueId, Position)>,
        metadata_voters: Vec<NodeId>,
    ) {
        self.positions.insert(node, positions.into_iter().collect());
        self.metadata_voters.insert(node, metadata_voters);
    }

    /// Nodes that `known` lacks have joined since recovery began, and they and their queues are sound.
    /// `voters` gives those of a queue that has a leader.
    pub fn damage(
        &self,
        metadata: &Metadata,
        known: &Roster,
        voters: impl Fn(QueueId) -> Option<Vec<NodeId>>,
    ) -> Damage {
        let is_broken = |queue: &&Arc<QueueRecord>| {
            // The group's voters are one of these three sets.
            let without = |stage| {
                queue.placement.replicas.iter().filter(move |it| it.stage != stage).map(|it| it.id.node())
            };
            let is_doubtful = self.lacks_majority(queue.placement.nodes())
                || [Stage::Joining, Stage::Leaving]
                    .into_iter()
                    .any(|stage| self.lacks_majority(without(stage)));
            queue.durable
                && queue.placement.nodes().all(|node| known.get(node).is_some())
                && is_doubtful
                && voters(queue.id).is_none_or(|voters| self.lacks_majority(voters))
        };
        let is_missing = |node: NodeId| known.get(node).is_some() && !self.positions.contains_key(&node);
        let queues = metadata.queues().filter(is_broken);
        Damage {
            missing: metadata.roster().nodes().filter(|it| is_missing(it.info.id)).cloned().collect(),
            metadata: self
                .best(METADATA, self.positions.keys().copied())
                .filter(|best| self.lacks_majority(self.metadata_voters[best].iter().copied())),
            queues: queues
                .map(|queue| (queue.clone(), self.best(queue.id, queue.placement.nodes())))
                .collect(),
        }
    }

    fn lacks_majority(&self, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        nodes.into_iter().map(|node| if self.positions.contains_key(&node) { 1 } else { -1 }).sum::<i32>()
            <= 0
    }

    fn best(&self, group: QueueId, nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        let newness = |node| self.positions.get(&node)?.get(&group).map(|last| (last.term, last.index, node));
        nodes.filter_map(newness).max().map(|(.., node)| node)
    }
}
