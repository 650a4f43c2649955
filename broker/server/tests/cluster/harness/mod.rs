mod client;
mod cluster;
mod load;
mod node;
mod stream;
mod volume;
mod wait;

pub use client::{Client, Kind, number_of, numbers_of};
pub use cluster::Cluster;
pub use load::{Ledger, Publisher, Subscriber, assert_same};
pub use node::{Listeners, Node};
pub use stream::{StreamClient, StreamReader, StreamWriter, assert_log};
pub use wait::{eventually, soon, stays};
