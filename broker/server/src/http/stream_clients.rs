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

pub async fn serve(call: &Call, path: &[&str]) -> Answer {
    let within =
        |vhost: &str| Selection { protocol: STREAM, vhost: Some(vhost.into()), ..Selection::default() };
    let visible = |vhost| connections::visible(call, STREAM, vhost);
    match *path {
        ["connections"] => connections::list(call, STREAM, None).await,
        ["connections", vhost] => connections::list(call, STREAM, Some(vhost)).await,
        ["connections", vhost, name] => connections::one(call, within(vhost), name).await,
        ["connections", vhost, name, part @ ("publishers" | "consumers")] => {
            call.expect(Verb::Get)?;
            let found = [connections::named(call, within(vhost), name).await?];
            if part == "publishers" {
                publishers(call, &found, None).await
            } else {
                consumers(call, &found).await
            }
        }
        ["publishers"] => publishers(call, &visible(None).await?, None).await,
        ["publishers", vhost] => publishers(call, &visible(Some(vhost)).await?, None).await,
        ["publishers", vhost, stream] => {
            let found = visible(Some(vhost)).await?;
            call.metadata.queue(vhost, stream).ok_or_else(ApiError::not_found)?;
            publishers(call, &found, Some(stream)).await
        }
        ["consumers"] => consumers(call, &visible(None).await?).await,
        ["consumers", vhost] => consumers(call, &visible(Some(vhost)).await?).await,
        [vhost, stream, "tracking"] => tracking(call, vhost, stream).await,
        _ => Err(ApiError::no_route()),
    }
}

/// Consumers' stored offsets, and publishers' last ids.
async fn tracking(call: &Call, vhost: &str, name: &str) -> Answer {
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

async fn publishers(call: &Call, connections: &[Found], only: Option<&str>) -> Answer {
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

async fn consumers(call: &Call, connections: &[Found]) -> Answer {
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
