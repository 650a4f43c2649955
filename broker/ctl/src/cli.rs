use clap::{Parser, Subcommand, ValueEnum};

use crate::backup::{BackupOptions, RestoreOptions};
use crate::connection::Connection;
use crate::verbs::{
    access, cluster, definitions, diagnostics, links, lists, parameters, policies, queues, replicas,
    super_streams, vhosts,
};

const EXIT_CODES: &str = "Exit codes: 0 done, 64 wrong usage, 65 refused, 66 not found, 69 broker unavailable, \
                          74 cannot write output, 75 timed out, 77 not authorised.";

/// Inspects and manages a Warren cluster through its management API.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES, next_help_heading = "Every command")]
pub struct Cli {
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
    /// Stops waiting after this long. What the broker has begun may go on. To backup and restore, it is how long a
    /// node or a queue may be away or an alarm may last, and 60 by default.
    #[arg(short, long, global = true, value_name = "SECONDS")]
    pub timeout: Option<u32>,
    /// Fails unless the node that answers has this name, or this host after its @.
    #[arg(short = 'n', long = "node", global = true, value_name = "NAME")]
    pub expected_node: Option<String>,
    #[command(flatten)]
    pub connection: Connection,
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
    #[command(flatten)]
    Cluster(cluster::Verb),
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
    #[command(flatten)]
    SuperStream(super_streams::Verb),
    /// Saves the definitions and messages of a running cluster, without disturbing it.
    Backup(BackupOptions),
    /// Loads a backup into a new cluster. It can be repeated, and then adds only what is missing.
    Restore(RestoreOptions),
    /// Turns RabbitMQ's definitions, or manifests for its operators, into Warren's manifests. It needs no broker.
    Convert(crate::convert::Options),
    /// Prints the completions for a shell.
    Completions { shell: clap_complete::Shell },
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
        // A command's own argument would hide the global one of its name.
        for own in program.get_subcommands().flat_map(|it| it.get_arguments()) {
            assert!(
                program.get_arguments().all(|global| global.get_id() != own.get_id()),
                "{}",
                own.get_id()
            );
        }
        program.debug_assert();
    }
}
