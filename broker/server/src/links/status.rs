//! Links as the management API shows them, from whichever node runs them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use warren_core::metadata::bounds::{MAX_LINKS, MAX_LINKS_PER_VHOST};
use warren_core::metadata::{Component, LinkId, LinkKind, Metadata, Parameter, Vhost};

use super::plan::{Planner, Work};
use super::report::{Report, State};
use super::settings::{Endpoint, Shovel, digest};
use super::shovel::ends;
use crate::broker::Broker;
use crate::peers::{Answer, Call};

pub struct Survey {
    metadata: Arc<Metadata>,
    reports: BTreeMap<LinkId, Report>,
}

pub fn kind_name(kind: LinkKind) -> &'static str {
    match kind {
        LinkKind::Shovel => "shovel",
        LinkKind::Exchange => "exchange",
        LinkKind::Queue => "queue",
    }
}

/// What names a federation link in the API.
pub fn short_id(link: &LinkId) -> String {
    format!(
        "{:016x}",
        digest(&json!([link.vhost, kind_name(link.kind), link.name, link.upstream, link.remote]).to_string())
    )
}

impl Survey {
    /// Of one vhost, or of all.
    pub async fn take(broker: &Broker, only: Option<&str>) -> Self {
        let metadata = broker.metadata();
        let homes = metadata.link_homes();
        let has_any = |node| {
            homes.iter().any(|(link, home)| home.node == node && only.is_none_or(|it| *link.vhost == *it))
        };
        let mut reports = BTreeMap::new();
        for (node, answer) in broker.gather(Call::Links(only.map(Into::into)), has_any).await {
            if let Answer::Links(more) = answer {
                reports.extend(
                    more.into_iter().filter(|(link, _)| homes.get(link).is_some_and(|it| it.node == node)),
                );
            }
        }
        Self { metadata, reports }
    }

    pub fn shovels(&self, vhost: &Vhost) -> Vec<Value> {
        vhost
            .parameters()
            .filter(|it| it.spec.component == Component::Shovel)
            .map(|it| self.shovel(it))
            .collect()
    }

    pub fn shovel(&self, parameter: &Parameter) -> Value {
        let link = LinkId::shovel(&parameter.spec.vhost, &parameter.spec.name);
        let (report, mut shown) = self.common(&link, ["state", "terminated", "reason"]);
        for (key, value) in [
            ("name", json!(link.name)),
            ("type", json!("dynamic")),
            ("src_protocol", json!("amqp091")),
            ("dest_protocol", json!("amqp091")),
            ("blocked_status", json!(if report.is_blocked { "blocked" } else { "running" })),
        ] {
            shown[key] = value;
        }
        if let Ok(shovel) = Shovel::read(&parameter.spec) {
            shown["src_uri"] = uri(report.source_uri, &shovel.from);
            shown["dest_uri"] = uri(report.destination_uri, &shovel.to);
            ends(&shovel).into_iter().for_each(|(key, name)| shown[key.replace('-', "_")] = name.into());
        }
        if let (Some(forwarded), Some(fields)) = (parameter.finished, shown.as_object_mut()) {
            fields.remove("reason");
            fields.extend([
                ("state".to_owned(), "finished".into()),
                ("forwarded".to_owned(), forwarded.into()),
            ]);
        }
        if let Some(owner) = &parameter.owner {
            shown["warren_owner"] = json!(owner);
        }
        shown
    }

    /// Lists as many beyond the limit as within it.
    pub fn federation(&self, vhost: &Vhost) -> Vec<Value> {
        let Some(vhost) = self.metadata.vhost(&vhost.name) else { return Vec::new() };
        let mut planner = Planner::new(&self.metadata);
        let links: Vec<_> = planner
            .wanted(vhost)
            .filter(|it| it.kind != LinkKind::Shovel)
            .take(2 * MAX_LINKS_PER_VHOST)
            .collect();
        let show = |link: LinkId| {
            let Work::Federation(upstream) = planner.work(&link)? else { return None };
            let ((report, mut shown), kind) =
                (self.common(&link, ["status", "error", "error"]), kind_name(link.kind));
            for (key, value) in [
                ("id", json!(short_id(&link))),
                ("type", json!(kind)),
                (kind, json!(link.name)),
                (&format!("upstream_{kind}"), json!(link.remote)),
                ("upstream", json!(link.upstream)),
                ("consumer_tag", json!(upstream.consumer_tag)),
                ("uri", uri(report.source_uri, &upstream.endpoint)),
            ] {
                shown[key] = value;
            }
            Some(shown)
        };
        links.into_iter().filter_map(show).collect()
    }

    /// With the API's words for the state's field, for a failure, and for the field of its reason.
    fn common(&self, link: &LinkId, [field, failed, why]: [&str; 3]) -> (Report, Value) {
        let homes = self.metadata.link_homes();
        let node = homes.get(link).and_then(|home| self.metadata.roster().get(home.node));
        let mut report = self.reports.get(link).cloned().unwrap_or_default();
        let in_vhost = || {
            homes
                .range(LinkId::shovel(&link.vhost, "")..)
                .take_while(|(it, _)| it.vhost == link.vhost)
                .count()
        };
        if !homes.contains_key(link) && (homes.len() >= MAX_LINKS || in_vhost() >= MAX_LINKS_PER_VHOST) {
            report.state = State::Failed(format!(
                "the limit of {MAX_LINKS_PER_VHOST} links in a vhost or {MAX_LINKS} in all is reached"
            ));
        }
        let mut shown = json!({
            "vhost": link.vhost,
            "node": node.map_or("", |node| &node.info.name),
            "forwarded": report.forwarded,
            "pending": report.pending,
        });
        if report.since > 0 {
            shown["warren_since"] = report.since.into();
        }
        shown[field] = match &report.state {
            State::Starting => "starting".into(),
            State::Running => "running".into(),
            State::Failed(reason) => {
                shown[why] = reason.as_str().into();
                failed.into()
            }
        };
        (report, shown)
    }
}

fn uri(in_use: Option<String>, endpoint: &Endpoint) -> Value {
    in_use.or_else(|| endpoint.uris.first().map(ToString::to_string)).into()
}
