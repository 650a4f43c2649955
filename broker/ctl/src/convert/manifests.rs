//! Warren's manifests from those for RabbitMQ's operators. Where a default differs, RabbitMQ's is written out.

use std::collections::HashMap;

use serde_json::{Value, json};
use warren_api::link_fields;

use super::rules::{self, Fields};
use super::{API_VERSION, Conversion, cluster};

const PREFIX: &str = "rabbitmq.com/";
const REFERENCE: &str = "rabbitmqClusterReference";
const RULE: &[&str] = &["name", "vhost", "pattern", "definition", "priority", "applyTo"];
const GRANT: &[&str] = &["vhost", "user", "userReference", "permissions"];
const LINK: &[&str] = &["name", "vhost", "uriSecret", "deletionPolicy"];

#[rustfmt::skip]
const TOPOLOGY: [(&str, &[&str]); 12] = [
    ("Vhost", &["name", "tags", "defaultQueueType", "limits", "deletionPolicy"]),
    ("Queue", &["name", "vhost", "type", "durable", "autoDelete", "arguments", "deleteIfEmpty", "deleteIfUnused", "deletionPolicy"]),
    ("Exchange", &["name", "vhost", "type", "durable", "autoDelete", "arguments"]),
    ("Binding", &["vhost", "source", "destination", "destinationType", "routingKey", "arguments"]),
    ("Policy", RULE),
    ("OperatorPolicy", RULE),
    ("User", &["tags", "importCredentialsSecret", "limits"]),
    ("Permission", GRANT),
    ("TopicPermission", GRANT),
    ("SuperStream", &["name", "vhost", "partitions", "routingKeys"]),
    ("Shovel", LINK),
    ("Federation", LINK),
];

/// Labels and annotations, after the prefix.
const HONOURED: [&str; 3] =
    ["pauseReconciliation", "topology-allowed-namespaces", "disable-default-topology-spread-constraints"];
const WRITTEN_BY_OPERATOR: [&str; 6] = [
    "before-zero-replicas-configured",
    "createdAt",
    "erlang-version",
    "queueRebalanceNeededAt",
    "topology-operator",
    "version",
];

/// By the namespace and the name of a cluster, the queue type that its configuration makes the default.
type QueueTypes = HashMap<(String, String), String>;

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn convert(resources: Vec<Value>, conversion: &mut Conversion) -> Result<(), String> {
    let clusters = resources.iter().filter(|it| it["kind"] == "RabbitmqCluster");
    let queue_types: QueueTypes = clusters
        .filter_map(|it| {
            let id = (text(&it["metadata"]["namespace"]), text(&it["metadata"]["name"]));
            Some((id, cluster::default_queue_type(&it["spec"])?))
        })
        .collect();
    for resource in resources {
        if !text(&resource["apiVersion"]).starts_with(PREFIX) {
            conversion.manifests.push(resource);
            continue;
        }
        let (kind, name) = (text(&resource["kind"]), text(&resource["metadata"]["name"]));
        if name.is_empty() {
            return Err(format!("a {kind} has no text in metadata.name"));
        }
        let subject = format!("{kind} '{name}'");
        let mut spec = match &resource["spec"] {
            Value::Null => Fields::new(),
            spec => spec.as_object().ok_or_else(|| format!("{subject}: spec must be a mapping"))?.clone(),
        };
        let mut owners = resource["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if owners.any(|owner| owner["kind"] == "SuperStream") {
            conversion.remark(&subject, "left out, as its SuperStream makes it");
            continue;
        }
        let mut others = resource.as_object().cloned().unwrap_or_default();
        rules::keep_only(
            &mut others,
            &["apiVersion", "kind", "metadata", "spec", "status"],
            "",
            &subject,
            conversion,
        );
        let (kind, spec) = match TOPOLOGY.iter().find(|(known, _)| *known == kind) {
            Some((kind, fields)) => {
                let settings = match *kind {
                    "Shovel" => link_fields::SHOVEL,
                    "Federation" => link_fields::FEDERATION,
                    _ => &[],
                };
                let mut known = [fields, &[REFERENCE][..]].concat();
                known.extend(settings.iter().map(|(field, _)| field));
                rules::keep_only(&mut spec, &known, "spec.", &subject, conversion);
                if !spec.get(REFERENCE).is_some_and(Value::is_object) {
                    return Err(format!("{subject}: spec.{REFERENCE} is missing"));
                }
                (
                    *kind,
                    topology(kind, &resource["metadata"], spec.into(), &queue_types, &subject, conversion),
                )
            }
            None if kind == "RabbitmqCluster" => {
                ("RabbitCluster", Some(cluster::convert(&name, spec, &subject, conversion)))
            }
            None => {
                conversion.lose(&subject, "Warren has no such kind");
                continue;
            }
        };
        if let Some(spec) = spec {
            let metadata = metadata(&resource["metadata"], &subject, conversion);
            conversion
                .manifests
                .push(json!({ "apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec }));
        }
    }
    Ok(())
}

/// Without what the API server and the old operator have added.
fn metadata(old: &Value, subject: &str, conversion: &mut Conversion) -> Fields {
    let mut new: Fields = ["name", "namespace"]
        .into_iter()
        .filter_map(|it| Some((it.to_owned(), old.get(it)?.clone())))
        .collect();
    for map in ["labels", "annotations"] {
        let mut entries = Fields::new();
        for (key, value) in old[map].as_object().into_iter().flatten() {
            match key.strip_prefix(PREFIX) {
                None if key == "kubectl.kubernetes.io/last-applied-configuration" => {}
                None => _ = entries.insert(key.clone(), value.clone()),
                Some(name) if HONOURED.contains(&name) => {
                    _ = entries.insert(format!("warrenmq.io/{name}"), value.clone())
                }
                Some(name) if WRITTEN_BY_OPERATOR.contains(&name) => {}
                Some(_) => conversion.lose(subject, format!("metadata.{map}: Warren has nothing like {key}")),
            }
        }
        new.extend((!entries.is_empty()).then(|| (map.to_owned(), entries.into())));
    }
    new
}

fn fill(spec: &mut Value, field: &str, default: impl Into<Value>) {
    if spec.get(field).is_none() {
        spec[field] = default.into();
    }
}

fn topology(
    kind: &str,
    metadata: &Value,
    mut spec: Value,
    queue_types: &QueueTypes,
    subject: &str,
    conversion: &mut Conversion,
) -> Option<Value> {
    // To RabbitMQ's operator, these mean the same as leaving the field out.
    spec.as_object_mut()?.retain(|field, value| value != "" || ["pattern", "name"].contains(&field.as_str()));
    spec[REFERENCE].as_object_mut()?.retain(|_, value| !rules::is_empty(value));
    if spec[REFERENCE].get("connectionSecret").is_some() {
        conversion.remark(subject, "its connectionSecret must now name a Warren broker");
    }
    if ["Vhost", "Queue", "SuperStream"].contains(&kind) {
        fill(&mut spec, "deletionPolicy", "delete");
    }
    match kind {
        "Exchange" => fill(&mut spec, "durable", false),
        "Queue" => {
            let argument =
                spec.get_mut("arguments").and_then(|it| it.as_object_mut()?.remove("x-queue-type"));
            argument.into_iter().for_each(|kind| fill(&mut spec, "type", kind));
            if spec.get("durable").is_none() && spec["type"] != "quorum" && spec["type"] != "stream" {
                conversion.remark(
                    subject,
                    "durable was left out and is now true; older operators took it for false",
                );
            }
            fill(&mut spec, "durable", true);
        }
        "Vhost" => {
            let namespace = spec[REFERENCE].get("namespace").unwrap_or(&metadata["namespace"]);
            if let Some(kind) = queue_types.get(&(text(namespace), text(&spec[REFERENCE]["name"]))) {
                fill(&mut spec, "defaultQueueType", kind.as_str());
            }
        }
        "SuperStream" => {
            if spec["name"] != metadata["name"] {
                conversion
                    .remark(subject, "spec.name is now metadata.name, which is what the broker knows it by");
            }
            spec["name"] = metadata["name"].clone();
            if spec.get("routingKeys").is_some() {
                let surplus =
                    if rules::is_empty(&spec["routingKeys"]) { "routingKeys" } else { "partitions" };
                spec.as_object_mut()?.remove(surplus);
            }
        }
        "Shovel" => rules::remark_on_one_off(&spec, subject, conversion),
        "User" if spec.get("importCredentialsSecret").is_none() => {
            conversion.lose(
                subject,
                "its generated name and password: it gets new ones, in a Secret of the same name",
            );
        }
        "Policy" | "OperatorPolicy" if !rules::trim_policy(kind, &mut spec, subject, conversion) => {
            return None;
        }
        _ => {}
    }
    match rules::obstacle(kind, &spec).filter(|_| ["Queue", "Exchange", "Shovel"].contains(&kind)) {
        Some(why) => conversion.lose(subject, why),
        None => return Some(spec),
    }
    None
}
