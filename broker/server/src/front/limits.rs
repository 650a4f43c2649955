//! The bounds on what one connection may hold or wait for.

use std::time::Duration;

const MIB: usize = 1024 * 1024;

pub const FRAME_MAX: u32 = 131_072;
pub const FRAME_MIN: u32 = 8192;
/// Before login, so that a stranger cannot make us buffer much.
pub const HANDSHAKE_FRAME_MAX: usize = 8192;
pub const CHANNEL_MAX: u16 = 2047;
pub const HEARTBEAT_SECONDS: u16 = 60;
pub const CONSUMERS_PER_CHANNEL: usize = 65_536;
/// About what a channel takes in memory.
pub const CHANNEL_BYTES: usize = 512;
/// A connection with fewer channels and consumers than this may use the node's reserve of them.
pub const MODEST_CHANNELS: usize = 16;
/// Client libraries send about 20 fields and 500 bytes of text.
pub const USUAL_PROPERTY_BYTES: usize = 4096;
pub const PROPERTY_FIELD_BYTES: usize = 128;
/// In the CC and BCC headers together. Each is routed, and checked against topic permissions.
pub const COPY_KEYS: usize = 4096;
/// A transaction up to this size may use the node's reserve for transactions.
pub const MODEST_TRANSACTION_BYTES: usize = MIB;
/// Ten years, in milliseconds.
pub const EXPIRATION_MAX: u64 = 315_360_000_000;

/// Reading pauses while this much has been sent to queues and not answered.
pub const UNANSWERED_BYTES: usize = 4 * MIB;
/// Reading pauses while this much waits behind busy channels.
pub const HELD_BYTES: usize = 4 * MIB;
/// Frames wait while this much is unwritten, not counting deliveries that a consumer's window bounds.
pub const UNWRITTEN_BYTES: usize = 32 * MIB;
/// Room, beyond one message of the largest size, for unfinished messages and open transactions.
pub const STAGED_BYTES: usize = 64 * MIB;

/// What a blocked connection may still send, so that its other channels and its departure are heard.
pub const BLOCKED_HELD_BYTES: usize = 64 * 1024;
/// Room, beyond one message of the largest size, for direct replies to a slow requester. The oldest go first.
pub const REPLY_BYTES: usize = 64 * MIB;

/// The longest heartbeat interval while reading is paused: only a write shows that an unread peer has left.
pub const PROBE_TIME: Duration = Duration::from_secs(4);
/// How long a client that has heard `connection.close-ok` gets to close its socket first.
pub const LINGER_TIME: Duration = Duration::from_secs(1);
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long a method waits for its queue, and `connection.close` for the frames before it: many elections.
pub const QUEUE_TIME: Duration = Duration::from_secs(30);
/// How long a large message keeps its share of the node's memory, if its sender or its queue stalls.
pub const ADMISSION_TIME: Duration = Duration::from_secs(10);
/// How long each step of closing waits, for queues or for the peer.
pub const CLOSE_TIME: Duration = Duration::from_secs(5);
/// How long a connection that the broker closes waits for the confirms that it still owes.
pub const LAST_CONFIRMS_TIME: Duration = Duration::from_secs(1);
/// How long a shutdown waits for all connections to end.
pub const SHUTDOWN_TIME: Duration = Duration::from_secs(5);
/// Buffers are given back this long after they grow. A busy connection soon grows them again.
pub const SHRINK_TIME: Duration = Duration::from_secs(1);
