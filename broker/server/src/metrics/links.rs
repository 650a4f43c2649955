//! The figures of the shovels and federation links that this node runs.

use std::sync::atomic::Ordering;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use warren_core::metadata::LinkKind;

use super::escaped;
use crate::broker::Broker;
use crate::links::State;
use crate::links::status::kind_name;

type Labels = Vec<(&'static str, String)>;

const STATES: [&str; 3] = ["starting", "running", "error"];

pub fn register(registry: &mut Registry, broker: &Broker, is_per_object: bool) {
    let (states, forwarded) = (Family::<Labels, Gauge>::default(), Family::<Labels, Counter>::default());
    let with_state =
        |labels: &Labels, state: &str| [labels.clone(), vec![("state", state.to_owned())]].concat();
    let of_kind = |kind| vec![("kind", kind_name(kind).to_owned())];
    for kind in [LinkKind::Shovel, LinkKind::Exchange, LinkKind::Queue].into_iter().filter(|_| !is_per_object)
    {
        forwarded.get_or_create(&of_kind(kind)).inc_by(broker.links().total(kind).load(Ordering::Relaxed));
        for state in STATES {
            states.get_or_create(&with_state(&of_kind(kind), state)).set(0);
        }
    }
    for (link, report) in broker.links().last_reports() {
        let mut labels = of_kind(link.kind);
        if is_per_object {
            let names = [("vhost", &link.vhost), ("name", &link.name), ("upstream", &link.upstream)];
            labels.extend(names.map(|(label, name)| (label, escaped(name))));
            forwarded.get_or_create(&labels).inc_by(report.forwarded);
        }
        let state = match report.state {
            State::Starting => STATES[0],
            State::Running => STATES[1],
            State::Failed(_) => STATES[2],
        };
        states.get_or_create(&with_state(&labels, state)).inc();
    }
    registry.register("warren_links", "Shovels and federation links on this node", states);
    registry.register("warren_link_messages_forwarded", "Messages that they have handed over", forwarded);
}
