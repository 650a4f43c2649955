//! An AMQP 0-9-1 client that sends prebuilt frames and checks all that it receives.

mod checker;
mod connection;
mod consumer;
mod plan;
mod publisher;
mod topology;

pub use connection::{Connection, Login};
pub use consumer::{Consumer, Settling};
pub use plan::{PERSISTENT, Plan, TRANSIENT};
pub use publisher::{Leash, Publisher};
pub use topology::{QueueType, unique_name, unique_names};
