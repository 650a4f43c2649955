//! Turning a message that died in a queue into the one that its dead-letter exchange routes.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use warren_protocol::amqp091::{Properties, RawTable, Table, Value};

use crate::conversion::properties_as_091;
use crate::ids::{Millis, QueueId};
use crate::message::{Message, Parts};
use crate::metadata::bounds::MAX_NAME_BYTES;
use crate::metadata::{Destination, Metadata, QueueRecord, Vhost};
use crate::queue::{DeadLetterTarget, DeathReason};

pub const REPLAY_BATCH: &str = "x-warren-replay-batch";
const REPLAY_COUNT: &str = "x-warren-replay-count";
const DEATHS: &str = "x-death";
const DEATH_HEADERS: [&str; 7] = [
    DEATHS,
    "x-first-death-exchange",
    "x-first-death-queue",
    "x-first-death-reason",
    "x-last-death-exchange",
    "x-last-death-queue",
    "x-last-death-reason",
];

pub struct Forward {
    pub message: Message,
    /// Without those where the message would go round for ever.
    pub queues: Vec<QueueId>,
    /// False if the exchange is missing or has no route at all.
    pub routed: bool,
}

/// `failures` is the count of failed deliveries that the dead letter takes along.
pub fn forward(
    metadata: &Metadata,
    from: &QueueRecord,
    target: &DeadLetterTarget,
    message: &Message,
    reason: DeathReason,
    failures: u32,
    now: Millis,
) -> Forward {
    let old = message.parts();
    // Properties are checked when they are published.
    let properties = Properties::decode(old.properties).unwrap_or_default();
    let headers = properties.headers.unwrap_or_default();
    let keys = Keys::of(&old, headers);

    let mut deaths = if old.dead_lettered { recorded_deaths(headers) } else { Vec::new() };
    let earlier =
        deaths.iter().position(|death| queue_of(death) == Some(&from.name) && died_of(death, reason));
    let latest = match earlier {
        Some(position) => repeated(deaths.remove(position)),
        None => new_death(from, reason, &old, &properties, &keys.shown, now),
    };
    deaths.insert(0, latest);

    let mut added = Table::new().with(DEATHS, deaths.iter().cloned().map(Value::Table).collect::<Vec<_>>());
    for which in if old.dead_lettered { &["last"][..] } else { &["first", "last"] } {
        added.insert(format!("x-{which}-death-exchange"), Value::string(old.exchange));
        added.insert(format!("x-{which}-death-queue"), &*from.name);
        added.insert(format!("x-{which}-death-reason"), reason_name(reason));
    }
    let mut encoded = Vec::with_capacity(old.properties.len() + 512);
    Properties { expiration: None, ..properties }.encode_editing_headers(&[], &added, &mut encoded);

    let keys = target.routing_key.as_ref().map_or(keys.all, |key| vec![key.as_bytes()]);
    let converted = old.amqp10_head.map(|_| properties_as_091(&Parts { properties: &encoded, ..old }));
    let shown = Properties::decode(converted.as_ref().unwrap_or(&encoded)).unwrap_or_default();
    let mut queues = Vec::new();
    metadata.route(&from.vhost, &target.exchange, &keys, &shown, &mut queues);
    let routed = !queues.is_empty();
    queues.retain(|&id| metadata.queue_by_id(id).is_some_and(|queue| !is_cycle(&deaths, &queue.name)));

    let message = Message::new(&Parts {
        ttl: None,
        failures,
        dead_lettered: true,
        hidden_keys: &join_keys(&keys[1..]),
        exchange: target.exchange.as_bytes(),
        routing_key: keys[0],
        properties: &encoded,
        ..old
    });
    Forward { message, queues, routed }
}

impl Metadata {
    /// The queues that a dead letter could reach, with one routing key or another.
    pub fn dead_letter_targets(&self, vhost: &Vhost) -> BTreeSet<QueueId> {
        let (mut targets, mut waiting) = (BTreeSet::new(), Vec::new());
        let mut any_key = false;
        for target in self.queues_in(vhost).filter_map(|queue| queue.settings().dead_letter.as_ref()) {
            match (target.exchange.as_str(), &target.routing_key) {
                ("", Some(key)) => targets.extend(vhost.queue_id(key)),
                (exchange, _) => waiting.push(exchange),
            }
        }
        let mut seen = BTreeSet::new();
        while let Some(name) = waiting.pop() {
            any_key |= name.is_empty();
            let Some(exchange) = vhost.exchange(name).filter(|_| seen.insert(name)) else { continue };
            waiting.extend(exchange.alternate());
            for (id, _) in exchange.bindings() {
                match &id.destination {
                    Destination::Queue(queue) => _ = targets.insert(*queue),
                    Destination::Exchange(name) => waiting.push(name),
                }
            }
        }
        if any_key { self.queues_in(vhost).map(|queue| queue.id).collect() } else { targets }
    }
}

/// A dead letter's last death.
pub struct Death {
    pub queue: String,
    pub reason: String,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
}

impl Death {
    /// `None` unless the broker wrote the header. A publisher's could name any queue.
    pub fn of(message: &Parts<'_>) -> Option<Self> {
        let headers =
            Properties::decode(message.properties).ok()?.headers.filter(|_| message.dead_lettered)?;
        let death = recorded_deaths(headers).into_iter().next()?;
        let short =
            |value: &Value| value.as_bytes().filter(|it| it.len() <= MAX_NAME_BYTES).map(<[u8]>::to_vec);
        Some(Self {
            queue: queue_of(&death)?.to_owned(),
            reason: death.get("reason")?.as_str()?.to_owned(),
            exchange: short(death.get("exchange")?)?,
            routing_key: short(death.get("routing-keys")?.as_array()?.first()?)?,
        })
    }

    /// The message as it was before. Its deaths are forgotten, or its next one could pass for a cycle and be dropped.
    pub fn undo(&self, message: &Parts<'_>, batch: &str) -> Message {
        let properties = Properties::decode(message.properties).unwrap_or_default();
        let earlier = properties.headers.and_then(|it| it.get(REPLAY_COUNT)?.to_value().ok()?.as_i64());
        let tags =
            Table::new().with(REPLAY_BATCH, batch).with(REPLAY_COUNT, earlier.unwrap_or(0).saturating_add(1));
        let mut encoded = Vec::with_capacity(message.properties.len());
        properties.encode_editing_headers(&DEATH_HEADERS, &tags, &mut encoded);
        Message::new(&Parts {
            priority: message.priority,
            exchange: &self.exchange,
            routing_key: &self.routing_key,
            properties: &encoded,
            amqp10_head: message.amqp10_head,
            body: message.body,
            ..Parts::default()
        })
    }
}

/// The form of [`Parts::hidden_keys`]. A key over 255 bytes cannot be a routing key, and is left out.
pub fn join_keys(keys: &[&[u8]]) -> Vec<u8> {
    let mut joined = Vec::new();
    for key in keys {
        if let Ok(length) = u8::try_from(key.len()) {
            joined.push(length);
            joined.extend_from_slice(key);
        }
    }
    joined
}

/// Every key that the message was routed by.
pub fn routing_keys<'a>(message: &Parts<'a>) -> Vec<&'a [u8]> {
    let headers = Properties::decode(message.properties).ok().and_then(|properties| properties.headers);
    Keys::of(message, headers.unwrap_or_default()).all
}

fn split_keys(mut joined: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = *joined.split_off_first()?;
        joined.split_off(..usize::from(length))
    })
}

/// The keys that routed a message to the queue where it died. Both lists start with its routing key.
struct Keys<'a> {
    all: Vec<&'a [u8]>,
    /// Without those from BCC.
    shown: Vec<&'a [u8]>,
}

impl<'a> Keys<'a> {
    fn of(message: &Parts<'a>, headers: RawTable<'a>) -> Self {
        let copies = headers.get("CC").and_then(|field| field.as_array()).into_iter().flatten();
        let mut shown = vec![message.routing_key];
        let mut all = shown.clone();
        if message.dead_lettered {
            // The header stays on a dead letter even when a configured key has replaced its keys.
            let used: BTreeSet<_> = split_keys(message.hidden_keys).collect();
            shown.extend(copies.filter_map(|key| key.as_bytes()).filter(|key| used.contains(key)));
        } else {
            shown.extend(copies.filter_map(|key| key.as_bytes()));
            all.extend(&shown[1..]);
        }
        all.extend(split_keys(message.hidden_keys));
        Self { all, shown }
    }
}

pub fn reason_name(reason: DeathReason) -> &'static str {
    match reason {
        DeathReason::Rejected => "rejected",
        DeathReason::Expired => "expired",
        DeathReason::MaxLength => "maxlen",
        DeathReason::DeliveryLimit => "delivery_limit",
    }
}

fn recorded_deaths(headers: RawTable<'_>) -> Vec<Table> {
    let Some(Ok(Value::Array(deaths))) = headers.get(DEATHS).map(|field| field.to_value()) else {
        return Vec::new();
    };
    deaths
        .into_iter()
        .filter_map(|death| if let Value::Table(table) = death { Some(table) } else { None })
        .collect()
}

fn new_death(
    from: &QueueRecord,
    reason: DeathReason,
    message: &Parts<'_>,
    properties: &Properties<'_>,
    keys: &[&[u8]],
    now: Millis,
) -> Table {
    let mut death = Table::new()
        .with("count", 1_i64)
        .with("reason", reason_name(reason))
        .with("queue", &*from.name)
        .with("time", Value::Timestamp(now / 1000))
        .with("exchange", Value::string(message.exchange))
        .with("routing-keys", keys.iter().map(Value::string).collect::<Vec<_>>());
    if let Some(expiration) = properties.expiration {
        death.insert("original-expiration", Value::string(expiration));
    }
    death
}

fn repeated(death: Table) -> Table {
    let count = death.get("count").and_then(Value::as_i64).unwrap_or(0);
    death.with("count", count.saturating_add(1))
}

fn queue_of(death: &Table) -> Option<&str> {
    death.get("queue")?.as_str()
}

fn died_of(death: &Table, reason: DeathReason) -> bool {
    death.get("reason").and_then(Value::as_str) == Some(reason_name(reason))
}

/// Whether the message has died in `queue`, and no client has rejected it there or since.
fn is_cycle(deaths: &[Table], queue: &str) -> bool {
    let mut automatic = deaths.iter().take_while(|death| !died_of(death, DeathReason::Rejected));
    automatic.any(|death| queue_of(death) == Some(queue))
}
