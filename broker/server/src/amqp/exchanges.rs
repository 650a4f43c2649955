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
use super::reply_to;
use crate::front::error::{Error, Result};
use crate::front::names;
use crate::front::session::Session;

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
    session: &Session,
) -> Result<BindingSpec> {
    Ok(BindingSpec {
        vhost: session.login.vhost.to_string(),
        source: exchange_name(source)?,
        destination,
        key: Bytes::copy_from_slice(key),
        arguments: arguments.to_table()?,
    })
}

impl Channel {
    pub fn declare_exchange(&mut self, method: ExchangeDeclare<'_>, session: &mut Session) -> Result {
        let (name, declared) =
            (exchange_name(method.exchange)?, Method::ExchangeDeclareOk(ExchangeDeclareOk {}));
        if method.passive {
            let resource = Resource::exchange(&session.login.vhost, &name);
            session.metadata.check_any_access(&session.login.user, resource)?;
            session.metadata.exchange(resource.vhost, resource.name).ok_or_else(|| resource.not_found())?;
            return self.reply_unless(method.no_wait, declared, session);
        }
        let declaration = ExchangeDeclaration {
            vhost: session.login.vhost.to_string(),
            name,
            kind: String::from_utf8_lossy(method.kind).into_owned(),
            durable: method.durable,
            auto_delete: method.auto_delete,
            internal: method.internal,
            arguments: method.arguments.to_table()?,
        };
        self.change(Command::DeclareExchange(declaration), method.no_wait, declared, session)
    }

    pub fn delete_exchange(&mut self, method: ExchangeDelete<'_>, session: &mut Session) -> Result {
        let (vhost, name) = (session.login.vhost.to_string(), exchange_name(method.exchange)?);
        let command = Command::DeleteExchange { vhost, name, if_unused: method.if_unused };
        self.change(command, method.no_wait, Method::ExchangeDeleteOk(ExchangeDeleteOk {}), session)
    }

    pub fn bind_exchange(&mut self, method: ExchangeBind<'_>, session: &mut Session) -> Result {
        let destination = Target::Exchange(exchange_name(method.destination)?);
        let binding = binding(method.source, destination, method.routing_key, method.arguments, session)?;
        self.change(
            Command::Bind(binding),
            method.no_wait,
            Method::ExchangeBindOk(ExchangeBindOk {}),
            session,
        )
    }

    pub fn unbind_exchange(&mut self, method: ExchangeUnbind<'_>, session: &mut Session) -> Result {
        let destination = Target::Exchange(exchange_name(method.destination)?);
        let binding = binding(method.source, destination, method.routing_key, method.arguments, session)?;
        self.change(
            Command::Unbind(binding),
            method.no_wait,
            Method::ExchangeUnbindOk(ExchangeUnbindOk {}),
            session,
        )
    }

    pub fn bind_queue(&mut self, method: QueueBind<'_>, session: &mut Session) -> Result {
        let binding =
            self.queue_binding(method.queue, method.exchange, method.routing_key, method.arguments, session)?;
        self.change(Command::Bind(binding), method.no_wait, Method::QueueBindOk(QueueBindOk {}), session)
    }

    pub fn unbind_queue(&mut self, method: QueueUnbind<'_>, session: &mut Session) -> Result {
        let binding =
            self.queue_binding(method.queue, method.exchange, method.routing_key, method.arguments, session)?;
        self.change(Command::Unbind(binding), false, Method::QueueUnbindOk(QueueUnbindOk {}), session)
    }

    fn queue_binding(
        &self,
        queue: &[u8],
        exchange: &[u8],
        key: &[u8],
        arguments: RawTable<'_>,
        session: &Session,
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
        self.permitted_queue(&name, Access::Write, session)?;
        binding(exchange, Target::Queue(name.clone()), key, arguments, session)
    }
}
