//! A RabbitCluster's spec from a RabbitmqCluster's.

use serde_json::{Value, json};
use warren_api::PLUGINS;
use warren_api::conf::{self, Surroundings, Translation};

use super::rules::{self, Fields};
use super::{Conversion, names};

const FIELDS: [&str; 11] = [
    "replicas",
    "imagePullSecrets",
    "service",
    "persistence",
    "resources",
    "affinity",
    "tolerations",
    "rabbitmq",
    "tls",
    "override",
    "terminationGracePeriodSeconds",
];
const WEEK_SECONDS: u32 = 604_800;
const POD: &str = "/override/statefulSet/spec/template/spec";
/// They run RabbitMQ's own programs.
const OF_RABBITMQS_IMAGE: [&str; 7] =
    ["image", "command", "args", "lifecycle", "readinessProbe", "livenessProbe", "startupProbe"];

fn translate(spec: &Value) -> Result<Translation, String> {
    let text = spec["rabbitmq"]["additionalConfig"].as_str().unwrap_or_default();
    // RabbitMQ's operator puts these first.
    let implied = match spec["tls"].get("caSecretName") {
        Some(_) => "ssl_options.cacertfile = ca.crt\nssl_options.verify = verify_peer",
        None => "",
    };
    let lines = [conf::parse(implied, "tls")?, conf::parse(text, "additionalConfig")?].concat();
    let variable = |_: &str| Err("$(NAME) cannot be used here".to_owned());
    Ok(conf::translate(lines, &Surroundings { host: "0.0.0.0", variable: &variable }))
}

pub fn default_queue_type(spec: &Value) -> Option<String> {
    let mut settings = translate(spec).ok()?.settings.into_iter();
    settings.find(|it| it.variable == "WARREN_DEFAULT_QUEUE_TYPE").map(|it| it.value)
}

fn take(spec: &mut Value, parent: &str, field: &str) -> Option<Value> {
    spec.pointer_mut(parent)?.as_object_mut()?.remove(field).filter(|value| !rules::is_empty(value))
}

pub fn convert(name: &str, fields: Fields, subject: &str, conversion: &mut Conversion) -> Value {
    let mut spec = Value::from(fields);
    if let Err(why) = names::cluster(name) {
        conversion.remark(subject, format!("metadata.name: {why}"));
    }
    if take(&mut spec, "", "image").is_some() {
        conversion.lose(subject, "spec.image: the operator's default image of Warren is used");
    }
    // The API server fills these two in, so they are seldom anybody's wish.
    for (field, default) in [("delayStartSeconds", 30), ("terminationGracePeriodSeconds", WEEK_SECONDS)] {
        if spec[field] == default {
            take(&mut spec, "", field);
        }
    }
    if let Some(replicas) = take(&mut spec, "/override/statefulSet/spec", "replicas") {
        spec["replicas"] = replicas;
    }
    if spec["resources"].is_null() {
        let amounts = |cpu| json!({ "cpu": cpu, "memory": "2Gi" });
        spec["resources"] = json!({ "requests": amounts("1000m"), "limits": amounts("2000m") });
    }
    let storage = &spec["persistence"]["storage"];
    if storage == 0 || storage.as_str().is_some_and(|it| it.trim_end_matches(char::is_alphabetic) == "0") {
        take(&mut spec, "/persistence", "storage");
        conversion.lose(subject, "spec.persistence.storage of 0: each node gets a volume of 10Gi");
    }
    let plugins = take(&mut spec, "/rabbitmq", "additionalPlugins").unwrap_or_default();
    for plugin in plugins.as_array().into_iter().flatten().filter_map(Value::as_str) {
        if !PLUGINS.contains(&plugin) && plugin != "rabbitmq_peer_discovery_k8s" {
            conversion.lose(subject, format!("the plugin {plugin}"));
        }
    }
    for (parent, known) in [
        ("", &FIELDS[..]),
        ("/persistence", &["storage", "storageClassName"]),
        ("/rabbitmq", &["additionalConfig"]),
        ("/override/statefulSet/spec", &["template"]),
    ] {
        if let Some(fields) = spec.pointer_mut(parent).and_then(Value::as_object_mut) {
            rules::keep_only(
                fields,
                known,
                &format!("spec{}.", parent.replace('/', ".")),
                subject,
                conversion,
            );
        }
    }
    trim_pod(&mut spec, subject, conversion);
    check_config(&spec, subject, conversion);
    spec
}

fn trim_pod(spec: &mut Value, subject: &str, conversion: &mut Conversion) {
    if let Some(containers) = spec.pointer_mut(&format!("{POD}/initContainers")).and_then(Value::as_array_mut)
    {
        for _ in containers.extract_if(.., |it| it["name"] == "setup-container") {
            conversion.lose(subject, "the override of setup-container: Warren's pods have none");
        }
    }
    let containers = spec.pointer_mut(&format!("{POD}/containers")).and_then(Value::as_array_mut);
    for broker in containers.into_iter().flatten().filter(|it| it["name"] == "rabbitmq") {
        for field in OF_RABBITMQS_IMAGE {
            if take(broker, "", field).is_some() {
                conversion.lose(subject, format!("the override of the container rabbitmq's {field}"));
            }
        }
    }
    if spec.pointer(POD).is_some_and(|pod| !rules::is_empty(pod)) {
        conversion
            .remark(subject, "its pod override was written for RabbitMQ's image, which runs as another user");
    }
}

/// The text stays as it is, so that a key which guards the cluster is never dropped unseen.
fn check_config(spec: &Value, subject: &str, conversion: &mut Conversion) {
    let refusals = match translate(spec) {
        Ok(found) => {
            found.ignored.iter().chain(&found.discovery).for_each(|remark| conversion.lose(subject, remark));
            found.refused.iter().map(ToString::to_string).collect()
        }
        Err(why) => vec![why],
    };
    refusals
        .iter()
        .for_each(|why| conversion.lose(subject, format!("{why}; the cluster will not start with it")));
}
