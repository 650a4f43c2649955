//! Comparing field values and quoting them in errors, as RabbitMQ does.

use std::fmt::Display;

use warren_protocol::amqp091::{Table, Value};

use super::{MetadataError, Resource};

/// Equality that ignores the width of numbers, and whether bytes are marked as text.
pub fn same_value(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::String(a) | Value::Bytes(a), Value::String(b) | Value::Bytes(b)) => a == b,
        (Value::F32(narrow), Value::F64(wide)) | (Value::F64(wide), Value::F32(narrow)) => {
            f64::from(*narrow) == *wide
        }
        _ => a.as_i64().zip(b.as_i64()).map_or_else(|| a == b, |(a, b)| a == b),
    }
}

/// The same keys, in any order, with the same values.
pub fn same_table(a: &Table, b: &Table) -> bool {
    let covers = |a: &Table, b: &Table| {
        a.iter().all(|(key, _)| a.get(key).zip(b.get(key)).is_some_and(|(a, b)| same_value(a, b)))
    };
    covers(a, b) && covers(b, a)
}

pub fn show(value: &Value) -> String {
    let list = |items: Vec<String>| format!("[{}]", items.join(","));
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Value::Bool(value) => value.to_string(),
        Value::F32(value) => format!("{value:?}"),
        Value::F64(value) => format!("{value:?}"),
        Value::Timestamp(value) => value.to_string(),
        Value::Decimal { scale, value } => format!("{{{scale},{value}}}"),
        Value::Void => "undefined".to_owned(),
        Value::Array(values) => list(values.iter().map(show).collect()),
        Value::Table(table) => list(
            table
                .iter()
                .map(|(key, value)| format!("{{{},{}}}", String::from_utf8_lossy(key), show(value)))
                .collect(),
        ),
        integer => integer.as_i64().unwrap_or_default().to_string(),
    }
}

fn inequivalent(resource: Resource<'_>, key: &str, current: &str, received: &str) -> MetadataError {
    MetadataError::invalid(format!(
        "inequivalent arg '{key}' for {resource}: received {received} but current is {current}"
    ))
}

pub fn check_same_field<T: PartialEq + Display>(
    resource: Resource<'_>,
    key: &str,
    current: T,
    received: T,
) -> Result<(), MetadataError> {
    if current == received {
        return Ok(());
    }
    Err(inequivalent(resource, key, &format!("'{current}'"), &format!("'{received}'")))
}

pub fn check_same_argument(
    resource: Resource<'_>,
    key: &str,
    current: &Table,
    received: &Table,
) -> Result<(), MetadataError> {
    let typed = |value: &Value| format!("the value '{}' of type '{}'", show(value), value.type_name());
    let (current, received) = match (current.get(key), received.get(key)) {
        (None, None) => return Ok(()),
        (Some(current), Some(received)) if same_value(current, received) => return Ok(()),
        (Some(current), Some(received)) => (format!("'{}'", show(current)), format!("'{}'", show(received))),
        (Some(current), None) => (typed(current), "none".to_owned()),
        (None, Some(received)) => ("none".to_owned(), typed(received)),
    };
    Err(inequivalent(resource, key, &current, &received))
}
