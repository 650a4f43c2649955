//! Why a change or an access is refused, in RabbitMQ's words where it has some.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::roster::RosterError;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    AccessRefused,
    NotFound,
    /// The queue is exclusive to another connection.
    Locked,
    /// Bad input, a redeclaration that differs, or a limit.
    Invalid,
    InUse,
    NotEmpty,
    /// The object belongs to this other owner.
    Owned(String),
    /// A name that a new super stream needs is taken.
    Exists,
    Protected,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct MetadataError {
    pub kind: ErrorKind,
    pub detail: String,
}

impl MetadataError {
    pub fn new(kind: ErrorKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, detail)
    }

    pub fn no_vhost(name: &str) -> Self {
        Self::new(ErrorKind::NotFound, format!("no vhost '{name}'"))
    }

    pub fn no_user(name: &str) -> Self {
        Self::new(ErrorKind::NotFound, format!("no user '{name}'"))
    }

    pub(super) fn default_exchange() -> Self {
        Self::new(ErrorKind::AccessRefused, "operation not permitted on the default exchange")
    }
}

impl From<RosterError> for MetadataError {
    fn from(error: RosterError) -> Self {
        let kind =
            if matches!(error, RosterError::Unknown(_)) { ErrorKind::NotFound } else { ErrorKind::Invalid };
        Self::new(kind, error.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKind {
    Queue,
    Exchange,
}

impl fmt::Display for ResourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queue => "queue",
            Self::Exchange => "exchange",
        })
    }
}

/// A queue or an exchange, by name. Displays as `queue 'q' in vhost 'v'`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource<'a> {
    pub kind: ResourceKind,
    pub vhost: &'a str,
    pub name: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: ResourceKind::Queue, vhost, name }
    }

    pub fn exchange(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: ResourceKind::Exchange, vhost, name }
    }

    pub fn not_found(self) -> MetadataError {
        MetadataError::new(ErrorKind::NotFound, format!("no {self}"))
    }

    pub(super) fn exists(self) -> MetadataError {
        MetadataError::new(ErrorKind::Exists, format!("{self} already exists"))
    }

    pub fn is_reserved(self) -> bool {
        self.name.starts_with("amq.")
    }

    pub(super) fn check_unreserved(self) -> Result<(), MetadataError> {
        if self.is_reserved() {
            let detail = format!("{} name '{}' contains reserved prefix 'amq.*'", self.kind, self.name);
            return Err(MetadataError::new(ErrorKind::AccessRefused, detail));
        }
        Ok(())
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}
