//! Editing a queue in place. Its earlier arguments are remembered, since applications go on declaring them.

use serde::{Deserialize, Serialize};
use warren_protocol::amqp091::{Table, Value};

use super::bounds::{MAX_EARLIER_EDITIONS, check_table};
use super::{Answer, Metadata, MetadataError, Outcome, QueueDeclaration, QueueRecord, Resource};
use crate::ids::QueueId;
use crate::policy::arguments::{QUEUE_TYPE, check_arguments, check_same_arguments, unsupported_argument};
use crate::policy::{kind_name, parse_kind};
use crate::queue::{Overflow, QueueKind};

const LOCATORS: [&str; 2] = ["x-queue-leader-locator", "x-queue-master-locator"];
const REPLACE: &str = "declare a new queue, move the bindings to it, and delete this one once it is drained";

/// Numbers the sets of arguments that a queue has had. Sets that a declaration cannot tell apart share one.
pub type Edition = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Earlier {
    edition: Edition,
    kind: QueueKind,
    arguments: Table,
}

impl Earlier {
    fn matches(&self, queue: Resource<'_>, arguments: &Table) -> bool {
        check_same_arguments(queue, self.kind, &self.arguments, arguments).is_ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Editions {
    current: Edition,
    newest: Edition,
    /// Oldest first.
    earlier: Vec<Earlier>,
}

impl Editions {
    pub fn current(&self) -> Edition {
        self.current
    }

    pub fn has(&self, edition: Edition) -> bool {
        self.current == edition || self.earlier.iter().any(|earlier| earlier.edition == edition)
    }

    /// The arguments that are still accepted besides the present ones, oldest first.
    pub fn earlier(&self) -> impl Iterator<Item = &Table> {
        self.earlier.iter().map(|earlier| &earlier.arguments)
    }

    pub(super) fn export(&self) -> Vec<(QueueKind, Table)> {
        self.earlier.iter().map(|earlier| (earlier.kind, earlier.arguments.clone())).collect()
    }

    pub(super) fn import(earlier: Vec<(QueueKind, Table)>) -> Self {
        let current = earlier.len() as Edition;
        let numbered =
            (0..).zip(earlier).map(|(edition, (kind, arguments))| Earlier { edition, kind, arguments });
        Self { current, newest: current, earlier: numbered.collect() }
    }

    fn after(queue: &QueueRecord, arguments: &Table) -> Self {
        let mut next = queue.editions.clone();
        let old = Earlier { edition: next.current, kind: queue.kind, arguments: queue.arguments.clone() };
        if old.matches(queue.resource(), arguments) {
            return next;
        }
        next.current = match next.earlier.iter().position(|it| it.matches(queue.resource(), arguments)) {
            Some(reverted) => next.earlier.remove(reverted).edition,
            None => {
                next.newest = next.newest.wrapping_add(1);
                next.newest
            }
        };
        next.earlier.push(old);
        // The first stays: applications that nobody updates still declare what the queue was made with.
        if next.earlier.len() > MAX_EARLIER_EDITIONS {
            next.earlier.remove(1);
        }
        next
    }
}

impl QueueRecord {
    /// The edition that these arguments declare. The error compares them with the present ones.
    pub(super) fn edition_of(&self, arguments: &Table) -> Result<Edition, MetadataError> {
        match check_same_arguments(self.resource(), self.kind, &self.arguments, arguments) {
            Ok(()) => Ok(self.editions.current),
            Err(error) => {
                let earlier = self.editions.earlier.iter().find(|it| it.matches(self.resource(), arguments));
                earlier.map(|earlier| earlier.edition).ok_or(error)
            }
        }
    }

    fn cannot(&self, change: String, why: &str, way_forward: &str) -> MetadataError {
        MetadataError::invalid(format!("cannot {change} of {}: {why}; {way_forward}", self.resource()))
    }

    fn check_properties(&self, wanted: &QueueDeclaration) -> Result<(), MetadataError> {
        self.check_exclusive(None)?;
        let properties = [
            ("durable", self.durable != wanted.durable),
            ("auto_delete", self.auto_delete != wanted.auto_delete),
        ];
        match properties.into_iter().find(|&(_, differs)| differs) {
            Some((name, _)) => Err(self.cannot(format!("change '{name}'"), "it is fixed", REPLACE)),
            None => Ok(()),
        }
    }

    fn check_conversion(&self, kind: QueueKind, arguments: &Table) -> Result<(), MetadataError> {
        let why = match (self.kind, kind) {
            (from, to) if from == to => return Ok(()),
            (QueueKind::Classic, QueueKind::Quorum) if !self.durable || self.auto_delete => {
                "a quorum queue must be durable and not auto-delete"
            }
            (QueueKind::Classic, QueueKind::Quorum) => {
                let Some(name) = unsupported_argument(kind, arguments) else { return Ok(()) };
                let why = match &*name {
                    "x-max-priority" => "quorum queues always have 32 priorities",
                    _ => "quorum queues do not take it",
                };
                return Err(self.cannot(format!("carry over '{name}'"), why, "remove it in the same edit"));
            }
            (QueueKind::Quorum, QueueKind::Classic) => "its messages were confirmed as replicated",
            _ => "streams and queues store and deliver messages differently",
        };
        let (from, to) = (kind_name(self.kind), kind_name(kind));
        Err(self.cannot(format!("change from {from} to {to} the type"), why, REPLACE))
    }

    /// Taking a locator away claims nothing, and putting it back is true to how the queue was placed.
    fn check_locator(&self, arguments: &Table) -> Result<(), MetadataError> {
        let had = |value: &Value| {
            let mut editions = self.editions.earlier().chain([&self.arguments]);
            editions.any(|edition| LOCATORS.iter().any(|name| edition.get(name) == Some(value)))
        };
        match LOCATORS.into_iter().find(|name| arguments.get(name).is_some_and(|value| !had(value))) {
            Some(name) => Err(self.cannot(
                format!("change '{name}'"),
                "it only places a new queue",
                "leave it as it was, or remove it",
            )),
            None => Ok(()),
        }
    }

    /// A quorum queue takes `reject-publish-dlx` for `drop-head`, and so would drop what was confirmed.
    fn check_overflow(&self, edited: &Self) -> Result<(), MetadataError> {
        let asked = edited.effective.definition.get("overflow").or(edited.arguments.get("x-overflow"));
        if self.settings().overflow != Overflow::DropHead
            && edited.settings().overflow == Overflow::DropHead
            && edited.kind == QueueKind::Quorum
            && asked.and_then(Value::as_str) == Some("reject-publish-dlx")
        {
            return Err(self.cannot(
                "keep reject-publish-dlx as 'x-overflow'".to_owned(),
                "a full quorum queue would drop its oldest messages instead",
                "use reject-publish, in the argument or the policy that sets it",
            ));
        }
        // Queue defaults may have set it, or a policy that does not apply to quorum queues.
        let after = edited.settings();
        if self.kind != edited.kind
            && self.settings().overflow != Overflow::DropHead
            && after.overflow == Overflow::DropHead
            && after.max_length.or(after.max_bytes).is_some()
            && edited.arguments.get("x-overflow").and_then(Value::as_str) != Some("drop-head")
        {
            return Err(self.cannot(
                "carry over the overflow setting".to_owned(),
                "a full quorum queue would drop its oldest messages, where this one refuses new ones",
                "set 'x-overflow' to reject-publish or drop-head in the same edit",
            ));
        }
        Ok(())
    }
}

impl Metadata {
    /// The queue that a declaration names and the edition that it declares, if it would be accepted.
    pub fn declared_edition(&self, declared: &QueueDeclaration) -> Option<(&QueueRecord, Edition)> {
        let queue = self.queue(&declared.vhost, &declared.name)?;
        if queue.editions.earlier.is_empty() {
            return Some((queue, queue.editions.current));
        }
        let mut declared = declared.clone();
        declared.normalise(self.vhost(&queue.vhost)?);
        Some((queue, queue.edition_of(&declared.arguments).ok()?))
    }

    pub(super) fn converge_queue(&mut self, wanted: QueueDeclaration, touched: &mut Vec<QueueId>) -> Answer {
        let Some(queue) = self.queue(&wanted.vhost, &wanted.name).cloned() else {
            return self.declare_queue(wanted, touched);
        };
        queue.check_properties(&wanted)?;
        let mut arguments = wanted.arguments;
        check_table("arguments", &arguments)?;
        // Naming no type keeps the queue's own, whatever the vhost's default has become.
        let kind = match arguments.get(QUEUE_TYPE) {
            Some(name) => name.as_str().and_then(|name| parse_kind(name).ok()),
            None => Some(queue.kind),
        };
        if let Some(kind) = kind {
            arguments.insert(QUEUE_TYPE, kind_name(kind));
            queue.check_conversion(kind, &arguments)?;
        }
        let kind = check_arguments(queue.resource(), &arguments)?;
        queue.check_locator(&arguments)?;
        let mut present = queue.arguments.clone();
        present.sort();
        arguments.sort();
        if present == arguments {
            return Ok(Outcome::Unchanged);
        }
        let editions = Editions::after(&queue, &arguments);
        let mut edited = QueueRecord { kind, arguments, editions, ..QueueRecord::clone(&queue) };
        edited.effective = self.vhost_mut(&queue.vhost)?.resolve(&edited);
        queue.check_overflow(&edited)?;
        touched.push(edited.id);
        self.add_queue(edited);
        Ok(Outcome::Changed)
    }
}
