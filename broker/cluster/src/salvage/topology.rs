//! The metadata that a salvaged directory starts from.

use std::sync::Arc;

use warren_core::ids::{ClusterId, Incarnation, NodeId, QueueId, ReplicaId};
use warren_core::metadata::{Command, Metadata, Outcome, QueueDeclaration, QueueRecord, VhostUpdate};
use warren_core::policy::kind_name;
use warren_core::queue::QueueKind;
use warren_core::roster::{NodeInfo, RosterChange, Site};
use warren_storage::{Result, StorageError};

use super::gather::Trail;
use crate::control::SalvagedMetadata;
use crate::founding::Charter;
use crate::group::{Group, Position};
use crate::journal::{METADATA, SavedControl};

/// Where the queues go whose names are lost.
const VHOST: &str = "salvaged";
/// Past any index that lost entries can have had: a queue takes only settings from a higher one than its last.
const LEAP: u64 = 1 << 32;
const LEAP_FROM_NOTHING: u64 = 1 << 48;

pub(super) struct Topology {
    trail: Trail<SavedControl>,
    salvaged: SalvagedMetadata,
}

impl Topology {
    /// Applies the whole log, committed or not.
    pub fn replay(trail: Trail<SavedControl>) -> Result<Self> {
        let mut salvaged = SalvagedMetadata::default();
        if let Some(saved) = &trail.saved {
            salvaged = SalvagedMetadata::decode(&saved.state)?;
            saved.group.commands().try_for_each(|entry| salvaged.apply(entry, false))?;
        }
        trail.later_commands().try_for_each(|entry| salvaged.apply(entry, true))?;
        Ok(Self { trail, salvaged })
    }

    pub fn metadata(&self) -> &Metadata {
        self.salvaged.get()
    }

    pub fn is_lost(&self) -> bool {
        self.trail.saved.is_none()
    }

    pub fn skipped(&self) -> u64 {
        self.salvaged.skipped
    }

    /// The directory's node, if it is its cluster's only one.
    pub fn lone_node(&self, known: Option<NodeId>) -> Option<NodeId> {
        let saved = self.trail.saved.as_ref().filter(|it| !it.removed && !self.salvaged.has_admitted)?;
        let nodes: Vec<NodeId> = self.metadata().roster().nodes().map(|node| node.info.id).collect();
        // The entry that admitted a peer may be the one that is lost.
        let has_stranger = self.salvaged.later_proposers.iter().any(|node| !nodes.contains(node));
        if has_stranger || self.trail.later_changes_members() {
            return None;
        }
        match nodes[..] {
            [node] if known.is_none_or(|me| me == node) && saved.group.members().all().next().is_some() => {
                Some(node)
            }
            _ => None,
        }
    }

    /// Makes `me` the only member of a new cluster, and the home of every queue.
    pub fn detach(&mut self, me: NodeId) {
        let metadata = self.salvaged.get_mut();
        // The node gives its real name and address when it starts.
        let info = NodeInfo { id: me, name: format!("salvaged-{me}"), address: String::new() };
        let changes = [RosterChange::Admit(info), RosterChange::Recommission(me)];
        changes.into_iter().for_each(|change| _ = metadata.apply(Command::Roster(change)));
        for queue in metadata.queues().filter(|queue| queue.durable).cloned().collect::<Vec<_>>() {
            metadata.apply(Command::Place { queue: queue.id, placement: queue.placement.rescued_by(me) });
        }
        let others = metadata.roster().nodes().map(|node| node.info.id).filter(|&node| node != me);
        for node in others.collect::<Vec<_>>() {
            metadata.apply(Command::Roster(RosterChange::Lose(node)));
            metadata.apply(Command::Roster(RosterChange::Remove(node)));
        }
    }

    /// Declares a queue for messages whose own is unknown.
    pub fn declare_nameless(
        &mut self,
        was: QueueId,
        kind: QueueKind,
        me: NodeId,
    ) -> Result<Arc<QueueRecord>> {
        let metadata = self.salvaged.get_mut();
        if metadata.vhost(VHOST).is_none() {
            metadata
                .apply(Command::PutVhost(VhostUpdate { name: VHOST.to_owned(), ..VhostUpdate::default() }));
        }
        let mut name = format!("queue-{}", was.0);
        while metadata.queue(VHOST, &name).is_some() {
            name.push_str("-again");
        }
        let mut declaration = QueueDeclaration::new(VHOST, name, Site { node: me, unreachable: Vec::new() });
        declaration.arguments.insert("x-queue-type", kind_name(kind));
        let declared = match metadata.apply(Command::DeclareQueue(declaration)).result {
            Ok(Outcome::Queue { id, .. }) => metadata.queue_by_id(id).cloned().ok_or("it is gone".to_owned()),
            other => Err(format!("{other:?}")),
        };
        declared
            .map_err(|cause| StorageError::damaged("wal-*", format!("queue {} has no place: {cause}", was.0)))
    }

    pub fn recorded_boot(&self, node: NodeId) -> u64 {
        self.metadata().roster().get(node).map_or(0, |node| node.boot)
    }

    pub fn into_unchanged(self) -> Option<SavedControl> {
        self.trail.saved
    }

    /// Begins the group again from `me` alone, in the cluster `new` or else in its own.
    pub fn into_alone(self, me: Incarnation, new: Option<ClusterId>) -> Result<SavedControl> {
        let saved = self.trail.saved.as_ref();
        let reach = self.trail.reach(saved.map(|saved| &saved.group));
        let leap = if saved.is_some() { LEAP } else { LEAP_FROM_NOTHING };
        let at = Position { index: reach.index + leap, term: reach.term + 1 };
        let charter = match (new, saved) {
            (None, Some(saved)) => saved.charter.clone(),
            (new, _) => {
                let founders = self.metadata().roster().nodes().map(|node| node.info.clone());
                Charter::new(new.unwrap_or(ClusterId(1)), founders.collect())
            }
        };
        let group = Group::alone(METADATA, ReplicaId::founding(me.node), at, fastrand::Rng::with_seed(0))?;
        Ok(SavedControl { charter, removed: false, group: group.save(), state: self.salvaged.encode() })
    }
}
