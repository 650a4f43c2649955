//! The cluster's nodes, and which of them hold each queue. Part of the metadata.

mod placement;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

pub use self::placement::{ByHand, Leader, Placement, Replica, Site, Stage};
use crate::ids::{Incarnation, NodeId};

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
    /// The newest version of the peer protocol that it speaks, as of that boot.
    #[serde(default)]
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RosterChange {
    /// Adds a node, which replaces any member of the same name.
    Admit(NodeInfo),
    /// A node has started. What did not outlive its last run can go.
    Booted {
        node: NodeInfo,
        boot: u64,
        #[serde(default)]
        version: u32,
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
            RosterChange::Booted { node, boot, version } => {
                let record = self.member(node.id)?;
                let ended = (boot > record.boot).then_some(node.id);
                if ended.is_some() {
                    (record.info, record.boot, record.version) = (node, boot, version);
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
        self.nodes.insert(
            info.id,
            NodeRecord { info, status: NodeStatus::Active, boot: 0, zone: None, version: 0 },
        );
        Ok(replaced)
    }
}
