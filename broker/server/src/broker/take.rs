//! Taking messages out of a queue, for a caller that has no channel.

use std::collections::BTreeSet;

use warren_cluster::client::Request;
use warren_core::ids::{ConsumerId, QueueId};
use warren_core::queue::{Delivery, MessageId, Op, Outcome, Refusal, Reply};

use super::{ASK_PATIENCE, Broker, Client};
use crate::traffic::Figure;

/// Messages that the caller holds, as a consumer would.
pub struct Picked {
    pub deliveries: Vec<Delivery>,
    client: Client,
    queue: QueueId,
    consumer: ConsumerId,
}

impl Picked {
    /// By each delivery's number. False if the queue did not answer: it may then keep them all.
    pub async fn settle(mut self, outcome_of: impl Fn(u64) -> Outcome) -> bool {
        let (queue, consumer) = (self.queue, self.consumer);
        for run in self.deliveries.chunk_by(|a, b| outcome_of(a.number) == outcome_of(b.number)) {
            let (first, last) = (run[0].number, run[run.len() - 1].number);
            let op = Op::Settle { consumer, first, last, outcome: outcome_of(first) };
            self.client.submit(Request { queue, op, ticket: None });
        }
        // Unlike a count, this is answered only once the settlements are on disk.
        self.client.ask(queue, Op::Credit { consumer, bytes: 0 }, ASK_PATIENCE).await.0 == Reply::Done
    }
}

impl Broker {
    /// Takes those of the messages that are ready.
    pub async fn pick(&self, queue: QueueId, ids: BTreeSet<MessageId>) -> Result<Picked, Refusal> {
        let mut client = self.client();
        let consumer = ConsumerId { client: client.id(), serial: 0 };
        match client.ask(queue, Op::Pick { consumer, ids }, ASK_PATIENCE).await {
            (Reply::Counts { .. }, deliveries) => Ok(Picked { deliveries, client, queue, consumer }),
            (reply, _) => Err(give_up(&mut client, queue, consumer, reply)),
        }
    }

    /// Gives `keep` one message after another, with how many are left, until it says false or there is none.
    /// They are settled together at the end. It fails only if `keep` got nothing.
    pub async fn take(
        &self,
        queue: QueueId,
        outcome: Outcome,
        mut keep: impl FnMut(&Delivery, u64) -> bool,
    ) -> Result<(), Refusal> {
        let (mut client, mut settlements) = (self.client(), Vec::new());
        let ending = loop {
            let consumer = ConsumerId { client: client.id(), serial: settlements.len() as u64 };
            let (reply, mut deliveries) = client.ask(queue, Op::Get { consumer }, ASK_PATIENCE).await;
            match (reply, deliveries.pop()) {
                (Reply::Counts { ready, .. }, Some(delivery)) => {
                    settlements.push(Op::Settle {
                        consumer,
                        first: delivery.number,
                        last: delivery.number,
                        outcome,
                    });
                    if !keep(&delivery, ready) {
                        break Ok(());
                    }
                }
                (Reply::Counts { .. }, None) => break Ok(()),
                (reply, _) => break Err(give_up(&mut client, queue, consumer, reply)),
            }
        };
        if settlements.is_empty() {
            return ending;
        }
        self.counters().add(Figure::Delivered, settlements.len() as u64);
        settlements.into_iter().for_each(|op| client.submit(Request { queue, op, ticket: None }));
        // Its answer follows the settlements. Without one, the messages may be delivered again.
        client.ask(queue, Op::Count { declared: false }, ASK_PATIENCE).await;
        Ok(())
    }
}

/// The operation may yet apply, and nobody would see its messages.
fn give_up(client: &mut Client, queue: QueueId, consumer: ConsumerId, reply: Reply) -> Refusal {
    client.submit(Request { queue, op: Op::Close { consumer }, ticket: None });
    client.flush();
    if let Reply::Refused(refusal) = reply { refusal } else { Refusal::Unavailable }
}
