//! Logging in, and entering a vhost.

use warren_core::metadata::{Limit, Metadata, Name};
use warren_protocol::amqp091::ReplyCode;

use super::error::{Error, Result};
use super::registry::Login;
use super::session::Session;
use crate::logins::Attempt;

/// SASL EXTERNAL, for a client whose verified certificate has this name.
pub fn certificate_login(metadata: &Metadata, name: &str, on_loopback: bool) -> Option<Name> {
    let user = metadata.user(name).filter(|_| on_loopback || !metadata.is_loopback_only(name));
    if user.is_none() {
        tracing::warn!(?name, "login refused: the certificate names no user who may connect from there");
    }
    user.map(|user| user.name.clone())
}

fn password_login(
    metadata: &Metadata,
    credentials: Option<(&[u8], &[u8])>,
    on_loopback: bool,
) -> Option<Name> {
    let known =
        credentials.and_then(|(name, password)| Some((metadata.user(str::from_utf8(name).ok()?)?, password)));
    let Some((user, password)) = known.map(|(user, password)| (&user.name, password)) else {
        // The name is left out: it may be a password in the wrong field.
        tracing::warn!("login refused: unknown user");
        return None;
    };
    if metadata.authenticate(user, password, on_loopback, crate::system::now()).is_some() {
        return Some(user.clone());
    }
    match !on_loopback && metadata.is_loopback_only(user) {
        true => tracing::warn!(?user, "login refused: this user may connect from loopback only"),
        false => tracing::warn!(?user, "login refused: wrong password"),
    }
    None
}

impl Session {
    /// Sets [`Session::login_delay`] for a client that has been guessing.
    pub fn try_password(&mut self, credentials: Option<(&[u8], &[u8])>) -> Option<Name> {
        let found = password_login(&self.metadata, credentials, self.peer.on_loopback);
        if let Some((from, (user, password))) = self.peer.address.zip(credentials) {
            let attempt = Attempt { from, user, password, is_right: found.is_some() };
            let delay = self.registration.logins().delay(&attempt, self.now);
            self.login_delay = Some(delay).filter(|delay| !delay.is_zero());
        }
        found
    }

    pub fn enter_vhost(&mut self, name: &[u8]) -> Result {
        let Some(vhost) = str::from_utf8(name).ok().and_then(|name| self.metadata.vhost(name)) else {
            let name = String::from_utf8_lossy(name);
            return Err(Error::new(ReplyCode::NotAllowed, format!("vhost {name} not found")));
        };
        if self.metadata.permission(&vhost.name, &self.login.user).is_none() {
            let detail = format!("access to vhost '{}' refused for user '{}'", vhost.name, self.login.user);
            return Err(Error::new(ReplyCode::NotAllowed, detail));
        }
        self.login.vhost = vhost.name.clone();
        self.registration.admit(&self.login, &self.metadata)?;
        tracing::debug!(user = ?self.login.user, vhost = ?self.login.vhost, "connection opened");
        Ok(())
    }

    /// Whom to count on the other nodes before [`Self::enter_vhost`], if anyone.
    pub fn census_for_vhost(&mut self, name: &[u8]) -> Option<Login> {
        let (user, vhost) =
            (self.metadata.user(&self.login.user)?, self.metadata.vhost(str::from_utf8(name).ok()?)?);
        vhost.limits.get(Limit::MaxConnections).or(user.limits.get(Limit::MaxConnections))?;
        let login = Login { user: user.name.clone(), vhost: vhost.name.clone() };
        (!self.registration.take_fresh_census()).then_some(login)
    }

    /// The same, before a channel or a session opens.
    pub fn census_for_channel(&mut self) -> Option<Login> {
        self.metadata.user(&self.login.user)?.limits.get(Limit::MaxChannels)?;
        (!self.registration.take_fresh_census()).then(|| self.login.clone())
    }

    pub fn check_user_id(&self, claimed: &[u8]) -> Result {
        let user = &self.login.user;
        if claimed == user.as_bytes()
            || self.metadata.acting_user(user).is_some_and(|user| user.has_tag("impersonator"))
        {
            return Ok(());
        }
        let claimed = String::from_utf8_lossy(claimed);
        Err(Error::precondition(format!(
            "user_id property set to '{claimed}' but authenticated user was '{user}'"
        )))
    }
}
