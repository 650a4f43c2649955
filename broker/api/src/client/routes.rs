//! The routes that have a method and types of their own.

use reqwest::Method;

use super::{Client, DeleteIf, Error, Path};
use crate::changes::{Changes, QueueStates};
use crate::{management, warren};

impl Client {
    pub async fn overview(&self) -> Result<management::Overview, Error> {
        self.get(&Path::new(["overview"])).await
    }

    pub async fn nodes(&self) -> Result<Vec<management::Node>, Error> {
        self.get(&Path::new(["nodes"])).await
    }

    pub async fn vhosts(&self) -> Result<Vec<management::Vhost>, Error> {
        self.get(&Path::new(["vhosts"])).await
    }

    pub async fn users(&self) -> Result<Vec<management::User>, Error> {
        self.get(&Path::new(["users"])).await
    }

    /// The queues of one vhost, or of all.
    pub async fn queues(&self, vhost: Option<&str>) -> Result<Vec<management::Queue>, Error> {
        self.get(&Path::new(["queues"].into_iter().chain(vhost))).await
    }

    /// Refused if its exchange or one of its streams exists.
    pub async fn add_super_stream(
        &self,
        vhost: &str,
        name: &str,
        settings: &management::NewSuperStream,
    ) -> Result<(), Error> {
        self.put(&Path::new(["stream", "super-streams", vhost, name]), settings).await.map(drop)
    }

    /// Succeeds when the node is a member and serves clients.
    pub async fn ready(&self) -> Result<(), Error> {
        self.send(self.request(Method::GET, &Path::new(["warren", "health", "ready"]), "")?).await.map(drop)
    }

    pub async fn node(&self) -> Result<warren::Node, Error> {
        self.get(&Path::new(["warren", "node"])).await
    }

    pub async fn cluster(&self) -> Result<warren::Cluster, Error> {
        self.get(&Path::new(["warren", "cluster"])).await
    }

    pub async fn found(&self, request: &warren::Found) -> Result<(), Error> {
        self.post(&Path::new(["warren", "found"]), request).await.map(drop)
    }

    pub async fn join(&self, request: &warren::Join) -> Result<(), Error> {
        self.post(&Path::new(["warren", "join"]), request).await.map(drop)
    }

    pub async fn decommission(&self, node: &str) -> Result<(), Error> {
        self.send(self.request(Method::PUT, &decommission_path(node), "")?).await.map(drop)
    }

    pub async fn cancel_decommission(&self, node: &str) -> Result<(), Error> {
        self.delete(&decommission_path(node), DeleteIf::default()).await
    }

    pub async fn set_zone(&self, node: &str, zone: Option<&str>) -> Result<(), Error> {
        let zone = warren::Zone { zone: zone.map(str::to_owned) };
        self.put(&Path::new(["warren", "nodes", node, "zone"]), &zone).await.map(drop)
    }

    pub async fn recovery(&self) -> Result<warren::Recovery, Error> {
        self.get(&Path::new(["warren", "recovery"])).await
    }

    pub async fn recover(&self, lost_nodes: Vec<String>) -> Result<warren::Recovery, Error> {
        let request = self.request(Method::POST, &Path::new(["warren", "recovery"]), "")?;
        let (_, body) = self.send(request.json(&warren::Recover { lost_nodes })).await?;
        self.parse(&body)
    }

    /// Waits for a change after `cursor`, for at most [`POLL_WAIT`](crate::changes::POLL_WAIT).
    pub async fn changes(&self, cursor: Option<&str>) -> Result<Changes, Error> {
        self.get(&Path::new(["warren", "changes"].into_iter().chain(cursor))).await
    }

    pub async fn queue_states(&self, digest: Option<&str>) -> Result<QueueStates, Error> {
        self.get(&Path::new(["warren", "queue-states"].into_iter().chain(digest))).await
    }
}

fn decommission_path(node: &str) -> Path {
    Path::new(["warren", "nodes", node, "decommission"])
}
