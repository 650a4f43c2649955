//! The AMQP 1.0 front end: a state machine that [`crate::front`] drives.
//!
//! A [`connection`] has [`session`]s, and those have [`link`]s. Frames and queue events only change a link's state
//! and mark it as due. Credit, dispositions and grants to queues go out once, at the end of the batch.

mod address;
mod attach;
mod closing;
mod confirms;
mod connection;
mod consume;
mod fault;
mod filters;
mod handshake;
mod limits;
mod link;
mod machine;
mod management;
mod publish;
mod receive;
mod report;
mod send;
mod session;
mod settle;
mod terminus;
#[cfg(test)]
mod tests;
mod wire;

pub use self::connection::Connection;

/// Whether a client that begins with these bytes wants AMQP 1.0, over whichever security layer.
pub fn is_header(header: &[u8]) -> bool {
    matches!(header, [b'A', b'M', b'Q', b'P', _, 1, 0, 0])
}
