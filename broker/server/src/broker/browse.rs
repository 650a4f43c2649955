//! Looking into a queue from any node, without disturbing it.
//!
//! A look first puts a *fence* through the queue's log. Any replica that has passed the fence can then
//! answer, so a change of leader costs at most a retry, and a deposed leader cannot give an old answer.
//!
//! A mark can be newer than its fence, and name ids that another replica has yet to see or that a crash
//! would take back. So pages are read behind a second fence, which follows the mark.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use warren_cluster::Shard;
use warren_core::backup::{Fence, Marked, Page, PageRequest};
use warren_core::ids::{ClientId, ConsumerId, QueueId};
use warren_core::queue::{Mark, Op, Reply};

use super::Broker;
use crate::peers::{Answer, Call};

const FENCE_PATIENCE: Duration = Duration::from_secs(5);
const REPLICA_PATIENCE: Duration = Duration::from_secs(10);
/// How often a mark is taken of a queue that keeps restarting.
const MARK_ATTEMPTS: usize = 3;
/// Clients' ids start at 1.
const NOBODY: ConsumerId = ConsumerId { client: ClientId(0), serial: 0 };

#[derive(Clone, Serialize, Deserialize)]
pub enum Look {
    Mark(QueueId, Fence),
    Page(PageRequest),
}

#[derive(Serialize, Deserialize)]
pub enum Sight {
    Mark(Mark),
    Page(Page),
    /// This node has no replica that has passed the fence.
    Nothing,
    Unreadable(String),
}

pub enum LookError {
    /// No leader, or no replica that is up to date. The queue may also have been deleted.
    Unavailable,
    Unreadable(String),
}

impl Look {
    fn queue(&self) -> QueueId {
        match self {
            Self::Mark(queue, _) | Self::Page(PageRequest { queue, .. }) => *queue,
        }
    }

    fn at(&self, shard: &Shard) -> Sight {
        match self {
            Self::Mark(queue, fence) => shard.mark(*queue, *fence).map_or(Sight::Nothing, Sight::Mark),
            Self::Page(request) => match shard.page(request) {
                Ok(page) => page.map_or(Sight::Nothing, Sight::Page),
                Err(error) => Sight::Unreadable(error.to_string()),
            },
        }
    }
}

impl Broker {
    /// Covers all that the queue confirmed before this call. A replica past the fence has all that is marked.
    pub async fn mark(&self, queue: QueueId) -> Result<Marked, LookError> {
        let mut mark = self.fence_and_mark(queue).await?.mark;
        for _ in 0..MARK_ATTEMPTS {
            let next = self.fence_and_mark(queue).await?;
            if next.mark.epoch == mark.epoch {
                return Ok(Marked { fence: next.fence, mark });
            }
            mark = next.mark;
        }
        Err(LookError::Unavailable)
    }

    async fn fence_and_mark(&self, queue: QueueId) -> Result<Marked, LookError> {
        // It changes nothing, is never refused, and is answered only when its batch is confirmed.
        let nothing = Op::Credit { consumer: NOBODY, bytes: 0 };
        if self.ask_within(queue, nothing, FENCE_PATIENCE).await != Reply::Done {
            return Err(LookError::Unavailable);
        }
        let fence = self.runtime().inspect_shard_of(queue, move |shard| shard.fence(queue)).await.flatten();
        let fence = fence.ok_or(LookError::Unavailable)?;
        match self.look(Look::Mark(queue, fence)).await? {
            Sight::Mark(mark) => Ok(Marked { fence, mark }),
            _ => Err(LookError::Unavailable),
        }
    }

    pub async fn page(&self, request: PageRequest) -> Result<Page, LookError> {
        match self.look(Look::Page(request)).await? {
            Sight::Page(page) => Ok(page),
            _ => Err(LookError::Unavailable),
        }
    }

    /// Asks this node first, and passes over a replica that is behind or damaged.
    async fn look(&self, look: Look) -> Result<Sight, LookError> {
        let (metadata, status, me) = (self.metadata(), self.status(), self.incarnation().node);
        let placement = &metadata.queue_by_id(look.queue()).ok_or(LookError::Unavailable)?.placement;
        let mut nodes: Vec<_> =
            placement.nodes().filter(|&node| status.contacts.is_reachable(node)).collect();
        nodes.sort_by_key(|&node| node != me);
        let mut failure = LookError::Unavailable;
        for node in nodes {
            let ask = async {
                if node == me {
                    return self.look_here(look.clone()).await;
                }
                match self.runtime().peers.call_node(self.runtime(), node, Call::Look(look.clone())).await {
                    Ok(Answer::Sight(sight)) => sight,
                    _ => Sight::Nothing,
                }
            };
            match tokio::time::timeout(REPLICA_PATIENCE, ask).await {
                Ok(Sight::Nothing) | Err(_) => {}
                Ok(Sight::Unreadable(cause)) => failure = LookError::Unreadable(cause),
                Ok(sight) => return Ok(sight),
            }
        }
        Err(failure)
    }

    pub(super) async fn look_here(&self, look: Look) -> Sight {
        let sight = self
            .runtime()
            .inspect_shard_of(look.queue(), move |shard| look.at(shard))
            .await
            .unwrap_or(Sight::Nothing);
        if let Sight::Unreadable(cause) = &sight {
            tracing::error!("cannot read this node's copy of a queue: {cause}");
        }
        sight
    }
}
