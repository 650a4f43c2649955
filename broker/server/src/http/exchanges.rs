//! `/api/exchanges`

use std::collections::BTreeMap;

use serde_json::{Value, json};
use warren_core::metadata::{Command, Exchange, ExchangeDeclaration, Name};
use warren_core::trend::Measured;

use super::body::Body;
use super::call::{Call, OBJECT_METHODS, Verb};
use super::json::{List, extend, from_table, reply, with_owner};
use super::{Answer, ApiError, rates};
use crate::peers;
use crate::traffic::ExchangeTraffic;

/// URLs call the default exchange `amq.default`.
pub fn real_name(name: &str) -> &str {
    if name == "amq.default" { "" } else { name }
}

pub async fn list(call: &Call, vhost: Option<&str>) -> Answer {
    call.expect(Verb::Get)?;
    let (vhosts, mut list) = (call.vhosts(vhost)?, List::default());
    let traffic = traffic(call, vhost, None).await;
    for vhost in vhosts {
        for exchange in vhost.exchanges() {
            list.push(show(call, &vhost.name, exchange, &traffic)).await;
        }
    }
    list.reply()
}

pub async fn one(call: &Call, vhost: &str, name: &str) -> Answer {
    let name = real_name(name);
    let found = call.vhost(vhost)?.exchange(name).ok_or_else(ApiError::not_found);
    match call.verb {
        Verb::Get => {
            let mut shown = show(call, vhost, found?, &traffic(call, Some(vhost), Some(name)).await);
            extend(&mut shown, json!({"incoming": [], "outgoing": []}));
            reply(shown)
        }
        Verb::Put => {
            let command = Command::DeclareExchange(read(vhost, name, call.body()?)?);
            call.authorize(&command)?;
            call.put(command).await
        }
        Verb::Delete => {
            found?;
            let if_unused = call.flags.if_unused;
            let command =
                Command::DeleteExchange { vhost: vhost.to_owned(), name: name.to_owned(), if_unused };
            call.authorize(&command)?;
            call.delete(command).await
        }
        _ => Err(ApiError::only(OBJECT_METHODS)),
    }
}

pub fn read(vhost: &str, name: &str, mut body: Body) -> Result<ExchangeDeclaration, ApiError> {
    let declaration = ExchangeDeclaration {
        vhost: vhost.to_owned(),
        name: name.to_owned(),
        kind: body.text("type")?.unwrap_or_else(|| "direct".to_owned()),
        durable: body.flag("durable")?,
        auto_delete: body.flag("auto_delete")?,
        internal: body.flag("internal")?,
        arguments: body.table("arguments")?,
    };
    body.finish().map(|()| declaration)
}

/// By vhost and name, a part for each node that has had a publisher.
type Traffic = BTreeMap<(Name, Name), Vec<Measured>>;

async fn traffic(call: &Call, vhost: Option<&str>, name: Option<&str>) -> Traffic {
    let (question, mut all) = (
        peers::Call::ExchangeTraffic { vhost: vhost.map(Into::into), name: name.map(Into::into) },
        Traffic::new(),
    );
    for (_, answer) in call.broker.gather(question, |_| call.wants_stats()).await {
        let peers::Answer::ExchangeTraffic(found) = answer else { continue };
        found.into_iter().for_each(|(key, measured)| all.entry(key).or_default().push(measured));
    }
    all
}

fn show(call: &Call, vhost: &str, exchange: &Exchange, traffic: &Traffic) -> Value {
    let mut shown = json!({
        "vhost": vhost,
        "name": exchange.name,
        "type": exchange.kind.name(),
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": from_table(&exchange.arguments),
        "user_who_performed_action": "",
    });
    if let Some(policy) = &exchange.policy {
        shown["policy"] = json!(policy);
    }
    if let Some(parts) = traffic.get(&(vhost.into(), exchange.name.clone())) {
        let figures = [("publish_in", ExchangeTraffic::IN), ("publish_out", ExchangeTraffic::OUT)];
        shown["message_stats"] = rates::show(&Vec::from_iter(parts), &figures, call.flags.pasts.messages);
    }
    with_owner(shown, &exchange.owner)
}
