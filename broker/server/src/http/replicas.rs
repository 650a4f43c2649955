//! `/api/queues/quorum` and `/api/rebalance`: changing by hand which nodes hold and lead queues.

use std::time::Duration;

use serde_json::{Value, json};
use warren_api::management::STILL_MOVING;
use warren_cluster::placement::changed_by_hand;
use warren_core::access::Pattern;
use warren_core::ids::{NodeId, QueueId};
use warren_core::metadata::{Command, Metadata, QueueRecord};
use warren_core::queue::QueueKind;
use warren_core::roster::{NodeRecord, RosterChange};

use super::auth::Role;
use super::body::Body;
use super::call::{Call, Verb, no_content};
use super::connections::node_name;
use super::json::reply;
use super::queue_view::{is_reachable, reports_of};
use super::queues::{check_in_reach, find};
use super::{Answer, ApiError};

const MOVES_AT_ONCE: usize = 32;
const MOVE_PATIENCE: Duration = Duration::from_secs(20);

pub async fn status(call: &Call, vhost: &str, name: &str) -> Answer {
    call.expect(Verb::Get)?;
    let queue = replicated(find(call, vhost, name)?)?;
    let reports = reports_of(&call.broker, &[queue]).await;
    let report = reports.get(&queue.id);
    let show = |node: NodeId| {
        let state = match report {
            Some(report) if report.leader == node => "leader",
            _ if is_reachable(&call.broker, node) => "follower",
            _ => "noproc",
        };
        json!({
            "Node Name": node_name(call, node),
            "Raft State": state,
            "Membership": if report.is_none_or(|it| it.voters.contains(&node)) { "voter" } else { "promotable" },
            "Term": report.map(|report| report.term),
            "warren_caught_up": report.is_some_and(|report| report.caught_up.contains(&node)),
        })
    };
    reply(Value::from_iter(queue.placement.nodes().map(show)))
}

fn replicated(queue: &QueueRecord) -> Result<&QueueRecord, ApiError> {
    match queue.kind.is_replicated() {
        true => Ok(queue),
        false => Err(ApiError::bad_request(format!(
            "{} is a classic queue, and has no replicas",
            queue.resource()
        ))),
    }
}

fn allow(call: &Call, is_adding: bool) -> Result<(), ApiError> {
    call.caller.require(Role::Administrator)?;
    call.expect(if is_adding { Verb::Post } else { Verb::Delete })
}

/// Every new member catches up first, and then votes.
fn read_membership(body: &mut Body) -> Result<(), ApiError> {
    match body.text("membership")?.as_deref() {
        None | Some("promotable" | "voter") => Ok(()),
        Some(_) => Err(ApiError::bad_request("'membership' must be promotable or voter")),
    }
}

pub async fn change_one(call: &Call, vhost: &str, name: &str, is_adding: bool) -> Answer {
    allow(call, is_adding)?;
    let (queue, mut body) = (replicated(find(call, vhost, name)?)?, call.body()?);
    let node = body.required_text("node")?;
    read_membership(&mut body)?;
    body.finish()?;
    let unknown = || ApiError::bad_request(format!("node '{node}' is not a member of the cluster"));
    change(call, &[queue.id], call.metadata.roster().named(&node).ok_or_else(unknown)?, is_adding).await
}

/// Of the quorum queues.
pub async fn change_all(call: &Call, node: &str, is_adding: bool) -> Answer {
    allow(call, is_adding)?;
    let (node, mut body) =
        (call.metadata.roster().named(node).ok_or_else(ApiError::not_found)?, call.body()?);
    let mut pattern = |field| {
        Ok::<_, ApiError>(Pattern::affordable(&body.text(field)?.unwrap_or_else(|| ".*".to_owned()))?)
    };
    let (vhosts, names) = (pattern("vhost_pattern")?, pattern("queue_pattern")?);
    let only_even = match body.text("strategy")?.as_deref() {
        None | Some("all") => false,
        Some("even") => true,
        Some(_) => return Err(ApiError::bad_request("'strategy' must be all or even")),
    };
    read_membership(&mut body)?;
    body.finish()?;
    let metadata = call.metadata.clone();
    let is_wanted = move |queue: &QueueRecord| {
        let members = queue.placement.replicas.len();
        queue.kind == QueueKind::Quorum
            && (!only_even || members.is_multiple_of(2))
            && vhosts.matches(queue.vhost.as_bytes())
            && names.matches(queue.name.as_bytes())
    };
    let chosen =
        move || metadata.queues().filter(|it| is_wanted(it)).map(|queue| queue.id).collect::<Vec<_>>();
    let queues = tokio::task::spawn_blocking(chosen).await.map_err(|_| ApiError::interrupted())?;
    change(call, &queues, node, is_adding).await
}

/// Answers when the members have changed. Repeating it goes on from where it stopped.
async fn change(call: &Call, queues: &[QueueId], node: &NodeRecord, is_adding: bool) -> Answer {
    let (id, name) = (node.info.id, &node.info.name);
    if is_adding && !(call.metadata.roster().is_active(id) && is_reachable(&call.broker, id)) {
        return Err(ApiError::bad_request(format!("node '{name}' is leaving or out of contact")));
    }
    let is_due = |queue: &&std::sync::Arc<QueueRecord>| queue.placement.on(id).is_some() != is_adding;
    let mut due = queues.iter().filter_map(|&queue| call.metadata.queue_by_id(queue)).filter(is_due);
    if let Some(queue) = due.find(|queue| !is_adding && queue.placement.replicas.len() == 1) {
        return Err(ApiError::bad_request(format!(
            "node '{name}' is the only member of {}",
            queue.resource()
        )));
    }
    for batch in queues.chunks(MOVES_AT_ONCE) {
        let metadata = settled(call, batch).await?;
        for &queue in batch {
            let Some(queue) = metadata.queue_by_id(queue).filter(is_due) else { continue };
            let rest = queue.placement.nodes().filter(|&other| other != id);
            check_in_reach(call, queue)?;
            if !is_adding && !call.broker.status().contacts.has_majority(rest) {
                return Err(ApiError::bad_request(format!(
                    "{} would have no majority without '{name}'",
                    queue.resource()
                )));
            }
            call.submit(Command::Place { queue: queue.id, placement: changed_by_hand(queue, id, is_adding) })
                .await?;
        }
        settled(call, batch).await?;
    }
    no_content()
}

async fn settled(call: &Call, queues: &[QueueId]) -> Result<std::sync::Arc<Metadata>, ApiError> {
    let mut changes = call.broker.metadata_changes();
    let is_still = |metadata: &std::sync::Arc<Metadata>| {
        queues.iter().filter_map(|&id| metadata.queue_by_id(id)).all(|queue| queue.placement.is_settled())
    };
    match tokio::time::timeout(MOVE_PATIENCE, changes.wait_for(is_still)).await {
        Ok(Ok(metadata)) => Ok(metadata.clone()),
        _ => Err(ApiError::unavailable(STILL_MOVING)),
    }
}

pub async fn rebalance(call: &Call) -> Answer {
    allow(call, true)?;
    call.body()?.finish()?;
    call.submit(Command::Roster(RosterChange::Spread)).await?;
    no_content()
}
