use warren_core::access::PasswordHash;
use warren_core::ids::Incarnation;
use warren_core::metadata::QueueDeclaration;
use warren_core::roster::{NodeInfo, Site};

use super::*;
use crate::contacts::{Detector, Health};

fn node(index: usize) -> NodeId {
    NodeId::from_random(index as u64 + 1)
}

fn admit(metadata: &mut Metadata, index: usize, zones: Option<usize>) {
    let info = NodeInfo { id: node(index), name: index.to_string(), address: String::new() };
    let zone = zones.map(|zones| (index % zones).to_string());
    for change in [RosterChange::Admit(info), RosterChange::SetZone(node(index), zone)] {
        metadata.apply(Command::Roster(change)).result.unwrap();
    }
}

/// Declares quorum queues on the first node, adds nodes, and plays the leaders, who finish in any order.
fn grown(from: usize, to: usize, queues: usize, zones: Option<usize>, seed: u64) -> Metadata {
    let (mut metadata, mut random) = (Metadata::default(), fastrand::Rng::with_seed(seed));
    let password_hash = PasswordHash::new(b"", [0; 4]);
    metadata.apply(Command::Initialise { user: "u".to_owned(), password_hash, loopback_only: true });
    (0..from).for_each(|index| admit(&mut metadata, index, zones));
    for name in 0..queues {
        let mut queue =
            QueueDeclaration::new("/", name.to_string(), Site { node: node(0), unreachable: Vec::new() });
        queue.arguments.insert("x-queue-type", "quorum");
        metadata.apply(Command::DeclareQueue(queue)).result.unwrap();
    }
    (from..to).for_each(|index| admit(&mut metadata, index, zones));

    let mut detector = Detector::new(Incarnation { node: node(0), boot: 1 }, 0);
    (0..to).for_each(|index| detector.set(Incarnation { node: node(index), boot: 1 }, Health::Up, 0));
    for _ in 0..1_000 {
        let mut commands = plan(&metadata, &Members::default(), &detector.contacts);
        let finished = metadata.queues().filter(|queue| !queue.placement.is_settled() && random.bool());
        commands
            .extend(finished.map(|it| Command::Place { queue: it.id, placement: completed(&it.placement) }));
        commands.into_iter().for_each(|command| _ = metadata.apply(command).result.unwrap());
        if moving_queues(&metadata) == 0 && metadata.roster().spreading().is_none() {
            return metadata;
        }
    }
    panic!("placement never came to rest, with seed {seed}");
}

fn unevenness(metadata: &Metadata, counts: impl Fn(&Placement, NodeId) -> bool) -> usize {
    let count = |node| metadata.queues().filter(|queue| counts(&queue.placement, node)).count();
    let counts: Vec<usize> = metadata.roster().active().map(count).collect();
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn new_nodes_get_their_share_of_replicas_and_leaders() {
    for (seed, (from, to, queues)) in
        (0..).zip([(1, 3, 9), (3, 5, 10), (3, 4, 7), (3, 9, 100), (1, 7, 3), (5, 6, 61)])
    {
        let metadata = grown(from, to, queues, None, seed);
        assert!(unevenness(&metadata, |it, node| it.on(node).is_some()) <= 1, "replicas, {from} to {to}");
        assert!(unevenness(&metadata, |it, node| it.leader == Some(node)) <= 2, "leaders, {from} to {to}");
    }
}

#[test]
fn replicas_are_spread_over_zones_before_nodes() {
    for (seed, (from, to)) in (0..).zip([(2, 6), (3, 7), (6, 6), (1, 4)]) {
        let metadata = grown(from, to, 30, Some(3), seed);
        for queue in metadata.queues() {
            let mut zones: Vec<_> =
                queue.placement.nodes().map(|it| metadata.roster().get(it).unwrap().zone.clone()).collect();
            zones.sort();
            assert_eq!(zones.into_iter().flatten().collect::<Vec<_>>(), ["0", "1", "2"], "{from} to {to}");
        }
    }
}

#[test]
fn a_group_does_not_wait_to_give_the_vote_back_to_a_lost_replica() {
    let mut metadata = grown(3, 3, 1, None, 0);
    let placement = metadata.queues().next().unwrap().placement.clone();
    let ids: Vec<_> = placement.replicas.iter().map(|replica| replica.id).collect();
    let (all, rest) = (Members::new(ids.clone(), []), Members::new(ids[1..].to_vec(), []));
    let demoted = Members::new(ids[1..].to_vec(), [ids[0]]);
    assert!(queue_members(&placement, metadata.roster(), &demoted) == all);

    metadata.apply(Command::Roster(RosterChange::Lose(ids[0].node()))).result.unwrap();
    assert!(queue_members(&placement, metadata.roster(), &demoted) == rest);
    assert!(queue_members(&placement, metadata.roster(), &all) == all);
}
