//! The commands that RabbitMQ's tools have too, and those that look into routing and queues.

pub mod access;
pub mod definitions;
pub mod diagnostics;
pub mod links;
pub mod lists;
mod memory;
pub mod parameters;
pub mod policies;
pub mod queues;
mod replay;
pub mod replicas;
pub mod vhosts;

use clap::Args;

#[derive(Args)]
pub struct InVhost {
    #[arg(short = 'p', long, default_value = "/")]
    pub vhost: String,
}
