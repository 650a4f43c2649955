//! The data directory of a container, whose volume may have been RabbitMQ's.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use warren_api::local;

use super::Config;

pub fn choose(root: Option<&Path>, otherwise: PathBuf) -> anyhow::Result<PathBuf> {
    root.map_or(Ok(otherwise), |root| local::data_dir_under(root).map_err(anyhow::Error::msg))
}

/// RabbitMQ names a node's directory like `mnesia/rabbit@host`.
fn rabbitmq_data(directory: &Path) -> Option<PathBuf> {
    let is_mnesia = directory.ends_with("mnesia");
    match fs::read_dir(directory) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).find(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            (name.starts_with("rabbit@") || (is_mnesia && name.contains('@'))) && path.is_dir()
        }),
        Err(error) => {
            (is_mnesia && error.kind() == ErrorKind::PermissionDenied).then(|| directory.to_owned())
        }
    }
}

/// An empty broker in the place of a full one must not pass for a successful move.
pub fn refuse_rabbitmq_data(config: &Config) -> anyhow::Result<()> {
    let volume = config.volume_root.as_ref().map(|root| root.join("rabbitmq"));
    let mut places = volume.iter().chain([&config.data_dir]).flat_map(|it| [it.join("mnesia"), it.clone()]);
    let Some(found) = places.find_map(|place| rabbitmq_data(&place)) else { return Ok(()) };
    let found = found.display();
    ensure!(
        config.beside_rabbitmq_data || local::holds_node(&config.data_dir),
        "{found} holds RabbitMQ's data, which Warren can neither read nor import. Export the definitions and drain \
         the queues with RabbitMQ. Then use a new volume, or set WARREN_BESIDE_RABBITMQ_DATA=true to start empty and \
         leave those files as they are."
    );
    tracing::warn!("{found} holds RabbitMQ's data: it is not imported, and is left as it is");
    Ok(())
}

/// For an error about the data directory.
pub fn advice(error: &std::io::Error) -> String {
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    match error.kind() {
        ErrorKind::PermissionDenied => {
            format!(" (give it to {user}:{group} with chown, or run the node as the volume's owner)")
        }
        _ => String::new(),
    }
}
