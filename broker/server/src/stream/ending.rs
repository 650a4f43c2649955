//! The ways in which an open connection ends.

use std::time::{Duration, Instant};

use warren_protocol::stream::{Body, Code, Correlation, Secret, ServerFrame};

use super::connection::Connection;
use super::handshake::{authenticate, check_vhost_access, delay_of};
use super::limits;
use crate::memory::Input;

pub struct Ending {
    manner: Manner,
    pub deadline: Instant,
}

enum Manner {
    /// It ends as soon as nothing is unanswered, with these last words.
    Orderly(Option<ServerFrame<'static>>),
    /// These last words wait for the deadline.
    Refusal(ServerFrame<'static>),
    /// Nothing can be written, but what the peer sent before it left may hold offsets to store.
    Abandoned,
}

impl Ending {
    pub fn takes_frames(&self) -> bool {
        matches!(self.manner, Manner::Abandoned)
    }
}

impl Connection {
    /// Sends no Close, as RabbitMQ does not: clients take one as final, and would not reconnect.
    pub fn close(&mut self, reason: &str) {
        if self.ending.is_none() {
            tracing::info!(?reason, "closing the connection");
            self.end(Manner::Orderly(None), limits::LAST_ANSWERS_TIME);
        }
    }

    pub fn close_for_peer(&mut self, request: Correlation) {
        let response = ServerFrame::Response(request, Ok(Body::Empty));
        self.end(Manner::Orderly(Some(response)), limits::LAST_ANSWERS_TIME);
    }

    /// For a frame that the connection cannot go on from.
    pub fn fail(&mut self, code: Code, cause: &str) {
        tracing::info!(cause, "closing the connection after a bad frame");
        let reason = match code {
            Code::FrameTooLarge => "frame too large",
            Code::InternalError => Input::REFUSAL,
            Code::PreconditionFailed => limits::TOO_MANY_STREAMS,
            _ => "unknown frame",
        };
        self.end(Manner::Orderly(Some(ServerFrame::Close { code, reason })), limits::LAST_ANSWERS_TIME);
    }

    pub fn on_write_failed(&mut self) {
        self.output = Default::default();
        if self.ending.is_none() {
            self.end(Manner::Abandoned, limits::LAST_ANSWERS_TIME);
        }
    }

    /// For a peer that is gone.
    pub fn hang_up(&mut self, reason: &str) {
        tracing::debug!(reason, "the connection is lost");
        self.output = Default::default();
        self.end(Manner::Abandoned, Duration::ZERO);
    }

    /// A client renews its secret. A wrong one ends the connection.
    pub fn log_in_again(&mut self, request: Correlation, mechanism: &str, response: Secret<'_>) {
        let (metadata, profile) = (self.broker().metadata(), &self.profile);
        let logins = self.broker().registry().logins();
        let outcome = match authenticate(&metadata, logins, mechanism, response, profile.ends) {
            _ if mechanism != profile.mechanism => Err(Code::CannotChangeMechanism),
            Ok((user, _)) if user != profile.login.user => Err(Code::CannotChangeUser),
            other => other.and_then(|_| check_vhost_access(&metadata, &profile.login)),
        };
        match outcome {
            Ok(()) => self.respond(request, Ok(Body::Empty)),
            Err(code) => self.end(Manner::Refusal(ServerFrame::Response(request, Err(code))), delay_of(code)),
        }
    }

    fn end(&mut self, manner: Manner, patience: Duration) {
        self.ending = Some(Ending { manner, deadline: self.now + patience });
        self.end_subscriptions();
    }

    fn end_subscriptions(&mut self) {
        while let Some((&id, _)) = self.subscriptions.by_id.first_key_value() {
            self.end_subscription(id, Code::StreamNotAvailable);
        }
    }

    pub fn has_ended(&self) -> bool {
        let owes_answers =
            self.outbox.awaits_answers() || !self.queries.is_empty() || !self.changes.is_empty();
        self.ending.as_ref().is_some_and(|ending| {
            ending.deadline <= self.now || (matches!(ending.manner, Manner::Orderly(_)) && !owes_answers)
        })
    }

    /// Adds the last words to the output. False if there is nobody to hear them.
    pub fn finish(&mut self) -> bool {
        self.end_subscriptions();
        self.outbox.flush();
        // A deletion must not stop halfway.
        self.changes.detach_all();
        match self.ending.take().map(|ending| ending.manner) {
            Some(Manner::Orderly(Some(frame)) | Manner::Refusal(frame)) => self.output.send(&frame),
            Some(Manner::Orderly(None)) => {}
            Some(Manner::Abandoned) | None => return false,
        }
        true
    }
}
