//! Tests of the state machine through its commands, and the helpers that they share.

mod access;
mod definitions;
mod lifecycle;
mod restore;
mod routing;
mod super_streams;

use warren_protocol::amqp091::{Properties, Table, Value};

use super::*;
use crate::access::PasswordHash;
use crate::policy::{ApplyTo, PolicyKind};
use crate::roster::{NodeInfo, RosterChange, Site};

pub fn node(number: u64) -> NodeInfo {
    NodeInfo { id: NodeId::from_random(number), name: format!("n{number}"), address: format!("n{number}:1") }
}

/// Three nodes, the vhost `/`, and `guest`.
pub fn cluster() -> Metadata {
    let mut metadata = Metadata::default();
    let password_hash = PasswordHash::new(b"guest", [0; 4]);
    metadata.must(Command::Initialise { user: "guest".into(), password_hash, loopback_only: true });
    for number in 1..=3 {
        metadata.must(Command::Roster(RosterChange::Admit(node(number))));
    }
    metadata
}

/// A table from `key=value` words. A value is an integer or a boolean if it can be.
pub fn table(text: &str) -> Table {
    let value = |text: &str| match (text.parse(), text.parse()) {
        (Ok(number), _) => Value::I64(number),
        (_, Ok(flag)) => Value::Bool(flag),
        _ if text == "void" => Value::Void,
        _ => text.into(),
    };
    text.split_whitespace()
        .map(|field| field.split_once('=').unwrap())
        .map(|(key, text)| (key, value(text)))
        .collect()
}

pub fn queue(name: &str, arguments: &str) -> QueueDeclaration {
    let site = Site { node: node(1).id, unreachable: Vec::new() };
    QueueDeclaration { arguments: table(arguments), ..QueueDeclaration::new("/", name, site) }
}

pub fn exchange(name: &str, kind: &str, arguments: &str) -> ExchangeDeclaration {
    ExchangeDeclaration { arguments: table(arguments), ..ExchangeDeclaration::new("/", name, kind) }
}

/// A destination that starts with `q` is a queue.
pub fn binding(source: &str, destination: &str, key: &str, arguments: &str) -> BindingSpec {
    let target = if destination.starts_with('q') { Target::Queue } else { Target::Exchange };
    BindingSpec {
        vhost: "/".into(),
        source: source.into(),
        destination: target(destination.into()),
        key: key.to_owned().into(),
        arguments: table(arguments),
    }
}

pub fn policy(name: &str, pattern: &str, definition: &str) -> PolicySpec {
    PolicySpec {
        vhost: "/".into(),
        kind: PolicyKind::Regular,
        name: name.into(),
        pattern: pattern.into(),
        apply_to: ApplyTo::All,
        priority: 0,
        definition: table(definition),
    }
}

macro_rules! command_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Command {
            fn from(value: $source) -> Self {
                Self::$variant(value)
            }
        }
    )*};
}

command_from!(
    QueueDeclaration => DeclareQueue,
    ExchangeDeclaration => DeclareExchange,
    BindingSpec => Bind,
    PolicySpec => PutPolicy,
    RosterChange => Roster
);

impl Metadata {
    #[track_caller]
    pub(crate) fn must(&mut self, command: impl Into<Command>) -> Outcome {
        self.apply(command.into()).result.unwrap()
    }

    #[track_caller]
    pub(crate) fn refuses(&mut self, command: impl Into<Command>, kind: ErrorKind, text: &str) {
        let before = self.clone();
        let error = self.apply(command.into()).result.unwrap_err();
        assert!(error.kind == kind && error.detail.contains(text), "{error:?}");
        assert_eq!(*self, before);
    }

    fn id(&self, queue: &str) -> QueueId {
        self.queue("/", queue).unwrap().id
    }

    /// The names of the queues that get a message. Commas separate its keys.
    fn routed(&self, exchange: &str, keys: &str, headers: &str) -> String {
        let mut encoded = Vec::new();
        table(headers).encode_fields(&mut encoded);
        let headers = Some(warren_protocol::amqp091::RawTable(&encoded));
        let keys: Vec<_> = keys.split(',').map(str::as_bytes).collect();
        let mut out = Vec::new();
        self.route("/", exchange, &keys, &Properties { headers, ..Properties::default() }, &mut out);
        out.iter().map(|&id| &*self.queue_by_id(id).unwrap().name).collect::<Vec<_>>().join(" ")
    }
}
