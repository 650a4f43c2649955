//! Which links the metadata calls for, and what each is to do.

use std::collections::HashMap;
use std::sync::Arc;

use warren_core::metadata::{Component, Exchange, LinkId, LinkKind, Metadata, Name, QueueRecord, Vhost};
use warren_core::policy::{INTERNAL_PURPOSE, PolicyKind, Upstreams};

use super::access;
use super::settings::{Endpoint, Shovel, Upstream};

#[derive(Clone, PartialEq)]
pub enum Work {
    Shovel {
        shovel: Arc<Shovel>,
        revision: u64,
    },
    Federation(Arc<Upstream>),
    /// A shovel that another version has accepted.
    Unreadable(String),
}

impl Work {
    pub fn endpoints(&self) -> Vec<&Endpoint> {
        match self {
            Self::Shovel { shovel, .. } => vec![&shovel.from, &shovel.to],
            Self::Federation(upstream) => vec![&upstream.endpoint],
            Self::Unreadable(_) => Vec::new(),
        }
    }
}

/// A link starts again when its plan changes.
#[derive(Clone, PartialEq)]
pub struct Plan {
    pub work: Work,
    restarts: u64,
    /// For each URI, whether it may be dialled.
    permits: Vec<bool>,
    is_confined: bool,
    /// Federation knows loops by the cluster's name.
    cluster_name: Option<String>,
}

/// Reads each vhost's upstreams once.
pub struct Planner<'a> {
    metadata: &'a Metadata,
    /// By vhost and policy.
    upstreams: HashMap<(Name, Name), Arc<[Arc<Upstream>]>>,
}

impl<'a> Planner<'a> {
    pub fn new(metadata: &'a Metadata) -> Self {
        Self { metadata, upstreams: HashMap::new() }
    }

    /// `None` if the link is not wanted.
    pub fn plan(&mut self, link: &LinkId) -> Option<Plan> {
        let (metadata, work) = (self.metadata, self.work(link)?);
        let hosts = metadata.vhost(&link.vhost)?.link_hosts.as_deref();
        let uris = work
            .endpoints()
            .into_iter()
            .flat_map(|endpoint| endpoint.uris.iter().map(move |uri| (endpoint, uri)));
        let cluster_name = metadata
            .global_parameter(crate::broker::CLUSTER_NAME)
            .filter(|_| link.kind == LinkKind::Exchange);
        Some(Plan {
            restarts: metadata.link_homes().get(link).map_or(0, |home| home.restarts),
            permits: uris
                .map(|(endpoint, uri)| access::permit(metadata, &link.vhost, hosts, endpoint, uri).is_ok())
                .collect(),
            is_confined: hosts.is_some(),
            cluster_name: cluster_name.map(str::to_owned),
            work,
        })
    }

    pub fn work(&mut self, link: &LinkId) -> Option<Work> {
        let vhost = self.metadata.vhost(&link.vhost)?;
        let policy = match link.kind {
            LinkKind::Shovel => {
                let parameter =
                    vhost.parameter(Component::Shovel, &link.name).filter(|it| it.finished.is_none())?;
                let work = |shovel| Work::Shovel { shovel: Arc::new(shovel), revision: parameter.revision };
                return Some(Shovel::read(&parameter.spec).map_or_else(Work::Unreadable, work));
            }
            LinkKind::Exchange => policy_of_exchange(vhost.exchange(&link.name)?)?,
            LinkKind::Queue => policy_of_queue(self.metadata.queue(&link.vhost, &link.name)?)?,
        };
        let upstreams = self.upstreams(vhost, policy);
        upstreams
            .iter()
            .find(|it| id_of(vhost, link.kind, &link.name, it) == *link)
            .cloned()
            .map(Work::Federation)
    }

    /// Shovels first. A policy can call for far more than may run, so take only what is needed.
    pub fn wanted<'b>(&'b mut self, vhost: &'a Vhost) -> impl Iterator<Item = LinkId> + use<'a, 'b> {
        let shovels =
            vhost.parameters().filter(|it| it.spec.component == Component::Shovel && it.finished.is_none());
        let (metadata, has_upstreams) =
            (self.metadata, vhost.parameters().any(|it| it.spec.component == Component::Upstream));
        let exchanges = vhost.exchanges().map(|it| (LinkKind::Exchange, &it.name, policy_of_exchange(it)));
        let queues = metadata.queues_in(vhost).map(|it| (LinkKind::Queue, &it.name, policy_of_queue(it)));
        let federated = exchanges.chain(queues).take_while(move |_| has_upstreams).flat_map(
            move |(kind, name, policy)| {
                let upstreams = policy.map(|policy| self.upstreams(vhost, policy)).unwrap_or_default();
                let mut links: Vec<_> =
                    upstreams.iter().map(|upstream| id_of(vhost, kind, name, upstream)).collect();
                links.sort();
                links.dedup();
                links
            },
        );
        shovels.map(|it| LinkId::shovel(&vhost.name, &it.spec.name)).chain(federated)
    }

    fn upstreams(&mut self, vhost: &Vhost, policy: &Name) -> Arc<[Arc<Upstream>]> {
        let read = || {
            let selection =
                vhost.policy(PolicyKind::Regular, policy).and_then(|it| Upstreams::of(&it.definition));
            selection.into_iter().flat_map(|it| Upstream::selected(vhost, it)).map(Arc::new).collect()
        };
        self.upstreams.entry((vhost.name.clone(), policy.clone())).or_insert_with(read).clone()
    }
}

fn policy_of_exchange(exchange: &Exchange) -> Option<&Name> {
    exchange
        .policy
        .as_ref()
        .filter(|_| !exchange.internal && exchange.arguments.get(INTERNAL_PURPOSE).is_none())
}

fn policy_of_queue(queue: &QueueRecord) -> Option<&Name> {
    queue.effective().policy.as_ref().filter(|_| queue.can_federate())
}

fn id_of(vhost: &Vhost, kind: LinkKind, name: &Name, upstream: &Upstream) -> LinkId {
    let remote = if kind == LinkKind::Exchange { &upstream.exchange } else { &upstream.queue };
    LinkId {
        vhost: vhost.name.clone(),
        kind,
        name: name.clone(),
        upstream: upstream.name.as_str().into(),
        remote: remote.as_deref().map_or_else(|| name.clone(), Name::from),
    }
}
