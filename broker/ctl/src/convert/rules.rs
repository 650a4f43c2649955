//! What Warren takes, whichever form it came in.

use serde_json::{Map, Value};
use warren_core::metadata::ExchangeKind;
use warren_core::policy::{PolicyKind, is_policy_key};

use super::Conversion;

pub type Fields = Map<String, Value>;

pub const NO_SETS: &str = "no kind stands for a set of upstreams: make it with warrenctl set_parameter";

/// Why an exchange, a queue or a shovel cannot be declared.
pub fn obstacle(kind: &str, spec: &Value) -> Option<String> {
    let (name, kind_name) = (spec["name"].as_str().unwrap_or_default(), spec["type"].as_str());
    match (kind, kind_name) {
        _ if matches!(name, "" | "." | "..") => Some("a manifest cannot have this name".to_owned()),
        ("Queue", _) if name.starts_with("amq.") => Some("the broker chose its name".to_owned()),
        ("Queue", Some(other)) if !["classic", "quorum", "stream"].contains(&other) => {
            Some(format!("Warren has no queues of the type '{other}'"))
        }
        ("Exchange", Some(other)) if !ExchangeKind::ALL.iter().any(|known| known.name() == other) => {
            Some(format!("Warren has no exchanges of the type '{other}'"))
        }
        ("Shovel", _) if spec["srcProtocol"] == "amqp10" || spec["destProtocol"] == "amqp10" => {
            Some("Warren's shovels speak only AMQP 0-9-1".to_owned())
        }
        _ => None,
    }
}

pub fn remark_on_one_off(spec: &Value, subject: &str, conversion: &mut Conversion) {
    if ["deleteAfter", "srcDeleteAfter"].iter().any(|field| !is_empty(&spec[field]) && spec[field] != "never")
    {
        conversion.remark(subject, "it is a one-off, and runs once more when it is applied");
    }
}

/// Drops the keys for which the broker would refuse the whole policy. False if none is left.
pub fn trim_policy(kind: &str, spec: &mut Value, subject: &str, conversion: &mut Conversion) -> bool {
    let kind = if kind == "Policy" { PolicyKind::Regular } else { PolicyKind::Operator };
    let Some(definition) = spec["definition"].as_object_mut() else { return true };
    definition.retain(|key, _| {
        let why = match key {
            _ if is_policy_key(kind, key) => return true,
            _ if key.starts_with("ha-") => "Warren has no mirrored classic queues; use quorum queues",
            _ => "Warren has no such key",
        };
        conversion.lose(subject, format!("the key '{key}': {why}"));
        false
    });
    if let Some(set) =
        definition.get("federation-upstream-set").and_then(Value::as_str).filter(|it| *it != "all")
    {
        conversion.remark(subject, format!("it needs the set '{set}'; {NO_SETS}"));
    }
    if definition.is_empty() {
        conversion.lose(subject, "no key is left, so a policy of lower priority may now match in its place");
    }
    !definition.is_empty()
}

/// Drops the fields that are not known, and names those that asked for something.
pub fn keep_only(
    fields: &mut Fields,
    known: &[&str],
    path: &str,
    subject: &str,
    conversion: &mut Conversion,
) {
    fields.retain(|field, value| {
        let is_known = known.contains(&field.as_str());
        if !is_known && !is_empty(value) {
            conversion.lose(subject, format!("{path}{field}: Warren has no such field"));
        }
        is_known && !value.is_null()
    });
}

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Bool(true) | Value::Number(_) => false,
    }
}
