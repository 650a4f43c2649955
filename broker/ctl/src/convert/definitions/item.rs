//! One object of an export. What is not taken from it is left over, to be named.

use serde_json::Value;

use crate::convert::rules::Fields;

pub struct Item {
    pub left: Fields,
}

impl Item {
    pub fn new(value: &Value) -> Result<Self, String> {
        Ok(Self { left: value.as_object().ok_or("expected an object")?.clone() })
    }

    pub fn take(&mut self, field: &str) -> Value {
        self.left.remove(field).unwrap_or_default()
    }

    fn typed<T>(
        &mut self,
        field: &str,
        expected: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        match self.take(field) {
            Value::Null => Ok(None),
            value => read(&value).map(Some).ok_or_else(|| format!("'{field}' must be {expected}")),
        }
    }

    pub fn optional_text(&mut self, field: &str) -> Result<Option<String>, String> {
        self.typed(field, "text", |value| value.as_str().map(str::to_owned))
    }

    pub fn text(&mut self, field: &str) -> Result<String, String> {
        self.optional_text(field)?.ok_or_else(|| format!("'{field}' is missing"))
    }

    pub fn flag(&mut self, field: &str) -> Result<Option<bool>, String> {
        self.typed(field, "true or false", |value| value.as_bool().or_else(|| value.as_str()?.parse().ok()))
    }

    pub fn integer(&mut self, field: &str) -> Result<Option<i32>, String> {
        self.typed(field, "a 32-bit integer", |value| {
            value.to_string().trim_matches('"').trim_end_matches(".0").parse().ok()
        })
    }

    pub fn table(&mut self, field: &str) -> Result<Fields, String> {
        Ok(self.typed(field, "an object", table)?.unwrap_or_default())
    }

    /// A list, or in older exports one text with commas.
    pub fn tags(&mut self) -> Result<Vec<String>, String> {
        let read = |value: &Value| match value {
            Value::String(text) => Some(text.split(',').map(|tag| tag.trim().to_owned()).collect()),
            list => list.as_array()?.iter().map(|tag| tag.as_str().map(str::to_owned)).collect(),
        };
        let tags: Vec<String> = self.typed("tags", "a list of texts", read)?.unwrap_or_default();
        Ok(tags.into_iter().filter(|tag| !tag.is_empty()).collect())
    }
}

/// `rabbitmqctl` writes some objects as lists of pairs.
pub fn table(value: &Value) -> Option<Fields> {
    match value {
        Value::Array(pairs) => {
            pairs.iter().map(|it| Some((it[0].as_str()?.to_owned(), it.get(1)?.clone()))).collect()
        }
        other => other.as_object().cloned(),
    }
}
