//! From the frames that a broker sends to what they mean for a link.

use warren_protocol::amqp091::{ContentHeader, Frame, FrameKind, Method, Table};

use super::{Failure, Result};

/// Not `Debug`, so that it cannot reach a log.
#[derive(Default)]
pub struct Message {
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
    pub is_redelivered: bool,
}

#[derive(Clone, Copy)]
pub struct QueueLength {
    pub ready: u64,
    pub consumers: u32,
}

pub enum Event {
    Delivery(u64, Message),
    Returned(Message),
    Confirm { number: u64, is_multiple: bool, is_taken: bool },
}

pub enum Arrival {
    Event(Event),
    /// The answer to a request. That to a queue's declaration has its length.
    Reply(Option<QueueLength>),
    Start(Table),
    Tune {
        channel_max: u16,
        frame_max: u32,
    },
    ChannelClosed(u16, Failure),
    Blocked(bool),
}

struct Partial {
    /// `None` for a returned message.
    tag: Option<u64>,
    message: Message,
    body_size: Option<usize>,
}

pub struct Inbox {
    max_message_bytes: usize,
    partial: Option<Partial>,
}

impl Inbox {
    pub fn new(max_message_bytes: usize) -> Self {
        Self { max_message_bytes, partial: None }
    }

    pub fn expected_bytes(&self) -> usize {
        self.partial.as_ref().and_then(|partial| partial.body_size).unwrap_or(0)
    }

    pub fn on_frame(&mut self, frame: Frame<'_>) -> Result<Option<Arrival>> {
        match (frame.kind, &mut self.partial) {
            (FrameKind::Heartbeat, _) => return Ok(None),
            (FrameKind::Method, _) => return self.on_method(frame.channel, Method::decode(frame.payload)?),
            (FrameKind::Header, Some(Partial { message, body_size: size @ None, .. })) => {
                let ContentHeader { body_size, properties } = ContentHeader::decode(frame.payload)?;
                if body_size > self.max_message_bytes as u64 {
                    return Err(Failure::of_message(format!(
                        "a message of {body_size} bytes is above this node's limit of {}",
                        self.max_message_bytes
                    )));
                }
                (message.properties, *size) = (properties.to_vec(), Some(body_size as usize));
            }
            (FrameKind::Body, Some(Partial { message, body_size: Some(size), .. }))
                if message.body.len() + frame.payload.len() <= *size =>
            {
                message.body.extend_from_slice(frame.payload);
            }
            _ => return Err(out_of_turn()),
        }
        let whole = self.partial.take_if(|it| it.body_size == Some(it.message.body.len()));
        Ok(whole.map(|Partial { tag, message, .. }| match tag {
            Some(tag) => Arrival::Event(Event::Delivery(tag, message)),
            None => Arrival::Event(Event::Returned(message)),
        }))
    }

    fn on_method(&mut self, channel: u16, method: Method<'_>) -> Result<Option<Arrival>> {
        let confirm =
            |number, is_multiple, is_taken| Arrival::Event(Event::Confirm { number, is_multiple, is_taken });
        Ok(Some(match method {
            Method::BasicDeliver(it) => {
                return self.begin(Some(it.delivery_tag), it.exchange, it.routing_key, it.redelivered);
            }
            Method::BasicReturn(it) => return self.begin(None, it.exchange, it.routing_key, false),
            Method::BasicAck(it) => confirm(it.delivery_tag, it.multiple, true),
            Method::BasicNack(it) => confirm(it.delivery_tag, it.multiple, false),
            Method::BasicCancel(_) => return Err(Failure::new("the broker cancelled the consumer")),
            Method::ConnectionStart(it) => Arrival::Start(it.server_properties.to_table()?),
            Method::ConnectionTune(it) => {
                Arrival::Tune { channel_max: it.channel_max, frame_max: it.frame_max }
            }
            Method::ConnectionClose(it) => return Err(Failure::reply(it.reply_code, it.reply_text)),
            Method::ChannelClose(it) => {
                Arrival::ChannelClosed(channel, Failure::reply(it.reply_code, it.reply_text))
            }
            Method::ConnectionBlocked(_) => Arrival::Blocked(true),
            Method::ConnectionUnblocked(_) => Arrival::Blocked(false),
            Method::QueueDeclareOk(it) => Arrival::Reply(Some(QueueLength {
                ready: it.message_count.into(),
                consumers: it.consumer_count,
            })),
            other if other.name().ends_with("-ok") => Arrival::Reply(None),
            other => {
                return Err(Failure::new(format!(
                    "the broker sent {}, which a link does not expect",
                    other.name()
                )));
            }
        }))
    }

    fn begin(
        &mut self,
        tag: Option<u64>,
        exchange: &[u8],
        key: &[u8],
        is_redelivered: bool,
    ) -> Result<Option<Arrival>> {
        let message = Message {
            exchange: exchange.to_vec(),
            routing_key: key.to_vec(),
            is_redelivered,
            ..Message::default()
        };
        match self.partial.replace(Partial { tag, message, body_size: None }) {
            Some(_) => Err(out_of_turn()),
            None => Ok(None),
        }
    }
}

fn out_of_turn() -> Failure {
    Failure::new("the broker sent a message's frames out of turn")
}
