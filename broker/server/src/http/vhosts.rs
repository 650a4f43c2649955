//! `/api/vhosts`

use serde_json::{Map, Value, json};
use warren_core::metadata::{Command, LinkChange, Object, Vhost, VhostUpdate};
use warren_core::policy::{kind_name, parse_kind};

use super::auth::Role;
use super::body::{Body, missing};
use super::call::{Call, OBJECT_METHODS, Verb, no_content};
use super::cluster::members;
use super::json::{List, extend, from_table, reply, with_owner};
use super::queue_view::{Reports, Totals, is_reachable};
use super::queues::delete_all_if_empty;
use super::{Answer, ApiError};
use crate::broker::Broker;
use crate::links::check_host_pattern;

pub const QUEUE_DEFAULTS: &str = "warren_queue_defaults";
pub const LINK_HOSTS: &str = "warren_link_hosts";
const PROTECTED: &str = "protected_from_deletion";

pub async fn list(call: &Call) -> Answer {
    call.expect(Verb::Get)?;
    let reports = totals(call).await;
    let mut list = List::default();
    for vhost in call.vhosts_as(Role::Monitoring, None)? {
        list.push(show(call, vhost, reports.as_ref())).await;
    }
    list.reply()
}

/// They cost a report on every queue.
async fn totals(call: &Call) -> Option<Reports> {
    if call.wants_stats() { Some(call.broker.queue_reports(None).await) } else { None }
}

pub async fn one(call: &Call, name: &str) -> Answer {
    call.caller.require(Role::Administrator)?;
    match call.verb {
        Verb::Get => reply(show(call, call.vhost(name)?, totals(call).await.as_ref())),
        Verb::Put => {
            let creator = call.caller.name().map(str::to_owned);
            let (update, more) = read(&call.broker, name, creator, call.body()?)?;
            let answer = call.put(update).await?;
            for command in more {
                call.submit(command).await?;
            }
            Ok(answer)
        }
        Verb::Delete if call.flags.if_empty => delete_if_empty(call, call.vhost(name)?).await,
        Verb::Delete => {
            call.delete(Command::DeleteVhost { name: name.to_owned(), if_no_queues: false }).await
        }
        _ => Err(ApiError::only(OBJECT_METHODS)),
    }
}

pub async fn protection(call: &Call, name: &str) -> Answer {
    call.caller.require(Role::Administrator)?;
    let is_protected = match call.verb {
        Verb::Post => true,
        Verb::Delete => false,
        _ => return Err(ApiError::only("POST, DELETE")),
    };
    call.submit(Command::ProtectVhost { name: name.to_owned(), is_protected }).await?;
    no_content()
}

pub async fn link_hosts(call: &Call, name: &str) -> Answer {
    call.caller.require(Role::Administrator)?;
    call.vhost(name)?;
    let hosts = match call.verb {
        Verb::Put => {
            let mut body = call.body()?;
            let hosts = body.texts("hosts")?.ok_or_else(|| missing("hosts"))?;
            body.finish().map(|()| Some(hosts))?
        }
        Verb::Delete => None,
        _ => return Err(ApiError::only("PUT, DELETE")),
    };
    call.check_owner(&Object::Vhost(name.to_owned()))?;
    call.submit(set_link_hosts(name, hosts)?).await?;
    no_content()
}

fn set_link_hosts(vhost: &str, hosts: Option<Vec<String>>) -> Result<Command, ApiError> {
    hosts.iter().flatten().try_for_each(|host| check_host_pattern(host)).map_err(ApiError::bad_request)?;
    Ok(Command::Links(LinkChange::SetHosts { vhost: vhost.to_owned(), hosts }))
}

/// A vhost runs on every node that does.
pub fn start(call: &Call, name: &str, node: &str) -> Answer {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Post)?;
    call.vhost(name)?;
    match is_reachable(
        &call.broker,
        call.metadata.roster().named(node).ok_or_else(ApiError::not_found)?.info.id,
    ) {
        true => no_content(),
        false => Err(ApiError::unavailable(format!("node '{node}' is out of contact"))),
    }
}

/// The vhost, and its protection and link hosts if the body speaks of those.
pub fn read(
    broker: &Broker,
    name: &str,
    creator: Option<String>,
    mut body: Body,
) -> Result<(Command, Vec<Command>), ApiError> {
    let protection = body
        .optional_flag(PROTECTED)?
        .map(|is_protected| Command::ProtectVhost { name: name.to_owned(), is_protected });
    let hosts = body.texts(LINK_HOSTS)?.map(|hosts| set_link_hosts(name, Some(hosts))).transpose()?;
    let queue_type = body.text("default_queue_type")?.or(body.text("defaultqueuetype")?);
    let queue_type = queue_type.filter(|name| !matches!(name.as_str(), "" | "undefined"));
    let update = VhostUpdate {
        name: name.to_owned(),
        description: body.text("description")?.unwrap_or_default(),
        tags: body.tags()?.unwrap_or_default(),
        default_queue_type: parse_kind(
            queue_type.as_deref().unwrap_or(kind_name(broker.config().default_queue_type)),
        )
        .map_err(ApiError::bad_request)?,
        creator,
        queue_defaults: body.table(QUEUE_DEFAULTS)?,
    };
    body.finish().map(|()| (Command::PutVhost(update), protection.into_iter().chain(hosts).collect()))
}

async fn delete_if_empty(call: &Call, vhost: &Vhost) -> Answer {
    let name = vhost.name.to_string();
    vhost.check_unprotected()?;
    call.check_owner(&Object::Vhost(name.clone()))?;
    let queues: Vec<_> = call.metadata.queues_in(vhost).map(|queue| &**queue).collect();
    delete_all_if_empty(call, &queues).await?;
    match call.delete(Command::DeleteVhost { name, if_no_queues: true }).await {
        Err(error) if error.is_not_empty() => {
            Err(ApiError::unavailable("a queue was declared during the deletion"))
        }
        answer => answer,
    }
}

pub fn details(vhost: &Vhost) -> Value {
    let mut details = json!({
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": kind_name(vhost.default_queue_type),
    });
    if vhost.is_protected {
        details[PROTECTED] = true.into();
    }
    details
}

fn show(call: &Call, vhost: &Vhost, reports: Option<&Reports>) -> Value {
    let details = details(vhost);
    let nodes: Map<String, Value> = members(call)
        .map(|node| {
            let state = if is_reachable(&call.broker, node.info.id) { "running" } else { "nodedown" };
            (node.info.name.clone(), state.into())
        })
        .collect();
    let mut shown = json!({
        "name": vhost.name,
        "metadata": details,
        PROTECTED: vhost.is_protected,
        "tracing": false,
        "cluster_state": nodes,
    });
    if !vhost.queue_defaults.is_empty() {
        shown[QUEUE_DEFAULTS] = from_table(&vhost.queue_defaults);
    }
    if let Some(hosts) = &vhost.link_hosts {
        shown[LINK_HOSTS] = json!(hosts);
    }
    extend(&mut shown, details);
    if let Some(reports) = reports {
        extend(&mut shown, Totals::of(&call.metadata, &[vhost], reports).show(call));
    }
    with_owner(shown, &vhost.owner)
}
