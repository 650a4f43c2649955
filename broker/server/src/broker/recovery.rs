//! Bringing a cluster back from a lost majority, on an administrator's word that the missing nodes are gone.
//!
//! Each group that has no majority begins again from its best survivor. Every step can be repeated.

use std::time::Duration;

use warren_cluster::rescue::{Damage, Survey};
use warren_cluster::{ControlInput, METADATA, Position};
use warren_core::ids::{NodeId, QueueId};
use warren_core::metadata::Command;
use warren_core::roster::{NodeStatus, Roster, RosterChange};

use super::Broker;
use crate::peers::{Answer, Call};
use crate::runtime::ControlWork;

const LEADER_PATIENCE: Duration = Duration::from_secs(10);

impl Broker {
    /// Nodes that `known` lacks have joined since recovery began, and they and their queues are sound.
    pub async fn assess_damage(&self, known: &Roster) -> Result<Damage, String> {
        let (metadata, status) = (self.metadata(), self.status());
        let mut survey = Survey::default();
        for (node, answer) in self.gather(Call::Positions, |_| true).await {
            if let Answer::Positions(held, voters) = answer {
                survey.add(node, held, voters);
            }
        }
        let reports = self.queue_reports(None).await;
        let damage = survey.damage(&metadata, known, |queue| Some(reports.get(&queue)?.voters.clone()));
        for node in damage.missing.iter().filter(|node| node.status != NodeStatus::Replaced) {
            // This node may have started a moment ago, and not have heard from it yet.
            let call = self.runtime().peers.call_node(self.runtime(), node.info.id, Call::NodeReport(0));
            if status.contacts.is_reachable(node.info.id) || call.await.is_ok() {
                return Err(format!("node '{}' is running, but has not reported: try again", node.info.name));
            }
        }
        Ok(damage)
    }

    pub async fn recover(&self, damage: &Damage, known: &Roster) -> Result<(), String> {
        let lost: Vec<NodeId> = damage.missing.iter().map(|node| node.info.id).collect();
        if let Some(survivor) = damage.metadata {
            self.gather(Call::RescueMetadata(lost.clone()), |node| node == survivor).await;
            let is_back = self.status_when(|it| {
                it.in_contact && it.metadata_voters.iter().all(|node| !lost.contains(node))
            });
            tokio::time::timeout(LEADER_PATIENCE, is_back)
                .await
                .map_err(|_| "the metadata has no leader yet: try again")?;
        }
        let remaining = self.assess_damage(known).await?;
        if let Some(node) = remaining.missing.iter().find(|node| !lost.contains(&node.info.id)) {
            return Err(format!("node '{}' has stopped answering: try again", node.info.name));
        }
        let rescues = remaining.queues.into_iter().map(|(queue, survivor)| {
            let placement = queue.placement.rescued_by(survivor.unwrap_or(self.incarnation().node));
            self.change(Command::Place { queue: queue.id, placement })
        });
        // One is refused when placement has got there first, so it is the outcome that counts.
        futures::future::join_all(rescues).await;
        for node in lost {
            self.change(Command::Roster(RosterChange::Lose(node)))
                .await
                .map_err(|error| format!("{error}: try again"))?;
        }
        match self.assess_damage(known).await?.queues.first() {
            Some((queue, _)) => Err(format!("{} has no majority yet: try again", queue.resource())),
            None => Ok(()),
        }
    }

    pub(super) async fn positions(&self) -> Vec<(QueueId, Position)> {
        let mut positions = self.runtime().inspect_shards(|shard| shard.positions()).await.concat();
        let metadata = self.runtime().inspect_control(|control| control.position()).await.flatten();
        positions.extend(metadata.map(|last| (METADATA, last)));
        positions
    }

    pub(super) fn rescue_metadata(&self, lost: Vec<NodeId>) {
        self.runtime().to_control(ControlWork::Input(ControlInput::Rescue { lost }));
    }
}
