//! Runs scenarios on each broker in turn, and keeps their results.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use crate::bench::{FULL_STREAM_MEGABYTES, Sizes};
use crate::catalog::{self, SCENARIOS};
use crate::cluster::{Broker, Cluster, Nodes, Programs};
use crate::machine;
use crate::report::{self, MACHINE, Outcome, Results};
use crate::scenario::{Scenario, Setup};

#[derive(clap::Args)]
pub struct Options {
    /// A comma list of those to run, in place of all. `machine` measures the network and the disk
    #[arg(long, value_delimiter = ',', value_parser = known_name)]
    scenario: Vec<String>,
    /// Compare with RabbitMQ's earlier figures, if there are any
    #[arg(long)]
    warren_only: bool,
    /// Replaces each scenario's number of nodes
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=7))]
    nodes: Option<u8>,
    #[command(flatten)]
    sizes: Sizes,
    /// Where results are kept
    #[arg(long, env = "BENCH_RESULTS")]
    results: PathBuf,
    #[command(flatten)]
    programs: Programs,
}

fn known_name(name: &str) -> Result<String> {
    if name != MACHINE {
        catalog::named(name)?;
    }
    Ok(name.to_owned())
}

impl Options {
    fn includes(&self, name: &str) -> bool {
        self.scenario.is_empty() || self.scenario.iter().any(|chosen| chosen == name)
    }

    fn nodes_of(&self, scenario: &Scenario) -> usize {
        self.nodes.map_or(scenario.nodes, usize::from)
    }

    /// A run that changes the load has a directory of its own, so that only like is compared with like.
    fn results_directory(&self) -> PathBuf {
        let Sizes { scale, client_node, megabytes, .. } = self.sizes;
        let changes = [
            self.nodes.map(|nodes| format!("nodes-{nodes}")),
            (scale != 1.0).then(|| format!("scale-{scale}")),
            (client_node != 0).then(|| format!("client-node-{client_node}")),
            (megabytes != FULL_STREAM_MEGABYTES).then(|| format!("megabytes-{megabytes}")),
        ];
        self.results.join(changes.into_iter().flatten().collect::<Vec<_>>().join("_"))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let mut results = Results::load(&options.results_directory())?;
    results.begin_new_run();
    if options.includes(MACHINE) {
        let figures = machine::measure(&options.programs.work, &options.sizes)?;
        results.keep(Outcome { figures, ..Outcome::empty(MACHINE, MACHINE) })?;
    }
    let mut scenarios: Vec<_> = SCENARIOS.iter().filter(|scenario| options.includes(scenario.name)).collect();
    scenarios.sort_by_key(|scenario| (scenario.setup, options.nodes_of(scenario)));
    let can_share = |a: &&Scenario, b: &&Scenario| {
        [a.setup, b.setup] == [Setup::SharedNodes; 2] && options.nodes_of(a) == options.nodes_of(b)
    };
    for group in scenarios.chunk_by(can_share) {
        for broker in [Broker::Warren, Broker::RabbitMq, Broker::TunedRabbitMq] {
            if broker == Broker::Warren || !options.warren_only {
                run_group(options, broker, group, &mut results)?;
            }
        }
    }
    report::publish(&results, |scenario| options.includes(scenario.name))
}

fn run_group(options: &Options, broker: Broker, group: &[&Scenario], results: &mut Results) -> Result<()> {
    let mut running = None;
    for scenario in group.iter().filter(|scenario| scenario.brokers.contains(&broker)) {
        eprintln!("{}, {}", scenario.name, broker.label());
        let began = Instant::now();
        let outcome = match running.take().map_or_else(|| start(options, broker, scenario), Ok) {
            Err(error) => {
                Outcome { error: Some(format!("{error:#}")), ..Outcome::empty(scenario.name, broker.label()) }
            }
            Ok(mut cluster) => {
                let outcome = Outcome::measure(scenario, broker.label(), &mut cluster, &options.sizes);
                match outcome.error {
                    None => running = Some(cluster),
                    Some(_) => eprintln!("The nodes' log ends:\n{}", cluster.nodes()?.end_of_log()),
                }
                outcome
            }
        };
        outcome.lines().for_each(|line| eprintln!("  {line}"));
        eprintln!("  took {} s", began.elapsed().as_secs());
        results.keep(outcome)?;
    }
    Ok(())
}

fn start(options: &Options, broker: Broker, scenario: &Scenario) -> Result<Cluster> {
    let tls = scenario.setup == Setup::OwnNodesWithTls;
    let cluster = Cluster::start(Nodes::new(broker, &options.programs, options.nodes_of(scenario), tls))?;
    // Otherwise they are those of a private namespace.
    if options.warren_only {
        let pids: Vec<_> = cluster.pids().iter().map(u32::to_string).collect();
        eprintln!("Warren's process ids, for a profiler: {}", pids.join(","));
    }
    Ok(cluster)
}
