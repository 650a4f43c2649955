//! The bounds that only AMQP 1.0 has. [`crate::front::limits`] has the others.

use std::time::Duration;

/// A session has at most 2 to this power of links.
pub const HANDLE_BITS: u32 = 12;
pub const HANDLE_MAX: u32 = (1 << HANDLE_BITS) - 1;
/// In frames. It is wide because link credit and the socket do the holding back.
pub const SESSION_WINDOW: u32 = 1 << 16;
/// A publisher gets this again when half is used, unless as many of its messages are unconfirmed.
pub const PUBLISH_CREDIT: u32 = 4096;
/// Also how many responses may wait for credit in one session.
pub const REQUEST_CREDIT: u32 = 8;
pub const REQUEST_BYTES: usize = 128 << 10;
/// Of a request's message-id, encoded, which its response repeats.
pub const REQUEST_ID_BYTES: usize = 512;
/// With this many changes under way, a connection's next attach waits.
pub const JOBS: usize = 64;
/// What one disposition's annotations may take, with a copy for each run of neighbouring deliveries.
pub const DISPOSITION_ANNOTATION_BYTES: usize = 1 << 20;
/// Of a message's sections before its body.
pub const HEAD_BYTES: usize = 128 << 10;
/// Of a link's name or address.
pub const NAME_BYTES: usize = 2048;
/// What a held frame takes beside its payload.
pub const HELD_FRAME_BYTES: usize = 64;
pub const SHORTEST_IDLE_TIMEOUT: Duration = Duration::from_millis(100);
