//! Warren's command-line tool.

mod backup;
mod cli;
mod commands;
mod connection;
mod context;
mod convert;
mod failure;
mod output;
mod table;
mod verbs;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command, Formatter};
use crate::context::Context;
use crate::failure::{Failure, Status};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            // Nothing is left to report a failure to.
            let _ = error.print();
            return if error.use_stderr() { Status::Usage.into() } else { ExitCode::SUCCESS };
        }
    };
    match run(&cli).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { status, message }) => {
            eprintln!("warrenctl: {}", table::printable(&message));
            status.into()
        }
    }
}

fn is_alias() -> bool {
    let program = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"rabbitmq"))
}

async fn run(cli: &Cli) -> Result<(), Failure> {
    let context = Context {
        broker: cli.connection.client()?,
        is_alias: is_alias(),
        is_tabbed: is_alias() && cli.formatter == Formatter::Table,
        has_headers: !cli.no_table_headers && !cli.silent,
        is_quiet: cli.quiet || cli.silent,
    };
    let output = commands::run(&context, cli).await?;
    let text = match cli.formatter {
        Formatter::Table | Formatter::PrettyTable => output.text,
        Formatter::Json => format!("{:#}\n", output.json),
    };
    let written = match &cli.command {
        Command::Backup(options) if options.takes_standard_output() => {
            std::io::stderr().write_all(text.as_bytes())
        }
        _ => std::io::stdout().write_all(text.as_bytes()),
    };
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(Status::Output, format!("cannot write the output: {error}")))
        }
        _ => output.failure.map_or(Ok(()), Err),
    }
}
