//! Exchanges and bindings.

use bytes::Bytes;
use warren_core::access::Access;
use warren_core::metadata::{BindingSpec, Command, ExchangeDeclaration, Resource, Target};
use warren_protocol::amqp091::method::{
    ExchangeBind, ExchangeBindOk, ExchangeDeclare, ExchangeDeclareOk, ExchangeDelete, ExchangeDeleteOk,
    ExchangeUnbind, ExchangeUnbindOk, QueueBind, QueueBindOk, QueueUnbind, QueueUnbindOk,
};
use warren_protocol::amqp091::{Method, RawTable, ReplyCode};

use super::channel::Channel;
use crate::front::context::Context;
use crate::front::error::{Error, Result};
use crate::front::names;
use crate::front::reply_to;

fn exchange_name(bytes: &[u8]) -> Result<String> {
    let name = names::cleaned("exchange name", bytes)?;
    if name.is_empty() {
        return Err(Error::new(ReplyCode::AccessRefused, "operation not permitted on the default exchange"));
    }
    Ok(name)
}

fn binding(
    source: &[u8],
    destination: Target,
    key: &[u8],
    arguments: RawTable<'_>,
    context: &Context,
) -> Result<BindingSpec> {
    Ok(BindingSpec {
        vhost: context.login.vhost.to_string(),
        source: exchange_name(source)?,
        destination,
        key: Bytes::copy_from_slice(key),
        arguments: arguments.to_table()?,
    })
}

impl Channel {
    pub fn declare_exchange(&mut self, method: ExchangeDeclare<'_>, context: &mut Context) -> Result {
        let (name, declared) =
            (exchange_name(method.exchange)?, Method::ExchangeDeclareOk(ExchangeDeclareOk {}));
        if method.passive {
            let resource = Resource::exchange(&context.login.vhost, &name);
            context.metadata.check_any_access(&context.login.user, resource)?;
            context.metadata.exchange(resource.vhost, resource.name).ok_or_else(|| resource.not_found())?;
            return self.reply_unless(method.no_wait, declared, context);
        }
        let declaration = ExchangeDeclaration {
            vhost: context.login.vhost.to_string(),
            name,
            kind: String::from_utf8_lossy(method.kind).into_owned(),
            durable: method.durable,
            auto_delete: method.auto_delete,
            internal: method.internal,
            arguments: method.arguments.to_table()?,
        };
        self.change(Command::DeclareExchange(declaration), method.no_wait, declared, context)
    }

    pub fn delete_exchange(&mut self, method: ExchangeDelete<'_>, context: &mut Context) -> Result {
        let (vhost, name) = (context.login.vhost.to_string(), exchange_name(method.exchange)?);
        let command = Command::DeleteExchange { vhost, name, if_unused: method.if_unused };
        self.change(command, method.no_wait, Method::ExchangeDeleteOk(ExchangeDeleteOk {}), context)
    }

    pub fn bind_exchange(&mut self, method: ExchangeBind<'_>, context: &mut Context) -> Result {
        let destination = Target::Exchange(exchange_name(method.destination)?);
        let binding = binding(method.source, destination, method.routing_key, method.arguments, context)?;
        self.change(
            Command::Bind(binding),
            method.no_wait,
            Method::ExchangeBindOk(ExchangeBindOk {}),
            context,
        )
    }

    pub fn unbind_exchange(&mut self, method: ExchangeUnbind<'_>, context: &mut Context) -> Result {
        let destination = Target::Exchange(exchange_name(method.destination)?);
        let binding = binding(method.source, destination, method.routing_key, method.arguments, context)?;
        self.change(
            Command::Unbind(binding),
            method.no_wait,
            Method::ExchangeUnbindOk(ExchangeUnbindOk {}),
            context,
        )
    }

    pub fn bind_queue(&mut self, method: QueueBind<'_>, context: &mut Context) -> Result {
        let binding =
            self.queue_binding(method.queue, method.exchange, method.routing_key, method.arguments, context)?;
        self.change(Command::Bind(binding), method.no_wait, Method::QueueBindOk(QueueBindOk {}), context)
    }

    pub fn unbind_queue(&mut self, method: QueueUnbind<'_>, context: &mut Context) -> Result {
        let binding =
            self.queue_binding(method.queue, method.exchange, method.routing_key, method.arguments, context)?;
        self.change(Command::Unbind(binding), false, Method::QueueUnbindOk(QueueUnbindOk {}), context)
    }

    fn queue_binding(
        &self,
        queue: &[u8],
        exchange: &[u8],
        key: &[u8],
        arguments: RawTable<'_>,
        context: &Context,
    ) -> Result<BindingSpec> {
        let name = self.queue_name(queue)?;
        if reply_to::is_address(&name) {
            return Err(Error::new(
                ReplyCode::AccessRefused,
                "cannot bind or unbind to a volatile (direct reply-to) queue",
            ));
        }
        // With neither a queue nor a key, both are the name of the last queue declared.
        let key = if queue.is_empty() && key.is_empty() { name.as_bytes() } else { key };
        context.permitted_queue(&name, Access::Write)?;
        binding(exchange, Target::Queue(name.clone()), key, arguments, context)
    }
}
