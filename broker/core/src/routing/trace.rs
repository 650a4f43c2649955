//! Why a message goes where it does, binding by binding.

use std::collections::{BTreeSet, VecDeque};

use warren_protocol::amqp091::{Properties, Table};

use super::headers::Headers;
use super::topic::Trie;
use super::{Edit, consistent_hash};
use crate::metadata::{Binding, BindingId, Destination, Exchange, ExchangeKind, Vhost};

/// An exchange that the message reaches.
pub struct Hop<'a> {
    pub exchange: &'a Exchange,
    pub matched: Vec<(&'a BindingId, &'a Binding)>,
    /// The first few, each with the reason.
    pub passed_over: Vec<(&'a BindingId, &'a Binding, String)>,
    pub passed_over_count: usize,
    /// Where it goes because nothing matched. That exchange may not exist.
    pub alternate: Option<&'a str>,
}

impl Vhost {
    /// The steps of [`Vhost::route`], nearest first, with at most `reasons` reasons in all.
    pub fn trace<'a>(
        &'a self,
        first: &'a Exchange,
        keys: &[&[u8]],
        properties: &Properties<'_>,
        mut reasons: usize,
    ) -> Vec<Hop<'a>> {
        let (mut hops, mut seen, mut waiting) =
            (Vec::new(), BTreeSet::from([&*first.name]), VecDeque::from([first]));
        while let Some(exchange) = waiting.pop_front() {
            let hop = Hop::at(exchange, keys, properties, reasons);
            reasons -= hop.passed_over.len();
            let bound = hop.matched.iter().filter_map(|(id, _)| match &id.destination {
                Destination::Exchange(name) => Some(&**name),
                Destination::Queue(_) => None,
            });
            let fresh = bound.chain(hop.alternate).filter(|name| seen.insert(name));
            waiting.extend(fresh.filter_map(|name| self.exchange(name)).map(|exchange| &**exchange));
            hops.push(hop);
        }
        hops
    }
}

impl<'a> Hop<'a> {
    fn at(exchange: &'a Exchange, keys: &[&[u8]], properties: &Properties<'_>, reasons: usize) -> Self {
        let headers = Headers::new(properties.headers.unwrap_or_default());
        let chosen = (exchange.kind == ExchangeKind::ConsistentHash).then(|| {
            consistent_hash::choose(exchange, keys.first().copied().unwrap_or_default(), properties)
        });
        let mut hop = Self {
            exchange,
            matched: Vec::new(),
            passed_over: Vec::new(),
            passed_over_count: 0,
            alternate: None,
        };
        for (id, binding) in exchange.bindings() {
            let is_match = match exchange.kind {
                ExchangeKind::Fanout => true,
                ExchangeKind::FederationUpstream => super::hops::passes(&exchange.arguments, properties),
                ExchangeKind::Direct => keys.contains(&&id.key[..]),
                ExchangeKind::Topic => keys.iter().any(|key| matches_topic(id, key)),
                ExchangeKind::Headers => headers.matches(&binding.arguments),
                ExchangeKind::ConsistentHash => chosen.flatten() == Some(&id.destination),
            };
            if is_match {
                hop.matched.push((id, binding));
                continue;
            }
            hop.passed_over_count += 1;
            if hop.passed_over.len() < reasons {
                hop.passed_over.push((id, binding, reason(exchange.kind, &binding.arguments, &headers)));
            }
        }
        hop.alternate = exchange.alternate().filter(|_| hop.matched.is_empty());
        hop
    }
}

fn matches_topic(binding: &BindingId, key: &[u8]) -> bool {
    let (mut trie, mut is_match) = (Trie::default(), false);
    trie.edit(Edit::Add, &binding.key, &binding.destination);
    trie.visit(key, &mut |_| is_match = true);
    is_match
}

fn reason(kind: ExchangeKind, arguments: &Table, headers: &Headers<'_>) -> String {
    match kind {
        ExchangeKind::Headers => {
            let unmet = headers.comparisons(arguments).filter(|&(_, is_met)| !is_met);
            let unmet: Vec<_> = unmet.map(|(key, _)| String::from_utf8_lossy(key)).collect();
            if unmet.is_empty() {
                return "the binding wants any of its headers, and names none that counts".to_owned();
            }
            format!("these headers are missing or differ: {}", unmet.join(", "))
        }
        ExchangeKind::ConsistentHash => "the hash chose another binding".to_owned(),
        ExchangeKind::FederationUpstream => "the message has made its hops".to_owned(),
        ExchangeKind::Topic => "the routing key does not fit the pattern".to_owned(),
        ExchangeKind::Direct | ExchangeKind::Fanout => "the routing key is another".to_owned(),
    }
}
