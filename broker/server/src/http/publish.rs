//! `/api/exchanges/V/E/publish`: one message, answered as a confirm is.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, stream};
use serde_json::json;
use warren_core::access::Access;
use warren_core::dead_letter::join_keys;
use warren_core::ids::QueueId;
use warren_core::message::{PackBuilder, Parts};
use warren_core::metadata::{Exchange, Limit, Resource, Vhost};
use warren_core::queue::{Op, Refusal, Reply};
use warren_protocol::amqp091::{Properties, Table};

use super::body::{Body, missing};
use super::call::{Call, Verb};
use super::exchanges::real_name;
use super::json::reply;
use super::{Answer, ApiError, properties};
use crate::amqp::{Copies, REPLY_PSEUDO_QUEUE, parse_expiration};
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

    let properties =
        Properties::decode(&encoded).map_err(|error| ApiError::bad_request(error.to_string()))?;
    check_sender(call, &properties)?;
    let copies = properties.headers.map(Copies::of).transpose()?.unwrap_or_default();
    let keys = copies.with(&key);
    if let Some(user) = call.caller.name() {
        keys.iter().try_for_each(|key| {
            call.metadata.check_topic_access(user, Access::Write, &vhost.name, exchange, key)
        })?;
    }
    let mut queues = Vec::new();
    vhost.route(exchange, &keys, &properties, &mut queues);

    let mut without_bcc = Vec::new();
    if copies.bcc.is_some() {
        properties.encode_editing_headers(&["BCC"], &Table::new(), &mut without_bcc);
    }
    let message = Parts {
        priority: properties.priority,
        ttl: properties.expiration.map(parse_expiration).transpose()?,
        hidden_keys: &join_keys(copies.bcc.as_deref().unwrap_or_default()),
        exchange: exchange.name.as_bytes(),
        routing_key: &key,
        properties: if copies.bcc.is_some() { &without_bcc } else { &encoded },
        body: &payload,
        ..Parts::default()
    };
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
    match vhost.exchange(name) {
        None => Err(ApiError::not_found()),
        Some(found) if found.internal => {
            Err(ApiError::bad_request(format!("cannot publish to internal {resource}")))
        }
        Some(found) => Ok(found),
    }
}

fn read_payload(call: &Call, body: &mut Body) -> Result<Vec<u8>, ApiError> {
    let text = body.required_text("payload")?;
    let payload = match body.required_text("payload_encoding")?.as_str() {
        "string" => text.into_bytes(),
        "base64" => STANDARD.decode(text).map_err(|_| ApiError::bad_request("'payload' is not base64"))?,
        _ => return Err(ApiError::bad_request("'payload_encoding' must be string or base64")),
    };
    let (size, max) = (payload.len(), call.broker.config().max_message_bytes);
    if size > max {
        return Err(ApiError::bad_request(format!(
            "message size {size} is larger than configured max size {max}"
        )));
    }
    Ok(payload)
}

fn check_sender(call: &Call, properties: &Properties<'_>) -> Result<(), ApiError> {
    if properties.reply_to == Some(REPLY_PSEUDO_QUEUE.as_bytes()) {
        return Err(ApiError::bad_request("fast reply consumer does not exist"));
    }
    let (Some(claimed), Some(user)) = (properties.user_id, call.caller.name()) else { return Ok(()) };
    if claimed == user.as_bytes() || call.metadata.user(user).is_some_and(|it| it.has_tag("impersonator")) {
        return Ok(());
    }
    Err(ApiError::bad_request(format!("the property 'user_id' must be '{user}', the authenticated user")))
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
        match reply {
            Reply::Done => is_stored = true,
            Reply::Refused(Refusal::Gone) => {}
            Reply::Rejected(_) => is_rejected = true,
            _ => {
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
