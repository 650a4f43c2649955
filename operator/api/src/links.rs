//! What carries messages between brokers: Shovel and Federation.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::routing::root_vhost;
use crate::schema::{Shape, broker_name, free_form, immutable, rule, unsupported};
use crate::{Arguments, ClusterReference, LocalReference, Status};

const NO_AMQP_10: &str = "a shovel speaks only AMQP 0-9-1";
const ONLY_091: &str = "amqp10 is not supported: a shovel speaks only AMQP 0-9-1";
const DELETE_AFTER: &str = "^(|never|queue-length|[0-9]{1,15})$";

const UNSUPPORTED: &[(&str, Shape, &str)] = &[
    ("srcAddress", Shape::Text, NO_AMQP_10),
    ("destAddress", Shape::Text, NO_AMQP_10),
    ("destProperties", Shape::Object, NO_AMQP_10),
    ("destApplicationProperties", Shape::Object, NO_AMQP_10),
    ("destMessageAnnotations", Shape::Object, NO_AMQP_10),
];

/// The shovel to run. Empty text and the number 0 count as absent.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "Shovel", namespaced)]
#[kube(
    status = "ShovelStatus",
    doc = "Moves messages from a queue or exchange to another, on any two brokers."
)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = unsupported(UNSUPPORTED),
    transform = rule(
        "(has(self.srcQueue) && self.srcQueue != '') != (has(self.srcExchange) && self.srcExchange != '')",
        "set exactly one of srcQueue and srcExchange",
    ),
    transform = rule(
        "!has(self.destQueue) || self.destQueue == '' || !has(self.destExchange) || self.destExchange == ''",
        "set at most one of destQueue and destExchange",
    ),
    transform = rule(
        "!has(self.deleteAfter) || !has(self.srcDeleteAfter) || self.deleteAfter == self.srcDeleteAfter",
        "deleteAfter and srcDeleteAfter must not differ",
    ),
    transform = rule(
        "!has(self.prefetchCount) || !has(self.srcPrefetchCount) || self.prefetchCount == self.srcPrefetchCount",
        "prefetchCount and srcPrefetchCount must not differ",
    ),
)]
pub struct ShovelSpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The shovel's name in the broker. Immutable.
    #[schemars(transform = broker_name, transform = immutable)]
    pub name: String,
    /// The vhost that holds the shovel. Its URIs say which vhosts it connects. Immutable.
    #[serde(default = "root_vhost")]
    #[schemars(transform = broker_name, transform = immutable)]
    pub vhost: String,
    /// A Secret with the keys `srcUri` and `destUri`. Each holds an AMQP URI, or several with commas between
    /// them. One without a host, such as `amqp:///orders`, is a vhost of this cluster.
    pub uri_secret: LocalReference,
    /// When the source may forget a message. Only `on-confirm`, the default, loses none.
    pub ack_mode: Option<AckMode>,
    /// Seconds before it connects again after a failure.
    #[schemars(range(min = 0))]
    pub reconnect_delay: Option<i32>,
    /// Only `amqp091`.
    #[schemars(transform = rule("self != 'amqp10'", ONLY_091))]
    pub src_protocol: Option<ShovelProtocol>,
    /// The queue to take messages from. It is declared if it is missing.
    #[schemars(length(max = 255))]
    pub src_queue: Option<String>,
    /// The arguments with which a missing `srcQueue` is declared.
    #[schemars(transform = free_form)]
    pub src_queue_args: Option<Arguments>,
    /// The exchange to copy messages from, while the shovel is connected.
    #[schemars(length(max = 255))]
    pub src_exchange: Option<String>,
    /// The key with which it binds to `srcExchange`.
    #[schemars(length(max = 255))]
    pub src_exchange_key: Option<String>,
    /// The arguments of its consumer, such as `x-priority`.
    #[schemars(transform = free_form)]
    pub src_consumer_args: Option<Arguments>,
    /// The most messages on their way at once.
    #[schemars(range(min = 0, max = 65535))]
    pub src_prefetch_count: Option<i32>,
    /// Makes it a one-off, which finishes after a number of messages (given as text), or with `queue-length`
    /// after as many as the queue held at its start. The default is `never`.
    #[schemars(length(max = 15), pattern(DELETE_AFTER))]
    pub src_delete_after: Option<String>,
    /// Only `amqp091`.
    #[schemars(transform = rule("self != 'amqp10'", ONLY_091))]
    pub dest_protocol: Option<ShovelProtocol>,
    /// The queue to put messages in. It is declared if it is missing.
    #[schemars(length(max = 255))]
    pub dest_queue: Option<String>,
    /// The arguments with which a missing `destQueue` is declared.
    #[schemars(transform = free_form)]
    pub dest_queue_args: Option<Arguments>,
    /// The exchange to publish to. Without it or `destQueue`, each message goes to the one that it came through.
    #[schemars(length(max = 255))]
    pub dest_exchange: Option<String>,
    /// The routing key to publish with; by default each message's own.
    #[schemars(length(max = 255))]
    pub dest_exchange_key: Option<String>,
    /// Properties that replace each message's own, such as `delivery_mode`.
    #[schemars(transform = free_form)]
    pub dest_publish_properties: Option<Arguments>,
    /// Adds the header `x-shovelled`, which says where a message came from.
    pub dest_add_forward_headers: Option<bool>,
    /// Adds the header `x-shovelled-timestamp`.
    pub dest_add_timestamp_header: Option<bool>,
    /// An older name for `srcDeleteAfter`.
    #[schemars(length(max = 15), pattern(DELETE_AFTER))]
    pub delete_after: Option<String>,
    /// An older name for `srcPrefetchCount`.
    #[schemars(range(min = 0, max = 65535))]
    pub prefetch_count: Option<i32>,
    /// An older name for `destAddForwardHeaders`. Either one adds the header.
    pub add_forward_headers: Option<bool>,
    /// Whether deleting this resource stops the shovel or leaves it running. A tenant cannot `retain`.
    #[serde(default)]
    pub deletion_policy: LinkDeletionPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AckMode {
    OnConfirm,
    OnPublish,
    NoAck,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ShovelProtocol {
    Amqp091,
    Amqp10,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkDeletionPolicy {
    #[default]
    Delete,
    Retain,
}

pub type ShovelStatus = Status<ShovelDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShovelDetails {
    /// `starting`, `running`, `error` or `finished`, as last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// The node that runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Why it does not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// For a one-off, the generation that the broker was given. That one is never started a second time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_generation: Option<i64>,
    /// When a one-off was seen to have finished. From then on, only a new resource runs it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
}

/// The upstream to declare. Empty text and the number 0 count as absent.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "Federation", namespaced)]
#[kube(status = "FederationStatus")]
#[kube(doc = "An upstream broker, which feeds the exchanges and queues whose Policy names it.")]
#[serde(rename_all = "camelCase")]
pub struct FederationSpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The upstream's name in the broker, for the policy key `federation-upstream`. Immutable.
    #[schemars(transform = broker_name, transform = immutable)]
    pub name: String,
    /// The vhost whose exchanges and queues it feeds. Immutable.
    #[serde(default = "root_vhost")]
    #[schemars(transform = broker_name, transform = immutable)]
    pub vhost: String,
    /// A Secret whose key `uri` holds the upstream's AMQP URI, or several with commas between them.
    pub uri_secret: LocalReference,
    /// When the upstream may forget a message. Only `on-confirm`, the default, loses none.
    pub ack_mode: Option<AckMode>,
    /// Seconds before a link connects again after a failure.
    #[schemars(range(min = 0))]
    pub reconnect_delay: Option<i32>,
    /// The most messages on their way over one link.
    #[serde(rename = "prefetch-count")]
    #[schemars(range(min = 0, max = 65535))]
    pub prefetch_count: Option<i32>,
    /// Keeps each message's `user_id`, which is otherwise removed.
    pub trust_user_id: Option<bool>,
    /// The upstream's exchange; by default the one with the federated exchange's name.
    #[schemars(length(max = 255))]
    pub exchange: Option<String>,
    /// The most links between exchanges that a message crosses; by default 1.
    #[schemars(range(min = 0))]
    pub max_hops: Option<i32>,
    /// An exchange's link keeps a queue on the upstream. It goes after this many milliseconds without the link.
    #[schemars(range(min = 0))]
    pub expires: Option<i64>,
    /// The milliseconds for which a message may wait in that queue.
    #[serde(rename = "messageTTL")]
    #[schemars(range(min = 0))]
    pub message_ttl: Option<i64>,
    /// That queue's type.
    pub queue_type: Option<UpstreamQueueType>,
    /// `never` keeps that queue when the link is removed.
    pub resource_cleanup_mode: Option<CleanupMode>,
    /// The upstream's queue; by default the one with the federated queue's name.
    #[schemars(length(max = 255))]
    pub queue: Option<String>,
    /// Whether deleting this resource removes the upstream or leaves it in use. A tenant cannot `retain`.
    #[serde(default)]
    pub deletion_policy: LinkDeletionPolicy,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UpstreamQueueType {
    Classic,
    Quorum,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CleanupMode {
    Default,
    Never,
}

pub type FederationStatus = Status<FederationDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FederationDetails {
    /// The worst state among its links as last seen, or `unused` while no policy makes one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Up to 20 of its links, the worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<FederationLink>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FederationLink {
    /// `exchange` or `queue`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The name of the exchange or queue in this cluster.
    pub name: String,
    /// `starting`, `running` or `error`.
    pub state: String,
    /// Why it does not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
