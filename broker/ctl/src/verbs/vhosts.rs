//! Vhosts and their limits.

use clap::{Args, Subcommand};
use serde_json::{Map, Value, json};
use warren_api::client::Path;

use super::InVhost;
use crate::context::{Context, json_object, vhost_named};
use crate::failure::Failure;
use crate::output::Output;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Makes a vhost, unless it exists.
    AddVhost(Settings),
    /// Changes the settings that are given, and keeps the others.
    UpdateVhostMetadata(Settings),
    /// Deletes a vhost, with its queues and their messages.
    DeleteVhost { name: String },
    /// Replaces a vhost's limits, as in '{"max-queues": 100}'.
    SetVhostLimits {
        #[command(flatten)]
        place: InVhost,
        definition: String,
    },
    /// Lifts all of a vhost's limits.
    ClearVhostLimits(InVhost),
    /// Makes deleting a vhost fail.
    EnableVhostProtectionFromDeletion { name: String },
    /// Allows a protected vhost to be deleted again.
    DisableVhostProtectionFromDeletion { name: String },
}

#[derive(Args)]
pub struct Settings {
    name: String,
    #[arg(long)]
    description: Option<String>,
    #[arg(long, value_name = "TAG,...")]
    tags: Option<String>,
    #[arg(long, value_name = "TYPE")]
    default_queue_type: Option<String>,
}

pub async fn run(context: &Context, verb: &Verb) -> Result<Output, Failure> {
    match verb {
        Verb::AddVhost(settings) => {
            let present = context.broker.find(&Path::vhost(&settings.name)).await?;
            write(context, settings, present).await
        }
        Verb::UpdateVhostMetadata(settings) => {
            let present = context.get(&["vhosts", &settings.name], vhost_named(&settings.name)).await?;
            write(context, settings, Some(present)).await
        }
        Verb::DeleteVhost { name } => {
            context.delete(&["vhosts", name], vhost_named(name)).await?;
            Ok(context.done("vhost", name, "deleted"))
        }
        Verb::SetVhostLimits { place, definition } => {
            set_limits(context, "vhost", &place.vhost, json_object(definition, "the definition")?).await
        }
        Verb::ClearVhostLimits(place) => set_limits(context, "vhost", &place.vhost, Map::new()).await,
        Verb::EnableVhostProtectionFromDeletion { name } => {
            let path = Path::new(["vhosts", name, "deletion", "protection"]);
            context.broker.post(&path, &json!({})).await.map_err(Failure::naming(vhost_named(name)))?;
            Ok(context.done("vhost", name, "protected"))
        }
        Verb::DisableVhostProtectionFromDeletion { name } => {
            context.delete(&["vhosts", name, "deletion", "protection"], vhost_named(name)).await?;
            Ok(context.done("vhost", name, "unprotected"))
        }
    }
}

/// A `PUT` replaces everything, so what is not given is sent back.
async fn write(context: &Context, settings: &Settings, present: Option<Value>) -> Result<Output, Failure> {
    let state = if present.is_some() { "updated" } else { "created" };
    let present = present.unwrap_or_default();
    let or_present = |given: &Option<String>, field| {
        given.as_ref().map_or_else(|| Value::clone(&present[field]), |it| json!(it))
    };
    let body = json!({
        "description": or_present(&settings.description, "description"),
        "tags": or_present(&settings.tags, "tags"),
        "default_queue_type": or_present(&settings.default_queue_type, "default_queue_type"),
        "warren_queue_defaults": present["warren_queue_defaults"],
    });
    context.broker.put(&Path::vhost(&settings.name), &body).await?;
    Ok(context.done("vhost", &settings.name, state))
}

/// Replaces those of a vhost or a user.
pub async fn set_limits(
    context: &Context,
    kind: &str,
    owner: &str,
    limits: Map<String, Value>,
) -> Result<Output, Failure> {
    let (route, missing) = (format!("{kind}-limits"), format!("{kind} '{owner}'"));
    let present = context.get(&[&route, owner], missing.clone()).await?;
    for (name, value) in &limits {
        context.put(&[&route, owner, name], &json!({"value": value}), missing.clone()).await?;
    }
    for name in present[0]["value"].as_object().into_iter().flat_map(Map::keys) {
        if !limits.contains_key(name) {
            context.delete(&[&route, owner, name], missing.clone()).await?;
        }
    }
    Ok(context.done(kind, owner, "updated"))
}
