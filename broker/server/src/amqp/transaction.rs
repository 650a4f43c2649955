//! Transactions: publishes and settlements are kept back until the commit.
//!
//! As in RabbitMQ, a commit is not atomic across queues. Its settlements follow only once every
//! publish is safe, so a failed commit can repeat a message but cannot lose one.

use warren_core::ids::QueueId;
use warren_core::message::{Message, Parts};
use warren_core::queue::Outcome;
use warren_protocol::amqp091::Method;
use warren_protocol::amqp091::method::{TxCommitOk, TxRollbackOk, TxSelectOk};

use super::channel::Channel;
use super::publish::Publication;
use super::settle::Unacked;
use super::wait::Next;
use crate::budget::Share;
use crate::front::context::Context;
use crate::front::error::{Error, Result};
use crate::front::limits;
use crate::front::outbox::publish_cost;

struct Publish {
    message: Message,
    queues: Vec<QueueId>,
    mandatory: bool,
}

#[derive(Default)]
pub struct Transaction {
    publishes: Vec<Publish>,
    bytes: usize,
    /// Of the node's room for transactions. It is held until the commit is answered.
    share: Option<Share>,
    /// Each with its delivery tag.
    pub settlements: Vec<(u64, Unacked, Outcome)>,
}

impl Transaction {
    pub fn uncommitted(&self) -> usize {
        self.publishes.len()
    }

    pub fn add(
        &mut self,
        message: &Parts<'_>,
        queues: &[QueueId],
        mandatory: bool,
        context: &mut Context,
    ) -> Result {
        let bytes = publish_cost(message, queues);
        let share = self.share.get_or_insert_with(|| context.registration.transaction_bytes().empty_share());
        let limit = share.budget().limit();
        // Large transactions leave an eighth, so that they cannot keep out the usual ones.
        let is_modest = self.bytes + bytes <= limits::MODEST_TRANSACTION_BYTES;
        let reserve = if is_modest { 0 } else { limit / 8 };
        if !share.grow_leaving(bytes, reserve) {
            let detail = format!("open transactions on this node exceed {} bytes", limit - reserve);
            return Err(Error::precondition(detail));
        }
        context.stage(bytes)?;
        self.bytes += bytes;
        self.publishes.push(Publish { message: Message::new(message), queues: queues.to_vec(), mandatory });
        Ok(())
    }

    fn take_publishes(&mut self, context: &mut Context) -> Vec<Publish> {
        context.unstage(std::mem::take(&mut self.bytes));
        std::mem::take(&mut self.publishes)
    }
}

fn not_transactional() -> Error {
    Error::precondition("channel is not transactional")
}

impl Channel {
    pub fn select_transactions(&mut self, context: &mut Context) -> Result {
        if self.confirms.enabled() {
            return Err(Error::precondition("cannot switch from confirm to tx mode"));
        }
        if self.transaction.is_none() {
            self.transaction = Some(Transaction::default());
            // Earlier publishes are no part of the first transaction.
            self.confirms.take_refused();
        }
        self.reply(Method::TxSelectOk(TxSelectOk {}), context)
    }

    pub fn commit(&mut self, context: &mut Context) -> Result {
        let publishes = self.transaction.as_mut().ok_or_else(not_transactional)?.take_publishes(context);
        publishes.iter().try_for_each(|publish| context.check_staged(&publish.message.parts()))?;
        for publish in publishes {
            let Publish { message, queues, mandatory } = &publish;
            let publication =
                Publication { message: message.parts(), queues, mandatory: *mandatory, watched: true };
            publication.send(self.serial, &mut self.confirms, context);
        }
        self.wait_for(context.serials.next(self.number), Some(limits::QUEUE_TIME), Next::Commit, context);
        self.advance_commit(context)
    }

    /// Ends a commit that is under way, if every queue has answered.
    pub fn advance_commit(&mut self, context: &mut Context) -> Result {
        if !self.confirms.all_answered()
            || self.wait.take_if(|wait| matches!(wait.next, Next::Commit)).is_none()
        {
            return Ok(());
        }
        if self.confirms.take_refused() {
            return Err(Error::precondition("partial tx completion"));
        }
        for (_, unacked, outcome) in
            self.transaction.replace(Transaction::default()).unwrap_or_default().settlements
        {
            unacked.settle(outcome, context);
        }
        self.reply(Method::TxCommitOk(TxCommitOk {}), context)?;
        self.unpark(context);
        Ok(())
    }

    pub fn rollback(&mut self, context: &mut Context) -> Result {
        self.transaction.as_ref().ok_or_else(not_transactional)?;
        self.abandon_transaction(context);
        self.reply(Method::TxRollbackOk(TxRollbackOk {}), context)
    }

    pub fn abandon_transaction(&mut self, context: &mut Context) {
        let Some(transaction) = &mut self.transaction else { return };
        transaction.take_publishes(context);
        transaction.share = None;
        let settlements = std::mem::take(&mut transaction.settlements);
        self.unacked.restore(settlements.into_iter().map(|(tag, unacked, _)| (tag, unacked)));
    }
}
