//! `/api/connections`, for every protocol.

use futures::future::join_all;
use serde_json::{Value, json};
use warren_core::ids::NodeId;
use warren_core::metadata::QueueRecord;

use super::auth::Role;
use super::call::{Call, Verb, no_content};
use super::json::{List, extend, from_table, reply};
use super::{Answer, ApiError, rates};
use crate::directory::{ConnectionReport, Protocol, Selection};
use crate::traffic::Octets;

const CLOSINGS_AT_ONCE: usize = 64;

/// A connection, and the node that it is on.
pub type Found = (NodeId, ConnectionReport);

/// What the caller may list: with the monitoring tag everything, and otherwise its own connections.
pub async fn visible(
    call: &Call,
    protocol: Option<Protocol>,
    vhost: Option<&str>,
) -> Result<Vec<Found>, ApiError> {
    call.expect(Verb::Get)?;
    if vhost.is_some() {
        call.vhosts_as(Role::Monitoring, vhost)?;
    }
    let user = call.caller.name().filter(|_| !call.caller.is(Role::Monitoring)).map(Into::into);
    Ok(call.broker.connections(Selection { protocol, vhost: vhost.map(Into::into), user, name: None }).await)
}

pub async fn named(call: &Call, selection: Selection, name: &str) -> Result<Found, ApiError> {
    let selection = Selection { name: Some(name.to_owned()), ..selection };
    let found = call.broker.connections(selection).await.pop().ok_or_else(ApiError::not_found)?;
    check_oversight(call, &found.1.profile.login.user).map(|()| found)
}

/// Another user's connection takes the monitoring tag to see, and the administrator's to close.
fn check_oversight(call: &Call, user: &str) -> Result<(), ApiError> {
    match call.verb {
        _ if call.caller.name() == Some(user) => Ok(()),
        Verb::Delete => call.caller.require(Role::Administrator),
        _ => call.caller.require(Role::Monitoring),
    }
}

pub async fn list(call: &Call, protocol: Option<Protocol>, vhost: Option<&str>) -> Answer {
    list_of(call, visible(call, protocol, vhost).await?).await
}

async fn list_of(call: &Call, connections: Vec<Found>) -> Answer {
    let mut list = List::default();
    for found in connections {
        list.push(show(call, &found)).await;
    }
    list.reply()
}

pub async fn one(call: &Call, selection: Selection, name: &str) -> Answer {
    match call.verb {
        Verb::Get => reply(show(call, &named(call, selection, name).await?)),
        Verb::Delete => close(call, vec![named(call, selection, name).await?]).await,
        _ => Err(ApiError::only("GET, DELETE")),
    }
}

pub async fn sessions(call: &Call, name: &str) -> Answer {
    call.expect(Verb::Get)?;
    let (_, ConnectionReport { profile, activity, .. }) = named(call, Selection::default(), name).await?;
    match profile.protocol {
        Protocol::Amqp10 => reply(json!(activity.sessions)),
        _ => Err(ApiError::bad_request("only an AMQP 1.0 connection has sessions")),
    }
}

pub async fn of_user(call: &Call, user: &str) -> Answer {
    check_oversight(call, user)?;
    let selection = Selection { user: Some(user.into()), ..Selection::default() };
    match call.verb {
        Verb::Get => list_of(call, call.broker.connections(selection).await).await,
        Verb::Delete => close(call, call.broker.connections(selection).await).await,
        _ => Err(ApiError::only("GET, DELETE")),
    }
}

async fn close(call: &Call, connections: Vec<Found>) -> Answer {
    let reason = call.reason.as_deref().unwrap_or("Closed via management plugin");
    let mut are_told = true;
    for batch in connections.chunks(CLOSINGS_AT_ONCE) {
        let mut closings = Vec::new();
        for (node, connection) in batch {
            closings.push(call.broker.close_connection(*node, connection.client, reason.to_owned()));
        }
        are_told &= !join_all(closings).await.contains(&false);
    }
    if are_told {
        no_content()
    } else {
        Err(ApiError::unavailable("a connection could not be told to close"))
    }
}

pub fn node_name(call: &Call, node: NodeId) -> Option<&str> {
    call.metadata.roster().get(node).map(|node| node.info.name.as_str())
}

/// The fields by which other objects name their connection.
pub fn details(call: &Call, (node, ConnectionReport { profile, .. }): &Found) -> Value {
    json!({
        "name": profile.ends.name(),
        "node": node_name(call, *node),
        "user": profile.login.user,
        "peer_host": profile.ends.peer.ip(),
        "peer_port": profile.ends.peer.port(),
    })
}

pub fn queue_details(queue: &QueueRecord) -> Value {
    json!({"name": queue.name, "vhost": queue.vhost})
}

/// `None` where consumers do not take turns.
pub fn activity_fields(is_active: Option<bool>) -> Value {
    let status = match is_active {
        None => "up",
        Some(true) => "single_active",
        Some(false) => "waiting",
    };
    json!({"active": is_active.unwrap_or(true), "activity_status": status})
}

fn show(call: &Call, found @ (_, ConnectionReport { profile, activity, .. }): &Found) -> Value {
    let client_properties = from_table(&profile.client_properties);
    let mut shown = details(call, found);
    if let Some(name) = client_properties.get("connection_name") {
        shown["user_provided_name"] = name.clone();
    }
    let protocol = match profile.protocol {
        Protocol::Amqp091 => "AMQP 0-9-1",
        Protocol::Amqp10 => "AMQP 1-0",
        Protocol::Stream => "stream",
    };
    let more = json!({
        "vhost": profile.login.vhost,
        "protocol": protocol,
        "type": "network",
        "state": if activity.is_blocked { "blocked" } else { "running" },
        "host": profile.ends.local.ip(),
        "port": profile.ends.local.port(),
        "ssl": profile.ends.is_encrypted,
        "auth_mechanism": profile.mechanism,
        "frame_max": profile.frame_max,
        "channel_max": profile.channel_max,
        "channels": activity.channels,
        "timeout": profile.heartbeat.unwrap_or_default().as_secs(),
        "connected_at": profile.connected_at,
        "client_properties": client_properties,
    });
    extend(&mut shown, more);
    let octets = [("recv_oct", Octets::READ), ("send_oct", Octets::WRITTEN)];
    extend(&mut shown, rates::show(&[&activity.octets], &octets, call.flags.pasts.data));
    shown
}
