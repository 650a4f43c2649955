//! The file by which `warrenctl` in the node's container finds the node, and is let in.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tempfile::NamedTempFile;
use warren_api::local::{CONTACT_FILE, Contact};

use crate::config::Config;
use crate::entrance::Listeners;

/// A failure is no reason not to serve: a node must start on a full disk.
pub fn publish(config: &Config, listeners: &Listeners) {
    let url = match (listeners.http, listeners.http_tls) {
        (Some(address), _) => format!("http://{}", from_own_machine(address)),
        (None, Some(address)) => format!("https://{}", from_own_machine(address)),
        (None, None) => return,
    };
    if let Err(error) = write(config, &Contact { url, secret: config.local_secret().map(str::to_owned) }) {
        tracing::warn!(%error, "cannot write {CONTACT_FILE}, so warrenctl will need credentials");
        _ = std::fs::remove_file(config.data_dir.join(CONTACT_FILE));
    }
}

fn from_own_machine(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

/// A temporary file is for its owner alone.
fn write(config: &Config, contact: &Contact) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(&config.data_dir)?;
    draft.write_all(&serde_json::to_vec(contact)?)?;
    draft.persist(config.data_dir.join(CONTACT_FILE)).map(drop).map_err(|failed| failed.error)
}
