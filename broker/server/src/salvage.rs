//! `warren salvage`, and the advice that leads to it.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::Args;
use warren_cluster::salvage::{self, Options, Verdict};
use warren_storage::{Directory, StorageError};

use crate::config::{Config, Founding, volume};
use crate::system;

#[derive(Args)]
pub struct Salvage {
    /// The directory of a node that is stopped.
    #[arg(long, env = "WARREN_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Without a data directory, look for it below this, as `serve` does [default: use warren-data]
    #[arg(long, env = "WARREN_VOLUME_ROOT", value_name = "DIR")]
    volume_root: Option<PathBuf>,

    /// Say what is damaged and what would be lost, and change nothing.
    #[arg(long)]
    dry_run: bool,

    /// If the node cannot rejoin its cluster, make the directory a cluster of its own.
    #[arg(long)]
    detach: bool,
}

impl Salvage {
    /// Returns whether the directory can be served, or in a dry run could be.
    pub fn run(self) -> anyhow::Result<bool> {
        let Self { data_dir, volume_root, dry_run, detach } = self;
        let data_dir =
            data_dir.map_or_else(|| volume::choose(volume_root.as_deref(), "warren-data".into()), Ok)?;
        let shown = data_dir.display();
        ensure!(data_dir.is_dir(), "{shown} is not a directory");
        let directory = Directory::lock(data_dir.clone())
            .with_context(|| format!("cannot use the data directory {shown}"))?;
        let options = Options { dry_run, detach, seed: u64::from_le_bytes(system::random()) };
        let report = salvage::run(Arc::new(directory), options).with_context(|| {
            format!("cannot salvage {shown}; nothing is lost by that, and it can be repeated")
        })?;
        write!(std::io::stdout(), "{report}").context("cannot print the report")?;
        Ok(report.verdict != Verdict::Refused)
    }
}

/// The error, and for damage the way forward.
pub(crate) fn explain(error: &StorageError) -> String {
    match error {
        StorageError::Damaged { .. } => format!(
            "{error}. Run `warren salvage --dry-run` on the data directory: it says what can be saved, and how. \
             Do not empty the directory before, as classic queues have no other copy."
        ),
        error => error.to_string(),
    }
}

/// In its old place, a detached directory would take clients of the cluster that it has left.
pub(crate) fn refuse_detached_member(config: &Config) -> anyhow::Result<()> {
    let expects_peers = !config.peers.is_empty() || config.founding == Founding::External;
    ensure!(
        !(expects_peers && config.data_dir.join(salvage::DETACHED).exists()),
        "salvage has detached {} from its cluster: serve it with no WARREN_PEERS or WARREN_FOUNDING, and give \
         this node an empty directory. To build a new cluster on it, remove its file '{}'.",
        config.data_dir.display(),
        salvage::DETACHED
    );
    Ok(())
}
