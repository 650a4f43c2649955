//! Errors as the client sees them. The code decides whether the channel or the connection closes.

use std::fmt::Display;

use warren_core::metadata::{ErrorKind, MetadataError, QueueRecord};
use warren_core::policy::kind_name;
use warren_core::queue::{QueueKind, Refusal, Reply};
use warren_protocol::amqp091::{DecodeError, Method, ReplyCode};

use crate::broker::ChangeError;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub code: ReplyCode,
    /// `NAME - detail`, cut to fit a short string.
    pub text: String,
}

impl Error {
    pub fn new(code: ReplyCode, detail: impl Display) -> Self {
        let mut text = format!("{} - {detail}", code.name());
        if text.len() > 255 {
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        Self { code, text }
    }

    /// The text without the code's name.
    pub fn detail(&self) -> &str {
        self.text.split_once(" - ").map_or(&self.text, |(_, detail)| detail)
    }

    pub fn precondition(detail: impl Display) -> Self {
        Self::new(ReplyCode::PreconditionFailed, detail)
    }

    /// The cluster did not answer. The connection closes, so that the client tries again, perhaps elsewhere.
    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(ReplyCode::InternalError, detail)
    }

    pub fn no_majority() -> Self {
        Self::unavailable("this node cannot reach a majority of the cluster")
    }

    pub fn argument_of_another_type(key: &str, queue: &QueueRecord) -> Self {
        let kind = kind_name(queue.kind);
        Self::precondition(format!(
            "invalid arg '{key}' for {} of queue type rabbit_{kind}_queue",
            queue.resource()
        ))
    }

    pub fn unexpected_method(method: &Method<'_>, channel: u16) -> Self {
        Self::new(
            ReplyCode::CommandInvalid,
            format!("unexpected method '{}' on channel {channel}", method.name()),
        )
    }

    /// For a reply that is not the one that the method hoped for.
    pub fn from_queue(queue: &QueueRecord, reply: &Reply) -> Self {
        let resource = queue.resource();
        let Reply::Refused(refusal) = reply else {
            return Self::new(ReplyCode::InternalError, format!("unexpected answer from {resource}"));
        };
        match refusal {
            Refusal::Gone => resource.not_found().into(),
            Refusal::Unavailable if queue.kind == QueueKind::Classic => {
                Self::new(ReplyCode::NotFound, format!("home node of {resource} is down or inaccessible"))
            }
            Refusal::Unavailable => {
                Self::unavailable(format!("{resource} has no leader that this node can reach"))
            }
            Refusal::ExclusiveUse => {
                Self::new(ReplyCode::AccessRefused, format!("{resource} in exclusive use"))
            }
            Refusal::SingleActive => Self::new(
                ReplyCode::ResourceLocked,
                format!(
                    "cannot obtain access to locked {resource}. \
                     basic.get operations are not supported by quorum queues with single active consumer"
                ),
            ),
            Refusal::NotEmpty => Self::precondition(format!("{resource} not empty")),
            Refusal::InUse => Self::precondition(format!("{resource} in use")),
            Refusal::WrongKind | Refusal::OtherPartition | Refusal::Superseded => {
                Self::new(ReplyCode::NotImplemented, format!("{resource} does not support this operation"))
            }
            Refusal::TooMany => Self::precondition(format!("{resource} has reached its limit of consumers")),
        }
    }
}

impl From<MetadataError> for Error {
    fn from(error: MetadataError) -> Self {
        let code = match error.kind {
            ErrorKind::AccessRefused => ReplyCode::AccessRefused,
            ErrorKind::NotFound => ReplyCode::NotFound,
            ErrorKind::Locked => ReplyCode::ResourceLocked,
            ErrorKind::Invalid
            | ErrorKind::Exists
            | ErrorKind::InUse
            | ErrorKind::Protected
            | ErrorKind::NotEmpty
            | ErrorKind::Owned(_) => ReplyCode::PreconditionFailed,
        };
        Self::new(code, error.detail)
    }
}

impl From<ChangeError> for Error {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(refusal) => refusal.into(),
            ChangeError::Unavailable => Self::no_majority(),
        }
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        let code = match error {
            DecodeError::UnknownMethod { .. } => ReplyCode::NotImplemented,
            DecodeError::NotContentClass(_) => ReplyCode::UnexpectedFrame,
            _ => ReplyCode::FrameError,
        };
        Self::new(code, error)
    }
}
