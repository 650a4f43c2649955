//! What a publish must pass, and where it goes. AMQP 0-9-1, AMQP 1.0 and the HTTP API follow the same rules.

use std::borrow::Cow;

use warren_core::access::Access;
use warren_core::dead_letter::{join_keys, routing_keys};
use warren_core::ids::Millis;
use warren_core::message::Parts;
use warren_core::metadata::bounds::MAX_NAME_BYTES;
use warren_core::metadata::{Exchange, Metadata, MetadataError, Resource};
use warren_protocol::amqp091::{Properties, RawTable, ReplyCode, Table};

use super::context::Context;
use super::error::{Error, Result};
use super::registry::Login;
use super::{limits, names, reply_to};

/// How many exchanges a connection remembers that it may publish to.
const WRITABLE_EXCHANGES: usize = 32;

impl Context {
    /// Replaces [`Context::routes`] with the queues that a message goes to, if the user may publish it.
    pub fn route<'m>(
        &mut self,
        exchange: &[u8],
        keys: &[&[u8]],
        properties: &dyn Fn() -> Properties<'m>,
    ) -> Result {
        let position = self.find_writable(exchange)?;
        let ((exchange, counter), Login { user, vhost }) = (&mut self.writable[position], &self.login);
        check_topics(&self.metadata, user, vhost, exchange, keys.iter().copied())?;
        let vhost = self.metadata.vhost(vhost).ok_or_else(|| MetadataError::no_vhost(vhost))?;
        vhost.route_lazily(exchange, keys, properties, &mut self.routes);
        counter.add(self.routes.len());
        Ok(())
    }

    pub fn check_writable(&mut self, exchange: &[u8]) -> Result {
        self.find_writable(exchange).map(drop)
    }

    fn find_writable(&mut self, name: &[u8]) -> Result<usize> {
        if let Some(position) = self.writable.iter().position(|(known, _)| known.name.as_bytes() == name) {
            return Ok(position);
        }
        let resource = Resource::exchange(&self.login.vhost, names::text("exchange name", name)?);
        self.check(Access::Write, resource)?;
        let exchange =
            self.metadata.exchange(resource.vhost, resource.name).ok_or_else(|| resource.not_found())?;
        check_not_internal(exchange, resource)?;
        self.writable.truncate(WRITABLE_EXCHANGES - 1);
        self.writable
            .push((exchange.clone(), self.node.exchange_traffic.counter(&self.login.vhost, &exchange.name)));
        Ok(self.writable.len() - 1)
    }

    pub fn check_user_id(&self, claimed: &[u8]) -> Result {
        check_user_id(&self.metadata, &self.login.user, claimed)
    }

    /// For a commit: whether the user may still publish a message that was checked when it arrived.
    pub fn check_staged(&self, message: &Parts<'_>) -> Result {
        let (Login { user, vhost }, name) = (&self.login, names::text("exchange name", message.exchange)?);
        self.check(Access::Write, Resource::exchange(vhost, name))?;
        if let Some(exchange) = self.metadata.exchange(vhost, name) {
            check_topics(&self.metadata, user, vhost, exchange, routing_keys(message))?;
        }
        Properties::decode(message.properties)?.user_id.map_or(Ok(()), |claimed| self.check_user_id(claimed))
    }
}

pub fn check_size(body_size: u64, max: usize) -> Result {
    if body_size > max as u64 {
        let detail = format!("message size {body_size} is larger than configured max size {max}");
        return Err(Error::precondition(detail));
    }
    Ok(())
}

pub fn check_not_internal(exchange: &Exchange, resource: Resource<'_>) -> Result {
    if exchange.internal {
        return Err(Error::new(ReplyCode::AccessRefused, format!("cannot publish to internal {resource}")));
    }
    Ok(())
}

pub fn check_topics<'k>(
    metadata: &Metadata,
    user: &str,
    vhost: &str,
    exchange: &Exchange,
    keys: impl IntoIterator<Item = &'k [u8]>,
) -> std::result::Result<(), MetadataError> {
    keys.into_iter()
        .try_for_each(|key| metadata.check_topic_access(user, Access::Write, vhost, exchange, key))
}

/// Consumers trust the property, so only an impersonator may give another name than its own.
pub fn check_user_id(metadata: &Metadata, user: &str, claimed: &[u8]) -> Result {
    if claimed == user.as_bytes() || metadata.acting_user(user).is_some_and(|it| it.has_tag("impersonator")) {
        return Ok(());
    }
    let claimed = String::from_utf8_lossy(claimed);
    Err(Error::precondition(format!(
        "user_id property set to '{claimed}' but authenticated user was '{user}'"
    )))
}

/// A message's AMQP 0-9-1 properties, checked, and in the form in which they are stored.
pub struct Heading<'a> {
    /// As the publisher gave them, which is what exchanges route by.
    pub given: Properties<'a>,
    pub copies: Copies<'a>,
    ttl: Option<Millis>,
    hidden_keys: Vec<u8>,
    stored: Cow<'a, [u8]>,
}

impl<'a> Heading<'a> {
    /// `reply_address` is that of the publisher's direct reply-to consumer.
    #[inline]
    pub fn read(encoded: &'a [u8], reply_address: Option<&str>) -> Result<Self> {
        let given = Properties::decode(encoded)?;
        let copies = given.headers.map(Copies::of).transpose()?.unwrap_or_default();
        let ttl = given.expiration.map(parse_expiration).transpose()?;
        let mut heading = Self { given, copies, ttl, hidden_keys: Vec::new(), stored: encoded.into() };
        if heading.wants_direct_reply() || heading.copies.bcc.is_some() {
            heading.rewrite(reply_address)?;
        }
        Ok(heading)
    }

    fn wants_direct_reply(&self) -> bool {
        self.given.reply_to == Some(reply_to::PSEUDO_QUEUE.as_bytes())
    }

    /// Consumers get the real reply address, and never see BCC. Its keys stay beside the message, for dead-lettering.
    fn rewrite(&mut self, reply_address: Option<&str>) -> Result {
        let (mut properties, mut encoded) = (self.given, Vec::new());
        if self.wants_direct_reply() {
            let address =
                reply_address.ok_or_else(|| Error::precondition("fast reply consumer does not exist"))?;
            properties.reply_to = Some(address.as_bytes());
        }
        match &self.copies.bcc {
            Some(keys) => {
                self.hidden_keys = join_keys(keys);
                properties.encode_editing_headers(&["BCC"], &Table::new(), &mut encoded);
            }
            None => properties.encode(&mut encoded),
        }
        self.stored = encoded.into();
        Ok(())
    }

    #[inline]
    pub fn message<'m>(&'m self, exchange: &'m [u8], routing_key: &'m [u8], body: &'m [u8]) -> Parts<'m> {
        Parts {
            priority: self.given.priority,
            ttl: self.ttl,
            hidden_keys: &self.hidden_keys,
            exchange,
            routing_key,
            properties: &self.stored,
            body,
            ..Parts::default()
        }
    }
}

/// The further routing keys in a message's headers.
#[derive(Default)]
pub struct Copies<'a> {
    cc: Vec<&'a [u8]>,
    /// Some if the header is there, even with no keys: it must be removed.
    bcc: Option<Vec<&'a [u8]>>,
}

impl<'a> Copies<'a> {
    /// Also checks the headers, so that no consumer is ever sent a table that it cannot read.
    pub fn of(headers: RawTable<'a>) -> Result<Self> {
        headers.validate()?;
        let keys = |name: &str| {
            let Some(field) = headers.get(name) else { return Ok(None) };
            let Some(items) = field.as_array() else {
                let kind = field.to_value()?.type_name();
                let detail = format!("invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}");
                return Err(Error::precondition(detail));
            };
            Ok(Some(items.filter_map(|item| item.as_bytes()).collect()))
        };
        Self { cc: keys("CC")?.unwrap_or_default(), bcc: keys("BCC")? }.checked()
    }

    pub fn with(&self, routing_key: &'a [u8]) -> Vec<&'a [u8]> {
        [&[routing_key], &self.cc[..], self.bcc.as_deref().unwrap_or_default()].concat()
    }

    pub fn is_empty(&self) -> bool {
        self.cc.is_empty() && self.bcc.is_none()
    }

    fn checked(self) -> Result<Self> {
        let keys = || self.cc.iter().chain(self.bcc.iter().flatten());
        if keys().count() > limits::COPY_KEYS || keys().any(|key| key.len() > MAX_NAME_BYTES) {
            return Err(Error::precondition(format!(
                "CC and BCC may have at most {} keys, of at most {MAX_NAME_BYTES} bytes each",
                limits::COPY_KEYS
            )));
        }
        Ok(self)
    }
}

fn parse_expiration(text: &[u8]) -> Result<Millis> {
    let problem = match str::from_utf8(text).ok().and_then(|text| text.parse::<i128>().ok()) {
        None => "no_integer".to_owned(),
        Some(millis) if millis < 0 => format!("{{value_negative,{millis}}}"),
        Some(millis) if millis > limits::EXPIRATION_MAX.into() => format!("{{value_too_large,{millis}}}"),
        Some(millis) => return Ok(millis as Millis),
    };
    Err(Error::precondition(format!("invalid expiration '{}': {problem}", String::from_utf8_lossy(text))))
}
