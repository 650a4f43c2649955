//! RabbitMQ's management objects: request bodies, and the response fields that Warren's tools read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The reason of the 503 that ends a wait for replicas to move, while the move goes on.
pub const STILL_MOVING: &str = "replicas are still moving: repeat the request to go on waiting";

/// Free-form arguments, or a policy definition.
pub type Arguments = serde_json::Map<String, serde_json::Value>;

/// `PUT /api/vhosts/{name}`
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct VhostSettings {
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_queue_type: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Vhost {
    pub name: String,
    pub tags: Vec<String>,
    pub default_queue_type: Option<String>,
    pub warren_owner: Option<String>,
}

/// `PUT /api/users/{name}`. Not `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Serialize)]
pub struct UserSettings {
    #[serde(flatten)]
    pub password: Password,
    pub tags: Vec<String>,
    /// How long the password that this replaces still logs in.
    pub warren_password_overlap_seconds: u32,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Password {
    Plain {
        password: String,
    },
    /// An empty hash makes a user who cannot log in with a password.
    Hashed {
        password_hash: String,
        hashing_algorithm: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub name: String,
    pub tags: Vec<String>,
    pub warren_owner: Option<String>,
}

/// The body of a `PUT` of one limit, as `Limit<i64>`. A `GET` lists a vhost's or user's limits by
/// name, as `Limit<BTreeMap<String, i64>>`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limit<Value> {
    pub value: Value,
}

/// `PUT /api/permissions/{vhost}/{user}`: three regular expressions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Permissions {
    pub configure: String,
    pub write: String,
    pub read: String,
}

/// `PUT /api/exchanges/{vhost}/{name}`
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExchangeSettings {
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Arguments,
}

/// `PUT /api/queues/{vhost}/{name}`. The type is the argument `x-queue-type`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct QueueSettings {
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: Arguments,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub name: String,
    pub vhost: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: Arguments,
    /// `running`, or `down` or `minority` when it has no leader.
    pub state: String,
    pub node: Option<String>,
    pub leader: Option<String>,
    pub members: Vec<String>,
    pub online: Vec<String>,
    /// Counts are absent when no leader could be asked.
    pub messages: Option<u64>,
    pub messages_ready: Option<u64>,
    pub messages_unacknowledged: Option<u64>,
    pub message_bytes: Option<u64>,
    pub consumers: Option<u64>,
    pub policy: Option<String>,
    pub operator_policy: Option<String>,
    /// By policy key.
    pub warren_settings: BTreeMap<String, Setting>,
    pub warren_warnings: Vec<String>,
    pub warren_owner: Option<String>,
    /// How many members the queue is to have, on the nodes that there are.
    pub warren_target_members: usize,
    pub warren_outdated: Option<Outdated>,
}

/// The applications that still declare what a queue had before an edit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outdated {
    /// The open connections whose latest declaration of the queue has earlier arguments.
    pub connections: u64,
    /// The minute of the latest such declaration since the edit, in seconds since 1970.
    pub last_declared: Option<u64>,
}

/// A value that is in force on a queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub value: serde_json::Value,
    /// `argument`, `policy`, `operator_policy` or `default`.
    pub source: String,
}

/// `PUT /api/stream/super-streams/{vhost}/{name}`, with one of `partitions` and `binding_keys`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NewSuperStream {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<u32>,
    /// Separated by commas.
    #[serde(rename = "binding-keys", skip_serializing_if = "Option::is_none")]
    pub binding_keys: Option<String>,
    /// Named without `x-`.
    pub arguments: Arguments,
}

/// `POST /api/bindings/{vhost}/e/{source}/{q|e}/{destination}`
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BindingSettings {
    pub routing_key: String,
    pub arguments: Arguments,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    pub routing_key: String,
    pub arguments: Arguments,
    /// Tells this binding from others between the same two ends, in its URL.
    pub properties_key: String,
    pub warren_owner: Option<String>,
}

/// `PUT /api/policies/{vhost}/{name}`
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicySettings {
    pub pattern: String,
    pub definition: Arguments,
    pub priority: i64,
    #[serde(rename = "apply-to")]
    pub apply_to: String,
}

/// `GET /api/overview`
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overview {
    pub cluster_name: String,
    pub node: String,
    pub rabbitmq_version: String,
    pub warren_version: Option<String>,
}

/// An element of `GET /api/nodes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub running: bool,
}
