use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{Shape, immutable_field, rule, unsupported};
use crate::{ClusterNames, LocalReference, Overrides, RabbitmqSettings, Status, TlsSettings, TlsStatus};

const NO_BACKEND: &str = "put the credentials in the Secret <name>-default-user instead";

const UNSUPPORTED: &[(&str, Shape, &str)] = &[
    ("autoEnableAllFeatureFlags", Shape::Flag, "Warren has no feature flags"),
    ("delayStartSeconds", Shape::Integer, "nodes need no delay, as they resolve peers at every dial"),
    ("secretBackend.externalSecret", Shape::Object, NO_BACKEND),
    ("secretBackend.vault", Shape::Object, NO_BACKEND),
    ("skipPostDeploySteps", Shape::Flag, "there are no such steps"),
];

/// The cluster to run.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "warrenmq.io", version = "v1beta1", kind = "RabbitCluster", namespaced, shortname = "rmq")]
#[kube(status = "ClusterStatus", doc = "A cluster of Warren brokers.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = unsupported(UNSUPPORTED),
    transform = rule(
        "!has(self.stream) || !has(self.stream.advertisedPort) || self.replicas == 0 \
         || int(self.stream.advertisedPort.replace('{ordinal}', string(self.replicas - 1))) <= 65535",
        "stream.advertisedPort must be at most 65535 for the last pod",
    ),
    transform = rule(
        "!has(self.stream) || !has(self.stream.advertisedTlsPort) || (has(self.tls) && has(self.tls.secretName) \
         && (self.replicas == 0 \
         || int(self.stream.advertisedTlsPort.replace('{ordinal}', string(self.replicas - 1))) <= 65535))",
        "stream.advertisedTlsPort needs tls.secretName, and must be at most 65535 for the last pod",
    ),
    transform = rule(
        "!has(self.stream) || !has(self.stream.advertisedPort) || !has(self.tls) || !self.tls.disableNonTLSListeners",
        "stream.advertisedPort has no effect with tls.disableNonTLSListeners: use stream.advertisedTlsPort",
    ),
)]
pub struct RabbitClusterSpec {
    /// The number of nodes. Queues move off a node before it goes. 0 stops every node and keeps the data.
    #[serde(default = "one")]
    #[schemars(with = "i32", range(min = 0, max = 64))]
    pub replicas: u32,
    /// The broker image. A change restarts one pod at a time. When absent, the operator's default
    /// at that moment is used, and kept through upgrades of the operator.
    #[schemars(pattern(r"^\S+$"))]
    pub image: Option<String>,
    /// Secrets for pulling the image.
    #[serde(default)]
    pub image_pull_secrets: Vec<LocalReference>,
    /// The Service that clients connect to.
    #[serde(default)]
    pub service: ServiceSettings,
    /// Where stream clients are told to find each node. A change restarts one pod at a time.
    #[serde(default)]
    pub stream: StreamSettings,
    /// TLS for clients. A change restarts one pod at a time. Traffic between nodes and from the operator
    /// is always encrypted.
    pub tls: Option<TlsSettings>,
    /// Settings in RabbitMQ's form.
    pub rabbitmq: Option<RabbitmqSettings>,
    /// Each node's volume.
    #[serde(default)]
    pub persistence: Persistence,
    /// The broker container's CPU and memory.
    #[serde(default = "default_resources")]
    pub resources: ResourceRequirements,
    /// The pods' scheduling constraints.
    pub affinity: Option<Affinity>,
    /// The taints that the pods tolerate.
    #[serde(default)]
    pub tolerations: Vec<Toleration>,
    /// How long a stopping node may take to hand over leadership.
    #[serde(default = "default_grace_period")]
    #[schemars(range(min = 0))]
    pub termination_grace_period_seconds: i64,
    /// Changes to the pods and the client Service for which there is no other field.
    #[serde(rename = "override")]
    pub overrides: Option<Overrides>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceSettings {
    /// How the Service is exposed.
    #[serde(default, rename = "type")]
    pub kind: ServiceType,
    /// Annotations for the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Labels for the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The Service's IP family policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_family_policy: Option<IpFamilyPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StreamSettings {
    /// A host name, in which `{pod}`, `{ordinal}` and `{hostIP}` stand for the pod's name, its number and
    /// its Kubernetes node's address. By default, the pod's DNS name inside the Kubernetes cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 160), pattern(r"^([-.a-zA-Z0-9]|\{(pod|ordinal|hostIP)\})+$"))]
    pub advertised_host: Option<String>,
    /// A port as text, in which `{ordinal}` stands for the pod's number: "3155{ordinal}" gives 31550,
    /// 31551 and so on. By default, 5552.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 13), pattern(r"^[1-9][0-9]*(\{ordinal\}[0-9]*)?$"))]
    pub advertised_port: Option<String>,
    /// The same for clients that use TLS. By default, 5551.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 13), pattern(r"^[1-9][0-9]*(\{ordinal\}[0-9]*)?$"))]
    pub advertised_tls_port: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    LoadBalancer,
    NodePort,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum IpFamilyPolicy {
    SingleStack,
    PreferDualStack,
    RequireDualStack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = unsupported(&[("emptyDir", Shape::Object, "confirmed messages need a persistent volume")]))]
#[schemars(transform = immutable_field("storageClassName"))]
pub struct Persistence {
    /// The size of each claim. It can only grow, which needs a StorageClass that allows expansion.
    #[serde(default = "default_storage")]
    #[schemars(with = "IntOrString", transform = rule(
        "type(self) == int ? self > 0 : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))",
        "must be a quantity above 0, such as 10Gi: confirmed messages need a persistent volume",
    ))]
    pub storage: Quantity,
    /// The claims' StorageClass; by default that of the Kubernetes cluster. Immutable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
}

impl Default for Persistence {
    fn default() -> Self {
        Self { storage: default_storage(), storage_class_name: None }
    }
}

pub type ClusterStatus = Status<ClusterDetails>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterDetails {
    /// The number of pods.
    #[serde(default)]
    #[schemars(with = "i32")]
    pub replicas: u32,
    /// The number of pods that serve clients.
    #[serde(default)]
    #[schemars(with = "i32")]
    pub ready_replicas: u32,
    /// The label selector of the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// The image that new pods run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The id that the cluster was founded with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The nodes that the broker counts as members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<String>,
    /// The default user's Secret, for Service Binding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<LocalReference>,
    /// Where to find the first administrator's credentials, and where to use them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_user: Option<DefaultUser>,
    /// The certificate for clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<TlsStatus>,
    /// The keys of `rabbitmq.additionalConfig` that have no effect, each with the reason; at most 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_config: Vec<String>,
    /// A digest of the spec and pods with which a test message last went through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DefaultUser {
    /// The Secret with the credentials.
    pub secret_reference: SecretReference,
    /// The client Service.
    pub service_reference: ServiceReference,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretReference {
    /// The Secret's name.
    pub name: String,
    /// The Secret's namespace.
    pub namespace: String,
    /// The keys that hold the username and the password.
    pub keys: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceReference {
    /// The Service's name.
    pub name: String,
    /// The Service's namespace.
    pub namespace: String,
}

impl RabbitCluster {
    pub fn names(&self) -> ClusterNames {
        ClusterNames { namespace: self.namespace().unwrap_or_default(), name: self.name_any() }
    }
}

fn one() -> u32 {
    1
}

fn default_grace_period() -> i64 {
    60
}

fn default_storage() -> Quantity {
    Quantity("10Gi".to_owned())
}

fn default_resources() -> ResourceRequirements {
    let amount = |name: &str, amount: &str| (name.to_owned(), Quantity(amount.to_owned()));
    ResourceRequirements {
        requests: Some([amount("cpu", "100m"), amount("memory", "256Mi")].into()),
        limits: Some([amount("memory", "2Gi")].into()),
        claims: None,
    }
}
