//! How a change of rights reaches the connections that are open, of every protocol.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Notify;
use warren_core::access::{Permission, User};
use warren_core::ids::ClientId;
use warren_core::metadata::Metadata;
use warren_protocol::amqp091::ReplyCode;

use super::error::{Error, Result};
use super::registry::Login;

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
