//! What the AMQP scenarios do.

pub mod backlog;
pub mod connections;
pub mod contention;
pub mod elections;
pub mod failover;
pub mod many_queues;
pub mod routing;
pub mod traffic;
