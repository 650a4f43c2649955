//! A seeded simulator of a Warren cluster.
//!
//! It runs the production state machines and storage code on one thread, under clocks, a network
//! and disks that a seed controls. So a run repeats exactly, and any failure replays from its seed.

mod agreement;
mod client;
mod disaster;
mod faults;
mod history;
mod host;
mod label;
mod network;
mod operator;
mod progress;
mod reader;
mod scenario;
mod summary;
mod topology;
mod world;

pub use faults::Fault;
pub use scenario::run;
pub use summary::{Milestone, Summary};

#[cfg(test)]
mod tests;
