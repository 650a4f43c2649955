//! A queue as JSON: its record in the metadata, joined with its leader's report.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use warren_api::management::Outdated;
use warren_cluster::client::{QueueFigure, QueueReport, StreamReport};
use warren_core::ids::{NodeId, QueueId};
use warren_core::metadata::{Metadata, QueueRecord, Vhost};
use warren_core::policy::{Source, kind_name};
use warren_core::queue::{Op, QueueKind};
use warren_core::roster::Stage;
use warren_core::trend::Measured;

use super::call::Call;
use super::json::{extend, from_field, from_table, with_owner};
use super::rates;
use crate::broker::Broker;
use crate::front::Declared;
use crate::peers;

const ELECTION_WAIT: Duration = Duration::from_secs(2);
const MAX_WAITS: usize = 256;

pub type Reports = BTreeMap<QueueId, QueueReport>;

pub fn is_reachable(broker: &Broker, node: NodeId) -> bool {
    node == broker.incarnation().node || broker.status().contacts.is_reachable(node)
}

/// Whether a majority of the queue's members is in contact. One that is joining or leaving may or may
/// not have a vote yet, so either count will do.
pub fn can_have_leader(broker: &Broker, queue: &QueueRecord) -> bool {
    let status = broker.status();
    [Stage::Joining, Stage::Leaving].into_iter().any(|stage| {
        let voters = queue.placement.replicas.iter().filter(|replica| replica.stage != stage);
        status.contacts.has_majority(voters.map(|replica| replica.id.node()))
    })
}

/// The reports of these queues, after a short wait for those that are about to elect a leader, as a
/// new queue is.
pub async fn reports_of(broker: &Broker, queues: &[&QueueRecord]) -> Reports {
    let only = if let [queue] = queues { Some(queue.id) } else { None };
    let reports = broker.queue_reports(only).await;
    let waits: Vec<_> = (queues.iter())
        .filter(|queue| !reports.contains_key(&queue.id) && can_have_leader(broker, queue))
        .take(MAX_WAITS)
        .map(|queue| broker.ask(queue.id, Op::Count { declared: false }))
        .collect();
    if waits.is_empty() {
        return reports;
    }
    _ = tokio::time::timeout(ELECTION_WAIT, join_all(waits)).await;
    broker.queue_reports(only).await
}

const LENGTHS: [(&str, usize); 3] = [
    ("messages", QueueFigure::Messages as usize),
    ("messages_ready", QueueFigure::Ready as usize),
    ("messages_unacknowledged", QueueFigure::Unsettled as usize),
];
const TRAFFIC: [(&str, usize); 4] = [
    ("publish", QueueFigure::Published as usize),
    ("deliver_get", QueueFigure::Delivered as usize),
    ("redeliver", QueueFigure::Redelivered as usize),
    ("ack", QueueFigure::Acked as usize),
];

/// The queues that have a leader, to be summed.
pub struct Totals<'a>(Vec<&'a QueueReport>);

impl<'a> Totals<'a> {
    pub fn of(metadata: &Metadata, vhosts: &[&Vhost], reports: &'a Reports) -> Self {
        let queues = vhosts.iter().flat_map(|vhost| metadata.queues_in(vhost));
        Self(queues.filter_map(|queue| reports.get(&queue.id)).collect())
    }

    pub fn consumers(&self) -> u64 {
        self.0.iter().map(|report| u64::from(report.stats.consumers)).sum()
    }

    pub fn lengths(&self, call: &Call) -> Value {
        rates::show(&self.figures(), &LENGTHS, call.flags.pasts.lengths)
    }

    pub fn traffic(&self, call: &Call) -> Value {
        rates::show(&self.figures(), &TRAFFIC, call.flags.pasts.messages)
    }

    pub fn show(&self, call: &Call) -> Value {
        let mut shown = self.lengths(call);
        shown["message_stats"] = self.traffic(call);
        shown
    }

    fn figures(&self) -> Vec<&Measured> {
        self.0.iter().map(|report| &report.motion.figures).collect()
    }
}

/// Who still declares earlier arguments, on the nodes in contact. They are asked only if a queue was edited.
pub async fn outdated_declarers(broker: &Broker, queues: &[&QueueRecord]) -> BTreeMap<QueueId, Declared> {
    let mut all = BTreeMap::<QueueId, Declared>::new();
    let only = if let [queue] = queues { Some(queue.id) } else { None };
    let is_edited = queues.iter().any(|queue| queue.editions.earlier().next().is_some());
    for (_, answer) in broker.gather(peers::Call::OutdatedDeclarers(only), |_| is_edited).await {
        let peers::Answer::OutdatedDeclarers(found) = answer else { continue };
        for (queue, declared) in found {
            all.entry(queue).and_modify(|sum| *sum = sum.plus(declared)).or_insert(declared);
        }
    }
    all
}

/// To the minute, so that an application that declares all the time does not keep a watcher busy.
pub fn show_outdated(declared: &Declared) -> Outdated {
    let last_declared = declared.last_outdated.map(|at| at / 60_000 * 60);
    Outdated { connections: declared.connections, last_declared }
}

pub fn with_editions(mut shown: Value, queue: &QueueRecord, outdated: &BTreeMap<QueueId, Declared>) -> Value {
    let earlier: Vec<_> = queue.editions.earlier().map(from_table).collect();
    if !earlier.is_empty() {
        shown["warren_earlier_arguments"] = earlier.into();
        shown["warren_outdated"] = json!(outdated.get(&queue.id).map(show_outdated).unwrap_or_default());
    }
    shown
}

pub fn warnings(metadata: &Metadata, queue: &QueueRecord, report: Option<&QueueReport>) -> Vec<String> {
    let mut warnings = metadata.queue_warnings(queue);
    if report.is_some_and(|report| report.dead_letters_stuck) {
        warnings.push(
            "dead letters are held: they have no route, or a target is down or refuses them".to_owned(),
        );
    }
    warnings
}

pub fn show(call: &Call, queue: &QueueRecord, report: Option<&QueueReport>) -> Value {
    let effective = queue.effective();
    let settings = effective.sources.iter().map(|setting| {
        let source = match setting.source {
            Source::Default => "default",
            Source::Argument => "argument",
            Source::Policy => "policy",
            Source::OperatorPolicy => "operator_policy",
        };
        (setting.key, json!({"value": from_field(&setting.value), "source": source}))
    });
    let mut shown = json!({
        "vhost": queue.vhost,
        "name": queue.name,
        "type": kind_name(queue.kind),
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "exclusive": queue.exclusive.is_some(),
        "internal": false,
        "arguments": from_table(&queue.arguments),
        "policy": effective.policy,
        "operator_policy": effective.operator_policy,
        "effective_policy_definition": from_table(&effective.definition),
        "warren_settings": Value::from_iter(settings),
        "warren_warnings": warnings(&call.metadata, queue, report),
        "warren_target_members": queue.target_replicas().min(call.metadata.roster().active().count()),
    });
    if queue.kind == QueueKind::Quorum {
        shown["delivery_limit"] = queue.settings().delivery_limit.map_or(json!("unlimited"), Value::from);
    }
    extend(&mut shown, show_members(call, queue, report));
    if let Some(report) = report {
        extend(&mut shown, Totals(vec![report]).show(call));
        extend(&mut shown, show_counts(report));
    }
    if let Some(stream) = report.and_then(|report| report.stream) {
        extend(&mut shown, show_log(stream));
    }
    with_owner(shown, &queue.owner)
}

fn show_members(call: &Call, queue: &QueueRecord, report: Option<&QueueReport>) -> Value {
    let name = |node: NodeId| {
        call.metadata.roster().get(node).map_or_else(|| node.to_string(), |node| node.info.name.clone())
    };
    let names = |nodes: &[NodeId]| {
        let mut names: Vec<_> = nodes.iter().copied().map(name).collect();
        names.sort();
        names
    };
    if let Some(report) = report {
        let leader = name(report.leader);
        let (members, online) = (names(&report.voters), names(&report.caught_up));
        return json!({"state": "running", "node": leader, "leader": leader, "members": members, "online": online});
    }
    let voters = queue.placement.replicas.iter().filter(|replica| replica.stage != Stage::Joining);
    let members: Vec<_> = voters.map(|replica| replica.id.node()).collect();
    let online: Vec<_> = members.iter().copied().filter(|&node| is_reachable(&call.broker, node)).collect();
    json!({
        "state": if queue.kind.is_replicated() && !online.is_empty() { "minority" } else { "down" },
        "node": members.first().copied().map(name),
        "leader": null,
        "members": names(&members),
        "online": names(&online),
    })
}

fn show_log(StreamReport { bounds, segments }: StreamReport) -> Value {
    json!({
        "segments": segments,
        "committed_chunk_id": (!bounds.is_empty()).then_some(bounds.last_chunk),
        "committed_offset": bounds.next.checked_sub(1),
        "warren_first_offset": bounds.first,
    })
}

/// What sorting by the field at `pointer` needs. The usual fields cost far less than the whole.
pub fn sort_fields(call: &Call, queue: &QueueRecord, report: Option<&QueueReport>, pointer: &str) -> Value {
    let field = pointer.split('/').nth(1).unwrap_or_default();
    let length = LENGTHS.iter().find(|&&(name, _)| name == field);
    match (field, report, length) {
        ("name" | "vhost" | "type", ..) => {
            json!({"name": queue.name, "vhost": queue.vhost, "type": kind_name(queue.kind)})
        }
        (_, Some(report), Some(&(name, figure))) => json!({name: report.motion.figures.value(figure)}),
        ("message_stats", Some(report), _) => json!({field: Totals(vec![report]).traffic(call)}),
        ("consumers" | "warren_drain_seconds", Some(report), _) => show_counts(report),
        _ => show(call, queue, report),
    }
}

fn show_counts(QueueReport { stats, motion, .. }: &QueueReport) -> Value {
    let capacity = f64::from(motion.capacity_per_mille) / 1000.0;
    json!({
        "warren_drain_seconds": motion.drain_seconds,
        "consumer_capacity": capacity,
        "consumer_utilisation": capacity,
        "consumers": stats.consumers,
        "messages_delayed": stats.delayed,
        "messages_dlx": stats.held,
        "message_bytes": stats.message_bytes(),
        "message_bytes_ready": stats.ready_bytes,
        "message_bytes_unacknowledged": stats.unsettled_bytes,
        "message_bytes_dlx": stats.held_bytes,
        "memory": 0,
    })
}
