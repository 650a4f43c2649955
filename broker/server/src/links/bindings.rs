//! The bindings that a federated exchange keeps on its upstream.

use std::collections::BTreeSet;

use bytes::Bytes;
use warren_core::metadata::{Binding, BindingId, Exchange, LinkId};
use warren_protocol::amqp091::method::{ExchangeBind, ExchangeUnbind};
use warren_protocol::amqp091::{Method, RawTable, Table, Value};

use super::client::{Client, MAIN, Result, look_at_exchange};
use super::headers;
use super::settings::Upstream;

const BOUND_FROM: &str = "x-bound-from";
pub const COMMAND_CHANNEL: u16 = 2;

pub struct Mirror {
    link: LinkId,
    cluster_name: String,
    /// The link's own exchange on the upstream, which the bindings lead to.
    funnel: String,
    max_hops: i64,
    channel: u16,
    no_wait: bool,
    /// Each key with its encoded arguments.
    bound: BTreeSet<(Bytes, Vec<u8>)>,
}

impl Mirror {
    pub fn new(link: &LinkId, upstream: &Upstream, cluster_name: &str, funnel: &str) -> Self {
        Self {
            link: link.clone(),
            cluster_name: cluster_name.to_owned(),
            funnel: funnel.to_owned(),
            max_hops: upstream.max_hops,
            channel: if upstream.has_one_channel { MAIN } else { COMMAND_CHANNEL },
            no_wait: upstream.binds_without_waiting,
            bound: BTreeSet::new(),
        }
    }

    /// Binds before it unbinds, so that a binding which is being replaced misses nothing. With `repeats`,
    /// it binds everything again.
    pub fn update(&mut self, upstream: &mut Client, exchange: &Exchange, repeats: bool) {
        let onward = |(id, binding): (&BindingId, &Binding)| {
            Some((id.key.clone(), self.onward_arguments(&binding.arguments, upstream)?.to_fields()))
        };
        let wanted: BTreeSet<_> = exchange.bindings().filter_map(onward).collect();
        let (destination, source, no_wait) =
            (self.funnel.as_bytes(), self.link.remote.as_bytes(), self.no_wait);
        let binds =
            wanted.iter().filter(|it| repeats || !self.bound.contains(it)).map(|(routing_key, fields)| {
                Method::ExchangeBind(ExchangeBind {
                    destination,
                    source,
                    routing_key,
                    no_wait,
                    arguments: RawTable(fields),
                })
            });
        let unbinds = self.bound.difference(&wanted).map(|(routing_key, fields)| {
            Method::ExchangeUnbind(ExchangeUnbind {
                destination,
                source,
                routing_key,
                no_wait,
                arguments: RawTable(fields),
            })
        });
        for method in binds.chain(unbinds) {
            if no_wait { upstream.send(self.channel, method) } else { upstream.request(self.channel, method) }
        }
        self.bound = wanted;
    }

    /// Returns once the upstream has every binding, also those that were sent without waiting.
    pub async fn settle(&self, upstream: &mut Client) -> Result {
        upstream.request(self.channel, look_at_exchange(&self.funnel));
        upstream.answers().await
    }

    /// `None` for a binding that has made its hops, or that came from this upstream.
    fn onward_arguments(&self, arguments: &Table, upstream: &Client) -> Option<Table> {
        let trail = arguments.get(BOUND_FROM).and_then(Value::as_array).unwrap_or_default();
        let hops = match trail.first() {
            Some(last) => last.as_table()?.get("hops")?.as_i64()?.saturating_sub(1).min(self.max_hops),
            None => self.max_hops,
        };
        let is_upstream = |stop: &Table| {
            let text = |key| stop.get(key).and_then(Value::as_bytes);
            (text("cluster-name"), text("vhost"))
                == (upstream.cluster_name.as_deref(), Some(upstream.vhost.as_bytes()))
        };
        if hops < 1 || trail.iter().filter_map(Value::as_table).any(is_upstream) {
            return None;
        }
        let LinkId { vhost, name, .. } = &self.link;
        let suffix = self.funnel.rsplit(' ').next().unwrap_or_default();
        let stop = Table::new()
            .with("cluster-name", &*self.cluster_name)
            .with("vhost", &**vhost)
            .with("exchange", format!("{vhost}:{name} {suffix}"))
            .with("hops", Value::I16(hops as i16));
        let mut onward = arguments.clone().with(BOUND_FROM, headers::prepend(stop, trail.to_vec()));
        onward.sort();
        Some(onward)
    }
}
