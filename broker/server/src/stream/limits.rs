//! The bounds on what one connection may hold or wait for.

use std::time::Duration;

pub use crate::front::limits::{HANDSHAKE_FRAME_MAX, HANDSHAKE_TIME, PROBE_TIME, SHRINK_TIME};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

pub const FRAME_MAX: u32 = MIB as u32;
pub const HEARTBEAT_SECONDS: u32 = 60;
/// Of a publisher, a stored offset or a consumer group.
pub const NAME_BYTES: usize = 255;
/// Of one subscription, filter values included.
pub const PROPERTY_BYTES: usize = 128 * KIB;
/// In one Metadata query.
pub const LOCATED_STREAMS: usize = 4096;
pub const TOO_MANY_STREAMS: &str = "a metadata query may name at most 4096 streams";
/// Frames wait while this many queries are unanswered.
pub const QUERIES: usize = 32;

/// Frames wait while this much is meant for streams and not answered.
pub const UNANSWERED_BYTES: usize = 8 * MIB;
/// What a publisher may still send during an alarm, so that its connection's credits are heard.
pub const BLOCKED_BYTES: usize = 256 * KIB;
/// Subscriptions are read for while less than this is unwritten.
pub const READ_AHEAD_BYTES: usize = MIB;
/// Frames wait while this much is unwritten.
pub const UNWRITTEN_BYTES: usize = 8 * MIB;

/// A refused login is told so this late, as in RabbitMQ.
pub const REFUSAL_DELAY: Duration = crate::logins::LONGEST_WAIT;
/// How long a creation or a Metadata query waits for a stream to have a leader.
pub const LEADER_TIME: Duration = Duration::from_secs(5);
/// How long a subscription waits to be let into its group.
pub const JOIN_TIME: Duration = Duration::from_secs(15);
/// A group's member gets nothing once its node has been cut off this long: half the time after which
/// the others replace it.
pub const CUT_OFF_TIME: Duration = Duration::from_secs(30);
/// Between the response to Subscribe and the first chunk. If the JavaScript client reads both at once, it
/// calls the message handler before the application has the consumer that the handler uses.
pub const FIRST_CHUNK_DELAY: Duration = Duration::from_millis(10);
/// How long a client has to answer a consumer update.
pub const UPDATE_TIME: Duration = Duration::from_secs(60);
/// How long a connection that is ending waits for the answers that it still owes.
pub const LAST_ANSWERS_TIME: Duration = Duration::from_secs(1);
/// How long a peer has to read the last bytes and close its socket.
pub const CLOSE_TIME: Duration = Duration::from_secs(3);
