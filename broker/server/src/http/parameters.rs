//! `/api/parameters` and `/api/global-parameters`
//!
//! A vhost's limits and its operator policies are parameters in RabbitMQ, so they can be reached as such.

use serde_json::{Value, json};
use warren_core::metadata::bounds::MAX_NAME_BYTES;
use warren_core::metadata::{
    Command, Component, Limit, Limits, LinkChange, Metadata, Outcome, Parameter, Vhost,
};
use warren_core::policy::PolicyKind;

use super::auth::Role;
use super::body::{Body, missing};
use super::call::{Call, OBJECT_METHODS, Verb, no_content, written};
use super::json::{List, reply, with_owner};
use super::{Answer, ApiError, limits, policies};
use crate::broker::CLUSTER_NAME;
use crate::links;

const LIMITS: &str = "vhost-limits";
const OPERATOR_POLICY: &str = "operator_policy";

pub async fn one(call: &Call, component: &str, vhost: &str, name: &str) -> Answer {
    call.caller.require(Role::Policymaker)?;
    match Component::named(component) {
        Some(component) => of_a_link(call, component, call.vhost(vhost)?, name).await,
        None => of_limits_or_policy(call, component, call.vhost(vhost)?, name).await,
    }
}

pub fn of_vhost(vhost: &Vhost) -> impl Iterator<Item = Value> + Send {
    let limits = (vhost.limits != Limits::default()).then(|| (LIMITS, "limits", limits::show(&vhost.limits)));
    let policies =
        vhost.policies(PolicyKind::Operator).map(|it| (OPERATOR_POLICY, &*it.name, policies::rule(it)));
    let show = |(component, name, value)| json!({"vhost": vhost.name, "component": component, "name": name, "value": value});
    limits.into_iter().chain(policies).map(show)
}

pub fn show_lasting(Parameter { spec, .. }: &Parameter) -> Value {
    let value = links::shown_value(spec);
    json!({"vhost": spec.vhost, "component": spec.component.name(), "name": spec.name, "value": value})
}

fn show(parameter: &Parameter) -> Value {
    with_owner(show_lasting(parameter), &parameter.owner)
}

async fn of_a_link(call: &Call, component: Component, vhost: &Vhost, name: &str) -> Answer {
    match call.verb {
        Verb::Get => reply(show(vhost.parameter(component, name).ok_or_else(ApiError::not_found)?)),
        Verb::Put => {
            let mut body = call.body()?;
            body.text("component")?;
            let value = body.any("value").ok_or_else(|| missing("value"))?;
            body.finish()?;
            let author = call.caller.name().filter(|_| !call.caller.is(Role::Administrator));
            let spec = links::admit(&call.metadata, vhost, component, name, value, author)
                .map_err(|refusal| ApiError::bad_request(format!("Validation failed: {refusal}")))?;
            call.put(Command::Links(LinkChange::PutParameter(spec))).await
        }
        Verb::Delete => {
            let (vhost, name) = (vhost.name.to_string(), name.to_owned());
            call.delete(Command::Links(LinkChange::DeleteParameter { vhost, component, name })).await
        }
        _ => Err(ApiError::only(OBJECT_METHODS)),
    }
}

pub async fn list(call: &Call, component: Option<&str>, vhost: Option<&str>) -> Answer {
    call.caller.require(Role::Policymaker)?;
    call.expect(Verb::Get)?;
    let mut list = List::default();
    for vhost in call.vhosts(vhost)? {
        let parameters: Vec<Value> = of_vhost(vhost).chain(vhost.parameters().map(|it| show(it))).collect();
        for parameter in parameters {
            if component.is_none_or(|wanted| parameter["component"] == wanted) {
                list.push(parameter).await;
            }
        }
    }
    list.reply()
}

async fn of_limits_or_policy(call: &Call, component: &str, vhost: &Vhost, name: &str) -> Answer {
    let present = of_vhost(vhost).find(|it| it["component"] == component && it["name"] == name);
    let value = match call.verb {
        Verb::Get => return reply(present.ok_or_else(ApiError::not_found)?),
        Verb::Put => {
            let mut body = call.body()?;
            body.text("component")?;
            let value = body.required_object("value")?;
            body.finish().map(|()| Some(value))?
        }
        Verb::Delete => None,
        _ => return Err(ApiError::only(OBJECT_METHODS)),
    };
    // Both components bind the vhost's policymakers.
    call.caller.require(Role::Administrator)?;
    if value.is_none() && present.is_none() {
        return Err(ApiError::not_found());
    }
    for command in commands(component, &vhost.name, name, value)? {
        call.change(command).await?;
    }
    Ok(written(if present.is_none() { Outcome::Created } else { Outcome::Changed }))
}

/// The changes that give a parameter this value, or clear it.
pub fn commands(
    component: &str,
    vhost: &str,
    name: &str,
    value: Option<Body>,
) -> Result<Vec<Command>, ApiError> {
    let kind = PolicyKind::Operator;
    match (component, value) {
        (LIMITS, _) if name != "limits" => {
            Err(ApiError::bad_request(format!("the parameter of {LIMITS} is named 'limits'")))
        }
        (LIMITS, value) => {
            let mut value = value.unwrap_or_default();
            let set = |limit: Limit| {
                Ok(Command::SetVhostLimit {
                    vhost: vhost.to_owned(),
                    limit,
                    value: value.integer(limit.name())?,
                })
            };
            let commands = Limit::OF_VHOSTS.into_iter().map(set).collect::<Result<_, ApiError>>()?;
            value.finish().map(|()| commands)
        }
        (OPERATOR_POLICY, Some(value)) => {
            Ok(vec![Command::PutPolicy(policies::read(kind, vhost, name, value)?)])
        }
        (OPERATOR_POLICY, None) => {
            Ok(vec![Command::DeletePolicy { vhost: vhost.to_owned(), kind, name: name.to_owned() }])
        }
        _ => Err(ApiError::bad_request(format!("Warren has no component '{component}'"))),
    }
}

pub fn global_value(metadata: &Metadata, name: &str) -> Option<Value> {
    serde_json::from_str(metadata.global_parameter(name)?).ok()
}

/// A cluster has a name before it is given one.
fn show_global(call: &Call, name: &str) -> Option<Value> {
    let value = if name == CLUSTER_NAME {
        call.broker.cluster_name().into()
    } else {
        global_value(&call.metadata, name)?
    };
    Some(json!({"name": name, "value": value}))
}

pub fn list_global(call: &Call) -> Answer {
    call.caller.require(Role::Policymaker)?;
    call.expect(Verb::Get)?;
    let others = call.metadata.global_parameters().map(|(name, _)| name).filter(|&name| name != CLUSTER_NAME);
    reply(Value::from_iter(
        [CLUSTER_NAME].into_iter().chain(others).filter_map(|name| show_global(call, name)),
    ))
}

pub async fn global(call: &Call, name: &str) -> Answer {
    // A policymaker may be one tenant's, and these are the whole cluster's.
    call.caller.require(if call.verb == Verb::Get { Role::Policymaker } else { Role::Administrator })?;
    match call.verb {
        Verb::Get => reply(show_global(call, name).ok_or_else(ApiError::not_found)?),
        Verb::Put => call.put(read_global(name, call.body()?)?).await,
        Verb::Delete => call.delete(Command::SetGlobalParameter { name: name.to_owned(), value: None }).await,
        _ => Err(ApiError::only(OBJECT_METHODS)),
    }
}

pub fn read_global(name: &str, mut body: Body) -> Result<Command, ApiError> {
    let value = body.any("value").ok_or_else(|| missing("value"))?;
    body.finish()?;
    set_global(name, &value)
}

fn set_global(name: &str, value: &Value) -> Result<Command, ApiError> {
    if name == CLUSTER_NAME && !value.as_str().is_some_and(|text| (1..=MAX_NAME_BYTES).contains(&text.len()))
    {
        return Err(ApiError::bad_request(format!(
            "a cluster's name must be a string of 1 to {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok(Command::SetGlobalParameter { name: name.to_owned(), value: Some(value.to_string()) })
}

pub async fn cluster_name(call: &Call) -> Answer {
    match call.verb {
        Verb::Get => reply(json!({"name": call.broker.cluster_name()})),
        Verb::Put => {
            call.caller.require(Role::Administrator)?;
            let mut body = call.body()?;
            let name = body.required_text("name")?;
            body.finish()?;
            call.change(set_global(CLUSTER_NAME, &name.into())?).await?;
            no_content()
        }
        _ => Err(ApiError::only("GET, PUT")),
    }
}
