//! Reading a parameter key by key. An error names the key, and never quotes its value.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Map, Value};
use warren_core::metadata::bounds::{MAX_NAME_BYTES, check_table};
use warren_protocol::amqp091::Table;

use super::{AckMode, Pace, Uri};
use crate::json_tables::to_table;

const MAX_URIS: usize = 16;
const DEFAULT_PREFETCH: u16 = 1000;
const DEFAULT_RECONNECT_SECONDS: i64 = 5;
const MAX_RECONNECT_SECONDS: i64 = 86_400;

pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn of(value: Value) -> Result<Self, String> {
        match value {
            Value::Object(fields) => Ok(Self(fields)),
            _ => Err("the value must be an object".to_owned()),
        }
    }

    /// `null` counts as absent.
    pub fn take<T>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let value = self.0.remove(key).filter(|value| !value.is_null());
        value.map(|value| read(value).ok_or_else(|| format!("'{key}' must be {expected}"))).transpose()
    }

    /// Gives an older key its present name.
    pub fn rename(&mut self, old: &str, new: &str) -> Result<(), String> {
        let Some(value) = self.0.remove(old) else { return Ok(()) };
        match self.0.insert(new.to_owned(), value.clone()) {
            Some(other) if other != value => {
                Err(format!("'{old}' and '{new}' are the same setting, and differ"))
            }
            _ => Ok(()),
        }
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        let read = |value: Value| value.as_str().filter(|it| it.len() <= MAX_NAME_BYTES).map(str::to_owned);
        self.take(key, "a string of at most 255 bytes", read)
    }

    /// An empty one counts as absent.
    pub fn name(&mut self, key: &str) -> Result<Option<String>, String> {
        Ok(self.text(key)?.filter(|name| !name.is_empty()))
    }

    pub fn flag(&mut self, key: &str) -> Result<bool, String> {
        Ok(self.take(key, "true or false", |value| value.as_bool())?.unwrap_or(false))
    }

    pub fn number(&mut self, key: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, String> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.take(key, &expected, |value| value.as_i64().filter(|number| range.contains(number)))
    }

    /// The first is the default.
    pub fn choice<T: Copy, const N: usize>(
        &mut self,
        key: &str,
        choices: [(&str, T); N],
    ) -> Result<T, String> {
        let expected = choices.map(|(name, _)| name).join(" or ");
        let chosen =
            self.take(key, &expected, |value| choices.into_iter().find(|(name, _)| value == *name))?;
        Ok(chosen.unwrap_or(choices[0]).1)
    }

    /// RabbitMQ writes an empty object as a list.
    pub fn object(&mut self, key: &str) -> Result<Self, String> {
        let read = |value| match value {
            Value::Object(fields) => Some(fields),
            other => other.as_array().filter(|items| items.is_empty()).map(|_| Map::new()),
        };
        Ok(Self(self.take(key, "an object", read)?.unwrap_or_default()))
    }

    pub fn table(&mut self, key: &str) -> Result<Table, String> {
        let table = to_table(self.object(key)?.0).ok_or_else(|| format!("'{key}' has too large a number"))?;
        check_table(key, &table).map_err(|error| error.detail)?;
        Ok(table)
    }

    pub fn uris(&mut self, key: &str) -> Result<Option<Vec<Uri>>, String> {
        let read = |value| match value {
            Value::String(text) => Some(vec![text]),
            list => serde_json::from_value::<Vec<String>>(list)
                .ok()
                .filter(|it| (1..=MAX_URIS).contains(&it.len())),
        };
        let texts = self.take(key, &format!("a URI, or a list of 1 to {MAX_URIS}"), read)?;
        let parse = |text: &String| Uri::parse(text).map_err(|reason| format!("'{key}': {reason}"));
        texts.map(|texts| texts.iter().map(parse).collect()).transpose()
    }

    pub fn pace(&mut self, prefetch_key: &str) -> Result<Pace, String> {
        let modes = [
            ("on-confirm", AckMode::OnConfirm),
            ("on-publish", AckMode::OnPublish),
            ("no-ack", AckMode::NoAck),
        ];
        let seconds =
            self.number("reconnect-delay", 0..=MAX_RECONNECT_SECONDS)?.unwrap_or(DEFAULT_RECONNECT_SECONDS);
        Ok(Pace {
            ack_mode: self.choice("ack-mode", modes)?,
            prefetch: self
                .number(prefetch_key, 0..=u16::MAX.into())?
                .map_or(DEFAULT_PREFETCH, |it| it as u16),
            reconnect_delay: (seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs())),
        })
    }

    /// Refuses any key that was not read, and asks for something.
    pub fn finish(self, context: &str) -> Result<(), String> {
        let is_blank = |value: &Value| match value {
            Value::Null | Value::Bool(false) => true,
            Value::String(text) => text.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            other => other.as_array().is_some_and(Vec::is_empty),
        };
        match self.0.iter().find(|(_, value)| !is_blank(value)) {
            Some((key, _)) => Err(format!("the key '{key}' is not supported in {context}")),
            None => Ok(()),
        }
    }
}

pub fn missing(key: &str) -> String {
    format!("the key '{key}' is missing")
}
