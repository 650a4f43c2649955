//! Arguments and client properties: AMQP 1.0 has maps where the broker has tables.

use warren_protocol::amqp10::{Value, Writer};
use warren_protocol::amqp091::{RawTable, Table};

use super::fields::{FieldReader, string_or_binary, write_field};

/// `None` if it is neither a map nor null, or takes more than `max_bytes`.
pub fn table_from_10(map: Value<'_>, max_bytes: usize) -> Option<Table> {
    let mut fields = Vec::new();
    match map {
        Value::Map(map) => FieldReader { room: max_bytes }.read_map(map, 1, &mut fields).ok()?,
        Value::Null => {}
        _ => return None,
    }
    Some(fields.into_iter().collect())
}

pub fn write_table(table: &Table, has_symbol_keys: bool, out: &mut Writer<'_>) {
    out.map(|map| {
        for (key, field) in RawTable(&table.to_fields()).iter() {
            map.value(if has_symbol_keys { Value::Symbol(key) } else { string_or_binary(key) });
            write_field(field, map);
        }
    });
}
