//! A link on which the client sends: its credit, messages of several frames, and those that must wait.

use std::collections::VecDeque;

use warren_protocol::amqp10::Value;
use warren_protocol::amqp10::performative::{Flow, Transfer};

use super::confirms::Pending;
use super::fault::{
    Fault, ILLEGAL_STATE, INVALID_FIELD, MESSAGE_SIZE_EXCEEDED, NOT_IMPLEMENTED, Result,
    TRANSFER_LIMIT_EXCEEDED, required,
};
use super::limits::{HELD_FRAME_BYTES, PUBLISH_CREDIT, REQUEST_BYTES, REQUEST_CREDIT};
use super::link::{Link, Role};
use super::publish::Destination;
use super::wire::Wire;
use crate::front::context::Context;
use crate::front::ledger::Ledger;
use crate::front::limits::FRAME_MAX;
use crate::quota::Verdict;

/// What a transfer says of its payload.
#[derive(Clone, Copy)]
struct Piece {
    delivery_id: u32,
    is_first: bool,
    is_settled: bool,
    /// The message's earlier frames were not settled.
    settles: bool,
    has_more: bool,
    is_aborted: bool,
}

pub struct Receiver {
    /// None for management requests.
    pub destination: Option<Destination>,
    pub settle_mode: Option<u8>,
    pub max_message_size: usize,
    pub delivery_count: u32,
    pub credit: u32,
    pub owes_flow: bool,
    /// The last transfer, if its message goes on.
    continued: Option<Piece>,
    held: VecDeque<(Piece, Vec<u8>)>,
    gathered: Vec<u8>,
    /// What the node has been asked to find memory for.
    announced: usize,
    pub last_sequence: u64,
    pub unconfirmed: Ledger<Pending>,
}

impl Receiver {
    pub fn new(
        destination: Option<Destination>,
        delivery_count: u32,
        settle_mode: Option<u8>,
        context: &Context,
    ) -> Self {
        Self {
            max_message_size: if destination.is_some() {
                context.node.max_message_bytes
            } else {
                REQUEST_BYTES
            },
            destination,
            settle_mode,
            delivery_count,
            credit: 0,
            owes_flow: false,
            continued: None,
            held: VecDeque::new(),
            gathered: Vec::new(),
            announced: 0,
            last_sequence: 0,
            unconfirmed: Ledger::default(),
        }
    }

    pub fn holds_messages(&self) -> bool {
        self.destination.is_some() && !self.held.is_empty()
    }

    /// Spends credit as the frame arrives, whenever it is handled.
    fn read(&mut self, transfer: &Transfer<'_>) -> Result<Piece> {
        let earlier = self.continued.take();
        let delivery_id = match earlier {
            Some(earlier) if transfer.delivery_id.to().is_some_and(|id: u32| id != earlier.delivery_id) => {
                return Err(Fault::link(INVALID_FIELD, "a delivery began before the last one had ended"));
            }
            Some(earlier) => earlier.delivery_id,
            None if self.credit == 0 => {
                return Err(Fault::link(TRANSFER_LIMIT_EXCEEDED, "the link has no credit"));
            }
            None if transfer.message_format.to::<u32>().is_some_and(|format| format != 0) => {
                return Err(Fault::link(NOT_IMPLEMENTED, "only the standard message format is supported"));
            }
            None => {
                (self.credit, self.delivery_count) = (self.credit - 1, self.delivery_count.wrapping_add(1));
                required(transfer.delivery_id, "delivery-id")?
            }
        };
        let was_settled = earlier.is_some_and(|earlier| earlier.is_settled);
        let piece = Piece {
            delivery_id,
            is_first: earlier.is_none(),
            is_settled: transfer.settled.is_true() || was_settled,
            settles: transfer.settled.is_true() && !was_settled,
            has_more: transfer.more.is_true(),
            is_aborted: transfer.aborted.is_true(),
        };
        self.continued = Some(piece).filter(|piece| piece.has_more && !piece.is_aborted);
        Ok(piece)
    }

    /// A message that cannot be told of a refusal waits for room in its vhost instead.
    fn must_wait(&self, piece: Piece, is_busy: bool, wire: &mut Wire, context: &mut Context) -> bool {
        if !piece.is_first {
            let is_blocked = piece.settles
                && self.destination.is_some()
                && matches!(context.quota_verdict(), Verdict::Exhausted(_));
            wire.is_blocked |= is_blocked;
            return is_blocked;
        }
        if self.destination.is_none() {
            return is_busy || wire.responses.len() >= REQUEST_CREDIT as usize;
        }
        let is_blocked = context.alarm.is_some()
            || match context.quota_verdict() {
                Verdict::Go => false,
                Verdict::Exhausted(_) => piece.is_settled,
                Verdict::Surveying | Verdict::TooFast(_) => true,
            };
        wire.is_blocked |= is_blocked;
        is_blocked || context.outbox.is_far_behind()
    }

    fn gather(&mut self, payload: &[u8], context: &mut Context) -> Result {
        context.stage_unfinished(payload.len())?;
        self.gathered.extend_from_slice(payload);
        // Nothing tells how large the message will be.
        if self.announced == 0 && self.gathered.len() > FRAME_MAX as usize {
            self.announced = self.max_message_size;
            context.admission.announce(self.announced, context.now);
        }
        Ok(())
    }

    fn take_gathered(&mut self, context: &mut Context) -> Vec<u8> {
        context.admission.end(std::mem::take(&mut self.announced));
        context.unstage_unfinished(self.gathered.len());
        std::mem::take(&mut self.gathered)
    }

    fn renew_credit(&mut self, handle: u32, wire: &mut Wire, context: &mut Context) {
        let full = if self.destination.is_some() { PUBLISH_CREDIT } else { REQUEST_CREDIT };
        let is_due =
            self.credit <= full / 2 && self.held.is_empty() && self.unconfirmed.len() < full as usize;
        if is_due {
            self.credit = full;
        }
        if std::mem::take(&mut self.owes_flow) || is_due {
            let (delivery_count, link_credit) = (Value::Uint(self.delivery_count), Value::Uint(self.credit));
            let flow = Flow { handle: Value::Uint(handle), delivery_count, link_credit, ..Flow::default() };
            wire.send_flow(flow, context.out());
        }
    }

    pub fn release(mut self, context: &mut Context) {
        self.take_gathered(context);
        context.held_bytes -=
            self.held.iter().map(|(_, payload)| HELD_FRAME_BYTES + payload.len()).sum::<usize>();
    }

    pub fn shrink(&mut self) {
        self.held.shrink_to_fit();
        self.unconfirmed.shrink();
    }
}

impl Link {
    pub fn on_transfer(
        &mut self,
        transfer: &Transfer<'_>,
        payload: &[u8],
        wire: &mut Wire,
        context: &mut Context,
    ) -> Result {
        let Role::Receiver(receiver) = &mut self.role else {
            return Err(Fault::link(ILLEGAL_STATE, "the link has given no credit for a transfer"));
        };
        let piece = receiver.read(transfer)?;
        if receiver.held.is_empty() && !receiver.must_wait(piece, self.wait.is_some(), wire, context) {
            return self.take_piece(piece, payload, wire, context);
        }
        context.held_bytes += HELD_FRAME_BYTES + payload.len();
        receiver.held.push_back((piece, payload.to_vec()));
        Ok(())
    }

    fn take_piece(&mut self, piece: Piece, payload: &[u8], wire: &mut Wire, context: &mut Context) -> Result {
        let Role::Receiver(receiver) = &mut self.role else { return Ok(()) };
        let (size, max) = (receiver.gathered.len() + payload.len(), receiver.max_message_size);
        if piece.is_aborted {
            receiver.take_gathered(context);
            return Ok(());
        } else if size > max {
            let detail = format!("message size ({size} bytes) is larger than the maximum ({max} bytes)");
            return Err(Fault::link(MESSAGE_SIZE_EXCEEDED, detail));
        } else if piece.has_more {
            return receiver.gather(payload, context);
        }
        let mut gathered = receiver.take_gathered(context);
        if !gathered.is_empty() {
            gathered.extend_from_slice(payload);
        }
        let message = if gathered.is_empty() { payload } else { &gathered };
        let unsettled = (!piece.is_settled).then_some(piece.delivery_id);
        match receiver.destination {
            Some(_) => receiver.publish(self.serial, message, unsettled, wire, context),
            None => self.on_request(message, unsettled, wire, context),
        }
    }

    /// Says whether frames are still held.
    pub fn finish_receiving(&mut self, wire: &mut Wire, context: &mut Context) -> Result<bool> {
        let (handle, mut is_busy) = (self.handle(), self.wait.is_some());
        while let Role::Receiver(receiver) = &mut self.role {
            let next = receiver.held.front().map(|&(piece, _)| piece);
            let may_go = next.is_some_and(|piece| !receiver.must_wait(piece, is_busy, wire, context));
            let Some((piece, payload)) = receiver.held.pop_front_if(|_| may_go) else {
                receiver.renew_credit(handle, wire, context);
                return Ok(!receiver.held.is_empty());
            };
            context.held_bytes -= HELD_FRAME_BYTES + payload.len();
            self.take_piece(piece, &payload, wire, context)?;
            is_busy = self.wait.is_some();
        }
        Ok(false)
    }
}
