//! `/api/stream/connections`, `/api/stream/publishers`, `/api/stream/consumers` and a stream's `tracking`

use std::collections::BTreeMap;

use serde_json::json;
use warren_core::backup::Piece;
use warren_core::queue::QueueKind;

use super::call::{Call, Verb};
use super::connections::{self, Found, activity_fields, details, queue_details};
use super::json::{List, extend, from_table, reply};
use super::queue_view::reports_of;
use super::queues::{check_in_reach, find};
use super::{Answer, ApiError};
use crate::directory::{ConsumerDetails, Protocol, Selection};

const STREAM: Option<Protocol> = Some(Protocol::Stream);

pub fn within(vhost: &str) -> Selection {
    Selection { protocol: STREAM, vhost: Some(vhost.into()), ..Selection::default() }
}

pub async fn publishers(call: &Call, vhost: Option<&str>, stream: Option<&str>) -> Answer {
    let found = connections::visible(call, STREAM, vhost).await?;
    if let Some((vhost, stream)) = vhost.zip(stream) {
        call.metadata.queue(vhost, stream).ok_or_else(ApiError::not_found)?;
    }
    list_publishers(call, &found, stream).await
}

pub async fn publishers_on(call: &Call, vhost: &str, connection: &str) -> Answer {
    call.expect(Verb::Get)?;
    list_publishers(call, &[connections::named(call, within(vhost), connection).await?], None).await
}

pub async fn consumers(call: &Call, vhost: Option<&str>) -> Answer {
    list_consumers(call, &connections::visible(call, STREAM, vhost).await?).await
}

pub async fn consumers_on(call: &Call, vhost: &str, connection: &str) -> Answer {
    call.expect(Verb::Get)?;
    list_consumers(call, &[connections::named(call, within(vhost), connection).await?]).await
}

/// Consumers' stored offsets, and publishers' last ids.
pub async fn tracking(call: &Call, vhost: &str, name: &str) -> Answer {
    call.expect(Verb::Get)?;
    let stream = Some(find(call, vhost, name)?)
        .filter(|it| it.kind == QueueKind::Stream)
        .ok_or_else(ApiError::not_found)?;
    check_in_reach(call, stream)?;
    let marked = call.broker.mark(stream.id).await.map_err(|_| ApiError::no_leader(stream.resource()))?;
    let (mut offsets, mut writers) = (BTreeMap::new(), BTreeMap::new());
    for piece in marked.mark.names {
        match piece {
            Piece::Offset { name, offset } => _ = offsets.insert(name, offset),
            Piece::Sequence { name, id } => _ = writers.insert(name, id),
            _ => {}
        }
    }
    reply(match call.flags.kind.as_deref() {
        None | Some("all") => json!({"offsets": offsets, "writers": writers}),
        Some("offset") => json!({"offsets": offsets}),
        Some("writer") => json!({"writers": writers}),
        Some(_) => return Err(ApiError::bad_request("'type' must be all, offset or writer")),
    })
}

async fn list_publishers(call: &Call, connections: &[Found], only: Option<&str>) -> Answer {
    let mut list = List::default();
    for found in connections {
        for publisher in &found.1.activity.publishers {
            let stream = call.metadata.queue_by_id(publisher.stream);
            let Some(stream) = stream.filter(|it| only.is_none_or(|name| *it.name == *name)) else {
                continue;
            };
            let shown = json!({
                "queue": queue_details(stream),
                "connection_details": details(call, found),
                "publisher_id": publisher.id,
                "reference": publisher.name.as_deref().unwrap_or_default(),
                "published": publisher.published,
                "confirmed": publisher.confirmed,
                "errored": publisher.errored,
            });
            list.push(shown).await;
        }
    }
    list.reply()
}

async fn list_consumers(call: &Call, connections: &[Found]) -> Answer {
    let all = connections.iter().flat_map(|found| &found.1.activity.consumers);
    let streams: BTreeMap<_, _> =
        all.filter_map(|it| Some((it.queue, &**call.metadata.queue_by_id(it.queue)?))).collect();
    let reports = reports_of(&call.broker, &streams.values().copied().collect::<Vec<_>>()).await;
    let mut list = List::default();
    for found in connections {
        for consumer in &found.1.activity.consumers {
            let (Some(stream), ConsumerDetails::Stream { subscription, properties }) =
                (streams.get(&consumer.queue), &consumer.details)
            else {
                continue;
            };
            let end = reports.get(&stream.id).and_then(|report| report.stream).map(|it| it.bounds.next);
            let position = subscription.next_offset.filter(|_| subscription.is_active != Some(false));
            let mut shown = json!({
                "queue": queue_details(stream),
                "connection_details": details(call, found),
                "subscription_id": subscription.id,
                "credits": subscription.credit,
                "consumed": subscription.consumed,
                // The last message that it was sent, or before any, where it starts.
                "offset": subscription.next_offset.map_or(0, |next| next - subscription.consumed.min(1)),
                "offset_lag": end.zip(position).map_or(0, |(end, next)| end.saturating_sub(next)),
                "properties": from_table(properties),
            });
            extend(&mut shown, activity_fields(subscription.is_active));
            list.push(shown).await;
        }
    }
    list.reply()
}
