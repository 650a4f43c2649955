//! From a client's attach to the answer, which may have to wait for the metadata and for a queue.

use std::sync::Arc;

use warren_core::access::Access;
use warren_core::ids::ConsumerId;
use warren_core::metadata::{Command, QueueRecord, Resource};
use warren_core::queue::{ConsumeOptions, Op, QueueKind, Reply};
use warren_protocol::amqp10::performative::{
    Attach, Modified, Performative, RECEIVER, SEND_SETTLED, SEND_UNSETTLED, SENDER, Source, Target,
};
use warren_protocol::amqp10::{Value, encoded};

use super::consume::Consumer;
use super::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED, Result, required};
use super::filters::{self, Wishes};
use super::handshake::symbols;
use super::limits::NAME_BYTES;
use super::link::{Link, Next, Role};
use super::receive::Receiver;
use super::terminus::{Goal, Plan, TEMPORARY_QUEUE, VOLATILE_QUEUE};
use super::wire::Wire;
use crate::front::context::Context;
use crate::front::context::Job;
use crate::front::feed::{Form, Reading};
use crate::front::{Error, reply_to};

const OUTCOMES: [&str; 4] =
    ["amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list"];
const SETTLE_FIRST: Value<'static> = Value::Ubyte(0);

/// It was read once already, when it came.
fn read(mut body: &[u8]) -> Attach<'_> {
    if let Ok(Performative::Attach(attach)) = Performative::take(&mut body) {
        attach
    } else {
        Attach::default()
    }
}

impl Link {
    pub fn on_attach(&mut self, attach: &Attach<'_>, wire: &mut Wire, context: &mut Context) -> Result {
        let name = attach.name.as_str().filter(|name| name.len() <= NAME_BYTES);
        let name = name.ok_or_else(|| {
            Fault::session(INVALID_FIELD, format!("a link's name is a string of at most {NAME_BYTES} bytes"))
        })?;
        self.name = name.to_owned();
        if attach.unsettled.entries().next().is_some() || attach.incomplete_unsettled.is_true() {
            return Err(Fault::link(NOT_IMPLEMENTED, "resuming a link is not supported"));
        }
        let plan = if attach.role.is_true() {
            self.sender.is_settled = attach.snd_settle_mode == SEND_SETTLED;
            self.sender.max_message_size = attach.max_message_size.to().filter(|&size| size > 0);
            let source = Source::of(attach.source)
                .ok_or_else(|| Fault::link(INVALID_FIELD, "a source is required"))?;
            self.plan_source(&source, context)?
        } else {
            let target = Target::of(attach.target).ok_or_else(|| match attach.target {
                Value::Described(_) => Fault::link(NOT_IMPLEMENTED, "transactions are not supported"),
                _ => Fault::link(INVALID_FIELD, "a target is required"),
            })?;
            self.plan_target(&target, context)?
        };
        self.prepare(plan, wire, context)
    }

    /// Makes the next change of the plan, or else takes up the link's role.
    pub fn prepare(&mut self, mut plan: Plan, wire: &mut Wire, context: &mut Context) -> Result {
        while let Some(change) = plan.changes.pop_front() {
            let is_for_replies = matches!(&change, Command::DeclareQueue(it) if it.server_named && reply_to::is_address(&it.name));
            if is_for_replies || context.preview(&change)?.is_none() {
                self.start(Job::change(change), Next::Prepare(plan), context);
                return Ok(());
            }
        }
        let body = self.unanswered.clone().unwrap_or_default();
        let attach = read(&body);
        let destination = match plan.goal {
            Goal::Consume { queue } => return self.subscribe(&queue, &attach, context),
            Goal::Responses => {
                (self.role, self.sender.is_settled) = (Role::Responses, true);
                self.answer_receiver(wire, context);
                return Ok(());
            }
            Goal::Requests => None,
            Goal::Publish(destination) => Some(destination.checked(context)?),
        };
        let delivery_count = required(attach.initial_delivery_count, "initial-delivery-count")?;
        let receiver = Receiver::new(destination, delivery_count, attach.snd_settle_mode.to(), context);
        self.answer_sender(receiver.max_message_size, wire, context);
        self.role = Role::Receiver(Box::new(receiver));
        Ok(())
    }

    fn subscribe(&mut self, name: &str, attach: &Attach<'_>, context: &mut Context) -> Result {
        let source = Source::of(attach.source).unwrap_or_default();
        let queue = readable_queue(name, source.dynamic.is_true(), context)?;
        let options = consume_options(attach.properties, &queue)?;
        if source.distribution_mode.as_str().is_some_and(|mode| mode != distribution_mode(&queue)) {
            let detail =
                format!("{} only has the distribution mode {}", queue.resource(), distribution_mode(&queue));
            return Err(Fault::link(NOT_IMPLEMENTED, detail));
        }
        let Wishes { position, filter, selector } = filters::read(source.filter, &queue)?;
        let consumer = ConsumerId { client: context.client, serial: self.serial.0 };
        self.role = Role::Consumer(Box::new(Consumer::new(consumer, queue.clone(), options)));
        if queue.kind != QueueKind::Stream {
            self.ask(queue.id, Op::ConsumeOnCredit { consumer, options }, Next::Subscribe, context);
            return Ok(());
        }
        let (ticket, form) = (self.expect(Next::Subscribe, context), Form::Amqp10(selector));
        context.read_stream(Reading { ticket, consumer, queue, position, filter, prefetch: 0, form });
        Ok(())
    }

    pub fn on_subscribed(&mut self, reply: &Reply, wire: &mut Wire, context: &mut Context) -> Result {
        match &self.role {
            Role::Consumer(consumer) if *reply != Reply::Done => {
                return Err(Error::from_queue(&consumer.queue, reply).into());
            }
            // From now on it goes with its consumer.
            Role::Consumer(consumer) if consumer.queue.is_for_replies() => self.temporary_queue = None,
            _ => {}
        }
        self.answer_receiver(wire, context);
        Ok(())
    }

    fn take_attach(&mut self, context: &mut Context) -> Option<Vec<u8>> {
        self.unanswered.take().inspect(|body| context.held_bytes -= body.len())
    }

    /// An attach without our terminus says that a detach follows.
    pub fn refuse_attach(&mut self, wire: &Wire, context: &mut Context) {
        let Some(body) = self.take_attach(context) else { return };
        let asked = read(&body);
        let answer = match asked.role.is_true() {
            true => Attach { target: asked.target, ..answer_to(&asked) },
            false => Attach { source: asked.source, ..answer_to(&asked) },
        };
        answer.send(wire.channel, context.out());
    }

    fn answer_sender(&mut self, max_message_size: usize, wire: &Wire, context: &mut Context) {
        let Some(body) = self.take_attach(context) else { return };
        let asked = read(&body);
        let given = Target::of(asked.target).unwrap_or_default();
        let capabilities = symbols([TEMPORARY_QUEUE]);
        let target = encoded(|out| match given.dynamic.is_true() {
            true => self.dynamic_target(Value::from_encoded(&capabilities)).write(out),
            false => given.write(out),
        });
        let answer = Attach {
            source: asked.source,
            target: Value::from_encoded(&target),
            rcv_settle_mode: SETTLE_FIRST,
            max_message_size: Value::Ulong(max_message_size as u64),
            ..answer_to(&asked)
        };
        answer.send(wire.channel, context.out());
    }

    fn dynamic_target<'a>(&'a self, capabilities: Value<'a>) -> Target<'a> {
        let (address, expiry_policy) =
            (self.address.as_deref().map(Value::text), Value::symbol("link-detach"));
        Target {
            address: address.unwrap_or_default(),
            expiry_policy,
            dynamic: Value::Bool(true),
            capabilities,
            ..Target::default()
        }
    }

    fn answer_receiver(&mut self, wire: &Wire, context: &mut Context) {
        let Some(body) = self.take_attach(context) else { return };
        let asked = read(&body);
        let mut source = Source::of(asked.source).unwrap_or_default();
        let (outcomes, capabilities);
        let failed =
            encoded(|out| Modified { delivery_failed: Value::Bool(true), ..Modified::default() }.write(out));
        if let Role::Consumer(consumer) = &self.role {
            let kind = if consumer.queue.is_for_replies() { VOLATILE_QUEUE } else { TEMPORARY_QUEUE };
            (outcomes, capabilities) = (symbols(OUTCOMES), symbols([kind]));
            if source.dynamic.is_true() {
                let Target { address, expiry_policy, dynamic, capabilities, .. } =
                    self.dynamic_target(Value::from_encoded(&capabilities));
                source = Source { address, expiry_policy, dynamic, capabilities, ..Source::default() };
            } else {
                source.capabilities = Value::Null;
            }
            source.distribution_mode = Value::symbol(distribution_mode(&consumer.queue));
            (source.default_outcome, source.outcomes) =
                (Value::from_encoded(&failed), Value::from_encoded(&outcomes));
        }
        let source = encoded(|out| source.write(out));
        let answer = Attach {
            source: Value::from_encoded(&source),
            target: asked.target,
            snd_settle_mode: if self.sender.is_settled { SEND_SETTLED } else { SEND_UNSETTLED },
            max_message_size: asked.max_message_size,
            ..answer_to(&asked)
        };
        answer.send(wire.channel, context.out());
    }
}

fn answer_to<'a>(asked: &Attach<'a>) -> Attach<'a> {
    let is_paired = matches!(asked.properties, Value::Map(map) if map.get("paired").is_some());
    Attach {
        name: asked.name,
        handle: asked.handle,
        role: if asked.role.is_true() { SENDER } else { RECEIVER },
        snd_settle_mode: asked.snd_settle_mode,
        rcv_settle_mode: asked.rcv_settle_mode,
        initial_delivery_count: if asked.role.is_true() { Value::Uint(0) } else { Value::Null },
        properties: if is_paired { asked.properties } else { Value::Null },
        ..Attach::default()
    }
}

/// A link's own reply address takes no permission.
fn readable_queue(name: &str, is_dynamic: bool, context: &Context) -> Result<Arc<QueueRecord>> {
    let queue = match is_dynamic && reply_to::is_address(name) {
        true => context.unlocked_queue(name)?,
        false => context.permitted_queue(name, Access::Read)?,
    };
    Ok(queue.ok_or_else(|| Resource::queue(&context.login.vhost, name).not_found())?)
}

fn distribution_mode(queue: &QueueRecord) -> &'static str {
    if queue.kind == QueueKind::Stream { "copy" } else { "move" }
}

fn consume_options(properties: Value<'_>, queue: &QueueRecord) -> Result<ConsumeOptions> {
    let mut options = ConsumeOptions::default();
    for (key, value) in properties.entries() {
        let Some(key @ ("rabbitmq:priority" | "rabbitmq:consumer-timeout")) = key.as_str() else { continue };
        let invalid = || Fault::link(INVALID_FIELD, format!("'{key}' has a bad value"));
        match key {
            _ if queue.kind == QueueKind::Stream => {
                return Err(Error::argument_of_another_type(key, queue).into());
            }
            "rabbitmq:priority" => options.priority = value.to().ok_or_else(invalid)?,
            _ => options.timeout = Some(value.to().ok_or_else(invalid)?),
        }
    }
    Ok(options)
}
