//! What a connection's task needs of a protocol: bytes, queue events and the time go in; bytes, requests and
//! jobs come out, through the [`Session`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use warren_cluster::client::Event;
use warren_core::metadata::Metadata;

use super::error::Error;
use super::jobs::Answer;
use super::serial::Serial;
use super::session::Session;
use super::{heartbeat, limits};
use crate::directory::{Activity, Ends, Profile, Protocol};
use crate::system;
use crate::traffic::Octets;

pub trait Machine: Send {
    const PROTOCOL: Protocol;
    const HEARTBEAT: &'static [u8];

    fn new(session: Session) -> Self;
    fn session(&self) -> &Session;
    fn session_mut(&mut self) -> &mut Session;

    /// Starts a batch.
    fn observe(&mut self, now: Instant, metadata: Arc<Metadata>, in_contact: bool);
    /// Handles whole frames, and says how many bytes those were.
    fn on_input(&mut self, bytes: &[u8]) -> usize;
    fn on_written(&mut self, count: usize);
    fn on_event(&mut self, event: Event);
    fn on_answer(&mut self, ticket: Serial, answer: Answer);
    fn on_job_done(&mut self, ticket: Serial, answer: Answer);
    /// Acts on the deadlines that have passed, and sets [`Session::wake_at`] to the next.
    fn on_deadline(&mut self);
    fn finish_batch(&mut self);
    /// Gives back memory that only a busy connection needs.
    fn shrink(&mut self);

    fn is_open(&self) -> bool;
    /// False is back-pressure, or a connection that has no more use for input.
    fn wants_input(&self) -> bool;
    /// An alarm or a quota holds its publishers.
    fn is_blocked(&self) -> bool;
    /// Whether it is blocked, and reading on would finish no large message.
    fn is_blocked_between_messages(&self) -> bool;
    /// Input that has been read, and has not gone to a queue.
    fn unfinished_bytes(&self) -> usize;
    /// Whether the peer may leave unnoticed unless something is written to it.
    fn needs_probing(&self) -> bool;
    fn activity(&self, octets: &Octets) -> Activity;

    /// The broker ends a connection that has done nothing wrong.
    fn force_close(&mut self, error: Error);
    /// Closes it, and waits for no answer.
    fn abort(&mut self, error: &Error);
    /// The socket ended, or the peer is given up on.
    fn lose(&mut self, why: &str);
    /// Whether nothing is left but to delete exclusive queues and to write the last words.
    fn has_ended(&self) -> bool;
    /// Says whether there were any.
    fn last_words(&mut self) -> bool;

    /// Whether input that it has stopped in should be offered again.
    fn may_resume(&self) -> bool {
        false
    }

    /// How much a blocked connection may hold before reading stops.
    fn blocked_allowance(&self) -> usize {
        limits::BLOCKED_HELD_BYTES
    }

    /// For how many halves of this interval between heartbeats the peer may be silent.
    fn silent_ticks(&self, _interval: Duration) -> u32 {
        heartbeat::SILENT_TICKS
    }

    /// Call it once, when the connection has opened.
    fn take_profile(&mut self, ends: Ends) -> Profile {
        let session = self.session_mut();
        Profile {
            protocol: Self::PROTOCOL,
            ends,
            login: session.login.clone(),
            mechanism: std::mem::take(&mut session.peer.mechanism),
            client_properties: std::mem::take(&mut session.peer.properties),
            frame_max: session.frame_max,
            channel_max: session.channel_max,
            heartbeat: session.heartbeat,
            connected_at: system::now(),
        }
    }
}
