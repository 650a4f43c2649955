//! Shovels and federation links. They are made with `set_parameter`.

use clap::Subcommand;
use serde_json::Value;

use super::InVhost;
use crate::context::{Context, vhost_named};
use crate::failure::{Failure, Status};
use crate::output::Output;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Lists shovels with their states.
    ShovelStatus {
        /// Only those of this vhost [default: every vhost]
        #[arg(short = 'p', long)]
        vhost: Option<String>,
    },
    /// Stops a shovel and removes its parameter.
    DeleteShovel {
        #[command(flatten)]
        place: InVhost,
        name: String,
    },
    /// Makes a shovel connect again.
    RestartShovel {
        #[command(flatten)]
        place: InVhost,
        name: String,
    },
    /// Lists federation links with their states.
    FederationStatus {
        /// Only those of this vhost [default: every vhost]
        #[arg(short = 'p', long)]
        vhost: Option<String>,
        /// Only those that have failed.
        #[arg(long = "only-down")]
        only_down: bool,
    },
    /// Makes a link connect again, by its id from federation_status.
    RestartFederationLink { id: String },
}

pub async fn run(context: &Context, verb: &Verb) -> Result<Output, Failure> {
    let shovel_named = |vhost, name| format!("shovel '{name}' in {}", vhost_named(vhost));
    match verb {
        Verb::ShovelStatus { vhost } => {
            let shovels = list(context, "shovels", vhost.as_deref()).await?;
            Ok(show(context, shovels, &["vhost", "name", "state", "node", "forwarded", "reason"]))
        }
        Verb::DeleteShovel { place: InVhost { vhost }, name } => {
            context.delete(&["shovels", "vhost", vhost, name], shovel_named(vhost, name)).await?;
            Ok(context.done("shovel", name, "deleted"))
        }
        Verb::RestartShovel { place: InVhost { vhost }, name } => {
            context.delete(&["shovels", "vhost", vhost, name, "restart"], shovel_named(vhost, name)).await?;
            Ok(context.done("shovel", name, "restarted"))
        }
        Verb::FederationStatus { vhost, only_down } => {
            let mut links = list(context, "federation-links", vhost.as_deref()).await?;
            links.retain(|link| !only_down || link["status"] == "error");
            Ok(show(
                context,
                links,
                &["id", "vhost", "exchange", "queue", "upstream", "status", "node", "error"],
            ))
        }
        Verb::RestartFederationLink { id } => {
            let (links, missing) =
                (list(context, "federation-links", None).await?, format!("federation link '{id}'"));
            let link = links.iter().find(|link| link["id"] == **id);
            let link =
                link.ok_or_else(|| Failure::new(Status::NotFound, format!("there is no {missing}")))?;
            let [vhost, node] = ["vhost", "node"].map(|field| link[field].as_str().unwrap_or_default());
            context.delete(&["federation-links", "vhost", vhost, id, node, "restart"], missing).await?;
            Ok(context.done("link", id, "restarted"))
        }
    }
}

async fn list(context: &Context, kind: &str, vhost: Option<&str>) -> Result<Vec<Value>, Failure> {
    let path: Vec<&str> = [kind].into_iter().chain(vhost).collect();
    let rows = context.get(&path, vhost_named(vhost.unwrap_or_default())).await?;
    Ok(rows.as_array().cloned().unwrap_or_default())
}

/// JSON has every field.
fn show(context: &Context, rows: Vec<Value>, columns: &[&str]) -> Output {
    let rows = Value::from(rows);
    Output::new(context.lay_out(&rows, columns), rows)
}
