//! Disks that are lost for good, and exactly what may go with them.

use std::collections::BTreeSet;

use warren_cluster::rescue::{Damage, Survey};
use warren_cluster::{ControlInput, METADATA, NodeState, ReplicaView, Standing};
use warren_core::ids::{Millis, NodeId};
use warren_core::metadata::{Command, QueueRecord};
use warren_core::queue::QueueKind;
use warren_core::roster::{Roster, RosterChange, Stage};

use crate::agreement::{self, Agreement};
use crate::client::Role;
use crate::host::Process;
use crate::label::Label;
use crate::operator::{self, Operator};
use crate::progress::wait;
use crate::summary::Milestone;
use crate::world::World;

fn held(replica: &ReplicaView<'_>) -> BTreeSet<Label> {
    agreement::labels(replica).into_iter().map(|(_, label)| label).collect()
}

/// Whether every group has a majority without any one member, now and after the changes under way.
fn can_spare_a_disk(world: &World, operator: &Operator) -> bool {
    let is_staying =
        |node| operator.staying(world).into_iter().any(|host| world.hosts[host].id == Some(node));
    let is_wide = |standing: &Standing<'_>| {
        standing.members == 0 || standing.voters.iter().filter(|it| is_staying(it.node())).count() >= 3
    };
    let is_replicated = |it: &&std::sync::Arc<QueueRecord>| it.kind.is_replicated();
    let replicated: Vec<_> = world.metadata().queues().filter(is_replicated).collect();
    let sees_wide_groups = |process: &Process| {
        let mut replicas = replicated.iter().filter_map(|queue| process.replica(queue.id)?.standing);
        process.node.control.replica().is_none_or(|(it, _)| is_wide(&it))
            && replicas.all(|it| it.members == 0 || it.voters.len() >= 3)
    };
    !operator::is_replacing(world)
        && replicated
            .iter()
            .all(|it| it.placement.replicas.iter().filter(|it| it.stage == Stage::Voter).count() >= 3)
        && world.processes().count() == world.hosts.len()
        && world.processes().all(sees_wide_groups)
}

/// Wipes the host, unless that would cost a majority. Only a classic queue may lose anything.
pub fn lose_one_disk(world: &mut World, operator: &mut Operator, host: usize) -> Option<()> {
    (0..world.hosts.len()).for_each(|host| world.start(host));
    let process = world.hosts[host].process.as_ref().filter(|it| it.status.state == NodeState::Member)?;
    let node = process.node.me.node;
    if world.metadata().roster().get(node).is_none() || !can_spare_a_disk(world, operator) {
        return None;
    }
    let plain = world.metadata().queue_by_id(world.queue(Role::Classic))?.clone();
    if plain.kind == QueueKind::Classic && operator.has_asked_to_convert {
        return None;
    }
    if plain.kind == QueueKind::Classic && plain.placement.on(node).is_some() {
        let is_home = plain.placement.replicas.len() == 1 && process.leads(plain.id);
        // A move is over once the group has let the old home go, which the metadata hears a moment later.
        let mut reports = process.node.shards.iter().flat_map(|it| it.reports(Some(plain.id)));
        let has_arrived =
            plain.placement.replicas.iter().any(|it| it.stage == Stage::Leaving && it.id.node() != node)
                && reports.any(|it| it.voters == [node]);
        if is_home || has_arrived {
            world.history.lose_classic(&held(&process.replica(plain.id)?));
        }
        if !is_home {
            // In the middle of a move, the queue goes on from its other copy.
            let others = world
                .processes()
                .filter(|it| it.node.me.node != node && plain.placement.on(it.node.me.node).is_some());
            let kept = others.filter_map(|it| it.replica(plain.id)).flat_map(|it| held(&it)).collect();
            world.history.fall_back(Role::Classic, &kept);
        }
        world.history.reach(Milestone::ClassicLost);
    }
    operator.leaving.remove(&host);
    world.wipe(host);
    Some(())
}

/// Wipes half of a settled cluster or more, and recovers it as `warrenctl recover` does. What the
/// survivors had applied must be kept.
pub fn lose_majority(world: &mut World, operator: &mut Operator) -> Result<(), String> {
    let mut survivors = operator.staying(world);
    world.random.shuffle(&mut survivors);
    let lost = survivors.split_off(world.random.usize(1..=survivors.len() / 2));
    let adviser = survivors[0];
    if world.random.bool() {
        world.network.split(0..world.hosts.len(), |host| host == adviser);
    }
    let lag = world.random.u64(..2_000);
    world.advance(lag);
    world.note(format_args!("hosts {lost:?} lose their disks"));
    for &host in &lost {
        world.wipe(host);
        world.hosts[host].down_until = Millis::MAX;
    }
    world.network.heal();
    excuse_losses(world, &survivors);

    let process = |world: &World| {
        world.hosts[adviser].process.as_ref().map(|it| (it.status.clone(), it.metadata.clone()))
    };
    let stopped = || format!("host {adviser} stopped");
    wait(world, "the survivors to notice", |world| {
        process(world).is_some_and(|(it, _)| it.contacts.reachable().count() == survivors.len())
    })?;
    let known = process(world).ok_or_else(stopped)?.1.roster().clone();
    let damage = assess(world, adviser, &known).ok_or_else(stopped)?;
    let given_up: Vec<NodeId> = damage.missing.iter().map(|it| it.info.id).collect();
    if let Some(host) = world.hosts.iter().position(|it| it.id.is_some() && it.id == damage.metadata) {
        wait(world, "the metadata to be rescued", |world| {
            let is_back = process(world).is_some_and(|(it, _)| {
                it.in_contact && it.metadata_voters.iter().all(|node| !given_up.contains(node))
            });
            if world.hosts[host]
                .process
                .as_ref()
                .is_some_and(|it| it.status.metadata_voters.iter().any(|node| given_up.contains(node)))
            {
                world.tell(host, ControlInput::Rescue { lost: given_up.clone() });
            }
            is_back
        })?;
    }
    wait(world, "the queues to be rescued", |world| {
        let Some(damage) = assess(world, adviser, &known) else { return false };
        for (queue, survivor) in &damage.queues {
            let home = survivor.or(world.hosts[adviser].id).expect("it has started");
            let command = Command::Place { queue: queue.id, placement: queue.placement.rescued_by(home) };
            world.tell(adviser, ControlInput::Change { command, ticket: None });
        }
        damage.queues.is_empty()
    })?;
    wait(world, "the lost nodes to be given up", |world| {
        let active: Vec<NodeId> =
            world.metadata().roster().active().filter(|it| given_up.contains(it)).collect();
        for &node in &active {
            let command = Command::Roster(RosterChange::Lose(node));
            world.tell(adviser, ControlInput::Change { command, ticket: None });
        }
        active.is_empty()
    })?;
    world.history.reach(Milestone::Recovery);
    Ok(())
}

fn excuse_losses(world: &mut World, survivors: &[usize]) {
    let metadata = world.metadata().clone();
    let survivors: Vec<&Process> =
        survivors.iter().filter_map(|&it| world.hosts[it].process.as_ref()).collect();
    for &(queue, role) in &world.workload.queues {
        let copies: Vec<_> = survivors.iter().filter_map(|it| it.replica(queue)).collect();
        if metadata.queue_by_id(queue).is_some_and(|it| copies.len() * 2 > it.placement.replicas.len()) {
            continue;
        }
        match (role, copies.first()) {
            (Role::Stream, copy) => {
                world.history.cut_stream(copy.map_or(0, |it| it.state.stream_bounds().next))
            }
            (_, copy) => world.history.fall_back(role, &copy.map(held).unwrap_or_default()),
        }
    }
    world.topology.fall_back(&survivors.iter().map(|it| &*it.metadata).collect::<Vec<_>>());
    // Queue ids that only the lost nodes knew of are given out again.
    world.agreement = Agreement::default();
    survivors.iter().for_each(|it| world.agreement.watch_control(&it.node.control, &mut world.history));
    world.has_sound_leases = false;
}

fn assess(world: &World, adviser: usize, known: &Roster) -> Option<Damage> {
    let mut survey = Survey::default();
    for Process { node, status, .. } in world.processes().filter(|it| it.status.state == NodeState::Member) {
        let queues = node.shards.iter().flat_map(|shard| shard.positions());
        let positions = queues.chain(node.control.position().map(|last| (METADATA, last)));
        survey.add(node.me.node, positions, status.metadata_voters.clone());
    }
    let shards = || world.processes().flat_map(|it| &it.node.shards);
    let voters =
        |queue| shards().flat_map(|it| it.reports(Some(queue))).max_by_key(|it| it.term).map(|it| it.voters);
    Some(survey.damage(&world.hosts[adviser].process.as_ref()?.metadata, known, voters))
}
