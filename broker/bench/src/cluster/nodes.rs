//! Each node of either broker is one child process, with fixed ports in a private network.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use super::Addresses;

const AMQP_PORT: usize = 5672;
const AMQPS_PORT: usize = 6672;
const STREAM_PORT: usize = 5552;
const HTTP_PORT: usize = 15672;
const CLUSTER_PORT: usize = 25672;
const LOG_LINES_SHOWN: usize = 15;

/// See "RabbitMQ, tuned" in docs/performance.md.
const FLOW_CONTROL_TUNING: &str = "[{rabbit, [{credit_flow_default_credit, {5000, 2500}}, {quorum_commands_soft_limit, 512}, \
     {max_link_credit, 2000}, {max_incoming_window, 5000}, {max_queue_credit, 2000}]}].";

#[derive(Clone, Copy, PartialEq)]
pub enum Broker {
    Warren,
    RabbitMq,
    TunedRabbitMq,
}

impl Broker {
    pub fn label(self) -> &'static str {
        match self {
            Self::Warren => "Warren",
            Self::RabbitMq => "RabbitMQ",
            Self::TunedRabbitMq => "RabbitMQ-tuned",
        }
    }
}

#[derive(Clone, clap::Args)]
pub struct Programs {
    #[arg(long, env = "WARREN_BIN", hide = true)]
    warren: PathBuf,
    /// broker/tests/rabbitmq
    #[arg(long, env = "BENCH_RABBITMQ", hide = true)]
    rabbitmq: PathBuf,
    /// Has tls.crt and tls.key, and gets the nodes' files
    #[arg(long, env = "BENCH_WORK", hide = true)]
    pub work: PathBuf,
}

pub struct Nodes {
    broker: Broker,
    programs: Programs,
    tls: bool,
    directory: PathBuf,
    processes: Vec<Option<Child>>,
}

impl Nodes {
    /// None runs yet.
    pub fn new(broker: Broker, programs: &Programs, count: usize, tls: bool) -> Self {
        let (directory, processes) = (programs.work.join("nodes"), (0..count).map(|_| None).collect());
        Self { broker, programs: programs.clone(), tls, directory, processes }
    }

    /// As the management API shows it.
    pub fn name(&self, node: usize) -> String {
        if self.broker == Broker::Warren { format!("node{node}") } else { format!("r{node}@localhost") }
    }

    /// Only Warren's is here.
    pub fn data_directory(&self, node: usize) -> PathBuf {
        self.directory.join(self.name(node))
    }

    /// What all the nodes have printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.join("log")).unwrap_or_default()
    }

    pub fn end_of_log(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }

    pub(super) fn addresses(&self) -> Addresses {
        Addresses {
            amqp: self.listeners(AMQP_PORT),
            amqps: self.listeners(AMQPS_PORT),
            certificate: Some(self.programs.work.join("tls.crt")),
            stream: self.listeners(STREAM_PORT),
            http: self.listeners(HTTP_PORT),
            pids: Vec::new(),
        }
    }

    pub(super) fn pids(&self) -> Vec<u32> {
        self.processes.iter().flatten().map(Child::id).collect()
    }

    pub(super) fn launch(&mut self, node: usize) -> Result<()> {
        fs::create_dir_all(&self.directory)?;
        let log = File::options().create(true).append(true).open(self.directory.join("log"))?;
        let mut command = if self.broker == Broker::Warren { self.warren(node) } else { self.rabbitmq(node) };
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.processes[node] = Some(command.spawn().context("cannot start a node")?);
        Ok(())
    }

    pub(super) fn check_alive(&mut self) -> Result<()> {
        for node in 0..self.processes.len() {
            if let Some(status) = self.processes[node].as_mut().map(Child::try_wait).transpose()?.flatten() {
                bail!("node {node} stopped with {status}:\n{}", self.end_of_log());
            }
        }
        Ok(())
    }

    pub(super) fn signal(&self, node: usize, signal: Signal) -> Result<()> {
        let process = self.processes[node].as_ref().context("the node is not running")?;
        Ok(kill_process(Pid::from_child(process), signal)?)
    }

    pub(super) fn kill(&mut self, node: usize) -> Result<()> {
        if let Some(mut process) = self.processes[node].take() {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }

    /// Kills all, and deletes their files.
    pub(super) fn erase(&mut self) -> Result<()> {
        (0..self.processes.len()).try_for_each(|node| self.kill(node))?;
        if self.directory.exists() {
            fs::remove_dir_all(&self.directory)?;
        }
        Ok(())
    }

    fn listeners(&self, first_port: usize) -> Vec<String> {
        (0..self.processes.len()).map(|node| listener(first_port, node)).collect()
    }

    fn warren(&self, node: usize) -> Command {
        let mut command = ending_with_us(&self.programs.warren);
        command
            .arg("serve")
            .env("WARREN_DATA_DIR", self.data_directory(node))
            .env("WARREN_NODE_NAME", self.name(node))
            .env("WARREN_AMQP_LISTEN", listener(AMQP_PORT, node))
            .env("WARREN_STREAM_LISTEN", listener(STREAM_PORT, node))
            .env("WARREN_HTTP_LISTEN", listener(HTTP_PORT, node))
            .env("WARREN_METRICS_LISTEN", "127.0.0.1:0");
        if self.processes.len() > 1 {
            command
                .env("WARREN_CLUSTER_SECRET", "only for a benchmark")
                .env("WARREN_CLUSTER_LISTEN", listener(CLUSTER_PORT, node))
                .env("WARREN_PEERS", self.listeners(CLUSTER_PORT).join(","));
        }
        if self.tls {
            command
                .env("WARREN_TLS_CERTIFICATE", self.programs.work.join("tls.crt"))
                .env("WARREN_TLS_KEY", self.programs.work.join("tls.key"))
                .env("WARREN_AMQP_TLS_LISTEN", listener(AMQPS_PORT, node))
                .env("WARREN_STREAM_TLS_LISTEN", "127.0.0.1:0")
                .env("WARREN_HTTP_TLS_LISTEN", "127.0.0.1:0");
        }
        command
    }

    fn rabbitmq(&self, node: usize) -> Command {
        let mut command = ending_with_us(&self.programs.rabbitmq);
        command.args(["node", &node.to_string(), &self.processes.len().to_string()]);
        command.env("RABBITMQ_STATE", &self.directory);
        if self.broker == Broker::TunedRabbitMq {
            command.env("RABBITMQ_ADVANCED_CONF", FLOW_CONTROL_TUNING);
        }
        if self.tls {
            let (address, work) = (listener(AMQPS_PORT, node), self.programs.work.display());
            let lines = [
                format!("listeners.ssl.1 = {address}"),
                format!("ssl_options.certfile = {work}/tls.crt"),
                format!("ssl_options.keyfile = {work}/tls.key"),
                "ssl_options.verify = verify_none".to_owned(),
            ];
            command.env("RABBITMQ_EXTRA_CONF", lines.join("\n"));
        }
        command
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        if let Err(error) = self.erase() {
            eprintln!("cannot remove the nodes: {error:#}");
        }
    }
}

fn listener(first_port: usize, node: usize) -> String {
    format!("127.0.0.1:{}", first_port + node)
}

/// The kernel kills the program if this thread ends, however that happens.
fn ending_with_us(program: &Path) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program);
    command
}
