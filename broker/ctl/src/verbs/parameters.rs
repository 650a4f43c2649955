//! Runtime parameters, global parameters and the cluster's name.

use clap::Subcommand;
use serde_json::{Value, json};
use warren_api::client::Path;

use super::InVhost;
use crate::context::{Context, vhost_named};
use crate::failure::{Failure, Status};
use crate::output::Output;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Sets a parameter of a vhost to a JSON object, or an upstream set to a list.
    SetParameter {
        #[command(flatten)]
        place: InVhost,
        component: String,
        name: String,
        value: String,
    },
    /// Removes a parameter of a vhost.
    ClearParameter {
        #[command(flatten)]
        place: InVhost,
        component: String,
        name: String,
    },
    /// Lists a vhost's parameters.
    ListParameters(InVhost),
    /// Sets a parameter of the cluster to any JSON.
    SetGlobalParameter { name: String, value: String },
    /// Removes a parameter of the cluster.
    ClearGlobalParameter { name: String },
    /// Sets the name that clients and metrics know the cluster by.
    SetClusterName { name: String },
}

fn parse(value: &str) -> Result<Value, Failure> {
    serde_json::from_str(value)
        .map_err(|error| Failure::new(Status::Usage, format!("the value is not JSON: {error}")))
}

pub async fn run(context: &Context, verb: &Verb) -> Result<Output, Failure> {
    match verb {
        Verb::SetParameter { place: InVhost { vhost }, component, name, value } => {
            let body = json!({"value": parse(value)?});
            context.put(&["parameters", component, vhost, name], &body, vhost_named(vhost)).await?;
            Ok(context.done("parameter", name, "set"))
        }
        Verb::ClearParameter { place: InVhost { vhost }, component, name } => {
            let missing = format!("parameter '{name}' of {component} in {}", vhost_named(vhost));
            context.delete(&["parameters", component, vhost, name], missing).await?;
            Ok(context.done("parameter", name, "cleared"))
        }
        Verb::ListParameters(InVhost { vhost }) => {
            context.get(&["vhost-limits", vhost], vhost_named(vhost)).await?;
            let all: Vec<Value> = context.broker.get(&Path::new(["parameters"])).await?;
            let rows = all.into_iter().filter(|parameter| parameter["vhost"] == **vhost);
            Ok(context.list(&rows.collect(), &["component", "name", "value"]))
        }
        Verb::SetGlobalParameter { name, value } => {
            let value = parse(value)?;
            context.broker.put(&Path::new(["global-parameters", name]), &json!({"value": value})).await?;
            Ok(context.done("parameter", name, "set"))
        }
        Verb::ClearGlobalParameter { name } => {
            context.delete(&["global-parameters", name], format!("global parameter '{name}'")).await?;
            Ok(context.done("parameter", name, "cleared"))
        }
        Verb::SetClusterName { name } => {
            context.broker.put(&Path::new(["cluster-name"]), &json!({"name": name})).await?;
            Ok(context.done("cluster", name, "named"))
        }
    }
}
