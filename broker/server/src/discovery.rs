//! Founding a cluster, joining one, and letting others join.

use std::sync::Mutex;
use std::time::Duration;

use tokio::task::AbortHandle;
use warren_cluster::ControlInput;
use warren_cluster::founding::{self, Charter, Introduction, Step};
use warren_core::ids::ClusterId;
use warren_core::metadata::Command;
use warren_core::roster::{MAX_NODES, NodeInfo, RosterChange};

use crate::broker::{Broker, NodeState};
use crate::config::{self, Founding};
use crate::peers::{Answer, Call};
use crate::runtime::ControlWork;
use crate::system;

const PAUSE: Duration = Duration::from_millis(200);

/// The task that asks to join the cluster that the node was last told to.
#[derive(Default)]
pub struct Joining(Mutex<Option<AbortHandle>>);

impl Broker {
    /// What an empty node does at its start, unless the decision is someone else's.
    pub async fn discover(&self) {
        match (self.config().founding, &self.config().peers[..]) {
            (Founding::External, _) => {}
            (Founding::Auto, []) => _ = self.establish(new_charter(vec![self.status().node.clone()])).await,
            (Founding::Auto, peers) => self.seek(peers, None).await,
        }
    }

    pub async fn found(&self, cluster: ClusterId, founders: Vec<NodeInfo>) -> Result<(), String> {
        let (charter, me) = (Charter::new(cluster, founders), self.incarnation().node);
        if !charter.lists(me) {
            return Err(format!("this node, {me}, is not among the founders"));
        }
        if charter.founders.len() > MAX_NODES {
            return Err(format!("a cluster has at most {MAX_NODES} nodes"));
        }
        if let Some(name) = founding::shared_name(&charter.founders) {
            return Err(format!("two founders are named '{name}'"));
        }
        self.establish(charter).await
    }

    /// Returns at once; an empty node then asks the peers until it is admitted.
    pub async fn join(&self, cluster: ClusterId, peers: Vec<String>) -> Result<(), String> {
        if let Some(charter) = &self.status().charter {
            return same_cluster(charter, cluster);
        }
        let peers: Vec<String> =
            peers.iter().take(MAX_NODES).map(|peer| config::address(peer)).collect::<Result<_, _>>()?;
        let broker = self.clone();
        let task = tokio::spawn(async move { broker.seek(&peers, Some(cluster)).await }).abort_handle();
        if let Some(earlier) = self.joining().0.lock().expect("no panic under this lock").replace(task) {
            earlier.abort();
        }
        Ok(())
    }

    /// Returns once the node belongs to a cluster, on disk.
    async fn establish(&self, charter: Charter) -> Result<(), String> {
        let cluster = charter.id;
        self.runtime().to_control(ControlWork::Input(ControlInput::Establish(charter)));
        let status = self.status_when(|status| status.charter.is_some()).await;
        status.charter.as_ref().map_or(Ok(()), |charter| same_cluster(charter, cluster))
    }

    /// With `only`, the node joins that cluster and founds none.
    async fn seek(&self, peers: &[String], only: Option<ClusterId>) {
        let mut last_reason = String::new();
        while self.status().state == NodeState::Empty {
            let Err(reason) = self.try_peers(peers, only).await else { return };
            if reason != last_reason {
                tracing::info!("waiting to found or join a cluster: {reason}");
                last_reason = reason;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn try_peers(&self, peers: &[String], only: Option<ClusterId>) -> Result<(), String> {
        let runtime = self.runtime();
        let results =
            futures::future::join_all(peers.iter().map(|peer| runtime.peers.probe(runtime, peer))).await;
        let failure =
            results.iter().find_map(|result| result.as_ref().err()).map(|error| format!(" ({error})"));
        let is_wanted = |peer: &Introduction| only.is_none() || peer.charter.as_ref().map(|it| it.id) == only;
        let answers: Vec<_> =
            peers.iter().cloned().zip(results.into_iter().map(|it| it.ok().filter(is_wanted))).collect();
        let charter = match founding::next_step(runtime.me.node, &answers) {
            Step::Found(founders) => new_charter(founders),
            Step::Adopt(charter) => charter,
            Step::Join(cluster) => {
                let members =
                    answers.iter().filter(|(_, peer)| peer.as_ref().is_some_and(|it| it.charter.is_some()));
                self.ask_admission(cluster, members.map(|(address, _)| address).collect()).await?
            }
            Step::Wait(reason) => return Err(reason + &failure.unwrap_or_default()),
        };
        tracing::info!(cluster = %charter.id, founder = charter.lists(runtime.me.node), "becoming a member");
        self.establish(charter).await
    }

    async fn ask_admission(&self, cluster: ClusterId, members: Vec<&String>) -> Result<Charter, String> {
        let mut refusal = String::new();
        for member in members {
            refusal = match self.runtime().peers.call(self.runtime(), member, Call::Admit(cluster)).await {
                Ok(Answer::Admission(Ok(charter))) => return Ok(charter),
                Ok(Answer::Admission(Err(reason))) => format!("{member} refuses: {reason}"),
                Ok(_) => format!("{member} answered another question"),
                Err(error) => format!("{member}: {error}"),
            };
        }
        Err(refusal)
    }

    /// A member's side of joining.
    pub async fn admit(&self, cluster: ClusterId, node: &NodeInfo) -> Result<Charter, String> {
        let status = self.status();
        let charter = status.charter.as_deref().filter(|_| status.ready && status.in_contact);
        let charter = charter.ok_or("it is not in contact with a majority of its cluster")?;
        same_cluster(charter, cluster)?;
        if let Some(namesake) =
            self.metadata().roster().named(&node.name).map(|it| it.info.id).filter(|&id| id != node.id)
        {
            // Silence is not enough: this node may have started a moment ago, and not have heard from it yet.
            let answers =
                self.runtime().peers.call_node(self.runtime(), namesake, Call::NodeReport(0)).await.is_ok();
            if answers || status.contacts.is_reachable(namesake) {
                return Err(format!("a member named '{}' is running", node.name));
            }
        }
        self.change(Command::Roster(RosterChange::Admit(node.clone())))
            .await
            .map_err(|error| error.to_string())?;
        Ok(charter.clone())
    }
}

fn new_charter(founders: Vec<NodeInfo>) -> Charter {
    Charter::new(ClusterId(u128::from_le_bytes(system::random()).max(1)), founders)
}

fn same_cluster(charter: &Charter, cluster: ClusterId) -> Result<(), String> {
    if charter.id == cluster { Ok(()) } else { Err(format!("this node belongs to cluster {}", charter.id)) }
}
