//! Values that several targets make their seeds from.

use std::sync::LazyLock;

use warren_core::access::{Overlap, PasswordHash};
use warren_core::ids::{NodeId, QueueId};
use warren_core::message::{Pack, PackBuilder, Parts};
use warren_core::metadata::*;
use warren_core::policy::{ApplyTo, PolicyKind};
use warren_core::roster::{NodeInfo, RosterChange, Site};
use warren_protocol::amqp091::{MAX_NESTING, Properties, Table, Value};

pub fn every_type() -> Table {
    let values = [
        Value::Bool(true),
        Value::I8(-1),
        Value::U8(1),
        Value::I16(-2),
        Value::U16(2),
        Value::I32(-3),
        Value::U32(3),
        Value::I64(-4),
        Value::F32(0.5),
        Value::F64(1.5),
        Value::Decimal { scale: 2, value: 314 },
        Value::string("text"),
        Value::Bytes(vec![0, 0xff].into()),
        Value::Timestamp(1_700_000_000),
        Value::Array(vec![1.into(), "two".into()]),
        Value::Table(Table::new().with("inner", true)),
        Value::Void,
    ];
    (b'a'..).map(|key| [key]).zip(values).collect()
}

pub fn deepest() -> Table {
    (1..MAX_NESTING).fold(Table::new(), |inner, _| Table::new().with("x-", inner))
}

/// Encoded, with every property and with the headers that the broker acts on.
pub fn properties() -> Vec<Vec<u8>> {
    let full = Properties {
        content_type: Some(b"text/plain"),
        content_encoding: Some(b"gzip"),
        headers: None,
        delivery_mode: Some(2),
        priority: Some(3),
        correlation_id: Some(b"urn:uuid:01020304-0506-0708-090a-0b0c0d0e0f10"),
        reply_to: Some(b"a/b c"),
        expiration: Some(b"5000"),
        message_id: Some(b"id"),
        timestamp: Some(12),
        kind: Some(b"amqp-1.0"),
        user_id: Some(b"guest"),
        app_id: Some(b"shop"),
        cluster_id: Some(b"c"),
    };
    let death = Table::new()
        .with("count", 1_i64)
        .with("reason", "expired")
        .with("queue", "classic")
        .with("time", Value::Timestamp(1))
        .with("exchange", "topic")
        .with("routing-keys", vec!["a.b".into()])
        .with("original-expiration", "1");
    let meaningful = Table::new()
        .with("x-death", vec![death.into()])
        .with("CC", vec!["a.c".into()])
        .with("x-stream-filter-value", "eu")
        .with("x-all", every_type());
    let with = |properties: Properties<'_>, headers| {
        let mut out = Vec::new();
        properties.encode_with_headers(&headers, &mut out);
        out
    };
    let plain = Properties::default();
    let repeated = [("a", Value::Void), ("a", Table::new().into()), ("x-", 1.into())].into_iter().collect();
    vec![
        Properties::NONE.to_vec(),
        with(full, every_type()),
        with(plain, meaningful),
        with(plain, deepest()),
        with(full, repeated),
    ]
}

pub fn parts(properties: &[u8]) -> Parts<'_> {
    Parts { exchange: b"topic", routing_key: b"a.b", properties, body: b"body", ..Parts::default() }
}

pub fn pack_of(messages: &[Parts<'_>]) -> Pack {
    let mut pack = PackBuilder::default();
    messages.iter().for_each(|parts| pack.push(parts));
    pack.finish()
}

pub fn node(number: u64) -> NodeInfo {
    NodeInfo { id: NodeId::from_random(number), name: format!("n{number}"), address: format!("n{number}:1") }
}

pub fn site() -> Site {
    Site { node: node(1).id, unreachable: Vec::new() }
}

pub fn initialise() -> Command {
    let password_hash = PasswordHash::new(b"guest", [0; 4]);
    Command::Initialise { user: "guest".into(), password_hash, loopback_only: true }
}

pub fn queue(name: &str, arguments: Table, site: Site) -> QueueDeclaration {
    QueueDeclaration { arguments, ..QueueDeclaration::new("/", name, site) }
}

pub fn of_kind(kind: &str) -> Table {
    Table::new().with("x-queue-type", kind)
}

pub fn binding(source: &str, key: &[u8], arguments: Table) -> BindingSpec {
    let (source, destination) = (source.to_owned(), Target::Queue("classic".into()));
    BindingSpec { vhost: "/".into(), source, destination, key: key.to_vec().into(), arguments }
}

pub fn policy(kind: PolicyKind, definition: Table) -> PolicySpec {
    let (vhost, name, pattern) = ("/".into(), "p".into(), ".*".into());
    PolicySpec { vhost, kind, name, pattern, apply_to: ApplyTo::All, priority: 1, definition }
}

/// They make some of everything.
fn creations() -> Vec<Command> {
    let (vhost, user, all) = (|| "/".to_owned(), || "user".to_owned(), || ".*".to_owned());
    let exchange = |kind: &str| Command::DeclareExchange(ExchangeDeclaration::new("/", kind, kind));
    let declare = |kind| Command::DeclareQueue(queue(kind, of_kind(kind), site()));
    let put_user = |password: &[u8]| Command::PutUser {
        name: user(),
        password_hash: PasswordHash::new(password, [0; 4]),
        tags: vec!["management".into()],
        overlap: Some(Overlap { since: 1, length: 2 }),
    };
    let mut commands = vec![initialise()];
    commands.extend((1..=3).map(|number| Command::Roster(RosterChange::Admit(node(number)))));
    commands.extend(["classic", "quorum", "stream"].map(declare));
    commands.extend(["direct", "topic", "headers", "x-consistent-hash"].map(exchange));
    commands.extend([
        Command::Bind(binding("topic", b"a.*.#", Table::new())),
        Command::Bind(binding("headers", b"", Table::new().with("x-match", "any").with("a", true))),
        Command::Bind(binding("x-consistent-hash", b"2", Table::new())),
        Command::Bind(BindingSpec {
            destination: Target::Exchange("topic".into()),
            ..binding("direct", b"a.b", Table::new())
        }),
        Command::Owned {
            owner: "owner".into(),
            command: Command::PutPolicy(policy(
                PolicyKind::Regular,
                Table::new().with("max-length-bytes", 9),
            ))
            .into(),
        },
        put_user(b"old"),
        put_user(b"new"),
        Command::PutPermission { vhost: vhost(), user: user(), configure: all(), write: all(), read: all() },
        Command::SetVhostLimit { vhost: vhost(), limit: Limit::MaxQueues, value: Some(100) },
        Command::SetUserLimit { user: user(), limit: Limit::MaxChannels, value: Some(100) },
        Command::DeclareSuperStream(super_stream(1)),
    ]);
    commands
}

fn super_stream(width: usize) -> SuperStreamDeclaration {
    let partitions = (0..width).map(|key| Partition::of("super", key.to_string())).collect();
    let (vhost, name) = ("/".into(), "super".into());
    SuperStreamDeclaration { vhost, name, partitions, arguments: Table::new(), site: site() }
}

/// Each applies to [`METADATA`], and the later ones take it apart.
pub fn changes() -> Vec<Command> {
    let (vhost, user, leaver) = (|| "/".to_owned(), || "user".to_owned(), node(3).id);
    let mut placement = METADATA.queue("/", "quorum").expect("it is declared").placement.clone();
    placement.revision += 1;
    let roster = [
        RosterChange::Booted { node: node(1), boot: 2, version: 1 },
        RosterChange::SetZone(leaver, Some("a".into())),
        RosterChange::Spread,
        RosterChange::SpreadDone(1),
        RosterChange::Decommission(leaver),
        RosterChange::Recommission(leaver),
        RosterChange::Lose(leaver),
        RosterChange::Remove(leaver),
    ];
    let policy = Object::Policy { vhost: vhost(), kind: PolicyKind::Regular, name: "p".into() };
    let (exchange, write, read) = ("topic".to_owned(), "^{username}".to_owned(), "{vhost}".to_owned());
    let mut commands = vec![Command::Place { queue: QueueId(2), placement }];
    commands.extend(roster.map(Command::Roster));
    commands.extend([
        Command::PutVhost(VhostUpdate {
            name: vhost(),
            queue_defaults: Table::new().with("max-length", 5),
            ..VhostUpdate::default()
        }),
        Command::PutTopicPermission { vhost: vhost(), user: user(), exchange, write, read },
        Command::ConvergeQueue(queue("classic", of_kind("quorum").with("x-max-length", 1), site())),
        Command::ConvergeSuperStream(super_stream(2)),
        Command::Release { owner: "owner".into(), object: policy },
        Command::Unbind(binding("topic", b"a.*.#", Table::new())),
        Command::DeleteSuperStream { vhost: vhost(), name: "super".into(), streams: vec![QueueId(4)] },
        Command::DeletePolicy { vhost: vhost(), kind: PolicyKind::Regular, name: "p".into() },
        Command::DeleteTopicPermission { vhost: vhost(), user: user(), exchange: None },
        Command::DeletePermission { vhost: vhost(), user: user() },
        Command::DeleteUser { name: user() },
        Command::DeleteExchange { vhost: vhost(), name: "topic".into(), if_unused: false },
        Command::DeleteQueue { queue: QueueId(1) },
        Command::DeleteVhost { name: vhost(), if_no_queues: false },
    ]);
    commands
}

pub fn commands() -> Vec<Command> {
    [creations(), changes()].concat()
}

pub static METADATA: LazyLock<Metadata> = LazyLock::new(|| {
    let mut metadata = Metadata::default();
    for command in creations() {
        metadata.apply(command).result.expect("a sample applies");
    }
    metadata
});
