//! Declaring what a link needs on a broker.

use warren_protocol::amqp091::method::{
    ExchangeDeclare, ExchangeDelete, QueueBind, QueueDeclare, QueueDelete,
};
use warren_protocol::amqp091::{Method, RawTable, ReplyCode, Table};

use super::{Client, MAIN, Result};

impl Client {
    /// False if the broker refuses with `code`, after which the channel is opened again.
    pub async fn attempt(&mut self, method: Method<'_>, code: ReplyCode) -> Result<bool> {
        match self.call(method).await {
            Err(failure) if failure.code == code as u16 => self.open_channel(MAIN).await.map(|()| false),
            result => result.map(|()| true),
        }
    }

    pub async fn has_exchange(&mut self, name: &str) -> Result<bool> {
        self.attempt(look_at_exchange(name), ReplyCode::NotFound).await
    }

    pub async fn require_exchange(&mut self, name: &str) -> Result {
        self.call(look_at_exchange(name)).await
    }

    pub async fn delete_exchange(&mut self, name: &str) -> Result {
        self.call(Method::ExchangeDelete(ExchangeDelete { exchange: name.as_bytes(), ..Default::default() }))
            .await
    }

    /// The answer comes in [`Client::queue_length`].
    pub fn ask_length(&mut self, queue: &str) {
        self.queue_length = None;
        self.request(MAIN, look_at_queue(queue));
    }

    pub async fn require_queue(&mut self, name: &str) -> Result {
        self.call(look_at_queue(name)).await
    }

    /// A queue that exists stays as it is, whatever its arguments.
    pub async fn ensure_queue(&mut self, name: &str, arguments: &Table) -> Result {
        if self.attempt(look_at_queue(name), ReplyCode::NotFound).await? {
            return Ok(());
        }
        self.call(durable_queue(name, &arguments.to_fields())).await
    }

    /// False if it exists with other arguments.
    pub async fn declare_queue(&mut self, name: &str, arguments: &Table) -> Result<bool> {
        self.attempt(durable_queue(name, &arguments.to_fields()), ReplyCode::PreconditionFailed).await
    }

    pub async fn bind_queue(&mut self, queue: &str, exchange: &str, key: &str) -> Result {
        let [queue, exchange, routing_key] = [queue, exchange, key].map(str::as_bytes);
        self.call(Method::QueueBind(QueueBind { queue, exchange, routing_key, ..Default::default() })).await
    }

    pub async fn delete_queue(&mut self, name: &str) -> Result {
        self.call(Method::QueueDelete(QueueDelete { queue: name.as_bytes(), ..Default::default() })).await
    }
}

pub fn durable_queue<'a>(name: &'a str, fields: &'a [u8]) -> Method<'a> {
    let (queue, arguments) = (name.as_bytes(), RawTable(fields));
    Method::QueueDeclare(QueueDeclare { queue, durable: true, arguments, ..Default::default() })
}

fn look_at_queue(name: &str) -> Method<'_> {
    Method::QueueDeclare(QueueDeclare { queue: name.as_bytes(), passive: true, ..Default::default() })
}

pub fn look_at_exchange(name: &str) -> Method<'_> {
    let exchange = name.as_bytes();
    Method::ExchangeDeclare(ExchangeDeclare {
        exchange,
        kind: b"direct",
        passive: true,
        ..Default::default()
    })
}
