//! `/queues/Q`

use std::sync::Arc;

use warren_core::access::Access;
use warren_core::conversion::write_table;
use warren_core::ids::NodeId;
use warren_core::metadata::{Command, Outcome, QueueDeclaration, QueueRecord, Resource};
use warren_core::policy::kind_name;
use warren_core::queue::{Op, QueueKind, Refusal, Reply};
use warren_protocol::amqp10::{Value, encoded};

use super::fields::Fields;
use super::step::{self, Failure, Progress, Step, outcome, permitted, preview};
use crate::amqp10::terminus::declaration;
use crate::front::context::Context;
use crate::front::context::Job;
use crate::front::jobs::Answer;
use crate::front::{Error, reply_to};

pub enum Then {
    Declared(Box<QueueDeclaration>),
    /// Starts the declaration over, once the remains of its namesake are gone.
    Redeclare(Box<QueueDeclaration>),
    Counted(Description, Option<Box<QueueDeclaration>>),
    LeaderFound(Description),
    Purged(Arc<QueueRecord>),
    Deleted(Arc<QueueRecord>),
}

impl From<Then> for step::Then {
    fn from(then: Then) -> Self {
        Self::Queue(then)
    }
}

pub struct Description {
    status: u16,
    queue: Arc<QueueRecord>,
    ready: u64,
    consumers: u32,
}

pub fn get(name: &str, context: &Context) -> Progress {
    let resource = Resource::queue(&context.login.vhost, name);
    // A responder asks whether its requester is still there, and the name itself is its right to know.
    if !reply_to::is_address(name) {
        permitted(context.metadata.check_any_access(&context.login.user, resource))?;
    }
    let queue = context.metadata.queue(resource.vhost, name).ok_or_else(|| resource.not_found())?;
    Ok(count(200, queue, None))
}

pub fn put(name: &str, body: Value<'_>, context: &mut Context) -> Progress {
    let fields = Fields::of(body, &["durable", "exclusive", "auto_delete", "arguments"])?;
    if name.is_empty() {
        return Err(Failure::bad_request("a queue needs a name"));
    }
    let is_exclusive = fields.flag("exclusive", false)?;
    let declared = QueueDeclaration {
        durable: fields.flag("durable", true)?,
        auto_delete: fields.flag("auto_delete", false)?,
        exclusive: context.owner().filter(|_| is_exclusive),
        arguments: fields.arguments()?,
        ..declaration(name, context)
    };
    declare(Box::new(declared), context)
}

pub fn purge(name: &str, context: &Context) -> Progress {
    let resource = Resource::queue(&context.login.vhost, name);
    if context.node.purge_needs_configure {
        permitted(context.check(Access::Configure, resource))?;
    }
    let queue = find(resource, Access::Read, context)?.ok_or_else(|| resource.not_found())?;
    if queue.kind == QueueKind::Stream {
        return Err(Failure::bad_request(format!("purge not supported by {resource}")));
    }
    Ok(Step::Ask(queue.id, Op::Purge, Then::Purged(queue).into()))
}

pub fn delete(name: &str, context: &Context) -> Progress {
    match find(Resource::queue(&context.login.vhost, name), Access::Configure, context)? {
        Some(queue) => {
            let job = Job::DeleteQueue { queue: queue.id, if_empty: false, if_unused: false };
            Ok(Step::Start(job, Then::Deleted(queue).into()))
        }
        None if context.in_contact => Ok(removed(0)),
        None => Err(Error::no_majority().into()),
    }
}

pub fn go_on(then: Then, answer: Answer, context: &mut Context) -> Progress {
    match (then, answer) {
        (Then::Declared(declared), answer) => after_declare(declared, outcome(answer)?, context),
        (Then::Redeclare(declared), answer) => outcome(answer).and_then(|_| declare(declared, context)),
        (Then::Counted(description, _), Answer::Queue(Reply::Counts { ready, consumers })) => {
            let description = Description { ready, consumers, ..description };
            let nodes: Vec<_> = description.queue.placement.nodes().collect();
            Ok(match nodes[..] {
                [only] => description.respond(Some(only), context),
                _ => {
                    Step::Start(Job::FindLeader(description.queue.id), Then::LeaderFound(description).into())
                }
            })
        }
        (Then::Counted(description, Some(declared)), Answer::Queue(Reply::Refused(Refusal::Gone))) => {
            let job = Job::change(Command::DeleteQueue { queue: description.queue.id });
            Ok(Step::Start(job, Then::Redeclare(declared).into()))
        }
        (Then::LeaderFound(description), Answer::Leader(leader)) => Ok(description.respond(leader, context)),
        (Then::Purged(_) | Then::Deleted(_), Answer::Queue(Reply::Removed(count))) => Ok(removed(count)),
        (Then::Deleted(_), Answer::Queue(Reply::Refused(Refusal::Gone))) => Ok(removed(0)),
        (
            Then::Counted(Description { queue, .. }, _) | Then::LeaderFound(Description { queue, .. }),
            answer,
        )
        | (Then::Purged(queue) | Then::Deleted(queue), answer) => Err(match answer {
            Answer::Queue(Reply::Refused(Refusal::Gone)) => queue.resource().not_found().into(),
            // Not the 404 of AMQP 0-9-1 for a classic queue that is down, which a client would take for absence.
            _ => Error::unavailable(format!("{} did not answer in time", queue.resource())).into(),
        }),
    }
}

/// Permission comes first, so that a refusal does not tell whether the queue exists.
fn find(
    resource: Resource<'_>,
    access: Access,
    context: &Context,
) -> Result<Option<Arc<QueueRecord>>, Failure> {
    permitted(context.check(access, resource))?;
    Ok(context.unlocked_queue(resource.name)?)
}

fn declare(declared: Box<QueueDeclaration>, context: &mut Context) -> Progress {
    let command = Command::DeclareQueue((*declared).clone());
    if let Some(outcome) = preview(&command, context)? {
        return after_declare(declared, outcome, context);
    }
    if declared.exclusive.is_some() {
        context.note_exclusive(&declared.name);
    }
    Ok(Step::Start(Job::change(command), Then::Declared(declared).into()))
}

fn after_declare(declared: Box<QueueDeclaration>, outcome: Outcome, context: &mut Context) -> Progress {
    context.note_declared(&declared);
    match context.metadata.queue(&declared.vhost, &declared.name) {
        Some(queue) => Ok(count(if outcome.is_creation() { 201 } else { 200 }, queue, Some(declared))),
        // It has been deleted again already.
        None => Ok(Step::Start(
            Job::change(Command::DeclareQueue((*declared).clone())),
            Then::Declared(declared).into(),
        )),
    }
}

fn count(status: u16, queue: &Arc<QueueRecord>, declared: Option<Box<QueueDeclaration>>) -> Step {
    let (op, description) = (
        Op::Count { declared: declared.is_some() },
        Description { status, queue: queue.clone(), ready: 0, consumers: 0 },
    );
    Step::Ask(queue.id, op, Then::Counted(description, declared).into())
}

fn removed(count: u64) -> Step {
    Step::Respond(
        200,
        encoded(|out| out.map(|map| map.entry(Value::text("message_count"), Value::Ulong(count)))),
    )
}

impl Description {
    fn respond(&self, leader: Option<NodeId>, context: &Context) -> Step {
        let queue = &self.queue;
        let name_of = |node| context.metadata.roster().get(node).map(|node| Value::text(&node.info.name));
        let fields = [
            ("name", Value::text(&queue.name)),
            ("vhost", Value::text(&queue.vhost)),
            ("type", Value::text(kind_name(queue.kind))),
            ("durable", Value::Bool(queue.durable)),
            ("auto_delete", Value::Bool(queue.auto_delete)),
            ("exclusive", Value::Bool(queue.exclusive.is_some())),
            ("message_count", Value::Ulong(self.ready)),
            ("consumer_count", Value::Uint(self.consumers)),
        ];
        let body = encoded(|out| {
            out.map(|map| {
                let leader = leader.and_then(name_of).map(|name| ("leader", name));
                fields.into_iter().chain(leader).for_each(|(key, value)| map.entry(Value::text(key), value));
                map.value(Value::text("arguments"));
                write_table(&queue.arguments, false, map);
                map.value(Value::text("replicas"));
                map.array(|array| {
                    queue.placement.nodes().filter_map(name_of).for_each(|name| array.value(name))
                });
            });
        });
        Step::Respond(self.status, body)
    }
}
