//! Direct reply-to: a channel consumes from a pseudo-queue, and its requests carry an address for it.
//!
//! The address is the unguessable name of an exclusive, auto-delete queue that the broker declares.
//! So a reply finds its requester from any node as any message does, and no permission on that queue is needed.

use warren_core::metadata::{Command, Outcome, QueueDeclaration, QueueRecord, Resource};
use warren_core::queue::ConsumeOptions;
use warren_protocol::amqp091::Table;

use super::channel::Channel;
use super::consume::Subscription;
use super::wait::Next;
use crate::front::error::{Error, Result};
use crate::front::limits;
use crate::front::names;
use crate::front::session::{Job, Session};

pub const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";

pub fn is_address(queue: &str) -> bool {
    queue.starts_with(QueueRecord::REPLY_PREFIX)
}

/// For a responder that declares an address to learn whether its requester is still there.
pub fn check_address(name: &str, session: &Session) -> Result {
    if name == PSEUDO_QUEUE || session.metadata.queue(&session.login.vhost, name).is_some() {
        return Ok(());
    }
    Err(Resource::queue(&session.login.vhost, name).not_found().into())
}

/// Of a new address. It needs no permission.
pub fn declaration(session: &mut Session) -> Result<QueueDeclaration> {
    let name = names::generate(&format!("{PSEUDO_QUEUE}.g1"))?;
    session.note_exclusive(&name);
    Ok(QueueDeclaration {
        durable: false,
        auto_delete: true,
        exclusive: session.owner(),
        server_named: true,
        arguments: Table::new()
            .with("x-max-length-bytes", (session.node.max_message_bytes + limits::REPLY_BYTES) as i64),
        ..QueueDeclaration::new(&*session.login.vhost, name, (session.node.site)())
    })
}

impl Channel {
    pub fn consume_replies(&mut self, subscription: Subscription, session: &mut Session) -> Result {
        if !subscription.auto_ack {
            return Err(Error::precondition("reply consumer cannot acknowledge"));
        }
        if self.reply_address.is_some() {
            return Err(Error::precondition("reply consumer already set"));
        }
        let command = Command::DeclareQueue(declaration(session)?);
        self.start(Job::change(command), Next::ReplyQueue(subscription), session)
    }

    pub fn after_reply_queue(
        &mut self,
        subscription: Subscription,
        outcome: Outcome,
        session: &mut Session,
    ) -> Result {
        let queue = if let Outcome::Queue { id, .. } = outcome {
            session.metadata.queue_by_id(id).cloned()
        } else {
            None
        };
        let queue = queue.ok_or_else(|| Resource::queue(&session.login.vhost, PSEUDO_QUEUE).not_found())?;
        self.reply_address = Some(queue.name.clone());
        self.subscribe(queue, subscription, ConsumeOptions::default(), session)
    }
}
