//! Refusals, as RabbitMQ's status codes and `{"error", "reason"}` bodies.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use warren_api::ErrorBody;
use warren_core::metadata::{ErrorKind, MetadataError, Resource};
use warren_core::queue::Refusal;

use crate::broker::ChangeError;
use crate::front;

const NO_ROUTE: &str = "no_such_route";

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    body: ErrorBody,
    /// The methods that the path does take, for a 405.
    allow: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, error: &str, reason: impl Into<String>) -> Self {
        Self {
            status,
            body: ErrorBody { error: error.to_owned(), reason: reason.into(), owner: None },
            allow: None,
        }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub fn unauthorised(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, NO_ROUTE, "Warren does not serve this path")
    }

    pub fn only(methods: &'static str) -> Self {
        let reason = format!("this path takes only {methods}");
        Self {
            allow: Some(methods),
            ..Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", reason)
        }
    }

    pub fn conflict(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", reason)
    }

    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", reason)
    }

    pub fn interrupted() -> Self {
        Self::unavailable("the request was interrupted")
    }

    /// Says where it happened.
    pub fn about(mut self, context: &str) -> Self {
        self.body.reason = format!("{context}: {}", self.body.reason);
        self
    }

    pub fn reason(&self) -> &str {
        &self.body.reason
    }

    pub fn is_unavailable(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    /// For a fault in what the body refers to, where a 404 or a 401 would seem to be about the request.
    pub fn into_bad_request(self) -> Self {
        Self::bad_request(self.body.reason)
    }

    pub fn not_ready() -> Self {
        Self::unavailable("the node is not ready: it has no cluster, is catching up, or is stopping")
    }

    pub fn no_majority() -> Self {
        Self::unavailable("the node is not in contact with a majority of the cluster")
    }

    pub fn not_empty(queue: Resource<'_>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "not_empty", format!("{queue} not empty"))
    }

    pub fn no_leader(queue: Resource<'_>) -> Self {
        Self::unavailable(format!("{queue} has no leader in reach"))
    }

    pub fn refused(queue: Resource<'_>, refusal: Refusal) -> Self {
        match refusal {
            Refusal::Gone => Self::not_found(),
            Refusal::Unavailable => Self::no_leader(queue),
            Refusal::NotEmpty => Self::not_empty(queue),
            Refusal::InUse | Refusal::ExclusiveUse | Refusal::SingleActive => {
                Self::new(StatusCode::BAD_REQUEST, "in_use", format!("{queue} in use"))
            }
            Refusal::WrongKind | Refusal::OtherPartition | Refusal::Superseded | Refusal::TooMany => {
                Self::new(StatusCode::BAD_REQUEST, "bad_request", format!("{queue} does not support this"))
            }
        }
    }

    pub fn is_missing_object(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.body.error != NO_ROUTE
    }

    pub fn is_bad_request(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST
    }

    pub fn is_not_empty(&self) -> bool {
        self.body.error == "not_empty"
    }
}

impl From<MetadataError> for ApiError {
    fn from(MetadataError { kind, detail }: MetadataError) -> Self {
        match kind {
            ErrorKind::AccessRefused => Self::unauthorised(detail),
            ErrorKind::NotFound => Self::new(StatusCode::NOT_FOUND, "not_found", detail),
            ErrorKind::Invalid | ErrorKind::Locked | ErrorKind::Exists => Self::bad_request(detail),
            ErrorKind::InUse => Self::new(StatusCode::BAD_REQUEST, "in_use", detail),
            ErrorKind::NotEmpty => Self::new(StatusCode::BAD_REQUEST, "not_empty", detail),
            ErrorKind::Protected => Self::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", detail),
            ErrorKind::Owned(owner) => {
                let mut error = Self::conflict(detail);
                error.body.owner = Some(owner);
                error
            }
        }
    }
}

/// A message that a channel would refuse too.
impl From<front::Error> for ApiError {
    fn from(error: front::Error) -> Self {
        Self::bad_request(error.text)
    }
}

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(error) => error.into(),
            ChangeError::Unavailable => Self::unavailable(
                "no majority of the cluster confirmed the change in time; it may still take effect",
            ),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body)).into_response();
        let headers = response.headers_mut();
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Warren\""));
        }
        if let Some(methods) = self.allow {
            headers.insert(header::ALLOW, HeaderValue::from_static(methods));
        }
        response
    }
}
