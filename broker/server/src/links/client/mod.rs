//! The AMQP 0-9-1 client of links. It passes names, properties and bodies on as the bytes that they are.

mod dial;
mod inbox;
mod tls;
mod topology;
mod wire;

use std::time::Duration;

use warren_protocol::amqp091::method::{
    BasicAck, BasicCancel, BasicConsume, BasicPublish, BasicQos, ChannelCloseOk, ChannelOpen, ConfirmSelect,
    ConnectionClose,
};
use warren_protocol::amqp091::{DecodeError, Method, RawTable, Table, write_content};

pub use self::dial::{Dialler, NODE_PROPERTY};
use self::inbox::{Arrival, Inbox};
pub use self::inbox::{Event, Message, QueueLength};
pub use self::topology::{durable_queue, look_at_exchange};
use self::wire::Wire;
use super::settings::{AckMode, Pace, Uri};

/// The channel for messages.
pub const MAIN: u16 = 1;
const REPLY_PATIENCE: Duration = Duration::from_secs(30);
const CLOSE_PATIENCE: Duration = Duration::from_secs(3);
const NORMAL_CLOSE: u16 = 200;

pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    /// The broker's reply code, or 0.
    pub code: u16,
    pub text: String,
    /// Consuming again would meet the same message, and use up its deliveries.
    pub is_final: bool,
}

impl Failure {
    pub fn new(text: impl Into<String>) -> Self {
        Self { code: 0, text: text.into(), is_final: false }
    }

    pub fn of_message(text: impl std::fmt::Display) -> Self {
        Self { is_final: true, ..Self::new(format!("{text}; the link waits to be restarted")) }
    }

    fn reply(code: u16, text: &[u8]) -> Self {
        Self { code, ..Self::new(String::from_utf8_lossy(text).replace(char::is_control, " ")) }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl From<DecodeError> for Failure {
    fn from(error: DecodeError) -> Self {
        Self::new(format!("the broker sent something malformed: {error}"))
    }
}

pub struct Client {
    wire: Wire,
    inbox: Inbox,
    frame_max: usize,
    unanswered: usize,
    consumer_tag: Option<String>,
    /// From the last declaration of a queue.
    pub queue_length: Option<QueueLength>,
    pub is_blocked: bool,
    pub uri: Uri,
    pub vhost: String,
    pub cluster_name: Option<Vec<u8>>,
}

impl Client {
    /// Cancel-safe. Take every [`Self::event`] afterwards.
    pub async fn pump(&mut self, is_reading: bool) -> Result {
        self.wire.pump(is_reading).await
    }

    fn arrival(&mut self) -> Result<Option<Arrival>> {
        while let Some(frame) = self.wire.frame()? {
            if let Some(arrival) = self.inbox.on_frame(frame)? {
                return Ok(Some(arrival));
            }
        }
        Ok(None)
    }

    /// The next of what has been read.
    pub fn event(&mut self) -> Result<Option<Event>> {
        while let Some(arrival) = self.arrival()? {
            match arrival {
                Arrival::Event(event) => return Ok(Some(event)),
                Arrival::Reply(length) => {
                    self.unanswered = self.unanswered.saturating_sub(1);
                    self.queue_length = length.or(self.queue_length);
                }
                Arrival::Blocked(is_blocked) => self.is_blocked = is_blocked,
                Arrival::ChannelClosed(channel, failure) => {
                    ChannelCloseOk {}.encode(channel, &mut self.wire.output);
                    self.unanswered = 0;
                    return Err(failure);
                }
                Arrival::Start(_) | Arrival::Tune { .. } => {
                    return Err(Failure::new("the broker began its handshake again"));
                }
            }
        }
        Ok(None)
    }

    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        method.encode(channel, &mut self.wire.output);
    }

    pub fn request(&mut self, channel: u16, method: Method<'_>) {
        self.send(channel, method);
        self.unanswered += 1;
    }

    pub fn is_answered(&self) -> bool {
        self.unanswered == 0
    }

    pub fn heartbeat(&self) -> Duration {
        self.wire.heartbeat.unwrap_or_default()
    }

    /// The size of the body that is arriving.
    pub fn expected_bytes(&self) -> usize {
        self.inbox.expected_bytes()
    }

    pub fn unwritten(&self) -> usize {
        self.wire.unwritten()
    }

    /// Waits until every request is answered. Deliveries meanwhile stay unsettled.
    pub async fn answers(&mut self) -> Result {
        while !self.is_answered() {
            let before = self.unanswered;
            let next = async {
                loop {
                    while self.event()?.is_some() {}
                    if self.unanswered < before {
                        return Result::Ok(());
                    }
                    self.pump(true).await?;
                }
            };
            tokio::time::timeout(REPLY_PATIENCE, next)
                .await
                .map_err(|_| Failure::new("the broker does not answer"))??;
        }
        Ok(())
    }

    pub async fn call(&mut self, method: Method<'_>) -> Result {
        self.request(MAIN, method);
        self.answers().await
    }

    pub async fn open_channel(&mut self, channel: u16) -> Result {
        self.request(channel, Method::ChannelOpen(ChannelOpen {}));
        self.answers().await
    }

    pub async fn prepare_to_consume(&mut self, pace: Pace) -> Result {
        match pace.ack_mode {
            AckMode::NoAck => Ok(()),
            _ => {
                self.call(Method::BasicQos(BasicQos { prefetch_count: pace.prefetch, ..Default::default() }))
                    .await
            }
        }
    }

    pub async fn prepare_to_publish(&mut self, pace: Pace) -> Result {
        match pace.ack_mode {
            AckMode::OnConfirm => self.call(Method::ConfirmSelect(ConfirmSelect { no_wait: false })).await,
            _ => Ok(()),
        }
    }

    pub fn is_consuming(&self) -> bool {
        self.consumer_tag.is_some()
    }

    pub fn consume(&mut self, queue: &str, tag: &str, pace: Pace, arguments: &Table) {
        let fields = arguments.to_fields();
        let consume = BasicConsume {
            queue: queue.as_bytes(),
            consumer_tag: tag.as_bytes(),
            no_ack: pace.ack_mode == AckMode::NoAck,
            arguments: RawTable(&fields),
            ..Default::default()
        };
        self.request(MAIN, Method::BasicConsume(consume));
        self.consumer_tag = Some(tag.to_owned());
    }

    pub fn cancel(&mut self) {
        if let Some(tag) = self.consumer_tag.take() {
            self.request(
                MAIN,
                Method::BasicCancel(BasicCancel { consumer_tag: tag.as_bytes(), no_wait: false }),
            );
        }
    }

    pub fn ack(&mut self, delivery_tag: u64, multiple: bool) {
        BasicAck { delivery_tag, multiple }.encode(MAIN, &mut self.wire.output);
    }

    pub fn publish(&mut self, message: &Message, mandatory: bool) {
        let (Message { exchange, routing_key, properties, body, .. }, output) =
            (message, &mut self.wire.output);
        BasicPublish { exchange, routing_key, mandatory, immediate: false }.encode(MAIN, output);
        write_content(output, MAIN, self.frame_max, properties, body);
    }

    /// Success means that the broker has read all that was sent.
    pub async fn close(mut self) -> Result {
        self.request(
            0,
            Method::ConnectionClose(ConnectionClose { reply_code: NORMAL_CLOSE, ..Default::default() }),
        );
        tokio::time::timeout(CLOSE_PATIENCE, self.answers())
            .await
            .map_err(|_| Failure::new("the broker does not answer"))?
    }
}
