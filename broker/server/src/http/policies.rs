//! `/api/policies` and `/api/operator-policies`

use serde_json::{Value, json};
use warren_core::metadata::{Command, PolicySpec};
use warren_core::policy::{ApplyTo, Policy, PolicyKind};

use super::auth::Role;
use super::body::Body;
use super::call::{Call, OBJECT_METHODS, Verb};
use super::json::{List, extend, from_table, reply, with_owner};
use super::{Answer, ApiError};

pub async fn list(call: &Call, kind: PolicyKind, vhost: Option<&str>) -> Answer {
    call.expect(Verb::Get)?;
    let mut list = List::default();
    for vhost in call.vhosts(vhost)? {
        for policy in vhost.policies(kind) {
            list.push(show(&vhost.name, policy)).await;
        }
    }
    list.reply()
}

pub async fn one(call: &Call, kind: PolicyKind, vhost: &str, name: &str) -> Answer {
    call.caller.require(if kind == PolicyKind::Regular { Role::Policymaker } else { Role::Administrator })?;
    let found = call.vhost(vhost)?.policy(kind, name);
    match call.verb {
        Verb::Get => reply(show(vhost, found.ok_or_else(ApiError::not_found)?)),
        Verb::Put => {
            let answer = call.put(Command::PutPolicy(read(kind, vhost, name, call.body()?)?)).await;
            // Scripts look for RabbitMQ's words.
            answer.map_err(
                |error| if error.is_bad_request() { error.about("Validation failed") } else { error },
            )
        }
        Verb::Delete => {
            call.delete(Command::DeletePolicy { vhost: vhost.to_owned(), kind, name: name.to_owned() }).await
        }
        _ => Err(ApiError::only(OBJECT_METHODS)),
    }
}

pub fn read(kind: PolicyKind, vhost: &str, name: &str, mut body: Body) -> Result<PolicySpec, ApiError> {
    let apply_to = match body.text("apply-to")? {
        None => ApplyTo::All,
        Some(text) => ApplyTo::ALL.into_iter().find(|known| known.name() == text).ok_or_else(|| {
            let choices = ApplyTo::ALL.map(ApplyTo::name).join(", ");
            ApiError::bad_request(format!("apply-to '{text}' is not one of {choices}"))
        })?,
    };
    let spec = PolicySpec {
        vhost: vhost.to_owned(),
        kind,
        name: name.to_owned(),
        pattern: body.required_text("pattern")?,
        apply_to,
        priority: body.integer("priority")?.unwrap_or(0),
        definition: body.table("definition")?,
    };
    body.finish().map(|()| spec)
}

pub fn rule(policy: &Policy) -> Value {
    json!({
        "pattern": policy.pattern.as_str(),
        "apply-to": policy.apply_to.name(),
        "definition": from_table(&policy.definition),
        "priority": policy.priority,
    })
}

pub fn show_lasting(vhost: &str, policy: &Policy) -> Value {
    let mut shown = rule(policy);
    extend(&mut shown, json!({"vhost": vhost, "name": policy.name}));
    shown
}

fn show(vhost: &str, policy: &Policy) -> Value {
    with_owner(show_lasting(vhost, policy), &policy.owner)
}
