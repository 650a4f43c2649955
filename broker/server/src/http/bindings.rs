//! `/api/bindings`, and the bindings of one queue or exchange.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use warren_core::metadata::{Binding, BindingId, BindingSpec, Command, Destination, Metadata, Target, Vhost};
use warren_protocol::amqp091::Table;

use super::call::{Call, Verb};
use super::exchanges::real_name;
use super::json::{List, extend, from_table, reply, with_owner};
use super::{Answer, ApiError};

const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_KEYS: &AsciiSet = &ESCAPED_IN_URLS.add(b'~').remove(b' ');

/// `kind` is `q` or `e`, as in URLs.
pub fn target(kind: &str, name: &str) -> Target {
    if kind == "q" { Target::Queue(name.to_owned()) } else { Target::Exchange(real_name(name).to_owned()) }
}

pub async fn list(call: &Call, vhost: Option<&str>) -> Answer {
    call.expect(Verb::Get)?;
    let mut list = List::default();
    for vhost in call.vhosts(vhost)? {
        for exchange in vhost.exchanges() {
            push_from(&mut list, call, vhost, &exchange.name).await;
        }
    }
    list.reply()
}

pub async fn from_exchange(call: &Call, vhost: &str, name: &str) -> Answer {
    call.expect(Verb::Get)?;
    let mut list = List::default();
    push_from(&mut list, call, call.vhost(vhost)?, real_name(name)).await;
    list.reply()
}

async fn push_from(list: &mut List, call: &Call, vhost: &Vhost, source: &str) {
    if source.is_empty() {
        for queue in call.metadata.queues_in(vhost).filter(|queue| !queue.is_for_replies()) {
            list.push(show_implicit(call, vhost, &Destination::Queue(queue.id), &queue.name)).await;
        }
    }
    let Some(exchange) = vhost.exchange(source) else { return };
    for (id, binding) in exchange.bindings() {
        list.push(show(call, vhost, source, id, binding)).await;
    }
}

pub async fn to(call: &Call, vhost: &str, kind: &str, name: &str) -> Answer {
    call.expect(Verb::Get)?;
    let vhost = call.vhost(vhost)?;
    let mut list = List::default();
    let Ok(destination) = vhost.destination(&target(kind, name)) else { return list.reply() };
    if matches!(destination, Destination::Queue(_)) {
        list.push(show_implicit(call, vhost, &destination, name)).await;
    }
    for (source, id, binding) in vhost.bindings_to(destination) {
        list.push(show(call, vhost, source, id, binding)).await;
    }
    list.reply()
}

/// All bindings between two ends, or the one with a given `properties_key`.
pub async fn between(
    call: &Call,
    vhost: &str,
    source: &str,
    destination: Target,
    key: Option<&str>,
) -> Answer {
    let (vhost, source) = (call.vhost(vhost)?, real_name(source));
    let found: Vec<_> = (vhost.destination(&destination).into_iter())
        .flat_map(|destination| vhost.bindings_to(destination))
        .filter(|(from, id, _)| ***from == *source && key.is_none_or(|key| key == properties_key(id)))
        .map(|(_, id, binding)| (id, binding))
        .collect();
    let spec = |key, arguments| BindingSpec {
        vhost: vhost.name.to_string(),
        source: source.to_owned(),
        destination: destination.clone(),
        key,
        arguments,
    };
    match (call.verb, key, found.first()) {
        (Verb::Get, None, _) => {
            reply(Value::from_iter(found.iter().map(|(id, binding)| show(call, vhost, source, id, binding))))
        }
        (Verb::Post, None, _) => {
            let mut body = call.body()?;
            let spec = spec(body.text("routing_key")?.unwrap_or_default().into(), body.table("arguments")?);
            body.finish()?;
            create(call, vhost, spec).await
        }
        (_, None, _) => Err(ApiError::only("GET, POST")),
        (Verb::Get, Some(_), Some((id, binding))) => reply(show(call, vhost, source, id, binding)),
        (Verb::Delete, Some(_), Some((id, binding))) => {
            let command = Command::Unbind(spec(id.key.clone(), binding.arguments.clone()));
            call.authorize(&command)?;
            check_not_exclusive(call, vhost, &destination)?;
            call.delete(command).await
        }
        (Verb::Get | Verb::Delete, Some(_), None) => Err(ApiError::not_found()),
        (_, Some(_), _) => Err(ApiError::only("GET, DELETE")),
    }
}

async fn create(call: &Call, vhost: &Vhost, spec: BindingSpec) -> Answer {
    let command = Command::Bind(spec.clone());
    call.authorize(&command)?;
    check_not_exclusive(call, vhost, &spec.destination)?;
    let (Target::Queue(name) | Target::Exchange(name)) = &spec.destination;
    let key = properties_key(&vhost.binding_id(&spec)?);
    call.change(command).await?;
    let location =
        [name, &key].map(|text| percent_encode(text.as_bytes(), ESCAPED_IN_URLS).to_string()).join("/");
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

/// Only its own connection may change the bindings of an exclusive queue.
fn check_not_exclusive(call: &Call, vhost: &Vhost, destination: &Target) -> Result<(), ApiError> {
    if let Target::Queue(name) = destination
        && let Some(queue) = call.metadata.queue(&vhost.name, name)
    {
        queue.check_exclusive(None)?;
    }
    Ok(())
}

/// The routing key, escaped, and after a `~` a digest of any arguments.
fn properties_key(id: &BindingId) -> String {
    let key = match &id.key[..] {
        // URL parsers would fold these away as path segments.
        b"." | b".." => "%2E".repeat(id.key.len()),
        key => percent_encode(key, ESCAPED_IN_KEYS).to_string().replace(' ', "+"),
    };
    match (key.is_empty(), id.arguments.is_empty()) {
        (true, true) => "~".to_owned(),
        (false, true) => key,
        (_, false) => format!("{key}~{}", URL_SAFE_NO_PAD.encode(&Sha256::digest(&id.arguments)[..9])),
    }
}

/// Every queue is bound to the default exchange by its name.
fn show_implicit(call: &Call, vhost: &Vhost, queue: &Destination, name: &str) -> Value {
    let id =
        BindingId { destination: queue.clone(), key: name.to_owned().into(), arguments: Default::default() };
    show(call, vhost, "", &id, &Binding { arguments: Table::new(), owner: None })
}

fn show(call: &Call, vhost: &Vhost, source: &str, id: &BindingId, binding: &Binding) -> Value {
    let mut shown = show_rule(&call.metadata, id, binding);
    extend(&mut shown, json!({"vhost": vhost.name, "source": source, "properties_key": properties_key(id)}));
    with_owner(shown, &binding.owner)
}

/// What a binding matches, and where it leads.
pub fn show_rule(metadata: &Metadata, id: &BindingId, binding: &Binding) -> Value {
    let (kind, destination) = match &id.destination {
        Destination::Queue(queue) => ("queue", metadata.queue_by_id(*queue).map(|queue| &queue.name)),
        Destination::Exchange(name) => ("exchange", Some(name)),
    };
    json!({
        "destination": destination,
        "destination_type": kind,
        "routing_key": String::from_utf8_lossy(&id.key),
        "arguments": from_table(&binding.arguments),
    })
}
