//! Plays the operator: it adds, replaces and decommissions nodes, and repeats itself until that shows.

use std::collections::BTreeSet;

use warren_cluster::founding::Charter;
use warren_cluster::{ControlInput, NodeState};
use warren_core::metadata::{Command, QueueDeclaration};
use warren_core::roster::{RosterChange, Site};

use crate::host::Process;
use crate::world::World;

const MAX_HOSTS: usize = 6;

pub struct Operator {
    charter: Charter,
    /// The hosts that are leaving or have left.
    pub leaving: BTreeSet<usize>,
    pub has_asked_to_convert: bool,
}

/// Asks a node that can reach a majority, if there is one. A fault may drop the change.
fn change(world: &mut World, command: Command) {
    let can_serve = |it: &Process| it.status.ready && it.status.in_contact;
    let hosts: Vec<usize> = (0..world.hosts.len())
        .filter(|&it| world.hosts[it].process.as_ref().is_some_and(can_serve))
        .collect();
    if let Some(host) = world.random.choice(hosts) {
        world.tell(host, ControlInput::Change { command, ticket: None });
    }
}

/// Whether a node that lost its disk is still counted on.
pub fn is_replacing(world: &World) -> bool {
    let mut wiped = world.hosts.iter().flat_map(|host| &host.former_ids);
    wiped.any(|&node| !world.metadata().roster().is_removed(node))
}

impl Operator {
    pub fn new(charter: Charter) -> Self {
        Self { charter, leaving: BTreeSet::new(), has_asked_to_convert: false }
    }

    pub fn staying(&self, world: &World) -> Vec<usize> {
        (0..world.hosts.len()).filter(|host| !self.leaving.contains(host)).collect()
    }

    pub fn grow(&mut self, world: &mut World) -> bool {
        (world.hosts.len() < MAX_HOSTS).then(|| world.add_host()).is_some()
    }

    /// While a disk is lost, going below three nodes could cost a majority.
    pub fn shrink(&mut self, world: &World, host: usize) -> bool {
        let is_member =
            |&host: &usize| world.hosts[host].id.is_some_and(|it| world.metadata().roster().is_active(it));
        let members = self.staying(world).into_iter().filter(is_member).count();
        is_member(&host) && members > if is_replacing(world) { 3 } else { 1 } && self.leaving.insert(host)
    }

    /// Makes the classic queue a quorum queue. That of a lost disk would be one with no majority.
    pub fn convert(&mut self, world: &mut World) -> bool {
        let node = world.metadata().roster().active().next();
        let Some(node) = node.filter(|_| !is_replacing(world)) else { return false };
        let mut declaration = QueueDeclaration::new("/", "plain", Site { node, unreachable: Vec::new() });
        declaration.arguments.insert("x-queue-type", "quorum");
        declaration.arguments.insert("x-delivery-limit", -1);
        change(world, Command::ConvergeQueue(declaration));
        self.has_asked_to_convert = true;
        true
    }

    pub fn insist(&self, world: &mut World) {
        for host in 0..world.hosts.len() {
            let roster = world.metadata().roster();
            let empty = world.hosts[host].process.as_ref().filter(|it| it.status.state == NodeState::Empty);
            let leaver =
                world.hosts[host].id.filter(|&it| self.leaving.contains(&host) && roster.is_active(it));
            match (empty.map(|it| it.status.node.clone()), leaver) {
                (Some(node), _) if roster.get(node.id).is_some() || roster.is_removed(node.id) => {
                    world.tell(host, ControlInput::Establish(self.charter.clone()))
                }
                (Some(node), _) => change(world, Command::Roster(RosterChange::Admit(node))),
                (None, Some(node)) => change(world, Command::Roster(RosterChange::Decommission(node))),
                (None, None) => {}
            }
        }
    }
}
