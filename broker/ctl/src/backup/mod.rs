//! `warrenctl backup` and `warrenctl restore`. Each holds one page of messages at a time.

mod file;
mod load;
mod place;
mod save;
mod session;
mod summary;
mod survey;

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use clap::Args;
use warren_core::ids::Millis;

pub use self::load::run as restore;
pub use self::save::run as backup;

#[derive(Args)]
pub struct BackupOptions {
    /// The file to make, or - for standard output. It holds password hashes and messages, unencrypted.
    file: PathBuf,
    /// Replaces the file if it exists, once the new backup is complete.
    #[arg(long)]
    force: bool,
    /// Goes on without the messages of a queue that stays out of reach, and then exits with 69.
    #[arg(long)]
    skip_unavailable: bool,
}

#[derive(Args)]
pub struct RestoreOptions {
    /// The backup, or - for standard input.
    file: PathBuf,
    /// Only checks the file and says what it holds. This needs no broker.
    #[arg(long, conflicts_with = "skip_non_empty")]
    check: bool,
    /// Leaves alone the queues that hold messages already, and restores the rest.
    #[arg(long)]
    skip_non_empty: bool,
    /// Where a backup from a pipe waits until all of it is checked [default: the node's data directory, or else TMPDIR]
    #[arg(long, value_name = "DIR")]
    spool_dir: Option<PathBuf>,
}

impl BackupOptions {
    pub fn takes_standard_output(&self) -> bool {
        is_pipe(&self.file)
    }
}

fn is_pipe(file: &Path) -> bool {
    file == Path::new("-")
}

fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis)
}
