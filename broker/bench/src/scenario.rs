//! What a scenario is. `catalog.rs` lists them.

use anyhow::Result;

use crate::bench::Bench;
use crate::cluster::Broker;
use crate::figure::Figure;

pub struct Scenario {
    pub name: &'static str,
    pub nodes: usize,
    pub brokers: &'static [Broker],
    pub setup: Setup,
    pub load: Load,
    pub rows: &'static [Row],
}

pub type Load = fn(&mut Bench<'_>) -> Result<()>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setup {
    /// Leaves the nodes as it found them, so it can follow another such scenario.
    SharedNodes,
    OwnNodes,
    OwnNodesWithTls,
}

/// A row of the table: its title, the figure that it shows, and what Warren must reach.
pub struct Row(pub &'static str, pub Figure, pub Target);

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// Than RabbitMQ with its default settings.
    TimesBetter(f64),
    AtMost(f64),
    AtMostTimesBaseline(f64),
    AtLeastTimesBaseline(f64),
}

impl Scenario {
    /// Runs on Warren and RabbitMQ.
    pub const fn new(name: &'static str, nodes: usize, load: Load, rows: &'static [Row]) -> Self {
        Self {
            name,
            nodes,
            brokers: &[Broker::Warren, Broker::RabbitMq],
            setup: Setup::SharedNodes,
            load,
            rows,
        }
    }

    pub const fn also_tuned(self) -> Self {
        Self { brokers: &[Broker::Warren, Broker::RabbitMq, Broker::TunedRabbitMq], ..self }
    }

    pub const fn warren_only(self) -> Self {
        Self { brokers: &[Broker::Warren], ..self }
    }

    pub const fn own_nodes(self) -> Self {
        Self { setup: Setup::OwnNodes, ..self }
    }

    pub const fn with_tls(self) -> Self {
        Self { setup: Setup::OwnNodesWithTls, ..self }
    }
}
