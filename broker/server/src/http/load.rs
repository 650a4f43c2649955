//! What all requests together may cost the node.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::http::StatusCode;
use axum::response::Response;
use futures::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Answer, ApiError};
use crate::budget::{Budget, Share};
use crate::capacity::Capacity;
use crate::http_server::counted;

pub const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);
/// A body up to this size is not counted, so that large ones cannot keep out the usual ones.
const SMALL_BODY_BYTES: usize = 16 * 1024;
/// A list is built whole, and may be as large as the topology. More wait their turn.
const LISTS_AT_ONCE: usize = 4;
/// A step holds its messages, and may spend a second on keeping its rate.
const REPLAYS_AT_ONCE: usize = 2;

pub struct Load {
    requests: Budget,
    bodies: Budget,
    lists: Semaphore,
    replays: Semaphore,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cost {
    Small,
    /// Grows with the topology, the users or the connections.
    List,
    /// A `POST` whose answer may be large.
    Report,
    Replay,
}

impl Load {
    pub fn new(capacity: &Capacity) -> Self {
        Self {
            requests: Budget::new(2 * capacity.http_connections),
            bodies: Budget::new(capacity.http_body_bytes),
            lists: Semaphore::new(LISTS_AT_ONCE),
            replays: Semaphore::new(REPLAYS_AT_ONCE),
        }
    }

    /// A request outlives a client that hangs up, so the limit on connections does not bound them.
    pub fn admit(&self) -> Result<Share, ApiError> {
        self.requests.take(1).ok_or_else(|| {
            ApiError::unavailable(format!(
                "the limit of {} requests at once is reached",
                self.requests.limit()
            ))
        })
    }

    pub async fn turn(&self, cost: Cost) -> Option<SemaphorePermit<'_>> {
        match cost {
            Cost::Small => None,
            Cost::List | Cost::Report => self.lists.acquire().await.ok(),
            Cost::Replay => self.replays.acquire().await.ok(),
        }
    }

    pub async fn read_body(&self, body: Body, limit: usize) -> Result<Bytes, ApiError> {
        let too_large = || {
            let reason = format!("the body has more than {limit} bytes");
            ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", reason)
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let read = async {
            let (mut chunks, mut bytes, mut share) =
                (body.into_data_stream(), Vec::new(), self.bodies.empty_share());
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| ApiError::bad_request("the body is cut short"))?;
                let size = bytes.len() + chunk.len();
                if size > limit {
                    return Err(too_large());
                }
                if size > SMALL_BODY_BYTES && !share.grow(size - share.amount()) {
                    return Err(self.no_room());
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok(counted(bytes, share))
        };
        tokio::time::timeout(BODY_TIME, read).await.unwrap_or_else(|_| {
            let reason = format!("the body did not arrive within {BODY_TIME:?}");
            Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", reason))
        })
    }

    /// Counts the answer to a `GET` until the client has read it. The last one in may pass the limit, so
    /// that no list is too long ever to be read.
    pub async fn count_answer(&self, answer: Response) -> Answer {
        if answer.body().size_hint().exact().is_none_or(|size| size <= SMALL_BODY_BYTES as u64) {
            return Ok(answer);
        }
        self.check_room()?;
        self.force_answer(answer).await
    }

    pub fn check_room(&self) -> Result<(), ApiError> {
        if self.bodies.left() == 0 { Err(self.no_room()) } else { Ok(()) }
    }

    pub async fn force_answer(&self, answer: Response) -> Answer {
        let (head, body) = answer.into_parts();
        let bytes =
            to_bytes(body, usize::MAX).await.map_err(|error| ApiError::unavailable(error.to_string()))?;
        let share = self.bodies.force(bytes.len());
        Ok(Response::from_parts(head, counted(bytes, share).into()))
    }

    fn no_room(&self) -> ApiError {
        ApiError::unavailable(format!(
            "the limit of {} bytes for unfinished requests and unread answers is reached",
            self.bodies.limit()
        ))
    }
}
