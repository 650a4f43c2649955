//! Connection and channel limits count across the cluster. So, where a limit is set, a frame that
//! opens one waits until the other nodes have said what they hold.

use warren_protocol::amqp091::{Frame, FrameKind, Method};

use super::connection::{Connection, Phase};
use crate::front::registry::Login;

impl Connection {
    /// Whom to count on the other nodes before this frame is handled, if anyone.
    pub fn census_for(&mut self, frame: Frame<'_>) -> Option<Login> {
        let is_open = matches!(self.phase, Phase::Open);
        if frame.kind != FrameKind::Method
            || matches!(self.channels.get(usize::from(frame.channel)), Some(Some(_)))
        {
            return None;
        }
        match Method::decode(frame.payload).ok()? {
            Method::ChannelOpen(_) if is_open => self.context.census_for_channel(),
            Method::ConnectionOpen(method) if !is_open => self.context.census_for_vhost(method.virtual_host),
            _ => None,
        }
    }
}
