//! What a link's source or target asks for, and which queues and bindings must be made for it first.

use std::collections::VecDeque;

use bytes::Bytes;
use warren_core::conversion::queue_to_address;
use warren_core::metadata::{self, BindingSpec, Command, QueueDeclaration, Resource};
use warren_protocol::amqp10::Value;
use warren_protocol::amqp10::performative::{Source, Target};
use warren_protocol::amqp091::Table;

use super::address::{Address, MANAGEMENT};
use super::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED, Result};
use super::limits::NAME_BYTES;
use super::link::Link;
use super::publish::Destination;
use crate::front::context::Context;
use crate::front::{names, reply_to};
use crate::traffic::Figure;

/// The capability with which a dynamic source asks for direct reply-to.
pub const VOLATILE_QUEUE: &str = "rabbitmq:volatile-queue";
pub const TEMPORARY_QUEUE: &str = "temporary-queue";

pub enum Goal {
    Publish(Destination),
    Consume { queue: String },
    Requests,
    Responses,
}

pub struct Plan {
    pub changes: VecDeque<Command>,
    pub goal: Goal,
}

impl Link {
    pub fn plan_target(&mut self, target: &Target<'_>, context: &mut Context) -> Result<Plan> {
        let mut changes = VecDeque::new();
        let destination = match self.read_address(target.address)? {
            _ if target.dynamic.is_true() => {
                Destination::Queue(self.make_dynamic(target.capabilities, &mut changes, context)?)
            }
            None => Destination::Anonymous,
            Some(MANAGEMENT) => return Ok(Plan { changes, goal: Goal::Requests }),
            Some(text) => match Address::parse(text).ok_or_else(|| bad_address(text))? {
                Address::Queue(name) => Destination::Queue(name),
                Address::QueueOnDemand(name) => {
                    context.check_writable(b"")?;
                    changes.extend(declare_on_demand(&name, target.durable, context));
                    Destination::Queue(name)
                }
                Address::Exchange { name, key } | Address::Subscribable { name, key } => {
                    Destination::Exchange { name, key }
                }
            },
        };
        Ok(Plan { changes, goal: Goal::Publish(destination) })
    }

    pub fn plan_source(&mut self, source: &Source<'_>, context: &mut Context) -> Result<Plan> {
        let mut changes = VecDeque::new();
        let queue = match self.read_address(source.address)? {
            _ if source.dynamic.is_true() && has(source.capabilities, VOLATILE_QUEUE) => {
                if !self.sender.is_settled {
                    return Err(Fault::link(NOT_IMPLEMENTED, "direct reply-to needs settled deliveries"));
                }
                let declaration = reply_to::declaration(context)?;
                let name = declaration.name.clone();
                self.address = Some(queue_to_address(name.as_bytes()));
                changes.push_back(Command::DeclareQueue(declaration));
                self.temporary_queue.insert(name).clone()
            }
            _ if source.dynamic.is_true() => self.make_dynamic(source.capabilities, &mut changes, context)?,
            None => return Err(Fault::link(INVALID_FIELD, "a source needs an address")),
            Some(MANAGEMENT) => return Ok(Plan { changes, goal: Goal::Responses }),
            Some(text) => match Address::parse(text) {
                Some(Address::Queue(name)) => name,
                Some(Address::QueueOnDemand(name)) => {
                    changes.extend(declare_on_demand(&name, source.durable, context));
                    name
                }
                Some(Address::Subscribable { name, key: Some(key) }) => {
                    self.subscribe_to(name, key, &mut changes, context)?
                }
                _ => return Err(bad_address(text)),
            },
        };
        Ok(Plan { changes, goal: Goal::Consume { queue } })
    }

    fn read_address<'a>(&mut self, address: Value<'a>) -> Result<Option<&'a str>> {
        let text = address.as_str().filter(|text| text.len() <= NAME_BYTES);
        if text.is_none() && !address.is_null() {
            return Err(Fault::link(
                INVALID_FIELD,
                format!("an address is a string of at most {NAME_BYTES} bytes"),
            ));
        }
        let text = text.filter(|text| !text.is_empty());
        self.address = text.map(str::to_owned);
        Ok(text)
    }

    fn make_dynamic(
        &mut self,
        wanted: Value<'_>,
        changes: &mut VecDeque<Command>,
        context: &mut Context,
    ) -> Result<String> {
        if wanted.several().next().is_some() && !has(wanted, TEMPORARY_QUEUE) {
            return Err(Fault::link(NOT_IMPLEMENTED, "a dynamic node can only be a temporary queue"));
        }
        let name = self.make_temporary("amq.dyn", changes, context)?;
        self.address = Some(queue_to_address(name.as_bytes()));
        Ok(name)
    }

    fn make_temporary(
        &mut self,
        prefix: &str,
        changes: &mut VecDeque<Command>,
        context: &mut Context,
    ) -> Result<String> {
        let name = names::generate(prefix)?;
        context.note_exclusive(&name);
        changes.push_back(Command::DeclareQueue(QueueDeclaration {
            durable: false,
            exclusive: context.owner(),
            server_named: true,
            ..declaration(&name, context)
        }));
        Ok(self.temporary_queue.insert(name).clone())
    }

    fn subscribe_to(
        &mut self,
        source: String,
        key: String,
        changes: &mut VecDeque<Command>,
        context: &mut Context,
    ) -> Result<String> {
        let vhost = context.login.vhost.to_string();
        let queue = self.make_temporary("amq.gen", changes, context)?;
        let missing = context
            .metadata
            .exchange(&vhost, &source)
            .is_none()
            .then(|| Resource::exchange(&vhost, &source).not_found());
        let (destination, key) = (metadata::Target::Queue(queue.clone()), Bytes::from(key));
        let bind = Command::Bind(BindingSpec { vhost, source, destination, key, arguments: Table::new() });
        // Before the queue is made, and permission first, so that a refusal does not tell what exists.
        context.metadata.authorize(&context.login.user, &bind)?;
        missing.map_or(Ok(()), Err)?;
        changes.push_back(bind);
        Ok(queue)
    }
}

pub fn has(capabilities: Value<'_>, name: &str) -> bool {
    capabilities.several().any(|capability| capability.as_str() == Some(name))
}

pub fn declaration(name: &str, context: &mut Context) -> QueueDeclaration {
    context.counts[Figure::QueuesDeclared as usize] += 1;
    QueueDeclaration::new(&*context.login.vhost, name, (context.node.site)())
}

/// A classic queue, which outlasts a restart only if the terminus is durable.
fn declare_on_demand(name: &str, durability: Value<'_>, context: &mut Context) -> Option<Command> {
    context.metadata.queue(&context.login.vhost, name).is_none().then(|| {
        Command::DeclareQueue(QueueDeclaration {
            durable: durability.to::<u32>().is_some_and(|level| level > 0),
            arguments: Table::new().with("x-queue-type", "classic"),
            ..declaration(name, context)
        })
    })
}

fn bad_address(text: &str) -> Fault {
    Fault::link(INVALID_FIELD, format!("bad address '{text}'"))
}
