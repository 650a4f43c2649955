//! Taking messages out of a queue, for a caller that has no channel.

use std::sync::atomic::Ordering;

use tokio::time::timeout;
use warren_cluster::client::{Event, Request};
use warren_core::ids::{ConsumerId, QueueId};
use warren_core::queue::{Delivery, Op, Outcome, Refusal, Reply};

use super::{ASK_PATIENCE, Broker, Client};

impl Broker {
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
            match exchange(&mut client, queue, Op::Get { consumer }).await {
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
                (reply, _) => {
                    // The get may yet apply, and nobody would see its message.
                    client.submit(Request { queue, op: Op::Close { consumer }, ticket: None });
                    client.flush();
                    break Err(if let Reply::Refused(refusal) = reply {
                        refusal
                    } else {
                        Refusal::Unavailable
                    });
                }
            }
        };
        if settlements.is_empty() {
            return ending;
        }
        self.counters().delivered.fetch_add(settlements.len() as u64, Ordering::Relaxed);
        settlements.into_iter().for_each(|op| client.submit(Request { queue, op, ticket: None }));
        // Its answer follows the settlements. Without one, the messages may be delivered again.
        exchange(&mut client, queue, Op::Count { declared: false }).await;
        Ok(())
    }
}

async fn exchange(client: &mut Client, queue: QueueId, op: Op) -> (Reply, Option<Delivery>) {
    client.submit(Request { queue, op, ticket: Some(0) });
    client.flush();
    let answered = async {
        let mut delivery = None;
        loop {
            for event in client.next().await {
                match event {
                    Event::Replied { reply, .. } => return (reply, delivery),
                    Event::Delivered { mut deliveries, .. } => delivery = deliveries.pop(),
                    Event::Cancelled { .. } | Event::Activated { .. } => {}
                }
            }
        }
    };
    timeout(ASK_PATIENCE, answered).await.unwrap_or((Reply::Refused(Refusal::Unavailable), None))
}
