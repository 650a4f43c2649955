//! Direct reply-to: a request carries an address at which its requester is consuming.
//!
//! The address is the unguessable name of an exclusive, auto-delete queue that the broker declares.
//! So a reply finds its requester from any node as any message does, and no permission on that queue is needed.

use warren_core::metadata::{QueueDeclaration, QueueRecord};
use warren_protocol::amqp091::Table;

use super::context::Context;
use super::error::Result;
use super::{limits, names};

/// What an AMQP 0-9-1 client calls its own address.
pub const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";

pub fn is_address(queue: &str) -> bool {
    queue.starts_with(QueueRecord::REPLY_PREFIX)
}

/// Of a new address. It needs no permission.
pub fn declaration(context: &mut Context) -> Result<QueueDeclaration> {
    let name = names::generate(&format!("{PSEUDO_QUEUE}.g1"))?;
    context.note_exclusive(&name);
    Ok(QueueDeclaration {
        durable: false,
        auto_delete: true,
        exclusive: context.owner(),
        server_named: true,
        arguments: Table::new()
            .with("x-max-length-bytes", (context.node.max_message_bytes + limits::REPLY_BYTES) as i64),
        ..QueueDeclaration::new(&*context.login.vhost, name, (context.node.site)())
    })
}
