//! A shovel's parameter.

use serde_json::Value;
use warren_core::metadata::ParameterSpec;
use warren_protocol::amqp091::{Properties, Table};

use super::fields::{Fields, missing};
use super::{AckMode, Endpoint, Pace, value_of};

const OLDER_KEYS: [(&str, &str); 5] = [
    ("prefetch-count", "src-prefetch-count"),
    ("delete-after", "src-delete-after"),
    ("add-forward-headers", "dest-add-forward-headers"),
    ("add-timestamp-header", "dest-add-timestamp-header"),
    ("publish-properties", "dest-publish-properties"),
];

#[derive(Clone, PartialEq)]
pub enum Source {
    Queue { name: String, is_predeclared: bool },
    Exchange { name: String, key: String },
}

#[derive(Clone, PartialEq)]
pub enum Destination {
    Queue {
        name: String,
        arguments: Table,
        is_predeclared: bool,
    },
    /// What is absent stays as each message has it.
    Exchange {
        name: Option<String>,
        key: Option<String>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

#[derive(Clone, PartialEq)]
pub struct Shovel {
    pub from: Endpoint,
    pub source: Source,
    pub queue_arguments: Table,
    pub consumer_arguments: Table,
    pub consumer_tag: String,
    pub delete_after: DeleteAfter,
    pub to: Endpoint,
    pub destination: Destination,
    /// Encoded. They replace a message's own.
    pub properties: Vec<u8>,
    pub adds_forward_headers: bool,
    pub adds_timestamp: bool,
    pub pace: Pace,
}

impl Shovel {
    pub fn read(spec: &ParameterSpec) -> Result<Self, String> {
        let mut fields = Fields::of(value_of(spec))?;
        OLDER_KEYS.into_iter().try_for_each(|(old, new)| fields.rename(old, new))?;
        let shovel = Self {
            from: endpoint(&mut fields, "src", spec)?,
            to: endpoint(&mut fields, "dest", spec)?,
            source: source(&mut fields)?,
            queue_arguments: fields.table("src-queue-args")?,
            consumer_arguments: fields.table("src-consumer-args")?,
            consumer_tag: fields.name("src-consumer-name")?.unwrap_or_else(|| spec.name.clone()),
            delete_after: delete_after(&mut fields)?,
            destination: destination(&mut fields)?,
            properties: properties(fields.object("dest-publish-properties")?)?,
            adds_forward_headers: fields.flag("dest-add-forward-headers")?,
            adds_timestamp: fields.flag("dest-add-timestamp-header")?,
            pace: fields.pace("src-prefetch-count")?,
        };
        fields.finish("this shovel")?;
        if shovel.pace.ack_mode == AckMode::NoAck && shovel.delete_after != DeleteAfter::Never {
            return Err("'src-delete-after' would drop messages with the 'ack-mode' no-ack".to_owned());
        }
        Ok(shovel)
    }
}

fn endpoint(fields: &mut Fields, side: &str, spec: &ParameterSpec) -> Result<Endpoint, String> {
    let (protocol, key) = (format!("{side}-protocol"), format!("{side}-uri"));
    let must_be_local = fields.choice(&protocol, [("amqp091", false), ("local", true)])?;
    let uris = fields.uris(&key)?.ok_or_else(|| missing(&key))?;
    if must_be_local && uris.iter().any(|uri| uri.host.is_some()) {
        return Err(format!("with the '{protocol}' local, '{key}' must have no host"));
    }
    Ok(Endpoint { uris, default_vhost: "/".to_owned(), author: spec.author.clone() })
}

fn source(fields: &mut Fields) -> Result<Source, String> {
    let is_predeclared = fields.flag("src-predeclared")?;
    match (fields.name("src-queue")?, fields.name("src-exchange")?) {
        (Some(name), None) => Ok(Source::Queue { name, is_predeclared }),
        // An exchange is never declared, so it is predeclared either way.
        (None, Some(name)) => {
            Ok(Source::Exchange { name, key: fields.text("src-exchange-key")?.unwrap_or_default() })
        }
        _ => Err("give one of 'src-queue' and 'src-exchange'".to_owned()),
    }
}

fn destination(fields: &mut Fields) -> Result<Destination, String> {
    let is_predeclared = fields.flag("dest-predeclared")?;
    match (fields.name("dest-queue")?, fields.text("dest-exchange")?) {
        (Some(_), Some(exchange)) if !exchange.is_empty() => {
            Err("give only one of 'dest-queue' and 'dest-exchange'".to_owned())
        }
        (Some(name), _) => {
            Ok(Destination::Queue { name, arguments: fields.table("dest-queue-args")?, is_predeclared })
        }
        (None, name) => Ok(Destination::Exchange { name, key: fields.text("dest-exchange-key")? }),
    }
}

fn delete_after(fields: &mut Fields) -> Result<DeleteAfter, String> {
    let read = |value: Value| match value.as_str() {
        Some("never") => Some(DeleteAfter::Never),
        Some("queue-length") => Some(DeleteAfter::QueueLength),
        Some(digits) => digits.parse().ok().map(DeleteAfter::Count),
        None => value.as_u64().map(DeleteAfter::Count),
    };
    Ok(fields.take("src-delete-after", "never, queue-length or a count", read)?.unwrap_or(DeleteAfter::Never))
}

fn properties(mut fields: Fields) -> Result<Vec<u8>, String> {
    let keys = [
        "content_type",
        "content_encoding",
        "correlation_id",
        "reply_to",
        "expiration",
        "message_id",
        "type",
        "user_id",
        "app_id",
        "cluster_id",
    ];
    let texts =
        keys.into_iter().map(|key| Ok((key, fields.text(key)?))).collect::<Result<Vec<_>, String>>()?;
    let text = |wanted| texts.iter().find(|(key, _)| *key == wanted)?.1.as_deref().map(str::as_bytes);
    let properties = Properties {
        content_type: text("content_type"),
        content_encoding: text("content_encoding"),
        headers: None,
        delivery_mode: fields.number("delivery_mode", 1..=2)?.map(|mode| mode as u8),
        priority: fields.number("priority", 0..=255)?.map(|priority| priority as u8),
        correlation_id: text("correlation_id"),
        reply_to: text("reply_to"),
        expiration: text("expiration"),
        message_id: text("message_id"),
        timestamp: fields.number("timestamp", 0..=i64::MAX)?.map(i64::unsigned_abs),
        kind: text("type"),
        user_id: text("user_id"),
        app_id: text("app_id"),
        cluster_id: text("cluster_id"),
    };
    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    fields.finish("'dest-publish-properties'").map(|()| encoded)
}
