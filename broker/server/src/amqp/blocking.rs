//! Holding publishers back: when queues are far behind, and during a memory or disk alarm.

use warren_core::queue::Reply;
use warren_protocol::amqp091::method::{BasicPublish, ConnectionBlocked, ConnectionUnblocked};
use warren_protocol::amqp091::{Frame, FrameKind, MethodId};

use super::connection::Connection;
use crate::front::context::Context;
use crate::front::jobs::Answer;
use crate::front::{Machine, limits};

/// Whether the channel that has just handled this frame must wait before its next one.
pub fn must_pause_after(frame: Frame<'_>, context: &Context) -> bool {
    match frame.kind {
        FrameKind::Method => context.alarm.is_some() && MethodId::of(frame.payload) == Some(BasicPublish::ID),
        _ => context.outbox.is_far_behind(),
    }
}

impl Connection {
    /// Tells the client when it starts or stops being held, and lets paused channels go on if they may.
    pub fn review_paused(&mut self) {
        while !self.context.output_is_full()
            && let Some(ticket) = self.awaiting_output.pop_front()
        {
            self.on_answer(ticket, Answer::Queue(Reply::Done));
        }
        let alarm =
            self.context.alarm.filter(|_| !self.paused.is_empty() || self.context.admission.is_waiting());
        let quota = self.review_throttled(alarm.is_some());
        self.announce_blocking(alarm.or(quota));
        while self.context.alarm.is_none()
            && self.context.outbox.unanswered_bytes() < limits::UNANSWERED_BYTES
            && let Some(ticket) = self.paused.pop_front()
        {
            self.on_answer(ticket, Answer::Queue(Reply::Done));
        }
    }

    pub fn announce_blocking(&mut self, reason: Option<&str>) {
        let was_blocked = std::mem::replace(&mut self.is_blocked, reason.is_some());
        if was_blocked != self.is_blocked && self.context.peer.blocked_notify && self.channels_are_live() {
            match reason {
                Some(reason) => ConnectionBlocked { reason: reason.as_bytes() }.encode(0, self.context.out()),
                None => ConnectionUnblocked {}.encode(0, self.context.out()),
            }
        }
    }
}
