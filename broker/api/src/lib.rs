//! Types and a client for Warren's management API.
//!
//! [`warren`] describes Warren's own routes. [`management`] describes the part of RabbitMQ's
//! that Warren's tools use. The `client` feature adds an HTTP client for both.

pub mod changes;
#[cfg(feature = "client")]
pub mod client;
pub mod conf;
pub mod link_fields;
pub mod local;
pub mod management;
pub mod warren;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

/// Names the owner on whose behalf a request creates, changes or deletes an object.
pub const OWNER_HEADER: &str = "x-warren-owner";

/// The longest value of [`OWNER_HEADER`] that the broker accepts.
pub const MAX_OWNER_BYTES: usize = 512;

/// RabbitMQ's plugins whose work Warren does.
pub const PLUGINS: [&str; 11] = [
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_exchange_federation",
    "rabbitmq_federation",
    "rabbitmq_federation_management",
    "rabbitmq_management",
    "rabbitmq_prometheus",
    "rabbitmq_queue_federation",
    "rabbitmq_shovel",
    "rabbitmq_shovel_management",
    "rabbitmq_stream",
    "rabbitmq_stream_management",
];

/// What an export of definitions says of itself.
pub const EXPORT_HEADING: [&str; 14] = [
    "rabbit_version",
    "rabbitmq_version",
    "product_name",
    "product_version",
    "warren_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
    "description",
    "default_queue_type",
    "tags",
    "metadata",
    "limits",
];

/// The bearer token that gives a holder of the cluster secret full access over HTTP.
/// It is derived so that the secret itself, which admits peers, never crosses the network.
pub fn management_token(cluster_secret: impl AsRef<[u8]>) -> String {
    let mut mac =
        Hmac::<Sha256>::new_from_slice(cluster_secret.as_ref()).expect("HMAC takes a key of any length");
    mac.update(b"warren management token");
    mac.finalize().into_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The body of every error response.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorBody {
    pub error: String,
    pub reason: String,
    /// The object's present owner, on a conflict of ownership.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

#[cfg(test)]
mod tests {
    #[test]
    fn token_matches_pythons_hmac() {
        assert_eq!(
            super::management_token("secret"),
            "6f719718ce52360df704c0fb7ae3ffdcdf8abca92ff34203f9b6786ef88652ad"
        );
    }
}
