//! The broker under test: nodes that this program runs, or nodes that it is only told of.

mod http;
mod nodes;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use nodes::{Broker, Nodes, Programs};
use rustix::process::Signal;

use crate::amqp::{Connection, Login};
use crate::bench::eventually;
use crate::socket::Socket;

pub const START_PATIENCE: Duration = Duration::from_secs(180);

#[derive(clap::Args)]
pub struct Addresses {
    /// Each node's host:port. Queues are declared on the first
    #[arg(long, env = "BROKER_AMQP", value_delimiter = ',', required = true)]
    amqp: Vec<String>,
    /// The same nodes' addresses for AMQP over TLS
    #[arg(long, value_delimiter = ',', requires = "certificate")]
    amqps: Vec<String>,
    /// The PEM file that vouches for them
    #[arg(long)]
    certificate: Option<PathBuf>,
    /// Their addresses for the stream protocol
    #[arg(long, env = "BROKER_STREAM", value_delimiter = ',')]
    stream: Vec<String>,
    /// Their addresses for the management API
    #[arg(long, env = "BROKER_HTTP", value_delimiter = ',')]
    http: Vec<String>,
    /// The broker's processes on this machine, whose CPU time and memory are measured
    #[arg(long, env = "BROKER_PIDS", value_delimiter = ',')]
    pids: Vec<u32>,
}

pub struct Cluster {
    addresses: Addresses,
    pub login: Login,
    own_nodes: Option<Nodes>,
}

impl Cluster {
    pub fn running_at(addresses: Addresses, login: Login) -> Self {
        Self { addresses, login, own_nodes: None }
    }

    pub fn start(nodes: Nodes) -> Result<Self> {
        let mut cluster =
            Self { addresses: nodes.addresses(), login: Login::guest(), own_nodes: Some(nodes) };
        cluster.start_afresh()?;
        Ok(cluster)
    }

    pub fn size(&self) -> usize {
        self.addresses.amqp.len()
    }

    pub fn connect(&self, node: usize) -> Result<Connection> {
        self.connect_as(node, &self.login)
    }

    pub fn connect_as(&self, node: usize, login: &Login) -> Result<Connection> {
        Connection::open(self.amqp_address(node)?, login)
    }

    pub fn amqp_address(&self, node: usize) -> Result<&str> {
        address(&self.addresses.amqp, node, "--amqp")
    }

    pub fn connect_tls(&self, node: usize) -> Result<Connection> {
        let trusted = self.addresses.certificate.as_ref().context("this scenario needs --certificate")?;
        let socket = Socket::connect_tls(address(&self.addresses.amqps, node, "--amqps")?, trusted)?;
        Connection::over(socket, &self.login)
    }

    pub fn stream_address(&self, node: usize) -> Result<&str> {
        address(&self.addresses.stream, node, "--stream")
    }

    pub fn pids(&self) -> Vec<u32> {
        self.own_nodes.as_ref().map_or_else(|| self.addresses.pids.clone(), Nodes::pids)
    }

    pub fn required_pids(&self) -> Result<Vec<u32>> {
        Some(self.pids()).filter(|pids| !pids.is_empty()).context("this scenario needs --pids")
    }

    pub fn nodes(&self) -> Result<&Nodes> {
        self.own_nodes.as_ref().context(NOT_OURS)
    }

    /// Replaces every node with an empty one. Returns the time from their launch to an open AMQP connection.
    pub fn start_afresh(&mut self) -> Result<Duration> {
        self.nodes_mut()?.erase()?;
        let launched = Instant::now();
        (0..self.size()).try_for_each(|node| self.nodes_mut()?.launch(node))?;
        self.await_node(0)?;
        let time = launched.elapsed();
        self.await_all().map(|()| time)
    }

    /// Returns once the process has ended.
    pub fn kill(&mut self, node: usize) -> Result<()> {
        self.nodes_mut()?.kill(node)
    }

    pub fn signal(&self, node: usize, signal: Signal) -> Result<()> {
        self.nodes()?.signal(node, signal)
    }

    /// Starts a killed node on its files, and returns once it takes an AMQP connection.
    pub fn restart(&mut self, node: usize) -> Result<()> {
        self.nodes_mut()?.launch(node)?;
        self.await_node(node)
    }

    /// Waits until each node serves clients and sees all the others.
    pub fn await_all(&mut self) -> Result<()> {
        for node in 0..self.size() {
            self.await_node(node)?;
            eventually(START_PATIENCE, || {
                let listed = self.get(node, "nodes")?;
                let running = listed.as_array().into_iter().flatten().filter(|node| node["running"] == true);
                ensure!(running.count() == self.size(), "node {node} does not see all the others");
                Ok(())
            })?;
        }
        Ok(())
    }

    fn await_node(&mut self, node: usize) -> Result<()> {
        // The inner error is one that waiting does not mend.
        eventually(START_PATIENCE, || match self.nodes_mut().and_then(Nodes::check_alive) {
            Ok(()) => self.connect(node).map(Connection::close),
            stopped => Ok(stopped),
        })?
    }

    fn nodes_mut(&mut self) -> Result<&mut Nodes> {
        self.own_nodes.as_mut().context(NOT_OURS)
    }
}

const NOT_OURS: &str = "this scenario controls the nodes, so only broker/bench/run can run it";

fn address<'a>(list: &'a [String], node: usize, flag: &str) -> Result<&'a str> {
    list.get(node).map(String::as_str).with_context(|| format!("{flag} has no address for node {node}"))
}
