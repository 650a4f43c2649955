//! Builds a cluster's children from its spec. No decisions and no I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use warren_api::warren::{LIVE_PATH, READY_PATH};
use warren_operator_api::{CLUSTER_PORT, ClusterNames, RabbitCluster, StreamSettings, setting};
use warren_operator_common::secrets::hex;
use warren_operator_common::{MANAGED_BY, OPERATOR};

use crate::environment::{VOLUME_PATH, environment};
use crate::{additional_config, ports, tls};

pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const CONTAINER: &str = "rabbitmq";

/// On a pod and its template: a digest of the settings that the user chose. Pods restart when this
/// changes, and not when a newer operator merely builds the template differently.
pub const SETTINGS_ANNOTATION: &str = "warrenmq.io/settings";
/// On the StatefulSet: the operator's default image at the time the spec first lacked one.
const DEFAULT_IMAGE_ANNOTATION: &str = "warrenmq.io/default-image";

const UID: i64 = 65532;

type Labels = BTreeMap<String, String>;

pub fn selector(names: &ClusterNames) -> Labels {
    [(NAME_LABEL, names.name.as_str()), ("app.kubernetes.io/component", "rabbitmq"), (MANAGED_BY, OPERATOR)]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}

pub fn selector_text(names: &ClusterNames) -> String {
    selector(names).iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// Labels that depend on the cluster's name alone. The children that outlive it carry only these,
/// so that a GitOps tool does not take them for its own and prune them.
pub fn fixed_labels(names: &ClusterNames) -> Labels {
    let mut labels = selector(names);
    labels.insert("app.kubernetes.io/part-of".to_owned(), "rabbitmq".to_owned());
    labels
}

pub fn digest(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    hex(&Sha256::digest(value.to_string())[..8])
}

fn metadata(cluster: &RabbitCluster, name: String, extra_labels: &Labels) -> Value {
    let mut labels = cluster.labels().clone();
    labels.retain(|key, _| {
        !key.starts_with("app.kubernetes.io/") && !key.starts_with("applyset.kubernetes.io/")
    });
    labels.extend(extra_labels.clone());
    labels.extend(fixed_labels(&cluster.names()));
    json!({ "name": name, "labels": labels, "ownerReferences": [cluster.controller_owner_ref(&())] })
}

fn service_port(name: &str, port: u16) -> Value {
    json!({ "name": name, "port": port, "targetPort": name, "protocol": "TCP" })
}

pub fn client_service(cluster: &RabbitCluster) -> Value {
    let (names, settings) = (cluster.names(), &cluster.spec.service);
    let mut service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(cluster, names.name.clone(), &settings.labels),
        "spec": {
            "type": settings.kind,
            "selector": selector(&names),
            "ports": ports::for_clients(cluster).map(|port| service_port(port.name, port.number)).collect::<Value>(),
        },
    });
    service["metadata"]["annotations"] = json!(settings.annotations);
    if let Some(policy) = settings.ip_family_policy {
        service["spec"]["ipFamilyPolicy"] = json!(policy);
    }
    service
}

pub fn headless_service(cluster: &RabbitCluster) -> Value {
    let names = cluster.names();
    let streams = ports::for_streams(cluster).map(|port| service_port(port.name, port.number));
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(cluster, names.headless_service(), &Labels::new()),
        "spec": {
            "clusterIP": "None",
            // Nodes must find each other before any of them can be ready.
            "publishNotReadyAddresses": true,
            "selector": selector(&names),
            "ports": streams.chain([service_port("cluster-rpc", CLUSTER_PORT)]).collect::<Value>(),
        },
    })
}

/// Apart from the client Service, which may be exposed outside Kubernetes.
pub fn internal_service(cluster: &RabbitCluster) -> Value {
    let names = cluster.names();
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": metadata(cluster, names.internal_service(), &Labels::new()),
        "spec": { "selector": selector(&names), "ports": [service_port("cluster-rpc", CLUSTER_PORT)] },
    })
}

pub fn disruption_budget(cluster: &RabbitCluster) -> Value {
    let names = cluster.names();
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata(cluster, names.server(), &Labels::new()),
        "spec": { "maxUnavailable": 1, "selector": { "matchLabels": selector(&names) } },
    })
}

/// The image to use while the spec names none.
pub fn default_image<'a>(existing: Option<&'a StatefulSet>, operators_default: &'a str) -> &'a str {
    existing
        .and_then(|existing| existing.annotations().get(DEFAULT_IMAGE_ANNOTATION))
        .map_or(operators_default, String::as_str)
}

pub fn stateful_set(cluster: &RabbitCluster, default_image: &str, replicas: u32) -> Value {
    let (names, spec) = (cluster.names(), &cluster.spec);
    let mut claim = json!({
        "accessModes": ["ReadWriteOnce"],
        "resources": { "requests": { "storage": spec.persistence.storage } },
    });
    if let Some(class) = &spec.persistence.storage_class_name {
        claim["storageClassName"] = json!(class);
    }
    let mut metadata = metadata(cluster, names.server(), &Labels::new());
    if spec.image.is_none() {
        metadata["annotations"] = json!({ DEFAULT_IMAGE_ANNOTATION: default_image });
    }
    json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": metadata,
        "spec": {
            "replicas": replicas,
            "serviceName": names.headless_service(),
            "selector": { "matchLabels": selector(&names) },
            "podManagementPolicy": "Parallel",
            "updateStrategy": { "type": "OnDelete" },
            "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "Retain", "whenScaled": "Retain" },
            "template": pod_template(cluster, spec.image.as_deref().unwrap_or(default_image)),
            "volumeClaimTemplates": [{
                "metadata": { "name": "persistence", "labels": fixed_labels(&names) },
                "spec": claim,
            }],
        },
    })
}

fn pod_template(cluster: &RabbitCluster, image: &str) -> Value {
    let (names, spec) = (cluster.names(), &cluster.spec);
    let spread =
        setting(cluster.annotations(), "disable-default-topology-spread-constraints") != Some("true");
    let mut pod = json!({
        "terminationGracePeriodSeconds": spec.termination_grace_period_seconds,
        "imagePullSecrets": spec.image_pull_secrets,
        "tolerations": spec.tolerations,
    });
    if let Some(affinity) = &spec.affinity {
        pod["affinity"] = json!(affinity);
    }
    let mut settings = vec![pod.clone(), json!(image), json!(spec.resources), json!(spread)];
    // The rest count only when set. So must any new setting, or upgrading the operator would restart every pod.
    if spec.stream != StreamSettings::default() {
        settings.push(json!(spec.stream));
    }
    settings.extend(cluster.tls().map(|tls| json!(tls)));
    settings.extend(additional_config::variables(cluster).into_iter().map(|variable| json!(variable)));
    let settings = digest(&settings.into());
    if spread {
        pod["topologySpreadConstraints"] =
            json!(["topology.kubernetes.io/zone", "kubernetes.io/hostname"].map(|key| json!({
                "maxSkew": 1,
                "topologyKey": key,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": { "matchLabels": selector(&names) },
            })));
    }
    pod["automountServiceAccountToken"] = false.into();
    // A Service named `warren` would otherwise inject variables that look like settings.
    pod["enableServiceLinks"] = false.into();
    pod["securityContext"] = json!({
        "runAsNonRoot": true,
        "runAsUser": UID,
        "runAsGroup": UID,
        "fsGroup": UID,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": { "type": "RuntimeDefault" },
    });
    pod["containers"] = json!([container(cluster, image)]);
    if let Some(tls) = cluster.tls() {
        tls::mount(tls, &mut pod);
    }
    json!({
        "metadata": { "labels": fixed_labels(&names), "annotations": { SETTINGS_ANNOTATION: settings } },
        "spec": pod,
    })
}

fn container(cluster: &RabbitCluster, image: &str) -> Value {
    let port = |name: &str, port: u16| json!({ "name": name, "containerPort": port, "protocol": "TCP" });
    let ports = ports::for_clients(cluster).map(|it| port(it.name, it.number));
    let (scheme, management) =
        if cluster.has_plain_ports() { ("HTTP", "management") } else { ("HTTPS", "management-tls") };
    let probe = |path: &str, period: u32, failures: u32| {
        json!({
            "httpGet": { "path": path, "port": management, "scheme": scheme },
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        })
    };
    json!({
        "name": CONTAINER,
        "image": image,
        "args": ["serve"],
        "env": environment(cluster),
        "ports": ports.chain([port("cluster-rpc", CLUSTER_PORT)]).collect::<Value>(),
        "resources": cluster.spec.resources,
        "volumeMounts": [{ "name": "persistence", "mountPath": VOLUME_PATH }],
        // Half an hour to recover a large volume.
        "startupProbe": probe(LIVE_PATH, 1, 1800),
        "livenessProbe": probe(LIVE_PATH, 10, 6),
        "readinessProbe": probe(READY_PATH, 2, 2),
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(spec: Value) -> RabbitCluster {
        let metadata = json!({ "name": "mq", "namespace": "shop", "uid": "u" });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
    }

    fn template(spec: Value) -> Value {
        let cluster = cluster(spec);
        stateful_set(&cluster, "warren:1", cluster.spec.replicas)["spec"]["template"].take()
    }

    #[test]
    fn pods_restart_for_pod_settings_only() {
        let settings = |template: &Value| template["metadata"]["annotations"][SETTINGS_ANNOTATION].clone();
        let plain = template(json!({}));
        for spec in [
            json!({ "replicas": 5 }),
            json!({ "service": { "type": "NodePort" } }),
            json!({ "image": "warren:1" }),
        ] {
            assert_eq!(template(spec), plain);
        }
        for spec in [
            json!({ "image": "warren:2" }),
            json!({ "imagePullSecrets": [{ "name": "registry" }] }),
            json!({ "resources": { "limits": { "cpu": 1 } } }),
            json!({ "tolerations": [{ "key": "brokers" }] }),
            json!({ "affinity": { "podAntiAffinity": {} } }),
            json!({ "terminationGracePeriodSeconds": 5 }),
            json!({ "tls": { "secretName": "mq-tls" } }),
            json!({ "stream": { "advertisedHost": "{pod}.example.com" } }),
        ] {
            assert_ne!(settings(&template(spec.clone())), settings(&plain), "{spec}");
        }
    }

    #[test]
    fn the_settings_digest_is_stable() {
        // If this changes, upgrading the operator restarts every broker.
        assert_eq!(template(json!({}))["metadata"]["annotations"][SETTINGS_ANNOTATION], "5fa46ada4e2f9e77");
        let everything = template(json!({
            "image": "warren:2",
            "imagePullSecrets": [{ "name": "registry" }],
            "resources": { "limits": { "cpu": 1 } },
            "tolerations": [{ "key": "brokers" }],
            "affinity": { "podAntiAffinity": {} },
            "tls": { "secretName": "mq-tls", "caSecretName": "mq-ca" },
            "stream": { "advertisedHost": "{pod}.example.com", "advertisedPort": "3155{ordinal}" },
            "rabbitmq": { "additionalConfig": "heartbeat = 5" },
        }));
        assert_eq!(everything["metadata"]["annotations"][SETTINGS_ANNOTATION], "117099d65785587f");
    }

    #[test]
    fn a_new_default_image_reaches_only_clusters_that_had_not_taken_one() {
        let made = |spec| serde_json::from_value(stateful_set(&cluster(spec), "warren:1", 1)).unwrap();
        assert_eq!(default_image(None, "warren:2"), "warren:2");
        assert_eq!(default_image(Some(&made(json!({}))), "warren:2"), "warren:1");
        assert_eq!(default_image(Some(&made(json!({ "image": "mine:1" }))), "warren:2"), "warren:2");
    }
}
