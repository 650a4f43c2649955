//! Request bodies, read field by field as leniently as RabbitMQ reads them. Errors never quote a value.

use serde_json::{Map, Value};
use warren_protocol::amqp091::Table;

use super::ApiError;
use super::json::to_table;

/// Clients that send back a whole object repeat what the URL says, and what only a `GET` can tell.
const ECHOES: [&str; 13] = [
    "name",
    "vhost",
    "user",
    "username",
    "kind",
    "source",
    "destination",
    "destination_type",
    "properties_key",
    "cluster_state",
    "policy",
    "user_who_performed_action",
    "warren_owner",
];

#[derive(Default)]
pub struct Body(Map<String, Value>);

impl Body {
    pub fn parse(bytes: &[u8]) -> Result<Self, ApiError> {
        if bytes.is_empty() {
            return Ok(Self(Map::new()));
        }
        match serde_json::from_slice(bytes) {
            Ok(Value::Object(fields)) => Ok(Self(fields)),
            Ok(_) => Err(ApiError::bad_request("the body must be a JSON object")),
            Err(error) if error.to_string().starts_with("recursion limit") => {
                Err(ApiError::bad_request("the body may nest at most 127 deep"))
            }
            Err(error) => Err(ApiError::bad_request(format!("not_json: {error}"))),
        }
    }

    /// `null` counts as absent.
    fn take<T>(
        &mut self,
        field: &str,
        expected: &str,
        read: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>, ApiError> {
        let wrong = || ApiError::bad_request(format!("'{field}' must be {expected}"));
        self.0
            .remove(field)
            .filter(|value| !value.is_null())
            .map(|value| read(value).ok_or_else(wrong))
            .transpose()
    }

    pub fn text(&mut self, field: &str) -> Result<Option<String>, ApiError> {
        self.take(field, "a string", |value| value.as_str().map(str::to_owned))
    }

    pub fn required_text(&mut self, field: &str) -> Result<String, ApiError> {
        self.text(field)?.ok_or_else(|| missing(field))
    }

    pub fn flag(&mut self, field: &str) -> Result<bool, ApiError> {
        Ok(self.optional_flag(field)?.unwrap_or(false))
    }

    pub fn integer(&mut self, field: &str) -> Result<Option<i64>, ApiError> {
        self.take(field, "an integer", |value| value.as_i64().or_else(|| value.as_str()?.parse().ok()))
    }

    pub fn tags(&mut self) -> Result<Option<Vec<String>>, ApiError> {
        self.take("tags", "a list of strings, or one string with commas", |value| {
            let tags: Vec<&str> = match &value {
                Value::String(text) => text.split(',').collect(),
                other => other.as_array()?.iter().map(Value::as_str).collect::<Option<_>>()?,
            };
            Some(tags.into_iter().map(str::trim).filter(|tag| !tag.is_empty()).map(str::to_owned).collect())
        })
    }

    pub fn table(&mut self, field: &str) -> Result<Table, ApiError> {
        let read = |value| to_table(fields_of(value)?);
        Ok(self.take(field, "an object, with no integer beyond 64 signed bits", read)?.unwrap_or_default())
    }

    /// An absent one is empty.
    pub fn object(&mut self, field: &str) -> Result<Self, ApiError> {
        Ok(Self(self.take(field, "an object", fields_of)?.unwrap_or_default()))
    }

    pub fn required_object(&mut self, field: &str) -> Result<Self, ApiError> {
        self.take(field, "an object", fields_of)?.map(Self).ok_or_else(|| missing(field))
    }

    pub fn any(&mut self, field: &str) -> Option<Value> {
        self.0.remove(field).filter(|value| !value.is_null())
    }

    pub fn optional_flag(&mut self, field: &str) -> Result<Option<bool>, ApiError> {
        self.take(field, "true or false", |value| value.as_bool().or_else(|| value.as_str()?.parse().ok()))
    }

    /// Replaces an object by its fields.
    pub fn flatten(&mut self, field: &str) -> Result<(), ApiError> {
        let inner = self.object(field)?;
        self.0.extend(inner.0);
        Ok(())
    }

    pub fn default_to(&mut self, field: &str, value: impl Into<Value>) {
        self.0.entry(field).or_insert_with(|| value.into());
    }

    pub fn texts(&mut self, field: &str) -> Result<Option<Vec<String>>, ApiError> {
        self.take(field, "a list of strings", |value| serde_json::from_value(value).ok())
    }

    /// Refuses any field that was not read and asks for something.
    pub fn finish(self) -> Result<(), ApiError> {
        match self.0.iter().find(|(field, value)| !ECHOES.contains(&field.as_str()) && !is_blank(value)) {
            Some((field, _)) => {
                Err(ApiError::bad_request(format!("the field '{field}' is not supported here")))
            }
            None => Ok(()),
        }
    }
}

/// RabbitMQ writes an empty object as a list, and `rabbitmqctl` a vhost's limits as a list of pairs.
fn fields_of(value: Value) -> Option<Map<String, Value>> {
    match value {
        Value::Object(fields) => Some(fields),
        pairs => serde_json::from_value::<Vec<(String, Value)>>(pairs).ok().map(Map::from_iter),
    }
}

pub fn missing(field: &str) -> ApiError {
    ApiError::bad_request(format!("the body needs the field '{field}'"))
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}
