//! `/api/permissions` and `/api/topic-permissions`

use serde_json::{Value, json};
use warren_core::access::{Permission, TopicPermission};
use warren_core::metadata::{Command, Vhost};

use super::auth::Role;
use super::body::Body;
use super::call::{Call, OBJECT_METHODS, Verb};
use super::json::{List, reply, with_owner};
use super::{Answer, ApiError};

pub async fn list(call: &Call, vhost: Option<&str>, user: Option<&str>) -> Answer {
    let mut list = List::default();
    for vhost in scope(call, vhost, user)? {
        for (name, permission) in vhost.permissions() {
            if user.is_none_or(|user| user == &**name) {
                list.push(show(&vhost.name, name, permission)).await;
            }
        }
    }
    list.reply()
}

pub async fn list_topics(call: &Call, vhost: Option<&str>, user: Option<&str>) -> Answer {
    let mut list = List::default();
    for vhost in scope(call, vhost, user)? {
        for (name, exchange, permission) in vhost.topic_permissions() {
            if user.is_none_or(|user| user == &**name) {
                list.push(show_topic(&vhost.name, name, exchange, permission)).await;
            }
        }
    }
    list.reply()
}

fn scope<'a>(call: &'a Call, vhost: Option<&str>, user: Option<&str>) -> Result<Vec<&'a Vhost>, ApiError> {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Get)?;
    if user.is_some_and(|user| call.metadata.user(user).is_none()) {
        return Err(ApiError::not_found());
    }
    call.vhosts(vhost)
}

pub async fn one(call: &Call, vhost: &str, user: &str) -> Answer {
    call.caller.require(Role::Administrator)?;
    let (vhost, user) = (vhost.to_owned(), user.to_owned());
    match call.verb {
        Verb::Get => reply(show(
            &vhost,
            &user,
            call.metadata.permission(&vhost, &user).ok_or_else(ApiError::not_found)?,
        )),
        Verb::Put => put(call, read(vhost, user, call.body()?)?).await,
        Verb::Delete => call.delete(Command::DeletePermission { vhost, user }).await,
        _ => Err(ApiError::only(OBJECT_METHODS)),
    }
}

pub async fn topics(call: &Call, vhost: &str, user: &str, exchange: Option<&str>) -> Answer {
    call.caller.require(Role::Administrator)?;
    let (vhost, user) = (vhost.to_owned(), user.to_owned());
    match (call.verb, exchange) {
        (Verb::Get, _) => {
            let shown: Vec<_> = (call.vhost(&vhost)?.topic_permissions())
                .filter(|(name, on, _)| {
                    ***name == *user && exchange.is_none_or(|exchange| exchange == &***on)
                })
                .map(|(_, on, permission)| show_topic(&vhost, &user, on, permission))
                .collect();
            if shown.is_empty() { Err(ApiError::not_found()) } else { reply(shown) }
        }
        (Verb::Put, None) => put(call, read_topic(vhost, user, call.body()?)?).await,
        (Verb::Delete, _) => {
            call.delete(Command::DeleteTopicPermission { vhost, user, exchange: exchange.map(str::to_owned) })
                .await
        }
        (_, None) => Err(ApiError::only(OBJECT_METHODS)),
        (_, Some(_)) => Err(ApiError::only("GET, DELETE")),
    }
}

pub fn read(vhost: String, user: String, mut body: Body) -> Result<Command, ApiError> {
    let [configure, write, read] = ["configure", "write", "read"].map(|field| body.required_text(field));
    let command = Command::PutPermission { vhost, user, configure: configure?, write: write?, read: read? };
    body.finish().map(|()| command)
}

pub fn read_topic(vhost: String, user: String, mut body: Body) -> Result<Command, ApiError> {
    let [exchange, write, read] = ["exchange", "write", "read"].map(|field| body.required_text(field));
    let command =
        Command::PutTopicPermission { vhost, user, exchange: exchange?, write: write?, read: read? };
    body.finish().map(|()| command)
}

/// Here RabbitMQ answers a missing vhost or user with 400. An owner gets 404, to tell it to wait for them.
async fn put(call: &Call, command: Command) -> Answer {
    match call.put(command).await {
        Err(error) if error.is_missing_object() && call.owner.is_none() => {
            Err(ApiError::bad_request("vhost_or_user_not_found"))
        }
        answer => answer,
    }
}

fn show(vhost: &str, user: &str, permission: &Permission) -> Value {
    let shown = json!({
        "user": user,
        "vhost": vhost,
        "configure": permission.configure.as_str(),
        "write": permission.write.as_str(),
        "read": permission.read.as_str(),
    });
    with_owner(shown, &permission.owner)
}

fn show_topic(vhost: &str, user: &str, exchange: &str, permission: &TopicPermission) -> Value {
    let TopicPermission { write, read, owner, .. } = permission;
    with_owner(
        json!({"user": user, "vhost": vhost, "exchange": exchange, "write": write, "read": read}),
        owner,
    )
}
