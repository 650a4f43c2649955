use warren_api::warren::{Found, Node};
use warren_operator_api::ClusterNames;
use warren_operator_common::status::Phase;

use super::*;

const ID: &str = "c1";

fn name(ordinal: u32) -> String {
    format!("mq-server-{ordinal}")
}

fn founder(ordinal: u32) -> Founder {
    Founder { id: format!("id{ordinal}"), name: name(ordinal), address: format!("host{ordinal}") }
}

/// A settled cluster of `size` nodes, which is asked to have `desired`.
fn running(size: u32, desired: u32) -> Observed {
    let pod = |ordinal| {
        let Founder { id, name, address } = founder(ordinal);
        let node = Node { id, name, address, state: NodeState::Member, cluster_id: Some(ID.into()) };
        PodState {
            terminating: false,
            ready: true,
            outdated: false,
            trouble: None,
            answer: Answer::Node(node),
        }
    };
    let member = |ordinal| {
        let Founder { id, name, address } = founder(ordinal);
        Member { id, name, address, reachable: true, metadata_voter: true, replicas: 4, ..Member::default() }
    };
    Observed {
        names: ClusterNames { namespace: "shop".into(), name: "mq".into() },
        desired,
        size,
        template_current: true,
        pods: (0..size).map(|ordinal| (ordinal, pod(ordinal))).collect(),
        claims: (0..size).map(|ordinal| (ordinal, Claim::Kept)).collect(),
        zones: BTreeMap::new(),
        volumes: None,
        overdue: None,
        never_founded: false,
        founding: Some(Found { cluster_id: ID.into(), nodes: (0..size).map(founder).collect() }),
        view: Some(Cluster {
            cluster_id: ID.into(),
            metadata_leader: Some(name(0)),
            settled: true,
            moving_queues: 0,
            moving_leaders: 0,
            nodes: (0..size).map(member).collect(),
        }),
        lost_queues: Vec::new(),
        verified: true,
    }
}

/// Pods that are all empty, with nothing recorded.
fn fresh(size: u32, desired: u32) -> Observed {
    let observed = Observed { founding: None, never_founded: true, view: None, ..running(size, desired) };
    (0..size).fold(observed, |observed, ordinal| observed.state(ordinal, NodeState::Empty))
}

fn stopped(claims: u32, desired: u32) -> Observed {
    Observed { size: 0, pods: BTreeMap::new(), view: None, ..running(claims, desired) }
}

impl Observed {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn pod(self, ordinal: u32, change: impl FnOnce(&mut PodState)) -> Self {
        self.with(|observed| change(observed.pods.get_mut(&ordinal).unwrap()))
    }

    fn node(self, ordinal: u32, change: impl FnOnce(&mut Node)) -> Self {
        self.pod(ordinal, |pod| match &mut pod.answer {
            Answer::Node(node) => change(node),
            other => panic!("{other:?}"),
        })
    }

    fn member(self, ordinal: u32, change: impl FnOnce(&mut Member)) -> Self {
        self.with(|observed| {
            let mut members = observed.view.iter_mut().flat_map(|view| &mut view.nodes);
            if let Some(member) = members.find(|member| member.name == name(ordinal)) {
                change(member);
            }
        })
    }

    fn state(self, ordinal: u32, state: NodeState) -> Self {
        self.pod(ordinal, |pod| pod.ready = false).node(ordinal, |node| {
            node.state = state;
            node.cluster_id = (state != NodeState::Empty).then(|| ID.into());
        })
    }

    fn down(self, ordinal: u32) -> Self {
        self.pod(ordinal, |pod| (pod.ready, pod.answer) = (false, Answer::Silent))
            .member(ordinal, |member| member.reachable = false)
    }

    fn wiped(self, ordinal: u32) -> Self {
        self.state(ordinal, NodeState::Empty)
            .node(ordinal, |node| node.id.push_str("-new"))
            .member(ordinal, |member| member.reachable = false)
    }

    fn unlisted(self, ordinal: u32) -> Self {
        self.with(|observed| {
            observed.view.as_mut().unwrap().nodes.retain(|member| member.name != name(ordinal))
        })
    }

    fn left(self, ordinal: u32) -> Self {
        self.state(ordinal, NodeState::Removed).unlisted(ordinal)
    }

    fn leaving(self, ordinal: u32) -> Self {
        self.member(ordinal, |member| member.decommissioning = true)
    }

    fn shrunk(self, size: u32) -> Self {
        Self { size, ..self }.with(|observed| observed.pods.retain(|ordinal, _| *ordinal < size))
    }

    fn leaderless(self) -> Self {
        self.with(|observed| observed.view.as_mut().unwrap().metadata_leader = None)
    }

    fn unsettled(self) -> Self {
        self.with(|observed| observed.view.as_mut().unwrap().settled = false)
    }

    fn outdated(self) -> Self {
        self.with(|observed| observed.pods.values_mut().for_each(|pod| pod.outdated = true))
    }
}

#[track_caller]
fn check(observed: Observed, expected: Step) {
    assert_eq!(next_step(&observed), expected);
}

#[track_caller]
fn reports(observed: Observed, phase: Phase, reason: &str, names: &str) {
    let step = next_step(&observed);
    let Step::Report(report) = &step else { panic!("{step:?}") };
    assert!((report.phase, report.reason) == (phase, reason) && report.message.contains(names), "{report:?}");
}

#[test]
fn founding_is_recorded_and_then_told() {
    let recorded =
        |observed: Observed| Observed { founding: running(3, 3).founding, never_founded: false, ..observed };
    reports(fresh(3, 3).down(1), Phase::Reconciling, "WaitingForPods", "mq-server-1");
    check(fresh(3, 3), Step::RecordFounding((0..3).map(founder).collect()));
    check(recorded(fresh(3, 3)), Step::Found(vec![0, 1, 2]));
    check(recorded(fresh(3, 3)).state(0, NodeState::Member), Step::Found(vec![1, 2]));
    check(running(3, 3).state(2, NodeState::Empty), Step::Found(vec![2]));
}

#[test]
fn a_cluster_is_founded_again_only_when_every_pod_answers_and_is_empty() {
    let two_wiped = || Observed { view: None, ..running(3, 3).wiped(0).wiped(1) };
    reports(two_wiped().down(2), Phase::Reconciling, "WaitingForPods", "mq-server-2");
    reports(two_wiped(), Phase::Reconciling, "NoLeader", "majority");
    reports(two_wiped().state(2, NodeState::Removed), Phase::Stalled, "MajorityLost", "no pod is a member");
    let new_founder = |ordinal| Founder { id: format!("id{ordinal}-new"), ..founder(ordinal) };
    check(two_wiped().wiped(2), Step::RecordFounding((0..3).map(new_founder).collect()));
    // The data may be on a claim that has no pod at the moment.
    check(Observed { desired: 2, ..two_wiped().shrunk(2) }, Step::Resize(3));
}

#[test]
fn an_empty_pod_joins() {
    check(
        running(3, 3).wiped(0),
        Step::Join { ordinals: vec![0], peers: vec!["host1".into(), "host2".into()] },
    );
    let joining = |observed: Observed, ordinal| observed.wiped(ordinal).state(ordinal, NodeState::Joining);
    reports(joining(running(3, 3), 0), Phase::Reconciling, "WaitingForPods", "mq-server-0 is joining");
    let two_lost = running(3, 3).wiped(0).wiped(2).leaderless();
    reports(
        two_lost.clone(),
        Phase::Stalled,
        "MajorityLost",
        "-n shop mq-server-1 -c rabbitmq -- warrenctl recover",
    );
    reports(two_lost, Phase::Stalled, "MajorityLost", "mq-server-0, mq-server-2");
    reports(running(3, 3).wiped(0).leaderless(), Phase::Reconciling, "NoLeader", "majority");
}

#[test]
fn nodes_of_another_cluster_or_secret_stop_everything() {
    let foreign = running(3, 2).unlisted(2).node(2, |node| node.cluster_id = Some("other".into()));
    reports(foreign, Phase::Stalled, "ForeignNode", "mq-server-2");
    let refusing = running(3, 3).pod(1, |pod| pod.answer = Answer::Unauthorized);
    reports(refusing, Phase::Stalled, "SecretChanged", "mq-server-1");
    check(Observed { founding: None, ..running(3, 3) }, Step::RecordExisting(ID.into()));
}

#[test]
fn scaling_down_takes_one_node_at_a_time() {
    check(running(5, 3), Step::Decommission(name(4)));
    reports(running(5, 3).leaving(4), Phase::Reconciling, "ScalingDown", "4 replicas off mq-server-4");
    check(running(5, 3).left(4), Step::Resize(4));
    reports(
        Observed { size: 4, ..running(5, 3).left(4) },
        Phase::Reconciling,
        "ScalingDown",
        "pod mq-server-4",
    );
    let shrunk = || running(5, 3).left(4).shrunk(4);
    check(shrunk(), Step::DeleteClaim(4));
    let deleting = shrunk().with(|observed| _ = observed.claims.insert(4, Claim::Terminating));
    reports(deleting, Phase::Reconciling, "ScalingDown", "persistence-mq-server-4");
    check(shrunk().with(|observed| _ = observed.claims.remove(&4)), Step::Decommission(name(3)));
}

#[test]
fn scaling_down_keeps_a_majority_and_names_blockers() {
    reports(running(3, 2).down(1), Phase::Reconciling, "WaitingForPods", "mq-server-1");
    check(running(3, 1).down(1), Step::Decommission(name(1)));
    check(running(3, 1).down(1).unlisted(1), Step::Decommission(name(2)));
    reports(running(3, 1).left(2).leaderless(), Phase::Reconciling, "NoLeader", "");
    let blocked = running(3, 2).leaving(2).member(2, |member| member.blockers = vec!["queue 'a'".into()]);
    reports(blocked, Phase::Reconciling, "ScaleDownBlocked", "queue 'a'");
}

#[test]
fn a_claim_that_may_hold_data_gets_its_pod_back() {
    check(running(3, 2).shrunk(2), Step::Resize(3));
    check(running(3, 2).left(2).shrunk(2).leaderless(), Step::Resize(3));
    let secret_lost = Observed { never_founded: false, ..fresh(3, 1).down(1).down(2) };
    reports(secret_lost, Phase::Reconciling, "WaitingForPods", "mq-server-1");
}

#[test]
fn a_volume_stays_until_the_cluster_has_settled() {
    let restored = running(5, 3).unlisted(3).unlisted(4);
    reports(restored.clone().unsettled(), Phase::Reconciling, "MovingReplicas", "queues");
    check(restored, Step::Resize(4));
    reports(running(3, 2).left(2).shrunk(2).unsettled(), Phase::Reconciling, "MovingReplicas", "queues");
    reports(running(3, 3).left(2).unsettled(), Phase::Reconciling, "WaitingForPods", "mq-server-2");
    // What may be needed to settle still happens.
    check(running(5, 3).left(4).down(3).unsettled(), Step::Decommission(name(3)));
    check(running(5, 3).left(4).shrunk(4).down(3).unsettled(), Step::Decommission(name(3)));
    let join = Step::Join { ordinals: vec![0], peers: vec!["host1".into()] };
    check(running(3, 3).left(2).wiped(0).unsettled(), join);
}

#[test]
fn replicas_may_change_in_mid_scale() {
    check(running(1, 3), Step::Resize(3));
    check(running(3, 3).leaving(2), Step::CancelDecommission(name(2)));
    check(running(3, 3).left(2), Step::Replace(2));
    check(running(3, 3).left(2).shrunk(2), Step::DeleteClaim(2));
    let deleting =
        running(3, 3).left(2).shrunk(2).with(|observed| _ = observed.claims.insert(2, Claim::Terminating));
    reports(deleting, Phase::Reconciling, "ScalingDown", "persistence-mq-server-2");
    // Pods that never ran, or never joined, just go.
    check(running(5, 3).down(4).unlisted(4), Step::Resize(4));
    check(running(5, 3).wiped(4).unlisted(4), Step::Resize(4));
    check(fresh(3, 1).down(1).down(2), Step::Resize(2));
}

#[test]
fn the_volume_of_a_replaced_node_is_left_to_the_user() {
    let restored = running(3, 3).state(1, NodeState::Removed).member(1, |member| member.id = "newer".into());
    reports(restored, Phase::Stalled, "StaleVolume", "persistence-mq-server-1");
}

#[test]
fn zero_keeps_every_member_and_starts_them_all_again() {
    check(running(3, 0), Step::Resize(0));
    reports(Observed { size: 0, ..running(3, 0) }, Phase::Reconciling, "Stopping", "");
    reports(stopped(3, 0), Phase::Stopped, "ScaledToZero", "claims are kept");
    check(stopped(3, 1), Step::Resize(3));
    check(stopped(3, 5), Step::Resize(5));
}

#[test]
fn pods_restart_one_at_a_time() {
    let outdated = || running(3, 3).outdated();
    let needed = |member: &mut Member| member.restart_blockers = vec!["queue 'a'".into()];
    check(outdated(), Step::Restart(2));
    check(outdated().member(2, needed), Step::Restart(1));
    let all_needed = outdated().member(0, needed).member(1, needed).member(2, needed);
    reports(all_needed, Phase::Reconciling, "RestartBlocked", "queue 'a'");
    reports(
        outdated().pod(2, |pod| pod.terminating = true),
        Phase::Reconciling,
        "WaitingForPods",
        "stopping",
    );
    reports(Observed { template_current: false, ..outdated() }, Phase::Reconciling, "Restarting", "template");
    check(running(1, 1).outdated(), Step::Restart(0));
}

#[test]
fn a_bad_image_stops_at_one_pod_and_reverting_heals_it() {
    let failing = |observed: Observed, outdated| {
        observed.down(2).pod(2, |pod| {
            (pod.outdated, pod.trouble) = (outdated, Some(Trouble::Failing("ErrImagePull".into())));
        })
    };
    reports(failing(running(3, 3).outdated(), false), Phase::Stalled, "PodFailing", "ErrImagePull");
    check(failing(running(3, 3), true), Step::Restart(2));
    // Only the operator has lost touch with this one.
    let unseen = running(3, 3).outdated().down(1).member(1, |member| member.reachable = true);
    reports(unseen, Phase::Reconciling, "WaitingForPods", "mq-server-1");
}

#[test]
fn reverting_heals_a_pod_that_answers_but_cannot_reach_its_peers() {
    let unready = || running(3, 3).pod(2, |pod| (pod.ready, pod.outdated) = (false, true));
    let cut_off = || unready().member(2, |member| member.reachable = false);
    check(cut_off(), Step::Restart(2));
    check(unready().state(2, NodeState::Joining).unlisted(2), Step::Restart(2));
    check(unready(), Step::Restart(2));
    let needed = unready().member(2, |member| member.restart_blockers = vec!["queue 'a'".into()]);
    reports(needed, Phase::Reconciling, "WaitingForPods", "catching up");
    reports(unready().pod(1, |pod| pod.ready = false), Phase::Reconciling, "WaitingForPods", "mq-server-1");
    reports(cut_off().leaderless(), Phase::Reconciling, "NoLeader", "majority");
    check(running(3, 2).outdated().left(2), Step::Resize(2));
}

#[test]
fn a_pod_that_is_never_created_stalls_the_cluster() {
    let missing = |size| running(size, size).with(|observed| _ = observed.pods.remove(&(size - 1)));
    reports(missing(3), Phase::Reconciling, "WaitingForPods", "mq-server-2 does not exist yet");
    let refused = Observed { overdue: Some(2), ..missing(3).down(0) };
    reports(refused, Phase::Stalled, "PodNotCreated", "mq-server-2");
    let only = Observed { overdue: Some(0), view: None, ..missing(1) };
    reports(only, Phase::Stalled, "PodNotCreated", "spec.resources");
}

#[test]
fn a_queue_that_lost_its_majority_is_named() {
    let lost =
        |observed: Observed| Observed { lost_queues: vec!["queue 'a'".into()], ..observed.unsettled() };
    reports(lost(running(5, 5)), Phase::Stalled, "MajorityLost", "queue 'a'");
    reports(lost(running(5, 3).left(3).left(4)), Phase::Stalled, "MajorityLost", "queue 'a'");
}

#[test]
fn a_member_is_told_its_zone_as_soon_as_it_is_listed() {
    let labelled = |zone: Option<&str>| {
        running(3, 3).with(|observed| _ = observed.zones.insert(2, zone.map(Into::into)))
    };
    let in_a = |member: &mut Member| member.zone = Some("a".into());
    let joining = labelled(Some("a")).state(2, NodeState::Joining).unsettled();
    check(joining.clone(), Step::SetZone { node: name(2), zone: Some("a".into()) });
    reports(joining.unlisted(2), Phase::Reconciling, "WaitingForPods", "is joining");
    check(labelled(None).member(2, in_a), Step::SetZone { node: name(2), zone: None });
    reports(labelled(Some("a")).member(2, in_a), Phase::Ready, "Serving", "");
    reports(running(3, 3).member(2, in_a), Phase::Ready, "Serving", "");
}

#[test]
fn a_volume_that_cannot_grow_holds_up_nothing_else() {
    let stuck = |observed| Observed { volumes: Some(Report::stalled("VolumeCannotGrow", "no")), ..observed };
    reports(stuck(running(3, 3)), Phase::Stalled, "VolumeCannotGrow", "no");
    check(stuck(running(3, 3).outdated()), Step::Restart(2));
    check(stuck(running(3, 2)), Step::Decommission(name(2)));
}

#[test]
fn ready_needs_settled_queues_and_a_test_message() {
    let moving = running(3, 3).unsettled();
    reports(moving, Phase::Reconciling, "MovingReplicas", "queues");
    check(Observed { verified: false, ..running(3, 3) }, Step::Verify);
    reports(running(3, 3), Phase::Ready, "Serving", "3 nodes");
}
