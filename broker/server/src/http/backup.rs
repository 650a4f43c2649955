//! `/api/warren/backup`: definitions and messages, for `warrenctl backup`. It changes nothing.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_core::backup::{Catalogue, Listed, PageRequest, QueueName};
use warren_core::codec;
use warren_core::ids::QueueId;
use warren_core::metadata::{Command, Metadata};
use warren_core::queue::QueueKind;

use super::auth::Role;
use super::call::{Call, Verb};
use super::queue_view::can_have_leader;
use super::{Answer, ApiError};
use crate::audit::Deed;
use crate::broker::browse::LookError;

pub async fn mark(call: &Call) -> Answer {
    let queue: QueueId = read_step(call)?;
    let in_reach = call.metadata.queue_by_id(queue).is_some_and(|it| can_have_leader(&call.broker, it));
    let marked = if in_reach { call.broker.mark(queue).await } else { Err(LookError::Unavailable) };
    answer(call, queue, marked).await
}

pub async fn page(call: &Call) -> Answer {
    let request: PageRequest = read_step(call)?;
    let (queue, page) = (request.queue, call.broker.page(request).await);
    if let (Some(queue), Ok(page)) = (call.metadata.queue_by_id(queue), &page)
        && !page.pieces.is_empty()
    {
        let deed = Deed::to(queue, "back_up_messages", String::new());
        call.broker.audit().record_unless_repeated(&call.actor, deed);
    }
    answer(call, queue, page).await
}

/// The body of an administrator's `POST`. The error does not quote it, as it may hold messages.
pub fn read_step<T: DeserializeOwned>(call: &Call) -> Result<T, ApiError> {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Post)?;
    codec::decode(call.raw_body())
        .map_err(|_| ApiError::bad_request("the body is not one that this node's warrenctl sends"))
}

pub fn encode(body: &impl Serialize) -> Answer {
    Ok(([(header::CONTENT_TYPE, "application/msgpack")], codec::encode(body)).into_response())
}

/// Returns once this node has every change that was answered before: it puts one with no effect in the log.
pub async fn catch_up(broker: &crate::broker::Broker) -> Result<(), ApiError> {
    broker.change(Command::DeleteQueue { queue: QueueId(0) }).await?;
    Ok(())
}

pub async fn definitions(call: &Call) -> Answer {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Get)?;
    catch_up(&call.broker).await?;
    call.audit(Deed::of_password_hashes("begin_backup"));
    let metadata = call.broker.metadata();
    let listing = tokio::task::spawn_blocking(move || encode(&catalogue(&metadata))).await;
    listing.unwrap_or_else(|_| Err(ApiError::interrupted()))
}

fn catalogue(metadata: &Metadata) -> Catalogue {
    let mut queues = Vec::new();
    for vhost in metadata.vhosts() {
        let targets = metadata.dead_letter_targets(vhost);
        queues.extend(metadata.queues_in(vhost).filter(|queue| queue.durable).map(|queue| Listed {
            id: queue.id,
            name: QueueName { vhost: queue.vhost.to_string(), name: queue.name.to_string() },
            is_stream: queue.kind == QueueKind::Stream,
            sends_dead_letters: queue.settings().dead_letter.is_some(),
            may_get_dead_letters: targets.contains(&queue.id),
        }));
    }
    let temporary_queues = metadata.queues().filter(|it| !it.durable && !it.is_for_replies()).count() as u64;
    Catalogue { definitions: metadata.definitions(), queues, temporary_queues }
}

/// A backup passes over a queue that is said to be deleted, so that must be certain, and is not left to a 404.
async fn answer(call: &Call, queue: QueueId, seen: Result<impl Serialize, LookError>) -> Answer {
    let error = match seen {
        Ok(seen) => return encode(&Some(seen)),
        Err(error) => error,
    };
    if call.broker.metadata().queue_by_id(queue).is_none() {
        catch_up(&call.broker).await?;
    }
    let metadata = call.broker.metadata();
    let Some(queue) = metadata.queue_by_id(queue).map(|it| it.resource()) else { return encode(&None::<()>) };
    Err(match error {
        LookError::Unavailable => ApiError::no_leader(queue),
        LookError::Unreadable(cause) => {
            ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "unreadable", format!("{queue}: {cause}"))
        }
    })
}
