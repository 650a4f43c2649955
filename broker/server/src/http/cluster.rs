//! `/api/warren`: founding and joining, and the cluster's members.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_api::warren as api;
use warren_cluster::placement::{blockers, moving_queues};
use warren_core::ids::NodeId;
use warren_core::metadata::bounds::MAX_NAME_BYTES;
use warren_core::metadata::{Command, QueueRecord};
use warren_core::roster::{MAX_NODES, NodeInfo, NodeRecord, NodeStatus, RosterChange};

use super::auth::Role;
use super::call::{Call, Verb, no_content};
use super::json::reply;
use super::queue_view::{Reports, is_reachable};
use super::{Answer, ApiError};
use crate::broker::NodeState;

const MAX_RESTART_BLOCKERS: usize = 10;
/// A DNS name, a colon and a port.
const MAX_ADDRESS_BYTES: usize = 260;

/// A monitor may look at the cluster, and an administrator change it.
pub fn authorize(call: &Call) -> Result<(), ApiError> {
    call.caller.require(if call.verb == Verb::Get { Role::Monitoring } else { Role::Administrator })
}

pub fn node(call: &Call) -> Answer {
    authorize(call)?;
    call.expect(Verb::Get)?;
    let status = call.broker.status();
    reply(api::Node {
        id: status.node.id.to_string(),
        name: status.node.name.clone(),
        address: status.node.address.clone(),
        state: match status.state {
            NodeState::Empty => api::NodeState::Empty,
            NodeState::Joining => api::NodeState::Joining,
            NodeState::Member => api::NodeState::Member,
            NodeState::Removed => api::NodeState::Removed,
        },
        cluster_id: status.cluster_id().map(|id| id.to_string()),
    })
}

pub async fn found(call: &Call) -> Answer {
    authorize(call)?;
    call.expect(Verb::Post)?;
    let request: api::Found = call.typed_body()?;
    check_addresses("nodes", request.nodes.iter().map(|node| &node.address))?;
    let (mut nodes, mut ids, mut names) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for api::Founder { id, name, address } in request.nodes {
        let id: NodeId = parse_id(&id)?;
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(ApiError::bad_request(format!(
                "a node's name must have 1 to {MAX_NAME_BYTES} bytes"
            )));
        }
        if !ids.insert(id) || !names.insert(name.clone()) {
            return Err(ApiError::bad_request(format!("node '{name}' repeats the id or name of another")));
        }
        nodes.push(NodeInfo { id, name, address });
    }
    call.broker.found(parse_id(&request.cluster_id)?, nodes).await.map_err(ApiError::conflict)?;
    no_content()
}

pub async fn join(call: &Call) -> Answer {
    authorize(call)?;
    call.expect(Verb::Post)?;
    let request: api::Join = call.typed_body()?;
    check_addresses("peers", request.peers.iter())?;
    call.broker.join(parse_id(&request.cluster_id)?, request.peers).await.map_err(ApiError::conflict)?;
    no_content()
}

fn parse_id<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, ApiError> {
    text.parse().map_err(|error: T::Err| ApiError::bad_request(error.to_string()))
}

fn check_addresses<'a>(
    field: &str,
    mut addresses: impl ExactSizeIterator<Item = &'a String>,
) -> Result<(), ApiError> {
    if !(1..=MAX_NODES).contains(&addresses.len()) {
        return Err(ApiError::bad_request(format!("'{field}' must have 1 to {MAX_NODES} entries")));
    }
    let is_valid = |address: &str| {
        address.len() <= MAX_ADDRESS_BYTES
            && address
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    match addresses.find(|address| !is_valid(address)) {
        Some(address) => Err(ApiError::bad_request(format!("'{address}' is not host:port"))),
        None => Ok(()),
    }
}

pub async fn decommission(call: &Call, name: &str) -> Answer {
    authorize(call)?;
    let change = match call.verb {
        Verb::Put => RosterChange::Decommission,
        Verb::Delete => RosterChange::Recommission,
        _ => return Err(ApiError::only("PUT, DELETE")),
    };
    change_member(call, name, change).await
}

pub async fn set_zone(call: &Call, name: &str) -> Answer {
    authorize(call)?;
    call.expect(Verb::Put)?;
    let api::Zone { zone } = call.typed_body()?;
    if zone.as_ref().is_some_and(|zone| !(1..=MAX_NAME_BYTES).contains(&zone.len())) {
        return Err(ApiError::bad_request(format!(
            "'zone' must be null, or have 1 to {MAX_NAME_BYTES} bytes"
        )));
    }
    change_member(call, name, |node| RosterChange::SetZone(node, zone)).await
}

async fn change_member(call: &Call, name: &str, change: impl FnOnce(NodeId) -> RosterChange) -> Answer {
    let node = call.metadata.roster().named(name).ok_or_else(ApiError::not_found)?;
    call.submit(Command::Roster(change(node.info.id))).await?;
    no_content()
}

pub async fn cluster(call: &Call) -> Answer {
    authorize(call)?;
    call.expect(Verb::Get)?;
    let status = call.broker.status();
    let cluster_id =
        status.cluster_id().filter(|_| status.state == NodeState::Member).ok_or_else(ApiError::not_ready)?;
    let reports = call.broker.queue_reports(None).await;
    let roster = call.metadata.roster();
    let moving = moving_queues(&call.metadata) as u64;
    let mut nodes: Vec<_> =
        members(call).map(|node| member(call, node, &status.metadata_voters, &reports)).collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    reply(api::Cluster {
        cluster_id: cluster_id.to_string(),
        metadata_leader: status
            .metadata_leader
            .and_then(|node| roster.get(node))
            .map(|node| node.info.name.clone()),
        settled: moving == 0 && roster.spreading().is_none() && status.metadata_settled && status.in_contact,
        moving_queues: moving,
        moving_leaders: call.metadata.queues().filter(|queue| is_handing_over(queue, &reports)).count()
            as u64,
        nodes,
    })
}

fn is_handing_over(queue: &QueueRecord, reports: &Reports) -> bool {
    let is_awaited =
        |heir| reports.get(&queue.id).is_none_or(|it| it.leader != heir && it.caught_up.contains(&heir));
    queue.placement.leader.is_some_and(is_awaited)
}

/// A replaced node is left out, as its successor has its name.
pub fn members(call: &Call) -> impl Iterator<Item = &NodeRecord> {
    call.metadata.roster().nodes().filter(|node| node.status != NodeStatus::Replaced)
}

fn member(call: &Call, record: &NodeRecord, metadata_voters: &[NodeId], reports: &Reports) -> api::Member {
    let node = record.info.id;
    let reachable = |node| is_reachable(&call.broker, node);
    let decommissioning = record.status == NodeStatus::Decommissioning;
    let held = |replicated| {
        call.metadata.queues().filter(move |queue| {
            queue.kind.is_replicated() == replicated && queue.placement.on(node).is_some()
        })
    };
    let leads =
        |queue: &&Arc<QueueRecord>| reports.get(&queue.id).is_some_and(|report| report.leader == node);

    let metadata_group = metadata_needs(call, node, metadata_voters).then(|| "the metadata group".to_owned());
    let needed_by = call.metadata.queues().filter(|queue| queue_needs(call, node, queue, reports));
    let queues = needed_by.map(|queue| queue.resource().to_string());

    api::Member {
        id: node.to_string(),
        name: record.info.name.clone(),
        address: record.info.address.clone(),
        zone: record.zone.clone(),
        protocol_version: record.version,
        decommissioning,
        reachable: reachable(node),
        metadata_voter: metadata_voters.contains(&node),
        replicas: held(true).count() as u64,
        leaders: held(true).filter(leads).count() as u64,
        classic_queues: held(false).count() as u64,
        blockers: if decommissioning { blockers(&call.metadata, node, reachable) } else { Vec::new() },
        restart_blockers: metadata_group.into_iter().chain(queues).take(MAX_RESTART_BLOCKERS).collect(),
    }
}

pub fn metadata_needs(call: &Call, node: NodeId, voters: &[NodeId]) -> bool {
    let live: Vec<_> = voters.iter().copied().filter(|&node| is_reachable(&call.broker, node)).collect();
    is_needed(node, voters.len(), &live)
}

pub fn queue_needs(call: &Call, node: NodeId, queue: &QueueRecord, reports: &Reports) -> bool {
    match reports.get(&queue.id) {
        _ if !queue.kind.is_replicated() || queue.placement.on(node).is_none() => false,
        Some(report) => is_needed(node, report.voters.len(), &report.caught_up),
        // With no leader to say who is caught up, any running member may be the one that matters.
        None => queue.placement.replicas.len() > 2 && is_reachable(&call.broker, node),
    }
}

/// Whether a group's caught-up majority rests on the node. No restart could spare a group of one or two.
fn is_needed(node: NodeId, voters: usize, caught_up: &[NodeId]) -> bool {
    voters > 2 && caught_up.contains(&node) && caught_up.len() - 1 <= voters / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_must_leave_a_caught_up_majority() {
        for (voters, caught_up, needed) in [
            (1, 1..=1, false),
            (2, 1..=2, false),
            (3, 1..=3, false),
            (3, 1..=2, true),
            (3, 2..=3, false),
            (4, 1..=3, true),
            (5, 1..=4, false),
            (5, 1..=3, true),
        ] {
            let nodes: Vec<_> = caught_up.map(NodeId::from_random).collect();
            assert_eq!(is_needed(NodeId::from_random(1), voters, &nodes), needed, "{nodes:?} of {voters}");
        }
    }
}
