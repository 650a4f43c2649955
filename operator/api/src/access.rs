//! Who may do what, and where: Vhost, User and Permission.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{Shape, broker_name, immutable, immutable_field, rule, unsupported};
use crate::{ClusterReference, DeletionPolicy, LocalReference, PlainStatus, QueueType, Status};

/// The virtual host to declare.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "Vhost", namespaced)]
#[kube(status = "PlainStatus", doc = "A virtual host in a Warren broker.")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = unsupported(&[("tracing", Shape::Flag, "the broker has no message tracing")]))]
pub struct VhostSpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The vhost's name in the broker. Immutable.
    #[schemars(transform = broker_name, transform = immutable)]
    pub name: String,
    /// Free-form tags.
    #[serde(default)]
    pub tags: Vec<String>,
    /// The type of queues that are declared without one.
    #[serde(default)]
    pub default_queue_type: QueueType,
    /// What deleting this resource does. `deleteIfEmpty` keeps the vhost if any of its queues holds
    /// a message, `retain` always keeps it, and `delete` destroys it with its messages.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Limits on the vhost. One that is absent or negative does not apply.
    #[serde(default)]
    pub limits: VhostLimits,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VhostLimits {
    /// The most connections to the vhost that the cluster accepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<i32>,
    /// The most queues in the vhost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queues: Option<i32>,
}

/// The user to declare.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "User", namespaced)]
#[kube(status = "UserStatus", doc = "A user of a Warren broker.")]
#[serde(rename_all = "camelCase")]
pub struct UserSpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The user's rights in the management API. Access to messages comes from a Permission.
    #[serde(default)]
    pub tags: Vec<UserTag>,
    /// A Secret with `username`, and `password` or `passwordHash` (salted SHA-512 or SHA-256). When absent,
    /// credentials are generated. Either way they go into the Secret `<metadata.name>-user-credentials`.
    pub import_credentials_secret: Option<LocalReference>,
    /// The vhost to name in that Secret; by default the namespace's Tenant's, or else `/`. It grants nothing.
    #[schemars(transform = broker_name)]
    pub vhost: Option<String>,
    /// How long the old password still logs in after a change, up to 30 days. Lowering it shortens an
    /// overlap that is under way, and 0 ends it.
    #[serde(default)]
    #[schemars(range(min = 0, max = 2_592_000))]
    pub password_overlap_seconds: i32,
    /// Limits on the user. One that is absent or negative does not apply.
    #[serde(default)]
    pub limits: UserLimits,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserLimits {
    /// The most connections of the user that the cluster accepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<i32>,
    /// The most channels of the user that the cluster accepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channels: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UserTag {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

impl UserTag {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Management => "management",
            Self::Policymaker => "policymaker",
            Self::Monitoring => "monitoring",
            Self::Administrator => "administrator",
        }
    }
}

pub type UserStatus = Status<UserDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserDetails {
    /// The user's name in the broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// The Secret that holds the user's credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<LocalReference>,
    /// The Secret with all that an application needs to connect, as servicebinding.io describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<LocalReference>,
}

/// The access to grant.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "Permission", namespaced)]
#[kube(status = "PermissionStatus", doc = "One user's access to one virtual host.")]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule("has(self.user) != has(self.userReference)", "set exactly one of user and userReference"),
    transform = immutable_field("user"),
    transform = immutable_field("userReference"),
)]
pub struct PermissionSpec {
    pub rabbitmq_cluster_reference: ClusterReference,
    /// The vhost's name in the broker. Immutable.
    #[schemars(transform = broker_name, transform = immutable)]
    pub vhost: String,
    /// A user's name in the broker. Immutable.
    #[schemars(transform = broker_name)]
    pub user: Option<String>,
    /// A User resource in this namespace. Immutable.
    pub user_reference: Option<LocalReference>,
    /// Unanchored regular expressions over queue and exchange names. An empty one grants nothing.
    pub permissions: Patterns,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Patterns {
    /// What the user may declare and delete.
    pub configure: String,
    /// What the user may publish to and bind to.
    pub write: String,
    /// What the user may consume from, purge and bind from.
    pub read: String,
}

pub type PermissionStatus = Status<PermissionDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PermissionDetails {
    /// The name in the broker of the user who was granted access.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
}
