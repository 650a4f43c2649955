//! The cluster's nodes, and which of them hold each queue. Part of the metadata.

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::ids::{Incarnation, NodeId, QueueId, ReplicaId};

/// The most nodes in one cluster.
pub const MAX_NODES: usize = 64;

/// How a node presents itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    pub id: NodeId,
    pub name: String,
    /// The `host:port` that peers dial.
    pub address: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeStatus {
    Active,
    Decommissioning,
    /// A node of the same name came with an empty disk, or this one was given up. It is not expected back.
    Replaced,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub info: NodeInfo,
    pub status: NodeStatus,
    /// The latest boot that the node has announced; 0 before its first.
    pub boot: u64,
    #[serde(default)]
    pub zone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RosterChange {
    /// Adds a node, which replaces any member of the same name.
    Admit(NodeInfo),
    /// A node has started. What did not outlive its last run can go.
    Booted {
        node: NodeInfo,
        boot: u64,
    },
    Decommission(NodeId),
    Recommission(NodeId),
    /// Forgets a node that was leaving, and refuses its id for good.
    Remove(NodeId),
    /// Gives a node up, as if another had replaced it.
    Lose(NodeId),
    SetZone(NodeId, Option<String>),
    /// Asks for replicas and leaders to be evened out.
    Spread,
    /// They are even, as of this request.
    SpreadDone(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RosterError {
    #[error("node {0} is not a member of the cluster")]
    Unknown(NodeId),
    #[error("node {0} was removed from the cluster and cannot return with its old data")]
    Removed(NodeId),
    #[error("node '{0}' is the last active node")]
    LastActive(String),
    #[error("node '{0}' is not leaving")]
    NotLeaving(String),
    #[error("a cluster has at most {MAX_NODES} nodes")]
    Full,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    nodes: OrdMap<NodeId, NodeRecord>,
    removed: OrdSet<NodeId>,
    #[serde(default)]
    spreads_asked: u64,
    #[serde(default)]
    spreads_done: u64,
}

impl Roster {
    pub fn get(&self, node: NodeId) -> Option<&NodeRecord> {
        self.nodes.get(&node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeRecord> {
        self.nodes.values()
    }

    pub fn active(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|node| node.status == NodeStatus::Active).map(|node| node.info.id)
    }

    pub fn is_active(&self, node: NodeId) -> bool {
        self.get(node).is_some_and(|node| node.status == NodeStatus::Active)
    }

    pub fn is_removed(&self, node: NodeId) -> bool {
        self.removed.contains(&node)
    }

    /// The latest request to even out, unless it is done.
    pub fn spreading(&self) -> Option<u64> {
        Some(self.spreads_asked).filter(|&asked| asked > self.spreads_done)
    }

    /// Whether two nodes are known to fail together.
    pub fn share_zone(&self, one: NodeId, other: NodeId) -> bool {
        let zone = |node| self.get(node)?.zone.as_ref();
        zone(one).is_some() && zone(one) == zone(other)
    }

    /// The member that answers to `name` now.
    pub fn named(&self, name: &str) -> Option<&NodeRecord> {
        self.nodes().find(|node| node.info.name == name && node.status != NodeStatus::Replaced)
    }

    /// Whether this run of a node is known to be over.
    pub fn has_ended(&self, incarnation: Incarnation) -> bool {
        match self.get(incarnation.node) {
            Some(node) => node.boot > incarnation.boot || node.status == NodeStatus::Replaced,
            None => self.is_removed(incarnation.node),
        }
    }

    /// Returns the node, if any, whose last run this change shows to be over.
    pub fn apply(&mut self, change: RosterChange) -> Result<Option<NodeId>, RosterError> {
        match change {
            RosterChange::Admit(info) => self.admit(info),
            RosterChange::Booted { node, boot } => {
                let record = self.member(node.id)?;
                let ended = (boot > record.boot).then_some(node.id);
                if ended.is_some() {
                    (record.info, record.boot) = (node, boot);
                }
                Ok(ended)
            }
            RosterChange::Decommission(node) => {
                let is_last = self.active().all(|other| other == node);
                let record = self.member(node)?;
                if is_last {
                    return Err(RosterError::LastActive(record.info.name.clone()));
                }
                if record.status == NodeStatus::Active {
                    record.status = NodeStatus::Decommissioning;
                }
                Ok(None)
            }
            RosterChange::Recommission(node) => {
                let record = self.member(node)?;
                if record.status == NodeStatus::Decommissioning {
                    record.status = NodeStatus::Active;
                }
                Ok(None)
            }
            RosterChange::Remove(node) => {
                let record = self.member(node)?;
                if record.status == NodeStatus::Active {
                    return Err(RosterError::NotLeaving(record.info.name.clone()));
                }
                self.nodes.remove(&node);
                self.removed.insert(node);
                Ok(Some(node))
            }
            RosterChange::Lose(node) if self.is_removed(node) => Ok(None),
            RosterChange::Lose(node) => {
                self.member(node)?.status = NodeStatus::Replaced;
                // The survivors may all have been leaving.
                let leaver =
                    self.nodes().find(|it| it.status == NodeStatus::Decommissioning).map(|it| it.info.id);
                if let Some(stayer) = leaver.filter(|_| self.active().next().is_none()) {
                    self.member(stayer)?.status = NodeStatus::Active;
                }
                Ok(Some(node))
            }
            RosterChange::SetZone(node, zone) => {
                self.member(node)?.zone = zone;
                Ok(None)
            }
            RosterChange::Spread => {
                self.spreads_asked += 1;
                Ok(None)
            }
            RosterChange::SpreadDone(request) => {
                self.spreads_done = request;
                Ok(None)
            }
        }
    }

    fn member(&mut self, node: NodeId) -> Result<&mut NodeRecord, RosterError> {
        self.nodes.get_mut(&node).ok_or(RosterError::Unknown(node))
    }

    fn admit(&mut self, info: NodeInfo) -> Result<Option<NodeId>, RosterError> {
        if self.is_removed(info.id) {
            return Err(RosterError::Removed(info.id));
        }
        if self.nodes.contains_key(&info.id) {
            return Ok(None);
        }
        if self.nodes.len() >= MAX_NODES {
            return Err(RosterError::Full);
        }
        let replaced = self.named(&info.name).map(|node| node.info.id);
        if let Some(old) = replaced {
            self.member(old)?.status = NodeStatus::Replaced;
        }
        self.nodes.insert(info.id, NodeRecord { info, status: NodeStatus::Active, boot: 0, zone: None });
        Ok(replaced)
    }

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
