//! Chooses a cluster's next step from what was observed. Pure: no I/O and no clock.
//!
//! Invariants:
//! - A founding is recorded before any node hears of it, and is replaced only when every pod
//!   answers and is empty.
//! - A claim is deleted only when its node is known to hold nothing. Until then a shrink can be undone.
//! - An ordinal is reused only after its old claim is gone.
//! - A running node restarts only while every other serves, and no group needs it for a majority.

mod diagnosis;
mod observed;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use warren_api::warren::{Cluster, Founder, Member, NodeState};
use warren_operator_common::status::Report;

use self::diagnosis::{majority_lost, without_leader, worst_pod};
pub use self::observed::{Answer, Claim, Observed, PodState, Trouble};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Set the StatefulSet's replicas.
    Resize(u32),
    /// Record these founders under a new cluster id.
    RecordFounding(Vec<Founder>),
    /// Record the id of a cluster that the nodes have and the Secret does not.
    RecordExisting(String),
    /// Tell these pods of the recorded founding.
    Found(Vec<u32>),
    Join {
        ordinals: Vec<u32>,
        peers: Vec<String>,
    },
    SetZone {
        node: String,
        zone: Option<String>,
    },
    Decommission(String),
    CancelDecommission(String),
    DeleteClaim(u32),
    /// Delete the claim and the pod of a node that has left, so that it comes back empty.
    Replace(u32),
    Restart(u32),
    /// Send a test message, and try the client Service.
    Verify,
    /// There is nothing to do but say how things stand.
    Report(Report),
}

pub fn next_step(observed: &Observed) -> Step {
    stop_or_start(observed)
        .or_else(|| replace_broken_pod(observed))
        .or_else(|| refuse_strangers(observed))
        .or_else(|| resize(observed))
        .or_else(|| found(observed))
        .unwrap_or_else(|| match observed.led_view() {
            None => Step::Report(without_leader(observed)),
            Some(view) => keep_wanted_nodes(observed, view)
                .or_else(|| place(observed, view))
                .or_else(|| join(observed))
                .or_else(|| await_leftover(observed, view))
                .or_else(|| restart_unready(observed, view))
                .or_else(|| await_pods(observed, view))
                .or_else(|| decommission(observed, view))
                .or_else(|| restart(observed, view))
                .unwrap_or_else(|| finish(observed, view)),
        })
}

/// A stopped cluster starts with every node that has a claim, since its majority may need them all.
pub fn starting_size(desired: u32, claims: &BTreeMap<u32, Claim>) -> u32 {
    let kept =
        claims.iter().filter(|(_, claim)| **claim == Claim::Kept).map(|(ordinal, _)| ordinal + 1).max();
    if desired == 0 { 0 } else { desired.max(kept.unwrap_or(0)) }
}

pub fn ready(observed: &Observed) -> Report {
    let nodes = if observed.desired == 1 {
        "1 node serves".to_owned()
    } else {
        format!("{} nodes serve", observed.desired)
    };
    Report::ready("Serving", format!("{nodes}, and a confirmed message went through"))
}

fn wait(reason: &'static str, message: String) -> Option<Step> {
    Some(Step::Report(Report::reconciling(reason, message)))
}

fn stall(reason: &'static str, message: String) -> Option<Step> {
    Some(Step::Report(Report::stalled(reason, message)))
}

fn stop_or_start(observed: &Observed) -> Option<Step> {
    match (observed.desired, observed.size) {
        (0, 0) if observed.pods.is_empty() => {
            Some(Step::Report(Report::stopped("ScaledToZero", "no node runs; the claims are kept")))
        }
        (0, 0) => wait("Stopping", "waiting for the pods to stop".to_owned()),
        (0, _) | (_, 0) => Some(Step::Resize(starting_size(observed.desired, &observed.claims))),
        _ => None,
    }
}

/// An outdated pod that is down anyway restarts without any check. This is how reverting heals a bad image.
fn replace_broken_pod(observed: &Observed) -> Option<Step> {
    let (ordinal, _) = observed.pods.iter().rev().find(|(ordinal, pod)| {
        let member = observed.view.as_ref().and_then(|view| view.member(&observed.names.pod(**ordinal)));
        // A pod that answers the operator may still be of no use to its peers, which only a leader can tell.
        let judged =
            pod.answer == Answer::Silent || (observed.led_view().is_some() && **ordinal < observed.desired);
        let down = !pod.ready && judged && !member.is_some_and(|member| member.reachable);
        pod.outdated && !pod.terminating && down
    })?;
    observed.template_current.then_some(Step::Restart(*ordinal))
}

fn refuse_strangers(observed: &Observed) -> Option<Step> {
    let secret = observed.names.cluster_secret();
    // A pod that is not running may still show an address that another cluster's pod now has.
    let refusing = |pod: &PodState| pod.answer == Answer::Unauthorized && pod.serves();
    if let Some((ordinal, _)) = observed.pods.iter().find(|(_, pod)| refusing(pod)) {
        let pod = observed.names.pod(*ordinal);
        return stall(
            "SecretChanged",
            format!("pod {pod} started with another Secret '{secret}': restore it, or delete all the pods"),
        );
    }
    let mut ids = observed.nodes().filter_map(|(_, node)| Some((&node.name, node.cluster_id.as_ref()?)));
    let Some(founding) = &observed.founding else {
        return ids.next().map(|(_, id)| Step::RecordExisting(id.clone()));
    };
    let (pod, id) = ids.find(|(_, id)| **id != founding.cluster_id)?;
    stall(
        "ForeignNode",
        format!(
            "the volume of pod {pod} belongs to cluster {id}, not {}: replace the volume or, if every volume is \
             of that cluster, remove the key 'founding' from Secret '{secret}'",
            founding.cluster_id
        ),
    )
}

fn resize(observed: &Observed) -> Option<Step> {
    let Observed { size, desired, .. } = *observed;
    for (&ordinal, _) in observed.claims.range(size..).rev().filter(|(_, claim)| **claim == Claim::Kept) {
        if !observed.is_no_member(ordinal) {
            return Some(Step::Resize(ordinal + 1));
        }
        if observed.holds_nothing(ordinal) && !observed.pods.contains_key(&ordinal) {
            return Some(Step::DeleteClaim(ordinal));
        }
    }
    if size < desired && observed.leftover().is_none() {
        return Some(Step::Resize(desired));
    }
    (size > desired && observed.holds_nothing(size - 1)).then(|| Step::Resize(size - 1))
}

fn found(observed: &Observed) -> Option<Step> {
    let recorded = observed.founding.as_ref().map_or(&[][..], |founding| &founding.nodes);
    let untold: Vec<u32> = observed
        .nodes_in(NodeState::Empty)
        .filter(|(_, node)| recorded.iter().any(|founder| founder.id == node.id))
        .map(|(ordinal, _)| ordinal)
        .collect();
    let all_empty = observed.all_answer() && observed.nodes().all(|(_, node)| node.state == NodeState::Empty);
    if all_empty && (recorded.is_empty() || untold.len() < recorded.len()) {
        let founders = observed
            .nodes()
            .filter(|(ordinal, _)| *ordinal < observed.desired.min(observed.size))
            .map(|(_, node)| Founder {
                id: node.id.clone(),
                name: node.name.clone(),
                address: node.address.clone(),
            });
        return Some(Step::RecordFounding(founders.collect()));
    }
    (!untold.is_empty()).then_some(Step::Found(untold))
}

fn place(observed: &Observed, view: &Cluster) -> Option<Step> {
    observed.zones.iter().find_map(|(ordinal, zone)| {
        let member = view.member(&observed.names.pod(*ordinal))?;
        (member.zone != *zone).then(|| Step::SetZone { node: member.name.clone(), zone: zone.clone() })
    })
}

/// A node stays empty until it is admitted, so this repeats, and must wait for a leader who can admit it.
fn join(observed: &Observed) -> Option<Step> {
    let wanted = observed.desired.min(observed.size);
    let empty = observed.nodes_in(NodeState::Empty).map(|(ordinal, _)| ordinal);
    let ordinals: Vec<u32> =
        empty.filter(|ordinal| *ordinal < wanted && !observed.pods[ordinal].terminating).collect();
    let peers: Vec<String> =
        observed.nodes_in(NodeState::Member).map(|(_, node)| node.address.clone()).collect();
    (!ordinals.is_empty()).then_some(Step::Join { ordinals, peers })
}

fn is_wanted(observed: &Observed, member: &Member) -> bool {
    observed.names.pod_ordinal(&member.name).is_some_and(|ordinal| ordinal < observed.desired)
}

/// Undoes a scale-down that `replicas` no longer asks for.
fn keep_wanted_nodes(observed: &Observed, view: &Cluster) -> Option<Step> {
    if let Some(member) =
        view.nodes.iter().find(|member| member.decommissioning && is_wanted(observed, member))
    {
        return Some(Step::CancelDecommission(member.name.clone()));
    }
    let (ordinal, node) = observed.nodes_in(NodeState::Removed).find(|(ordinal, _)| {
        *ordinal < observed.desired.min(observed.size) && !observed.pods[ordinal].terminating
    })?;
    if observed.is_no_member(ordinal) {
        return observed.holds_nothing(ordinal).then_some(Step::Replace(ordinal));
    }
    let claim = observed.names.claim(ordinal);
    stall(
        "StaleVolume",
        format!(
            "pod {} has the volume of a node that was replaced: delete claim {claim} and the pod",
            node.name
        ),
    )
}

fn await_leftover(observed: &Observed, view: &Cluster) -> Option<Step> {
    let ordinal = observed.leftover()?;
    if !view.settled {
        // The claim stays until then, and settling may take the decommission of a node that is down.
        return (observed.desired > observed.size).then(|| finish(observed, view));
    }
    let (pod, claim) = (observed.names.pod(ordinal), observed.names.claim(ordinal));
    wait("ScalingDown", format!("waiting for pod {pod} and claim {claim} to go"))
}

/// An override, such as a failing sidecar, can keep a pod unready while its node works. Reverting heals that.
fn restart_unready(observed: &Observed, view: &Cluster) -> Option<Step> {
    let in_contact = |ordinal: u32| {
        let pod =
            observed.pods.get(&ordinal).filter(|pod| !pod.terminating && (pod.ready || pod.outdated))?;
        let node = pod.node()?;
        let member = view.nodes.iter().find(|member| member.id == node.id && member.reachable)?;
        Some((ordinal, pod, member))
    };
    let all: Vec<_> = (0..observed.desired).map(in_contact).collect::<Option<_>>()?;
    let (ordinal, ..) =
        all.iter().rfind(|(_, pod, member)| !pod.ready && member.restart_blockers.is_empty())?;
    observed.template_current.then_some(Step::Restart(*ordinal))
}

fn await_pods(observed: &Observed, view: &Cluster) -> Option<Step> {
    let in_service = |ordinal: &u32| {
        let node = observed.pods.get(ordinal).filter(|pod| pod.serves()).and_then(PodState::node);
        node.is_some_and(|node| view.nodes.iter().any(|member| member.id == node.id && member.reachable))
    };
    worst_pod(observed, (0..observed.desired).filter(|ordinal| !in_service(ordinal))).map(Step::Report)
}

fn decommission(observed: &Observed, view: &Cluster) -> Option<Step> {
    // An unreachable node goes before those that still make up the majority without it.
    let member = view.nodes.iter().filter(|member| !is_wanted(observed, member)).max_by_key(|member| {
        (member.decommissioning, !member.reachable, observed.names.pod_ordinal(&member.name))
    })?;
    let name = &member.name;
    if !member.decommissioning {
        Some(Step::Decommission(name.clone()))
    } else if member.blockers.is_empty() {
        wait("ScalingDown", format!("moving {} replicas off {name}", member.replicas))
    } else {
        wait("ScaleDownBlocked", format!("{name} cannot leave: {}", member.blockers.join("; ")))
    }
}

fn restart(observed: &Observed, view: &Cluster) -> Option<Step> {
    let outdated = observed.pods.iter().rev().filter(|(_, pod)| pod.outdated);
    let (ordinal, member) = outdated
        .filter_map(|(ordinal, _)| Some((*ordinal, view.member(&observed.names.pod(*ordinal))?)))
        .min_by_key(|(_, member)| !member.restart_blockers.is_empty())?;
    if !member.restart_blockers.is_empty() {
        let blockers = member.restart_blockers.join("; ");
        wait("RestartBlocked", format!("{} cannot restart yet: {blockers}", member.name))
    } else if observed.template_current {
        Some(Step::Restart(ordinal))
    } else {
        wait("Restarting", "waiting for the StatefulSet to take up the new template".to_owned())
    }
}

fn finish(observed: &Observed, view: &Cluster) -> Step {
    if !observed.lost_queues.is_empty() {
        let cause = format!("half or more of the replicas are lost of {}", observed.lost_queues.join(", "));
        Step::Report(majority_lost(observed, &cause))
    } else if !view.settled {
        let message = format!(
            "waiting for the metadata group and {} queues to reach their members",
            view.moving_queues
        );
        Step::Report(Report::reconciling("MovingReplicas", message))
    } else if let Some(volumes) = &observed.volumes {
        Step::Report(volumes.clone())
    } else if observed.verified {
        Step::Report(ready(observed))
    } else {
        Step::Verify
    }
}
