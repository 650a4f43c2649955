//! Names, ports and keys that users and both controllers rely on.

use std::collections::BTreeMap;

pub const AMQP_PORT: u16 = 5672;
pub const STREAM_PORT: u16 = 5552;
pub const HTTP_PORT: u16 = 15672;
pub const METRICS_PORT: u16 = 15692;
pub const CLUSTER_PORT: u16 = 25672;

pub const AMQP_TLS_PORT: u16 = 5671;
pub const STREAM_TLS_PORT: u16 = 5551;
pub const HTTP_TLS_PORT: u16 = 15671;
pub const METRICS_TLS_PORT: u16 = 15691;

/// The key of the shared secret in [`ClusterNames::cluster_secret`].
pub const CLUSTER_SECRET_KEY: &str = "secret";

/// Reads a label or annotation under Warren's prefix, or else under that of RabbitMQ's operators.
pub fn setting<'a>(metadata: &'a BTreeMap<String, String>, name: &str) -> Option<&'a str> {
    ["warrenmq.io", "rabbitmq.com"]
        .iter()
        .find_map(|prefix| metadata.get(&format!("{prefix}/{name}")))
        .map(String::as_str)
}

/// The names of one RabbitCluster's children.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterNames {
    pub namespace: String,
    /// The RabbitCluster's own name, which is also its client Service's.
    pub name: String,
}

impl ClusterNames {
    /// The StatefulSet and its PodDisruptionBudget.
    pub fn server(&self) -> String {
        format!("{}-server", self.name)
    }

    pub fn headless_service(&self) -> String {
        format!("{}-nodes", self.name)
    }

    /// The Service through which the operator reaches any node that is ready.
    pub fn internal_service(&self) -> String {
        format!("{}-internal", self.name)
    }

    pub fn default_user_secret(&self) -> String {
        format!("{}-default-user", self.name)
    }

    pub fn cluster_secret(&self) -> String {
        format!("{}-cluster", self.name)
    }

    /// The client Service's DNS name.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    pub fn internal_host(&self) -> String {
        format!("{}.{}.svc", self.internal_service(), self.namespace)
    }

    /// For holders of the cluster secret, with which the connection is encrypted.
    pub fn management_url(&self) -> String {
        format!("cluster://{}:{CLUSTER_PORT}", self.internal_host())
    }

    /// A pod's name, which is also its broker node's.
    pub fn pod(&self, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.server())
    }

    pub fn claim(&self, ordinal: u32) -> String {
        format!("persistence-{}", self.pod(ordinal))
    }

    pub fn pod_ordinal(&self, pod: &str) -> Option<u32> {
        let ordinal = pod.rsplit_once('-')?.1.parse().ok()?;
        (self.pod(ordinal) == pod).then_some(ordinal)
    }

    pub fn claim_ordinal(&self, claim: &str) -> Option<u32> {
        self.pod_ordinal(claim.strip_prefix("persistence-")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_clusters_claims_have_an_ordinal() {
        let names = ClusterNames { namespace: "shop".into(), name: "mq".into() };
        for (claim, expected) in [
            ("persistence-mq-server-0", Some(0)),
            ("persistence-mq-server-12", Some(12)),
            ("persistence-mq-server-01", None),
            ("persistence-mq-server-server-1", None),
            ("mq-server-1", None),
        ] {
            assert_eq!(names.claim_ordinal(claim), expected, "{claim}");
        }
    }
}
