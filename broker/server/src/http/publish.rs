//! `/api/exchanges/V/E/publish`: one message, answered as a confirm is.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, stream};
use serde_json::json;
use warren_core::access::Access;
use warren_core::ids::QueueId;
use warren_core::message::{PackBuilder, Parts};
use warren_core::metadata::{Exchange, Limit, Resource, Vhost};
use warren_core::queue::Op;

use super::body::{Body, missing};
use super::call::{Call, Verb};
use super::exchanges::real_name;
use super::json::reply;
use super::{Answer, ApiError, properties};
use crate::front::fate::{Fate, Fates};
use crate::front::publish::{Heading, check_not_internal, check_size, check_topics, check_user_id};
use crate::quota::Verdict;
use crate::traffic::Figure;

const QUOTA_PATIENCE: Duration = Duration::from_secs(5);
const QUEUES_AT_ONCE: usize = 256;

pub async fn serve(call: &Call, vhost: &str, exchange: &str) -> Answer {
    call.expect(Verb::Post)?;
    let vhost = call.vhost(vhost)?;
    let exchange = writable(call, vhost, real_name(exchange))?;
    let mut body = call.body()?;
    let key = properties::short_text(&mut body, "routing_key")?.ok_or_else(|| missing("routing_key"))?;
    let (encoded, payload) = (properties::read(&mut body)?, read_payload(call, &mut body)?);
    body.finish()?;

    let heading = Heading::read(&encoded, None)?;
    let keys = heading.copies.with(&key);
    if let Some(user) = call.caller.name() {
        heading.given.user_id.map_or(Ok(()), |claimed| check_user_id(&call.metadata, user, claimed))?;
        check_topics(&call.metadata, user, &vhost.name, exchange, keys.iter().copied())?;
    }
    let mut queues = Vec::new();
    vhost.route(exchange, &keys, &heading.given, &mut queues);
    let message = heading.message(exchange.name.as_bytes(), &key, &payload);
    call.check_alarms()?;
    charge(call, vhost, 1, Some(message.size() * queues.len())).await?;
    let counters = call.broker.counters();
    counters.add(Figure::Published, 1);
    counters.add(Figure::Returned, queues.is_empty().into());
    call.broker.exchange_traffic().counter(&vhost.name, &exchange.name).add(queues.len());
    let is_routed = send(call, queues, &message).await?;
    counters.add(Figure::Confirmed, 1);
    reply(json!({"routed": is_routed}))
}

fn writable<'a>(call: &Call, vhost: &'a Vhost, name: &str) -> Result<&'a Exchange, ApiError> {
    let resource = Resource::exchange(&vhost.name, name);
    call.check_access(Access::Write, resource)?;
    let exchange = vhost.exchange(name).ok_or_else(ApiError::not_found)?;
    check_not_internal(exchange, resource)?;
    Ok(exchange)
}

fn read_payload(call: &Call, body: &mut Body) -> Result<Vec<u8>, ApiError> {
    let text = body.required_text("payload")?;
    let payload = match body.required_text("payload_encoding")?.as_str() {
        "string" => text.into_bytes(),
        "base64" => STANDARD.decode(text).map_err(|_| ApiError::bad_request("'payload' is not base64"))?,
        _ => return Err(ApiError::bad_request("'payload_encoding' must be string or base64")),
    };
    check_size(payload.len() as u64, call.broker.config().max_message_bytes)?;
    Ok(payload)
}

fn rejected(reason: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "rejected", reason)
}

/// Waits for the vhost's quotas. With no `stored_bytes`, the messages only move within it, and may do so when it is full.
pub async fn charge(
    call: &Call,
    vhost: &Vhost,
    messages: usize,
    stored_bytes: Option<usize>,
) -> Result<(), ApiError> {
    let Some(meter) = call.broker.registry().meters().of(&vhost.name, &call.metadata) else { return Ok(()) };
    let deadline = Instant::now() + QUOTA_PATIENCE;
    loop {
        let verdict = meter.verdict(Instant::now());
        match (verdict, verdict.retry_after()) {
            (Verdict::Exhausted(Limit::MaxStoredBytes), _) if stored_bytes.is_none() => return Ok(()),
            (Verdict::Exhausted(limit), _) => {
                return Err(rejected(format!("the vhost is at its limit {}", limit.name())));
            }
            (_, Some(pause)) if Instant::now() < deadline => tokio::time::sleep(pause).await,
            (_, Some(_)) => return Err(ApiError::unavailable("the vhost's quota held the message back")),
            (_, None) => {
                meter.charge(messages as u64, stored_bytes.unwrap_or(0) as u64);
                return Ok(());
            }
        }
    }
}

/// Whether any queue has the message. Each that exists has it on disk.
async fn send(call: &Call, queues: Vec<QueueId>, message: &Parts<'_>) -> Result<bool, ApiError> {
    let mut builder = PackBuilder::default();
    builder.push(message);
    let pack = builder.finish();
    let sent = stream::iter(queues).map(|queue| call.broker.ask(queue, Op::Publish(pack.clone())));
    let mut replies = sent.buffer_unordered(QUEUES_AT_ONCE);
    let (mut is_stored, mut is_rejected) = (false, false);
    while let Some(reply) = replies.next().await {
        match Fates::new(reply).of(0) {
            Fate::Stored => is_stored = true,
            Fate::NoQueue => {}
            Fate::Full => is_rejected = true,
            Fate::Unavailable => {
                return Err(ApiError::unavailable(
                    "a queue did not confirm the message in time; it may still store it",
                ));
            }
        }
    }
    if is_rejected {
        return Err(rejected("Unable to publish message. Check queue limits."));
    }
    // A node that is cut off may not know of a route.
    if is_stored || call.broker.status().in_contact { Ok(is_stored) } else { Err(ApiError::no_majority()) }
}
