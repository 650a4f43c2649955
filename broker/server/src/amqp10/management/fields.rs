//! The map in a request's body.

use warren_core::conversion::table_from_10;
use warren_protocol::amqp10::{Items, Value};
use warren_protocol::amqp091::Table;

use super::step::Failure;
use crate::amqp10::limits::REQUEST_BYTES;

pub struct Fields<'a>(Items<'a>);

impl<'a> Fields<'a> {
    pub fn of(body: Value<'a>, known: &[&str]) -> Result<Self, Failure> {
        let Value::Map(map) = body else { return Err(Failure::bad_request("the body must be a map")) };
        match map.entries().all(|(key, _)| key.as_str().is_some_and(|key| known.contains(&key))) {
            true => Ok(Self(map)),
            false => Err(Failure::bad_request(format!("the body may have only {}", known.join(", ")))),
        }
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool, Failure> {
        match self.0.get(name).unwrap_or_default() {
            Value::Null => Ok(default),
            Value::Bool(value) => Ok(value),
            _ => Err(Failure::bad_request(format!("'{name}' must be a boolean"))),
        }
    }

    pub fn text(&self, name: &str) -> Result<Option<&'a str>, Failure> {
        let given = self.0.get(name).filter(|value| !value.is_null());
        given
            .map(|it| it.as_str().ok_or_else(|| Failure::bad_request(format!("'{name}' must be a string"))))
            .transpose()
    }

    pub fn arguments(&self) -> Result<Table, Failure> {
        let given = self.0.get("arguments").unwrap_or_default();
        let table =
            table_from_10(given, REQUEST_BYTES).filter(|table| table.len() == given.entries().count());
        table
            .ok_or_else(|| Failure::bad_request("'arguments' must be a map from short names to plain values"))
    }
}
