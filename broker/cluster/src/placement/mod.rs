//! The reconciler on the metadata leader: it moves every queue toward its target replica count and
//! off the nodes that are leaving.
//!
//! It only marks replicas as joining or leaving. Each queue's leader makes the change in Raft and
//! then reports it with [`completed`].

mod spread;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use warren_core::ids::{NodeId, ReplicaId};
use warren_core::metadata::{Command, Metadata, QueueRecord};
use warren_core::queue::QueueKind;
use warren_core::roster::{ByHand, NodeStatus, Placement, Replica, Roster, RosterChange, Stage};

use crate::contacts::Contacts;
use crate::group::Members;

const MAX_METADATA_VOTERS: usize = 5;
/// How many queues move at once.
const MAX_MOVING: usize = 32;
const MAX_BLOCKERS: usize = 10;

/// The members that a queue's group is to have.
///
/// A leader with old metadata may take the vote of a replica that the placement has as a voter. If its disk is
/// lost before it has the vote back, the group must not wait for it.
pub(crate) fn queue_members(placement: &Placement, roster: &Roster, current: &Members) -> Members {
    let is_wanted = |replica: &&Replica| match replica.stage {
        Stage::Joining => true,
        Stage::Voter => current.voters.contains(&replica.id) || !is_lost(roster, replica),
        Stage::Leaving => false,
    };
    Members::new(placement.replicas.iter().filter(is_wanted).map(|it| it.id), [])
}

fn is_lost(roster: &Roster, replica: &Replica) -> bool {
    roster.get(replica.id.node()).is_some_and(|node| node.status == NodeStatus::Replaced)
}

/// The placement once the group has [`queue_members`].
pub(crate) fn completed(placement: &Placement) -> Placement {
    placement.revised(|replicas| {
        replicas.retain(|replica| replica.stage != Stage::Leaving);
        replicas.iter_mut().for_each(|replica| replica.stage = Stage::Voter);
    })
}

/// The members that the metadata group is to have. A voter keeps its seat while it is active, and a
/// leaving node stays a learner so that it hears of its own removal.
pub(crate) fn metadata_members(roster: &Roster, current: &Members, contacts: &Contacts) -> Members {
    let is_voter = |id: &ReplicaId| current.voters.contains(id);
    let eligible = roster.active().map(ReplicaId::founding);
    let mut voters: Vec<_> = eligible.filter(|id| is_voter(id) || contacts.is_reachable(id.node())).collect();
    voters.sort_by_key(|id| !is_voter(id));
    voters.truncate(MAX_METADATA_VOTERS);
    if voters.is_empty() {
        voters.clone_from(&current.voters);
    }
    let present = roster.nodes().filter(|node| node.status != NodeStatus::Replaced);
    let learners = present.map(|node| ReplicaId::founding(node.info.id)).filter(|id| !voters.contains(id));
    Members::new(voters.iter().copied(), learners)
}

pub(crate) fn is_metadata_settled(roster: &Roster, current: &Members) -> bool {
    current.voters.len() == roster.active().count().min(MAX_METADATA_VOTERS)
        && current.voters.iter().all(|id| roster.is_active(id.node()))
        && current.all().count() == roster.nodes().count()
}

/// The changes to propose next.
pub(crate) fn plan(metadata: &Metadata, metadata_members: &Members, contacts: &Contacts) -> Vec<Command> {
    let roster = metadata.roster();
    let queues: Vec<&QueueRecord> =
        metadata.queues().map(|queue| &**queue).filter(|queue| queue.durable).collect();
    let mut planner = Planner { roster, contacts, load: BTreeMap::new(), active: roster.active().count() };
    let mut moving = 0;
    for queue in &queues {
        for replica in &queue.placement.replicas {
            planner.shift(queue, replica.id.node(), (replica.stage != Stage::Leaving).into());
        }
        moving += usize::from(!queue.placement.is_settled() && can_move(&queue.placement, contacts));
    }

    let is_bare = |&node: &NodeId| {
        planner.load.keys().all(|&(holder, _)| holder != node)
            && !metadata_members.voters.contains(&ReplicaId::founding(node))
    };
    let leaving = roster.nodes().filter(|node| node.status != NodeStatus::Active).map(|node| node.info.id);
    let mut commands: Vec<_> =
        leaving.filter(is_bare).map(|node| Command::Roster(RosterChange::Remove(node))).collect();

    for queue in &queues {
        let placement = planner.rehome(queue).or_else(|| match queue.placement.is_settled() {
            false => planner.call_off(&queue.placement).or_else(|| planner.drop_lost_first(&queue.placement)),
            true if moving < MAX_MOVING => planner.next_move(queue).inspect(|_| moving += 1),
            true => None,
        });
        commands.extend(placement.map(|placement| Command::Place { queue: queue.id, placement }));
    }
    if roster.spreading().is_some() && commands.is_empty() && moving == 0 {
        let is_movable = |queue: &&QueueRecord| queue.kind.is_replicated() && queue.placement.is_settled();
        commands = planner.spread(&queues.into_iter().filter(is_movable).collect::<Vec<_>>());
    }
    commands
}

/// Whether a change can commit, and the group can go on afterwards.
fn can_move(placement: &Placement, contacts: &Contacts) -> bool {
    let except = |stage| placement.replicas.iter().filter(move |it| it.stage != stage).map(|it| it.id.node());
    let joiners_answer =
        placement.replicas.iter().all(|it| it.stage != Stage::Joining || contacts.is_reachable(it.id.node()));
    joiners_answer
        && contacts.has_majority(except(Stage::Joining))
        && contacts.has_majority(except(Stage::Leaving))
}

struct Planner<'a> {
    roster: &'a Roster,
    contacts: &'a Contacts,
    /// For each node, its replicas of replicated queues and, apart, its durable classic queues.
    load: BTreeMap<(NodeId, bool), isize>,
    active: usize,
}

impl Planner<'_> {
    /// How many of that kind of queue the node holds.
    fn load_of(&self, queue: &QueueRecord, node: NodeId) -> isize {
        self.load.get(&(node, queue.kind.is_replicated())).copied().unwrap_or(0)
    }

    fn shift(&mut self, queue: &QueueRecord, node: NodeId, change: isize) {
        *self.load.entry((node, queue.kind.is_replicated())).or_default() += change;
    }

    /// The other replicas that stay in the node's zone.
    fn neighbours(&self, placement: &Placement, node: NodeId, leaver: Option<NodeId>) -> usize {
        let stays = |&other: &NodeId| other != node && Some(other) != leaver && self.roster.is_active(other);
        placement.nodes().filter(stays).filter(|&other| self.roster.share_zone(node, other)).count()
    }

    fn spare_nodes(&self, placement: &Placement) -> impl Iterator<Item = NodeId> {
        self.roster.active().filter(|&node| self.contacts.can_lead(node) && placement.on(node).is_none())
    }

    fn take_roomiest(&mut self, queue: &QueueRecord) -> Option<NodeId> {
        let cost =
            |&node: &NodeId| (self.neighbours(&queue.placement, node, None), self.load_of(queue, node));
        let node = self.spare_nodes(&queue.placement).min_by_key(cost)?;
        self.shift(queue, node, 1);
        Some(node)
    }

    /// A group grows before it shrinks, so it never has fewer copies than it ends with.
    fn next_move(&mut self, queue: &QueueRecord) -> Option<Placement> {
        let placement = &queue.placement;
        let wanted = queue.target_replicas().min(self.active);
        let staying = placement.nodes().filter(|&node| self.roster.is_active(node)).count();
        if (staying, placement.replicas.len()) == (wanted, wanted)
            || !self.contacts.has_majority(placement.nodes())
        {
            return None;
        }
        // Of two copies of a classic queue, either is whole or the other leads. Of three, one could be stale.
        if staying < wanted && (queue.kind.is_replicated() || placement.replicas.len() == 1) {
            return Some(join(placement, self.take_roomiest(queue)?));
        }
        let urge = |&node: &NodeId| {
            let crowding = (self.neighbours(placement, node, None), self.load_of(queue, node));
            (!self.roster.is_active(node), !self.contacts.is_reachable(node), crowding)
        };
        // Of equals the oldest goes, so that a move is never undone.
        let leaver = placement.nodes().min_by_key(|node| Reverse(urge(node)))?;
        self.shift(queue, leaver, -1);
        Some(mark_leaving(placement, leaver))
    }

    /// A replica that was joining on a node that is now leaving will never be needed.
    fn call_off(&self, placement: &Placement) -> Option<Placement> {
        let is_futile = |it: &&Replica| it.stage == Stage::Joining && !self.roster.is_active(it.id.node());
        placement.replicas.iter().find(is_futile).map(|replica| mark_leaving(placement, replica.id.node()))
    }

    /// A replica can be spared only once the others keep up, which one whose disk is lost never will.
    fn drop_lost_first(&self, placement: &Placement) -> Option<Placement> {
        let is_leaving =
            |it: &Replica| it.stage == Stage::Leaving && self.contacts.is_reachable(it.id.node());
        let lost =
            placement.replicas.iter().position(|it| it.stage == Stage::Voter && is_lost(self.roster, it))?;
        let leaver = placement.replicas.iter().position(is_leaving)?;
        Some(placement.revised(|replicas| {
            (replicas[lost].stage, replicas[leaver].stage) = (Stage::Leaving, Stage::Voter)
        }))
    }

    /// A classic queue whose node lost its disk starts again, so that its bindings still route: from the
    /// other copy if it was moving, or else empty.
    fn rehome(&mut self, queue: &QueueRecord) -> Option<Placement> {
        let nodes = queue.placement.nodes().filter_map(|node| self.roster.get(node));
        let (lost, left): (Vec<_>, Vec<_>) = match queue.kind {
            QueueKind::Classic => nodes.partition(|node| node.status == NodeStatus::Replaced),
            _ => return None,
        };
        let successor =
            self.roster.named(&lost.first()?.info.name).filter(|it| it.status == NodeStatus::Active);
        let home = left.first().copied().or(successor).map(|node| node.info.id);
        Some(queue.placement.rescued_by(home.or_else(|| self.take_roomiest(queue))?))
    }
}

/// The next revision, with the node added or removed, and a target that keeps it so.
pub fn changed_by_hand(queue: &QueueRecord, node: NodeId, is_member: bool) -> Placement {
    let next = if is_member { join(&queue.placement, node) } else { mark_leaving(&queue.placement, node) };
    let members = next.replicas.iter().filter(|replica| replica.stage != Stage::Leaving).count();
    let instead_of = queue.effective().target_replicas;
    Placement { by_hand: (members != instead_of).then_some(ByHand { members, instead_of }), ..next }
}

fn join(placement: &Placement, node: NodeId) -> Placement {
    placement
        .revised(|replicas| replicas.push(Replica { id: placement.next_id(node), stage: Stage::Joining }))
}

fn mark_leaving(placement: &Placement, node: NodeId) -> Placement {
    placement.revised(|replicas| {
        replicas.iter_mut().filter(|it| it.id.node() == node).for_each(|it| it.stage = Stage::Leaving);
    })
}

/// How many durable queues do not have their target members yet.
pub fn moving_queues(metadata: &Metadata) -> usize {
    let roster = metadata.roster();
    let active = roster.active().count();
    let is_home = |queue: &QueueRecord| {
        queue.placement.is_settled()
            && queue.placement.replicas.len() == queue.target_replicas().min(active)
            && queue.placement.nodes().all(|node| roster.is_active(node))
    };
    metadata.queues().filter(|queue| queue.durable && !is_home(queue)).count()
}

/// What keeps a leaving node from finishing, and will not pass by itself.
pub fn blockers(metadata: &Metadata, node: NodeId, is_reachable: impl Fn(NodeId) -> bool) -> Vec<String> {
    let roster = metadata.roster();
    let names = |nodes: &[NodeId]| {
        let names = nodes.iter().filter_map(|&node| roster.get(node)).map(|node| node.info.name.as_str());
        names.collect::<Vec<_>>().join(", ")
    };
    let reason = |queue: &QueueRecord| {
        let placement = &queue.placement;
        let (staying, away): (Vec<_>, Vec<_>) = placement
            .nodes()
            .filter(|&other| roster.is_active(other))
            .partition(|&other| is_reachable(other));
        let spare = roster.active().filter(|&other| placement.on(other).is_none());
        let (spare, absent): (Vec<_>, Vec<_>) = spare.partition(|&other| is_reachable(other));
        let down: Vec<_> = placement.nodes().filter(|&other| !is_reachable(other)).collect();
        let is_joining = |&other: &NodeId| placement.on(other).is_some_and(|it| it.stage == Stage::Joining);
        let wanted = queue.target_replicas().min(roster.active().count());
        if down.len() * 2 >= placement.replicas.len() {
            Some(format!("has no majority without {}", names(&down)))
        } else if staying.len() + away.len() + spare.len() < wanted {
            Some(format!("needs a replica on a node that is out of contact: {}", names(&absent)))
        } else if away.iter().any(is_joining) || away.len() * 2 >= wanted {
            Some(format!("waits for {}, out of contact", names(&away)))
        } else {
            None
        }
    };
    let held = metadata.queues().filter(|queue| queue.durable && queue.placement.on(node).is_some());
    held.filter_map(|queue| {
        let kind = match queue.kind {
            QueueKind::Classic => "classic queue",
            QueueKind::Quorum => "quorum queue",
            QueueKind::Stream => "stream",
        };
        Some(format!("{kind} '{}' in vhost '{}' {}", queue.name, queue.vhost, reason(queue)?))
    })
    .take(MAX_BLOCKERS)
    .collect()
}
