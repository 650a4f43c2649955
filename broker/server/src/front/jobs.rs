//! What a connection has the broker do for it: mostly changes to the metadata.

use std::collections::BTreeSet;

use tokio::task::JoinSet;
use warren_core::ids::{ClientId, NodeId, QueueId};
use warren_core::metadata::{Command, Name, Outcome};
use warren_core::queue::{Emptiness, Reply};

use super::context::Job;
use super::serial::Serial;
use crate::audit::Actor;
use crate::broker::{Broker, ChangeError};

/// Ids start at 1.
const NO_QUEUE: QueueId = QueueId(0);
const DELETIONS_AT_ONCE: usize = 64;

pub enum Answer {
    /// From a queue, or from deleting one.
    Queue(Reply),
    Change(Result<Outcome, ChangeError>),
    Leader(Option<NodeId>),
}

#[derive(Default)]
pub struct Jobs {
    running: JoinSet<(Serial, Answer)>,
    /// A change timed out, and may yet take effect.
    in_doubt: bool,
}

impl Jobs {
    pub fn start(&mut self, ticket: Serial, job: Job, actor: Actor, broker: Broker) {
        self.running.spawn(async move {
            let answer = match job {
                Job::Change(command) => Answer::Change(broker.change_as(&actor, *command).await),
                Job::DeleteQueue { queue, if_empty, if_unused } => {
                    let deleted = broker
                        .delete_queue(&actor, queue, if_empty.then_some(Emptiness::NoneReady), if_unused)
                        .await;
                    Answer::Queue(deleted.map_or_else(Reply::Refused, Reply::Removed))
                }
                Job::FindLeader(queue) => {
                    Answer::Leader(broker.queue_reports(Some(queue)).await.get(&queue).map(|it| it.leader))
                }
            };
            (ticket, answer)
        });
    }

    /// None when nothing is running.
    pub async fn next(&mut self) -> Option<(Serial, Answer)> {
        let (ticket, answer) = self.running.join_next().await?.ok()?;
        self.in_doubt |= matches!(answer, Answer::Change(Err(ChangeError::Unavailable)));
        Some((ticket, answer))
    }

    /// Lets the jobs finish, then deletes those of the named queues that are exclusive to the connection.
    /// It goes on for as long as the cluster takes to come back.
    pub async fn clean_up(mut self, broker: Broker, client: ClientId, vhost: Name, names: BTreeSet<String>) {
        while self.next().await.is_some() {}
        if self.in_doubt && !names.is_empty() {
            // Changes nothing, but once it is applied, so is whatever entered the log before it.
            broker.change_eventually(Command::DeleteQueue { queue: NO_QUEUE }).await;
        }
        let (metadata, owner) = (broker.metadata(), Some((broker.incarnation(), client)));
        let owned = names
            .iter()
            .filter_map(|name| metadata.queue(&vhost, name))
            .filter(|queue| queue.exclusive == owner);
        let deletions: Vec<_> = owned.map(|queue| Command::DeleteQueue { queue: queue.id }).collect();
        drop(metadata);
        for batch in deletions.chunks(DELETIONS_AT_ONCE) {
            futures::future::join_all(batch.iter().map(|command| broker.change_eventually(command.clone())))
                .await;
        }
    }
}
