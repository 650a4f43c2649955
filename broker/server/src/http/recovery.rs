//! `/api/warren/recovery`: what a lost majority has cost, and the order to go on without it.

use warren_api::warren as api;
use warren_core::ids::NodeId;

use super::call::{Call, Verb};
use super::json::reply;
use super::{Answer, ApiError, cluster};
use crate::broker::NodeState;

pub async fn serve(call: &Call) -> Answer {
    cluster::authorize(call)?;
    if !matches!(call.verb, Verb::Get | Verb::Post) {
        return Err(ApiError::only("GET, POST"));
    }
    if call.broker.status().state != NodeState::Member {
        return Err(ApiError::conflict("this node has none of the cluster's data: ask one that has"));
    }
    let damage = call.broker.assess_damage(call.metadata.roster()).await.map_err(ApiError::unavailable)?;
    let name = |node: NodeId| call.metadata.roster().get(node).map(|node| node.info.name.clone());
    let queues = damage.queues.iter().map(|(queue, survivor)| api::BrokenQueue {
        vhost: queue.vhost.to_string(),
        name: queue.name.to_string(),
        survivor: survivor.and_then(name),
    });
    let mut plan = api::Recovery {
        lost_nodes: damage.missing.iter().map(|node| node.info.name.clone()).collect(),
        metadata_survivor: damage.metadata.and_then(name),
        queues: queues.collect(),
    };
    plan.lost_nodes.sort();
    plan.lost_nodes.dedup();
    if call.verb == Verb::Post {
        let mut order: api::Recover = call.typed_body()?;
        order.lost_nodes.sort();
        order.lost_nodes.dedup();
        if order.lost_nodes != plan.lost_nodes {
            let missing = plan.lost_nodes.join(", ");
            return Err(ApiError::conflict(format!(
                "'lost_nodes' must be the nodes that do not answer: {missing}"
            )));
        }
        tracing::warn!(lost = ?plan.lost_nodes, queues = plan.queues.len(), "recovering from a lost majority");
        call.broker.recover(&damage, call.metadata.roster()).await.map_err(ApiError::unavailable)?;
    }
    reply(plan)
}
