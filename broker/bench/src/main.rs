//! A load generator for any broker of AMQP 0-9-1, AMQP 1.0 or the stream protocol. It shares its CPUs with the broker,
//! so it uses blocking sockets, prebuilt frames, large writes and no allocation per message.
//! `run`, beside this crate, gives it the brokers and a private network.

mod amqp;
mod amqp10;
mod bench;
mod body;
mod catalog;
mod cluster;
mod figure;
mod load;
mod machine;
mod process;
mod report;
mod scenario;
mod socket;
mod stream;
mod suite;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Parser};

use crate::amqp::Login;
use crate::bench::Sizes;
use crate::cluster::{Addresses, Cluster};
use crate::report::{Outcome, Results};
use crate::scenario::Scenario;

/// A load generator for any broker of AMQP 0-9-1, AMQP 1.0 or the stream protocol
#[derive(Parser)]
enum Command {
    /// Print each scenario's name and number of nodes
    List,
    /// Run a scenario against a running broker, and print the result as JSON
    Measure(Measure),
    /// Start the brokers, run scenarios and report. Use it through broker/bench/run
    Run(suite::Options),
    /// Print the table of the results in a directory, and draw its chart. Fail if Warren misses a target
    Report {
        #[arg(default_value = ".cache/bench-results")]
        results: PathBuf,
    },
}

#[derive(Args)]
struct Measure {
    #[arg(value_parser = catalog::named)]
    scenario: &'static Scenario,
    /// The broker's name in the result
    #[arg(long, default_value = "broker")]
    label: String,
    #[command(flatten)]
    addresses: Addresses,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    sizes: Sizes,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::List => {
            catalog::SCENARIOS.iter().for_each(|scenario| println!("{} {}", scenario.name, scenario.nodes));
            Ok(())
        }
        Command::Measure(Measure { scenario, label, addresses, login, sizes }) => {
            let mut cluster = Cluster::running_at(addresses, login);
            let outcome = Outcome::measure(scenario, &label, &mut cluster, &sizes);
            println!("{}", serde_json::to_string(&outcome)?);
            outcome.error.map_or(Ok(()), |error| bail!(error))
        }
        Command::Run(options) => suite::run(&options),
        Command::Report { results } => report::publish(&Results::load(&results)?, |_| true),
    }
}
