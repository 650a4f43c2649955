use std::ops::{Index, IndexMut};

use warren_api::client::Path;
use warren_api::management::Queue;
use warren_api::warren::{self, NodeState};

use super::{Node, eventually};

/// Nodes named `node0`, `node1` and so on.
pub struct Cluster {
    nodes: Vec<Node>,
    settings: Vec<(&'static str, String)>,
}

impl Cluster {
    /// Founders that list each other as peers and have not been started.
    pub fn plan(size: usize, settings: &[(&'static str, &str)]) -> Self {
        let settings = settings.iter().map(|(name, value)| (*name, value.to_string())).collect();
        let mut cluster = Self { nodes: Vec::new(), settings };
        for _ in 0..size {
            cluster.plan_node();
        }
        let peers = cluster.nodes.iter().map(Node::cluster_address).collect::<Vec<_>>().join(",");
        cluster.nodes.iter_mut().for_each(|node| node.set("WARREN_PEERS", &peers));
        cluster
    }

    pub async fn start(size: usize) -> Self {
        Self::start_with(size, &[]).await
    }

    pub async fn start_with(size: usize, settings: &[(&'static str, &str)]) -> Self {
        let mut cluster = Self::plan(size, settings);
        cluster.start_all().await;
        cluster
    }

    /// A node can be ready a heartbeat before its peers hear of it and add it to their lists.
    async fn in_contact(&self) {
        let reaches_all = |seen: &warren::Cluster| {
            seen.nodes.iter().filter(|node| node.reachable).count() == self.nodes.len()
        };
        for node in &self.nodes {
            let what = format!("{} to reach every node", node.name);
            eventually(
                &what,
                async || node.api().cluster().await,
                |seen| seen.as_ref().is_ok_and(reaches_all),
            )
            .await
            .unwrap();
        }
    }

    /// A node that is not yet started, and has the running nodes as its peers.
    pub fn plan_node(&mut self) -> &mut Node {
        let mut node = Node::new(&format!("node{}", self.nodes.len()));
        node.settings.extend(self.settings.iter().cloned());
        node.set("WARREN_PEERS", self.running().map(Node::cluster_address).collect::<Vec<_>>().join(","));
        self.nodes.push_mut(node)
    }

    pub async fn add_node(&mut self) {
        self.plan_node().restart().await;
    }

    /// Starts the nodes that are down, and waits until all are ready and in contact.
    pub async fn start_all(&mut self) {
        self.nodes.iter_mut().filter(|node| !node.is_running()).for_each(Node::start);
        for node in &self.nodes {
            node.ready().await;
        }
        if self.nodes.len() > 1 {
            self.in_contact().await;
        }
    }

    /// At one moment, so that no node reacts to the end of another.
    pub fn kill_all(&mut self) {
        Node::signal(&self.running().collect::<Vec<_>>(), "KILL");
        self.nodes.iter_mut().for_each(Node::kill);
    }

    /// Waits until the node has left, and then wipes it.
    pub async fn retire(&mut self, index: usize) {
        self.decommission(index).await;
        self[index].wipe();
    }

    pub async fn decommission(&self, index: usize) {
        let node = &self[index];
        node.api().decommission(&node.name).await.unwrap();
        eventually("the node to leave", async || node.state().await, |state| *state == NodeState::Removed)
            .await;
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    /// Waits until `via` reports that exactly these nodes are members, in contact, with nothing left to move.
    pub async fn settled(&self, via: usize, members: &[usize]) -> warren::Cluster {
        let settled = |cluster: &warren::Cluster| {
            cluster.settled
                && cluster.nodes.iter().all(|node| node.reachable)
                && self.are(members, cluster.nodes.iter().map(|node| &node.name))
        };
        let what = format!("the cluster to settle on {members:?}");
        eventually(&what, async || self[via].api().cluster().await, |seen| seen.as_ref().is_ok_and(settled))
            .await
            .unwrap()
    }

    /// Waits until `via` describes the queue as `wanted`.
    pub async fn queue(&self, via: usize, name: &str, wanted: impl Fn(&Queue) -> bool) -> Queue {
        let describe = async || self[via].api().get::<Queue>(&Path::queue("/", name)).await;
        eventually("the queue to change", describe, |seen| seen.as_ref().is_ok_and(&wanted)).await.unwrap()
    }

    pub async fn expect_members(&self, via: usize, queue: &str, members: &[usize]) {
        self.queue(via, queue, |queue| self.are(members, &queue.members) && self.are(members, &queue.online))
            .await;
    }

    pub async fn leader(&self, via: usize, queue: &str) -> usize {
        let leader = self.queue(via, queue, |queue| queue.leader.is_some()).await.leader.unwrap();
        self.nodes.iter().position(|node| node.name == leader).unwrap()
    }

    fn are<'a>(&self, indexes: &[usize], names: impl IntoIterator<Item = &'a String>) -> bool {
        let mut names: Vec<_> = names.into_iter().collect();
        names.sort();
        names.into_iter().eq(indexes.iter().map(|index| &self[*index].name))
    }
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, index: usize) -> &mut Node {
        &mut self.nodes[index]
    }
}
