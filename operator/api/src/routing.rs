//! What messages pass through: Exchange, Queue, Binding and Policy.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{broker_name, free_form, immutable, rule};
use crate::{ClusterReference, DeletionPolicy, PlainStatus, Status};

pub type Arguments = serde_json::Map<String, serde_json::Value>;

const NEEDS_NEW_QUEUE: &str =
    "is immutable; add a new Queue, move the Bindings to it, and delete this one once it is drained";

/// The exchange to declare.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "Exchange", namespaced)]
#[kube(status = "PlainStatus", doc = "An exchange in a Warren broker.")]
#[serde(rename_all = "camelCase")]
pub struct ExchangeSpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The exchange's name in the broker. Immutable.
    #[schemars(transform = broker_name, transform = immutable)]
    pub name: String,
    /// The vhost's name in the broker. Immutable.
    #[serde(default = "root_vhost")]
    #[schemars(transform = broker_name, transform = immutable)]
    pub vhost: String,
    /// How messages are routed: direct, fanout, topic, headers or x-consistent-hash. Immutable.
    #[serde(default = "direct", rename = "type")]
    #[schemars(length(max = 255), transform = immutable, transform = rule(
        "self in ['direct', 'fanout', 'topic', 'headers'] || self.startsWith('x-')",
        "must be direct, fanout, topic or headers, or start with x-",
    ))]
    pub kind: String,
    /// Whether the exchange survives a restart. Immutable.
    #[serde(default = "yes")]
    #[schemars(transform = immutable)]
    pub durable: bool,
    /// Whether the broker deletes the exchange with its last binding. The operator then declares it
    /// again. Immutable.
    #[serde(default)]
    #[schemars(transform = immutable)]
    pub auto_delete: bool,
    /// Whether only other exchanges may route to it, and clients may not publish to it. Immutable.
    #[serde(default)]
    #[schemars(transform = immutable)]
    pub internal: bool,
    /// Optional arguments, such as `alternate-exchange`. They cannot change while the resource is Ready.
    #[serde(default)]
    #[schemars(transform = free_form)]
    pub arguments: Arguments,
}

/// The queue to declare.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "Queue", namespaced)]
#[kube(status = "QueueStatus", doc = "A queue in a Warren broker.")]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule(
        "!has(self.type) || self.type == 'classic' || self.durable",
        "durable must be true for a quorum queue or a stream",
    ),
    transform = rule(
        "!has(self.type) || self.type == 'classic' || !self.autoDelete",
        "autoDelete must be false for a quorum queue or a stream",
    ),
)]
pub struct QueueSpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The queue's name in the broker. Immutable.
    #[schemars(
        transform = broker_name,
        transform = immutable,
        transform = rule("!self.startsWith('amq.')", "must not start with the reserved prefix amq."),
    )]
    pub name: String,
    /// The vhost's name in the broker. Immutable.
    #[serde(default = "root_vhost")]
    #[schemars(transform = broker_name, transform = immutable)]
    pub vhost: String,
    /// Quorum queues and streams are replicated; a classic queue lives on one node. When absent, the vhost's
    /// default applies to a new queue. A durable classic queue can become a quorum queue in place, with its
    /// messages and bindings. No other change of type is possible.
    #[serde(rename = "type")]
    pub kind: Option<QueueType>,
    /// Whether the queue survives a restart. Immutable.
    #[serde(default = "yes")]
    #[schemars(transform = rule("self == oldSelf", NEEDS_NEW_QUEUE))]
    pub durable: bool,
    /// Whether the broker deletes the queue when its last consumer leaves. The operator then declares
    /// it again. Immutable.
    #[serde(default)]
    #[schemars(transform = rule("self == oldSelf", NEEDS_NEW_QUEUE))]
    pub auto_delete: bool,
    /// Optional arguments, such as `x-max-length`. An edit applies in place, and applications that declare the
    /// earlier arguments are still accepted.
    #[serde(default)]
    #[schemars(transform = free_form)]
    pub arguments: Arguments,
    /// Keeps a queue that holds messages even when `deletionPolicy` is `delete`.
    #[serde(default)]
    pub delete_if_empty: bool,
    /// Keeps a queue that has consumers when this resource is deleted.
    #[serde(default)]
    pub delete_if_unused: bool,
    /// What deleting this resource does. `deleteIfEmpty` keeps the queue if it holds a message,
    /// `retain` always keeps it, and `delete` destroys it with its messages.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

pub type QueueStatus = Status<QueueDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueDetails {
    /// The queue's type in the broker.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The node that leads the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
    /// The nodes that hold a voting replica.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<String>,
    /// Settings that do not have the effect they appear to have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The applications that still declare the arguments or type from before an edit. Absent until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outdated: Option<OutdatedClients>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutdatedClients {
    /// The open connections whose latest declaration of the queue has earlier arguments or an earlier type.
    pub connections: i64,
    /// The minute in which such a declaration was last accepted, which shows short-lived connections too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_declared: Option<Time>,
}

/// The binding to declare. Every field is immutable.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "Binding", namespaced)]
#[kube(status = "PlainStatus", doc = "A route from an exchange to a queue or to another exchange.")]
#[serde(rename_all = "camelCase")]
pub struct BindingSpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The vhost's name in the broker.
    #[serde(default = "root_vhost")]
    #[schemars(transform = broker_name, transform = immutable)]
    pub vhost: String,
    /// The name in the broker of the exchange that messages come from.
    #[schemars(transform = broker_name, transform = immutable)]
    pub source: String,
    /// The name in the broker of the queue or exchange that messages go to.
    #[schemars(transform = broker_name, transform = immutable)]
    pub destination: String,
    /// Whether the destination is a queue or an exchange.
    #[serde(default)]
    #[schemars(transform = immutable)]
    pub destination_type: DestinationType,
    /// The key, or for a topic exchange the pattern, that messages must match.
    #[serde(default)]
    #[schemars(length(max = 255), transform = immutable)]
    pub routing_key: String,
    /// Optional arguments, such as the headers that a headers exchange matches.
    #[serde(default)]
    #[schemars(transform = free_form, transform = immutable)]
    pub arguments: Arguments,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    #[default]
    Queue,
    Exchange,
}

/// The policy to declare.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "Policy", plural = "policies", namespaced)]
#[kube(status = "PlainStatus", doc = "Settings for the queues or exchanges whose names match a pattern.")]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The policy's name in the broker. Immutable.
    #[schemars(transform = broker_name, transform = immutable)]
    pub name: String,
    /// The vhost's name in the broker. Immutable.
    #[serde(default = "root_vhost")]
    #[schemars(transform = broker_name, transform = immutable)]
    pub vhost: String,
    /// An unanchored regular expression over queue and exchange names.
    pub pattern: String,
    /// The settings, such as `max-length` or `dead-letter-exchange`. Changes apply at once.
    #[schemars(transform = free_form, extend("minProperties" = 1))]
    pub definition: Arguments,
    /// Of the policies that match an object, only the one with the highest priority applies.
    #[serde(default)]
    pub priority: i32,
    /// The kinds of object that the policy can match.
    #[serde(default)]
    pub apply_to: ApplyTo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
    Exchanges,
}

impl ApplyTo {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Queues => "queues",
            Self::ClassicQueues => "classic_queues",
            Self::QuorumQueues => "quorum_queues",
            Self::Streams => "streams",
            Self::Exchanges => "exchanges",
        }
    }
}

pub(crate) fn root_vhost() -> String {
    "/".to_owned()
}

fn direct() -> String {
    "direct".to_owned()
}

fn yes() -> bool {
    true
}
