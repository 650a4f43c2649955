//! Current figures from across the cluster, gathered when they are asked for.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use warren_cluster::client::QueueReport;
use warren_core::ids::{Millis, NodeId, QueueId};
use warren_core::trend::{Measured, RATE_SPAN};

use super::Broker;
use crate::entrance::Listeners;
use crate::front::{Login, Usage};
use crate::peers::{Answer, Call};
use crate::quota::QuotaUse;
use crate::stream::Endpoint;
use crate::system;

/// A node that takes longer is left out.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    pub version: String,
    pub uptime: Millis,
    pub process_id: u32,
    pub processors: usize,
    pub data_dir: String,
    pub listeners: Listeners,
    pub memory_used: u64,
    /// The threshold of the memory alarm.
    pub memory_limit: u64,
    pub disk_free: u64,
    pub disk_free_limit: u64,
    pub open_files: u64,
    pub open_files_limit: u64,
    pub connections: u64,
    pub channels: u64,
    pub stream_endpoint: Option<Endpoint>,
    /// By [`crate::traffic::Figure`].
    pub figures: Measured,
    pub disk_alarm_seconds: Option<u64>,
}

impl Broker {
    /// All queues, or `only` one. A queue with no leader in contact is absent.
    pub async fn queue_reports(&self, only: Option<QueueId>) -> BTreeMap<QueueId, QueueReport> {
        let metadata = self.metadata();
        let holds = |node| {
            only.is_none_or(|id| metadata.queue_by_id(id).is_some_and(|it| it.placement.on(node).is_some()))
        };
        let mut reports = Vec::new();
        for (_, answer) in self.gather(Call::QueueReports(only), holds).await {
            if let Answer::QueueReports(mut more) = answer {
                reports.append(&mut more);
            }
        }
        reports.sort_by_key(|report| report.term);
        reports.into_iter().map(|report| (report.queue, report)).collect()
    }

    /// Of the nodes in contact, with that much of their past.
    pub async fn node_reports(&self, span: Millis) -> BTreeMap<NodeId, NodeReport> {
        let report = |(node, answer)| {
            if let Answer::NodeReport(report) = answer { Some((node, *report)) } else { None }
        };
        self.gather(Call::NodeReport(span), |_| true).await.into_iter().filter_map(report).collect()
    }

    /// What counts toward a login's limits on the other nodes in contact.
    pub async fn usage_elsewhere(&self, login: Login) -> Usage {
        let answers = self.gather(Call::Usage(login), |node| node != self.incarnation().node).await;
        let usage = |(_, answer)| if let Answer::Usage(usage) = answer { Some(usage) } else { None };
        answers.into_iter().filter_map(usage).fold(Usage::default(), Usage::plus)
    }

    pub async fn gather(&self, call: Call, is_wanted: impl Fn(NodeId) -> bool) -> Vec<(NodeId, Answer)> {
        let (runtime, status) = (self.runtime(), self.status());
        let ask = async |node| {
            let answer = async {
                match node == runtime.me.node {
                    true => Some(self.answer(call.clone(), &status.node).await),
                    false => runtime.peers.call_node(runtime, node, call.clone()).await.ok(),
                }
            };
            // The directory has a patience of its own. Thousands of connections may take longer than ours.
            if node == runtime.me.node && matches!(call, Call::Connections(_)) {
                return Some((node, answer.await?));
            }
            Some((node, tokio::time::timeout(PATIENCE, answer).await.ok()??))
        };
        let mut asked = Vec::new();
        for node in status.contacts.reachable().filter(|&node| is_wanted(node)) {
            asked.push(ask(node));
        }
        futures::future::join_all(asked).await.into_iter().flatten().collect()
    }

    /// This node's answer to a call from `caller`.
    pub async fn answer(&self, call: Call, caller: &warren_core::roster::NodeInfo) -> Answer {
        match call {
            Call::QueueReports(only) => Answer::QueueReports(
                self.runtime().inspect_shards(move |shard| shard.reports(only)).await.concat(),
            ),
            Call::Connections(selection) => Answer::Connections(self.directory().reports(&selection).await),
            Call::CloseConnection { client, reason } => {
                Answer::ConnectionClosed(self.directory().close(client, reason).await)
            }
            Call::NodeReport(span) => Answer::NodeReport(Box::new(self.node_report(span))),
            Call::MemoryUse => Answer::MemoryUse(self.memory_use().await),
            Call::Audit => Answer::Audit(self.audit().entries().await),
            Call::LoginCounts { resets } => Answer::LoginCounts(self.registry().logins().counts(resets)),
            Call::ExchangeTraffic { vhost, name } => {
                Answer::ExchangeTraffic(self.exchange_traffic().measured(vhost.as_deref(), name.as_deref()))
            }
            Call::QuotaUse(vhost) => Answer::QuotaUse(QuotaUse::here(self, &vhost).await),
            Call::OutdatedDeclarers(only) => {
                Answer::OutdatedDeclarers(self.registry().declarers().outdated(&self.metadata(), only))
            }
            Call::Usage(login) => Answer::Usage(self.registry().usage(&login)),
            Call::Stream(queue, lookup) => Answer::Stream(self.look_up_here(queue, &lookup).await),
            Call::Positions => {
                Answer::Positions(self.positions().await, self.status().metadata_voters.clone())
            }
            Call::RescueMetadata(lost) => {
                self.rescue_metadata(lost);
                Answer::Rescuing
            }
            Call::Look(look) => Answer::Sight(self.look_here(look).await),
            Call::Links(vhost) => Answer::Links(self.links().reports(&self.metadata(), vhost.as_deref())),
            Call::Hunger(queues) => {
                let queues = std::sync::Arc::new(queues);
                Answer::Hunger(
                    self.runtime().inspect_shards(move |shard| shard.hunger(&queues)).await.concat(),
                )
            }
            Call::Admit(cluster) => Answer::Admission(self.admit(cluster, caller).await),
        }
    }

    pub fn node_report(&self, span: Millis) -> NodeReport {
        NodeReport {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime: self.0.started.elapsed().as_millis() as Millis,
            process_id: std::process::id(),
            processors: system::processors(),
            data_dir: self.config().data_dir.display().to_string(),
            listeners: self.0.listeners,
            memory_used: system::memory_used(),
            memory_limit: self.runtime().thresholds.memory,
            disk_free: system::disk(&self.config().data_dir).map_or(0, |disk| disk.free),
            disk_free_limit: self.runtime().thresholds.disk_free,
            open_files: system::open_files(),
            open_files_limit: system::open_files_limit(),
            connections: self.counters().connections(),
            channels: self.counters().channels(),
            figures: self.figures(span.max(RATE_SPAN)),
            disk_alarm_seconds: self.seconds_until_disk_alarm(),
            stream_endpoint: Some(Endpoint::of(self)),
        }
    }
}
