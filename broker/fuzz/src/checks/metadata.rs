//! Patterns, topic keys, arguments, and the metadata's commands and snapshots.

use warren_core::access::{Access, Pattern};
use warren_core::codec;
use warren_core::metadata::{Command, ExchangeDeclaration, Metadata, VhostUpdate};
use warren_core::policy::PolicyKind;
use warren_protocol::amqp091::{Properties, RawTable, Table};

use super::{join, split};
use crate::samples::{self, METADATA};

pub fn pattern_seeds() -> Vec<Vec<u8>> {
    [r"^(?!amq\.).*", r"^\Qa.b(\E+$", r"^[\w-.]+$", r"[]a&~[]+[[:digit:]x]{2,3}", r"(a|ü)\1(?<=b)"]
        .map(|source| join(&[source, "a.b(-1"]))
        .into()
}

pub fn pattern(input: &[u8]) {
    let mut parts = split(input);
    let Some(Ok(source)) = parts.next().map(str::from_utf8) else { return };
    if let Ok(pattern) = Pattern::new(source) {
        parts.for_each(|text| _ = pattern.matches(text));
    }
    if source.len() < 100 && !source.contains(r"\E") {
        let quoted = Pattern::new(&format!(r"^\Q{source}\E$")).unwrap();
        assert!(quoted.matches(source.as_bytes()) && !quoted.matches(format!("{source}x").as_bytes()));
    }
}

pub fn topic_seeds() -> Vec<Vec<u8>> {
    [["a.*.#", "a.b.c"], ["#.b.#.c", "b.b..c"], ["", "."], ["*.*", "a."]].map(|keys| join(&keys)).into()
}

/// A binding key, and routing keys.
pub fn topic_keys(input: &[u8]) {
    fn words(key: &[u8]) -> Vec<&[u8]> {
        key.split(|&byte| byte == b'.').filter(|_| !key.is_empty()).collect()
    }
    fn matches(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            ([b"#", rest @ ..], _) => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
            ([word, rest @ ..], [first, others @ ..]) => {
                (*word == b"*" || word == first) && matches(rest, others)
            }
            _ => false,
        }
    }
    let (mut keys, mut metadata, mut queues) = (split(input), METADATA.clone(), Vec::new());
    let bound = keys.next().unwrap_or_default();
    if metadata.apply(Command::Bind(samples::binding("amq.topic", bound, Table::new()))).result.is_ok() {
        for key in keys.filter(|key| key.len() <= 255) {
            metadata.route("/", "amq.topic", &[key], &Properties::default(), &mut queues);
            assert_eq!(!queues.is_empty(), matches(&words(bound), &words(key)));
        }
    }
}

pub fn argument_seeds() -> Vec<Vec<u8>> {
    let settings = [
        Table::new()
            .with("max-length", 1)
            .with("message-ttl", 2)
            .with("expires", 3)
            .with("overflow", "drop-head"),
        Table::new().with("dead-letter-exchange", "topic").with("dead-letter-routing-key", "a.b"),
        Table::new().with("delivery-limit", 1).with("delayed-retry-type", "all").with("delayed-retry-min", 1),
        Table::new()
            .with("max-age", "7D")
            .with("stream-filter-size-bytes", 16)
            .with("initial-cluster-size", 2),
        Table::new().with("max-priority", 9).with("single-active-consumer", true),
        Table::new().with("quorum-initial-group-size", 2).with("queue-leader-locator", "balanced"),
        Table::new().with("match", "all-with-x").with("alternate-exchange", "topic").with("hash-header", "a"),
    ];
    let prefixed = |table: &Table| {
        table.iter().map(|(key, value)| ([b"x-", key].concat(), value.clone())).collect::<Table>()
    };
    settings.iter().flat_map(|table| [table.to_fields(), prefixed(table).to_fields()]).collect()
}

/// One table, in every place where a user can put one.
pub fn arguments(input: &[u8]) {
    let Ok(table) = Table::decode_fields(input) else { return };
    let declare = |kind| {
        Command::DeclareQueue(samples::queue(
            "new",
            table.clone().with("x-queue-type", kind),
            samples::site(),
        ))
    };
    let exchange = ExchangeDeclaration::new("/", "new", "x-consistent-hash");
    let others = [
        Command::ConvergeQueue(samples::queue("quorum", table.clone(), samples::site())),
        Command::DeclareExchange(ExchangeDeclaration { arguments: table.clone(), ..exchange }),
        Command::Bind(samples::binding("headers", b"", table.clone())),
        Command::PutPolicy(samples::policy(PolicyKind::Regular, table.clone())),
        Command::PutPolicy(samples::policy(PolicyKind::Operator, table.clone())),
        Command::PutVhost(VhostUpdate {
            name: "/".into(),
            queue_defaults: table.clone(),
            ..Default::default()
        }),
    ];
    for command in ["classic", "quorum", "stream"].map(declare).into_iter().chain(others) {
        let mut metadata = METADATA.clone();
        if metadata.apply(command).result.is_ok() {
            consult(&metadata, RawTable(input));
        }
    }
}

pub fn command_seeds() -> Vec<Vec<u8>> {
    let commands: Vec<_> = samples::commands().iter().map(codec::encode).collect();
    commands.windows(2).map(join).collect()
}

pub fn metadata_commands(input: &[u8]) {
    let commands: Vec<Command> = split(input).filter_map(|bytes| codec::decode(bytes).ok()).collect();
    if commands.is_empty() {
        return;
    }
    let mut metadata = METADATA.clone();
    commands.into_iter().for_each(|command| _ = metadata.apply(command));
    consult(&metadata, RawTable::default());
    let snapshot = metadata.snapshot();
    assert_eq!(Metadata::restore(&snapshot).unwrap().snapshot(), snapshot);
}

pub fn snapshot_seeds() -> Vec<Vec<u8>> {
    vec![Metadata::default().snapshot(), METADATA.snapshot()]
}

pub fn metadata_snapshot(input: &[u8]) {
    let Ok(mut metadata) = Metadata::restore(input) else { return };
    consult(&metadata, RawTable::default());
    samples::changes().into_iter().for_each(|command| _ = metadata.apply(command));
}

/// Asks what connections ask.
fn consult(metadata: &Metadata, headers: RawTable<'_>) {
    let (properties, mut queues) =
        (Properties { headers: Some(headers), ..Properties::default() }, Vec::new());
    metadata.authenticate("user", b"old", false, 2);
    for vhost in metadata.vhosts() {
        for exchange in vhost.exchanges() {
            vhost.route(exchange, &[b"a.b"], &properties, &mut queues);
            _ = metadata.check_topic_access("user", Access::Write, &vhost.name, exchange, b"a.b");
            metadata.partitions(&vhost.name, &exchange.name);
        }
    }
    for queue in metadata.queues() {
        _ = metadata.check_access("user", Access::Read, queue.resource());
        metadata.queue_warnings(queue);
    }
}
