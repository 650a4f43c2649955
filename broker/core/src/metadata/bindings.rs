//! Bindings, and the deletions that follow when one of their ends goes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_protocol::amqp091::Table;

use super::bounds::{MAX_BINDINGS_PER_VHOST, MAX_NAME_BYTES, check_length, check_room, check_table};
use super::{Answer, BindingSpec, MetadataError, Name, Outcome, Resource, Target, Vhost};
use crate::ids::QueueId;
use crate::routing::{self, Edit};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Destination {
    Queue(QueueId),
    Exchange(Name),
}

/// Tells a binding from the others of its source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BindingId {
    pub destination: Destination,
    pub key: Bytes,
    /// Sorted and encoded, so that the order in which they were sent does not matter.
    pub arguments: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub arguments: Table,
    pub owner: Option<Name>,
}

impl Target {
    pub(crate) fn resource<'a>(&'a self, vhost: &'a str) -> Resource<'a> {
        match self {
            Self::Queue(name) => Resource::queue(vhost, name),
            Self::Exchange(name) => Resource::exchange(vhost, name),
        }
    }
}

impl Vhost {
    pub fn destination(&self, target: &Target) -> Result<Destination, MetadataError> {
        let found = match target {
            Target::Queue(name) => self.queue_id(name).map(Destination::Queue),
            Target::Exchange(name) => self.exchange(name).map(|it| Destination::Exchange(it.name.clone())),
        };
        found.ok_or_else(|| target.resource(&self.name).not_found())
    }

    /// The bindings that lead to a destination, each with its source.
    pub fn bindings_to(
        &self,
        destination: Destination,
    ) -> impl Iterator<Item = (&Name, &BindingId, &Binding)> {
        let first =
            BindingId { destination: destination.clone(), key: Bytes::new(), arguments: Bytes::new() };
        self.inbound
            .range((first, Name::default())..)
            .take_while(move |(id, _)| id.destination == destination)
            .filter_map(|(id, source)| Some((source, id, self.exchange(source)?.bindings.get(id)?)))
    }

    pub fn binding_id(&self, spec: &BindingSpec) -> Result<BindingId, MetadataError> {
        check_length("a routing key", spec.key.len(), MAX_NAME_BYTES)?;
        let mut sorted = spec.arguments.clone();
        sorted.sort();
        let arguments = check_table("arguments", &sorted)?.into();
        Ok(BindingId { destination: self.destination(&spec.destination)?, key: spec.key.clone(), arguments })
    }

    pub(super) fn bind(&mut self, spec: BindingSpec) -> Answer {
        check_not_default(&spec)?;
        let no_source = || Resource::exchange(&spec.vhost, &spec.source).not_found();
        let source = self.exchange(&spec.source).ok_or_else(no_source)?;
        let id = self.binding_id(&spec)?;
        if source.bindings.contains_key(&id) {
            return Ok(Outcome::Unchanged);
        }
        routing::check_binding(source.kind, &id.key, &spec.arguments)?;
        check_room("bindings in a vhost", self.inbound.len(), MAX_BINDINGS_PER_VHOST)?;
        self.inbound.insert((id.clone(), source.name.clone()));
        let source = self.exchange_mut(&spec.source).ok_or_else(no_source)?;
        source.index.edit(Edit::Add, &id.key, &id.destination);
        source.bindings.insert(id, Binding { arguments: spec.arguments, owner: None });
        Ok(Outcome::Created)
    }

    pub(super) fn unbind(&mut self, spec: &BindingSpec) -> Answer {
        check_not_default(spec)?;
        let Ok(id) = self.binding_id(spec) else { return Ok(Outcome::Unchanged) };
        let entry = (id, Name::from(spec.source.as_str()));
        if !self.inbound.contains(&entry) {
            return Ok(Outcome::Unchanged);
        }
        if let Some(spent) = self.remove_binding(entry) {
            self.remove_destination(spent);
        }
        Ok(Outcome::Changed)
    }

    /// Removes the bindings of a queue, or an exchange with its bindings, and then every auto-delete
    /// exchange that this leaves unbound.
    pub(super) fn remove_destination(&mut self, first: Destination) {
        let mut waiting = vec![first];
        while let Some(destination) = waiting.pop() {
            if let Destination::Exchange(name) = &destination
                && let Some(exchange) = self.exchanges.remove(name)
            {
                for id in exchange.bindings.keys() {
                    self.inbound.remove(&(id.clone(), name.clone()));
                }
            }
            let inbound: Vec<_> =
                self.bindings_to(destination).map(|(source, id, _)| (id.clone(), source.clone())).collect();
            waiting.extend(inbound.into_iter().filter_map(|entry| self.remove_binding(entry)));
        }
    }

    /// Gives the source if it is auto-delete and this was its last binding.
    fn remove_binding(&mut self, entry: (BindingId, Name)) -> Option<Destination> {
        self.inbound.remove(&entry);
        let (id, name) = entry;
        let source = self.exchange_mut(&name)?;
        source.bindings.remove(&id)?;
        source.index.edit(Edit::Remove, &id.key, &id.destination);
        (source.auto_delete && source.bindings.is_empty()).then_some(Destination::Exchange(name))
    }
}

fn check_not_default(spec: &BindingSpec) -> Result<(), MetadataError> {
    if spec.source.is_empty() || matches!(&spec.destination, Target::Exchange(name) if name.is_empty()) {
        return Err(MetadataError::default_exchange());
    }
    Ok(())
}
