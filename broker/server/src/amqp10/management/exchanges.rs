//! `/exchanges/E` and `/bindings`

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use sha2::{Digest, Sha256};
use warren_core::conversion::{percent_encoded, write_table};
use warren_core::metadata::{BindingSpec, Command, ExchangeDeclaration, Target};
use warren_protocol::amqp10::{Value, encoded};
use warren_protocol::amqp091::Table;

use super::fields::Fields;
use super::step::{Failure, Progress, Step, Then, permitted, preview};
use crate::amqp10::address::decoded;
use crate::front::context::Context;
use crate::front::context::Job;

pub fn put(name: String, body: Value<'_>, context: &Context) -> Progress {
    let fields = Fields::of(body, &["type", "durable", "auto_delete", "internal", "arguments"])?;
    let declaration = ExchangeDeclaration {
        vhost: context.login.vhost.to_string(),
        name: not_default(name)?,
        kind: fields.text("type")?.unwrap_or("direct").to_owned(),
        durable: fields.flag("durable", true)?,
        auto_delete: fields.flag("auto_delete", false)?,
        internal: fields.flag("internal", false)?,
        arguments: fields.arguments()?,
    };
    change(Command::DeclareExchange(declaration), context)
}

pub fn delete(name: String, context: &Context) -> Progress {
    let (vhost, name) = (context.login.vhost.to_string(), not_default(name)?);
    change(Command::DeleteExchange { vhost, name, if_unused: false }, context)
}

pub fn bind(body: Value<'_>, context: &Context) -> Progress {
    let known = ["source", "destination_queue", "destination_exchange", "binding_key", "arguments"];
    let fields = Fields::of(body, &known)?;
    let text = |name| fields.text(name).map(|text| text.map(str::to_owned));
    let ends = [text("source")?, text("destination_queue")?, text("destination_exchange")?];
    let binding =
        BindingSpec { arguments: fields.arguments()?, ..binding(ends, text("binding_key")?, context)? };
    change(Command::Bind(binding), context).map_err(|failure| match failure {
        Failure::Status(404 | 409, why) => Failure::bad_request(why),
        other => other,
    })
}

pub fn list_bindings(query: &str, context: &Context) -> Progress {
    let wanted = binding_in(&query.replace('+', " "), '&', context)?;
    let (field, letter, destination) = match &wanted.destination {
        Target::Queue(name) => ("destination_queue", 'q', name),
        Target::Exchange(name) => ("destination_exchange", 'e', name),
    };
    let [source, to, key] =
        [wanted.source.as_bytes(), destination.as_bytes(), &wanted.key].map(percent_encoded);
    let body = encoded(|out| {
        out.list(|list| {
            for (digest, arguments) in alike(&wanted, context) {
                let location = format!("/bindings/src={source};dst{letter}={to};key={key};args={digest}");
                list.map(|map| {
                    map.entry(Value::text("source"), Value::text(&wanted.source));
                    map.entry(Value::text(field), Value::text(destination));
                    map.entry(Value::text("binding_key"), Value::String(&wanted.key));
                    map.entry(Value::text("location"), Value::text(&location));
                    map.value(Value::text("arguments"));
                    write_table(arguments, false, map);
                });
            }
        });
    });
    Ok(Step::Respond(200, body))
}

pub fn unbind(segment: &str, context: &Context) -> Progress {
    let wanted = binding_in(segment, ';', context)?;
    let arguments = match parameter(segment, ';', "args")?.filter(|digest| !digest.is_empty()) {
        None => Table::new(),
        Some(given) => match alike(&wanted, context).find(|(digest, _)| *digest == given) {
            Some((_, arguments)) => arguments.clone(),
            None if context.in_contact => return Ok(Step::no_content()),
            None => return Err(crate::front::Error::no_majority().into()),
        },
    };
    change(Command::Unbind(BindingSpec { arguments, ..wanted }), context)
}

fn change(command: Command, context: &Context) -> Progress {
    if let Command::Bind(binding) | Command::Unbind(binding) = &command
        && let Target::Queue(name) = &binding.destination
        && let Some(queue) = context.metadata.queue(&binding.vhost, name)
    {
        permitted(context.metadata.authorize(&context.login.user, &command))?;
        queue.check_exclusive(context.owner())?;
        if queue.is_for_replies() {
            return Err(Failure::bad_request("a direct reply-to queue cannot be bound"));
        }
    }
    Ok(match preview(&command, context)? {
        Some(_) => Step::no_content(),
        None => Step::Start(Job::change(command), Then::NoContent),
    })
}

fn not_default(name: String) -> Result<String, Failure> {
    let refusal = || Failure::Status(403, "operation not permitted on the default exchange".to_owned());
    Some(name).filter(|name| !name.is_empty()).ok_or_else(refusal)
}

/// `ends` are the source, the destination queue and the destination exchange.
fn binding(
    ends: [Option<String>; 3],
    key: Option<String>,
    context: &Context,
) -> Result<BindingSpec, Failure> {
    let (source, destination) = match ends {
        [Some(source), Some(queue), None] => (source, Target::Queue(queue)),
        [Some(source), None, Some(exchange)] => (source, Target::Exchange(not_default(exchange)?)),
        _ => return Err(Failure::bad_request("a binding has a source and one destination")),
    };
    let (vhost, key) = (context.login.vhost.to_string(), Bytes::from(key.unwrap_or_default()));
    Ok(BindingSpec { vhost, source: not_default(source)?, destination, key, arguments: Table::new() })
}

/// From a query or a path's segment. Even to look takes the permission to bind.
fn binding_in(text: &str, separator: char, context: &Context) -> Result<BindingSpec, Failure> {
    let find = |name| parameter(text, separator, name);
    let binding = binding([find("src")?, find("dstq")?, find("dste")?], find("key")?, context)?;
    permitted(context.metadata.authorize(&context.login.user, &Command::Bind(binding.clone())))?;
    Ok(binding)
}

fn parameter(text: &str, separator: char, name: &str) -> Result<Option<String>, Failure> {
    let found = text.split(separator).find_map(|part| part.strip_prefix(name)?.strip_prefix('='));
    found
        .map(|it| decoded(it).ok_or_else(|| Failure::bad_request(format!("'{name}' has a bad value"))))
        .transpose()
}

/// The arguments of each binding that differs from this one only in them, with a name for those.
fn alike<'a>(wanted: &'a BindingSpec, context: &'a Context) -> impl Iterator<Item = (String, &'a Table)> {
    let vhost = context.metadata.vhost(&wanted.vhost);
    let bindings = vhost.and_then(|it| Some(it.bindings_to(it.destination(&wanted.destination).ok()?)));
    let alike = bindings
        .into_iter()
        .flatten()
        .filter(|(source, id, _)| ***source == *wanted.source && id.key == wanted.key);
    alike.map(|(_, id, binding)| {
        let digest = (!binding.arguments.is_empty())
            .then(|| URL_SAFE_NO_PAD.encode(&Sha256::digest(&id.arguments)[..12]));
        (digest.unwrap_or_default(), &binding.arguments)
    })
}
