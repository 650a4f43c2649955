//! One authenticated request, and the steps that its handlers share.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use warren_api::{MAX_OWNER_BYTES, OWNER_HEADER};
use warren_core::access::Access;
use warren_core::metadata::{Command, Metadata, Object, Outcome, Resource, Vhost};

use super::auth::{Caller, Role};
use super::body::Body;
use super::load::{Load, MAX_BODY_BYTES};
use super::query::{Flags, read_flags};
use super::{Answer, ApiError};
use crate::audit::{Actor, Deed};
use crate::broker::Broker;

pub const OBJECT_METHODS: &str = "GET, PUT, DELETE";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    Put,
    Post,
    Delete,
    Other,
}

pub struct Call {
    pub broker: Broker,
    /// As it was when the request had arrived.
    pub metadata: Arc<Metadata>,
    pub caller: Caller,
    pub actor: Actor,
    pub verb: Verb,
    pub flags: Flags,
    pub owner: Option<String>,
    /// Why a connection is to close.
    pub reason: Option<String>,
    body: Bytes,
}

impl Call {
    pub async fn new(
        broker: Broker,
        load: &Load,
        peer: SocketAddr,
        request: Request,
        path: &[&str],
    ) -> Result<Self, ApiError> {
        let (head, body) = request.into_parts();
        let limit = super::restore::body_limit(&broker, &head.headers, peer, path);
        let body = load.read_body(body, limit.unwrap_or(MAX_BODY_BYTES)).await?;
        // Again, as rights may go while a body trickles in.
        let metadata = broker.metadata();
        let caller = Caller::identify(&head.headers, peer, broker.config().management_token(), &metadata)?;
        let verb = match head.method {
            Method::GET | Method::HEAD => Verb::Get,
            Method::PUT => Verb::Put,
            Method::POST => Verb::Post,
            Method::DELETE => Verb::Delete,
            _ => Verb::Other,
        };
        // A browser adds the login that it remembers to a form that another site submits.
        let site = head.headers.get("sec-fetch-site");
        if verb != Verb::Get && site.is_some_and(|site| site == "cross-site" || site == "same-site") {
            return Err(ApiError::bad_request("a page of another site may not make changes"));
        }
        let (flags, owner) = (read_flags(&head.uri, verb, path)?, read_owner(&head.headers)?);
        // Whoever can name an owner can take an object from the operator, or pass for one of its namespaces.
        if owner.is_some() && !caller.is(Role::Administrator) {
            return Err(ApiError::unauthorised("Not administrator user, which X-Warren-Owner needs"));
        }
        // An owner acts on what it reads, and an old list or owner would make it leave its object behind.
        if verb == Verb::Get && owner.is_some() && !broker.status().in_contact {
            return Err(ApiError::no_majority());
        }
        let reason = head.headers.get("x-reason").map(|it| String::from_utf8_lossy(it.as_bytes()).into());
        let actor = Actor { user: caller.name().map(Into::into), address: peer.ip(), protocol: "http" };
        Ok(Self { broker, metadata, caller, actor, verb, flags, owner, reason, body })
    }

    pub fn expect(&self, verb: Verb) -> Result<(), ApiError> {
        match verb {
            _ if self.verb == verb => Ok(()),
            Verb::Put => Err(ApiError::only("PUT")),
            Verb::Post => Err(ApiError::only("POST")),
            Verb::Delete => Err(ApiError::only("DELETE")),
            _ => Err(ApiError::only("GET")),
        }
    }

    pub fn body(&self) -> Result<Body, ApiError> {
        Body::parse(&self.body)
    }

    pub fn raw_body(&self) -> &[u8] {
        &self.body
    }

    pub fn shared_body(&self) -> Bytes {
        self.body.clone()
    }

    pub fn typed_body<T: serde::de::DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_json::from_slice(&self.body)
            .map_err(|error| ApiError::bad_request(format!("invalid body: {error}")))
    }

    pub fn vhost(&self, name: &str) -> Result<&Vhost, ApiError> {
        self.vhost_as(Role::Administrator, name)
    }

    /// The named vhost, or every one that the caller may look into.
    pub fn vhosts(&self, only: Option<&str>) -> Result<Vec<&Vhost>, ApiError> {
        self.vhosts_as(Role::Administrator, only)
    }

    /// As [`Call::vhosts`], with `overseer` the role that needs no permission in them.
    pub fn vhosts_as(&self, overseer: Role, only: Option<&str>) -> Result<Vec<&Vhost>, ApiError> {
        match only {
            Some(name) => Ok(vec![self.vhost_as(overseer, name)?]),
            None => Ok(self.metadata.vhosts().filter(|vhost| self.sees(overseer, vhost)).collect()),
        }
    }

    fn vhost_as(&self, overseer: Role, name: &str) -> Result<&Vhost, ApiError> {
        match self.metadata.vhost(name) {
            Some(vhost) if self.sees(overseer, vhost) => Ok(vhost),
            Some(_) => Err(ApiError::unauthorised("User not authorised to access virtual host")),
            None if matches!(self.verb, Verb::Put | Verb::Post) => {
                Err(ApiError::new(StatusCode::NOT_FOUND, "not_found", "vhost_not_found"))
            }
            None => Err(ApiError::not_found()),
        }
    }

    fn sees(&self, overseer: Role, vhost: &Vhost) -> bool {
        let permitted = |user| self.metadata.permission(&vhost.name, user).is_some();
        self.caller.is(overseer) || self.caller.name().is_some_and(permitted)
    }

    pub fn check_access(&self, access: Access, resource: Resource<'_>) -> Result<(), ApiError> {
        Ok(self.caller.name().map_or(Ok(()), |user| self.metadata.check_access(user, access, resource))?)
    }

    pub fn authorize(&self, command: &Command) -> Result<(), ApiError> {
        Ok(self.caller.name().map_or(Ok(()), |user| self.metadata.authorize(user, command))?)
    }

    /// For a request that has waited: the caller's rights may have gone meanwhile.
    pub fn require_still(&self, role: Role) -> Result<(), ApiError> {
        let Caller::User(earlier) = &self.caller else { return Ok(()) };
        let user = self.broker.metadata().user(&earlier.name).filter(|user| user.continues(earlier)).cloned();
        Caller::User(user.ok_or_else(|| ApiError::unauthorised("Login failed"))?).require(role)
    }

    pub fn check_alarms(&self) -> Result<(), ApiError> {
        let alarms = self.broker.status().contacts.alarms();
        match [(alarms.memory, "memory"), (alarms.disk, "disk")].into_iter().find(|&(is_on, _)| is_on) {
            Some((_, what)) => Err(ApiError::unavailable(format!("a {what} alarm blocks publishers"))),
            None => Ok(()),
        }
    }

    pub fn check_owner(&self, object: &Object) -> Result<(), ApiError> {
        Ok(self.owner.as_ref().map_or(Ok(()), |owner| self.metadata.check_owner(owner, object))?)
    }

    /// Makes a change, on behalf of the request's owner if it names one.
    pub async fn change(&self, command: Command) -> Result<Outcome, ApiError> {
        let owned = match self.owner.clone() {
            Some(owner) => Command::Owned { owner, command: Box::new(command) },
            None => command,
        };
        self.submit(owned).await
    }

    pub async fn submit(&self, command: Command) -> Result<Outcome, ApiError> {
        self.broker.check_cost(&command)?;
        // What a node knows while it is cut off may be old, so only the log can answer then.
        if self.broker.status().in_contact
            && let Some(answer) = self.broker.metadata().preview(&command)
        {
            return Ok(answer?);
        }
        Ok(self.broker.change_as(&self.actor, command).await?)
    }

    pub fn audit(&self, deed: Deed) {
        self.broker.audit().record(&self.actor, deed);
    }

    /// Whether to gather figures that are beside the point of the request. An owner reads often, and ignores them.
    pub fn wants_stats(&self) -> bool {
        self.owner.is_none() && !self.flags.disable_stats
    }

    pub async fn put(&self, command: Command) -> Answer {
        self.change(command).await.map(written)
    }

    /// Runs a deletion, or with `release=true` only clears the owner of its object.
    pub async fn delete(&self, command: Command) -> Answer {
        if self.flags.release {
            return self.release(Metadata::object_of(&command)?).await;
        }
        if self.change(command).await?.is_change() { no_content() } else { Err(ApiError::not_found()) }
    }

    pub async fn release(&self, object: Object) -> Answer {
        let missing = || ApiError::bad_request("release=true needs the X-Warren-Owner header");
        self.submit(Command::Release { owner: self.owner.clone().ok_or_else(missing)?, object }).await?;
        no_content()
    }
}

pub fn no_content() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub fn written(outcome: Outcome) -> axum::response::Response {
    if outcome.is_creation() { StatusCode::CREATED } else { StatusCode::NO_CONTENT }.into_response()
}

fn read_owner(headers: &HeaderMap) -> Result<Option<String>, ApiError> {
    let Some(value) = headers.get(OWNER_HEADER) else { return Ok(None) };
    match str::from_utf8(value.as_bytes()) {
        Ok(owner) if (1..=MAX_OWNER_BYTES).contains(&owner.len()) => Ok(Some(owner.to_owned())),
        _ => Err(ApiError::bad_request(format!(
            "X-Warren-Owner must be 1 to {MAX_OWNER_BYTES} bytes of UTF-8"
        ))),
    }
}
