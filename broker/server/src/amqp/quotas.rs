//! Publishers in a vhost that has a limit on its stored bytes or its publish rate.
//!
//! A channel that is too fast waits. When there is no room, a channel with confirms gets nacks, so
//! that the connection's consumers go on. Any other waits, as it could not be told of a loss.

use warren_core::metadata::Limit;
use warren_core::queue::Reply;
use warren_protocol::amqp091::method::BasicPublish;
use warren_protocol::amqp091::{Frame, FrameKind, MethodId};

use super::channel::Channel;
use super::connection::Connection;
use crate::front::Machine;
use crate::front::context::Context;
use crate::front::jobs::Answer;
use crate::quota::Verdict;

impl Channel {
    /// Whether the frame that it has just handled starts a message that must wait.
    pub fn is_throttled_after(&self, frame: Frame<'_>, context: &mut Context) -> bool {
        frame.kind == FrameKind::Method
            && context.meter().is_some()
            && MethodId::of(frame.payload) == Some(BasicPublish::ID)
            && self.is_throttled(context)
    }

    fn is_throttled(&self, context: &mut Context) -> bool {
        match context.quota_verdict() {
            Verdict::Go => false,
            Verdict::Exhausted(_) => !self.confirms.enabled(),
            Verdict::Surveying | Verdict::TooFast(_) => true,
        }
    }
}

impl Connection {
    /// Lets throttled channels go on if they may. Gives the reason for `connection.blocked`, if any.
    pub fn review_throttled(&mut self, has_alarm: bool) -> Option<&'static str> {
        for ticket in std::mem::take(&mut self.throttled) {
            let Some(Some(channel)) = self.channels.get(usize::from(ticket.channel())) else { continue };
            if channel.is_throttled(&mut self.context) {
                self.throttled.push(ticket);
                continue;
            }
            // A client that is merely too fast must not seem blocked for good: some give up on that.
            if !has_alarm && self.context.quota.cause.take_if(|it| *it == Limit::MaxPublishRate).is_some() {
                self.announce_blocking(None);
            }
            self.on_answer(ticket, Answer::Queue(Reply::Done));
        }
        let is_affected = !self.throttled.is_empty() || self.context.quota.has_refused;
        let verdict = if is_affected { self.context.quota_verdict() } else { Verdict::Go };
        let quota = &mut self.context.quota;
        match verdict {
            Verdict::Go => (quota.has_refused, quota.cause) = (false, None),
            Verdict::TooFast(_) => (quota.has_refused, quota.cause) = (false, Some(Limit::MaxPublishRate)),
            Verdict::Exhausted(limit) => quota.cause = Some(limit),
            Verdict::Surveying => {}
        }
        quota.cause.map(|limit| match limit {
            Limit::MaxStoredBytes => "the vhost is at its limit max-stored-bytes",
            _ => "the vhost is at its limit max-publish-rate",
        })
    }
}
