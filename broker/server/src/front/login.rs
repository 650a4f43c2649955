//! Logging in and entering a vhost, in every protocol but HTTP.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use warren_core::metadata::{Limit, Metadata, Name};
use warren_protocol::amqp091::{RawTable, ReplyCode, Table};

use super::context::Context;
use super::error::{Error, Result};
use super::registry::Login;
use crate::logins::{Attempt, Logins};
use crate::{COMPATIBLE_VERSION, system};

/// How the broker introduces itself.
pub fn server_properties(cluster_name: &str) -> Table {
    let version = env!("CARGO_PKG_VERSION");
    Table::new()
        .with("cluster_name", cluster_name)
        .with("copyright", "Licensed under the Apache License 2.0")
        .with("information", format!("Warren {version}, compatible with RabbitMQ {COMPATIBLE_VERSION}"))
        .with("platform", "Rust")
        .with("product", "RabbitMQ")
        .with("version", COMPATIBLE_VERSION)
        .with("warren_version", version)
}

/// The user and the password in a SASL response, if it is well formed.
pub fn credentials<'a>(mechanism: &[u8], response: &'a [u8]) -> Result<Option<(&'a [u8], &'a [u8])>> {
    match mechanism {
        b"PLAIN" => {
            // The first part names whom to act as, which RabbitMQ does not use either.
            let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
            Ok(parts.next().zip(parts.next()))
        }
        b"AMQPLAIN" => {
            let field = |key| RawTable(response).get(key)?.as_bytes();
            Ok(field("LOGIN").zip(field("PASSWORD")))
        }
        other => Err(Error::new(
            ReplyCode::CommandInvalid,
            format!("unknown authentication mechanism '{}'", other.escape_ascii()),
        )),
    }
}

/// SASL EXTERNAL, for a client whose verified certificate has this name.
pub fn certificate_login(metadata: &Metadata, name: &str, from: IpAddr) -> Option<Name> {
    let user = metadata.user(name).filter(|_| from.is_loopback() || !metadata.is_loopback_only(name));
    if user.is_none() {
        tracing::warn!(?name, "login refused: the certificate names no user who may connect from there");
    }
    user.map(|user| user.name.clone())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    BadCredentials,
    /// The password is right.
    LoopbackOnly,
}

/// The user, and how long a client that has been guessing must wait to hear whether it is right.
pub fn password_login(
    metadata: &Metadata,
    logins: &Logins,
    from: IpAddr,
    (user, password): (&[u8], &[u8]),
    now: Instant,
) -> (std::result::Result<Name, Denial>, Duration) {
    let outcome = check_password(metadata, user, password, from.is_loopback());
    let delay = logins.delay(&Attempt { from, user, password, is_right: outcome.is_ok() }, now);
    (outcome, delay)
}

fn check_password(
    metadata: &Metadata,
    name: &[u8],
    password: &[u8],
    on_loopback: bool,
) -> std::result::Result<Name, Denial> {
    let Some(user) = str::from_utf8(name).ok().and_then(|name| metadata.user(name)).map(|it| &it.name) else {
        // The name is left out: it may be a password in the wrong field.
        tracing::warn!("login refused: unknown user");
        return Err(Denial::BadCredentials);
    };
    if metadata.authenticate(user, password, true, system::now()).is_none() {
        tracing::warn!(?user, "login refused: wrong password");
        Err(Denial::BadCredentials)
    } else if !on_loopback && metadata.is_loopback_only(user) {
        tracing::warn!(?user, "login refused: this user may connect from loopback only");
        Err(Denial::LoopbackOnly)
    } else {
        Ok(user.clone())
    }
}

/// Whether other nodes must say what they hold before this login may open a connection.
pub fn has_connection_limit(metadata: &Metadata, Login { user, vhost }: &Login) -> bool {
    let limits = [metadata.vhost(vhost).map(|it| &it.limits), metadata.user(user).map(|it| &it.limits)];
    limits.iter().flatten().any(|limits| limits.get(Limit::MaxConnections).is_some())
}

impl Context {
    /// Sets [`Context::login_delay`] for a client that has been guessing.
    pub fn try_password(&mut self, credentials: Option<(&[u8], &[u8])>) -> Option<Name> {
        let Some(credentials) = credentials else {
            tracing::warn!("login refused: the credentials are malformed");
            return None;
        };
        let (outcome, delay) = password_login(
            &self.metadata,
            self.registration.logins(),
            self.peer.address,
            credentials,
            self.now,
        );
        self.login_delay = Some(delay).filter(|delay| !delay.is_zero());
        outcome.ok()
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
        let vhost = self.metadata.vhost(str::from_utf8(name).ok()?)?.name.clone();
        let login = Login { user: self.login.user.clone(), vhost };
        (has_connection_limit(&self.metadata, &login) && !self.registration.take_fresh_census())
            .then_some(login)
    }

    /// The same, before a channel or a session opens.
    pub fn census_for_channel(&mut self) -> Option<Login> {
        self.metadata.user(&self.login.user)?.limits.get(Limit::MaxChannels)?;
        (!self.registration.take_fresh_census()).then(|| self.login.clone())
    }
}
