//! The settings of `warren serve`.

mod files;
mod first_boot;
mod layers;
pub(crate) mod volume;

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use warren_core::metadata::{Command, Metadata};
use warren_core::policy::parse_kind;
use warren_core::queue::QueueKind;

pub(crate) use self::files::files_in;
use self::first_boot::FirstBoot;
pub use self::layers::Findings;
use crate::front::{Anonymous, Tuning};
use crate::{system, tls};

pub(crate) const DEFAULT_AMQP: &str = "127.0.0.1:5672";
pub(crate) const DEFAULT_STREAM: &str = "127.0.0.1:5552";
pub(crate) const DEFAULT_HTTP: &str = "127.0.0.1:15672";
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Founding {
    /// Found a cluster with the listed peers, or alone if there are none; or join the peers' cluster.
    Auto,
    /// Stay empty until told over HTTP to found or to join, as the operator does.
    External,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line.
    Json,
}

#[derive(Args)]
pub struct Config {
    /// Where the node keeps everything.
    #[arg(long, env = "WARREN_DATA_DIR", default_value = "warren-data", value_name = "DIR")]
    pub data_dir: PathBuf,

    /// Without a data directory, use a volume that is mounted at `warren` or `rabbitmq` below this, as the image does.
    #[arg(long, env = "WARREN_VOLUME_ROOT", value_name = "DIR")]
    pub volume_root: Option<PathBuf>,

    /// Start empty even though the volume holds RabbitMQ's data, which stays as it is.
    #[arg(long, env = "WARREN_BESIDE_RABBITMQ_DATA")]
    pub beside_rabbitmq_data: bool,

    /// A rabbitmq.conf, or a directory of *.conf [default: /etc/rabbitmq/rabbitmq.conf and conf.d, if they exist]
    #[arg(long, env = "WARREN_CONFIG_FILE", value_delimiter = ',', value_name = "PATH,...")]
    pub config_file: Vec<PathBuf>,

    /// Print the settings that those files give and the keys that have no effect, and start nothing.
    #[arg(long)]
    pub check_config: bool,

    /// The host of each listener that is given none.
    #[arg(long, env = "WARREN_LISTEN_HOST", default_value = "127.0.0.1", value_parser = host, value_name = "HOST")]
    pub listen_host: String,

    /// The node's name in its cluster. An empty node replaces an unreachable member of the same name
    /// [default: warren@ and the host's name]
    #[arg(long, env = "WARREN_NODE_NAME", default_value_t = format!("warren@{}", system::host_name()), value_name = "NAME")]
    #[arg(hide_default_value = true)]
    pub node_name: String,

    /// For AMQP clients. The default also listens on `[::1]`.
    #[arg(long, env = "WARREN_AMQP_LISTEN", default_value = DEFAULT_AMQP, value_parser = address, value_name = "HOST:PORT")]
    pub amqp_listen: String,

    /// For the management API. The default also listens on `[::1]`.
    #[arg(long, env = "WARREN_HTTP_LISTEN", default_value = DEFAULT_HTTP, value_parser = address, value_name = "HOST:PORT")]
    pub http_listen: String,

    /// For stream clients. The default also listens on `[::1]`.
    #[arg(long, env = "WARREN_STREAM_LISTEN", default_value = DEFAULT_STREAM, value_parser = address, value_name = "HOST:PORT")]
    pub stream_listen: String,

    /// The host that stream clients are told to dial for this node [default: the stream listener's; if that is a
    /// wildcard, the cluster address's, or for a lone node the address that the client dialled]
    #[arg(long, env = "WARREN_STREAM_ADVERTISED_HOST", value_parser = host, value_name = "HOST")]
    pub stream_advertised_host: Option<String>,

    /// The port that stream clients are told to dial for this node [default: the stream listener's]
    #[arg(long, env = "WARREN_STREAM_ADVERTISED_PORT", value_name = "PORT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub stream_advertised_port: Option<u16>,

    /// For Prometheus.
    #[arg(long, env = "WARREN_METRICS_LISTEN", default_value = "127.0.0.1:15692", value_parser = address, value_name = "HOST:PORT")]
    pub metrics_listen: String,

    /// For other nodes. It opens only if there is a cluster secret.
    #[arg(long, env = "WARREN_CLUSTER_LISTEN", default_value = "127.0.0.1:25672", value_parser = address, value_name = "HOST:PORT")]
    pub cluster_listen: String,

    /// The address that other nodes dial [default: the cluster listener, or this host's name if that is a wildcard]
    #[arg(long, env = "WARREN_CLUSTER_ADVERTISE", value_parser = address, value_name = "HOST:PORT")]
    pub cluster_advertise: Option<String>,

    /// The cluster address of every founding node, this one's included; or, to join, of some members.
    #[arg(long, env = "WARREN_PEERS", value_delimiter = ',', value_name = "HOST:PORT,...")]
    pub peers: Vec<String>,

    /// What nodes prove to each other. Without it no peer is accepted.
    #[arg(long, env = "WARREN_CLUSTER_SECRET", hide_env_values = true, value_name = "SECRET")]
    pub cluster_secret: Option<String>,

    /// How an empty node comes to belong to a cluster.
    #[arg(long, env = "WARREN_FOUNDING", value_enum, default_value_t = Founding::Auto)]
    pub founding: Founding,

    /// The users who may log in from loopback only, or `none` [default: a guest that no variable asked for]
    #[arg(long, env = "WARREN_LOOPBACK_USERS", value_name = "NAME,...")]
    pub loopback_users: Option<String>,

    /// What clients and metrics are told that the cluster is called [default: warren- and its id]
    #[arg(long, env = "WARREN_CLUSTER_NAME", value_name = "NAME")]
    pub cluster_name: Option<String>,

    /// The default queue type of a vhost that is made without one.
    #[arg(long, env = "WARREN_DEFAULT_QUEUE_TYPE", default_value = "classic", value_parser = parse_kind, value_name = "TYPE")]
    pub default_queue_type: QueueKind,

    /// How long a quorum queue's consumer may hold a message, where nothing else says [default: 30 minutes]
    #[arg(long, env = "WARREN_CONSUMER_TIMEOUT_MILLIS", value_name = "MILLIS")]
    #[arg(value_parser = clap::value_parser!(i64).range(1..))]
    pub consumer_timeout_millis: Option<i64>,

    /// The largest message body.
    #[arg(long, env = "WARREN_MAX_MESSAGE_BYTES", default_value_t = 16 << 20, value_name = "BYTES")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=512 << 20))]
    pub max_message_bytes: usize,

    /// The most AMQP and stream connections; one with TLS counts twice [default: one for each 24 KiB of
    /// memory, as far as the limit on open files allows]
    #[arg(long, env = "WARREN_MAX_CONNECTIONS", value_name = "COUNT")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    pub max_connections: Option<usize>,

    /// The most memory, as estimated, for queues, exchanges, bindings and policies [default: a third of the memory]
    #[arg(long, env = "WARREN_MAX_TOPOLOGY_BYTES", value_name = "BYTES")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1 << 20..))]
    pub max_topology_bytes: Option<usize>,

    /// Block publishers while the node uses more memory than this [default: 60% of its cgroup's or machine's]
    #[arg(long, env = "WARREN_MEMORY_ALARM_BYTES", value_name = "BYTES")]
    pub memory_alarm_bytes: Option<u64>,

    /// The same, as a share of that memory.
    #[arg(long, env = "WARREN_MEMORY_ALARM_RATIO", default_value_t = 0.6, value_name = "RATIO")]
    pub memory_alarm_ratio: f64,

    /// Block publishers while less disk than this is free [default: 128 MiB, or a quarter of a smaller disk]
    #[arg(long, env = "WARREN_DISK_ALARM_BYTES", value_name = "BYTES")]
    pub disk_alarm_bytes: Option<u64>,

    /// The same, as a multiple of the memory.
    #[arg(long, env = "WARREN_DISK_ALARM_RATIO", value_name = "RATIO")]
    pub disk_alarm_ratio: Option<f64>,

    /// The size at which the write-ahead log rolls over and is compacted.
    #[arg(long, env = "WARREN_WAL_BYTES", default_value_t = 16 << 20, value_name = "BYTES")]
    #[arg(value_parser = clap::value_parser!(u64).range(64 << 10..=1 << 30))]
    pub wal_bytes: u64,

    /// What heavy publishers may have unconfirmed, together, while another vhost has a light one.
    #[arg(long, env = "WARREN_SHARED_WINDOW_BYTES", default_value_t = 32 << 10, value_name = "BYTES")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(16 << 10..))]
    pub shared_window_bytes: usize,

    /// How many threads share the queues [default: the CPUs that the node may use, up to 64]
    #[arg(long, env = "WARREN_SHARDS", default_value_t = system::processors().min(64), value_name = "COUNT")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=256), hide_default_value = true)]
    pub shards: usize,

    /// Purging a queue takes the permission configure, as well as read.
    #[arg(long, env = "WARREN_PURGE_NEEDS_CONFIGURE")]
    pub purge_needs_configure: bool,

    /// What to log, as a level or a tracing filter.
    #[arg(long, env = "WARREN_LOG", default_value = "info", value_name = "FILTER")]
    pub log: String,

    /// How to write the log.
    #[arg(long, env = "WARREN_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub(crate) first_boot: FirstBoot,

    #[command(flatten)]
    pub(crate) tuning: Tuning,

    #[command(flatten)]
    pub(crate) anonymous: Anonymous,

    #[command(flatten)]
    pub tls: tls::Settings,

    #[arg(skip)]
    management_token: Option<String>,

    #[arg(skip)]
    local_secret: Option<String>,
}

pub(crate) fn address(text: &str) -> Result<String, String> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.trim().to_owned()),
        _ => Err(format!("'{text}' is not host:port")),
    }
}

fn host(text: &str) -> Result<String, String> {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    match (is_name && (1..=MAX_NAME_BYTES).contains(&text.len())) || text.parse::<IpAddr>().is_ok() {
        true => Ok(text.to_owned()),
        false => Err(format!("'{text}' is not a host name or an IP address")),
    }
}

impl Config {
    /// Checks what no single setting shows.
    fn checked(mut self) -> anyhow::Result<Self> {
        let listed = self.peers.iter().filter(|peer| !peer.trim().is_empty()).map(|peer| address(peer));
        self.peers =
            listed.collect::<Result<_, _>>().map_err(|error| anyhow::anyhow!("WARREN_PEERS: {error}"))?;
        self.cluster_secret.take_if(|secret| secret.is_empty());
        let (has_peers, is_external) = (!self.peers.is_empty(), self.founding == Founding::External);
        ensure!(
            !(has_peers && is_external),
            "WARREN_PEERS has no effect with WARREN_FOUNDING=external: unset one"
        );
        ensure!(self.cluster_secret.is_some() || !has_peers, "WARREN_PEERS needs WARREN_CLUSTER_SECRET");
        ensure!(
            self.cluster_secret.is_some() || !is_external,
            "WARREN_FOUNDING=external needs WARREN_CLUSTER_SECRET"
        );
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&self.node_name.len()),
            "WARREN_NODE_NAME must have 1 to {MAX_NAME_BYTES} bytes"
        );
        self.tls.check()?;
        ensure!(
            !(self.tls.only && self.stream_advertised_port.is_some()),
            "WARREN_STREAM_ADVERTISED_PORT has no effect with WARREN_TLS_ONLY: use WARREN_STREAM_ADVERTISED_TLS_PORT"
        );
        ensure!(self.first_boot.default_password.as_deref() != Some(""), "WARREN_DEFAULT_PASSWORD is empty");
        ensure!(
            (0.0..=1.0).contains(&self.memory_alarm_ratio),
            "WARREN_MEMORY_ALARM_RATIO must be from 0 to 1"
        );
        ensure!(
            self.disk_alarm_ratio.is_none_or(|it| it >= 0.0),
            "WARREN_DISK_ALARM_RATIO must be 0 or more"
        );
        ensure!(
            self.cluster_name.as_ref().is_none_or(|name| (1..=MAX_NAME_BYTES).contains(&name.len())),
            "WARREN_CLUSTER_NAME must have 1 to {MAX_NAME_BYTES} bytes"
        );
        for (command, settings) in [
            (self.initialise(), "WARREN_DEFAULT_USER, or its vhost, tags or permissions"),
            (Command::ShareSettings(self.shared_settings()), "WARREN_LOOPBACK_USERS"),
        ] {
            let tried = command.check_pattern_cost().and_then(|()| Metadata::default().apply(command).result);
            tried.map_err(|error| anyhow::anyhow!("{settings}: {error}"))?;
        }
        self.local_secret = self
            .cluster_secret
            .is_none()
            .then(|| system::random::<32>().map(|it| format!("{it:02x}")).concat());
        self.management_token =
            self.cluster_secret.as_ref().or(self.local_secret.as_ref()).map(warren_api::management_token);
        Ok(self)
    }

    /// For `warrenctl` beside a node that has no cluster secret. It admits no peer.
    pub(crate) fn local_secret(&self) -> Option<&str> {
        self.local_secret.as_deref()
    }

    /// The bearer token that acts as an administrator.
    pub(crate) fn management_token(&self) -> Option<&str> {
        self.management_token.as_deref()
    }
}
