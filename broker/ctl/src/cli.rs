use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use serde_json::json;
use warren_api::client::{Client, Credentials, Pool};
use warren_api::local::{self, Contact};
use warren_api::management::NewSuperStream;

use crate::backup::{BackupOptions, RestoreOptions};
use crate::failure::{Failure, Status};
use crate::verbs::{
    access, definitions, diagnostics, links, lists, parameters, policies, queues, replicas, vhosts,
};

const EXIT_CODES: &str = "Exit codes: 0 done, 64 wrong usage, 65 refused, 66 not found, 69 broker unavailable, \
                          74 cannot write output, 75 timed out, 77 not authorised.";

/// Inspects and manages a Warren cluster through its management API.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(flatten)]
    pub connection: Connection,
    /// How to print the result.
    #[arg(long, global = true, value_enum, default_value_t = Formatter::Table)]
    pub formatter: Formatter,
    /// Prints results and errors, and no word of success.
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// Both --quiet and --no-table-headers.
    #[arg(short, long, global = true)]
    pub silent: bool,
    /// Prints only the rows of a table.
    #[arg(long, global = true)]
    pub no_table_headers: bool,
    /// Stops waiting after this long. What the broker has begun may go on.
    #[arg(short, long, global = true, value_name = "SECONDS")]
    pub timeout: Option<u32>,
    /// Fails unless the node that answers has this name, or this host after its @.
    #[arg(short = 'n', long = "node", global = true, value_name = "NAME")]
    pub expected_node: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Formatter {
    Table,
    /// Aligned columns, also under RabbitMQ's names.
    #[value(name = "pretty_table")]
    PrettyTable,
    Json,
}

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Shows the nodes, and what each holds.
    #[command(visible_alias = "status")]
    ClusterStatus,
    #[command(flatten)]
    List(lists::Verb),
    #[command(flatten)]
    Queue(queues::Verb),
    #[command(flatten)]
    Vhost(vhosts::Verb),
    #[command(flatten)]
    Access(access::Verb),
    #[command(flatten)]
    Policy(policies::Verb),
    #[command(flatten)]
    Definitions(definitions::Verb),
    #[command(flatten)]
    Diagnostic(diagnostics::Verb),
    #[command(flatten)]
    Parameter(parameters::Verb),
    #[command(flatten)]
    Link(links::Verb),
    #[command(flatten)]
    Replica(replicas::Verb),
    /// Makes a super stream: an exchange, its partitions and their bindings.
    AddSuperStream {
        name: String,
        #[arg(short = 'p', long, default_value = "/")]
        vhost: String,
        #[command(flatten)]
        options: SuperStreamOptions,
    },
    /// Deletes a super stream with its partitions and their messages.
    DeleteSuperStream {
        name: String,
        #[arg(short = 'p', long, default_value = "/")]
        vhost: String,
    },
    /// Moves every replica off a node, and then removes it. Under the operator, lower `replicas` instead.
    Decommission {
        node: String,
        /// Returns only when the node has left.
        #[arg(long)]
        wait: bool,
        /// Keeps the node after all.
        #[arg(long, conflicts_with = "wait")]
        cancel: bool,
    },
    /// Lists what a lost majority has cost. With --give-up, goes on from the survivors.
    Recover {
        /// Every missing node. Their disks are gone for good, and what only they held is lost.
        #[arg(long = "give-up", value_name = "NODE,...", value_delimiter = ',')]
        give_up: Vec<String>,
    },
    /// Saves the definitions and messages of a running cluster, without disturbing it.
    Backup(BackupOptions),
    /// Loads a backup into a new cluster. It can be repeated, and then adds only what is missing.
    Restore(RestoreOptions),
    /// Turns RabbitMQ's definitions, or manifests for its operators, into Warren's manifests. It needs no broker.
    Convert(crate::convert::Options),
    /// Prints the completions for a shell.
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct SuperStreamOptions {
    /// How many partitions to make, numbered from 0.
    #[arg(long, default_value_t = 3, conflicts_with = "binding_keys")]
    partitions: u32,
    /// Makes one partition for each of these keys.
    #[arg(long, value_name = "KEY,...")]
    binding_keys: Option<String>,
    /// How long messages are kept, such as 7D or 12h.
    #[arg(long, value_name = "AGE")]
    max_age: Option<String>,
    /// How much each partition keeps.
    #[arg(long, value_name = "BYTES")]
    max_length_bytes: Option<u64>,
    /// The size of a segment, which is what retention removes.
    #[arg(long, value_name = "BYTES")]
    stream_max_segment_size_bytes: Option<u64>,
    /// How many nodes hold each partition [default: all]
    #[arg(long, value_name = "NODES")]
    initial_cluster_size: Option<u32>,
}

impl SuperStreamOptions {
    pub fn settings(&self) -> NewSuperStream {
        let arguments = [
            ("max-age", json!(self.max_age)),
            ("max-length-bytes", json!(self.max_length_bytes)),
            ("stream-max-segment-size-bytes", json!(self.stream_max_segment_size_bytes)),
            ("initial-cluster-size", json!(self.initial_cluster_size)),
        ];
        let given = arguments.into_iter().filter(|(_, value)| !value.is_null());
        NewSuperStream {
            partitions: self.binding_keys.is_none().then_some(self.partitions),
            binding_keys: self.binding_keys.clone(),
            arguments: given.map(|(name, value)| (name.to_owned(), value)).collect(),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The management URL [default: the node in WARREN_DATA_DIR, or WARREN_HTTP_LISTEN, or else http://127.0.0.1:15672]
    #[arg(long, global = true, env = "WARREN_URL", hide_env_values = true)]
    url: Option<String>,
    /// Log in as this user [default: use the cluster secret, or the node's own file, or else its default user]
    #[arg(short, long, global = true, env = "WARREN_USERNAME")]
    username: Option<String>,
    /// The user's password. Other users of the machine can see a flag, but not the variable.
    #[arg(long, global = true, env = "WARREN_PASSWORD", hide_env_values = true)]
    password: Option<String>,
    /// Gives full access without a user.
    #[arg(long, global = true, env = "WARREN_CLUSTER_SECRET", hide_env_values = true)]
    cluster_secret: Option<String>,
}

impl Connection {
    pub fn client(&self) -> Result<Client, Failure> {
        let (url, local_secret) = match (&self.url, own_node()) {
            (Some(url), _) => (url.clone(), None),
            (None, Some(Contact { url, secret })) => (url, secret),
            (None, None) => (local_url(std::env::var("WARREN_HTTP_LISTEN").ok()), None),
        };
        Pool::new()?
            .client(&url, self.credentials(local_secret)?)
            .map_err(|error| Failure::new(Status::Usage, error.to_string()))
    }

    fn credentials(&self, local_secret: Option<String>) -> Result<Credentials, Failure> {
        let basic = |username: &str, password: &str| Credentials::Basic {
            username: username.to_owned(),
            password: password.to_owned(),
        };
        match (&self.username, &self.password, self.cluster_secret.as_ref().or(local_secret.as_ref())) {
            (Some(username), Some(password), _) => Ok(basic(username, password)),
            (None, None, Some(secret)) => Ok(Credentials::from_cluster_secret(secret)),
            (None, None, None) => {
                // For a user who cannot read the node's file. The variables are not for a broker elsewhere.
                let setting = |names: [&str; 2]| {
                    let found = names.into_iter().find_map(|name| std::env::var(name).ok());
                    found.filter(|_| self.url.is_none()).unwrap_or_else(|| "guest".to_owned())
                };
                let user = setting(["WARREN_DEFAULT_USER", "RABBITMQ_DEFAULT_USER"]);
                Ok(basic(&user, &setting(["WARREN_DEFAULT_PASSWORD", "RABBITMQ_DEFAULT_PASS"])))
            }
            _ => Err(Failure::new(Status::Usage, "give both --username and --password, or neither")),
        }
    }
}

/// The node whose variables this process shares. The working directory is never searched: whoever can write there
/// could name a URL that is sent a password.
fn own_node() -> Option<Contact> {
    let on_volume = || local::data_dir_under(std::env::var_os("WARREN_VOLUME_ROOT")?.as_ref()).ok();
    Contact::read(&std::env::var_os("WARREN_DATA_DIR").map(PathBuf::from).or_else(on_volume)?)
}

/// Where a node with this listener is reached from its own machine or pod.
fn local_url(listen: Option<String>) -> String {
    let listen = listen.unwrap_or_else(|| "127.0.0.1:15672".to_owned());
    match listen.parse::<SocketAddr>() {
        Ok(mut address) if address.ip().is_unspecified() => {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
            format!("http://{address}")
        }
        _ => format!("http://{listen}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_have_dashes_and_no_two_clash() {
        let program = <Cli as clap::CommandFactory>::command();
        let flags =
            program.get_subcommands().flat_map(|it| it.get_arguments()).filter_map(|it| it.get_long());
        assert_eq!(flags.filter(|flag| flag.contains('_')).collect::<Vec<_>>(), [""; 0]);
        program.debug_assert();
    }

    #[test]
    fn a_listener_on_every_address_is_reached_on_loopback() {
        for (listen, expected) in [
            (None, "http://127.0.0.1:15672"),
            (Some("0.0.0.0:80"), "http://127.0.0.1:80"),
            (Some("[::]:80"), "http://[::1]:80"),
            (Some("localhost:80"), "http://localhost:80"),
        ] {
            assert_eq!(local_url(listen.map(str::to_owned)), expected);
        }
    }
}
