//! `/api/warren/audit`

use serde_json::{Value, json};
use warren_core::ids::NodeId;

use super::Answer;
use super::auth::Role;
use super::call::{Call, Verb};
use super::cluster::members;
use super::connections::node_name;
use crate::audit::Entry;
use crate::{peers, system};

/// Newest first. A member that does not answer is an entry too, so that nobody takes the list for whole.
pub async fn list(call: &Call) -> Answer {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Get)?;
    let (mut all, mut silent) = (Vec::new(), members(call).map(|node| node.info.id).collect::<Vec<_>>());
    for (node, answer) in call.broker.gather(peers::Call::Audit, |_| true).await {
        if let peers::Answer::Audit(Some(entries)) = answer {
            silent.retain(|&other| other != node);
            all.extend(entries.into_iter().rev().map(|entry| (node, entry)));
        }
    }
    all.extend(silent.into_iter().map(|node| (node, missing())));
    all.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.time));
    let show = |(node, entry): &(NodeId, Entry)| -> Value {
        let mut shown = json!(entry);
        shown["node"] = json!(node_name(call, *node));
        shown
    };
    call.flags.shape.select(&all, |(_, entry)| &entry.name, |item, _| show(item), show).await
}

fn missing() -> Entry {
    let (user, address, vhost, protocol, name) = Default::default();
    let (action, detail) = ("entries_missing".to_owned(), "this node did not answer".to_owned());
    Entry { time: system::now(), user, address, protocol, action, vhost, name, detail }
}
