//! The parameters of shovels and federation, and which node runs each link. The metadata does not read
//! a parameter's value.

use std::fmt;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::bounds::{
    MAX_LINK_HOSTS, MAX_LINKS, MAX_LINKS_PER_VHOST, MAX_PARAMETER_BYTES, check_length, check_name, check_room,
};
use super::{Answer, ErrorKind, Metadata, MetadataError, Name, Outcome, Vhost};
use crate::ids::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Component {
    Shovel,
    Upstream,
    UpstreamSet,
}

impl Component {
    pub const ALL: [Self; 3] = [Self::Shovel, Self::Upstream, Self::UpstreamSet];

    pub fn name(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::Upstream => "federation-upstream",
            Self::UpstreamSet => "federation-upstream-set",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|component| component.name() == name)
    }
}

/// JSON with passwords in it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretJson(pub Arc<str>);

impl fmt::Debug for SecretJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretJson(..)")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParameterSpec {
    pub vhost: String,
    pub component: Component,
    pub name: String,
    pub value: SecretJson,
    /// Of the value without its passwords, so that a new password does not repeat a finished shovel.
    pub digest: u64,
    /// The user who set it, unless that was an administrator.
    pub author: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub spec: ParameterSpec,
    /// Unique in the cluster's life, and new with each value.
    pub revision: u64,
    /// How many messages a one-off shovel had moved when it ended.
    pub finished: Option<u64>,
    pub owner: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LinkKind {
    Shovel,
    Exchange,
    Queue,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LinkId {
    pub vhost: Name,
    pub kind: LinkKind,
    /// Of the shovel, or of the federated exchange or queue.
    pub name: Name,
    /// Empty for a shovel, like the next.
    pub upstream: Name,
    /// The exchange or queue on the upstream.
    pub remote: Name,
}

impl LinkId {
    pub fn shovel(vhost: &str, name: &str) -> Self {
        let (vhost, name) = (vhost.into(), name.into());
        Self { vhost, kind: LinkKind::Shovel, name, upstream: Name::default(), remote: Name::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkHome {
    pub node: NodeId,
    pub restarts: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LinkChange {
    PutParameter(ParameterSpec),
    DeleteParameter {
        vhost: String,
        component: Component,
        name: String,
    },
    /// `None` lifts the restriction.
    SetHosts {
        vhost: String,
        hosts: Option<Vec<String>>,
    },
    /// Takes effect only on that revision.
    FinishShovel {
        vhost: String,
        name: String,
        revision: u64,
        forwarded: u64,
    },
    /// `None` forgets the link.
    Place(Vec<(LinkId, Option<NodeId>)>),
    Restart(LinkId),
}

/// What a vhost holds for its links.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct VhostLinks {
    pub parameters: OrdMap<(Component, Name), Arc<Parameter>>,
    /// The revision and digest of the latest shovels that deleted themselves.
    spent: OrdMap<Name, (u64, u64)>,
}

impl Vhost {
    pub fn parameter(&self, component: Component, name: &str) -> Option<&Arc<Parameter>> {
        self.links.parameters.get(&(component, Name::from(name)))
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Arc<Parameter>> {
        self.links.parameters.values()
    }

    /// Whether this very shovel has run to its end and deleted itself.
    pub fn has_spent(&self, spec: &ParameterSpec) -> bool {
        spec.component == Component::Shovel
            && self.links.spent.get(spec.name.as_str()).is_some_and(|&(_, digest)| digest == spec.digest)
    }

    pub(super) fn parameter_mut(&mut self, component: Component, name: &str) -> Option<&mut Parameter> {
        self.links.parameters.get_mut(&(component, Name::from(name))).map(Arc::make_mut)
    }

    fn finish_shovel(&mut self, name: &str, revision: u64, forwarded: u64) -> Outcome {
        let shovel = self.parameter_mut(Component::Shovel, name);
        let Some(shovel) = shovel.filter(|it| it.revision == revision && it.finished.is_none()) else {
            return Outcome::Unchanged;
        };
        shovel.finished = Some(forwarded);
        if shovel.owner.is_none() {
            let (digest, VhostLinks { parameters, spent }) = (shovel.spec.digest, &mut self.links);
            parameters.remove(&(Component::Shovel, Name::from(name)));
            spent.insert(name.into(), (revision, digest));
            if spent.len() > MAX_LINKS_PER_VHOST
                && let Some(oldest) = spent.iter().min_by_key(|&(_, &at)| at).map(|(name, _)| name.clone())
            {
                spent.remove(&oldest);
            }
        }
        Outcome::Changed
    }
}

impl Metadata {
    pub fn link_homes(&self) -> &OrdMap<LinkId, LinkHome> {
        &self.link_homes
    }

    pub(super) fn change_links(&mut self, change: LinkChange) -> Answer {
        match change {
            LinkChange::PutParameter(spec) => self.put_parameter(spec),
            LinkChange::DeleteParameter { vhost, component, name } => {
                let parameters = &mut self.vhost_mut(&vhost)?.links.parameters;
                Ok(Outcome::changed_if(parameters.remove(&(component, Name::from(name))).is_some()))
            }
            LinkChange::SetHosts { vhost, hosts } => {
                for (count, host) in hosts.iter().flatten().enumerate() {
                    check_room("link hosts", count, MAX_LINK_HOSTS)?;
                    check_name("a link host", host)?;
                }
                let (slot, hosts) = (&mut self.vhost_mut(&vhost)?.link_hosts, hosts.map(Arc::from));
                Ok(Outcome::changed_if(std::mem::replace(slot, hosts.clone()) != hosts))
            }
            LinkChange::FinishShovel { vhost, name, revision, forwarded } => {
                Ok(self.vhost_mut(&vhost)?.finish_shovel(&name, revision, forwarded))
            }
            LinkChange::Place(moves) => {
                let before = self.link_homes.clone();
                for (link, node) in moves {
                    let restarts = self.link_homes.remove(&link).map_or(0, |home| home.restarts);
                    if let Some(node) = node.filter(|_| self.link_homes.len() < MAX_LINKS) {
                        self.link_homes.insert(link, LinkHome { node, restarts });
                    }
                }
                Ok(Outcome::changed_if(before != self.link_homes))
            }
            LinkChange::Restart(link) => {
                let home = self.link_homes.get_mut(&link);
                Ok(Outcome::changed_if(home.map(|it| it.restarts = it.restarts.wrapping_add(1)).is_some()))
            }
        }
    }

    fn put_parameter(&mut self, spec: ParameterSpec) -> Answer {
        check_name("a parameter's name", &spec.name)?;
        check_length("a parameter's value", spec.value.0.len(), MAX_PARAMETER_BYTES)?;
        let vhost = self.vhost(&spec.vhost).ok_or_else(|| MetadataError::no_vhost(&spec.vhost))?;
        let old = vhost.parameter(spec.component, &spec.name).cloned();
        match &old {
            Some(old) if old.spec.value == spec.value => return Ok(Outcome::Unchanged),
            Some(_) => {}
            None => {
                check_room("link parameters in a vhost", vhost.links.parameters.len(), MAX_LINKS_PER_VHOST)?;
                check_room(
                    "link parameters",
                    self.vhosts().map(|it| it.links.parameters.len()).sum(),
                    MAX_LINKS,
                )?;
            }
        }
        self.last_parameter = self.last_parameter.wrapping_add(1);
        let (revision, key) = (self.last_parameter, (spec.component, Name::from(spec.name.as_str())));
        let links = &mut self.vhost_mut(&spec.vhost)?.links;
        if spec.component == Component::Shovel {
            links.spent.remove(&key.1);
        }
        let finished = old.as_ref().filter(|old| old.spec.digest == spec.digest).and_then(|old| old.finished);
        let owner = old.as_ref().and_then(|old| old.owner.clone());
        links.parameters.insert(key, Arc::new(Parameter { spec, revision, finished, owner }));
        Ok(if old.is_some() { Outcome::Changed } else { Outcome::Created })
    }

    pub(super) fn import_parameter(&mut self, spec: ParameterSpec, finished: Option<u64>) -> Answer {
        let (vhost, component, name) = (spec.vhost.clone(), spec.component, spec.name.clone());
        let outcome = self.put_parameter(spec)?;
        match (outcome, self.vhost_mut(&vhost)?.parameter_mut(component, &name)) {
            (Outcome::Changed, _) => {
                return Err(MetadataError::new(ErrorKind::Exists, "it exists with other settings"));
            }
            (Outcome::Created, Some(parameter)) => parameter.finished = finished,
            _ => {}
        }
        Ok(outcome)
    }
}
