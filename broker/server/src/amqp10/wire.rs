//! What a session's links share: its windows, its delivery ids, and what is unsettled in either direction.

use std::collections::VecDeque;

use warren_protocol::amqp10::Value;
use warren_protocol::amqp10::performative::Flow;

use super::confirms::Verdicts;
use super::fault::{Result, required};
use super::limits::SESSION_WINDOW;
use super::management::Response;
use super::settle::Unsettled;
use crate::front::ledger::Ledger;
use crate::traffic::{Figure, Tally};

#[derive(Default)]
pub struct Wire {
    pub channel: u16,
    /// These two count frames.
    pub next_incoming_id: u32,
    pub next_outgoing_id: u32,
    pub incoming_window: u32,
    pub remote_incoming_window: u32,
    pub remote_outgoing_window: u32,
    /// The client sees its low 32 bits.
    pub next_delivery_id: u64,
    pub unsettled: Ledger<Unsettled>,
    pub verdicts: Verdicts,
    pub responses: VecDeque<Response>,
    /// A link has found in this batch that an alarm or a quota holds it.
    pub is_blocked: bool,
    pub traffic: Tally<{ Figure::OF_CHANNELS }>,
    /// Spare room for the head of a delivery.
    pub head: Vec<u8>,
}

/// What is left of an `allowance` that the peer gave when it had `seen` so many of the `sent`.
pub fn left_of(allowance: u32, seen: u32, sent: u32) -> u32 {
    allowance.saturating_add_signed(seen.wrapping_sub(sent).cast_signed())
}

impl Wire {
    pub fn on_flow(&mut self, flow: &Flow<'_>) -> Result {
        let (window, seen) = (required(flow.incoming_window, "incoming-window")?, flow.next_incoming_id.to());
        self.remote_incoming_window = left_of(window, seen.unwrap_or(0), self.next_outgoing_id);
        self.remote_outgoing_window = required(flow.outgoing_window, "outgoing-window")?;
        Ok(())
    }

    pub fn on_transfer(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.incoming_window = self.incoming_window.saturating_sub(1);
        self.remote_outgoing_window = self.remote_outgoing_window.saturating_sub(1);
    }

    /// Adds the session's fields to those of a link, if any. Every flow opens the window again.
    pub fn send_flow(&mut self, of_link: Flow<'_>, out: &mut Vec<u8>) {
        self.incoming_window = SESSION_WINDOW;
        let flow = Flow {
            next_incoming_id: Value::Uint(self.next_incoming_id),
            incoming_window: Value::Uint(SESSION_WINDOW),
            next_outgoing_id: Value::Uint(self.next_outgoing_id),
            outgoing_window: Value::Uint(i32::MAX as u32),
            ..of_link
        };
        flow.send(self.channel, out);
    }
}
