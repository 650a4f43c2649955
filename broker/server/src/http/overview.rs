//! `/api/overview` and the other routes that describe the broker as a whole.
//!
//! Typed clients fail on a missing field, so those that only Erlang could fill have neutral values.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use warren_core::ids::NodeId;
use warren_core::metadata::ExchangeKind;
use warren_core::trend::Measured;

use super::auth::Role;
use super::call::{Call, Verb, no_content};
use super::cluster::members;
use super::json::{extend, reply};
use super::queue_view::Totals;
use super::{Answer, ApiError, parameters, rates};
use crate::COMPATIBLE_VERSION;
use crate::broker::NodeReport;
use crate::traffic::Figure;

const NODE_CHURN: [(&str, usize); 5] = [
    ("connection_created", Figure::ConnectionsOpened as usize),
    ("connection_closed", Figure::ConnectionsClosed as usize),
    ("channel_created", Figure::ChannelsOpened as usize),
    ("channel_closed", Figure::ChannelsClosed as usize),
    ("queue_declared", Figure::QueuesDeclared as usize),
];
const CLUSTER_CHURN: [(&str, usize); 2] =
    [("queue_created", Figure::QueuesCreated as usize), ("queue_deleted", Figure::QueuesDeleted as usize)];
const LENGTHS: [(&str, Figure); 3] = [
    ("messages", Figure::Messages),
    ("messages_ready", Figure::Ready),
    ("messages_unacknowledged", Figure::Unsettled),
];

const FEATURES: [(&str, &str); 14] = [
    ("detailed_queues_endpoint", "The route queues/detailed"),
    ("implicit_default_bindings", "Every queue is bound to the default exchange"),
    ("khepri_db", "Metadata is replicated by Raft, in Warren's own store"),
    ("quorum_queue", "Quorum queues"),
    ("quorum_queue_non_voters", "A new member catches up before it votes"),
    ("rabbitmq_4.0.0", "The behaviour of RabbitMQ 4.0"),
    ("rabbitmq_4.1.0", "The behaviour of RabbitMQ 4.1"),
    ("rabbitmq_4.2.0", "The behaviour of RabbitMQ 4.2"),
    ("rabbitmq_4.3.0", "The behaviour of RabbitMQ 4.3"),
    ("stream_filtering", "Filtering of streams"),
    ("stream_queue", "Streams"),
    ("stream_single_active_consumer", "A single active consumer for streams"),
    ("user_limits", "Connection and channel limits for a user"),
    ("virtual_host_metadata", "Descriptions and tags on vhosts"),
];

pub async fn overview(call: &Call) -> Answer {
    call.expect(Verb::Get)?;
    let vhosts = call.vhosts_as(Role::Monitoring, None)?;
    let (pasts, broker) = (call.flags.pasts, &call.broker);
    let span = pasts.lengths.age.max(pasts.messages.age);
    let (queues, mut nodes) = tokio::join!(broker.queue_reports(None), broker.node_reports(span));
    // Traffic is counted by node, not by vhost, so it is for those who may see all of it.
    if !call.caller.is(Role::Monitoring) {
        nodes.clear();
    }
    let sum = |count: fn(&NodeReport) -> u64| nodes.values().map(count).sum::<u64>();
    let totals = Totals::of(&call.metadata, &vhosts, &queues);
    let mut shown = json!({
        "cluster_name": call.broker.cluster_name(),
        "node": call.broker.config().node_name,
        "cluster_tags": parameters::global_value(&call.metadata, "cluster_tags").filter(Value::is_object).unwrap_or(json!({})),
        "node_tags": {},
        "product_name": "RabbitMQ",
        "product_version": COMPATIBLE_VERSION,
        "management_version": COMPATIBLE_VERSION,
        "default_queue_type": warren_core::policy::kind_name(call.broker.config().default_queue_type),
        "disable_stats": false,
        "enable_queue_totals": true,
        "is_op_policy_updating_enabled": true,
        "statistics_db_event_queue": 0,
        "contexts": [],
        "listeners": listeners(call, &nodes),
        "queue_totals": totals.lengths(call),
    });
    shown["object_totals"] = json!({
        "connections": sum(|node| node.connections),
        "channels": sum(|node| node.channels),
        "consumers": totals.consumers(),
        "queues": vhosts.iter().map(|vhost| vhost.queue_count()).sum::<usize>(),
        "exchanges": vhosts.iter().map(|vhost| vhost.exchanges().len()).sum::<usize>(),
    });
    let figures: Vec<&Measured> = nodes.values().map(|node| &node.figures).collect();
    shown["message_stats"] = match figures[..] {
        [] => totals.traffic(call),
        _ => rates::show(&figures, &rates::MESSAGES, pasts.messages),
    };
    // Nodes remember lengths for longer than queues do, but only the queues' are current.
    for (name, figure) in LENGTHS.into_iter().filter(|_| pasts.lengths.age > 0 && !figures.is_empty()) {
        let details = &mut shown["queue_totals"][format!("{name}_details")];
        let rate = details["rate"].take();
        *details = rates::details(&figures, figure as usize, pasts.lengths);
        details["rate"] = rate;
    }
    shown["churn_rates"] = rates::show(&figures, &NODE_CHURN, pasts.messages);
    extend(
        &mut shown["churn_rates"],
        rates::show(&figures[..figures.len().min(1)], &CLUSTER_CHURN, pasts.messages),
    );
    extend(&mut shown, software());
    reply(shown)
}

pub fn software() -> Value {
    let exchange_types = ExchangeKind::ALL
        .map(|kind| json!({"name": kind.name(), "description": format!("{} exchange", kind.name()), "enabled": true}));
    json!({
        "warren_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_version": COMPATIBLE_VERSION,
        "erlang_version": "0.0.0",
        "erlang_full_version": "none",
        "rates_mode": "basic",
        "exchange_types": exchange_types,
    })
}

fn listeners(call: &Call, reports: &BTreeMap<NodeId, NodeReport>) -> Vec<Value> {
    let mut shown = Vec::new();
    for node in members(call) {
        let Some(report) = reports.get(&node.info.id) else { continue };
        for (_, protocol, address) in report.listeners.open() {
            shown.push(json!({
                "node": node.info.name,
                "protocol": protocol,
                "ip_address": address.ip(),
                "port": address.port(),
                "socket_opts": [],
            }));
        }
    }
    shown
}

pub fn version(call: &Call) -> Answer {
    call.expect(Verb::Get)?;
    reply(COMPATIBLE_VERSION)
}

/// RabbitMQ's own console loads these, and Warren's has none.
pub fn extensions(call: &Call) -> Answer {
    call.expect(Verb::Get)?;
    reply(json!([]))
}

pub fn feature_flags(call: &Call) -> Answer {
    call.expect(Verb::Get)?;
    reply(FEATURES.map(|(name, description)| {
        json!({
            "name": name,
            "desc": description,
            "doc_url": "",
            "state": "enabled",
            "stability": "required",
            "provided_by": "rabbit",
        })
    }))
}

/// Every flag that Warren lists is on already.
pub fn enable_feature(call: &Call, name: &str) -> Answer {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Put)?;
    match FEATURES.iter().any(|&(known, _)| known == name) {
        true => no_content(),
        false => Err(ApiError::bad_request(format!("Warren has no feature flag '{name}'"))),
    }
}

/// Warren deprecates nothing.
pub fn deprecated_features(call: &Call) -> Answer {
    call.caller.require(Role::Monitoring)?;
    call.expect(Verb::Get)?;
    reply(json!([]))
}

/// Like RabbitMQ 4's, it sends no message.
pub fn aliveness(call: &Call, vhost: &str) -> Answer {
    call.expect(Verb::Get)?;
    call.vhost(vhost)?;
    if call.broker.status().in_contact {
        reply(json!({"status": "ok"}))
    } else {
        Err(ApiError::no_majority())
    }
}
