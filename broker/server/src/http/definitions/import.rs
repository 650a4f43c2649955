//! Carrying out the plan for a definitions file.

use std::mem::discriminant;

use bytes::Bytes;
use futures::future::join_all;
use serde_json::json;
use warren_core::backup::MAX_AT_ONCE;

use super::plan::Plan;
use crate::audit::Actor;
use crate::broker::Broker;
use crate::http::backup::catch_up;
use crate::http::call::{Call, no_content};
use crate::http::json::reply;
use crate::http::{Answer, ApiError};

/// The protocol of the actor that imports a node's own definitions files.
pub const START_UP: &str = "start-up";

pub async fn run(call: &Call, vhost: Option<String>) -> Answer {
    let warnings = import(&call.broker, call.shared_body(), vhost, &call.actor).await?;
    if warnings.is_empty() { no_content() } else { reply(json!({"warnings": warnings})) }
}

/// Returns the warnings.
pub async fn import(
    broker: &Broker,
    file: Bytes,
    vhost: Option<String>,
    actor: &Actor,
) -> Result<Vec<String>, ApiError> {
    catch_up(broker).await?;
    let (planner, creator) = (broker.clone(), actor.user.as_deref().map(str::to_owned));
    let is_start_up = actor.protocol == START_UP;
    let planned =
        tokio::task::spawn_blocking(move || Plan::of(planner, &file, vhost, creator, is_start_up)).await;
    let Plan { steps, warnings, .. } = planned.map_err(|_| ApiError::interrupted())??;
    // Those of one kind do not depend on each other, and so can share a write.
    let alike = steps.chunk_by(|(_, a), (_, b)| discriminant(a) == discriminant(b));
    let batches: Vec<_> = alike.flat_map(|steps| steps.chunks(MAX_AT_ONCE)).collect();
    for batch in batches {
        let mut changes = Vec::new();
        for (_, command) in batch {
            changes.push(broker.change_as(actor, command.clone()));
        }
        for ((place, _), result) in batch.iter().zip(join_all(changes).await) {
            result.map_err(|error| {
                ApiError::from(error).about(&format!("the import stopped partway, at {place}"))
            })?;
        }
    }
    tracing::info!(user = ?actor.user, changes = steps.len(), ?warnings, "definitions imported");
    Ok(warnings)
}
