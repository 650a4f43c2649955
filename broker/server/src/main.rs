//! The `warren` program.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;
use warren::config::Config;

/// A message broker for RabbitMQ's clients.
#[derive(Parser)]
#[command(name = "warren", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node. With no settings it is a cluster of one, on loopback.
    Serve(Config),
}

fn main() -> ExitCode {
    let Command::Serve(config) = Cli::parse().command;
    let run = || {
        let filter =
            EnvFilter::try_new(&config.log).map_err(|error| anyhow::anyhow!("WARREN_LOG: {error}"))?;
        let is_terminal = std::io::stderr().is_terminal();
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_ansi(is_terminal)
            // Otherwise a line that finds no room on a full disk is a panic.
            .log_internal_errors(false)
            .finish()
            .with(warren::LogLimit::start()?)
            .init();
        warren::serve(config)
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("warren: {error:#}");
            ExitCode::FAILURE
        }
    }
}
