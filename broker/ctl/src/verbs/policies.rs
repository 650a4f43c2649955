//! Policies and operator policies.

use clap::{Args, Subcommand};
use serde_json::json;

use super::InVhost;
use crate::context::{Context, json_object, vhost_named};
use crate::failure::Failure;
use crate::output::Output;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Makes or replaces a policy.
    #[command(name = "set_policy")]
    Set(Policy),
    /// Deletes a policy.
    #[command(name = "clear_policy")]
    Clear(Named),
    /// Makes or replaces an operator policy, which caps what policies and arguments may ask for.
    SetOperatorPolicy(Policy),
    /// Deletes an operator policy.
    ClearOperatorPolicy(Named),
}

#[derive(Args)]
pub struct Named {
    #[command(flatten)]
    place: InVhost,
    name: String,
}

#[derive(Args)]
pub struct Policy {
    #[command(flatten)]
    named: Named,
    /// A regular expression over names.
    pattern: String,
    /// A JSON object, as in '{"max-length": 1000}'.
    definition: String,
    /// Of the policies that match, the highest applies.
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// all, exchanges, queues, classic_queues, quorum_queues or streams [default: all; for an operator policy, queues]
    #[arg(long, value_name = "KIND")]
    apply_to: Option<String>,
}

pub async fn run(context: &Context, verb: &Verb) -> Result<Output, Failure> {
    match verb {
        Verb::Set(policy) => set(context, "policies", policy, "all").await,
        Verb::SetOperatorPolicy(policy) => set(context, "operator-policies", policy, "queues").await,
        Verb::Clear(named) => clear(context, "policies", named).await,
        Verb::ClearOperatorPolicy(named) => clear(context, "operator-policies", named).await,
    }
}

async fn set(context: &Context, kind: &str, policy: &Policy, apply_to: &str) -> Result<Output, Failure> {
    let Named { place: InVhost { vhost }, name } = &policy.named;
    let body = json!({
        "pattern": policy.pattern,
        "definition": json_object(&policy.definition, "the definition")?,
        "priority": policy.priority,
        "apply-to": policy.apply_to.as_deref().unwrap_or(apply_to),
    });
    context.put(&[kind, vhost, name], &body, vhost_named(vhost)).await?;
    Ok(context.done("policy", name, "set"))
}

async fn clear(context: &Context, kind: &str, Named { place, name }: &Named) -> Result<Output, Failure> {
    context
        .delete(&[kind, &place.vhost, name], format!("policy '{name}' in {}", vhost_named(&place.vhost)))
        .await?;
    Ok(context.done("policy", name, "cleared"))
}
