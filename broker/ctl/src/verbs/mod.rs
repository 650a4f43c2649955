//! The commands, by subject. Each module has a `Verb` to parse and a `run`.

pub mod access;
pub mod cluster;
pub mod definitions;
pub mod diagnostics;
pub mod links;
pub mod lists;
mod memory;
pub mod parameters;
pub mod policies;
pub mod queues;
mod recover;
mod replay;
pub mod replicas;
pub mod super_streams;
pub mod vhosts;

use clap::Args;

#[derive(Args)]
pub struct InVhost {
    /// The virtual host.
    #[arg(short = 'p', long, default_value = "/")]
    pub vhost: String,
}
