//! `/api/nodes` and `/api/auth/attempts`

use serde_json::{Value, json};
use warren_api::PLUGINS;
use warren_core::roster::{NodeRecord, NodeStatus};

use super::auth::Role;
use super::call::{Call, Verb, no_content};
use super::cluster::members;
use super::json::{extend, reply};
use super::overview::software;
use super::queue_view::is_reachable;
use super::{Answer, ApiError, rates};
use crate::broker::{MemoryUse, NodeReport};
use crate::traffic::Figure;
use crate::{COMPATIBLE_VERSION, peers};

/// Typed clients need these, and only Erlang has them.
const ERLANG_MEMORY: [&str; 18] = [
    "connection_channels",
    "connection_other",
    "stream_queue_replica_reader_procs",
    "stream_queue_coordinator_procs",
    "quorum_queue_dlx_procs",
    "plugins",
    "other_proc",
    "metrics",
    "mgmt_db",
    "mnesia",
    "quorum_ets",
    "metadata_store_ets",
    "other_ets",
    "binary",
    "msg_index",
    "code",
    "atom",
    "allocated_unused",
];

pub async fn list(call: &Call, only: Option<&str>) -> Answer {
    call.caller.require(Role::Monitoring)?;
    call.expect(Verb::Get)?;
    let reports = call.broker.node_reports(call.flags.pasts.node.age).await;
    let mut nodes: Vec<_> =
        members(call).filter(|node| only.is_none_or(|name| name == node.info.name)).collect();
    nodes.sort_by_key(|node| &node.info.name);
    let mut shown = nodes.into_iter().map(|node| show(call, node, reports.get(&node.info.id)));
    match only {
        Some(name) => {
            let mut shown = shown.next().ok_or_else(ApiError::not_found)?;
            if call.flags.memory {
                shown["memory"] = breakdown(call, name, false).await?;
            }
            reply(shown)
        }
        None => reply(Value::from_iter(shown)),
    }
}

fn show(call: &Call, node: &NodeRecord, report: Option<&NodeReport>) -> Value {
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
        let details =
            |figure: Figure| rates::details(&[&report.figures], figure as usize, call.flags.pasts.node);
        let measured = json!({
            "warren_version": report.version,
            "uptime": report.uptime,
            "os_pid": report.process_id.to_string(),
            "processors": report.processors,
            "db_dir": report.data_dir,
            "mem_used": report.memory_used,
            "mem_used_details": details(Figure::MemoryUsed),
            "mem_limit": report.memory_limit,
            "mem_alarm": alarms.memory,
            "disk_free": report.disk_free,
            "disk_free_details": details(Figure::DiskFree),
            "disk_free_limit": report.disk_free_limit,
            "disk_free_alarm": alarms.disk,
            "warren_disk_alarm_seconds": report.disk_alarm_seconds,
            "fd_used": report.open_files,
            "fd_total": report.open_files_limit.min(u32::MAX.into()),
        });
        extend(&mut shown, measured);
    }
    shown
}

async fn ask(call: &Call, name: &str, question: peers::Call) -> Result<peers::Answer, ApiError> {
    let wanted = call.metadata.roster().named(name).ok_or_else(ApiError::not_found)?.info.id;
    let answer = call.broker.gather(question, |node| node == wanted).await.pop();
    answer.map(|(_, answer)| answer).ok_or_else(|| silent(name))
}

fn silent(name: &str) -> ApiError {
    ApiError::unavailable(format!("node '{name}' does not answer"))
}

pub async fn memory(call: &Call, name: &str, is_relative: bool) -> Answer {
    call.caller.require(Role::Monitoring)?;
    call.expect(Verb::Get)?;
    reply(json!({"memory": breakdown(call, name, is_relative).await?}))
}

async fn breakdown(call: &Call, name: &str, is_relative: bool) -> Result<Value, ApiError> {
    let peers::Answer::MemoryUse(used) = ask(call, name, peers::Call::MemoryUse).await? else {
        return Err(silent(name));
    };
    let MemoryUse { total, messages: [classic, quorum, stream], incoming, outgoing, topology } = used;
    let known = [
        ("queue_procs", classic),
        ("quorum_queue_procs", quorum),
        ("stream_queue_procs", stream),
        ("connection_readers", incoming),
        ("connection_writers", outgoing),
        ("metadata_store", topology),
        ("reserved_unallocated", 0),
    ];
    let rest = total.saturating_sub(known.iter().map(|(_, bytes)| bytes).sum());
    let parts = known.into_iter().chain([("other_system", rest)]).chain(ERLANG_MEMORY.map(|name| (name, 0)));
    let mut shown: Value = parts
        .map(|(name, bytes)| (name, if is_relative { (100 * bytes).div_ceil(total.max(1)) } else { bytes }))
        .collect();
    let whole = match is_relative {
        true => json!({"total": 100}),
        false => json!({"strategy": "rss", "total": {"rss": total, "allocated": total, "erlang": total}}),
    };
    extend(&mut shown, whole);
    Ok(shown)
}

pub async fn login_attempts(call: &Call, name: &str) -> Answer {
    let resets = match call.verb {
        Verb::Get => call.caller.require(Role::Monitoring).map(|()| false)?,
        Verb::Delete => call.caller.require(Role::Administrator).map(|()| true)?,
        _ => return Err(ApiError::only("GET, DELETE")),
    };
    let peers::Answer::LoginCounts(counts) = ask(call, name, peers::Call::LoginCounts { resets }).await?
    else {
        return Err(silent(name));
    };
    let show = |(protocol, [failed, succeeded]): (String, [u64; 2])| {
        json!({
            "protocol": protocol,
            "auth_attempts": failed + succeeded,
            "auth_attempts_failed": failed,
            "auth_attempts_succeeded": succeeded,
        })
    };
    if resets { no_content() } else { reply(Value::from_iter(counts.into_iter().map(show))) }
}
