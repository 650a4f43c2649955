use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{immutable, object_name, rule};

/// An object in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LocalReference {
    /// The object's name.
    #[schemars(transform = object_name)]
    pub name: String,
}

/// The broker that holds this object. Immutable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = immutable,
    transform = rule("has(self.name) != has(self.connectionSecret)", "set exactly one of name and connectionSecret"),
)]
pub struct ClusterReference {
    /// The name of a RabbitCluster.
    #[schemars(transform = object_name)]
    pub name: Option<String>,
    /// The namespace of the RabbitCluster or Secret; by default this resource's own. One in another
    /// namespace must list this one in its annotation `warrenmq.io/topology-allowed-namespaces`, unless a
    /// Tenant of that cluster names it.
    #[schemars(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// A Secret with the keys `uri` (a Warren broker's management URL), `username` and `password`, and
    /// optionally the `ca.crt` that verifies an `https://` URL.
    pub connection_secret: Option<LocalReference>,
}

/// What happens in the broker when the resource is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum DeletionPolicy {
    Delete,
    Retain,
    #[default]
    DeleteIfEmpty,
}
