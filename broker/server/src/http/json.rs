//! Field tables as JSON, and JSON answers.

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::{Map, Value, json};
use warren_core::metadata::Name;
use warren_protocol::amqp091::{Table, Value as Field};

use super::Answer;

/// A list lets other tasks run after each such amount.
const SLICE_BYTES: usize = 16 * 1024;

/// `None` if an integer does not fit.
pub fn to_table(fields: Map<String, Value>) -> Option<Table> {
    fields.into_iter().map(|(key, value)| Some((key, to_field(value)?))).collect()
}

fn to_field(value: Value) -> Option<Field> {
    Some(match value {
        Value::Null => Field::Void,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) if number.is_f64() => number.as_f64()?.into(),
        Value::Number(number) => number.as_i64()?.into(),
        Value::String(text) => text.into(),
        Value::Array(items) => Field::Array(items.into_iter().map(to_field).collect::<Option<_>>()?),
        Value::Object(fields) => to_table(fields)?.into(),
    })
}

pub fn from_table(table: &Table) -> Value {
    let mut fields = Map::new();
    for (key, value) in table.iter() {
        fields.entry(String::from_utf8_lossy(key)).or_insert_with(|| from_field(value));
    }
    fields.into()
}

pub fn from_field(value: &Field) -> Value {
    match value {
        Field::Void => Value::Null,
        Field::Bool(flag) => json!(flag),
        Field::F32(number) => json!(number),
        Field::F64(number) => json!(number),
        Field::Timestamp(seconds) => json!(seconds),
        Field::Decimal { scale, value } => json!(f64::from(*value) / 10_f64.powi((*scale).into())),
        Field::String(bytes) | Field::Bytes(bytes) => json!(String::from_utf8_lossy(bytes)),
        Field::Array(items) => items.iter().map(from_field).collect(),
        Field::Table(table) => from_table(table),
        integer => json!(integer.as_i64()),
    }
}

pub fn with_owner(mut object: Value, owner: &Option<Name>) -> Value {
    if let Some(owner) = owner {
        object["warren_owner"] = json!(owner);
    }
    object
}

/// Adds the fields of the object `more` to the object `base`.
pub fn extend(base: &mut Value, more: Value) {
    if let (Some(base), Value::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
}

pub fn reply(body: impl Serialize) -> Answer {
    Ok(Json(body).into_response())
}

/// A JSON array, written item by item so that a long one neither piles up values nor hogs a thread.
#[derive(Default)]
pub struct List(Vec<u8>);

impl List {
    pub async fn push(&mut self, item: Value) {
        let slice = self.0.len() / SLICE_BYTES;
        self.0.push(if self.0.is_empty() { b'[' } else { b',' });
        self.0.extend_from_slice(item.to_string().as_bytes());
        if self.0.len() / SLICE_BYTES > slice {
            tokio::task::yield_now().await;
        }
    }

    pub fn reply(mut self) -> Answer {
        self.0.extend_from_slice(if self.0.is_empty() { b"[]" } else { b"]" });
        Ok(([(header::CONTENT_TYPE, "application/json")], self.0).into_response())
    }
}
