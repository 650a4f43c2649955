//! `/api/health/checks` and the probes. A check that fails is a 503 with its reason.

use std::collections::BTreeSet;

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use serde_json::{Value, json};
use warren_core::access::Pattern;
use warren_core::metadata::QueueRecord;
use warren_core::policy::kind_name;
use warren_core::queue::QueueKind;

use super::auth::Role;
use super::call::Call;
use super::cluster::{members, metadata_needs, queue_needs};
use super::json::{extend, reply};
use super::queue_view::{is_reachable, reports_of};
use super::{Answer, ApiError};
use crate::broker::Broker;
use crate::system;

/// How many queues a failed check names.
const MAX_NAMED: usize = 1000;
const DAY_SECONDS: u64 = 24 * 3600;
const NOT_READY: &str = "the node has no cluster, is catching up, or is stopping";
const NO_MAJORITY: &str = "the node is not ready, or not in contact with a majority of the cluster";
const FULL: &str = "node connection limit is reached";

/// `/api/warren/health`, which takes no login and tells nothing else.
pub fn probe(broker: &Broker, method: &Method, needs_ready: bool) -> Answer {
    match *method {
        Method::GET | Method::HEAD if needs_ready && !broker.status().ready => Err(ApiError::not_ready()),
        Method::GET | Method::HEAD => reply(json!({"status": "ok"})),
        _ => Err(ApiError::only("GET")),
    }
}

fn verdict(is_healthy: bool, reason: &str, details: Value) -> Answer {
    if is_healthy {
        return reply(json!({"status": "ok"}));
    }
    let mut body = json!({"status": "failed", "reason": reason});
    extend(&mut body, details);
    Ok((StatusCode::SERVICE_UNAVAILABLE, Json(body)).into_response())
}

pub fn alarms(call: &Call, only_here: bool) -> Answer {
    let status = call.broker.status();
    let mut found = Vec::new();
    for node in members(call).filter(|node| !only_here || node.info.id == status.node.id) {
        let alarms = status.contacts.get(node.info.id).alarms;
        for (is_on, resource) in [(alarms.memory, "memory"), (alarms.disk, "disk")] {
            if is_on && is_reachable(&call.broker, node.info.id) {
                found.push(json!({"node": node.info.name, "resource": resource}));
            }
        }
    }
    let reason =
        format!("There are alarms in effect {}", if only_here { "on the node" } else { "in the cluster" });
    verdict(found.is_empty(), &reason, json!({"alarms": found}))
}

pub fn in_service(call: &Call) -> Answer {
    verdict(call.broker.status().ready, NOT_READY, json!({}))
}

pub fn in_contact(call: &Call) -> Answer {
    let status = call.broker.status();
    verdict(status.ready && status.in_contact, NO_MAJORITY, json!({}))
}

pub fn has_room(call: &Call) -> Answer {
    verdict(call.broker.takes_connections(), FULL, json!({}))
}

pub fn ready_for_clients(call: &Call) -> Answer {
    if call.broker.status().ready { has_room(call) } else { verdict(false, NOT_READY, json!({})) }
}

pub fn whole_cluster(call: &Call) -> Answer {
    let away = members(call).filter(|node| !is_reachable(&call.broker, node.info.id));
    let away: Vec<_> = away.map(|node| &node.info.name).collect();
    let is_whole = call.broker.status().ready && away.is_empty();
    verdict(is_whole, "not every member of the cluster is in contact", json!({"missing": away}))
}

pub fn port_listener(call: &Call, port: &str) -> Answer {
    let port: u16 = port.parse().map_err(|_| ApiError::bad_request("Invalid port"))?;
    let ports: Vec<_> = call.broker.listeners().open().map(|(.., address)| address.port()).collect();
    if ports.contains(&port) {
        return reply(json!({"status": "ok", "port": port}));
    }
    verdict(false, "No active listener", json!({"missing": port, "ports": ports}))
}

pub fn protocol_listener(call: &Call, wanted: &str) -> Answer {
    let open: BTreeSet<_> = call.broker.listeners().open().map(|(_, protocol, _)| protocol).collect();
    let wanted = wanted.to_lowercase();
    let missing: Vec<_> = wanted.split(',').map(listener_for).filter(|it| !open.contains(it)).collect();
    if missing.is_empty() {
        return reply(json!({"status": "ok", "protocols": open}));
    }
    verdict(false, "No active listener", json!({"missing": missing, "protocols": open}))
}

fn listener_for(protocol: &str) -> &str {
    match protocol.replace(['.', '-', '_'], "").as_str() {
        "amqp091" | "amqp10" => "amqp",
        "amqps" => "amqp/ssl",
        "streams" => "stream",
        "streams/ssl" => "stream/ssl",
        "httpapi" | "management" => "http",
        "prometheus" => "http/prometheus",
        "distribution" => "clustering",
        _ => protocol,
    }
}

pub fn certificate(call: &Call, within: &str, unit: &str) -> Answer {
    let count: u32 = within.parse().map_err(|_| ApiError::bad_request("Invalid expiration value."))?;
    let days = match unit.to_lowercase().as_str() {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => return Err(ApiError::bad_request("the unit must be days, weeks, months or years")),
    };
    let horizon = system::now() / 1000 + u64::from(count) * days * DAY_SECONDS;
    let expiry = call.broker.certificates().map(|it| it.not_after()).filter(|&end| end < horizon);
    let expired = json!([{"node": call.broker.config().node_name, "warren_expires_at": expiry}]);
    verdict(expiry.is_none(), "Certificates expiring", json!({"expired": expired}))
}

pub async fn quorum_critical(call: &Call) -> Answer {
    let (node, reports) = (call.broker.incarnation().node, call.broker.queue_reports(None).await);
    let critical = call.metadata.queues().filter(|queue| queue_needs(call, node, queue, &reports));
    let critical: Vec<_> = critical.map(|queue| &**queue).collect();
    let is_spare = critical.is_empty() && !metadata_needs(call, node, &call.broker.status().metadata_voters);
    let reason = "The metadata or some queues would lose their quorum if this node were shut down";
    verdict(is_spare, reason, name_queues(call, &critical)?)
}

pub async fn leaderless(call: &Call, vhost: Option<&str>, pattern: &str) -> Answer {
    let (vhosts, pattern) = (call.vhosts_as(Role::Monitoring, vhost)?, Pattern::affordable(pattern)?);
    let mut queues = Vec::new();
    for vhost in vhosts {
        let quorum = call.metadata.queues_in(vhost).filter(|queue| queue.kind == QueueKind::Quorum);
        queues.extend(quorum.filter(|queue| pattern.matches(queue.name.as_bytes())).map(|queue| &**queue));
    }
    let reports = reports_of(&call.broker, &queues).await;
    queues.retain(|queue| !reports.contains_key(&queue.id));
    verdict(
        queues.is_empty(),
        "Detected quorum queues without an elected leader",
        name_queues(call, &queues)?,
    )
}

/// Only those that the caller may know of.
fn name_queues(call: &Call, queues: &[&QueueRecord]) -> Result<Value, ApiError> {
    let visible: BTreeSet<_> = call.vhosts_as(Role::Monitoring, None)?.iter().map(|it| &it.name).collect();
    let shown = queues.iter().filter(|queue| visible.contains(&queue.vhost)).take(MAX_NAMED).map(|queue| {
        json!({
            "name": queue.name,
            "virtual_host": queue.vhost,
            "readable_name": queue.resource().to_string(),
            "type": kind_name(queue.kind),
        })
    });
    Ok(json!({"queues": Value::from_iter(shown)}))
}
