//! Who is calling, and what their tags allow.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, header};
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use subtle::ConstantTimeEq;
use warren_core::access::User;
use warren_core::metadata::Metadata;

use super::session::Session;
use super::{Answer, ApiError};
use crate::broker::Broker;
use crate::logins::Attempt;
use crate::system;

#[derive(Clone, Copy)]
pub enum Role {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

pub enum Caller {
    /// A holder of the management token: an administrator with every permission.
    Token,
    User(Arc<User>),
}

/// What an `Authorization` header claims.
enum Credentials {
    Token(Vec<u8>),
    Session(Session),
    Password { user: Vec<u8>, password: Vec<u8> },
}

fn failed() -> ApiError {
    ApiError::unauthorised("Login failed")
}

impl Credentials {
    fn read(headers: &HeaderMap, metadata: &Metadata) -> Result<Self, ApiError> {
        let header = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let (scheme, credentials) = header.and_then(|text| text.split_once(' ')).ok_or_else(failed)?;
        let credentials = credentials.trim();
        let session = match scheme.to_ascii_lowercase().as_str() {
            "bearer" => match Session::parse(credentials) {
                None => return Ok(Self::Token(credentials.into())),
                session => session,
            },
            "basic" => None,
            _ => return Err(failed()),
        };
        if !metadata.is_initialised() {
            return Err(ApiError::not_ready());
        }
        if let Some(session) = session {
            return Ok(Self::Session(session));
        }
        let decoded = STANDARD.decode(credentials).map_err(|_| failed())?;
        let colon = decoded.iter().position(|&byte| byte == b':').ok_or_else(failed)?;
        Ok(Self::Password { user: decoded[..colon].to_vec(), password: decoded[colon + 1..].to_vec() })
    }

    fn verify(&self, peer: SocketAddr, token: Option<&str>, metadata: &Metadata) -> Option<Caller> {
        let from_loopback = peer.ip().to_canonical().is_loopback();
        match self {
            Self::Token(given) => bool::from(token?.as_bytes().ct_eq(given)).then_some(Caller::Token),
            Self::Session(session) => (metadata.user(&session.user))
                .filter(|user| session.is_valid_for(user, token, system::now()))
                .filter(|user| from_loopback || !metadata.is_loopback_only(&user.name))
                .cloned()
                .map(Caller::User),
            Self::Password { user, password } => {
                let name = str::from_utf8(user).ok()?;
                metadata.authenticate(name, password, from_loopback, system::now()).cloned().map(Caller::User)
            }
        }
    }
}

/// Passes a caller that may use the API. Where passwords are being guessed, either verdict is late.
pub async fn log_in(broker: &Broker, headers: &HeaderMap, peer: SocketAddr) -> Result<(), ApiError> {
    let credentials = Credentials::read(headers, &broker.metadata())?;
    let caller = credentials.verify(peer, broker.config().management_token(), &broker.metadata());
    let (user, password) = match &credentials {
        Credentials::Token(token) => (&[][..], &token[..]),
        Credentials::Session(session) => (session.user.as_bytes(), &session.signature[..]),
        Credentials::Password { user, password } => (&user[..], &password[..]),
    };
    if caller.is_none() {
        // An unknown name is left out: it may be a password in the wrong field.
        let user = str::from_utf8(user).ok().filter(|name| broker.metadata().user(name).is_some());
        tracing::warn!(%peer, ?user, "login refused");
    }
    let attempt = Attempt { from: peer.ip(), user, password, is_right: caller.is_some() };
    let delay = broker.registry().logins().delay(&attempt, Instant::now());
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    caller.ok_or_else(failed)?.require(Role::Management)
}

/// `POST /api/warren/session`, for a request that has passed [`log_in`].
pub fn open_session(broker: &Broker, request: &Request) -> Answer {
    if request.method() != Method::POST {
        return Err(ApiError::only("POST"));
    }
    let metadata = broker.metadata();
    // A token that could buy the next one would never expire.
    let Credentials::Password { user, password } = Credentials::read(request.headers(), &metadata)? else {
        return Err(ApiError::unauthorised("A session takes a user's password"));
    };
    let user = str::from_utf8(&user).ok().and_then(|name| metadata.user(name)).ok_or_else(failed)?;
    let session = Session::open(user, &password, broker.config().management_token(), system::now())
        .ok_or_else(failed)?;
    let answer = json!({"token": session.token(), "expires_at": session.expires_at});
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(answer)).into_response())
}

impl Caller {
    /// Only for a request that has passed [`log_in`].
    pub fn identify(
        headers: &HeaderMap,
        peer: SocketAddr,
        token: Option<&str>,
        metadata: &Metadata,
    ) -> Result<Self, ApiError> {
        let caller =
            Credentials::read(headers, metadata)?.verify(peer, token, metadata).ok_or_else(failed)?;
        caller.require(Role::Management)?;
        Ok(caller)
    }

    /// `None` for the token, which permissions do not bind.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Token => None,
            Self::User(user) => Some(&user.name),
        }
    }

    pub fn is(&self, role: Role) -> bool {
        let Self::User(user) = self else { return true };
        let tags: &[&str] = match role {
            Role::Management => &["management", "policymaker", "monitoring"],
            Role::Policymaker => &["policymaker"],
            Role::Monitoring => &["monitoring"],
            Role::Administrator => &[],
        };
        user.has_tag("administrator") || tags.iter().any(|tag| user.has_tag(tag))
    }

    pub fn require(&self, role: Role) -> Result<(), ApiError> {
        if self.is(role) {
            return Ok(());
        }
        Err(ApiError::unauthorised(match role {
            Role::Management => "Not management user",
            Role::Policymaker => "Not policymaker user",
            Role::Monitoring => "Not monitor user",
            Role::Administrator => "Not administrator user",
        }))
    }
}
