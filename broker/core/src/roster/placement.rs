//! Which nodes hold a queue.

use serde::{Deserialize, Serialize};

use super::Roster;
use crate::ids::{NodeId, QueueId, ReplicaId};

impl Roster {
    /// Chooses the nodes of a new queue, its first leader first. Rotating by queue id spreads the load.
    pub fn place(&self, queue: QueueId, count: usize, leader: Leader, site: &Site) -> Placement {
        let mut nodes: Vec<NodeId> = self.active().collect();
        let turn = queue.0 as usize % nodes.len().max(1);
        nodes.rotate_left(turn);
        nodes.sort_by_key(|&node| {
            (site.unreachable.contains(&node), leader == Leader::Balanced || node != site.node)
        });
        if leader == Leader::Pinned || nodes.is_empty() {
            nodes = vec![site.node];
        }
        for taken in 1..count.min(nodes.len()) {
            let (chosen, rest) = nodes.split_at_mut(taken);
            let neighbours = |node| chosen.iter().filter(|&&other| self.share_zone(node, other)).count();
            rest.sort_by_key(|&node| (site.unreachable.contains(&node), neighbours(node)));
        }
        let voter = |node| Replica { id: ReplicaId::founding(node), stage: Stage::Voter };
        let replicas: Vec<Replica> = nodes.into_iter().take(count.max(1)).map(voter).collect();
        Placement {
            revision: 0,
            founders: replicas.iter().map(|replica| replica.id).collect(),
            replicas,
            ..Placement::default()
        }
    }
}

/// The node that a queue is declared on, and what that node knew of the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub node: NodeId,
    pub unreachable: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leader {
    /// On the declaring node, unless that is leaving.
    ClientLocal,
    Balanced,
    /// On the declaring node alone, always: for queues that end with that node's run.
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The group's leader is to add it, fill it and promote it.
    Joining,
    Voter,
    /// The group's leader is to remove it. Its node keeps it until the leader reports that done.
    Leaving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub id: ReplicaId,
    pub stage: Stage,
}

/// A node holds a replica of a queue exactly while it is listed here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Rises by one with each change; a change made from an older revision is refused.
    pub revision: u64,
    /// The group's first configuration, which a founder that was away needs in order to start.
    pub founders: Vec<ReplicaId>,
    pub replicas: Vec<Replica>,
    /// The node that is to lead whenever it can.
    #[serde(default)]
    pub leader: Option<NodeId>,
    /// The generation in which the group last began again from its one founder, or 0.
    #[serde(default)]
    pub rescued: u16,
    #[serde(default)]
    pub by_hand: Option<ByHand>,
}

/// A number of members that came from adding or removing one. It ends when the configured number changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByHand {
    pub members: usize,
    pub instead_of: usize,
}

impl Placement {
    pub fn on(&self, node: NodeId) -> Option<Replica> {
        self.replicas.iter().copied().find(|replica| replica.id.node() == node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.replicas.iter().map(|replica| replica.id.node())
    }

    pub fn is_settled(&self) -> bool {
        self.replicas.iter().all(|replica| replica.stage == Stage::Voter)
    }

    /// The next revision, with `edit` made to its replicas.
    pub fn revised(&self, edit: impl FnOnce(&mut Vec<Replica>)) -> Self {
        let mut next = Self { revision: self.revision + 1, ..self.clone() };
        edit(&mut next.replicas);
        next
    }

    /// The next revision, in which `node` alone holds the queue: with what it has, or else empty.
    pub fn rescued_by(&self, node: NodeId) -> Self {
        let fresh = self.next_id(node);
        let id = self.on(node).map_or(fresh, |replica| replica.id);
        let alone = self.revised(|replicas| *replicas = vec![Replica { id, stage: Stage::Voter }]);
        Self { founders: vec![id], rescued: fresh.generation(), ..alone }
    }

    /// The id that `node` gets by joining in the next revision.
    pub fn next_id(&self, node: NodeId) -> ReplicaId {
        ReplicaId::new(node, (self.revision % u64::from(u16::MAX)) as u16 + 1)
    }
}
