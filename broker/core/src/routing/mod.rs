//! From an exchange and a message to the queues that get it.

mod consistent_hash;
mod headers;
pub mod hops;
mod index;
mod small_map;
mod topic;
mod trace;

use std::collections::BTreeSet;

use warren_protocol::amqp091::{Properties, Table};

use self::headers::Headers;
pub(crate) use self::index::{Edit, Index};
pub use self::trace::Hop;
use crate::ids::QueueId;
use crate::metadata::{Destination, Exchange, ExchangeKind, Metadata, MetadataError, Vhost};

impl Metadata {
    /// As [`Vhost::route`]. Returns whether the exchange exists.
    pub fn route(
        &self,
        vhost: &str,
        exchange: &str,
        keys: &[&[u8]],
        properties: &Properties<'_>,
        out: &mut Vec<QueueId>,
    ) -> bool {
        out.clear();
        let found = self.vhost(vhost).and_then(|vhost| Some((vhost, vhost.exchange(exchange)?)));
        found.map(|(vhost, exchange)| vhost.route(exchange, keys, properties, out)).is_some()
    }
}

impl Vhost {
    /// Replaces `out` with the queues that get the message, each once and in order of id.
    /// `keys` is the routing key, then any from CC and BCC.
    pub fn route(
        &self,
        exchange: &Exchange,
        keys: &[&[u8]],
        properties: &Properties<'_>,
        out: &mut Vec<QueueId>,
    ) {
        self.route_lazily(exchange, keys, &|| *properties, out);
    }

    /// For a message whose properties must be converted first. Few exchanges ask for them.
    pub fn route_lazily<'m>(
        &self,
        exchange: &Exchange,
        keys: &[&[u8]],
        properties: &dyn Fn() -> Properties<'m>,
        out: &mut Vec<QueueId>,
    ) {
        out.clear();
        if exchange.name.is_empty() {
            out.extend(keys.iter().filter_map(|key| self.queue_id(str::from_utf8(key).ok()?)));
        } else {
            self.follow_bindings(exchange, keys, properties, out);
        }
        out.sort_unstable();
        out.dedup();
    }

    fn follow_bindings<'m>(
        &self,
        first: &Exchange,
        keys: &[&[u8]],
        properties: &dyn Fn() -> Properties<'m>,
        out: &mut Vec<QueueId>,
    ) {
        // Neither allocates until a binding leads to another exchange.
        let (mut seen, mut waiting) = (BTreeSet::new(), Vec::new());
        let mut headers = None;
        let mut next = Some(first);
        while let Some(exchange) = next {
            let mut onward = |name| {
                if name != &*first.name && seen.insert(name) {
                    waiting.extend(self.exchange(name).map(|exchange| &**exchange));
                }
            };
            let mut matched = false;
            visit_matches(exchange, keys, properties, &mut headers, &mut |destination| {
                matched = true;
                match destination {
                    Destination::Queue(queue) => add_queue(out, *queue),
                    Destination::Exchange(name) => onward(&**name),
                }
            });
            if let Some(alternate) = exchange.alternate().filter(|_| !matched) {
                onward(alternate);
            }
            next = waiting.pop();
        }
    }
}

/// Drops repeats before growing, so that many keys times many bindings cannot fill memory.
fn add_queue(out: &mut Vec<QueueId>, queue: QueueId) {
    if out.len() == out.capacity() {
        out.sort_unstable();
        out.dedup();
        out.reserve(out.len());
    }
    out.push(queue);
}

fn visit_matches<'a, 'm>(
    exchange: &'a Exchange,
    keys: &[&[u8]],
    properties: &dyn Fn() -> Properties<'m>,
    headers: &mut Option<Headers<'m>>,
    found: &mut impl FnMut(&'a Destination),
) {
    match exchange.kind {
        ExchangeKind::Headers => {
            let headers =
                headers.get_or_insert_with(|| Headers::new(properties().headers.unwrap_or_default()));
            let matching = exchange.bindings().filter(|(_, binding)| headers.matches(&binding.arguments));
            matching.for_each(|(id, _)| found(&id.destination));
        }
        ExchangeKind::ConsistentHash => {
            let key = keys.first().copied().unwrap_or_default();
            consistent_hash::choose(exchange, key, &properties()).into_iter().for_each(found);
        }
        ExchangeKind::FederationUpstream if !hops::passes(&exchange.arguments, &properties()) => {}
        ExchangeKind::Direct
        | ExchangeKind::Fanout
        | ExchangeKind::Topic
        | ExchangeKind::FederationUpstream => exchange.index().visit(keys, found),
    }
}

pub(crate) fn check_exchange(kind: ExchangeKind, arguments: &Table) -> Result<(), MetadataError> {
    match kind {
        ExchangeKind::ConsistentHash => {
            consistent_hash::check_arguments(arguments).map_err(MetadataError::invalid)
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_binding(kind: ExchangeKind, key: &[u8], arguments: &Table) -> Result<(), MetadataError> {
    match kind {
        ExchangeKind::Direct | ExchangeKind::Fanout | ExchangeKind::FederationUpstream => Ok(()),
        ExchangeKind::Topic => topic::check_key(key),
        ExchangeKind::Headers => headers::check_arguments(arguments),
        ExchangeKind::ConsistentHash => consistent_hash::weight(key).map(drop),
    }
    .map_err(MetadataError::invalid)
}
