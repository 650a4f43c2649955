//! The metadata as a list of objects that another cluster can import.
//!
//! A definition names what it refers to, and has no id, placement or owner: those belong to one cluster.

use std::fmt;

use serde::{Deserialize, Serialize};
use warren_protocol::amqp091::Table;

use super::{
    BindingSpec, Command, Destination, ExchangeDeclaration, Limit, LinkChange, Metadata, ParameterSpec,
    PolicySpec, QueueDeclaration, QueueRecord, Resource, Target, Vhost,
};
use crate::access::{PasswordHash, PreviousPassword};
use crate::policy::PolicyKind;
use crate::queue::QueueKind;
use crate::roster::Site;

/// One refers only to those of earlier variants. A super stream is its exchange, streams and bindings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    Vhost(VhostDefinition),
    Policy(PolicySpec),
    Exchange(ExchangeDeclaration),
    Queue(QueueDefinition),
    Binding(BindingSpec),
    VhostLimit { vhost: String, limit: Limit, value: i64 },
    User(UserDefinition),
    UserLimit { user: String, limit: Limit, value: i64 },
    Permission { vhost: String, user: String, configure: String, write: String, read: String },
    TopicPermission { vhost: String, user: String, exchange: String, write: String, read: String },
    VhostProtection { vhost: String },
    GlobalParameter { name: String, value: String },
    LinkHosts { vhost: String, hosts: Vec<String> },
    Parameter { spec: ParameterSpec, finished: Option<u64> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VhostDefinition {
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_type: QueueKind,
    pub queue_defaults: Table,
}

/// Of a durable queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueDefinition {
    pub vhost: String,
    pub name: String,
    pub auto_delete: bool,
    pub arguments: Table,
    /// The types and arguments from before edits, which applications may still declare. Oldest first.
    pub earlier: Vec<(QueueKind, Table)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserDefinition {
    pub name: String,
    pub password_hash: PasswordHash,
    pub tags: Vec<String>,
    pub previous_password: Option<PreviousPassword>,
    pub loopback_only: bool,
}

impl Definition {
    /// Whether messages need it. The others let clients in, or limit them.
    pub fn is_topology(&self) -> bool {
        matches!(
            self,
            Self::Vhost(_) | Self::Policy(_) | Self::Exchange(_) | Self::Queue(_) | Self::Binding(_)
        )
    }

    /// The ordinary command that costs a node as much, if that has patterns or adds to the topology.
    pub fn costs_as(&self, site: &Site) -> Option<Command> {
        Some(match self.clone() {
            Self::Policy(policy) => Command::PutPolicy(policy),
            Self::Exchange(exchange) => Command::DeclareExchange(exchange),
            Self::Queue(QueueDefinition { vhost, name, arguments, .. }) => {
                Command::DeclareQueue(QueueDeclaration {
                    arguments,
                    ..QueueDeclaration::new(vhost, name, site.clone())
                })
            }
            Self::Binding(binding) => Command::Bind(binding),
            Self::Permission { vhost, user, configure, write, read } => {
                Command::PutPermission { vhost, user, configure, write, read }
            }
            Self::TopicPermission { vhost, user, exchange, write, read } => {
                Command::PutTopicPermission { vhost, user, exchange, write, read }
            }
            Self::Parameter { spec, .. } => Command::Links(LinkChange::PutParameter(spec)),
            Self::LinkHosts { vhost, hosts } => {
                Command::Links(LinkChange::SetHosts { vhost, hosts: Some(hosts) })
            }
            Self::Vhost(_)
            | Self::VhostLimit { .. }
            | Self::User(_)
            | Self::UserLimit { .. }
            | Self::VhostProtection { .. }
            | Self::GlobalParameter { .. } => return None,
        })
    }

    pub fn plural(&self) -> &'static str {
        match self {
            Self::Vhost(_) => "vhosts",
            Self::Policy(PolicySpec { kind: PolicyKind::Regular, .. }) => "policies",
            Self::Policy(_) => "operator_policies",
            Self::Exchange(_) => "exchanges",
            Self::Queue(_) => "queues",
            Self::Binding(_) => "bindings",
            Self::VhostLimit { .. } | Self::UserLimit { .. } => "limits",
            Self::User(_) => "users",
            Self::Permission { .. } => "permissions",
            Self::TopicPermission { .. } => "topic_permissions",
            Self::VhostProtection { .. } => "vhost_protections",
            Self::GlobalParameter { .. } => "global_parameters",
            Self::LinkHosts { .. } => "link_hosts",
            Self::Parameter { .. } => "parameters",
        }
    }
}

/// Names the object, and shows none of its settings.
impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vhost(vhost) => write!(f, "vhost '{}'", vhost.name),
            Self::Policy(it) => write!(f, "{} '{}' in vhost '{}'", it.kind.noun(), it.name, it.vhost),
            Self::Exchange(it) => Resource::exchange(&it.vhost, &it.name).fmt(f),
            Self::Queue(it) => Resource::queue(&it.vhost, &it.name).fmt(f),
            Self::Binding(it) => {
                let destination = it.destination.resource(&it.vhost);
                write!(f, "binding from exchange '{}' to {destination}", it.source)
            }
            Self::VhostLimit { vhost, limit, .. } => write!(f, "limit {} of vhost '{vhost}'", limit.name()),
            Self::User(user) => write!(f, "user '{}'", user.name),
            Self::UserLimit { user, limit, .. } => write!(f, "limit {} of user '{user}'", limit.name()),
            Self::Permission { vhost, user, .. } => write!(f, "permission of '{user}' in vhost '{vhost}'"),
            Self::TopicPermission { vhost, user, exchange, .. } => {
                write!(f, "topic permission of '{user}' on {}", Resource::exchange(vhost, exchange))
            }
            Self::VhostProtection { vhost } => write!(f, "protection of vhost '{vhost}'"),
            Self::GlobalParameter { name, .. } => write!(f, "global parameter '{name}'"),
            Self::LinkHosts { vhost, .. } => write!(f, "link hosts of vhost '{vhost}'"),
            Self::Parameter { spec, .. } => {
                write!(f, "{} '{}' in vhost '{}'", spec.component.name(), spec.name, spec.vhost)
            }
        }
    }
}

impl VhostDefinition {
    pub(super) fn of(vhost: &Vhost) -> Self {
        Self {
            name: vhost.name.to_string(),
            description: vhost.description.to_string(),
            tags: vhost.tags.to_vec(),
            default_queue_type: vhost.default_queue_type,
            queue_defaults: Table::clone(&vhost.queue_defaults),
        }
    }
}

impl QueueDefinition {
    fn of(queue: &QueueRecord) -> Self {
        Self {
            vhost: queue.vhost.to_string(),
            name: queue.name.to_string(),
            auto_delete: queue.auto_delete,
            arguments: queue.arguments.clone(),
            earlier: queue.editions.export(),
        }
    }
}

impl Metadata {
    /// All but the queues that are not durable, their bindings, and the exchanges that every vhost has.
    /// They come in an order in which they can be imported.
    pub fn definitions(&self) -> Vec<Definition> {
        let mut all: Vec<_> = self.vhosts().map(|it| Definition::Vhost(VhostDefinition::of(it))).collect();
        all.extend(self.vhosts().flat_map(policies_of));
        all.extend(self.vhosts().flat_map(exchanges_of));
        let durable = self.queues().filter(|queue| queue.durable);
        all.extend(durable.map(|queue| Definition::Queue(QueueDefinition::of(queue))));
        all.extend(self.vhosts().flat_map(|vhost| self.bindings_of(vhost)));
        for vhost in self.vhosts() {
            let of = |(limit, value)| Definition::VhostLimit { vhost: vhost.name.to_string(), limit, value };
            all.extend(vhost.limits.iter().map(of));
        }
        all.extend(self.users().filter_map(|user| self.user_definition(&user.name)).map(Definition::User));
        for user in self.users() {
            let of = |(limit, value)| Definition::UserLimit { user: user.name.to_string(), limit, value };
            all.extend(user.limits.iter().map(of));
        }
        all.extend(self.vhosts().flat_map(permissions_of));
        all.extend(self.vhosts().flat_map(topic_permissions_of));
        let protected = self.vhosts().filter(|vhost| vhost.is_protected);
        all.extend(protected.map(|vhost| Definition::VhostProtection { vhost: vhost.name.to_string() }));
        let parameter = |(name, value): (&str, &str)| Definition::GlobalParameter {
            name: name.into(),
            value: value.into(),
        };
        all.extend(self.global_parameters().map(parameter));
        all.extend(self.vhosts().filter_map(|vhost| {
            Some(Definition::LinkHosts {
                vhost: vhost.name.to_string(),
                hosts: vhost.link_hosts.as_ref()?.to_vec(),
            })
        }));
        let of_links = self.vhosts().flat_map(Vhost::parameters);
        all.extend(of_links.map(|it| Definition::Parameter { spec: it.spec.clone(), finished: it.finished }));
        all
    }

    pub(super) fn user_definition(&self, name: &str) -> Option<UserDefinition> {
        self.user(name).map(|user| UserDefinition {
            name: name.to_owned(),
            password_hash: user.password_hash.clone(),
            tags: user.tags.clone(),
            previous_password: user.previous_password.clone(),
            loopback_only: self.was_made_loopback_only(name),
        })
    }

    fn bindings_of<'a>(&'a self, vhost: &'a Vhost) -> impl Iterator<Item = Definition> {
        let bindings = vhost.exchanges().flat_map(|source| source.bindings().map(move |it| (source, it)));
        bindings.filter_map(|(source, (id, binding))| {
            let destination = match &id.destination {
                Destination::Exchange(name) => Target::Exchange(name.to_string()),
                Destination::Queue(id) => {
                    Target::Queue(self.queue_by_id(*id).filter(|queue| queue.durable)?.name.to_string())
                }
            };
            Some(Definition::Binding(BindingSpec {
                vhost: vhost.name.to_string(),
                source: source.name.to_string(),
                destination,
                key: id.key.clone(),
                arguments: binding.arguments.clone(),
            }))
        })
    }
}

fn policies_of(vhost: &Vhost) -> impl Iterator<Item = Definition> {
    [PolicyKind::Regular, PolicyKind::Operator].into_iter().flat_map(move |kind| {
        vhost.policies(kind).map(move |policy| {
            Definition::Policy(PolicySpec {
                vhost: vhost.name.to_string(),
                kind,
                name: policy.name.to_string(),
                pattern: policy.pattern.as_str().to_owned(),
                apply_to: policy.apply_to,
                priority: policy.priority,
                definition: policy.definition.clone(),
            })
        })
    })
}

fn exchanges_of(vhost: &Vhost) -> impl Iterator<Item = Definition> {
    let is_declared = |name: &str| !name.is_empty() && !Resource::exchange(&vhost.name, name).is_reserved();
    vhost.exchanges().filter(move |exchange| is_declared(&exchange.name)).map(|exchange| {
        Definition::Exchange(ExchangeDeclaration {
            vhost: vhost.name.to_string(),
            name: exchange.name.to_string(),
            kind: exchange.kind.name().to_owned(),
            durable: exchange.durable,
            auto_delete: exchange.auto_delete,
            internal: exchange.internal,
            arguments: Table::clone(&exchange.arguments),
        })
    })
}

fn permissions_of(vhost: &Vhost) -> impl Iterator<Item = Definition> {
    vhost.permissions().map(|(user, permission)| Definition::Permission {
        vhost: vhost.name.to_string(),
        user: user.to_string(),
        configure: permission.configure.as_str().to_owned(),
        write: permission.write.as_str().to_owned(),
        read: permission.read.as_str().to_owned(),
    })
}

fn topic_permissions_of(vhost: &Vhost) -> impl Iterator<Item = Definition> {
    vhost.topic_permissions().map(|(user, exchange, permission)| Definition::TopicPermission {
        vhost: vhost.name.to_string(),
        user: user.to_string(),
        exchange: exchange.to_string(),
        write: permission.write.clone(),
        read: permission.read.clone(),
    })
}
