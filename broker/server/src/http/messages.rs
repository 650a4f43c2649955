//! Looking at a queue's messages, and taking them out: `queues/V/Q/get` and `warren/queues/V/Q/browse`.

use std::ops::ControlFlow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use warren_core::access::Access;
use warren_core::message::Message;
use warren_core::metadata::QueueRecord;
use warren_core::queue::{History, Op, Outcome, Place, QueueKind, Reply};
use warren_protocol::amqp091::Properties;

use super::body::{Body, missing};
use super::call::{Call, Verb};
use super::json::{extend, reply};
use super::queues::{check_in_reach, find};
use super::scan::{read_start, scan};
use super::{Answer, ApiError, properties};
use crate::amqp::with_counts;
use crate::audit::Deed;

const MAX_COUNT: usize = 1000;
/// An answer ends with the message that takes it past this size.
const ANSWER_BYTES: usize = 2 << 20;
/// Longer text with control characters goes as base64: JSON's escapes would make it six times as long.
const ESCAPED_BYTES: usize = 64 << 10;

/// The messages of one answer.
struct Tray {
    count: usize,
    as_base64: bool,
    truncate: usize,
    bytes: usize,
    shown: Vec<Value>,
}

impl Tray {
    fn read(body: &mut Body, default_count: Option<usize>) -> Result<Self, ApiError> {
        let count = properties::number(body, "count")?.or(default_count).ok_or_else(|| missing("count"))?;
        let as_base64 = match body.text("encoding")?.as_deref() {
            None | Some("auto") => false,
            Some("base64") => true,
            Some(_) => return Err(ApiError::bad_request("Unsupported encoding. Please use auto or base64.")),
        };
        let truncate = properties::number(body, "truncate")?.unwrap_or(usize::MAX);
        Ok(Self { count: MAX_COUNT.min(count), as_base64, truncate, bytes: 0, shown: Vec::new() })
    }

    fn is_full(&self) -> bool {
        self.shown.len() >= self.count || self.bytes >= ANSWER_BYTES
    }

    fn add(&mut self, message: &Message, history: History, more: Value) {
        let message = message.as_091();
        let parts = message.parts();
        let counted = with_counts(parts.properties, history);
        let properties =
            Properties::decode(counted.as_deref().unwrap_or(parts.properties)).unwrap_or_default();
        let payload = &parts.body[..parts.body.len().min(self.truncate)];
        let is_plain = |text: &&str| {
            text.len() <= ESCAPED_BYTES || text.bytes().all(|it| it >= b' ' || it.is_ascii_whitespace())
        };
        let text = str::from_utf8(payload).ok().filter(|_| !self.as_base64).filter(is_plain);
        let mut shown = json!({
            "exchange": String::from_utf8_lossy(parts.exchange),
            "routing_key": String::from_utf8_lossy(parts.routing_key),
            "redelivered": history.redelivered,
            "properties": properties::show(&properties),
            "payload_bytes": parts.body.len(),
            "payload_encoding": if text.is_some() { "string" } else { "base64" },
        });
        shown["payload"] = text.map_or_else(|| STANDARD.encode(payload), str::to_owned).into();
        extend(&mut shown, more);
        self.bytes += payload.len() + parts.properties.len();
        self.shown.push(shown);
    }
}

pub fn readable<'a>(call: &'a Call, vhost: &str, name: &str) -> Result<&'a QueueRecord, ApiError> {
    call.expect(Verb::Post)?;
    let queue = find(call, vhost, name)?;
    call.check_access(Access::Read, queue.resource())?;
    queue.check_exclusive(None)?;
    check_in_reach(call, queue).map(|()| queue)
}

pub async fn get(call: &Call, vhost: &str, name: &str) -> Answer {
    let (queue, mut body) = (readable(call, vhost, name)?, call.body()?);
    let mut tray = Tray::read(&mut body, None)?;
    let outcome = match body.required_text("ackmode")?.as_str() {
        "ack_requeue_true" | "reject_requeue_true" => None,
        "ack_requeue_false" => Some(Outcome::Ack),
        "reject_requeue_false" => Some(Outcome::Reject),
        _ => {
            let modes = "ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false";
            return Err(ApiError::bad_request(format!("'ackmode' must be {modes}")));
        }
    };
    // Clients still send what `ackmode` has replaced.
    if body.flag("requeue")? && outcome.is_some() {
        return Err(ApiError::bad_request("'requeue' contradicts 'ackmode'"));
    }
    body.finish()?;
    match outcome {
        None => peek(call, queue, &mut tray).await?,
        Some(outcome) => take(call, queue, outcome, &mut tray).await?,
    }
    note(call, queue, if outcome.is_some() { "take_messages" } else { "view_messages" }, &tray);
    reply(tray.shown)
}

pub async fn browse(call: &Call, vhost: &str, name: &str) -> Answer {
    let (queue, mut body) = (readable(call, vhost, name)?, call.body()?);
    let mut tray = Tray::read(&mut body, Some(10))?;
    let from = read_start(&mut body)?;
    body.finish()?;
    let mut next = None;
    scan(call, queue, from, |seen| {
        if tray.is_full() {
            next = Some(seen.id.to_string());
            return ControlFlow::Break(());
        }
        tray.add(&seen.message, seen.history, json!({"id": seen.id.to_string(), "state": seen.place.name()}));
        ControlFlow::Continue(())
    })
    .await?;
    note(call, queue, "view_messages", &tray);
    reply(json!({"messages": tray.shown, "next": next}))
}

fn note(call: &Call, queue: &QueueRecord, action: &'static str, tray: &Tray) {
    if !tray.shown.is_empty() {
        call.audit(Deed::to(queue, action, format!("{} messages", tray.shown.len())));
    }
}

async fn peek(call: &Call, queue: &QueueRecord, tray: &mut Tray) -> Result<(), ApiError> {
    let mut left = match call.broker.ask(queue.id, Op::Count { declared: false }).await {
        Reply::Counts { ready, .. } => ready,
        Reply::Refused(refusal) => return Err(ApiError::refused(queue.resource(), refusal)),
        _ => return Err(ApiError::no_leader(queue.resource())),
    };
    if left == 0 || tray.is_full() {
        return Ok(());
    }
    scan(call, queue, None, |seen| {
        if seen.place == Place::Ready {
            left -= 1;
            if !seen.has_expired {
                tray.add(&seen.message, seen.history, json!({"message_count": left}));
            }
        }
        if left == 0 || tray.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .await
}

async fn take(call: &Call, queue: &QueueRecord, outcome: Outcome, tray: &mut Tray) -> Result<(), ApiError> {
    if queue.kind == QueueKind::Stream {
        let reason =
            format!("{} is a stream, which keeps its messages: use ack_requeue_true", queue.resource());
        return Err(ApiError::bad_request(reason));
    }
    if tray.is_full() {
        return Ok(());
    }
    let taken = call.broker.take(queue.id, outcome, |delivery, left| {
        tray.add(&delivery.message, delivery.history, json!({"message_count": left}));
        !tray.is_full()
    });
    taken.await.map_err(|refusal| ApiError::refused(queue.resource(), refusal))
}
