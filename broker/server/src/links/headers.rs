//! The headers that links leave on messages.

use warren_protocol::amqp091::{Properties, RawField, Table, Value};

use super::client::Message;

/// With the headers of `add` in place of those of the same name.
pub fn encode(properties: &Properties<'_>, remove: &[&str], add: &Table) -> Vec<u8> {
    let mut encoded = Vec::new();
    match add.is_empty() {
        true => properties.encode(&mut encoded),
        false => properties.encode_editing_headers(remove, add, &mut encoded),
    }
    encoded
}

pub fn header<'a>(properties: &Properties<'a>, name: &str) -> Option<RawField<'a>> {
    properties.headers?.get(name)
}

/// The stops in a header that lists where a message has been, the latest first.
pub fn trail(properties: &Properties<'_>, name: &str) -> Vec<Value> {
    match header(properties, name).map(RawField::to_value) {
        Some(Ok(Value::Array(stops))) => stops,
        _ => Vec::new(),
    }
}

pub fn prepend(stop: Table, earlier: Vec<Value>) -> Value {
    Value::Array([stop.into()].into_iter().chain(earlier).collect())
}

/// Through the default exchange, each key in `CC` would send a copy to the queue of that name. Gives the
/// header to remove.
pub fn disarm_cc(properties: &Properties<'_>, add: &mut Table) -> &'static [&'static str] {
    if let Some(Ok(keys)) = header(properties, "CC").map(RawField::to_value) {
        add.insert("x-original-cc", keys);
    }
    &["CC"]
}

pub fn address_to_queue(message: &mut Message, queue: &str) {
    (message.exchange, message.routing_key) = (Vec::new(), queue.into());
}
