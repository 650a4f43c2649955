//! Manifests from a definitions export.

use std::collections::HashMap;

use serde_json::{Value, json};

use self::item::Item;
use super::names::{self, Taken};
use super::rules::{self, NO_SETS};
use super::{API_VERSION, Conversion};

mod access;
mod item;
mod links;

type Reader = fn(&mut Converter<'_>, &mut Item) -> Result<(), String>;

/// In an order in which each refers only to earlier ones.
const SECTIONS: [(&str, Reader); 10] = [
    ("users", access::user),
    ("vhosts", access::vhost),
    ("permissions", |converter, item| access::permission(converter, item, "Permission")),
    ("topic_permissions", |converter, item| access::permission(converter, item, "TopicPermission")),
    ("global_parameters", global_parameter),
    ("parameters", parameter),
    ("policies", policy),
    ("exchanges", exchange),
    ("queues", queue),
    ("bindings", binding),
];

struct Converter<'a> {
    cluster: &'a str,
    /// For a file of a single vhost.
    only_vhost: Option<&'a str>,
    /// By vhost.
    limits: HashMap<String, Value>,
    /// By kind, vhost and name: whether the object was carried.
    carried: HashMap<[String; 3], bool>,
    taken: &'a mut Taken,
    conversion: &'a mut Conversion,
}

pub fn is_export(document: &Value) -> bool {
    SECTIONS.iter().any(|(section, _)| document.get(section).is_some())
}

pub fn convert(
    export: &Value,
    cluster: &str,
    vhost: Option<&str>,
    taken: &mut Taken,
    conversion: &mut Conversion,
) -> Result<(), String> {
    if vhost.is_some() && export.get("vhosts").is_some() {
        return Err("--vhost is only for the definitions of a single vhost".to_owned());
    }
    let only_vhost = vhost.or(export["original_vhost_name"].as_str());
    let parameters = export["parameters"].as_array().into_iter().flatten();
    let limits = parameters
        .filter(|it| it["component"] == "vhost-limits")
        .filter_map(|it| Some((only_vhost.or(it["vhost"].as_str())?.to_owned(), it["value"].clone())));
    let (limits, carried) = (limits.collect(), HashMap::new());
    let mut converter = Converter { cluster, only_vhost, limits, carried, taken, conversion };
    if let Some(name) = only_vhost {
        let heading = json!({ "name": name, "metadata": export["metadata"], "limits": export["limits"] });
        access::vhost(&mut converter, &mut Item::new(&heading)?)?;
    }
    for (section, read) in SECTIONS {
        let items = match &export[section] {
            Value::Null => continue,
            list => list.as_array().ok_or_else(|| format!("'{section}' must be a list"))?,
        };
        for (index, item) in items.iter().enumerate() {
            let place = format!("{section}[{index}]");
            let mut item = Item::new(item).map_err(|why| format!("{place}: {why}"))?;
            read(&mut converter, &mut item).map_err(|why| format!("{place}: {why}"))?;
            rules::keep_only(&mut item.left, &[], "", &place, converter.conversion);
        }
    }
    let mut unclaimed: Vec<String> = converter.limits.into_keys().collect();
    unclaimed.sort();
    unclaimed
        .iter()
        .for_each(|it| conversion.lose(&format!("vhost '{it}'"), "its limits: it is not in the file"));
    let known = [&warren_api::EXPORT_HEADING[..], &SECTIONS.map(|(section, _)| section)].concat();
    let mut others: rules::Fields = (export.as_object().into_iter().flatten())
        .filter(|(name, _)| !known.contains(&name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    rules::keep_only(&mut others, &[], "", "the definitions", conversion);
    Ok(())
}

impl Converter<'_> {
    fn vhost_of(&self, item: &mut Item) -> Result<String, String> {
        let named = item.optional_text("vhost")?;
        let vhost = self.only_vhost.map(str::to_owned).or(named);
        vhost.ok_or_else(|| {
            "'vhost' is missing: for the definitions of a single vhost, give --vhost".to_owned()
        })
    }

    /// The vhost `/` is left out of names.
    fn name_in(&self, vhost: &str, shown: &[&str], hidden: &str) -> String {
        let vhost = (vhost != "/").then_some(vhost);
        names::of(self.cluster, &vhost.iter().chain(shown).copied().collect::<Vec<_>>(), hidden)
    }

    fn add(&mut self, kind: &'static str, name: &str, mut spec: Value) -> Result<(), String> {
        if let Some(fields) = spec.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && *value != json!({}) && *value != json!([]));
        }
        spec["rabbitmqClusterReference"] = json!({ "name": self.cluster });
        if self.taken.claim(kind, name, spec.to_string())? {
            let manifest = json!({ "apiVersion": API_VERSION, "kind": kind, "metadata": { "name": name }, "spec": spec });
            self.conversion.manifests.push(manifest);
        }
        Ok(())
    }

    fn add_secret(&mut self, name: &str, data: Value) -> Result<(), String> {
        if self.taken.claim("Secret", name, data.to_string())? {
            let manifest = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": data });
            self.conversion.manifests.push(manifest);
        }
        Ok(())
    }

    fn add_named(
        &mut self,
        kind: &'static str,
        vhost: &str,
        name: &str,
        mut spec: Value,
    ) -> Result<(), String> {
        (spec["vhost"], spec["name"]) = (vhost.into(), name.into());
        let subject = format!("{kind} '{name}' in vhost '{vhost}'");
        let obstacle = rules::obstacle(kind, &spec);
        obstacle.iter().for_each(|why| self.conversion.lose(&subject, why));
        let is_carried = obstacle.is_none()
            && (!kind.ends_with("Policy") || rules::trim_policy(kind, &mut spec, &subject, self.conversion));
        self.carried.insert([kind, vhost, name].map(str::to_owned), is_carried);
        if is_carried { self.add(kind, &self.name_in(vhost, &[name], ""), spec) } else { Ok(()) }
    }

    /// `None` if the file does not have it.
    fn was_carried(&self, kind: &str, vhost: &str, name: &str) -> Option<bool> {
        self.carried.get(&[kind, vhost, name].map(str::to_owned)).copied()
    }
}

fn global_parameter(converter: &mut Converter<'_>, item: &mut Item) -> Result<(), String> {
    let (name, value) = (item.text("name")?, item.take("value"));
    let why = match name.as_str() {
        "internal_cluster_id" | "imported_definition_hash_value" => return Ok(()),
        _ if rules::is_empty(&value) => return Ok(()),
        "cluster_name" => "set cluster_name in the RabbitCluster's additionalConfig",
        _ => "no kind stands for it",
    };
    converter.conversion.lose(&format!("global parameter '{name}'"), why);
    Ok(())
}

fn parameter(converter: &mut Converter<'_>, item: &mut Item) -> Result<(), String> {
    let (vhost, name, component) = (converter.vhost_of(item)?, item.text("name")?, item.text("component")?);
    let value = item.take("value");
    let subject = format!("{component} '{name}' in vhost '{vhost}'");
    match component.as_str() {
        "vhost-limits" => {}
        "operator_policy" => {
            let mut spec = rule(&mut Item::new(&value)?)?;
            // An operator policy never matches an exchange.
            if spec["applyTo"] == "all" {
                spec["applyTo"] = "queues".into();
            }
            converter.add_named("OperatorPolicy", &vhost, &name, spec)?;
        }
        "shovel" => links::link(converter, "Shovel", &vhost, &name, &value)?,
        "federation-upstream" => links::link(converter, "Federation", &vhost, &name, &value)?,
        "federation-upstream-set" => converter.conversion.lose(&subject, NO_SETS),
        _ => converter.conversion.lose(&subject, "Warren has no such parameter"),
    }
    Ok(())
}

fn rule(item: &mut Item) -> Result<Value, String> {
    Ok(json!({
        "pattern": item.text("pattern")?,
        "applyTo": item.optional_text("apply-to")?,
        "priority": item.integer("priority")?,
        "definition": item.table("definition")?,
    }))
}

fn policy(converter: &mut Converter<'_>, item: &mut Item) -> Result<(), String> {
    let (vhost, name) = (converter.vhost_of(item)?, item.text("name")?);
    converter.add_named("Policy", &vhost, &name, rule(item)?)
}

fn is_built_in(exchange: &str) -> bool {
    exchange.is_empty() || exchange.starts_with("amq.")
}

fn exchange(converter: &mut Converter<'_>, item: &mut Item) -> Result<(), String> {
    let (vhost, name) = (converter.vhost_of(item)?, item.text("name")?);
    let spec = json!({
        "type": item.optional_text("type")?,
        "durable": item.flag("durable")?.unwrap_or(true),
        "autoDelete": item.flag("auto_delete")?.filter(|&it| it),
        "internal": item.flag("internal")?.filter(|&it| it),
        "arguments": item.table("arguments")?,
    });
    if is_built_in(&name) { Ok(()) } else { converter.add_named("Exchange", &vhost, &name, spec) }
}

fn queue(converter: &mut Converter<'_>, item: &mut Item) -> Result<(), String> {
    let (vhost, name) = (converter.vhost_of(item)?, item.text("name")?);
    let (mut arguments, kind) = (item.table("arguments")?, item.optional_text("type")?);
    let kind = arguments.remove("x-queue-type").filter(|it| it != "undefined").unwrap_or(json!(kind));
    let spec = json!({
        "type": kind,
        "durable": item.flag("durable")?.unwrap_or(true),
        "autoDelete": item.flag("auto_delete")?.filter(|&it| it),
        "arguments": arguments,
    });
    converter.add_named("Queue", &vhost, &name, spec)
}

fn binding(converter: &mut Converter<'_>, item: &mut Item) -> Result<(), String> {
    let (vhost, source, destination) =
        (converter.vhost_of(item)?, item.text("source")?, item.text("destination")?);
    let destination_type = item.text("destination_type")?;
    let kind = match destination_type.as_str() {
        "queue" => "Queue",
        "exchange" => "Exchange",
        _ => return Err("'destination_type' must be queue or exchange".to_owned()),
    };
    let (key, arguments) = (item.optional_text("routing_key")?.unwrap_or_default(), item.table("arguments")?);
    if source.is_empty() {
        return Ok(());
    }
    let subject = format!("Binding from '{source}' to '{destination}' in vhost '{vhost}'");
    for (kind, name) in [("Exchange", &source), (kind, &destination)] {
        let is_log = ["amq.rabbitmq.log", "amq.rabbitmq.event"].contains(&name.as_str());
        match converter.was_carried(kind, &vhost, name).or(is_log.then_some(false)) {
            Some(false) => {
                converter.conversion.lose(&subject, format!("the {kind} '{name}' is not carried"));
                return Ok(());
            }
            None if kind == "Queue" || !is_built_in(name) => converter.conversion.remark(
                &subject,
                format!(
                    "the file lacks the {kind} '{name}'; rabbitmqctl leaves internal exchanges out of exports"
                ),
            ),
            _ => {}
        }
    }
    let name =
        converter.name_in(&vhost, &[&source, &destination], &json!([kind, key, arguments]).to_string());
    let spec = json!({
        "vhost": vhost,
        "source": source,
        "destination": destination,
        "destinationType": destination_type,
        "routingKey": key,
        "arguments": arguments,
    });
    converter.add("Binding", &name, spec)
}
