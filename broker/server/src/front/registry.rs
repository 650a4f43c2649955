//! Who is logged in on this node: for connection and channel limits, and for waking the connections
//! whose rights change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use warren_core::ids::ClientId;
use warren_core::metadata::{Limit, Limits, Metadata, Name};
use warren_core::table_size::TableSize;
use warren_protocol::amqp091::{ReplyCode, Table};

use super::declarers::{Declarer, Declarers};
use super::error::{Error, Result};
use super::grant::{Grant, Holders};
use super::limits;
use crate::budget::{Budget, Share};
use crate::capacity::Capacity;
use crate::entrance::Admission;
use crate::logins::Logins;
use crate::quota::Meters;

/// What one node, or several, hold that counts toward a login's limits.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    vhost_connections: u64,
    user_connections: u64,
    user_channels: u64,
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self {
            vhost_connections: self.vhost_connections.saturating_add(other.vhost_connections),
            user_connections: self.user_connections.saturating_add(other.user_connections),
            user_channels: self.user_channels.saturating_add(other.user_channels),
        }
    }
}

/// The limit, if `count` has reached it.
fn reached(count: u64, limits: Option<&Limits>, limit: Limit) -> Option<u64> {
    limits?.get(limit).filter(|&limit| count >= limit)
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Login {
    pub user: Name,
    pub vhost: Name,
}

/// A count for each name that has one.
#[derive(Default)]
struct Counts(HashMap<Name, u64>);

impl Counts {
    fn of(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    fn add(&mut self, name: &Name) {
        *self.0.entry(name.clone()).or_default() += 1;
    }

    fn subtract(&mut self, name: &str, amount: u64) {
        if let Some(count) = self.0.get_mut(name) {
            *count -= amount;
            if *count == 0 {
                self.0.remove(name);
            }
        }
    }
}

#[derive(Default)]
struct State {
    holders: HashMap<Login, Holders>,
    vhost_connections: Counts,
    user_connections: Counts,
    user_channels: Counts,
    declarers: Declarers,
}

impl State {
    fn usage(&self, Login { user, vhost }: &Login) -> Usage {
        Usage {
            vhost_connections: self.vhost_connections.of(vhost),
            user_connections: self.user_connections.of(user),
            user_channels: self.user_channels.of(user),
        }
    }
}

#[derive(Clone)]
pub struct Registry {
    shared: Arc<Shared>,
    /// Why no connection that registers here may open.
    refusal: Option<Arc<str>>,
}

struct Shared {
    state: Mutex<State>,
    meters: Meters,
    logins: Logins,
    /// In channels. Whatever else a connection keeps counts as the channels that would take as much memory.
    channels: Budget,
    transaction_bytes: Budget,
}

#[cfg(test)]
impl Default for Registry {
    fn default() -> Self {
        Self::new(&Capacity::fitting(1 << 30, 1024))
    }
}

impl Registry {
    pub fn new(capacity: &Capacity) -> Self {
        let (state, meters, logins) = Default::default();
        let (channels, transaction_bytes) =
            (Budget::new(capacity.channels), Budget::new(capacity.transaction_bytes));
        Self {
            shared: Arc::new(Shared { state, meters, logins, channels, transaction_bytes }),
            refusal: None,
        }
    }

    /// The registry for a connection that came in on these terms.
    pub fn after(&self, admission: &Admission) -> Self {
        Self { shared: self.shared.clone(), refusal: admission.refusal().map(Into::into) }
    }

    pub fn logins(&self) -> &Logins {
        &self.shared.logins
    }

    /// For a stream publisher or subscription with these properties, on a connection that has `others`.
    pub fn room_on_stream(&self, properties: &Table, others: usize) -> Result<Share> {
        let (mut room, needed) = (self.shared.channels.empty_share(), 1 + channels_for(properties, 0));
        let reserve = if others + needed <= limits::MODEST_CHANNELS { 0 } else { room.budget().limit() / 8 };
        if room.grow_leaving(needed, reserve) { Ok(room) } else { Err(no_room(room.budget().limit())) }
    }

    /// A place for a connection, and where it hears that it must call [`Registration::renew`].
    pub fn register(&self, client: ClientId) -> (Registration, Arc<Notify>) {
        let rights_changed = Arc::new(Notify::new());
        (
            Registration {
                registry: self.clone(),
                client,
                rights_changed: rights_changed.clone(),
                grant: None,
                login: None,
                channels: 0,
                highest_channel: 0,
                consumers: Arc::default(),
                room: self.shared.channels.empty_share(),
                elsewhere: Usage::default(),
                is_census_fresh: false,
                declarer: self.declarers().connection(),
            },
            rights_changed,
        )
    }

    pub fn meters(&self) -> &Meters {
        &self.shared.meters
    }

    pub fn usage(&self, login: &Login) -> Usage {
        self.lock().usage(login)
    }

    pub fn declarers(&self) -> Declarers {
        self.lock().declarers.clone()
    }

    /// Costs one look-up per distinct login, and wakes only the connections whose rights have changed.
    pub fn wake_affected(&self, metadata: &Metadata) {
        self.lock().holders.iter_mut().for_each(|(login, holders)| holders.wake_if_changed(login, metadata));
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A consumer counts until it drops this.
pub struct ConsumerRoom {
    _on_node: Share,
    _on_connection: Arc<()>,
}

pub struct Registration {
    registry: Registry,
    client: ClientId,
    rights_changed: Arc<Notify>,
    grant: Option<Grant>,
    login: Option<Login>,
    channels: u64,
    highest_channel: u16,
    room: Share,
    /// Has one more reference for each consumer.
    consumers: Arc<()>,
    /// What the other nodes held when they were last asked.
    elsewhere: Usage,
    is_census_fresh: bool,
    pub declarer: Declarer,
}

impl Registration {
    pub fn meters(&self) -> &Meters {
        self.registry.meters()
    }

    pub fn logins(&self) -> &Logins {
        self.registry.logins()
    }

    pub fn transaction_bytes(&self) -> &Budget {
        &self.registry.shared.transaction_bytes
    }

    /// Why the connection may not open, whoever it is.
    pub fn refusal(&self) -> Option<&str> {
        self.registry.refusal.as_deref()
    }

    /// Makes room for what a client says of itself, where that is more than client libraries say.
    pub fn keep_properties(&mut self, properties: &Table) -> Result {
        self.take_room(channels_for(properties, limits::USUAL_PROPERTY_BYTES))
    }

    pub fn check_room_for_consumer(&self) -> Result {
        let channels = &self.registry.shared.channels;
        if channels.left() <= self.reserve() { Err(no_room(channels.limit())) } else { Ok(()) }
    }

    pub fn room_for_consumer(&self) -> ConsumerRoom {
        ConsumerRoom {
            _on_node: self.registry.shared.channels.force(1),
            _on_connection: self.consumers.clone(),
        }
    }

    fn take_room(&mut self, channels: usize) -> Result {
        let reserve = if channels > 1 { self.room.budget().limit() / 8 } else { self.reserve() };
        let fits = channels == 0 || self.room.grow_leaving(channels, reserve);
        if fits { Ok(()) } else { Err(no_room(self.room.budget().limit())) }
    }

    /// The last eighth is kept for connections that have little, so that one that leaks keeps out no other.
    fn reserve(&self) -> usize {
        let is_modest = self.room.amount() + Arc::strong_count(&self.consumers) <= limits::MODEST_CHANNELS;
        if is_modest { 0 } else { self.room.budget().limit() / 8 }
    }

    pub fn set_census(&mut self, elsewhere: Usage) {
        (self.elsewhere, self.is_census_fresh) = (elsewhere, true);
    }

    /// A census serves for one opening.
    pub fn take_fresh_census(&mut self) -> bool {
        std::mem::take(&mut self.is_census_fresh)
    }

    pub fn admit(&mut self, login: &Login, metadata: &Metadata) -> Result {
        if let Some(reason) = self.refusal() {
            return Err(Error::new(ReplyCode::NotAllowed, reason));
        }
        let (Login { user, vhost }, grant) = (login, Grant::at_opening(login, metadata)?);
        let mut state = self.registry.lock();
        let usage = state.usage(login).plus(self.elsewhere);
        let vhost_limits = metadata.vhost(vhost).map(|vhost| &vhost.limits);
        if let Some(limit) = reached(usage.vhost_connections, vhost_limits, Limit::MaxConnections) {
            let detail = format!(
                "access to vhost '{vhost}' refused for user '{user}': connection limit ({limit}) is reached"
            );
            return Err(Error::new(ReplyCode::NotAllowed, detail));
        }
        let user_limits = metadata.user(user).map(|user| &user.limits);
        if let Some(limit) = reached(usage.user_connections, user_limits, Limit::MaxConnections) {
            let detail =
                format!("connection refused for user '{user}': user connection limit ({limit}) is reached");
            return Err(Error::new(ReplyCode::NotAllowed, detail));
        }
        state.vhost_connections.add(vhost);
        state.user_connections.add(user);
        let holders = state.holders.entry(login.clone()).or_insert_with(|| Holders::new(grant.clone()));
        holders.connections.insert(self.client, self.rights_changed.clone());
        self.grant = Some(grant);
        self.login = Some(login.clone());
        Ok(())
    }

    /// Says whether the permission may have changed. An error ends the connection.
    pub fn renew(&mut self, metadata: &Metadata) -> Result<bool> {
        match (&mut self.grant, &self.login) {
            (Some(grant), Some(login)) => grant.renew(login, metadata),
            _ => Ok(false),
        }
    }

    pub fn channels(&self) -> u64 {
        self.channels
    }

    pub fn open_channel(&mut self, number: u16, metadata: &Metadata) -> Result {
        // The connection's table of channels reaches to the highest number that it has used.
        let table = |highest: u16| usize::from(highest) * size_of::<usize>() / limits::CHANNEL_BYTES;
        self.take_room(1 + table(number).saturating_sub(table(self.highest_channel)))?;
        self.highest_channel = self.highest_channel.max(number);
        let Some(Login { user, .. }) = &self.login else { return Ok(()) };
        let mut state = self.registry.lock();
        let limits = metadata.user(user).map(|user| &user.limits);
        if let Some(limit) = reached(
            state.user_channels.of(user).saturating_add(self.elsewhere.user_channels),
            limits,
            Limit::MaxChannels,
        ) {
            let detail = format!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})"
            );
            return Err(Error::new(ReplyCode::NotAllowed, detail));
        }
        state.user_channels.add(user);
        self.channels += 1;
        Ok(())
    }

    pub fn close_channel(&mut self) {
        if let Some(login) = &self.login {
            self.registry.lock().user_channels.subtract(&login.user, 1);
            self.channels -= 1;
            self.room.shrink(1);
        }
    }

    /// Frees the connection's place, so that a client can reconnect as soon as it hears of the close.
    pub fn leave(&mut self) {
        let Some(login) = self.login.take() else { return };
        let mut state = self.registry.lock();
        state.vhost_connections.subtract(&login.vhost, 1);
        state.user_connections.subtract(&login.user, 1);
        state.user_channels.subtract(&login.user, std::mem::take(&mut self.channels));
        if let Some(Holders { connections, .. }) = state.holders.get_mut(&login) {
            connections.remove(&self.client);
            if connections.is_empty() {
                state.holders.remove(&login);
            }
        }
    }
}

/// How many channels take as much memory as these properties take beyond `free_bytes`.
fn channels_for(properties: &Table, free_bytes: usize) -> usize {
    let TableSize { fields, text_bytes } = TableSize::of(properties);
    let bytes = fields * limits::PROPERTY_FIELD_BYTES + text_bytes;
    bytes.saturating_sub(free_bytes) / limits::CHANNEL_BYTES
}

fn no_room(limit: usize) -> Error {
    Error::new(ReplyCode::NotAllowed, format!("node limit of channels and consumers ({limit}) is reached"))
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.leave();
    }
}
