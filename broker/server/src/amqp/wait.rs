//! A method that has to wait for a queue or for the metadata, and what it does with the answer.
//!
//! Meanwhile the channel's later frames are held. Its deliveries and confirms, and other channels, go on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use warren_core::ids::ConsumerId;
use warren_core::metadata::{Command, Outcome, QueueRecord};
use warren_core::queue::{CancelReason, Op, Refusal, Reply};
use warren_protocol::amqp091::Method;
use warren_protocol::amqp091::method::QueuePurgeOk;

use super::channel::Channel;
use super::consume::{Get, Subscription};
use super::queues::Declare;
use crate::front::context::{Context, Job};
use crate::front::error::{Error, Result};
use crate::front::jobs::Answer;
use crate::front::limits;
use crate::front::serial::Serial;

pub enum Next {
    /// Sends this, if anything, once the change is made.
    Reply(Option<Method<'static>>),
    Declare(Declare),
    Count(Declare, Arc<QueueRecord>),
    /// Starts the declaration over, once the remains of its namesake are gone.
    Redeclare(Declare),
    Purge {
        queue: Arc<QueueRecord>,
        no_wait: bool,
    },
    Delete {
        queue: Arc<QueueRecord>,
        no_wait: bool,
        /// The channel's consumers that the deletion has ended, and that the client has yet to hear of.
        cancelled: Vec<ConsumerId>,
    },
    Consume {
        consumer: ConsumerId,
        no_wait: bool,
    },
    Cancel {
        consumer: ConsumerId,
        no_wait: bool,
    },
    ReplyQueue(Subscription),
    Get(Get),
    Commit,
    /// For an alarm to end, for queues that are far behind, or for the client to read.
    Room,
    Close {
        replies: usize,
    },
}

pub struct Wait {
    pub ticket: Serial,
    /// None for a job, which has a time limit of its own, and for back-pressure.
    pub deadline: Option<Instant>,
    pub next: Next,
}

impl Channel {
    pub fn wait_for(&mut self, ticket: Serial, limit: Option<Duration>, next: Next, context: &mut Context) {
        let deadline = limit.map(|limit| context.wake_after(limit));
        self.wait = Some(Box::new(Wait { ticket, deadline, next }));
    }

    /// Holds the channel's frames until the ticket is answered.
    pub fn pause(&mut self, context: &mut Context) -> Serial {
        let ticket = context.serials.next(self.number);
        self.wait_for(ticket, None, Next::Room, context);
        ticket
    }

    pub fn ask(&mut self, queue: &QueueRecord, op: Op, next: Next, context: &mut Context) -> Result {
        let ticket = context.serials.next(self.number);
        context.outbox.submit(queue.id, op, Some(ticket.0));
        self.wait_for(ticket, Some(limits::QUEUE_TIME), next, context);
        Ok(())
    }

    pub fn start(&mut self, job: Job, next: Next, context: &mut Context) -> Result {
        let ticket = context.serials.next(self.number);
        context.start(ticket, job);
        self.wait_for(ticket, None, next, context);
        Ok(())
    }

    /// Changes the metadata, if the user may and there is anything to change, then replies.
    pub fn change(
        &mut self,
        command: Command,
        no_wait: bool,
        reply: Method<'static>,
        context: &mut Context,
    ) -> Result {
        match context.preview(&command)? {
            Some(_) => self.reply_unless(no_wait, reply, context),
            None => self.start(Job::change(command), Next::Reply((!no_wait).then_some(reply)), context),
        }
    }

    pub fn on_answer(&mut self, ticket: Serial, answer: Answer, context: &mut Context) -> Result {
        if let Some(Wait { next: Next::Close { replies: replies @ 2.. }, ticket: awaited, .. }) =
            self.wait.as_deref_mut()
        {
            *replies -= usize::from(*awaited == ticket);
            return Ok(());
        }
        let Some(wait) = self.wait.take_if(|wait| wait.ticket == ticket) else { return Ok(()) };
        match answer {
            Answer::Queue(reply) => self.after_reply(wait.next, reply, context),
            Answer::Change(result) => self.after_change(wait.next, result?, context),
            // No channel asks for that.
            Answer::Leader(_) => Ok(()),
        }
    }

    /// Treats a queue that has not answered in time as unavailable.
    pub fn on_deadline(&mut self, context: &mut Context) -> Result {
        let overdue = |wait: &mut Box<Wait>| wait.deadline.is_some_and(|deadline| deadline <= context.now);
        match self.wait.take_if(overdue) {
            Some(wait) => self.after_reply(wait.next, Reply::Refused(Refusal::Unavailable), context),
            None => Ok(()),
        }
    }

    fn after_change(&mut self, next: Next, outcome: Outcome, context: &mut Context) -> Result {
        match next {
            Next::Reply(Some(reply)) => self.reply(reply, context),
            Next::Declare(declare) => self.after_declare(declare, outcome, context),
            Next::ReplyQueue(subscription) => self.after_reply_queue(subscription, outcome, context),
            Next::Redeclare(declare) => self.send_declaration(declare, context),
            _ => Ok(()),
        }
    }

    fn after_reply(&mut self, next: Next, reply: Reply, context: &mut Context) -> Result {
        match next {
            Next::Count(declare, queue) => self.after_count(declare, &queue, reply, context),
            Next::Purge { queue, no_wait } => match reply {
                Reply::Removed(count) => {
                    let purged = QueuePurgeOk { message_count: count_for_wire(count) };
                    self.reply_unless(no_wait, Method::QueuePurgeOk(purged), context)
                }
                other => Err(Error::from_queue(&queue, &other)),
            },
            Next::Delete { queue, no_wait, cancelled } => {
                self.after_delete(&queue, no_wait, reply, context)?;
                cancelled
                    .into_iter()
                    .try_for_each(|id| self.on_cancelled(id, CancelReason::QueueDeleted, context))
            }
            Next::Consume { consumer, no_wait } => self.after_consume(consumer, no_wait, reply, context),
            Next::Cancel { consumer, no_wait } => self.after_cancel(consumer, no_wait, reply, context),
            Next::Get(get) => self.after_get(get, reply, context),
            Next::Commit => Err(Error::unavailable("the transaction's queues did not answer in time")),
            Next::Close { .. } => {
                self.finish_close(context);
                Ok(())
            }
            Next::Room | Next::ReplyQueue(_) | Next::Reply(_) | Next::Declare(_) | Next::Redeclare(_) => {
                Ok(())
            }
        }
    }
}

pub fn count_for_wire(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}
