//! What a change of rights does to a connection's channels and transactions.

use std::collections::BTreeSet;

use warren_core::access::Access;
use warren_core::dead_letter::routing_keys;
use warren_core::message::Parts;
use warren_core::metadata::Resource;
use warren_protocol::amqp091::{MethodId, Properties};

use super::channel::Channel;
use super::connection::Connection;
use super::wait::Next;
use crate::front::error::Result;
use crate::front::names;
use crate::front::registry::Login;
use crate::front::session::Session;

impl Connection {
    /// Call it for each new snapshot, before any frame or delivery.
    pub fn review_access(&mut self) {
        match self.session.registration.renew(&self.session.metadata) {
            Ok(false) => {}
            Ok(true) => (0..=u16::MAX)
                .take(self.channels.len())
                .for_each(|number| self.with_channel(number, Channel::review_access)),
            Err(error) => self.fail(&error, MethodId::default()),
        }
    }
}

impl Channel {
    /// Fails if the channel consumes, or could still settle, messages that the user may no longer read.
    fn review_access(&mut self, session: &mut Session) -> Result {
        let uncommitted = self.transaction.iter().flat_map(|it| &it.settlements).map(|(_, held, _)| held);
        let mut queues: BTreeSet<_> = self.unacked.values().chain(uncommitted).map(|it| it.queue).collect();
        queues.extend(self.consumers.values().map(|consumer| consumer.queue.id));
        if let Some(Next::Get(get)) = self.wait.as_ref().map(|wait| &wait.next) {
            queues.insert(get.queue.id);
        }
        let queues = queues.into_iter().filter_map(|id| session.metadata.queue_by_id(id));
        let permitted = queues
            .filter(|queue| !queue.is_for_replies())
            .try_for_each(|queue| session.check(Access::Read, queue.resource()));
        permitted.inspect_err(|_| self.method = MethodId::default())
    }
}

impl Session {
    /// For a commit: whether the user may still publish a message that was checked when it arrived.
    pub fn check_staged(&self, message: &Parts<'_>) -> Result {
        let (Login { user, vhost }, name) = (&self.login, names::text("exchange name", message.exchange)?);
        self.check(Access::Write, Resource::exchange(vhost, name))?;
        if let Some(exchange) = self.metadata.exchange(vhost, name) {
            for key in routing_keys(message) {
                self.metadata.check_topic_access(user, Access::Write, vhost, exchange, key)?;
            }
        }
        Properties::decode(message.properties)?.user_id.map_or(Ok(()), |claimed| self.check_user_id(claimed))
    }
}
