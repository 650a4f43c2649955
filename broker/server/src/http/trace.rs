//! `/api/warren/exchanges/V/E/trace`: where a message would go, and why not elsewhere. Nothing is published.

use serde_json::{Value, json};
use warren_core::metadata::{Binding, BindingId, Metadata};
use warren_core::routing::Hop;
use warren_protocol::amqp091::Properties;

use super::call::{Call, Verb};
use super::exchanges::real_name;
use super::json::{extend, reply};
use super::{Answer, ApiError, bindings, properties};
use crate::front::publish::Copies;

/// Of exchanges, of bindings that match, and of those that do not.
const MAX_SHOWN: usize = 1000;

pub async fn serve(call: &Call, vhost: &str, exchange: &str) -> Answer {
    call.expect(Verb::Post)?;
    let (vhost, exchange) = (call.vhost(vhost)?.name.clone(), real_name(exchange).to_owned());
    let mut body = call.body()?;
    let key = properties::short_text(&mut body, "routing_key")?.unwrap_or_default();
    let encoded = properties::read(&mut body)?;
    body.finish()?;
    let metadata = call.metadata.clone();
    let traced = tokio::task::spawn_blocking(move || trace(&metadata, &vhost, &exchange, &key, &encoded));
    traced.await.unwrap_or_else(|_| Err(ApiError::interrupted()))
}

fn trace(metadata: &Metadata, vhost: &str, exchange: &str, key: &[u8], properties: &[u8]) -> Answer {
    let vhost = metadata.vhost(vhost).ok_or_else(ApiError::not_found)?;
    let exchange = vhost.exchange(exchange).ok_or_else(ApiError::not_found)?;
    let properties =
        Properties::decode(properties).map_err(|error| ApiError::bad_request(error.to_string()))?;
    let copies = properties.headers.map(Copies::of).transpose()?.unwrap_or_default();
    let (keys, mut routes) = (copies.with(key), Vec::new());
    vhost.route(exchange, &keys, &properties, &mut routes);
    let mut queues: Vec<_> =
        routes.iter().filter_map(|&id| metadata.queue_by_id(id)).map(|it| &it.name).collect();
    queues.sort();

    let hops = vhost.trace(exchange, &keys, &properties, MAX_SHOWN);
    let mut notes = Vec::new();
    if exchange.internal {
        notes.push("the exchange is internal, so clients cannot publish to it".to_owned());
    }
    if exchange.name.is_empty() && queues.is_empty() {
        notes.push(
            "the default exchange routes to the queue that the key names, and there is none".to_owned(),
        );
    }
    let hops = &hops[..hops.len().min(MAX_SHOWN)];
    let absent = hops.iter().filter_map(|hop| hop.alternate).filter(|name| vhost.exchange(name).is_none());
    notes.extend(absent.map(|name| format!("the alternate exchange '{name}' does not exist")));
    let mut room = MAX_SHOWN;
    let steps: Vec<_> = hops.iter().map(|hop| show(metadata, hop, &mut room)).collect();
    reply(json!({"queues": queues, "steps": steps, "notes": notes}))
}

fn show(metadata: &Metadata, hop: &Hop<'_>, room: &mut usize) -> Value {
    let binding = |id: &BindingId, binding: &Binding, reason: Option<&str>| {
        let mut shown = bindings::show_rule(metadata, id, binding);
        extend(&mut shown, json!({"matches": reason.is_none(), "reason": reason}));
        shown
    };
    let mut bindings: Vec<_> = hop.matched.iter().take(*room).map(|(id, it)| binding(id, it, None)).collect();
    *room -= bindings.len();
    bindings.extend(hop.passed_over.iter().map(|(id, it, reason)| binding(id, it, Some(reason))));
    json!({
        "exchange": hop.exchange.name,
        "type": hop.exchange.kind.name(),
        "bindings_not_shown": hop.matched.len() + hop.passed_over_count - bindings.len(),
        "bindings": bindings,
        "alternate_exchange": hop.alternate,
    })
}
