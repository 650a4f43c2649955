use warren_core::ids::{Incarnation, NodeId};

use super::*;
use crate::Part;
use crate::contacts::{Detector, Health};

/// Three members whose writes are on disk at once. The first leads.
struct Trio {
    groups: Vec<Group>,
    journal: Journal,
}

fn member(index: usize) -> ReplicaId {
    ReplicaId::founding(NodeId::from_random(index as u64 + 1))
}

impl Trio {
    fn new() -> Self {
        let founders = [0, 1, 2].map(member);
        let create = |me| Group::create(QueueId(1), me, &founders, fastrand::Rng::with_seed(0)).unwrap();
        let mut trio = Self { groups: founders.map(create).into(), journal: Journal::new(Part::Control) };
        _ = trio.journal.set_synced(Mark::MAX);
        trio.talk(|_| true);
        trio
    }

    /// Delivers messages to the members that `hears` allows, until there are none.
    fn talk(&mut self, hears: impl Fn(ReplicaId) -> bool) {
        loop {
            let drive = |group: &mut Group| group.drive(&mut self.journal).unwrap().messages;
            let messages: Vec<_> = self.groups.iter_mut().flat_map(drive).collect();
            if messages.is_empty() {
                return;
            }
            for message in messages.into_iter().filter(|it| hears(it.to())) {
                self.groups.iter_mut().for_each(|group| group.receive(message.clone()));
            }
        }
    }
}

#[test]
fn a_member_elected_with_its_own_removal_in_its_log_steps_down() {
    let mut trio = Trio::new();
    trio.groups[0].propose_change(reshape::Change::Remove(member(1)));
    trio.talk(|to| to != member(0));

    trio.groups[1..].iter_mut().for_each(Group::forget_leader);
    trio.groups[1].campaign();
    trio.talk(|to| to != member(0));
    assert_eq!(trio.groups[1].members().voters, [member(0), member(2)]);
    assert!(!trio.groups[1].is_leader());
}

#[test]
fn a_sleeping_leader_wakes_only_when_it_loses_its_majority() {
    let who = |index| Incarnation { node: member(index).node(), boot: 1 };
    let (mut trio, mut detector) = (Trio::new(), Detector::new(who(0), 0));
    (1..3).for_each(|index| detector.set(who(index), Health::Up, 0));
    for _ in 0..100 {
        trio.groups[0].tick(&detector.contacts);
        trio.talk(|_| true);
    }
    for (lost, sleeps) in [(1, true), (2, false)] {
        let before = detector.contacts.clone();
        detector.set(who(lost), Health::Gone, 1);
        trio.groups[0].contacts_changed(&detector.contacts.changes_since(&before), &detector.contacts);
        assert_eq!(trio.groups[0].is_asleep(), sleeps);
    }
}
