//! An HTTP client for the management API.

mod error;
mod path;
mod pool;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::error::Error;
pub use self::path::{Destination, Path};
pub use self::pool::Pool;
use crate::{OWNER_HEADER, management_token};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// Not `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub enum Credentials {
    Basic {
        username: String,
        password: String,
    },
    /// Only a token derived from it is sent.
    ClusterSecret(Arc<[u8]>),
}

impl Credentials {
    pub fn from_cluster_secret(secret: impl AsRef<[u8]>) -> Self {
        Self::ClusterSecret(secret.as_ref().into())
    }
}

/// What a `PUT` or `POST` did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Created,
    Existed,
}

/// What must hold for a deletion to go ahead. The broker checks it atomically.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeleteIf {
    pub empty: bool,
    pub unused: bool,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: Url,
    credentials: Credentials,
    owner: Option<String>,
    timeout: Duration,
}

impl Client {
    /// Makes every change on behalf of `owner`, so that objects of other owners are refused.
    pub fn owned_by(self, owner: impl Into<String>) -> Self {
        Self { owner: Some(owner.into()), ..self }
    }

    /// For changes to what cannot have an owner.
    pub fn without_owner(self) -> Self {
        Self { owner: None, ..self }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &Path) -> Result<T, Error> {
        let (_, body) = self.send(self.request(Method::GET, path, "")?).await?;
        self.parse(&body)
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(body).map_err(|error| Error::Unavailable {
            reason: format!("unexpected answer from {}: {error}", self.base()),
        })
    }

    /// Like [`get`](Self::get), with `None` for a missing object.
    pub async fn find<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>, Error> {
        match self.get(path).await {
            Err(Error::NotFound { .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn exists(&self, path: &Path) -> Result<bool, Error> {
        Ok(self.find::<serde::de::IgnoredAny>(path).await?.is_some())
    }

    pub async fn put(&self, path: &Path, body: &impl Serialize) -> Result<Written, Error> {
        self.write(self.request(Method::PUT, path, "")?.json(body)).await
    }

    pub async fn post(&self, path: &Path, body: &impl Serialize) -> Result<Written, Error> {
        self.write(self.request(Method::POST, path, "")?.json(body)).await
    }

    /// Posts JSON as it is. An answer with no body is `null`.
    pub async fn submit(&self, path: &Path, json: Vec<u8>) -> Result<serde_json::Value, Error> {
        let request = self.request(Method::POST, path, "")?.header(CONTENT_TYPE, "application/json");
        let (_, body) = self.send(request.body(json)).await?;
        self.parse(if body.is_empty() { b"null" } else { &body })
    }

    /// For the steps of a backup or a restore, whose bodies `warren_core::backup` encodes.
    pub async fn get_bytes(&self, path: &Path) -> Result<Vec<u8>, Error> {
        Ok(self.send(self.request(Method::GET, path, "")?).await?.1)
    }

    pub async fn post_bytes(&self, path: &Path, body: Vec<u8>) -> Result<Vec<u8>, Error> {
        let request = self.request(Method::POST, path, "")?.header(CONTENT_TYPE, "application/msgpack");
        Ok(self.send(request.body(body)).await?.1)
    }

    /// Closes the connections at `path`, and tells their clients why.
    pub async fn close(&self, path: &Path, reason: Option<&str>) -> Result<(), Error> {
        let mut request = self.request(Method::DELETE, path, "")?;
        if let Some(reason) = reason {
            request = request.header("x-reason", reason.replace(char::is_control, " "));
        }
        self.send(request).await.map(drop)
    }

    pub async fn delete(&self, path: &Path, only: DeleteIf) -> Result<(), Error> {
        let query = match (only.empty, only.unused) {
            (false, false) => "",
            (true, false) => "?if-empty=true",
            (false, true) => "?if-unused=true",
            (true, true) => "?if-empty=true&if-unused=true",
        };
        self.send(self.request(Method::DELETE, path, query)?).await.map(drop)
    }

    pub async fn delete_with(&self, path: &Path, body: &impl Serialize) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, path, "")?.json(body)).await.map(drop)
    }

    /// Gives up ownership and keeps the object.
    pub async fn release(&self, path: &Path) -> Result<(), Error> {
        if self.owner.is_none() {
            return Err(Error::invalid("only an owner can release an object".to_owned()));
        }
        self.send(self.request(Method::DELETE, path, "?release=true")?).await.map(drop)
    }

    fn base(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    fn request(&self, method: Method, path: &Path, query: &str) -> Result<RequestBuilder, Error> {
        let url = format!("{}{}{query}", self.base(), path.encode()?);
        let mut request = self.http.request(method, url).timeout(self.timeout);
        if let Some(owner) = &self.owner {
            request = request.header(OWNER_HEADER, owner);
        }
        Ok(match &self.credentials {
            Credentials::Basic { username, password } => request.basic_auth(username, Some(password)),
            Credentials::ClusterSecret(secret) => request.bearer_auth(management_token(secret)),
        })
    }

    async fn write(&self, request: RequestBuilder) -> Result<Written, Error> {
        let (status, _) = self.send(request).await?;
        Ok(if status == StatusCode::CREATED { Written::Created } else { Written::Existed })
    }

    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Vec<u8>), Error> {
        let transport = |error| Error::from_transport(self.base(), &error);
        let mut response = request.send().await.map_err(transport)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(transport)? {
            if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
                let reason = format!("the answer from {} exceeds {MAX_RESPONSE_BYTES} bytes", self.base());
                return Err(Error::Unavailable { reason });
            }
            body.extend_from_slice(&chunk);
        }
        let status = response.status();
        if status.is_success() { Ok((status, body)) } else { Err(Error::from_response(status, &body)) }
    }
}
