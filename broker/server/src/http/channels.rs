//! `/api/channels`

use serde_json::{Value, json};

use super::call::{Call, Verb};
use super::connections::{Found, details, named, visible};
use super::json::{List, reply};
use super::{Answer, ApiError, consumers, rates};
use crate::directory::{ChannelReport, Protocol, Selection};

pub async fn list(call: &Call, vhost: Option<&str>) -> Answer {
    list_of(call, &visible(call, Some(Protocol::Amqp091), vhost).await?).await
}

pub async fn of_connection(call: &Call, name: &str) -> Answer {
    call.expect(Verb::Get)?;
    list_of(call, &[named(call, Selection::default(), name).await?]).await
}

async fn list_of(call: &Call, connections: &[Found]) -> Answer {
    let mut list = List::default();
    for found in connections {
        for channel in &found.1.activity.channel_reports {
            list.push(show(call, found, channel)).await;
        }
    }
    list.reply()
}

/// A channel's name is its connection's, and then its number in brackets.
pub async fn one(call: &Call, name: &str) -> Answer {
    call.expect(Verb::Get)?;
    let parts = name.strip_suffix(')').and_then(|name| name.rsplit_once(" ("));
    let (connection, number) = parts.ok_or_else(ApiError::not_found)?;
    let found = named(call, Selection::default(), connection).await?;
    let channel = found.1.activity.channel_reports.iter().find(|it| number.parse() == Ok(it.number));
    let channel = channel.ok_or_else(ApiError::not_found)?;
    let mut shown = show(call, &found, channel);
    let is_here = |consumer: &Value| consumer["channel_details"]["number"] == channel.number;
    let reports = consumers::turns(call, std::slice::from_ref(&found)).await;
    shown["consumer_details"] =
        consumers::of_connection(call, &found, &reports, None).filter(is_here).collect();
    reply(shown)
}

fn show(call: &Call, found: &Found, channel: &ChannelReport) -> Value {
    let (profile, connection) = (&found.1.profile, details(call, found));
    json!({
        "name": format!("{} ({})", profile.ends.name(), channel.number),
        "number": channel.number,
        "node": connection["node"],
        "user": profile.login.user,
        "vhost": profile.login.vhost,
        "state": if found.1.activity.is_blocked { "flow" } else { "running" },
        "confirm": channel.confirms,
        "transactional": channel.is_transactional,
        "consumer_count": channel.consumers,
        "prefetch_count": channel.prefetch,
        "global_prefetch_count": channel.global_prefetch,
        "messages_unacknowledged": channel.unacknowledged,
        "messages_unconfirmed": channel.unconfirmed,
        "messages_uncommitted": channel.uncommitted,
        "acks_uncommitted": channel.uncommitted_acks,
        "message_stats": rates::show(&[&channel.traffic], &rates::MESSAGES, call.flags.pasts.messages),
        "connection_details": connection,
    })
}
