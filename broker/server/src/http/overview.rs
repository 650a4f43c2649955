//! `/api/overview`, `/api/nodes` and the other routes that describe the broker as a whole.
//!
//! Typed clients fail on a missing field, so those that only Erlang could fill have neutral values.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use warren_api::PLUGINS;
use warren_core::ids::NodeId;
use warren_core::metadata::ExchangeKind;
use warren_core::roster::{NodeRecord, NodeStatus};

use super::auth::Role;
use super::call::{Call, Verb, no_content};
use super::cluster::members;
use super::json::{extend, reply};
use super::queue_view::{Totals, is_reachable};
use super::{Answer, ApiError};
use crate::COMPATIBLE_VERSION;
use crate::broker::NodeReport;

const FEATURES: [(&str, &str); 7] = [
    ("implicit_default_bindings", "Every queue is bound to the default exchange"),
    ("quorum_queue", "Quorum queues"),
    ("stream_filtering", "Filtering of streams"),
    ("stream_queue", "Streams"),
    ("stream_single_active_consumer", "A single active consumer for streams"),
    ("user_limits", "Connection and channel limits for a user"),
    ("virtual_host_metadata", "Descriptions and tags on vhosts"),
];

pub async fn overview(call: &Call) -> Answer {
    call.expect(Verb::Get)?;
    let vhosts = call.vhosts_as(Role::Monitoring, None)?;
    let (queues, mut nodes) = tokio::join!(call.broker.queue_reports(None), call.broker.node_reports());
    // Traffic is counted by node, not by vhost, so it is for those who may see all of it.
    if !call.caller.is(Role::Monitoring) {
        nodes.clear();
    }
    let sum = |count: fn(&NodeReport) -> u64| nodes.values().map(count).sum::<u64>();
    let totals = Totals::of(&call.metadata, &vhosts, &queues);
    let mut shown = json!({
        "cluster_name": call.broker.cluster_name(),
        "node": call.broker.config().node_name,
        "cluster_tags": {},
        "node_tags": {},
        "product_name": "RabbitMQ",
        "product_version": COMPATIBLE_VERSION,
        "management_version": COMPATIBLE_VERSION,
        "default_queue_type": "classic",
        "disable_stats": false,
        "enable_queue_totals": true,
        "is_op_policy_updating_enabled": true,
        "statistics_db_event_queue": 0,
        "contexts": [],
        "listeners": listeners(call, &nodes),
        "queue_totals": totals.show(),
    });
    shown["object_totals"] = json!({
        "connections": sum(|node| node.connections),
        "channels": sum(|node| node.channels),
        "consumers": totals.consumers,
        "queues": vhosts.iter().map(|vhost| vhost.queue_count()).sum::<usize>(),
        "exchanges": vhosts.iter().map(|vhost| vhost.exchanges().len()).sum::<usize>(),
    });
    shown["message_stats"] = json!({
        "publish": sum(|node| node.published),
        "confirm": sum(|node| node.confirmed),
        "deliver_get": sum(|node| node.delivered),
    });
    shown["churn_rates"] = json!({
        "connection_created": 0,
        "connection_closed": 0,
        "channel_created": 0,
        "channel_closed": 0,
        "queue_declared": 0,
        "queue_created": 0,
        "queue_deleted": 0,
    });
    extend(&mut shown, software());
    reply(shown)
}

pub async fn nodes(call: &Call, only: Option<&str>) -> Answer {
    call.caller.require(Role::Monitoring)?;
    call.expect(Verb::Get)?;
    let reports = call.broker.node_reports().await;
    let mut nodes: Vec<_> =
        members(call).filter(|node| only.is_none_or(|name| name == node.info.name)).collect();
    nodes.sort_by_key(|node| &node.info.name);
    let mut shown = nodes.into_iter().map(|node| show_node(call, node, reports.get(&node.info.id)));
    match only {
        Some(_) => reply(shown.next().ok_or_else(ApiError::not_found)?),
        None => reply(Value::from_iter(shown)),
    }
}

fn show_node(call: &Call, node: &NodeRecord, report: Option<&NodeReport>) -> Value {
    let mut shown = json!({
        "name": node.info.name,
        "type": "disc",
        "running": is_reachable(&call.broker, node.info.id),
        "being_drained": node.status == NodeStatus::Decommissioning,
        "partitions": [],
        "enabled_plugins": PLUGINS,
        "applications": [{"name": "rabbit", "description": "Warren", "version": COMPATIBLE_VERSION}],
        "run_queue": 0,
        "proc_total": 0,
        "proc_used": 0,
        "sockets_total": 0,
        "sockets_used": 0,
    });
    extend(&mut shown, software());
    if let Some(report) = report {
        let alarms = call.broker.status().contacts.get(node.info.id).alarms;
        let measured = json!({
            "warren_version": report.version,
            "uptime": report.uptime,
            "os_pid": report.process_id.to_string(),
            "processors": report.processors,
            "db_dir": report.data_dir,
            "mem_used": report.memory_used,
            "mem_limit": report.memory_limit,
            "mem_alarm": alarms.memory,
            "disk_free": report.disk_free,
            "disk_free_limit": report.disk_free_limit,
            "disk_free_alarm": alarms.disk,
            "fd_used": report.open_files,
            "fd_total": report.open_files_limit.min(u32::MAX.into()),
        });
        extend(&mut shown, measured);
    }
    shown
}

fn software() -> Value {
    let exchange_types = ExchangeKind::ALL
        .map(|kind| json!({"name": kind.name(), "description": format!("{} exchange", kind.name()), "enabled": true}));
    json!({
        "warren_version": env!("CARGO_PKG_VERSION"),
        "rabbitmq_version": COMPATIBLE_VERSION,
        "erlang_version": "0.0.0",
        "erlang_full_version": "none",
        "rates_mode": "none",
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

pub fn cluster_name(call: &Call) -> Answer {
    call.expect(Verb::Get)?;
    reply(json!({"name": call.broker.cluster_name()}))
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
