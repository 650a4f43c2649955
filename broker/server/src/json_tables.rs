//! Field tables as JSON. `broker/fuzz` compiles this file too, so it uses nothing else of the server.

use serde_json::{Map, Value, json};
use warren_protocol::amqp091::{Table, Value as Field};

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
