//! The AMQP 0-9-1 front end: a state machine that [`crate::front`] drives.
//!
//! [`connection`] sorts frames and queue events among the [`channel`]s.

mod blocking;
mod census;
mod channel;
mod closing;
mod confirms;
mod connection;
mod consume;
mod consume_stream;
mod deliver;
mod exchanges;
mod handshake;
mod held;
mod machine;
mod publish;
mod queues;
mod quotas;
mod reply_to;
mod report;
mod revocation;
mod settle;
#[cfg(test)]
mod tests;
mod transaction;
mod wait;

pub use self::connection::Connection;
pub use self::deliver::with_counts;
