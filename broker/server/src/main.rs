//! The `warren` program.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;
use warren::Salvage;
use warren::config::{Config, LogFormat};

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
    Serve(Box<Config>),
    /// Make a damaged data directory start again, with all that can be saved.
    Salvage(Salvage),
}

/// The exit code of a salvage that changed nothing, because the node cannot rejoin its cluster.
const REFUSED: u8 = 3;

fn serve() -> anyhow::Result<()> {
    let (config, findings) = Config::load(std::env::args_os().skip(1).collect())?;
    let filter = EnvFilter::try_new(&config.log).map_err(|error| anyhow::anyhow!("WARREN_LOG: {error}"))?;
    if config.check_config {
        return Ok(std::io::stdout().write_all(findings.describe().as_bytes())?);
    }
    let is_terminal = std::io::stderr().is_terminal();
    // Otherwise a line that finds no room on a full disk is a panic.
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match config.log_format {
        LogFormat::Text => lines.with_ansi(is_terminal).boxed(),
        LogFormat::Json => lines.with_ansi(false).json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).with(warren::LogLimit::start()?).init();
    findings.log();
    warren::serve(config)
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(_) => serve().map(|()| ExitCode::SUCCESS),
        Command::Salvage(salvage) => {
            salvage.run().map(|can_serve| if can_serve { ExitCode::SUCCESS } else { ExitCode::from(REFUSED) })
        }
    };
    result.unwrap_or_else(|error| {
        eprintln!("warren: {error:#}");
        ExitCode::FAILURE
    })
}
