//! `/api/exchanges`

use serde_json::{Value, json};
use warren_core::metadata::{Command, Exchange, ExchangeDeclaration};

use super::body::Body;
use super::call::{Call, OBJECT_METHODS, Verb};
use super::json::{List, extend, from_table, reply, with_owner};
use super::{Answer, ApiError};

/// URLs call the default exchange `amq.default`.
pub fn real_name(name: &str) -> &str {
    if name == "amq.default" { "" } else { name }
}

pub async fn list(call: &Call, vhost: Option<&str>) -> Answer {
    call.expect(Verb::Get)?;
    let mut list = List::default();
    for vhost in call.vhosts(vhost)? {
        for exchange in vhost.exchanges() {
            list.push(show(&vhost.name, exchange)).await;
        }
    }
    list.reply()
}

pub async fn one(call: &Call, vhost: &str, name: &str) -> Answer {
    let name = real_name(name);
    let found = call.vhost(vhost)?.exchange(name).ok_or_else(ApiError::not_found);
    match call.verb {
        Verb::Get => {
            let mut shown = show(vhost, found?);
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

fn show(vhost: &str, exchange: &Exchange) -> Value {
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
    with_owner(shown, &exchange.owner)
}
