//! Declaring, inspecting and deleting queues and exchanges.

use anyhow::{Result, bail, ensure};
use warren_protocol::amqp091::method::*;
use warren_protocol::amqp091::{RawTable, Table};

use super::Connection;

#[derive(Clone, Copy)]
pub enum QueueType {
    Classic,
    Quorum,
}

pub fn unique_name() -> String {
    format!("bench-{:08x}", fastrand::u32(..))
}

pub fn unique_names(count: u64) -> Vec<String> {
    let prefix = unique_name();
    (0..count).map(|index| format!("{prefix}-{index}")).collect()
}

impl Connection {
    /// A durable queue, led by this connection's node.
    pub fn declare_queue(&mut self, name: &str, queue_type: QueueType) -> Result<()> {
        let queue_type = match queue_type {
            QueueType::Classic => "classic",
            QueueType::Quorum => "quorum",
        };
        let fields = Table::new().with("x-queue-type", queue_type).to_fields();
        let (queue, arguments) = (name.as_bytes(), RawTable(&fields));
        let declare = QueueDeclare { queue, durable: true, arguments, ..Default::default() };
        self.call(Method::QueueDeclare(declare), QueueDeclareOk::ID).map(drop)
    }

    pub fn ready_messages(&mut self, queue: &str) -> Result<u64> {
        let declare = QueueDeclare { queue: queue.as_bytes(), passive: true, ..Default::default() };
        match self.call(Method::QueueDeclare(declare), QueueDeclareOk::ID)? {
            Method::QueueDeclareOk(queue) => Ok(queue.message_count.into()),
            other => bail!("the broker sent an unexpected {}", other.name()),
        }
    }

    /// Takes the next message, and leaves it unacked for as long as the connection lasts.
    pub fn hold_message(&mut self, queue: &str) -> Result<()> {
        self.call(Method::BasicGet(BasicGet { queue: queue.as_bytes(), no_ack: false }), BasicGetOk::ID)?;
        self.content(&mut Vec::new())
    }

    /// Fails if a message was left in it.
    pub fn delete_empty_queue(&mut self, queue: &str) -> Result<()> {
        let delete = QueueDelete { queue: queue.as_bytes(), ..Default::default() };
        let deleted = self.call(Method::QueueDelete(delete), QueueDeleteOk::ID)?;
        let empty = Method::QueueDeleteOk(QueueDeleteOk { message_count: 0 });
        ensure!(deleted == empty, "messages remained in the queue after all were acked");
        Ok(())
    }

    /// The exchange goes with its last binding.
    pub fn declare_exchange(&mut self, name: &str, kind: &str) -> Result<()> {
        let (exchange, kind) = (name.as_bytes(), kind.as_bytes());
        let declare =
            ExchangeDeclare { exchange, kind, durable: true, auto_delete: true, ..Default::default() };
        self.call(Method::ExchangeDeclare(declare), ExchangeDeclareOk::ID).map(drop)
    }

    pub fn bind(&mut self, queue: &str, exchange: &str, pattern: &str) -> Result<()> {
        let (queue, exchange, routing_key) = (queue.as_bytes(), exchange.as_bytes(), pattern.as_bytes());
        let bind = QueueBind { queue, exchange, routing_key, ..Default::default() };
        self.call(Method::QueueBind(bind), QueueBindOk::ID).map(drop)
    }
}
