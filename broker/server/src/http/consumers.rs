//! `/api/consumers`, for every protocol.

use serde_json::{Value, json};
use warren_core::metadata::QueueRecord;
use warren_core::queue::QueueKind;

use super::call::Call;
use super::connections::{Found, activity_fields, details, queue_details, visible};
use super::json::{List, extend, from_table};
use super::queue_view::Reports;
use super::{Answer, ApiError};
use crate::directory::ConsumerDetails;

pub async fn list(call: &Call, vhost: Option<&str>) -> Answer {
    let connections = visible(call, None, vhost).await?;
    let (reports, mut list) = (turns(call, &connections).await, List::default());
    for found in &connections {
        for consumer in of_connection(call, found, &reports, None) {
            list.push(consumer).await;
        }
    }
    list.reply()
}

pub async fn of_queue(call: &Call, queue: &QueueRecord, reports: &Reports) -> Result<Value, ApiError> {
    if reports.get(&queue.id).is_none_or(|report| report.stats.consumers == 0) {
        return Ok(json!([]));
    }
    let connections = visible(call, None, Some(&queue.vhost)).await?;
    Ok(connections.iter().flat_map(|found| of_connection(call, found, reports, Some(queue))).collect())
}

/// Only its queue knows whether a consumer is the single active one.
pub async fn turns(call: &Call, connections: &[Found]) -> Reports {
    let consumers = connections.iter().flat_map(|found| &found.1.activity.consumers);
    let takes_turns = consumers
        .filter_map(|it| call.metadata.queue_by_id(it.queue))
        .any(|it| it.settings().single_active_consumer);
    if takes_turns { call.broker.queue_reports(None).await } else { Reports::new() }
}

pub fn of_connection(
    call: &Call,
    found: &Found,
    reports: &Reports,
    only: Option<&QueueRecord>,
) -> impl Iterator<Item = Value> + Send {
    found.1.activity.consumers.iter().filter_map(move |consumer| {
        let queue = call.metadata.queue_by_id(consumer.queue);
        let queue = queue.filter(|it| !it.is_for_replies() && only.is_none_or(|only| only.id == it.id))?;
        Some(show(call, found, queue, &consumer.details, reports))
    })
}

fn show(
    call: &Call,
    found: &Found,
    queue: &QueueRecord,
    consumer: &ConsumerDetails,
    reports: &Reports,
) -> Value {
    let (connection, mut channel) = (found.1.profile.ends.name(), details(call, found));
    let mut shown = match consumer {
        ConsumerDetails::Amqp { channel: number, tag, prefetch, acknowledges, id, options } => {
            extend(&mut channel, json!({"name": format!("{connection} ({number})"), "number": number}));
            let is_active =
                || reports.get(&queue.id).is_some_and(|it| it.active_consumer == Some((found.0, *id)));
            let arguments = [
                ("x-priority", Some(options.priority).filter(|&priority| priority != 0).map(Value::from)),
                ("x-consumer-timeout", options.timeout.map(Value::from)),
            ];
            let timeout = options
                .timeout
                .or(queue.settings().consumer_timeout)
                .filter(|_| queue.kind == QueueKind::Quorum);
            let mut shown = json!({
                "consumer_tag": tag,
                "prefetch_count": prefetch,
                "ack_required": acknowledges,
                "exclusive": options.exclusive,
                "consumer_timeout": timeout.unwrap_or(0),
                "arguments": Value::from_iter(arguments.into_iter().filter_map(|(name, value)| Some((name, value?)))),
            });
            extend(&mut shown, activity_fields(queue.settings().single_active_consumer.then(is_active)));
            shown
        }
        ConsumerDetails::Stream { subscription, properties } => {
            extend(&mut channel, json!({"number": 0}));
            let mut shown = json!({
                "consumer_tag": format!("stream.subid-{}", subscription.id),
                "prefetch_count": 0,
                "ack_required": false,
                "exclusive": false,
                "consumer_timeout": 0,
                "arguments": from_table(properties),
            });
            extend(&mut shown, activity_fields(subscription.is_active));
            shown
        }
    };
    channel["connection_name"] = json!(connection);
    extend(&mut shown, json!({"queue": queue_details(queue), "channel_details": channel}));
    shown
}
