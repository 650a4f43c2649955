//! Exchanges: declaring and deleting them.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use warren_protocol::amqp091::{Table, Value};

use super::bounds::{MAX_EXCHANGES_PER_VHOST, check_name, check_room, check_table};
use super::values::{check_same_argument, check_same_field};
use super::{
    Answer, Binding, BindingId, ErrorKind, ExchangeDeclaration, MetadataError, Name, Outcome, Resource, Vhost,
};
use crate::policy::{ALTERNATE_EXCHANGE, Policy, ranked};
use crate::routing::{self, Index};

const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";
const PREDECLARED: [(&str, ExchangeKind); 7] = [
    ("", ExchangeKind::Direct),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    ("amq.topic", ExchangeKind::Topic),
    (TRACE_EXCHANGE, ExchangeKind::Topic),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    #[default]
    Direct,
    Fanout,
    Headers,
    Topic,
    ConsistentHash,
    /// A fanout that drops what has made its hops. Federation links declare it, so it is not in `ALL`.
    FederationUpstream,
}

impl ExchangeKind {
    pub const ALL: [Self; 5] = [Self::Direct, Self::Fanout, Self::Headers, Self::Topic, Self::ConsistentHash];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Headers => "headers",
            Self::Topic => "topic",
            Self::ConsistentHash => "x-consistent-hash",
            Self::FederationUpstream => "x-federation-upstream",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub name: Name,
    pub kind: ExchangeKind,
    /// Compared on redeclaration. An exchange outlives a restart either way.
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Arc<Table>,
    pub owner: Option<Name>,
    pub(super) bindings: OrdMap<BindingId, Binding>,
    #[serde(skip)]
    pub(super) index: Index,
    #[serde(skip)]
    pub policy: Option<Name>,
    #[serde(skip)]
    alternate: Option<Name>,
}

/// Lets `Arc` compare addresses first, so that finding what a command changed walks no other exchange's index.
impl Eq for Exchange {}

impl Exchange {
    pub(super) fn is_super_stream(&self) -> bool {
        self.arguments.get(super::super_streams::MARK).is_some()
    }

    /// The bindings that have this exchange as their source, ordered by destination.
    pub fn bindings(&self) -> impl Iterator<Item = (&BindingId, &Binding)> {
        self.bindings.iter()
    }

    /// Where messages go that match no binding: from the argument, or else the policy.
    pub fn alternate(&self) -> Option<&str> {
        self.alternate.as_deref()
    }

    pub(crate) fn index(&self) -> &Index {
        &self.index
    }

    pub(super) fn follow(&mut self, policy: Option<&Policy>) {
        let from_policy = policy.and_then(|policy| policy.definition.get(ALTERNATE_EXCHANGE));
        let alternate = self.arguments.get(ALTERNATE_EXCHANGE).or(from_policy);
        self.alternate = alternate.and_then(Value::as_str).map(Name::from);
        self.policy = policy.map(|policy| policy.name.clone());
    }
}

impl Vhost {
    pub(super) fn predeclare_exchanges(&mut self) {
        for (name, kind) in PREDECLARED {
            let internal = name == TRACE_EXCHANGE;
            self.add_exchange(Exchange {
                name: name.into(),
                kind,
                durable: true,
                internal,
                ..Exchange::default()
            });
        }
    }

    pub(super) fn declare_exchange(&mut self, declared: ExchangeDeclaration) -> Answer {
        let ExchangeDeclaration { vhost, name, kind, durable, auto_delete, internal, arguments } = declared;
        let resource = Resource::exchange(&vhost, &name);
        let mut kinds = ExchangeKind::ALL.into_iter().chain([ExchangeKind::FederationUpstream]);
        let kind = (kinds.find(|known| known.name() == kind))
            .ok_or_else(|| MetadataError::invalid(format!("unknown exchange type '{kind}'")))?;
        if name.is_empty() {
            return Err(MetadataError::default_exchange());
        }
        check_table("arguments", &arguments)?;
        if let Some(current) = self.exchange(&name) {
            check_same_field(resource, "type", current.kind.name(), kind.name())?;
            check_same_field(resource, "durable", current.durable, durable)?;
            check_same_field(resource, "auto_delete", current.auto_delete, auto_delete)?;
            check_same_field(resource, "internal", current.internal, internal)?;
            check_same_argument(resource, ALTERNATE_EXCHANGE, &current.arguments, &arguments)?;
            return Ok(Outcome::Unchanged);
        }
        resource.check_unreserved()?;
        check_name("an exchange's name", &name)?;
        check_room("exchanges in a vhost", self.exchanges.len(), MAX_EXCHANGES_PER_VHOST)?;
        routing::check_exchange(kind, &arguments)?;
        if let Some(value) = arguments.get(ALTERNATE_EXCHANGE).filter(|value| value.as_str().is_none()) {
            let detail =
                format!("invalid type '{}' for arg '{ALTERNATE_EXCHANGE}' in {resource}", value.type_name());
            return Err(MetadataError::invalid(detail));
        }
        let (name, arguments) = (name.into(), Arc::new(arguments));
        self.add_exchange(Exchange {
            name,
            kind,
            durable,
            auto_delete,
            internal,
            arguments,
            ..Exchange::default()
        });
        Ok(Outcome::Created)
    }

    /// Adds or replaces an exchange, and works out everything that is derived from it.
    pub(super) fn add_exchange(&mut self, mut exchange: Exchange) {
        exchange.follow(self.exchange_policy(&exchange.name).as_deref());
        exchange.index = Index::new(exchange.kind);
        for id in exchange.bindings.keys() {
            exchange.index.edit(routing::Edit::Add, &id.key, &id.destination);
            self.inbound.insert((id.clone(), exchange.name.clone()));
        }
        self.exchanges.insert(exchange.name.clone(), Arc::new(exchange));
    }

    pub(super) fn exchange_policy(&self, name: &str) -> Option<Arc<Policy>> {
        ranked(&self.policies, |policy| policy.selects_exchange(name)).first().map(|&policy| policy.clone())
    }

    pub(super) fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Answer {
        let resource = Resource::exchange(&self.name, name);
        if name.is_empty() {
            return Err(MetadataError::default_exchange());
        }
        if resource.is_reserved() {
            let detail = format!("deletion of system {resource} not allowed");
            return Err(MetadataError::new(ErrorKind::AccessRefused, detail));
        }
        let Some(exchange) = self.exchange(name) else { return Ok(Outcome::Unchanged) };
        if if_unused && !exchange.bindings.is_empty() {
            return Err(MetadataError::new(ErrorKind::InUse, format!("{resource} in use")));
        }
        self.remove_destination(super::Destination::Exchange(exchange.name.clone()));
        Ok(Outcome::Changed)
    }

    pub(super) fn exchange_mut(&mut self, name: &str) -> Option<&mut Exchange> {
        self.exchanges.get_mut(name).map(Arc::make_mut)
    }
}
