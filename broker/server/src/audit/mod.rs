//! The audit log: who looked at payloads, who destroyed something, and who changed access.
//!
//! Each node keeps what was asked of it, so the log works without a majority.

mod deeds;
mod files;

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use warren_core::ids::Millis;
use warren_core::metadata::{Command, Name, Outcome, QueueRecord};

use self::files::Work;
use crate::broker::{Broker, ChangeError};
use crate::system;

const WAITING_ENTRIES: usize = 4096;
const REMEMBERED_REPEATS: usize = 256;
const DETAIL_BYTES: usize = 512;

#[derive(Clone)]
pub struct Actor {
    /// `None` for the management token.
    pub user: Option<Name>,
    pub address: IpAddr,
    pub protocol: &'static str,
}

pub struct Deed {
    pub action: &'static str,
    pub vhost: Option<String>,
    pub name: String,
    pub detail: String,
    /// These are kept apart, so that no user of a vhost can push them out of the log.
    pub changes_access: bool,
}

impl Deed {
    pub fn to(queue: &QueueRecord, action: &'static str, detail: String) -> Self {
        let (vhost, name) = (Some(queue.vhost.to_string()), queue.name.to_string());
        Self { action, vhost, name, detail, changes_access: false }
    }

    /// A copy of every user's.
    pub fn of_password_hashes(action: &'static str) -> Self {
        Self { action, vhost: None, name: String::new(), detail: String::new(), changes_access: false }
    }

    /// The cluster did not answer in time.
    pub fn unconfirmed(self) -> Self {
        Self { detail: format!("unconfirmed; {}", self.detail).trim_end_matches("; ").to_owned(), ..self }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub time: Millis,
    pub user: Option<Name>,
    pub address: Option<IpAddr>,
    pub protocol: String,
    pub action: String,
    pub vhost: Option<String>,
    pub name: String,
    pub detail: String,
}

pub struct Audit {
    writer: mpsc::SyncSender<Work>,
    /// Entries that the files lack, and have no word of yet.
    lost: Arc<AtomicU64>,
    /// Who did what to which object, in the present minute.
    recent: Mutex<(Millis, HashSet<Repeat>)>,
}

type Repeat = (Option<Name>, &'static str, Option<String>, String);

impl Audit {
    pub fn start(directory: &std::path::Path) -> std::io::Result<Self> {
        let ((writer, work), lost) = (mpsc::sync_channel(WAITING_ENTRIES), Arc::<AtomicU64>::default());
        let files = files::Files::new(directory, lost.clone());
        std::thread::Builder::new().name("audit".into()).spawn(move || files.serve(&work))?;
        Ok(Self { writer, lost, recent: Mutex::default() })
    }

    /// Never waits, and never fails the deed: a purge must work on a full disk.
    pub fn record(&self, actor: &Actor, deed: Deed) {
        let Deed { action, vhost, name, mut detail, changes_access } = deed;
        detail.truncate(detail.floor_char_boundary(DETAIL_BYTES));
        let (user, address, protocol) = (actor.user.as_deref(), actor.address.to_canonical(), actor.protocol);
        // Two statements, as the log's limit counts each by itself.
        match changes_access {
            true => tracing::info!(action, user, %address, protocol, vhost, name, detail, "audit of access"),
            false => tracing::info!(action, user, %address, protocol, vhost, name, detail, "audit"),
        }
        let entry = Entry {
            time: system::now(),
            user: actor.user.clone(),
            address: Some(address),
            protocol: protocol.to_owned(),
            action: action.to_owned(),
            vhost,
            name,
            detail,
        };
        if self.writer.try_send(Work::Append { entry: Box::new(entry), changes_access }).is_err() {
            self.lost.fetch_add(1, Relaxed);
        }
    }

    /// For work of many like steps, which would fill the log: it is recorded once a minute.
    pub fn record_unless_repeated(&self, actor: &Actor, deed: Deed) {
        let (mut recent, minute) =
            (self.recent.lock().unwrap_or_else(PoisonError::into_inner), system::now() / 60_000);
        if recent.0 != minute || recent.1.len() >= REMEMBERED_REPEATS {
            *recent = (minute, HashSet::new());
        }
        if recent.1.insert((
            actor.user.clone(),
            deed.action,
            deed.vhost.clone(),
            format!("{} {}", deed.name, deed.detail),
        )) {
            self.record(actor, deed);
        }
    }

    /// All that was recorded before the call and is still kept. `None` if the disk cannot tell now.
    pub async fn entries(&self) -> Option<Vec<Entry>> {
        let (reader, entries) = oneshot::channel();
        self.writer.try_send(Work::Read(reader)).ok()?;
        entries.await.ok()?.inspect_err(|error| tracing::warn!(%error, "cannot read the audit log")).ok()
    }
}

impl Broker {
    /// A change that someone asks for.
    pub async fn change_as(&self, actor: &Actor, command: Command) -> Result<Outcome, ChangeError> {
        let deed = deeds::of(&command, actor, &self.metadata());
        let result = self.change(command).await;
        match (deed, &result) {
            (Some(deed), Ok(outcome)) if outcome.is_change() => self.audit().record(actor, deed),
            (Some(deed), Err(ChangeError::Unavailable)) => self.audit().record(actor, deed.unconfirmed()),
            _ => {}
        }
        result
    }
}
