//! Bodies of the routes under `/api/warren`. Node and cluster ids are lower-case hex.

use serde::{Deserialize, Serialize};

use crate::management::{Arguments, Queue};

pub const LIVE_PATH: &str = "/api/warren/health/live";
pub const READY_PATH: &str = "/api/warren/health/ready";

/// `GET /api/warren/node`: what one node knows of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: String,
    pub name: String,
    /// The `host:port` that peers dial.
    pub address: String,
    pub state: NodeState,
    pub cluster_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Empty,
    Joining,
    Member,
    Removed,
}

/// `POST /api/warren/found`, sent to every founder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    pub cluster_id: String,
    pub nodes: Vec<Founder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Founder {
    pub id: String,
    pub name: String,
    pub address: String,
}

/// `POST /api/warren/join`, sent to an empty node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub cluster_id: String,
    pub peers: Vec<String>,
}

/// `GET /api/warren/cluster`, from any member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub cluster_id: String,
    pub metadata_leader: Option<String>,
    /// Every queue and the metadata group has its target members.
    pub settled: bool,
    pub moving_queues: u64,
    /// Queues that are yet to be led by the node that is meant to lead them.
    #[serde(default)]
    pub moving_leaders: u64,
    pub nodes: Vec<Member>,
}

impl Cluster {
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.nodes.iter().find(|member| member.name == name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    pub name: String,
    pub address: String,
    #[serde(default)]
    pub zone: Option<String>,
    /// The newest version of the peer protocol that it spoke at its last start, or 0 before its first.
    #[serde(default)]
    pub protocol_version: u32,
    pub decommissioning: bool,
    pub reachable: bool,
    pub metadata_voter: bool,
    pub replicas: u64,
    pub leaders: u64,
    pub classic_queues: u64,
    /// Why this decommissioning node cannot leave.
    pub blockers: Vec<String>,
    /// Groups that would lose a caught-up majority without this node.
    pub restart_blockers: Vec<String>,
}

/// `PUT /api/warren/nodes/{name}/zone`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Zone {
    pub zone: Option<String>,
}

/// `GET /api/warren/recovery`: what recovering now would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    pub lost_nodes: Vec<String>,
    /// The node that the metadata goes on from, if it has no majority.
    pub metadata_survivor: Option<String>,
    pub queues: Vec<BrokenQueue>,
}

impl Recovery {
    pub fn is_needed(&self) -> bool {
        self.metadata_survivor.is_some() || !self.queues.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokenQueue {
    pub vhost: String,
    pub name: String,
    /// Without one, the queue starts again empty.
    pub survivor: Option<String>,
}

/// `POST /api/warren/recovery`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recover {
    /// As in the plan, so that no node is given up by surprise.
    pub lost_nodes: Vec<String>,
}

/// `PUT /api/warren/super-streams/{vhost}/{name}`: the state to bring it to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SuperStreamSettings {
    /// One for each partition, in order.
    pub binding_keys: Vec<String>,
    /// Every partition's queue arguments.
    #[serde(default)]
    pub arguments: Arguments,
}

/// `GET /api/warren/super-streams/{vhost}/{name}`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SuperStream {
    /// In order.
    pub partitions: Vec<Queue>,
}
