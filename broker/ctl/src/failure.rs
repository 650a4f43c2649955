use std::process::ExitCode;

use warren_api::client;

/// Exit codes, from `sysexits.h` as `rabbitmqctl`'s are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Usage = 64,
    Refused = 65,
    NotFound = 66,
    Unavailable = 69,
    Output = 74,
    TimedOut = 75,
    Unauthorized = 77,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    pub message: String,
}

impl Failure {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// Says what the failure has left behind.
    pub fn adding(self, consequence: &str) -> Self {
        Self { message: format!("{}; {consequence}", self.message), ..self }
    }

    /// Names the missing object, which the broker's 404 does not.
    pub fn naming(object: String) -> impl FnOnce(client::Error) -> Self {
        move |error| match error {
            client::Error::NotFound { .. } => Self::new(Status::NotFound, format!("there is no {object}")),
            other => other.into(),
        }
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        let status = match error {
            client::Error::NotFound { .. } => Status::NotFound,
            client::Error::Conflict { .. } | client::Error::Refused { .. } => Status::Refused,
            client::Error::Unauthorized { .. } => Status::Unauthorized,
            client::Error::Unavailable { .. } => Status::Unavailable,
        };
        Self::new(status, error.to_string())
    }
}
