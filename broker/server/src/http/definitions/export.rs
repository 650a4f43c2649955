//! Writing a definitions file.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use warren_core::metadata::{Definition, Metadata, Target};
use warren_core::policy::{PolicyKind, kind_name};

use crate::COMPATIBLE_VERSION;
use crate::http::json::{extend, from_table, reply};
use crate::http::{Answer, ApiError, limits, parameters, policies, users, vhosts};

const OF_A_VHOST: [&str; 5] = ["parameters", "policies", "queues", "exchanges", "bindings"];
const OF_THE_CLUSTER: [&str; 5] =
    ["vhosts", "users", "permissions", "topic_permissions", "global_parameters"];

pub fn write(metadata: &Metadata, cluster: &str, only: Option<&str>) -> Answer {
    let raw = |value: &Value| to_raw_value(value).map_err(|_| ApiError::interrupted());
    let wanted = OF_A_VHOST.into_iter().chain(OF_THE_CLUSTER.into_iter().filter(|_| only.is_none()));
    let mut sections: BTreeMap<&str, Vec<Box<RawValue>>> = wanted.map(|name| (name, Vec::new())).collect();
    let of_vhosts =
        metadata.vhosts().flat_map(parameters::of_vhost).map(|parameter| ("parameters", parameter));
    for (section, mut item) in
        metadata.definitions().into_iter().filter_map(|it| show(metadata, it)).chain(of_vhosts)
    {
        let is_wanted = only.is_none_or(|only| {
            item.as_object_mut().and_then(|fields| fields.remove("vhost")).is_some_and(|vhost| vhost == only)
        });
        if let Some(items) = sections.get_mut(section).filter(|_| is_wanted) {
            items.push(raw(&item)?);
        }
    }
    let mut file = BTreeMap::new();
    let heading = heading(metadata, cluster, only);
    for (name, value) in heading.as_object().into_iter().flatten() {
        file.insert(name.as_str(), raw(value)?);
    }
    for (name, items) in sections {
        file.insert(name, to_raw_value(&items).map_err(|_| ApiError::interrupted())?);
    }
    reply(file)
}

fn heading(metadata: &Metadata, cluster: &str, only: Option<&str>) -> Value {
    let mut heading = match only.and_then(|name| metadata.vhost(name)) {
        None => json!({"rabbitmq_definition_format": "cluster", "original_cluster_name": cluster}),
        Some(vhost) => json!({
            "rabbitmq_definition_format": "single_virtual_host",
            "original_vhost_name": vhost.name,
            "description": vhost.description,
            "metadata": vhosts::details(vhost),
            "limits": limits::show(&vhost.limits),
        }),
    };
    let versions = json!({
        "rabbit_version": COMPATIBLE_VERSION,
        "rabbitmq_version": COMPATIBLE_VERSION,
        "product_name": "RabbitMQ",
        "product_version": COMPATIBLE_VERSION,
        "warren_version": env!("CARGO_PKG_VERSION"),
    });
    extend(&mut heading, versions);
    heading
}

fn show(metadata: &Metadata, definition: Definition) -> Option<(&'static str, Value)> {
    Some(match definition {
        Definition::Vhost(it) => {
            let details = vhosts::details(metadata.vhost(&it.name)?);
            let mut shown = json!({
                "name": it.name,
                "description": it.description,
                "tags": it.tags,
                "default_queue_type": kind_name(it.default_queue_type),
                "metadata": details,
            });
            if !it.queue_defaults.is_empty() {
                shown[vhosts::QUEUE_DEFAULTS] = from_table(&it.queue_defaults);
            }
            if let Some(hosts) = &metadata.vhost(&it.name)?.link_hosts {
                shown[vhosts::LINK_HOSTS] = json!(hosts);
            }
            ("vhosts", shown)
        }
        Definition::User(it) => ("users", users::show_lasting(metadata.user(&it.name)?)),
        Definition::Permission { vhost, user, configure, write, read } => (
            "permissions",
            json!({"vhost": vhost, "user": user, "configure": configure, "write": write, "read": read}),
        ),
        Definition::TopicPermission { vhost, user, exchange, write, read } => (
            "topic_permissions",
            json!({"vhost": vhost, "user": user, "exchange": exchange, "write": write, "read": read}),
        ),
        Definition::Policy(it) => {
            let policy = metadata
                .vhost(&it.vhost)?
                .policy(it.kind, &it.name)
                .filter(|_| it.kind == PolicyKind::Regular)?;
            ("policies", policies::show_lasting(&it.vhost, policy))
        }
        Definition::GlobalParameter { name, .. } => {
            ("global_parameters", json!({"name": name, "value": parameters::global_value(metadata, &name)?}))
        }
        Definition::Exchange(it) => (
            "exchanges",
            json!({
                "vhost": it.vhost,
                "name": it.name,
                "type": it.kind,
                "durable": it.durable,
                "auto_delete": it.auto_delete,
                "internal": it.internal,
                "arguments": from_table(&it.arguments),
            }),
        ),
        Definition::Queue(it) => (
            "queues",
            json!({
                "vhost": it.vhost,
                "name": it.name,
                "durable": true,
                "auto_delete": it.auto_delete,
                "arguments": from_table(&it.arguments),
            }),
        ),
        Definition::Binding(it) => {
            let (kind, destination) = match it.destination {
                Target::Queue(name) => ("queue", name),
                Target::Exchange(name) => ("exchange", name),
            };
            let shown = json!({
                "vhost": it.vhost,
                "source": it.source,
                "destination": destination,
                "destination_type": kind,
                "routing_key": String::from_utf8_lossy(&it.key),
                "arguments": from_table(&it.arguments),
            });
            ("bindings", shown)
        }
        Definition::Parameter { spec, finished: None } => {
            let parameter = metadata.vhost(&spec.vhost)?.parameter(spec.component, &spec.name)?;
            let mut shown = parameters::show_lasting(parameter);
            // Or else an administrator's import would give the link an administrator's rights.
            if let Some(author) = &spec.author {
                shown["warren_author"] = json!(author);
            }
            ("parameters", shown)
        }
        // A finished shovel would run again wherever the file is imported.
        Definition::Parameter { .. } => return None,
        // These go with their user or vhost, or together as one parameter.
        Definition::LinkHosts { .. }
        | Definition::UserLimit { .. }
        | Definition::VhostLimit { .. }
        | Definition::VhostProtection { .. } => {
            return None;
        }
    })
}
