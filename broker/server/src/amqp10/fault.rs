//! Errors as the client sees them, each with what it ends.

use std::fmt::Display;

use warren_core::metadata::MetadataError;
use warren_protocol::amqp10::performative::Error as WireError;
use warren_protocol::amqp10::{Value, encoded};
use warren_protocol::amqp091::ReplyCode;

use crate::front::Error;

pub type Result<T = ()> = std::result::Result<T, Fault>;

pub const DECODE_ERROR: &str = "amqp:decode-error";
pub const DETACH_FORCED: &str = "amqp:link:detach-forced";
pub const FRAMING_ERROR: &str = "amqp:connection:framing-error";
pub const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
pub const ILLEGAL_STATE: &str = "amqp:illegal-state";
pub const INVALID_FIELD: &str = "amqp:invalid-field";
pub const MESSAGE_SIZE_EXCEEDED: &str = "amqp:link:message-size-exceeded";
pub const NOT_ALLOWED: &str = "amqp:not-allowed";
pub const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
pub const PRECONDITION_FAILED: &str = "amqp:precondition-failed";
pub const RESOURCE_DELETED: &str = "amqp:resource-deleted";
pub const RESOURCE_LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
pub const TRANSFER_LIMIT_EXCEEDED: &str = "amqp:link:transfer-limit-exceeded";
pub const UNATTACHED_HANDLE: &str = "amqp:session:unattached-handle";
pub const UNAUTHORIZED_ACCESS: &str = "amqp:unauthorized-access";

/// With this, an error fits the smallest frame.
const DESCRIPTION_BYTES: usize = 384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Link,
    Session,
    Connection,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub scope: Scope,
    pub condition: &'static str,
    pub description: String,
}

impl Fault {
    pub fn link(condition: &'static str, description: impl Display) -> Self {
        let mut description = description.to_string();
        description.truncate(description.floor_char_boundary(DESCRIPTION_BYTES));
        Self { scope: Scope::Link, condition, description }
    }

    pub fn session(condition: &'static str, description: impl Display) -> Self {
        Self::link(condition, description).ending(Scope::Session)
    }

    pub fn connection(condition: &'static str, description: impl Display) -> Self {
        Self::link(condition, description).ending(Scope::Connection)
    }

    pub fn ending(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// An `error` value.
    pub fn encode(&self) -> Vec<u8> {
        encoded(|out| self.with_info(Value::Null).write(out))
    }

    pub fn with_info<'a>(&'a self, info: Value<'a>) -> WireError<'a> {
        WireError {
            condition: Value::symbol(self.condition),
            description: Value::text(&self.description),
            info,
        }
    }
}

/// A field that its performative must have.
pub fn required<T: TryFrom<i128>>(value: Value<'_>, name: &str) -> Result<T> {
    value
        .to()
        .ok_or_else(|| Fault::connection(INVALID_FIELD, format!("'{name}' is missing or is not a number")))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let condition = match error.code {
            ReplyCode::AccessRefused => UNAUTHORIZED_ACCESS,
            ReplyCode::NotFound => "amqp:not-found",
            ReplyCode::ResourceLocked => "amqp:resource-locked",
            ReplyCode::PreconditionFailed => PRECONDITION_FAILED,
            ReplyCode::NotAllowed => NOT_ALLOWED,
            ReplyCode::NotImplemented => NOT_IMPLEMENTED,
            ReplyCode::ResourceError => RESOURCE_LIMIT_EXCEEDED,
            ReplyCode::ConnectionForced => "amqp:connection:forced",
            _ => "amqp:internal-error",
        };
        Self::link(condition, error.detail())
    }
}

impl From<MetadataError> for Fault {
    fn from(error: MetadataError) -> Self {
        Error::from(error).into()
    }
}
