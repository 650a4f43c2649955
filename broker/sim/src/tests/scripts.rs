//! Sequences of faults that are too exact for a few hundred seeds to hit.

use warren_cluster::{ControlInput, NodeState};
use warren_core::metadata::{Command, QueueDeclaration};
use warren_core::roster::Site;

use crate::client::Role;
use crate::operator::Operator;
use crate::world::World;
use crate::{faults, progress, scenario};

fn three_nodes() -> (World, Operator) {
    let mut world = World::new(1);
    let charter = scenario::found(&mut world, 3).unwrap();
    (world, Operator::new(charter))
}

#[test]
fn a_classic_queue_marks_the_repeat_of_a_nodes_very_first_publish() {
    let (world, operator) = &mut three_nodes();
    let home = world.leader(world.queue(Role::Classic)).unwrap();
    let publisher = (home + 1) % 3;
    world.crash(publisher, false);
    world.hosts[publisher].down_until = u64::MAX;
    world.workload.consuming = true;
    world.advance(2_000);
    world.start(publisher);
    while !world.hosts[publisher].process.as_ref().unwrap().status.ready {
        world.advance(1);
    }

    // The queue delivers the message, but neither writes it nor gets an answer through.
    world.network.cut(home, publisher);
    world.hosts[home].disk_stalled_until = u64::MAX;
    world.publish(publisher, Role::Classic);
    world.advance(500);
    world.crash(home, true);

    faults::end_all(world);
    progress::drain(world, operator).unwrap();
    world.history.check().unwrap();
    assert!(world.history.summary.confirmed > 0);
}

#[test]
fn an_idle_queue_expires_on_time_after_the_clocks_are_set_back() {
    for kind in ["classic", "quorum"] {
        let (world, _) = &mut three_nodes();
        let site = Site { node: world.hosts[0].id.unwrap(), unreachable: Vec::new() };
        let mut queue = QueueDeclaration::new("/", "brief", site);
        queue.arguments.insert("x-queue-type", kind);
        queue.arguments.insert("x-expires", 10_000);
        world.tell(0, ControlInput::Change { command: Command::DeclareQueue(queue), ticket: None });
        world.advance(4_000);
        world.hosts.iter_mut().for_each(|host| host.skew = -3_600_000);
        world.advance(5_000);
        assert!(world.metadata().queue("/", "brief").is_some(), "{kind}");
        world.advance(7_000);
        assert!(world.metadata().queue("/", "brief").is_none(), "{kind}");
    }
}

#[test]
fn a_node_that_is_removed_before_it_has_the_roster_finds_that_out() {
    let (world, operator) = &mut three_nodes();
    let newcomer = 3;
    world.network.split(0..=newcomer, |host| host == newcomer);
    operator.grow(world);
    let state = |world: &World| world.hosts[newcomer].process.as_ref().unwrap().status.state;
    while state(world) != NodeState::Joining {
        operator.insist(world);
        world.advance(100);
    }
    world.crash(newcomer, false);
    world.hosts[newcomer].down_until = u64::MAX;
    assert!(operator.shrink(world, newcomer));
    while !world.metadata().roster().is_removed(world.hosts[newcomer].id.unwrap()) {
        operator.insist(world);
        world.advance(100);
    }

    faults::end_all(world);
    progress::settle(world, operator).unwrap();
    assert_eq!(state(world), NodeState::Removed);
}
