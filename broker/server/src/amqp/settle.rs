//! Acks, nacks, rejects and recovery.

use warren_core::ids::{ConsumerId, QueueId};
use warren_core::queue::Outcome;
use warren_protocol::amqp091::ReplyCode;

use super::channel::Channel;
use crate::front::context::Context;
use crate::front::error::{Error, Result};
use crate::traffic::Figure;

/// What a delivery tag stands for.
#[derive(Clone, Copy)]
pub struct Unacked {
    pub queue: QueueId,
    pub consumer: ConsumerId,
    pub number: u64,
}

impl Unacked {
    pub fn settle(self, outcome: Outcome, context: &mut Context) {
        context.outbox.settle(self.queue, self.consumer, (self.number, self.number), outcome);
    }
}

impl Channel {
    pub fn settle(&mut self, tag: u64, multiple: bool, outcome: Outcome, context: &mut Context) -> Result {
        let unknown = || Error::precondition(format!("unknown delivery tag {tag}"));
        let before = self.unacked.len();
        if multiple {
            let last = if tag == 0 {
                u64::MAX
            } else {
                self.unacked.get_mut(tag).map(|_| tag).ok_or_else(unknown)?
            };
            while let Some((tag, unacked)) = self.unacked.pop_through(last) {
                self.settle_one(tag, unacked, outcome, context);
            }
        } else {
            let unacked = self.unacked.remove(tag).ok_or_else(unknown)?;
            self.settle_one(tag, unacked, outcome, context);
        }
        if outcome == Outcome::Ack {
            context.count(&mut self.traffic, Figure::Acked, (before - self.unacked.len()) as u64);
        }
        self.unpark(context);
        Ok(())
    }

    fn settle_one(&mut self, tag: u64, unacked: Unacked, outcome: Outcome, context: &mut Context) {
        match &mut self.transaction {
            Some(transaction) => transaction.settlements.push((tag, unacked, outcome)),
            None => unacked.settle(outcome, context),
        }
    }

    pub fn recover(&mut self, requeue: bool, context: &mut Context) -> Result {
        if !requeue {
            return Err(Error::new(ReplyCode::NotImplemented, "requeue=false"));
        }
        while let Some((_, unacked)) = self.unacked.pop_through(u64::MAX) {
            unacked.settle(Outcome::Return, context);
        }
        self.unpark(context);
        Ok(())
    }
}
