//! A team's share of a cluster.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{broker_name, free_form, immutable_field, object_name, rule};
use crate::{Arguments, ClusterReference, DeletionPolicy, QueueType, Status};

const NAMESPACE_PATTERN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const LINK_HOST_PATTERN: &str = r"^((\*\.)?[a-z0-9]([-.a-z0-9]*[a-z0-9])?|\[[0-9a-f:]+\])(:[0-9]{1,5})?$";

/// The vhost to declare, and the namespaces that get it.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "Tenant", namespaced)]
#[kube(
    status = "TenantStatus",
    doc = "A vhost with quotas, for namespaces that are confined to it. It goes in its cluster's namespace."
)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = immutable_field("vhost"),
    transform = rule(
        "has(self.rabbitmqClusterReference.name)",
        "rabbitmqClusterReference must name a RabbitCluster, not a connectionSecret",
    ),
    transform = rule(
        "!has(self.owner) || !has(self.owner.__namespace__) || self.owner.__namespace__ in self.namespaces",
        "owner.namespace must be one of namespaces",
    ),
)]
pub struct TenantSpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The namespaces whose resources may use the vhost, and nothing else in the cluster.
    #[schemars(length(min = 1, max = 64), inner(length(max = 63), pattern(NAMESPACE_PATTERN)))]
    pub namespaces: Vec<String>,
    /// The vhost's name in the broker; by default this resource's name. Immutable.
    #[schemars(transform = broker_name)]
    pub vhost: Option<String>,
    /// The User that the operator makes, with every permission in the vhost.
    #[serde(default)]
    pub owner: TenantOwner,
    /// The type of queues that are declared without one.
    #[serde(default)]
    pub default_queue_type: QueueType,
    /// Policy keys, such as `max-length`. Each applies to the queues whose type supports it, unless
    /// an argument or a policy sets it.
    #[serde(default)]
    #[schemars(transform = free_form)]
    pub queue_defaults: Arguments,
    /// What the broker allows the vhost, over all nodes. One that is absent does not apply.
    #[serde(default)]
    pub quotas: Quotas,
    /// The hosts that the vhost's shovels and federation links may reach, each as `host`, `host:port` or
    /// `*.domain`. In this cluster they reach only their own vhost.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 255), pattern(LINK_HOST_PATTERN)))]
    pub link_hosts: Vec<String>,
    /// What deleting this resource does to the vhost. `deleteIfEmpty` keeps it if any of its queues
    /// holds a message, `retain` always keeps it, and `delete` destroys it with its messages.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

impl Tenant {
    pub fn vhost(&self) -> String {
        self.spec.vhost.clone().unwrap_or_else(|| self.name_any())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantOwner {
    /// The name of the User and of its Permission; by default `<tenant>-owner`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = object_name)]
    pub name: Option<String>,
    /// Their namespace; by default the first of `namespaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Quotas {
    /// The most open connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub connections: Option<i32>,
    /// The most queues and streams.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub queues: Option<i32>,
    /// The size of all stored messages at which publishing stops, such as `10Gi`. Replicas count once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(
        "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,15}([kMGT]|[KMGT]i)?$')",
        "must be a whole number of bytes, alone or with one of k, M, G, T, Ki, Mi, Gi, Ti",
    ))]
    pub stored_bytes: Option<Quantity>,
    /// The most messages published in a second. Faster publishers are slowed down.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub publish_rate: Option<i32>,
}

pub type TenantStatus = Status<TenantDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantDetails {
    /// The vhost, once it belongs to this Tenant. Until then the namespaces may declare nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    /// The namespaces whose users may have permissions in the vhost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// The owner's User. Its Secret is `<name>-user-credentials`, in its namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<TenantOwner>,
}
