//! How a change of rights reaches the connections that are open, of either protocol.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tokio::sync::Notify;
use warren_core::access::{Access, Permission, User};
use warren_core::dead_letter::routing_keys;
use warren_core::ids::ClientId;
use warren_core::message::Parts;
use warren_core::metadata::{Metadata, Resource};
use warren_protocol::amqp091::{MethodId, Properties, ReplyCode};

use super::channel::Channel;
use super::connection::Connection;
use super::error::{Error, Result};
use super::names;
use super::publish::check_user_id;
use super::registry::Login;
use super::session::Session;
use super::wait::Next;

/// What lets a login be in its vhost.
#[derive(Clone)]
pub struct Grant {
    user: Arc<User>,
    permission: Arc<Permission>,
}

impl Grant {
    pub fn of(Login { user, vhost }: &Login, metadata: &Metadata) -> Result<Self> {
        let user = metadata.acting_user(user).ok_or_else(|| deleted("user", user))?.clone();
        metadata.vhost(vhost).ok_or_else(|| deleted("vhost", vhost))?;
        let permission = metadata.permission(vhost, &user.name).cloned().ok_or_else(|| {
            let detail = format!("access to vhost '{vhost}' is withdrawn from user '{}'", user.name);
            Error::new(ReplyCode::ConnectionForced, detail)
        })?;
        Ok(Self { user, permission })
    }

    /// For a connection that is opening. Its user may have been made anew since it gave its password.
    pub fn at_opening(login: &Login, metadata: &Metadata) -> Result<Self> {
        let grant = Self::of(login, metadata)?;
        if grant.user.gave_out(&login.user) { Ok(grant) } else { Err(deleted("user", &login.user)) }
    }

    /// Says whether the permission may have changed. An error ends the connection.
    pub fn renew(&mut self, login: &Login, metadata: &Metadata) -> Result<bool> {
        let current = Self::of(login, metadata)?;
        if !current.user.continues(&self.user) {
            return Err(deleted("user", &login.user));
        }
        let earlier = std::mem::replace(self, current);
        Ok(!Arc::ptr_eq(&earlier.permission, &self.permission))
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.user, &other.user) && Arc::ptr_eq(&self.permission, &other.permission)
    }
}

fn deleted(what: &str, name: &str) -> Error {
    Error::new(ReplyCode::ConnectionForced, format!("{what} '{name}' is deleted"))
}

/// The open connections of one login. An idle one looks at no metadata unless it is woken.
pub struct Holders {
    grant: Grant,
    pub connections: HashMap<ClientId, Arc<Notify>>,
}

impl Holders {
    pub fn new(grant: Grant) -> Self {
        Self { grant, connections: HashMap::new() }
    }

    pub fn wake_if_changed(&mut self, login: &Login, metadata: &Metadata) {
        match Grant::of(login, metadata) {
            Ok(current) if current.is(&self.grant) => return,
            Ok(current) => self.grant = current,
            Err(_) => {}
        }
        self.connections.values().for_each(|connection| connection.notify_one());
    }
}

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
        Properties::decode(message.properties)?.user_id.map_or(Ok(()), |claimed| check_user_id(claimed, self))
    }
}
