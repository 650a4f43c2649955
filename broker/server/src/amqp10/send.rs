//! A link on which the client receives: its credit, and cutting messages into frames.

use warren_protocol::amqp10::performative::{Dispatch, Flow};
use warren_protocol::amqp10::{Value, encoded};

use super::fault::{Fault, MESSAGE_SIZE_EXCEEDED, Result};
use super::wire::{Wire, left_of};
use crate::front::context::Context;

#[derive(Default)]
pub struct Sender {
    handle: u32,
    pub is_settled: bool,
    pub max_message_size: Option<u64>,
    pub delivery_count: u32,
    pub credit: u32,
    /// These two last until [`Self::send_flow`].
    pub must_drain: bool,
    pub must_echo: bool,
    pub has_had_flow: bool,
    /// A flow has come since this was last taken.
    pub has_news: bool,
    /// It asked something anew, or called off a drain.
    pub has_new_question: bool,
    /// The message in which the session's window closed, and how many of its bytes have gone.
    progress: Option<(Dispatch, usize)>,
}

impl Sender {
    pub fn new(handle: u32) -> Self {
        Self { handle, ..Self::default() }
    }

    pub fn on_flow(&mut self, flow: &Flow<'_>) {
        if let Some(credit) = flow.link_credit.to() {
            self.credit = left_of(credit, flow.delivery_count.to().unwrap_or(0), self.delivery_count);
        }
        let (drain, echo) = (flow.drain.is_true(), flow.echo.is_true());
        self.has_had_flow = true;
        self.has_new_question |= drain || echo || self.must_drain;
        (self.must_drain, self.must_echo, self.has_news) = (drain, self.must_echo || echo, true);
    }

    pub fn is_within_message(&self) -> bool {
        self.progress.is_some()
    }

    /// Spends credit on a message, and gives its delivery id. [`Self::transmit`] follows.
    pub fn begin(&mut self, size: usize, wire: &mut Wire) -> Result<u64> {
        if let Some(max) = self.max_message_size.filter(|&max| size as u64 > max) {
            let detail =
                format!("message size ({size} bytes) is larger than the link's maximum ({max} bytes)");
            return Err(Fault::link(MESSAGE_SIZE_EXCEEDED, detail));
        }
        let (id, handle) = (wire.next_delivery_id, self.handle);
        wire.next_delivery_id += 1;
        (self.credit, self.delivery_count) =
            (self.credit.saturating_sub(1), self.delivery_count.wrapping_add(1));
        let dispatch =
            Dispatch { channel: wire.channel, handle, delivery_id: id as u32, settled: self.is_settled };
        self.progress = Some((dispatch, 0));
        Ok(id)
    }

    /// Sends as much of the message as the session's window takes, and says whether that was the rest.
    pub fn transmit(&mut self, head: &[u8], body: &[u8], wire: &mut Wire, context: &mut Context) -> bool {
        let (size, room) = (head.len() + body.len(), context.frame_max - Dispatch::OVERHEAD);
        while let Some((dispatch, start)) = self.progress.filter(|_| wire.remote_incoming_window > 0) {
            let end = size.min(start + room);
            let of_head = &head[start.min(head.len())..end.min(head.len())];
            let of_body = &body[start.saturating_sub(head.len())..end.saturating_sub(head.len())];
            dispatch.send(end < size, [of_head, of_body], context.out());
            wire.remote_incoming_window -= 1;
            wire.next_outgoing_id = wire.next_outgoing_id.wrapping_add(1);
            self.progress = (end < size).then_some((dispatch, end));
        }
        self.progress.is_none()
    }

    /// Answers an echo, or ends a drain by using up the credit.
    pub fn send_flow(&mut self, available: u64, wire: &mut Wire, context: &mut Context) {
        if self.must_drain {
            self.delivery_count = self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
        }
        let available = Value::Uint(available.try_into().unwrap_or(u32::MAX));
        wire.send_flow(
            Flow { available, drain: Value::Bool(self.must_drain), ..self.state() },
            context.out(),
        );
        (self.must_drain, self.must_echo) = (false, false);
    }

    pub fn send_turn(&self, is_active: bool, wire: &mut Wire, context: &mut Context) {
        let properties =
            encoded(|out| out.map(|map| map.entry(Value::symbol("rabbitmq:active"), Value::Bool(is_active))));
        wire.send_flow(Flow { properties: Value::from_encoded(&properties), ..self.state() }, context.out());
    }

    fn state(&self) -> Flow<'static> {
        let (delivery_count, link_credit) = (Value::Uint(self.delivery_count), Value::Uint(self.credit));
        Flow { handle: Value::Uint(self.handle), delivery_count, link_credit, ..Flow::default() }
    }
}
