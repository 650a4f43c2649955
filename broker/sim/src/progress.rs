//! Where a cluster must get to, once nothing is in its way.

use warren_cluster::client::QueueReport;
use warren_cluster::{NodeState, placement};
use warren_core::ids::Millis;
use warren_core::queue::Stats;
use warren_storage::{segment, stream};

use crate::client::Role;
use crate::host::Process;
use crate::operator::Operator;
use crate::world::World;

pub const STEP: Millis = 200;
const PATIENCE: Millis = 60_000;

pub fn wait(
    world: &mut World,
    what: &str,
    mut is_there: impl FnMut(&mut World) -> bool,
) -> Result<(), String> {
    reach(world, what, |world| is_there(world).then_some(()).ok_or(""))
}

/// `look` says what is still missing.
fn reach(
    world: &mut World,
    what: &str,
    mut look: impl FnMut(&mut World) -> Result<(), &'static str>,
) -> Result<(), String> {
    world.note(format_args!("waiting for {what}"));
    let deadline = world.now + PATIENCE;
    loop {
        world.advance(STEP);
        match (look(world), world.history.violation.take()) {
            (_, Some(violation)) => return Err(violation),
            (Ok(()), None) => return Ok(()),
            (Err(obstacle), None) if world.now >= deadline => {
                return Err(format!("timed out waiting for {what}: {obstacle}{}", describe(world)));
            }
            _ => {}
        }
    }
}

fn describe(world: &World) -> String {
    let describe = |process: &Process| {
        let reports: Vec<_> = process.node.shards.iter().flat_map(|shard| shard.reports(None)).collect();
        let replicas: Vec<_> = process.replicas().map(|it| (it.queue, it.standing)).collect();
        let (status, is_waiting) = (&process.status, process.client.is_waiting());
        format!("\n{status:?}\n  waiting: {is_waiting}\n  leads: {reports:?}\n  holds: {replicas:?}")
    };
    let queues = world.agreement.newest().into_iter().flat_map(|metadata| metadata.queues());
    let placements = queues.map(|it| format!("\n{:?} {} {:?}: {:?}", it.id, it.name, it.kind, it.placement));
    world.processes().map(describe).chain(placements).collect()
}

fn require(holds: bool, obstacle: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(obstacle)
}

/// Every node has joined or left, and every queue is where it belongs.
pub fn settle(world: &mut World, operator: &Operator) -> Result<(), String> {
    reach(world, "the cluster to settle", |world| {
        operator.insist(world);
        check_settled(world, operator)
    })
}

/// The same, and all messages are consumed.
pub fn drain(world: &mut World, operator: &Operator) -> Result<(), String> {
    reach(world, "the cluster to drain", |world| {
        operator.insist(world);
        check_settled(world, operator)?;
        check_drained(world, operator)
    })
}

/// Each of the hosts gets a new message confirmed by each of the queues, and changes the topology.
pub fn serve(world: &mut World, hosts: &[usize], roles: &[Role]) -> Result<(), String> {
    let changes = |world: &World, host: usize| world.hosts[host].process.as_ref().map(|it| it.changes_made);
    let before: Vec<_> = hosts.iter().map(|&host| changes(world, host)).collect();
    for &host in hosts {
        roles.iter().for_each(|&role| world.publish(host, role));
    }
    let (publishing, administering) = (world.workload.publishing, world.workload.administering);
    (world.workload.publishing, world.workload.administering) = (0.0, 0.1);
    reach(world, "nodes to serve their clients", |world| {
        for (&host, &before) in hosts.iter().zip(&before) {
            let process = world.hosts[host].process.as_ref().ok_or("a node has stopped")?;
            let unconfirmed = roles.iter().map(|&role| process.client.unconfirmed(world.queue(role)));
            require(unconfirmed.sum::<usize>() == 0, "a publish is not confirmed")?;
            require(changes(world, host) > before, "a change is not answered")?;
        }
        Ok(())
    })?;
    (world.workload.publishing, world.workload.administering) = (publishing, administering);
    Ok(())
}

fn members<'a>(world: &'a World, operator: &Operator) -> impl Iterator<Item = &'a Process> {
    operator.staying(world).into_iter().filter_map(|host| world.hosts[host].process.as_ref())
}

/// A node that has been removed closes its connections, which the simulator's clients do not.
pub fn active_consumers(world: &World, operator: &Operator) -> usize {
    members(world, operator).filter_map(|process| process.client.active).count()
}

fn reports(world: &World) -> Vec<QueueReport> {
    let shards = world.processes().flat_map(|process| &process.node.shards);
    let mut reports: Vec<_> = shards.flat_map(|shard| shard.reports(None)).collect();
    reports.sort_by_key(|report| report.queue);
    reports
}

fn check_settled(world: &World, operator: &Operator) -> Result<(), &'static str> {
    for (host, machine) in world.hosts.iter().enumerate() {
        let Process { status, closing_until, .. } = machine.process.as_ref().ok_or("a node is down")?;
        require(closing_until.is_none(), "a node is still stopping")?;
        match operator.leaving.contains(&host) {
            true => require(status.state == NodeState::Removed, "a node has not left")?,
            false => {
                require(status.ready && status.in_contact && status.metadata_settled, "a node is not ready")?
            }
        }
    }
    let (metadata, reports) = (world.metadata(), reports(world));
    require(
        metadata.roster().nodes().count() == operator.staying(world).len(),
        "a lost node is still listed",
    )?;
    require(
        placement::moving_queues(metadata) == 0 && metadata.roster().spreading().is_none(),
        "a queue is moving",
    )?;
    let led = reports.iter().map(|report| report.queue);
    require(led.eq(metadata.queues().map(|queue| queue.id)), "a queue has no leader, or two")?;
    require(reports.iter().all(|it| it.voters == it.caught_up), "a replica is behind")
}

fn check_drained(world: &World, operator: &Operator) -> Result<(), &'static str> {
    let metadata = world.metadata();
    require(members(world, operator).all(|it| !it.client.is_waiting()), "a client is waiting")?;
    require(active_consumers(world, operator) == 1, "the consumer group has no single active member")?;
    require(metadata.queues().all(|it| it.settings().expires.is_none()), "a queue has not expired")?;
    for report in
        reports(world).iter().filter(|it| world.workload.queues.iter().any(|&(id, _)| id == it.queue))
    {
        let mut holders = members(world, operator).filter(|it| report.voters.contains(&it.node.me.node));
        match report.stream {
            Some(stream) => require(
                holders.all(|it| it.client.reader.offset == stream.bounds.next),
                "a reader is behind",
            )?,
            None => {
                require(Stats { consumers: 0, ..report.stats } == Stats::default(), "a queue is not empty")?
            }
        }
    }
    let applied = |it: &Process| it.node.control.replica().map(|(standing, _)| standing.applied);
    require(is_uniform(members(world, operator).map(applied)), "the metadata differs")?;
    for queue in metadata.queues() {
        let replicas = members(world, operator).filter_map(|it| it.replica(queue.id));
        require(
            is_uniform(replicas.map(|it| it.standing.map(|it| it.applied))),
            "a queue's replicas differ",
        )?;
    }
    operator.staying(world).into_iter().try_for_each(|host| check_files(world, host))
}

fn is_uniform<T: PartialEq>(mut values: impl Iterator<Item = T>) -> bool {
    values.next().is_none_or(|first| values.all(|value| value == first))
}

/// A node keeps no replica that it is not listed for, and no file that it does not need.
fn check_files(world: &World, host: usize) -> Result<(), &'static str> {
    let (disk, process) =
        (&world.hosts[host].disk, world.hosts[host].process.as_ref().ok_or("a node is down")?);
    let listed = world.metadata().queues().filter(|it| it.placement.on(process.node.me.node).is_some());
    let mut held: Vec<_> = process.replicas().map(|it| it.queue).collect();
    held.sort_unstable();
    require(listed.map(|it| it.id).eq(held), "a node holds other queues than it should")?;
    let has_messages = |queue| process.replica(queue).is_some_and(|it| it.state.stats().stored_bytes > 0);
    let segments = segment::list(disk).map_err(|_| "a disk cannot be listed")?;
    require(segments.iter().all(|it| has_messages(it.queue)), "a segment is left over")?;
    let logs = stream::list(disk).map_err(|_| "a disk cannot be listed")?;
    require(logs.iter().all(|it| has_messages(it.queue())), "a stream's file is left over")
}
