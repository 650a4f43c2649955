//! AMQP 1.0: the type system, the message format, frames and performatives.
//!
//! Decoding borrows from the input and opens one level at a time, so it neither allocates nor recurses.
//! A caller that walks nested values must bound its own depth, or call [`Value::validate`] first.

mod access;
mod code;
mod composite;
mod frame;
mod message;
pub mod performative;
mod value;
mod writer;

pub use access::MAX_DEPTH;
pub use frame::{
    Frame, FrameError, FrameKind, HEARTBEAT, MIN_FRAME_MAX, PROTOCOL_HEADER, SASL_HEADER, encoded,
};
pub use message::{Body, Header, Properties, Section, Sections};
pub use value::{DecodeError, Described, Descriptor, Items, Value};
pub use writer::Writer;
