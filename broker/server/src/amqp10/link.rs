//! One link: what it is for, what it waits for, and what it gives back when it ends.

use std::time::Instant;

use warren_core::access::Access;
use warren_core::ids::QueueId;
use warren_core::queue::{Op, Outcome, Refusal, Reply};
use warren_protocol::amqp10::Value;
use warren_protocol::amqp10::performative::{Detach, Flow};

use super::consume::Consumer;
use super::fault::{Fault, Result};
use super::limits::HANDLE_BITS;
use super::management::Request;
use super::receive::Receiver;
use super::send::Sender;
use super::terminus::Plan;
use super::wire::Wire;
use crate::front::context::Context;
use crate::front::context::Job;
use crate::front::jobs::Answer;
use crate::front::limits::QUEUE_TIME;
use crate::front::registry::ConsumerRoom;
use crate::front::serial::Serial;

const HANDLE_SHIFT: u32 = u16::BITS;
const COUNT_SHIFT: u32 = HANDLE_SHIFT + HANDLE_BITS;
/// Sets a link's serials apart from the tickets of packs.
const OF_LINK: u64 = 1 << 63;

/// It has the handle as well as the channel, so whatever comes back under it finds its link.
pub fn new_serial(channel: u16, handle: u32, context: &mut Context) -> Serial {
    let count = context.serials.next(0).0 >> u16::BITS;
    Serial(OF_LINK | count << COUNT_SHIFT | u64::from(handle) << HANDLE_SHIFT | u64::from(channel))
}

pub fn handle_of(serial: Serial) -> u32 {
    (serial.0 >> HANDLE_SHIFT) as u32 % (1 << HANDLE_BITS)
}

/// Another serial of the same link.
pub fn new_ticket(link: Serial, context: &mut Context) -> Serial {
    new_serial(link.channel(), handle_of(link), context)
}

/// Says whether there is such a queue.
pub fn delete_temporary(name: &str, link: Serial, context: &mut Context) -> bool {
    let Some(queue) = context.metadata.queue(&context.login.vhost, name).map(|it| it.id) else {
        return false;
    };
    let ticket = new_ticket(link, context);
    context.start(ticket, Job::DeleteQueue { queue, if_empty: false, if_unused: false });
    true
}

pub enum Role {
    Undecided,
    /// The client publishes, or sends management requests.
    Receiver(Box<Receiver>),
    Consumer(Box<Consumer>),
    /// The client takes the answers to management requests.
    Responses,
    /// We have sent a detach, and ignore everything until the answer.
    Detached,
}

pub enum Next {
    Prepare(Plan),
    Subscribe,
    Request(Request),
}

pub struct Wait {
    pub ticket: Serial,
    /// None for a job, which has a time limit of its own.
    pub deadline: Option<Instant>,
    pub next: Next,
}

pub struct Link {
    pub serial: Serial,
    pub name: String,
    pub address: Option<String>,
    pub role: Role,
    /// The client's attach, until it is answered.
    pub unanswered: Option<Vec<u8>>,
    pub wait: Option<Box<Wait>>,
    /// For a link on which the client receives. Credit may come before the role is known.
    pub sender: Sender,
    /// The management response in which the session's window closed.
    pub response: Vec<u8>,
    /// A queue that ends with the link.
    pub temporary_queue: Option<String>,
    pub is_due: bool,
    _room: ConsumerRoom,
}

impl Link {
    /// Stands for the answer of a queue that has given none in time.
    pub const NO_ANSWER: Answer = Answer::Queue(Reply::Refused(Refusal::Unavailable));

    pub fn new(channel: u16, handle: u32, attach: &[u8], context: &mut Context) -> Self {
        context.held_bytes += attach.len();
        Self {
            serial: new_serial(channel, handle, context),
            name: String::new(),
            address: None,
            role: Role::Undecided,
            unanswered: Some(attach.to_vec()),
            wait: None,
            sender: Sender::new(handle),
            response: Vec::new(),
            temporary_queue: None,
            is_due: false,
            _room: context.registration.room_for_consumer(),
        }
    }

    pub fn handle(&self) -> u32 {
        handle_of(self.serial)
    }

    /// False for a serial of an earlier link with this handle.
    pub fn made(&self, serial: Serial) -> bool {
        serial.0 >= self.serial.0
    }

    pub fn holds_messages(&self) -> bool {
        matches!(&self.role, Role::Receiver(receiver) if receiver.holds_messages())
    }

    /// Gives the ticket under which a queue is to answer.
    pub fn expect(&mut self, next: Next, context: &mut Context) -> Serial {
        let (ticket, deadline) = (new_ticket(self.serial, context), Some(context.wake_after(QUEUE_TIME)));
        self.wait = Some(Box::new(Wait { ticket, deadline, next }));
        ticket
    }

    pub fn ask(&mut self, queue: QueueId, op: Op, next: Next, context: &mut Context) {
        let ticket = self.expect(next, context);
        context.outbox.submit(queue, op, Some(ticket.0));
    }

    pub fn start(&mut self, job: Job, next: Next, context: &mut Context) {
        let ticket = new_ticket(self.serial, context);
        context.start(ticket, job);
        self.wait = Some(Box::new(Wait { ticket, deadline: None, next }));
    }

    pub fn on_answer(
        &mut self,
        ticket: Serial,
        answer: Answer,
        wire: &mut Wire,
        context: &mut Context,
    ) -> Result {
        let next = self.wait.take_if(|wait| wait.ticket == ticket).map(|wait| wait.next);
        match (next, answer, &mut self.role) {
            (Some(Next::Request(request)), answer, _) => self.go_on_with(request, answer, wire, context),
            (Some(Next::Prepare(plan)), Answer::Change(result), _) => {
                result.map_err(crate::front::Error::from)?;
                self.prepare(plan, wire, context)
            }
            (Some(Next::Subscribe), Answer::Queue(reply), _) => self.on_subscribed(&reply, wire, context),
            (None, Answer::Queue(reply), Role::Consumer(consumer)) => consumer.on_reply(ticket, &reply),
            _ => Ok(()),
        }
    }

    pub fn on_flow(&mut self, flow: &Flow<'_>) {
        match &mut self.role {
            Role::Receiver(receiver) => receiver.owes_flow |= flow.echo.is_true(),
            _ => self.sender.on_flow(flow),
        }
    }

    /// Says whether it is waiting for something that will not mark it as due.
    pub fn finish_batch(&mut self, wire: &mut Wire, context: &mut Context) -> Result<bool> {
        match &mut self.role {
            _ if self.unanswered.is_some() => Ok(false),
            Role::Receiver(_) => self.finish_receiving(wire, context),
            Role::Consumer(consumer) => consumer.finish_batch(&mut self.sender, wire, context),
            Role::Undecided | Role::Responses | Role::Detached => Ok(false),
        }
    }

    /// Fails if it consumes messages that the user may no longer read. Each publish is checked as it comes.
    pub fn review_access(&mut self, context: &mut Context) -> Result {
        match &self.role {
            Role::Consumer(consumer) if !consumer.queue.is_for_replies() => {
                Ok(context.check(Access::Read, consumer.queue.resource())?)
            }
            _ => Ok(()),
        }
    }

    /// What the client has not settled goes back without counting as failed.
    pub fn detach(&mut self, closed: bool, fault: Option<&Fault>, wire: &mut Wire, context: &mut Context) {
        self.refuse_attach(wire, context);
        wire.write_verdicts(context);
        self.release(Outcome::Return, wire, context);
        let error = fault.map(Fault::encode).unwrap_or_default();
        let (handle, error) = (Value::Uint(self.handle()), Value::from_encoded(&error));
        Detach { handle, closed: Value::Bool(closed), error }.send(wire.channel, context.out());
    }

    pub fn release(&mut self, unsettled: Outcome, wire: &mut Wire, context: &mut Context) {
        context.held_bytes -= self.unanswered.take().map_or(0, |attach| attach.len());
        context.unfinished_bytes -= std::mem::take(&mut self.response).len();
        let awaited = self.wait.take().map(|wait| wait.ticket);
        match std::mem::replace(&mut self.role, Role::Detached) {
            Role::Receiver(receiver) => receiver.release(context),
            Role::Consumer(consumer) => consumer.release(unsettled, wire, context),
            Role::Responses => wire.drop_responses(Some(&self.name), context),
            Role::Undecided | Role::Detached => {}
        }
        if let Some(name) = self.temporary_queue.take()
            && !delete_temporary(&name, self.serial, context)
        {
            context.unwanted_queues.extend(awaited.map(|ticket| (ticket.0, name)));
        }
    }

    pub fn shrink(&mut self) {
        match &mut self.role {
            Role::Receiver(receiver) => receiver.shrink(),
            Role::Consumer(consumer) => consumer.shrink(),
            _ => {}
        }
    }
}
