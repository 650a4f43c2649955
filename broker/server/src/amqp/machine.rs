//! A connection as its task sees it.

use std::sync::Arc;
use std::time::Instant;

use warren_cluster::client::Event;
use warren_core::metadata::Metadata;
use warren_protocol::amqp091::{HEARTBEAT, MethodId};

use super::connection::{Connection, Phase};
use crate::directory::{Activity, Protocol};
use crate::front::jobs::Answer;
use crate::front::serial::Serial;
use crate::front::session::Session;
use crate::front::{Error, Machine};
use crate::traffic::Octets;

/// Each of these is the connection's own method of that name.
macro_rules! own {
    ($($name:ident($receiver:ty $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)*) => {
        $(fn $name(self: $receiver $(, $argument: $kind)*) $(-> $result)? {
            Connection::$name(self $(, $argument)*)
        })*
    };
}

impl Machine for Connection {
    const PROTOCOL: Protocol = Protocol::Amqp091;
    const HEARTBEAT: &'static [u8] = &HEARTBEAT;

    own! {
        observe(&mut Self, now: Instant, metadata: Arc<Metadata>, in_contact: bool);
        on_input(&mut Self, bytes: &[u8]) -> usize;
        on_written(&mut Self, count: usize);
        on_event(&mut Self, event: Event);
        on_answer(&mut Self, ticket: Serial, answer: Answer);
        on_job_done(&mut Self, ticket: Serial, answer: Answer);
        on_deadline(&mut Self);
        finish_batch(&mut Self);
        shrink(&mut Self);
        wants_input(&Self) -> bool;
        is_blocked_between_messages(&Self) -> bool;
        unfinished_bytes(&Self) -> usize;
        needs_probing(&Self) -> bool;
        activity(&Self, octets: &Octets) -> Activity;
        force_close(&mut Self, error: Error);
        lose(&mut Self, why: &str);
        has_ended(&Self) -> bool;
        last_words(&mut Self) -> bool;
    }

    fn new(session: Session) -> Self {
        Connection::new(session)
    }

    fn session(&self) -> &Session {
        &self.session
    }

    fn session_mut(&mut self) -> &mut Session {
        &mut self.session
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    fn is_blocked(&self) -> bool {
        self.blocked
    }

    fn abort(&mut self, error: &Error) {
        self.fail(error, MethodId::default());
        self.stop_awaiting_peer();
    }
}
