//! Declaring, purging and deleting queues.

use std::sync::Arc;

use warren_core::access::Access;
use warren_core::metadata::{Command, Outcome, QueueDeclaration, QueueRecord, Resource};
use warren_core::queue::{Op, Refusal, Reply};
use warren_protocol::amqp091::method::{
    QueueDeclare, QueueDeclareOk, QueueDelete, QueueDeleteOk, QueuePurge,
};
use warren_protocol::amqp091::{Method, ReplyCode};

use super::channel::Channel;
use super::consume_stream::refuse_for_stream;
use super::reply_to::check_address;
use super::wait::{Next, count_for_wire};
use crate::front::context::{Context, Job};
use crate::front::error::{Error, Result};
use crate::front::names;
use crate::front::reply_to;
use crate::traffic::Figure;

/// A `queue.declare` that is under way.
pub struct Declare {
    name: String,
    no_wait: bool,
    /// None when it is passive.
    command: Option<Box<Command>>,
}

impl Channel {
    pub fn queue_name(&self, given: &[u8]) -> Result<String> {
        match given {
            [] => self
                .last_queue
                .clone()
                .ok_or_else(|| Error::new(ReplyCode::NotFound, "no previously declared queue")),
            name => names::cleaned("queue name", name),
        }
    }

    pub fn readable_queue(&self, given: &[u8], context: &Context) -> Result<Arc<QueueRecord>> {
        let name = self.queue_name(given)?;
        let queue = context.permitted_queue(&name, Access::Read)?;
        Ok(queue.ok_or_else(|| Resource::queue(&context.login.vhost, &name).not_found())?)
    }

    pub fn declare_queue(&mut self, method: QueueDeclare<'_>, context: &mut Context) -> Result {
        let given = names::cleaned("queue name", method.queue)?;
        if given == reply_to::PSEUDO_QUEUE || reply_to::is_address(&given) {
            check_address(&given, context)?;
            return self.declared(
                Declare { name: given, no_wait: method.no_wait, command: None },
                0,
                1,
                context,
            );
        }
        if method.passive {
            let name = self.queue_name(method.queue)?;
            let resource = Resource::queue(&context.login.vhost, &name);
            context.metadata.check_any_access(&context.login.user, resource)?;
            let queue =
                context.metadata.queue(resource.vhost, &name).ok_or_else(|| resource.not_found())?.clone();
            queue.check_exclusive(context.owner())?;
            return self.count(Declare { name, no_wait: method.no_wait, command: None }, queue, context);
        }
        context.counts[Figure::QueuesDeclared as usize] += 1;
        let server_named = given.is_empty();
        let name = if server_named { names::generate("amq.gen")? } else { given };
        let command = Command::DeclareQueue(QueueDeclaration {
            durable: method.durable,
            auto_delete: method.auto_delete,
            exclusive: context.owner().filter(|_| method.exclusive),
            server_named,
            arguments: method.arguments.to_table()?,
            ..QueueDeclaration::new(&*context.login.vhost, &name, (context.node.site)())
        });
        self.send_declaration(
            Declare { name, no_wait: method.no_wait, command: Some(Box::new(command)) },
            context,
        )
    }

    pub fn send_declaration(&mut self, declare: Declare, context: &mut Context) -> Result {
        let Some(command) = declare.command.clone() else { return Ok(()) };
        if let Some(outcome) = context.preview(&command)? {
            return self.after_declare(declare, outcome, context);
        }
        if matches!(&*command, Command::DeclareQueue(queue) if queue.exclusive.is_some()) {
            context.note_exclusive(&declare.name);
        }
        self.start(Job::Change(command), Next::Declare(declare), context)
    }

    pub fn after_declare(&mut self, declare: Declare, outcome: Outcome, context: &mut Context) -> Result {
        if let Some(Command::DeclareQueue(declared)) = declare.command.as_deref() {
            context.note_declared(declared);
        }
        let Outcome::Queue { id, created: false } = outcome else {
            return self.declared(declare, 0, 0, context);
        };
        match context.metadata.queue_by_id(id).cloned() {
            Some(queue) => self.count(declare, queue, context),
            None => self.send_declaration(declare, context),
        }
    }

    /// Asks even under `no-wait`: that holds off expiry, and finds a queue that has just deleted itself.
    fn count(&mut self, declare: Declare, queue: Arc<QueueRecord>, context: &mut Context) -> Result {
        self.ask(&queue.clone(), Op::Count { declared: true }, Next::Count(declare, queue), context)
    }

    pub fn after_count(
        &mut self,
        declare: Declare,
        queue: &QueueRecord,
        reply: Reply,
        context: &mut Context,
    ) -> Result {
        match reply {
            Reply::Counts { ready, consumers } => {
                self.declared(declare, count_for_wire(ready), consumers, context)
            }
            Reply::Refused(Refusal::Gone) if declare.command.is_some() => self.start(
                Job::change(Command::DeleteQueue { queue: queue.id }),
                Next::Redeclare(declare),
                context,
            ),
            other => Err(Error::from_queue(queue, &other)),
        }
    }

    fn declared(
        &mut self,
        declare: Declare,
        message_count: u32,
        consumer_count: u32,
        context: &mut Context,
    ) -> Result {
        let declared = QueueDeclareOk { queue: declare.name.as_bytes(), message_count, consumer_count };
        self.reply_unless(declare.no_wait, Method::QueueDeclareOk(declared), context)?;
        self.last_queue = Some(declare.name);
        Ok(())
    }

    pub fn purge_queue(&mut self, method: QueuePurge<'_>, context: &mut Context) -> Result {
        let queue = self.readable_queue(method.queue, context)?;
        if context.node.purge_needs_configure {
            context.check(Access::Configure, queue.resource())?;
        }
        refuse_for_stream("queue.purge", &queue)?;
        self.ask(&queue.clone(), Op::Purge, Next::Purge { queue, no_wait: method.no_wait }, context)
    }

    pub fn delete_queue(&mut self, method: QueueDelete<'_>, context: &mut Context) -> Result {
        let QueueDelete { queue, if_unused, if_empty, no_wait } = method;
        match context.permitted_queue(&self.queue_name(queue)?, Access::Configure)? {
            Some(queue) => {
                let job = Job::DeleteQueue { queue: queue.id, if_empty, if_unused };
                self.start(job, Next::Delete { queue, no_wait, cancelled: Vec::new() }, context)
            }
            None if context.in_contact => self.deleted(0, no_wait, context),
            None => Err(Error::no_majority()),
        }
    }

    pub fn after_delete(
        &mut self,
        queue: &QueueRecord,
        no_wait: bool,
        reply: Reply,
        context: &mut Context,
    ) -> Result {
        match reply {
            Reply::Removed(count) => self.deleted(count, no_wait, context),
            Reply::Refused(Refusal::Gone) => self.deleted(0, no_wait, context),
            // Not the 404 of a classic queue that is down, which a client would take for success.
            Reply::Refused(Refusal::Unavailable) => {
                Err(Error::unavailable(format!("the deletion of {} timed out", queue.resource())))
            }
            other => Err(Error::from_queue(queue, &other)),
        }
    }

    fn deleted(&mut self, count: u64, no_wait: bool, context: &mut Context) -> Result {
        self.reply_unless(
            no_wait,
            Method::QueueDeleteOk(QueueDeleteOk { message_count: count_for_wire(count) }),
            context,
        )
    }
}
