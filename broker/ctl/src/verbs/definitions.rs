//! Definitions files.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;
use serde_json::Value;
use tempfile::NamedTempFile;
use warren_api::client::Path;
use warren_api::local::{read_exact_text, without_comment_lines};

use crate::context::{Context, vhost_named};
use crate::failure::{Failure, Status};
use crate::output::Output;
use crate::table::printable;

/// Above what any node takes.
const MAX_FILE_BYTES: usize = 1 << 30;
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Writes the users, vhosts and topology as JSON, to a file or with - to standard output.
    ExportDefinitions {
        file: PathBuf,
        /// Only this vhost's topology.
        #[arg(short = 'p', long)]
        vhost: Option<String>,
    },
    /// Adds what a file from RabbitMQ or Warren defines. With a mistake in it, nothing changes.
    ImportDefinitions {
        /// The JSON to read [default: standard input]
        file: Option<PathBuf>,
        /// Puts the topology into this vhost.
        #[arg(short = 'p', long)]
        vhost: Option<String>,
    },
}

pub async fn run(context: &Context, verb: &Verb) -> Result<Output, Failure> {
    let (Verb::ExportDefinitions { vhost, .. } | Verb::ImportDefinitions { vhost, .. }) = verb;
    let (broker, path) = (
        context.broker.clone().with_timeout(PATIENCE),
        Path::new(["definitions"].into_iter().chain(vhost.as_deref())),
    );
    let missing = Failure::naming(vhost_named(vhost.as_deref().unwrap_or_default()));
    match verb {
        Verb::ExportDefinitions { file, .. } => {
            let definitions: Value = broker.get(&path).await.map_err(missing)?;
            let text = format!("{definitions:#}\n");
            if file.as_os_str() == "-" {
                return Ok(Output::new(text, definitions));
            }
            let name = file.display().to_string();
            write(file, &text)
                .map_err(|error| Failure::new(Status::Output, format!("cannot write {name}: {error}")))?;
            Ok(context.done("file", &name, "written"))
        }
        Verb::ImportDefinitions { file, .. } => {
            let file = file.as_deref().filter(|file| file.as_os_str() != "-");
            let name = file.map_or_else(|| "standard input".to_owned(), |file| file.display().to_string());
            let bytes = read(file).map_err(|error| {
                let status =
                    if error.kind() == ErrorKind::Other { Status::Refused } else { Status::NotFound };
                Failure::new(status, format!("cannot read {name}: {error}"))
            })?;
            let answer = broker.submit(&path, bytes).await.map_err(missing)?;
            for warning in answer["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str) {
                eprintln!("warning: {}", printable(warning));
            }
            Ok(context.done("file", &name, "imported"))
        }
    }
}

/// Whole or not at all, and for its owner alone, as it has password hashes.
fn write(file: &std::path::Path, text: &str) -> std::io::Result<()> {
    if file.metadata().is_ok_and(|it| !it.is_file()) {
        return std::fs::write(file, text);
    }
    let mut draft =
        NamedTempFile::new_in(file.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref()))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(file).map(drop).map_err(|failed| failed.error)
}

/// As a node reads the definitions that it loads at its start.
fn read(file: Option<&std::path::Path>) -> std::io::Result<Vec<u8>> {
    let text = match file {
        Some(file) => read_exact_text(std::fs::File::open(file)?, MAX_FILE_BYTES),
        None => read_exact_text(std::io::stdin(), MAX_FILE_BYTES),
    };
    Ok(without_comment_lines(&text?).into_bytes())
}
