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
use super::reply_to;
use super::wait::{Next, count_for_wire};
use crate::front::error::{Error, Result};
use crate::front::names;
use crate::front::session::{Job, Session};
use crate::system;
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

    /// The queue, if it exists. Permission comes first, so that a refusal does not tell whether it does.
    pub fn permitted_queue(
        &self,
        name: &str,
        access: Access,
        session: &Session,
    ) -> Result<Option<Arc<QueueRecord>>> {
        session.check(access, Resource::queue(&session.login.vhost, name))?;
        let Some(queue) = session.metadata.queue(&session.login.vhost, name) else { return Ok(None) };
        queue.check_exclusive(session.owner())?;
        Ok(Some(queue.clone()))
    }

    pub fn readable_queue(&self, given: &[u8], session: &Session) -> Result<Arc<QueueRecord>> {
        let name = self.queue_name(given)?;
        let queue = self.permitted_queue(&name, Access::Read, session)?;
        Ok(queue.ok_or_else(|| Resource::queue(&session.login.vhost, &name).not_found())?)
    }

    pub fn declare_queue(&mut self, method: QueueDeclare<'_>, session: &mut Session) -> Result {
        let given = names::cleaned("queue name", method.queue)?;
        if given == reply_to::PSEUDO_QUEUE || reply_to::is_address(&given) {
            reply_to::check_address(&given, session)?;
            return self.declared(
                Declare { name: given, no_wait: method.no_wait, command: None },
                0,
                1,
                session,
            );
        }
        if method.passive {
            let name = self.queue_name(method.queue)?;
            let resource = Resource::queue(&session.login.vhost, &name);
            session.metadata.check_any_access(&session.login.user, resource)?;
            let queue =
                session.metadata.queue(resource.vhost, &name).ok_or_else(|| resource.not_found())?.clone();
            queue.check_exclusive(session.owner())?;
            return self.count(Declare { name, no_wait: method.no_wait, command: None }, queue, session);
        }
        session.counts[Figure::QueuesDeclared as usize] += 1;
        let server_named = given.is_empty();
        let name = if server_named { names::generate("amq.gen")? } else { given };
        let command = Command::DeclareQueue(QueueDeclaration {
            durable: method.durable,
            auto_delete: method.auto_delete,
            exclusive: session.owner().filter(|_| method.exclusive),
            server_named,
            arguments: method.arguments.to_table()?,
            ..QueueDeclaration::new(&*session.login.vhost, &name, (session.node.site)())
        });
        self.send_declaration(
            Declare { name, no_wait: method.no_wait, command: Some(Box::new(command)) },
            session,
        )
    }

    pub fn send_declaration(&mut self, declare: Declare, session: &mut Session) -> Result {
        let Some(command) = declare.command.clone() else { return Ok(()) };
        if let Some(outcome) = session.preview(&command)? {
            return self.after_declare(declare, outcome, session);
        }
        if matches!(&*command, Command::DeclareQueue(queue) if queue.exclusive.is_some()) {
            session.note_exclusive(&declare.name);
        }
        self.start(Job::Change(command), Next::Declare(declare), session)
    }

    pub fn after_declare(&mut self, declare: Declare, outcome: Outcome, session: &mut Session) -> Result {
        if let Some(Command::DeclareQueue(declared)) = declare.command.as_deref()
            && declared.exclusive.is_none()
            && let Some((queue, edition)) = session.metadata.declared_edition(declared)
        {
            session.registration.declarer.note(queue, edition, &session.metadata, system::now());
        }
        let Outcome::Queue { id, created: false } = outcome else {
            return self.declared(declare, 0, 0, session);
        };
        match session.metadata.queue_by_id(id).cloned() {
            Some(queue) => self.count(declare, queue, session),
            None => self.send_declaration(declare, session),
        }
    }

    /// Asks even under `no-wait`: that holds off expiry, and finds a queue that has just deleted itself.
    fn count(&mut self, declare: Declare, queue: Arc<QueueRecord>, session: &mut Session) -> Result {
        self.ask(&queue.clone(), Op::Count { declared: true }, Next::Count(declare, queue), session)
    }

    pub fn after_count(
        &mut self,
        declare: Declare,
        queue: &QueueRecord,
        reply: Reply,
        session: &mut Session,
    ) -> Result {
        match reply {
            Reply::Counts { ready, consumers } => {
                self.declared(declare, count_for_wire(ready), consumers, session)
            }
            Reply::Refused(Refusal::Gone) if declare.command.is_some() => self.start(
                Job::change(Command::DeleteQueue { queue: queue.id }),
                Next::Redeclare(declare),
                session,
            ),
            other => Err(Error::from_queue(queue, &other)),
        }
    }

    fn declared(
        &mut self,
        declare: Declare,
        message_count: u32,
        consumer_count: u32,
        session: &mut Session,
    ) -> Result {
        let declared = QueueDeclareOk { queue: declare.name.as_bytes(), message_count, consumer_count };
        self.reply_unless(declare.no_wait, Method::QueueDeclareOk(declared), session)?;
        self.last_queue = Some(declare.name);
        Ok(())
    }

    pub fn purge_queue(&mut self, method: QueuePurge<'_>, session: &mut Session) -> Result {
        let queue = self.readable_queue(method.queue, session)?;
        if session.node.purge_needs_configure {
            session.check(Access::Configure, queue.resource())?;
        }
        refuse_for_stream("queue.purge", &queue)?;
        self.ask(&queue.clone(), Op::Purge, Next::Purge { queue, no_wait: method.no_wait }, session)
    }

    pub fn delete_queue(&mut self, method: QueueDelete<'_>, session: &mut Session) -> Result {
        let QueueDelete { queue, if_unused, if_empty, no_wait } = method;
        match self.permitted_queue(&self.queue_name(queue)?, Access::Configure, session)? {
            Some(queue) => {
                let job = Job::DeleteQueue { queue: queue.id, if_empty, if_unused };
                self.start(job, Next::Delete { queue, no_wait, cancelled: Vec::new() }, session)
            }
            None if session.in_contact => self.deleted(0, no_wait, session),
            None => Err(Error::no_majority()),
        }
    }

    pub fn after_delete(
        &mut self,
        queue: &QueueRecord,
        no_wait: bool,
        reply: Reply,
        session: &mut Session,
    ) -> Result {
        match reply {
            Reply::Removed(count) => self.deleted(count, no_wait, session),
            Reply::Refused(Refusal::Gone) => self.deleted(0, no_wait, session),
            // Not the 404 of a classic queue that is down, which a client would take for success.
            Reply::Refused(Refusal::Unavailable) => {
                Err(Error::unavailable(format!("the deletion of {} timed out", queue.resource())))
            }
            other => Err(Error::from_queue(queue, &other)),
        }
    }

    fn deleted(&mut self, count: u64, no_wait: bool, session: &mut Session) -> Result {
        self.reply_unless(
            no_wait,
            Method::QueueDeleteOk(QueueDeleteOk { message_count: count_for_wire(count) }),
            session,
        )
    }
}
