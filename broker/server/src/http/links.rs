//! `/api/shovels` and `/api/federation-links`

use serde_json::Value;
use warren_core::metadata::{Command, Component, LinkChange, LinkId, LinkKind, Vhost};

use super::auth::Role;
use super::call::{Call, Verb, no_content};
use super::json::{List, reply};
use super::{Answer, ApiError};
use crate::links::status::{Survey, short_id};

/// A monitor sees every vhost's links, and a policymaker those of its own.
fn visible<'a>(call: &'a Call, vhost: Option<&str>) -> Result<Vec<&'a Vhost>, ApiError> {
    if !call.caller.is(Role::Policymaker) {
        call.caller.require(Role::Monitoring)?;
    }
    call.vhosts_as(Role::Monitoring, vhost)
}

async fn list(call: &Call, vhost: Option<&str>, show: impl Fn(&Survey, &Vhost) -> Vec<Value>) -> Answer {
    let vhosts = visible(call, vhost)?;
    call.expect(Verb::Get)?;
    let (survey, mut list) = (Survey::take(&call.broker, vhost).await, List::default());
    for vhost in vhosts {
        for link in show(&survey, vhost) {
            list.push(link).await;
        }
    }
    list.reply()
}

pub async fn shovels(call: &Call, vhost: Option<&str>) -> Answer {
    list(call, vhost, Survey::shovels).await
}

pub async fn federation(call: &Call, vhost: Option<&str>, only_down: bool) -> Answer {
    let is_wanted = |link: &Value| !only_down || link["status"] == "error";
    list(call, vhost, |survey, vhost| survey.federation(vhost).into_iter().filter(is_wanted).collect()).await
}

pub async fn shovel(call: &Call, vhost: &str, name: &str) -> Answer {
    let component = Component::Shovel;
    match call.verb {
        Verb::Get => {
            let found = visible(call, Some(vhost))?.pop().and_then(|vhost| vhost.parameter(component, name));
            let parameter = found.ok_or_else(ApiError::not_found)?;
            reply(Survey::take(&call.broker, Some(vhost)).await.shovel(parameter))
        }
        Verb::Delete => {
            call.caller.require(Role::Policymaker)?;
            let (vhost, name) = (call.vhost(vhost)?.name.to_string(), name.to_owned());
            call.delete(Command::Links(LinkChange::DeleteParameter { vhost, component, name })).await
        }
        _ => Err(ApiError::only("GET, DELETE")),
    }
}

pub async fn restart_shovel(call: &Call, vhost: &str, name: &str) -> Answer {
    call.caller.require(Role::Policymaker)?;
    call.expect(Verb::Delete)?;
    if call
        .vhost(vhost)?
        .parameter(Component::Shovel, name)
        .ok_or_else(ApiError::not_found)?
        .finished
        .is_some()
    {
        return Err(ApiError::conflict(
            "the shovel has finished: to run it again, delete it and set it anew",
        ));
    }
    restart(call, LinkId::shovel(vhost, name)).await
}

pub async fn restart_federation(call: &Call, vhost: &str, id: &str) -> Answer {
    call.caller.require(Role::Policymaker)?;
    call.expect(Verb::Delete)?;
    let vhost = call.vhost(vhost)?;
    let is_it =
        |link: &&LinkId| link.vhost == vhost.name && link.kind != LinkKind::Shovel && short_id(link) == id;
    let link = call.metadata.link_homes().keys().find(is_it).ok_or_else(ApiError::not_found)?.clone();
    restart(call, link).await
}

async fn restart(call: &Call, link: LinkId) -> Answer {
    call.submit(Command::Links(LinkChange::Restart(link))).await?;
    no_content()
}
