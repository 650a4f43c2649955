//! The questions that front ends ask before they act for a user.

use std::sync::Arc;

use warren_protocol::amqp091::{Table, Value};

use super::{Access, User};
use crate::ids::Millis;
use crate::metadata::{
    Command, ErrorKind, Exchange, ExchangeKind, Metadata, MetadataError, Resource, ResourceKind,
};

impl Metadata {
    pub fn authenticate(
        &self,
        user: &str,
        password: &[u8],
        from_loopback: bool,
        now: Millis,
    ) -> Option<&Arc<User>> {
        self.user(user)
            .filter(|found| found.accepts(password, now))
            .filter(|_| from_loopback || !self.is_loopback_only(user))
    }

    pub fn check_access(
        &self,
        user: &str,
        access: Access,
        resource: Resource<'_>,
    ) -> Result<(), MetadataError> {
        let is_default = resource.kind == ResourceKind::Exchange && resource.name.is_empty();
        let resource = if is_default { Resource { name: "amq.default", ..resource } } else { resource };
        if self.permission(resource.vhost, user).is_some_and(|rights| rights.allows(access, resource.name)) {
            return Ok(());
        }
        let detail = format!("{access} access to {resource} refused for user '{user}'");
        Err(MetadataError::new(ErrorKind::AccessRefused, detail))
    }

    /// For a passive declare, which any one of the three permissions allows.
    pub fn check_any_access(&self, user: &str, resource: Resource<'_>) -> Result<(), MetadataError> {
        self.check_access(user, Access::Read, resource)
            .or_else(|_| self.check_access(user, Access::Write, resource))
            .or_else(|_| self.check_access(user, Access::Configure, resource))
    }

    /// Passes unless the exchange is a topic exchange for which the user has a topic permission.
    pub fn check_topic_access(
        &self,
        user: &str,
        access: Access,
        vhost: &str,
        exchange: &Exchange,
        routing_key: &[u8],
    ) -> Result<(), MetadataError> {
        if exchange.kind != ExchangeKind::Topic {
            return Ok(());
        }
        let rights = self.vhost(vhost).and_then(|vhost| vhost.topic_permission(user, &exchange.name));
        if rights.is_none_or(|rights| rights.allows(access, routing_key)) {
            return Ok(());
        }
        let (key, resource) =
            (String::from_utf8_lossy(routing_key), Resource::exchange(vhost, &exchange.name));
        let detail = format!("{access} access to topic '{key}' in {resource} refused for user '{user}'");
        Err(MetadataError::new(ErrorKind::AccessRefused, detail))
    }

    /// Checks a change to queues, exchanges or bindings against the user's permissions.
    /// Any other command is refused: tags govern those, not permissions.
    pub fn authorize(&self, user: &str, command: &Command) -> Result<(), MetadataError> {
        match command {
            Command::DeclareQueue(queue) => {
                let resource = Resource::queue(&queue.vhost, &queue.name);
                self.authorize_declare(user, resource, &queue.arguments, "x-dead-letter-exchange")
            }
            Command::DeclareExchange(exchange) => {
                let resource = Resource::exchange(&exchange.vhost, &exchange.name);
                self.authorize_declare(user, resource, &exchange.arguments, "alternate-exchange")
            }
            Command::DeleteQueue { queue } => self
                .queue_by_id(*queue)
                .map_or(Ok(()), |queue| self.check_access(user, Access::Configure, queue.resource())),
            Command::DeleteExchange { vhost, name, .. } => {
                self.check_access(user, Access::Configure, Resource::exchange(vhost, name))
            }
            Command::Bind(binding) | Command::Unbind(binding) => {
                self.check_access(user, Access::Write, binding.destination.resource(&binding.vhost))?;
                self.check_access(user, Access::Read, Resource::exchange(&binding.vhost, &binding.source))?;
                self.exchange(&binding.vhost, &binding.source).map_or(Ok(()), |source| {
                    self.check_topic_access(user, Access::Read, &binding.vhost, source, &binding.key)
                })
            }
            Command::DeclareSuperStream(declared) | Command::ConvergeSuperStream(declared) => {
                let streams = declared.partitions.iter().map(|partition| partition.stream.as_str());
                self.authorize_super_stream(
                    user,
                    Resource::exchange(&declared.vhost, &declared.name),
                    streams,
                )
            }
            Command::DeleteSuperStream { vhost, name, streams } => {
                let streams = streams.iter().filter_map(|&id| Some(&*self.queue_by_id(id)?.name));
                self.authorize_super_stream(user, Resource::exchange(vhost, name), streams)
            }
            _ => Err(MetadataError::new(ErrorKind::AccessRefused, "permissions do not cover this operation")),
        }
    }

    /// What it takes to declare the exchange and the streams, and to bind them.
    fn authorize_super_stream<'a>(
        &self,
        user: &str,
        exchange: Resource<'_>,
        mut streams: impl Iterator<Item = &'a str>,
    ) -> Result<(), MetadataError> {
        self.check_access(user, Access::Configure, exchange)?;
        self.check_access(user, Access::Read, exchange)?;
        streams.try_for_each(|name| {
            let stream = Resource::queue(exchange.vhost, name);
            self.check_access(user, Access::Configure, stream)?;
            self.check_access(user, Access::Write, stream)
        })
    }

    /// Naming an exchange in `outlet` moves messages from the resource to that exchange.
    fn authorize_declare(
        &self,
        user: &str,
        resource: Resource<'_>,
        arguments: &Table,
        outlet: &str,
    ) -> Result<(), MetadataError> {
        self.check_access(user, Access::Configure, resource)?;
        if let Some(exchange) = arguments.get(outlet).and_then(Value::as_str) {
            self.check_access(user, Access::Read, resource)?;
            self.check_access(user, Access::Write, Resource::exchange(resource.vhost, exchange))?;
        }
        Ok(())
    }
}
