//! AMQP 1.0 filter expressions, which choose single messages of a stream: property filters, and SQL.

mod lexer;
mod like;
mod operand;
mod parser;
mod sql;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use warren_protocol::amqp10::{Sections, Value};

use self::operand::{Field, Operand};
use self::sql::Expression;
use crate::ids::Millis;

const MAX_FIELDS: usize = 16;
/// Of an SQL expression, or of the names and values in a property filter.
const MAX_BYTES: usize = 4096;

enum Condition {
    /// A null asks only that an application property is there.
    Any,
    Equal(Operand<'static>),
    Prefix(Vec<u8>),
    Suffix(Vec<u8>),
}

/// A message must meet everything that has been added. An error says what is wrong with a filter.
#[derive(Default)]
pub struct Selector {
    conditions: Vec<(Field, Condition)>,
    expression: Option<Expression>,
}

impl Selector {
    pub fn add_properties(&mut self, filter: Value<'_>) -> Result<(), String> {
        self.add_conditions(filter, |name| Field::property(&name.replace('-', "_")))
    }

    pub fn add_application_properties(&mut self, filter: Value<'_>) -> Result<(), String> {
        self.add_conditions(filter, |name| Some(Field::Application(name.to_owned())))
    }

    pub fn add_sql(&mut self, filter: Value<'_>) -> Result<(), String> {
        let text = filter.as_str().filter(|text| text.len() <= MAX_BYTES);
        let text = text.ok_or_else(|| format!("expected a string of at most {MAX_BYTES} bytes"))?;
        match self.expression.replace(parser::parse(lexer::scan(text)?)?) {
            Some(_) => Err("a link may have only one SQL filter".to_owned()),
            None => Ok(()),
        }
    }

    pub fn matches(&self, message: &Sections<'_>, now: Millis) -> bool {
        self.conditions.iter().all(|(field, condition)| condition.is_met(field, message))
            && self.expression.as_ref().is_none_or(|it| it.evaluate(message, now) == Operand::Bool(true))
    }

    fn add_conditions(
        &mut self,
        filter: Value<'_>,
        field: impl Fn(&str) -> Option<Field>,
    ) -> Result<(), String> {
        let size = |value: Value<'_>| value.as_bytes().map_or(0, <[u8]>::len);
        let (count, bytes) = filter
            .entries()
            .fold((0, 0), |(count, bytes), (key, value)| (count + 1, bytes + size(key) + size(value)));
        if !(1..=MAX_FIELDS).contains(&count) || bytes > MAX_BYTES || self.conditions.len() > MAX_FIELDS {
            return Err(format!("expected a map of 1 to {MAX_FIELDS} fields and at most {MAX_BYTES} bytes"));
        }
        for (key, value) in filter.entries() {
            let name = key.as_str().unwrap_or_default();
            let field = field(name).ok_or_else(|| format!("'{name}' is not a property"))?;
            let condition =
                Condition::of(value).ok_or_else(|| format!("'{name}' has a value that cannot match"))?;
            self.conditions.push((field, condition));
        }
        Ok(())
    }
}

impl Condition {
    fn of(value: Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Null => Self::Any,
            Value::String([b'&', b'p', b':', prefix @ ..]) => Self::Prefix(prefix.to_vec()),
            Value::String([b'&', b's', b':', suffix @ ..]) => Self::Suffix(suffix.to_vec()),
            Value::String([b'&', escaped @ ..]) => escaped
                .starts_with(b"&")
                .then(|| Self::Equal(Operand::Bytes(Cow::Owned(escaped.to_vec()))))?,
            other => Self::Equal(Some(Operand::of(other).into_owned()).filter(|it| *it != Operand::Unknown)?),
        })
    }

    fn is_met(&self, field: &Field, message: &Sections<'_>) -> bool {
        let Some(value) = field.read(message) else { return false };
        match self {
            Self::Any => true,
            Self::Equal(wanted) => Operand::of(value).equals(wanted),
            Self::Prefix(prefix) => value.as_bytes().is_some_and(|text| text.starts_with(prefix)),
            Self::Suffix(suffix) => value.as_bytes().is_some_and(|text| text.ends_with(suffix)),
        }
    }
}
