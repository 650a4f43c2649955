//! Owners: free text on an object, by which two managers of one broker keep off each other's.

use std::sync::Arc;

use super::bounds::{MAX_OWNER_BYTES, check_length};
use super::{Answer, Command, ErrorKind, LinkChange, Metadata, MetadataError, Name, Object, Outcome};
use crate::ids::QueueId;

impl Metadata {
    /// Passes unless the object exists and has another owner.
    pub fn check_owner(&self, owner: &str, object: &Object) -> Result<(), MetadataError> {
        let mut scratch = self.clone();
        self.parts(object).iter().try_for_each(|part| match scratch.owner_mut(part) {
            Some(Some(other)) if &**other != owner => {
                let detail = format!("the object belongs to '{other}'");
                Err(MetadataError::new(ErrorKind::Owned(other.to_string()), detail))
            }
            _ => Ok(()),
        })
    }

    pub(super) fn run_owned(&mut self, owner: &str, command: Command, touched: &mut Vec<QueueId>) -> Answer {
        check_length("an owner", owner.len(), MAX_OWNER_BYTES)?;
        let object = Self::object_of(&command)?;
        self.check_owner(owner, &object)?;
        let outcome = self.run(command, touched)?;
        // A super stream may have taken in a stream that was there before.
        self.check_owner(owner, &object)?;
        let mut adopted = false;
        for part in self.parts(&object) {
            adopted |= self.owner_mut(&part).is_some_and(|slot| slot.replace(owner.into()).is_none());
        }
        Ok(if adopted && !outcome.is_change() { Outcome::Changed } else { outcome })
    }

    pub(super) fn release(&mut self, owner: &str, object: &Object) -> Answer {
        self.check_owner(owner, object)?;
        let missing = || MetadataError::new(ErrorKind::NotFound, "no such object");
        let mut released = false;
        for part in self.parts(object) {
            released |= self.owner_mut(&part).ok_or_else(missing)?.take().is_some();
        }
        Ok(Outcome::changed_if(released))
    }

    /// Everything that records the object's owner.
    fn parts(&self, object: &Object) -> Vec<Object> {
        match object {
            Object::SuperStream { vhost, name } => self.super_stream_parts(vhost, name),
            _ => vec![object.clone()],
        }
    }

    /// What a command creates, updates or deletes.
    pub fn object_of(command: &Command) -> Result<Object, MetadataError> {
        Ok(match command.clone() {
            Command::PutVhost(vhost) => Object::Vhost(vhost.name),
            Command::DeleteVhost { name, .. } => Object::Vhost(name),
            Command::PutUser { name, .. } | Command::DeleteUser { name } => Object::User(name),
            Command::PutPermission { vhost, user, .. } | Command::DeletePermission { vhost, user } => {
                Object::Permission { vhost, user }
            }
            Command::DeclareExchange(exchange) => {
                Object::Exchange { vhost: exchange.vhost, name: exchange.name }
            }
            Command::DeleteExchange { vhost, name, .. } => Object::Exchange { vhost, name },
            Command::PutTopicPermission { vhost, user, exchange, .. }
            | Command::DeleteTopicPermission { vhost, user, exchange: Some(exchange) } => {
                Object::TopicPermission { vhost, user, exchange }
            }
            Command::DeclareQueue(queue) | Command::ConvergeQueue(queue) => {
                Object::Queue { vhost: queue.vhost, name: queue.name }
            }
            Command::Bind(binding) | Command::Unbind(binding) => Object::Binding(binding),
            Command::PutPolicy(policy) => {
                Object::Policy { vhost: policy.vhost, kind: policy.kind, name: policy.name }
            }
            Command::DeletePolicy { vhost, kind, name } => Object::Policy { vhost, kind, name },
            Command::DeclareSuperStream(declared) | Command::ConvergeSuperStream(declared) => {
                Object::SuperStream { vhost: declared.vhost, name: declared.name }
            }
            Command::DeleteSuperStream { vhost, name, .. } => Object::SuperStream { vhost, name },
            Command::Links(LinkChange::PutParameter(it)) => {
                Object::Parameter { vhost: it.vhost, component: it.component, name: it.name }
            }
            Command::Links(LinkChange::DeleteParameter { vhost, component, name }) => {
                Object::Parameter { vhost, component, name }
            }
            _ => return Err(MetadataError::invalid("this operation cannot be made on behalf of an owner")),
        })
    }

    /// `None` if the object does not exist.
    fn owner_mut(&mut self, object: &Object) -> Option<&mut Option<Name>> {
        Some(match object {
            Object::Vhost(name) => &mut self.vhost_mut(name).ok()?.owner,
            Object::User(name) => &mut self.user_mut(name).ok()?.owner,
            Object::Permission { vhost, user } => {
                &mut Arc::make_mut(self.vhost_mut(vhost).ok()?.permissions.get_mut(user.as_str())?).owner
            }
            Object::TopicPermission { vhost, user, exchange } => {
                let by_exchange = self.vhost_mut(vhost).ok()?.topic_permissions.get_mut(user.as_str())?;
                &mut Arc::make_mut(by_exchange.get_mut(exchange.as_str())?).owner
            }
            Object::Exchange { vhost, name } | Object::SuperStream { vhost, name } => {
                &mut self.vhost_mut(vhost).ok()?.exchange_mut(name)?.owner
            }
            Object::Queue { vhost, name } => &mut self.queue_mut(self.vhost(vhost)?.queue_id(name)?)?.owner,
            Object::Binding(binding) => {
                let vhost = self.vhost_mut(&binding.vhost).ok()?;
                let id = vhost.binding_id(binding).ok()?;
                &mut vhost.exchange_mut(&binding.source)?.bindings.get_mut(&id)?.owner
            }
            Object::Parameter { vhost, component, name } => {
                &mut self.vhost_mut(vhost).ok()?.parameter_mut(*component, name)?.owner
            }
            Object::Policy { vhost, kind, name } => {
                &mut Arc::make_mut(self.vhost_mut(vhost).ok()?.policies_mut(*kind).get_mut(name.as_str())?)
                    .owner
            }
        })
    }
}
