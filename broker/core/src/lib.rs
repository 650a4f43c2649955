//! Routing, policies, access, and the metadata and queue state machines.
//!
//! Nothing here does I/O or reads a clock: time arrives as an argument or inside a command.
//!
//! There are two state machines. [`metadata`] holds what the whole cluster shares, and [`access`], [`policy`],
//! [`routing`] and [`roster`] are its parts. [`queue`] is one queue, with [`stream`] for a queue of that kind.
//! Both are stored and replicated through [`codec`], so the layout of their types is part of the file format.

pub mod access;
pub mod backup;
pub mod codec;
pub mod conversion;
pub mod dead_letter;
pub mod ids;
pub mod message;
pub mod metadata;
pub mod policy;
pub mod queue;
pub mod roster;
pub mod routing;
pub mod selector;
pub mod stream;
pub mod table_size;
pub mod trend;
