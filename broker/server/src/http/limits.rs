//! `/api/vhost-limits` and `/api/user-limits`

use serde_json::{Value, json};
use warren_core::metadata::{Command, Limit, Limits};

use super::auth::Role;
use super::body::missing;
use super::call::{Call, Verb, no_content};
use super::json::List;
use super::{Answer, ApiError};

pub fn show(limits: &Limits) -> Value {
    limits.iter().map(|(limit, value)| (limit.name(), value)).collect()
}

pub async fn of_vhosts(call: &Call, only: Option<&str>) -> Answer {
    let vhosts = call.vhosts_as(Role::Monitoring, only)?;
    list(call, "vhost", vhosts.into_iter().map(|vhost| (&*vhost.name, &vhost.limits)).collect()).await
}

pub async fn set_for_vhost(call: &Call, vhost: &str, limit: &str) -> Answer {
    let (limit, value) = read(call, &Limit::OF_VHOSTS, limit)?;
    call.change(Command::SetVhostLimit { vhost: vhost.to_owned(), limit, value }).await?;
    no_content()
}

pub async fn of_users(call: &Call) -> Answer {
    let is_visible = |name: &str| call.caller.is(Role::Administrator) || call.caller.name() == Some(name);
    let users = call.metadata.users().filter(|user| is_visible(&user.name));
    let entries = users.map(|user| (&*user.name, &user.limits)).collect();
    list(call, "user", entries).await
}

pub async fn of_user(call: &Call, name: &str) -> Answer {
    if call.caller.name() != Some(name) {
        call.caller.require(Role::Administrator)?;
    }
    let user = call.metadata.user(name).ok_or_else(ApiError::not_found)?;
    list(call, "user", vec![(name, &user.limits)]).await
}

pub async fn set_for_user(call: &Call, user: &str, limit: &str) -> Answer {
    let (limit, value) = read(call, &Limit::OF_USERS, limit)?;
    call.change(Command::SetUserLimit { user: user.to_owned(), limit, value }).await?;
    no_content()
}

async fn list(call: &Call, subject: &str, entries: Vec<(&str, &Limits)>) -> Answer {
    call.expect(Verb::Get)?;
    let mut list = List::default();
    for (name, limits) in entries {
        if *limits != Limits::default() {
            list.push(json!({subject: name, "value": show(limits)})).await;
        }
    }
    list.reply()
}

/// The limit that a `PUT` sets or a `DELETE` clears.
fn read(call: &Call, known: &[Limit], name: &str) -> Result<(Limit, Option<i64>), ApiError> {
    call.caller.require(Role::Administrator)?;
    let unknown = || {
        let names: Vec<_> = known.iter().map(|limit| limit.name()).collect();
        ApiError::bad_request(format!("'{name}' is not a limit: use {}", names.join(" or ")))
    };
    let limit = known.iter().copied().find(|limit| limit.name() == name).ok_or_else(unknown);
    match call.verb {
        Verb::Put => {
            let mut body = call.body()?;
            let value = body.integer("value")?.ok_or_else(|| missing("value"))?;
            body.finish()?;
            Ok((limit?, Some(value)))
        }
        Verb::Delete => Ok((limit?, None)),
        _ => Err(ApiError::only("PUT, DELETE")),
    }
}
