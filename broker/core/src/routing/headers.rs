//! Matching a message's headers against a binding's arguments.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use warren_protocol::amqp091::{RawField, RawTable, Table, Value};

use crate::metadata::values::{same_value, show};

const MODE: &str = "x-match";
/// Longer headers are indexed, or each argument of each binding would cost a search through them.
const SEARCHED_BYTES: usize = 512;
const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

pub fn check_arguments(arguments: &Table) -> Result<(), String> {
    match arguments.get(MODE) {
        None => Ok(()),
        Some(mode) if mode.as_str().is_some_and(|mode| MODES.contains(&mode)) => Ok(()),
        Some(mode @ Value::String(_)) => Err(format!(
            "Invalid x-match field value <<\"{}\">>; expected all, any, all-with-x, or any-with-x",
            show(mode)
        )),
        Some(mode) => Err(format!(
            "Invalid x-match field type {} (value {}); expected longstr",
            mode.type_name(),
            show(mode)
        )),
    }
}

/// One message's headers.
pub enum Headers<'a> {
    Short(RawTable<'a>),
    /// Each field is decoded at most once.
    Indexed(BTreeMap<&'a [u8], (RawField<'a>, OnceCell<Option<Value>>)>),
}

impl<'a> Headers<'a> {
    pub fn new(table: RawTable<'a>) -> Self {
        if table.0.len() <= SEARCHED_BYTES {
            return Self::Short(table);
        }
        let mut fields = BTreeMap::new();
        for (key, field) in table.iter() {
            fields.entry(key).or_insert((field, OnceCell::new()));
        }
        Self::Indexed(fields)
    }

    pub fn matches(&self, arguments: &Table) -> bool {
        let mut results = self.comparisons(arguments).map(|(_, is_met)| is_met);
        if mode_of(arguments).starts_with(b"any") { results.any(|met| met) } else { results.all(|met| met) }
    }

    /// Each argument that counts, and whether the headers meet it.
    pub fn comparisons<'t>(&self, arguments: &'t Table) -> impl Iterator<Item = (&'t [u8], bool)> {
        let with_x = mode_of(arguments).ends_with(b"-with-x");
        arguments
            .iter()
            .filter(move |&(key, _)| key != MODE.as_bytes() && (with_x || !key.starts_with(b"x-")))
            .map(|(key, wanted)| (key, self.has(key, wanted)))
    }

    fn has(&self, key: &[u8], wanted: &Value) -> bool {
        match self {
            Self::Short(table) => {
                table.get(key).is_some_and(|field| satisfies(field, &OnceCell::new(), wanted))
            }
            Self::Indexed(fields) => {
                fields.get(key).is_some_and(|(field, value)| satisfies(*field, value, wanted))
            }
        }
    }
}

fn mode_of(arguments: &Table) -> &[u8] {
    arguments.get(MODE).and_then(Value::as_bytes).unwrap_or_default()
}

fn satisfies(field: RawField<'_>, decoded: &OnceCell<Option<Value>>, wanted: &Value) -> bool {
    match (wanted, field.as_bytes()) {
        (Value::Void, _) => true,
        (Value::String(wanted) | Value::Bytes(wanted), Some(text)) => wanted == text,
        (_, Some(_)) => false,
        (_, None) => {
            decoded.get_or_init(|| field.to_value().ok()).as_ref().is_some_and(|it| same_value(it, wanted))
        }
    }
}
