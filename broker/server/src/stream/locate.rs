//! The Metadata query: which nodes lead and hold some streams, and where clients find those nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use warren_cluster::client::QueueReport;
use warren_core::access::Access;
use warren_core::ids::{NodeId, QueueId};
use warren_protocol::stream::{Code, Correlation, Location, ServerFrame, Topology};

use super::connection::Connection;
use super::{Node, limits};
use crate::broker::Broker;

/// For more streams than this, one call for every queue is cheaper than a call for each.
const SEPARATE_CALLS: usize = 8;
const ELECTION_POLL: Duration = Duration::from_millis(100);

impl Connection {
    pub fn locate(&mut self, id: Correlation, mut names: Vec<&str>) {
        let mut seen = BTreeSet::new();
        names.retain(|name| seen.insert(*name));
        if names.len() > limits::LOCATED_STREAMS {
            return self.fail(Code::PreconditionFailed, limits::TOO_MANY_STREAMS);
        }
        let find = |name| match self.stream(name, Access::Read) {
            Err(Code::AccessRefused) => self.stream(name, Access::Write),
            other => other,
        };
        let streams = names.into_iter().map(|name| (name.to_owned(), find(name).map(|it| it.id))).collect();
        let (node, dialled) = (self.node.clone(), self.profile.ends.local.ip());
        self.query(async move { ServerFrame::Topology(id, topology(&node, streams, dialled).await) });
    }
}

async fn topology(node: &Node, streams: Vec<(String, Result<QueueId, Code>)>, dialled: IpAddr) -> Topology {
    let broker = &node.broker;
    let reports = reports_of(broker, streams.iter().filter_map(|(_, stream)| stream.ok()).collect()).await;
    let (status, metadata) = (broker.status(), broker.metadata());
    // A consumer that went to a node that is leaving would soon have to move.
    let is_staying = |&node: &NodeId| status.contacts.can_lead(node) && metadata.roster().is_active(node);
    let replicas = |report: &QueueReport| -> Vec<NodeId> {
        report.voters.iter().copied().filter(|node| *node != report.leader && is_staying(node)).collect()
    };
    let involved = reports.values().flat_map(|report| replicas(report).into_iter().chain([report.leader]));
    let endpoints = node.endpoints.of(broker, &involved.collect()).await;
    let position = |node: NodeId| endpoints.keys().position(|&known| known == node).map(|it| it as u16);
    let location = |stream: QueueId| {
        metadata.queue_by_id(stream).ok_or(Code::StreamDoesNotExist)?;
        let report = reports.get(&stream).ok_or(Code::StreamNotAvailable)?;
        let leader = position(report.leader).ok_or(Code::StreamNotAvailable)?;
        Ok(Location { leader, replicas: replicas(report).into_iter().filter_map(position).collect() })
    };
    Topology {
        nodes: endpoints.values().map(|endpoint| endpoint.seen_from(dialled)).collect(),
        streams: streams.into_iter().map(|(name, stream)| (name, stream.and_then(location))).collect(),
    }
}

/// Waits out an election, which few clients would know to do.
async fn reports_of(broker: &Broker, mut missing: BTreeSet<QueueId>) -> BTreeMap<QueueId, QueueReport> {
    let (mut reports, deadline) = (BTreeMap::new(), Instant::now() + limits::LEADER_TIME);
    loop {
        let calls: Vec<_> = match missing.len() > SEPARATE_CALLS {
            true => vec![broker.queue_reports(None)],
            false => missing.iter().map(|&stream| broker.queue_reports(Some(stream))).collect(),
        };
        let answers = futures::future::join_all(calls).await;
        reports.extend(answers.into_iter().flatten().filter(|(stream, _)| missing.remove(stream)));
        let (status, metadata) = (broker.status(), broker.metadata());
        missing.retain(|&stream| {
            metadata.queue_by_id(stream).is_some_and(|it| status.contacts.has_majority(it.placement.nodes()))
        });
        if missing.is_empty() || Instant::now() >= deadline {
            return reports;
        }
        tokio::time::sleep(ELECTION_POLL).await;
    }
}
