//! One run: found a cluster, work it through faults and scaling, heal it, drain it, and check.
//!
//! Each seed has its own cluster size, queue settings, load and choice of faults. A few kinds of fault,
//! repeated, get further than all kinds once.

use warren_cluster::ControlInput;
use warren_cluster::founding::Charter;
use warren_core::ids::{ClusterId, Millis, QueueId};
use warren_core::metadata::{Command, QueueDeclaration};
use warren_core::queue::QueueKind;
use warren_core::roster::Site;
use warren_protocol::amqp091::Table;

use crate::client::Role;
use crate::disaster;
use crate::faults::{self, Fault};
use crate::operator::Operator;
use crate::progress::{self, STEP, wait};
use crate::summary::{Milestone, Summary};
use crate::world::World;

const FAULTS: usize = 16;
const PUBLISHED_TO: [Role; 3] = [Role::Quorum, Role::Classic, Role::Stream];
const QUEUES: [(&str, Role); 4] = [
    ("dead", Role::DeadLetters),
    ("orders", Role::Quorum),
    ("plain", Role::Classic),
    ("events", Role::Stream),
];

/// Returns what went wrong, if anything did.
pub fn run(seed: u64) -> Result<Summary, String> {
    let world = &mut World::new(seed);
    let founders = [1, 2, 3, 3, 3, 3, 3, 3, 4, 5][world.random.usize(..10)];
    let operator = &mut Operator::new(found(world, founders)?);
    suffer(world, operator)?;

    faults::end_all(world);
    if world.random.bool() {
        world.note(format_args!("the clocks are set right"));
        world.hosts.iter_mut().for_each(|host| host.skew = 0);
    }
    let publishing = std::mem::take(&mut world.workload.publishing);
    world.workload.administering = 0.0;
    progress::settle(world, operator)?;
    audit(world);
    let hosts = operator.staying(world);
    progress::serve(world, &hosts, &PUBLISHED_TO)?;
    match world.random.u8(..6) {
        0 | 1 if hosts.len() >= 3 => go_without_one(world, operator)?,
        2 if hosts.len() >= 2 => {
            progress::settle(world, operator)?;
            world.workload.publishing = publishing.max(0.1);
            disaster::lose_majority(world, operator)?;
            faults::end_all(world);
            world.advance(1_000);
        }
        _ => {}
    }

    (world.workload.publishing, world.workload.consuming, world.workload.fickle) = (0.0, true, false);
    progress::drain(world, operator)?;
    audit(world);
    world.history.violation.take().map_or(Ok(()), Err)?;
    world.history.check()?;
    world.topology.check(world.metadata())?;
    note_moves(world);
    Ok(std::mem::take(&mut world.history.summary))
}

pub(crate) fn found(world: &mut World, founders: usize) -> Result<Charter, String> {
    (0..founders).for_each(|_| world.add_host());
    let charter = Charter::new(ClusterId(1), world.processes().map(|it| it.status.node.clone()).collect());
    (0..founders).for_each(|host| world.tell(host, ControlInput::Establish(charter.clone())));
    wait(world, "the founders", |world| world.processes().all(|process| process.status.ready))?;

    // Ids are given out in order, and the readers must know the stream's before it exists.
    world.workload.queues = (1..).map(QueueId).zip(QUEUES.map(|(_, role)| role)).collect();
    for (name, role) in QUEUES {
        let node = world.hosts[world.random.usize(..founders)].id.expect("it has started");
        let mut declaration = QueueDeclaration::new("/", name, Site { node, unreachable: Vec::new() });
        declaration.arguments = arguments(role, &mut world.random);
        world.tell(0, ControlInput::Change { command: Command::DeclareQueue(declaration), ticket: None });
    }
    wait(world, "the queues", |world| {
        world.processes().all(|it| it.metadata.queues().count() == QUEUES.len())
    })?;
    Ok(charter)
}

fn arguments(role: Role, random: &mut fastrand::Rng) -> Table {
    let mut arguments = Table::new();
    if role == Role::Stream {
        arguments.insert("x-queue-type", "stream");
        arguments.insert("x-stream-max-segment-size-bytes", random.i32(5_000..200_000));
        if random.bool() {
            arguments.insert("x-max-length-bytes", 300_000);
        }
    } else if role != Role::Classic {
        arguments.insert("x-queue-type", "quorum");
        arguments.insert("x-delivery-limit", -1);
    }
    if role == Role::Quorum {
        arguments.insert("x-dead-letter-exchange", "");
        arguments.insert("x-dead-letter-routing-key", "dead");
        if random.bool() {
            arguments.insert("x-dead-letter-strategy", "at-least-once");
            arguments.insert("x-overflow", "reject-publish");
        }
        match random.u8(..6) {
            0 => arguments.insert("x-single-active-consumer", true),
            1 => arguments.insert("x-consumer-timeout", 2_000),
            2 => arguments.insert("x-consumer-disconnected-timeout", 1_000),
            3 => {
                arguments.insert("x-delayed-retry-type", "all");
                arguments.insert("x-delayed-retry-min", 500);
            }
            _ => {}
        }
    }
    arguments
}

fn suffer(world: &mut World, operator: &mut Operator) -> Result<(), String> {
    let mut menu = Fault::ALL.to_vec();
    world.random.shuffle(&mut menu);
    menu.truncate(world.random.usize(3..=12));
    let (load, pace) = (0.05 + world.random.f64().powi(2) * 0.4, world.random.u32(3..12));
    let consuming = world.random.f64();
    (world.workload.administering, world.workload.fickle) = (world.random.f64() * 0.05, true);
    for round in 0..FAULTS {
        if round % 3 == 0 {
            world.workload.consuming = world.random.f64() < consuming;
            // Now and then there is a lull, in which groups fall asleep.
            world.workload.publishing = if round > 0 && world.random.u8(..6) == 0 { 0.0 } else { load };
        }
        for _ in 0..world.random.u32(..pace) {
            operator.insist(world);
            world.advance(STEP);
            if world.has_sound_leases && progress::active_consumers(world, operator) > 1 {
                return Err("a consumer group has two active members".to_owned());
            }
        }
        if world.random.u8(..3) == 0 {
            faults::mend(world);
        }
        if world.random.u8(..8) == 0 {
            audit(world);
        }
        world.history.violation.take().map_or(Ok(()), Err)?;
        let (fault, host) = (menu[world.random.usize(..menu.len())], choose_victim(world));
        if world.workload.publishing > 0.0 && world.random.bool() {
            catch_in_flight(world);
        }
        let duration = world.random.u64(100..9_000);
        fault.inject(world, operator, host, duration);
    }
    world.advance(STEP);
    Ok(())
}

/// Half of the faults go for a leader.
fn choose_victim(world: &mut World) -> usize {
    let (queue, _) = world.workload.queues[world.random.usize(..QUEUES.len())];
    world
        .leader(queue)
        .filter(|_| world.random.bool())
        .unwrap_or_else(|| world.random.usize(..world.hosts.len()))
}

/// Stops at a moment when messages are somewhere between their publisher and the disks.
fn catch_in_flight(world: &mut World) {
    let host = world.random.usize(..world.hosts.len());
    PUBLISHED_TO.into_iter().for_each(|role| world.publish(host, role));
    let moment = world.random.u64(..20);
    world.advance(moment);
}

/// The replicated queues and the metadata must go on for as long as one node of three or more is out.
fn go_without_one(world: &mut World, operator: &mut Operator) -> Result<(), String> {
    progress::settle(world, operator)?;
    let mut hosts = operator.staying(world);
    let host = hosts.swap_remove(world.random.usize(..hosts.len()));
    let outages = [
        Fault::Kill,
        Fault::Freeze,
        Fault::StalledDisk,
        Fault::StalledShard,
        Fault::FullDisk,
        Fault::Isolation,
    ];
    let (lull, forever): (Millis, Millis) = (world.random.u64(..2_000), 1 << 40);
    world.advance(lull);
    world.hosts[host].down_until = world.now + forever;
    outages[world.random.usize(..outages.len())].inject(world, operator, host, forever);
    progress::serve(world, &hosts, &[Role::Quorum, Role::Stream])?;
    world.history.reach(Milestone::Outage);
    faults::end_all(world);
    Ok(())
}

/// Reads all that the running replicas of the workload's queues hold.
fn audit(world: &mut World) {
    for process in world.hosts.iter().filter_map(|host| host.process.as_ref()) {
        for &(queue, role) in &world.workload.queues {
            if let Some(replica) = process.replica(queue) {
                world.agreement.audit(&replica, role == Role::DeadLetters, &mut world.history);
            }
        }
    }
}

fn note_moves(world: &mut World) {
    let metadata = world.metadata().clone();
    for queue in QUEUES.iter().filter_map(|(name, _)| metadata.queue("/", name)) {
        let has_moved = queue.placement.replicas.iter().any(|it| !queue.placement.founders.contains(&it.id));
        let milestone = match queue.kind {
            QueueKind::Quorum if &*queue.name == "plain" => Milestone::Converted,
            _ if !has_moved => continue,
            QueueKind::Classic => Milestone::ClassicMoved,
            QueueKind::Quorum => Milestone::QuorumMoved,
            QueueKind::Stream => Milestone::StreamMoved,
        };
        world.history.reach(milestone);
    }
}
