//! What a node does between joining its cluster and serving clients: it shares its settings and imports definitions.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::Router;
use axum::body::Bytes;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use warren_api::local;
use warren_api::warren::{LIVE_PATH, READY_PATH};
use warren_core::metadata::Command;

use crate::audit::Actor;
use crate::broker::{Broker, CLUSTER_NAME};
use crate::config::{Config, files_in};
use crate::http;

/// Of all definitions files together.
const MAX_DEFINITIONS_BYTES: usize = 256 << 20;
/// The digest of the definitions that this node last imported.
const IMPORTED_FILE: &str = "definitions.sha256";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Preparation {
    definitions: Vec<(PathBuf, Bytes)>,
    is_done: watch::Sender<bool>,
}

impl Preparation {
    /// Reads the files now, so that a wrong path stops the node before it has founded anything.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let files = match &config.first_boot.definitions {
            Some(path) if path.is_dir() => files_in(path, "", "")?,
            path => path.iter().cloned().collect(),
        };
        if let Some(directory) = config.first_boot.definitions.as_ref().filter(|_| files.is_empty()) {
            bail!("{} is a directory with no definitions in it", directory.display());
        }
        let (mut definitions, mut room) = (Vec::new(), MAX_DEFINITIONS_BYTES);
        for path in files {
            let text = File::open(&path).and_then(|file| local::read_exact_text(file, room));
            let text = text.with_context(|| format!("cannot read the definitions {}", path.display()))?;
            room = room.saturating_sub(text.len());
            definitions.push((path, local::without_comment_lines(&text).into()));
        }
        Ok(Self { definitions, is_done: watch::Sender::new(false) })
    }

    /// Holds requests back meanwhile, so that a node is not called ready before its users exist. A node without a
    /// majority answers all the same, as it must for a recovery.
    pub fn guard(&self, router: Router, broker: &Broker) -> Router {
        let (is_done, broker) = (self.is_done.subscribe(), broker.clone());
        router.layer(from_fn(move |request, next| hold_back(request, next, is_done.clone(), broker.clone())))
    }

    pub async fn run(self, broker: &Broker) -> anyhow::Result<()> {
        let config = broker.config();
        let settings = config.shared_settings();
        if *broker.metadata().shared_settings() != settings {
            broker.change_eventually(Command::ShareSettings(settings)).await;
        }
        if !self.definitions.is_empty() {
            self.import_all(broker).await?;
        } else if broker.metadata().is_blank() {
            // Definitions that were refused at the first start have left nobody who could log in.
            broker.change_eventually(Command::Begin(Some(Box::new(config.first_user())))).await;
        }
        if let Some(name) = config.cluster_name.as_deref().filter(|&name| name != broker.cluster_name()) {
            let (name, value) = (CLUSTER_NAME.to_owned(), Some(serde_json::to_string(name)?));
            broker.change_eventually(Command::SetGlobalParameter { name, value }).await;
        }
        self.is_done.send_replace(true);
        Ok(())
    }

    async fn import_all(&self, broker: &Broker) -> anyhow::Result<()> {
        let config = broker.config();
        let digest =
            self.definitions.iter().fold(Sha256::new(), |all, (_, it)| all.chain_update(it)).finalize();
        let record = config.data_dir.join(IMPORTED_FILE);
        if config.first_boot.definitions_skip_unchanged && fs::read(&record).is_ok_and(|it| it == digest[..])
        {
            tracing::info!("the definitions have not changed, and are not imported again");
            return Ok(());
        }
        let actor = Actor { user: None, address: Ipv4Addr::LOCALHOST.into(), protocol: http::START_UP };
        for (path, text) in &self.definitions {
            let path = path.display();
            let warnings = loop {
                match http::import_definitions(broker, text.clone(), None, &actor).await {
                    Ok(warnings) => break warnings,
                    Err(error) if error.is_unavailable() => {
                        tracing::warn!("the import of {path} will be repeated: {}", error.reason());
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                    Err(error) => bail!("cannot import the definitions {path}: {}", error.reason()),
                }
            };
            warnings.iter().for_each(|warning| tracing::warn!("{path}: {warning}"));
        }
        if let Err(error) = fs::write(&record, digest) {
            tracing::warn!(%error, "cannot write {}", record.display());
        }
        Ok(())
    }
}

async fn hold_back(
    request: Request,
    next: Next,
    mut is_done: watch::Receiver<bool>,
    broker: Broker,
) -> Response {
    if *is_done.borrow() || request.uri().path() == LIVE_PATH {
        return next.run(request).await;
    }
    // False if the preparation has failed, and `None` if it cannot go on for now.
    let outcome = async {
        tokio::select! {
            biased;
            waited = is_done.wait_for(|&is_done| is_done) => Some(waited.is_ok()),
            _ = broker.status_when(|status| !status.in_contact) => None,
        }
    };
    if request.uri().path() == READY_PATH {
        let answer = next.run(request).await;
        let is_early = answer.status().is_success() && outcome.await != Some(true);
        return if is_early { http::ApiError::not_ready().into_response() } else { answer };
    }
    let metadata = broker.metadata();
    let is_under_way = broker.status().ready || (metadata.is_initialised() && metadata.is_blank());
    if is_under_way && outcome.await == Some(false) {
        return http::ApiError::not_ready().into_response();
    }
    next.run(request).await
}
