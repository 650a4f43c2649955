//! What a filter can name in a message, and the values that it computes with.

use std::borrow::Cow;
use std::cmp::Ordering;

use warren_protocol::amqp10::{Properties, Sections, Value};

const DEFAULT_PRIORITY: Value<'static> = Value::Ubyte(4);

type Getter = for<'a> fn(&Properties<'a>) -> Value<'a>;

#[derive(Clone)]
pub enum Field {
    Priority,
    Property(Getter),
    Application(String),
}

impl Field {
    pub fn property(name: &str) -> Option<Self> {
        let getter: Getter = match name {
            "message_id" => |it| it.message_id,
            "user_id" => |it| it.user_id,
            "to" => |it| it.to,
            "subject" => |it| it.subject,
            "reply_to" => |it| it.reply_to,
            "correlation_id" => |it| it.correlation_id,
            "content_type" => |it| it.content_type,
            "content_encoding" => |it| it.content_encoding,
            "absolute_expiry_time" => |it| it.absolute_expiry_time,
            "creation_time" => |it| it.creation_time,
            "group_id" => |it| it.group_id,
            "group_sequence" => |it| it.group_sequence,
            "reply_to_group_id" => |it| it.reply_to_group_id,
            _ => return None,
        };
        Some(Self::Property(getter))
    }

    /// `None` for an application property that is not there.
    pub fn read<'a>(&self, message: &Sections<'a>) -> Option<Value<'a>> {
        match self {
            Self::Priority if message.header.priority.is_null() => Some(DEFAULT_PRIORITY),
            Self::Priority => Some(message.header.priority),
            Self::Property(getter) => Some(getter(&message.properties)),
            Self::Application(name) => message.application_properties.get(name),
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum Operand<'a> {
    Unknown,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Bytes(Cow<'a, [u8]>),
}

impl<'a> Operand<'a> {
    pub fn of(value: Value<'a>) -> Self {
        match value {
            Value::Bool(value) => Self::Bool(value),
            Value::Float(number) => Self::Float(number.into()),
            Value::Double(number) => Self::Float(number),
            Value::Timestamp(millis) => Self::Integer(millis.into()),
            Value::Char(point) => Self::Integer(point.into()),
            Value::Uuid(bytes) => Self::Bytes(bytes.to_vec().into()),
            Value::Binary(bytes) | Value::String(bytes) | Value::Symbol(bytes) => Self::Bytes(bytes.into()),
            other => other.as_integer().map_or(Self::Unknown, Self::Integer),
        }
    }

    pub fn into_owned(self) -> Operand<'static> {
        match self {
            Self::Unknown => Operand::Unknown,
            Self::Bool(value) => Operand::Bool(value),
            Self::Integer(number) => Operand::Integer(number),
            Self::Float(number) => Operand::Float(number),
            Self::Bytes(bytes) => Operand::Bytes(bytes.into_owned().into()),
        }
    }

    pub fn borrowed(&self) -> Operand<'_> {
        if let Self::Bytes(bytes) = self { Operand::Bytes(Cow::Borrowed(bytes)) } else { self.clone() }
    }

    pub fn truth(&self) -> Option<bool> {
        if let Self::Bool(value) = *self { Some(value) } else { None }
    }

    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// Numbers have an order among themselves, and so have bytes.
    pub fn order(&self, other: &Operand<'_>) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Operand::Integer(right)) => Some(left.cmp(right)),
            (Self::Bytes(left), Operand::Bytes(right)) => Some(left[..].cmp(right)),
            _ => self.as_float()?.partial_cmp(&other.as_float()?),
        }
    }

    pub fn equals(&self, other: &Operand<'_>) -> bool {
        self.order(other) == Some(Ordering::Equal)
            || (self.truth().is_some() && self.truth() == other.truth())
    }
}
