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
use crate::front::error::{Error, Result};
use crate::front::jobs::Answer;
use crate::front::limits;
use crate::front::serial::Serial;
use crate::front::session::{Job, Session};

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
    pub fn wait_for(&mut self, ticket: Serial, limit: Option<Duration>, next: Next, session: &mut Session) {
        let deadline = limit.map(|limit| session.wake_after(limit));
        self.wait = Some(Box::new(Wait { ticket, deadline, next }));
    }

    pub fn ask(&mut self, queue: &QueueRecord, op: Op, next: Next, session: &mut Session) -> Result {
        let ticket = session.serials.next(self.number);
        session.outbox.submit(queue.id, op, Some(ticket.0));
        self.wait_for(ticket, Some(limits::QUEUE_TIME), next, session);
        Ok(())
    }

    pub fn start(&mut self, job: Job, next: Next, session: &mut Session) -> Result {
        let ticket = session.serials.next(self.number);
        session.start(ticket, job);
        self.wait_for(ticket, None, next, session);
        Ok(())
    }

    /// Changes the metadata, if the user may and there is anything to change, then replies.
    pub fn change(
        &mut self,
        command: Command,
        no_wait: bool,
        reply: Method<'static>,
        session: &mut Session,
    ) -> Result {
        match session.preview(&command)? {
            Some(_) => self.reply_unless(no_wait, reply, session),
            None => self.start(Job::change(command), Next::Reply((!no_wait).then_some(reply)), session),
        }
    }

    pub fn on_answer(&mut self, ticket: Serial, answer: Answer, session: &mut Session) -> Result {
        if let Some(Wait { next: Next::Close { replies: replies @ 2.. }, ticket: awaited, .. }) =
            self.wait.as_deref_mut()
        {
            *replies -= usize::from(*awaited == ticket);
            return Ok(());
        }
        let Some(wait) = self.wait.take_if(|wait| wait.ticket == ticket) else { return Ok(()) };
        match answer {
            Answer::Queue(reply) => self.after_reply(wait.next, reply, session),
            Answer::Change(result) => self.after_change(wait.next, result?, session),
            // No channel asks for that.
            Answer::Leader(_) => Ok(()),
        }
    }

    /// Treats a queue that has not answered in time as unavailable.
    pub fn on_deadline(&mut self, session: &mut Session) -> Result {
        let overdue = |wait: &mut Box<Wait>| wait.deadline.is_some_and(|deadline| deadline <= session.now);
        match self.wait.take_if(overdue) {
            Some(wait) => self.after_reply(wait.next, Reply::Refused(Refusal::Unavailable), session),
            None => Ok(()),
        }
    }

    fn after_change(&mut self, next: Next, outcome: Outcome, session: &mut Session) -> Result {
        match next {
            Next::Reply(Some(reply)) => self.reply(reply, session),
            Next::Declare(declare) => self.after_declare(declare, outcome, session),
            Next::ReplyQueue(subscription) => self.after_reply_queue(subscription, outcome, session),
            Next::Redeclare(declare) => self.send_declaration(declare, session),
            _ => Ok(()),
        }
    }

    fn after_reply(&mut self, next: Next, reply: Reply, session: &mut Session) -> Result {
        match next {
            Next::Count(declare, queue) => self.after_count(declare, &queue, reply, session),
            Next::Purge { queue, no_wait } => match reply {
                Reply::Removed(count) => {
                    let purged = QueuePurgeOk { message_count: count_for_wire(count) };
                    self.reply_unless(no_wait, Method::QueuePurgeOk(purged), session)
                }
                other => Err(Error::from_queue(&queue, &other)),
            },
            Next::Delete { queue, no_wait, cancelled } => {
                self.after_delete(&queue, no_wait, reply, session)?;
                cancelled
                    .into_iter()
                    .try_for_each(|id| self.on_cancelled(id, CancelReason::QueueDeleted, session))
            }
            Next::Consume { consumer, no_wait } => self.after_consume(consumer, no_wait, reply, session),
            Next::Cancel { consumer, no_wait } => self.after_cancel(consumer, no_wait, reply, session),
            Next::Get(get) => self.after_get(get, reply, session),
            Next::Commit => Err(Error::unavailable("the transaction's queues did not answer in time")),
            Next::Close { .. } => {
                self.finish_close(session);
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
