//! Queues: declaring and deleting them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_protocol::amqp091::{Table, Value};

use super::bounds::{MAX_QUEUES, check_name, check_room, check_table};
use super::values::check_same_field;
use super::{
    Answer, Destination, Editions, ErrorKind, Limit, Metadata, MetadataError, Name, Outcome,
    QueueDeclaration, Resource, Vhost,
};
use crate::ids::{ClientId, Incarnation, QueueId};
use crate::policy::arguments::{QUEUE_TYPE, check_arguments, module_name};
use crate::policy::{Effective, kind_name, parse_kind};
use crate::queue::{QueueKind, Settings};
use crate::roster::{Leader, Placement};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueRecord {
    pub id: QueueId,
    pub vhost: Name,
    pub name: Name,
    pub kind: QueueKind,
    /// False for an exclusive queue, however it was declared.
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive: Option<(Incarnation, ClientId)>,
    /// As declared or last edited, with `x-queue-type` filled in.
    pub arguments: Table,
    pub placement: Placement,
    pub owner: Option<Name>,
    #[serde(default)]
    pub editions: Editions,
    #[serde(skip)]
    pub(super) effective: Effective,
}

impl QueueRecord {
    /// How the names of direct reply-to's queues begin. Only the broker can declare such a name.
    pub const REPLY_PREFIX: &str = "amq.rabbitmq.reply-to.";

    /// Direct reply-to's queues are internal: no list, policy or vhost limit covers them.
    pub fn is_for_replies(&self) -> bool {
        self.name.starts_with(Self::REPLY_PREFIX)
    }

    pub fn can_federate(&self) -> bool {
        self.kind != QueueKind::Stream
            && self.exclusive.is_none()
            && self.arguments.get(crate::policy::INTERNAL_PURPOSE).is_none()
    }

    pub fn settings(&self) -> &Settings {
        &self.effective.settings
    }

    /// Not capped by the number of nodes.
    pub fn target_replicas(&self) -> usize {
        let configured = self.effective.target_replicas;
        self.placement.by_hand.filter(|it| it.instead_of == configured).map_or(configured, |it| it.members)
    }

    pub fn effective(&self) -> &Effective {
        &self.effective
    }

    pub fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.name)
    }

    /// Whether this connection may do more with the queue than publish to it.
    pub fn check_exclusive(&self, client: Option<(Incarnation, ClientId)>) -> Result<(), MetadataError> {
        if self.exclusive.is_none() || self.exclusive == client { Ok(()) } else { Err(self.locked()) }
    }

    fn locked(&self) -> MetadataError {
        let detail = format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on another connection \
             or the exclusive property value does not match that of the original declaration.",
            self.resource()
        );
        MetadataError::new(ErrorKind::Locked, detail)
    }

    fn check_redeclaration(&self, declared: &QueueDeclaration) -> Result<(), MetadataError> {
        if self.exclusive != declared.exclusive {
            return Err(self.locked());
        }
        check_same_field(self.resource(), "durable", self.durable, declared.durable)?;
        check_same_field(self.resource(), "auto_delete", self.auto_delete, declared.auto_delete)?;
        self.edition_of(&declared.arguments).map(drop)
    }
}

impl QueueDeclaration {
    /// The first property that only a classic queue can have.
    fn temporary_property(&self) -> Option<&'static str> {
        let properties = [
            (self.auto_delete, "auto-delete"),
            (self.exclusive.is_some(), "exclusive-owner"),
            (!self.durable, "non-durable"),
        ];
        properties.into_iter().find(|&(set, _)| set).map(|(_, name)| name)
    }

    pub(super) fn normalise(&mut self, vhost: &Vhost) {
        self.durable &= self.exclusive.is_none();
        let named = self.arguments.get(QUEUE_TYPE).map(Value::as_str);
        let kind = match named {
            None | Some(Some("" | "undefined")) => match self.temporary_property() {
                Some(_) => Some(QueueKind::Classic),
                None => Some(vhost.default_queue_type),
            },
            Some(name) => name.and_then(|name| parse_kind(name).ok()),
        };
        if let Some(kind) = kind {
            self.arguments.insert(QUEUE_TYPE, kind_name(kind));
        }
    }

    fn check_new(&self, vhost: &Vhost) -> Result<QueueKind, MetadataError> {
        let resource = Resource::queue(&self.vhost, &self.name);
        check_name("a queue's name", &self.name)?;
        let kind = check_arguments(resource, &self.arguments)?;
        if kind != QueueKind::Classic {
            if self.server_named {
                let detail = format!("Cannot declare a server-named queue of type {}", module_name(kind));
                return Err(MetadataError::invalid(detail));
            }
            if let Some(property) = self.temporary_property() {
                return Err(MetadataError::invalid(format!("invalid property '{property}' for {resource}")));
            }
        }
        match vhost.limits.get(Limit::MaxQueues).filter(|_| !self.name.starts_with(QueueRecord::REPLY_PREFIX))
        {
            Some(limit) if vhost.queue_count() as u64 >= limit => Err(MetadataError::invalid(format!(
                "cannot declare queue '{}': queue limit in vhost '{}' ({limit}) is reached",
                self.name, self.vhost
            ))),
            _ => Ok(kind),
        }
    }
}

impl Metadata {
    /// What is set on the queue and does not do what it seems to.
    pub fn queue_warnings(&self, queue: &QueueRecord) -> Vec<String> {
        let mut warnings = queue.effective.warnings.clone();
        if let Some(target) = &queue.settings().dead_letter
            && self.exchange(&queue.vhost, &target.exchange).is_none()
        {
            let fate = if target.at_least_once { "held" } else { "dropped" };
            warnings.push(format!(
                "dead-letter-exchange '{}' does not exist: dead letters are {fate}",
                target.exchange
            ));
        }
        warnings
    }

    pub(super) fn declare_queue(
        &mut self,
        mut declared: QueueDeclaration,
        touched: &mut Vec<QueueId>,
    ) -> Answer {
        let vhost = self.vhost(&declared.vhost).ok_or_else(|| MetadataError::no_vhost(&declared.vhost))?;
        if !declared.server_named {
            Resource::queue(&declared.vhost, &declared.name).check_unreserved()?;
        }
        declared.normalise(vhost);
        check_table("arguments", &declared.arguments)?;
        if let Some(current) = self.queue(&declared.vhost, &declared.name) {
            current.check_redeclaration(&declared)?;
            return Ok(Outcome::Queue { id: current.id, created: false });
        }
        let kind = declared.check_new(vhost)?;
        check_room("queues", self.queues.len(), MAX_QUEUES)?;
        // Nothing would ever delete a queue whose declaration is applied after its node's end.
        if self.roster.is_removed(declared.site.node)
            || declared.exclusive.is_some_and(|(incarnation, _)| self.roster.has_ended(incarnation))
        {
            return Err(MetadataError::invalid("the node that declared the queue has stopped"));
        }
        let id = QueueId(self.last_queue + 1);
        let mut queue = QueueRecord {
            id,
            vhost: vhost.name.clone(),
            name: declared.name.into(),
            kind,
            durable: declared.durable,
            auto_delete: declared.auto_delete,
            exclusive: declared.exclusive,
            arguments: declared.arguments,
            placement: Placement::default(),
            owner: None,
            editions: Editions::default(),
            effective: Effective::default(),
        };
        queue.effective = vhost.resolve(&queue);
        let leader = match (queue.durable, queue.effective.balanced) {
            (false, _) => Leader::Pinned,
            (true, true) => Leader::Balanced,
            (true, false) => Leader::ClientLocal,
        };
        queue.placement = self.roster.place(id, queue.target_replicas(), leader, &declared.site);
        self.last_queue = id.0;
        self.add_queue(queue);
        touched.push(id);
        Ok(Outcome::Queue { id, created: true })
    }

    pub(super) fn add_queue(&mut self, queue: QueueRecord) {
        if let Ok(vhost) = self.vhost_mut(&queue.vhost) {
            vhost.queues.insert(queue.name.clone(), queue.id);
        }
        self.hosted.extend(queue.placement.nodes().map(|node| (node, queue.durable, queue.id)));
        self.queues.insert(queue.id, Arc::new(queue));
    }

    pub(super) fn forget_hosts(&mut self, queue: &QueueRecord) {
        for node in queue.placement.nodes() {
            self.hosted.remove(&(node, queue.durable, queue.id));
        }
    }

    pub(super) fn delete_queue(&mut self, id: QueueId, touched: &mut Vec<QueueId>) -> Outcome {
        let Some(queue) = self.queues.remove(&id) else { return Outcome::Unchanged };
        self.forget_hosts(&queue);
        if let Ok(vhost) = self.vhost_mut(&queue.vhost) {
            vhost.queues.remove(&queue.name);
            vhost.remove_destination(Destination::Queue(id));
        }
        touched.push(id);
        Outcome::Changed
    }
}
