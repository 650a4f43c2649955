//! How far a request has come, and how it fails.

use warren_core::ids::QueueId;
use warren_core::metadata::{Command, MetadataError, Outcome};
use warren_core::queue::Op;
use warren_protocol::amqp10::{Value, encoded};
use warren_protocol::amqp091::ReplyCode;

use super::queues;
use crate::amqp10::fault::{Fault, Scope};
use crate::front::Error;
use crate::front::context::Context;
use crate::front::context::Job;
use crate::front::jobs::Answer;

pub type Progress = Result<Step, Failure>;

pub enum Step {
    /// A status, and an encoded value.
    Respond(u16, Vec<u8>),
    Ask(QueueId, Op, Then),
    Start(Job, Then),
}

impl Step {
    pub fn no_content() -> Self {
        Self::Respond(204, encoded(|out| out.value(Value::Null)))
    }
}

pub enum Then {
    NoContent,
    Queue(queues::Then),
}

pub enum Failure {
    Status(u16, String),
    /// As in RabbitMQ, a missing permission ends the session.
    Unauthorized(Fault),
}

impl Failure {
    pub fn bad_request(why: impl Into<String>) -> Self {
        Self::Status(400, why.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let detail = error.detail();
        let status = match error.code {
            ReplyCode::AccessRefused => 403,
            ReplyCode::NotFound => 404,
            ReplyCode::PreconditionFailed if detail.starts_with("cannot declare queue") => 403,
            ReplyCode::PreconditionFailed if detail.starts_with("unknown exchange type") => 400,
            ReplyCode::PreconditionFailed => 409,
            ReplyCode::InternalError => 503,
            _ => 400,
        };
        Self::Status(status, detail.to_owned())
    }
}

impl From<MetadataError> for Failure {
    fn from(error: MetadataError) -> Self {
        Error::from(error).into()
    }
}

pub fn permitted(check: Result<(), impl Into<Fault>>) -> Result<(), Failure> {
    check.map_err(|error| Failure::Unauthorized(error.into().ending(Scope::Session)))
}

/// The outcome of a change, if it would change nothing.
pub fn preview(command: &Command, context: &Context) -> Result<Option<Outcome>, Failure> {
    permitted(context.metadata.authorize(&context.login.user, command))?;
    Ok(context.preview(command)?)
}

pub fn outcome(answer: Answer) -> Result<Outcome, Failure> {
    match answer {
        Answer::Change(result) => Ok(result.map_err(Error::from)?),
        _ => Err(Error::no_majority().into()),
    }
}
