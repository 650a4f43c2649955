//! Going through a queue's or a stream's messages without disturbing it.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use warren_core::backup::{PageRequest, Piece};
use warren_core::conversion::from_chunk;
use warren_core::message::Message;
use warren_core::metadata::QueueRecord;
use warren_core::queue::{History, Place};
use warren_protocol::amqp091::Properties;

use super::ApiError;
use super::body::Body;
use super::call::Call;
use crate::broker::browse::LookError;
use crate::broker::streams::UNCOMPRESSED_BATCH_BYTES;
use crate::system;

/// How long a get passes over messages that are not ready.
const SEARCH_TIME: Duration = Duration::from_secs(20);

pub fn read_start(body: &mut Body) -> Result<Option<u64>, ApiError> {
    body.text("from")?.map(|from| from.parse().map_err(|_| wrong_start())).transpose()
}

fn wrong_start() -> ApiError {
    ApiError::bad_request("'from' must be the 'next' of an earlier answer, or a stream's offset")
}

pub struct Seen {
    /// Or its offset in a stream.
    pub id: u64,
    pub place: Place,
    pub message: Message,
    pub history: History,
    pub has_expired: bool,
}

/// Visits the live messages, by priority and then by age.
pub async fn scan(
    call: &Call,
    queue: &QueueRecord,
    from: Option<u64>,
    mut visit: impl FnMut(Seen) -> ControlFlow<()>,
) -> Result<(), ApiError> {
    let failed = |error| match error {
        LookError::Unavailable => ApiError::no_leader(queue.resource()),
        LookError::Unreadable(cause) => ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "unreadable", cause),
    };
    let (marked, deadline) =
        (call.broker.mark(queue.id).await.map_err(failed)?, Instant::now() + SEARCH_TIME);
    let spans = marked.mark.spans_from(from);
    if from.is_some() && spans.is_empty() {
        return Err(wrong_start());
    }
    for mut span in spans {
        while !span.is_empty() {
            if Instant::now() > deadline {
                return Err(ApiError::unavailable(
                    "too many messages are ahead of the ready ones: browse instead",
                ));
            }
            let request = PageRequest {
                queue: queue.id,
                fence: marked.fence,
                span: span.clone(),
                only_dead_letters: false,
            };
            let page = call.broker.page(request).await.map_err(failed)?;
            if visit_page(&page.pieces, &page.places, queue, span.start, &mut visit)?.is_break() {
                return Ok(());
            }
            span.start = page.next;
        }
    }
    Ok(())
}

fn visit_page(
    pieces: &[Piece],
    places: &[(u64, Place)],
    queue: &QueueRecord,
    start: u64,
    visit: &mut impl FnMut(Seen) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, ApiError> {
    for (position, piece) in pieces.iter().enumerate() {
        let flow = match piece {
            Piece::Message { message, expires_at, handling } => {
                let old = || ApiError::unavailable("the queue is on a node of a version that cannot show it");
                let &(id, place) = places.get(position).ok_or_else(old)?;
                let earlier =
                    handling.acquired.unwrap_or(0).saturating_sub(u32::from(place == Place::Unacknowledged));
                let history = History {
                    redelivered: handling.delivered && (place != Place::Unacknowledged || earlier > 0),
                    returns: earlier,
                    failures: handling.failures,
                };
                let has_expired = expires_at.is_some_and(|end| end <= system::now());
                visit(Seen { id, place, message: message.clone(), history, has_expired })
            }
            Piece::Chunk(record) => from_chunk(record.chunk(), start, &queue.name, UNCOMPRESSED_BATCH_BYTES)
                .try_for_each(|message| {
                    let id = offset_of(&message).unwrap_or(start);
                    visit(Seen {
                        id,
                        place: Place::Ready,
                        message,
                        history: History::default(),
                        has_expired: false,
                    })
                }),
            Piece::Offset { .. } | Piece::Sequence { .. } => ControlFlow::Continue(()),
        };
        if flow.is_break() {
            return Ok(flow);
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn offset_of(message: &Message) -> Option<u64> {
    let headers = Properties::decode(message.parts().properties).ok()?.headers?;
    headers.get("x-stream-offset")?.to_value().ok()?.as_i64()?.try_into().ok()
}
