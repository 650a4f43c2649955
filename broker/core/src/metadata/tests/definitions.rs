//! Definitions from one cluster, imported into another.

use super::*;
use crate::access::Overlap;
use crate::codec;

fn import(definition: &Definition) -> Command {
    let site = Site { node: node(2).id, unreachable: Vec::new() };
    Command::Import { definition: codec::decode(&codec::encode(definition)).unwrap(), site }
}

fn user(name: &str, password: &str, overlap: Option<Overlap>) -> Command {
    let password_hash = PasswordHash::new(password.as_bytes(), [1; 4]);
    Command::PutUser { name: name.into(), password_hash, tags: vec!["management".into()], overlap }
}

fn furnished() -> Metadata {
    let typed = Table::new()
        .with("short", Value::I16(7))
        .with("float", Value::F32(0.1))
        .with("bytes", Value::Bytes(vec![0xff, 0].into()))
        .with("time", Value::Timestamp(9))
        .with("decimal", Value::Decimal { scale: 2, value: 314 });
    let mut metadata = cluster();
    let queue_defaults = table("max-length=9");
    metadata.must(Command::PutVhost(VhostUpdate { name: "/".into(), queue_defaults, ..Default::default() }));
    metadata.must(policy("p", "^q", "message-ttl=5"));
    metadata.must(PolicySpec { kind: PolicyKind::Operator, ..policy("p", "^q", "max-length=5") });
    metadata.must(ExchangeDeclaration { arguments: typed.clone(), ..exchange("x", "headers", "") });
    metadata.must(queue("q", "x-max-length=1"));
    metadata.must(Command::ConvergeQueue(queue("q", "x-queue-type=quorum")));
    metadata.must(QueueDeclaration { server_named: true, auto_delete: true, ..queue("amq.gen-1", "") });
    metadata.must(BindingSpec { arguments: typed, key: vec![0xff].into(), ..binding("x", "q", "", "") });
    metadata.must(binding("amq.topic", "x", "#", ""));
    metadata.must(Command::SetVhostLimit { vhost: "/".into(), limit: Limit::MaxQueues, value: Some(1) });
    metadata.must(user("app", "old", None));
    metadata.must(user("app", "new", Some(Overlap { since: 0, length: 100 })));
    metadata.must(Command::SetUserLimit { user: "app".into(), limit: Limit::MaxChannels, value: Some(3) });
    let [vhost, user, exchange, write, read] = ["/", "app", "amq.topic", "^{username}", ""].map(String::from);
    metadata.must(Command::PutTopicPermission { vhost, user, exchange, write, read });
    metadata
}

#[test]
fn definitions_arrive_exactly_and_a_second_import_changes_nothing() {
    let (definitions, mut target) = (furnished().definitions(), cluster());
    assert_eq!(definitions.len(), 14);
    definitions.iter().for_each(|it| _ = target.must(import(it)));
    assert_eq!(target.definitions(), definitions);
    assert!(definitions.iter().all(|it| target.must(import(it)) == Outcome::Unchanged));

    assert!(!target.must(queue("q", "x-max-length=1")).is_change(), "the earlier arguments are accepted");
    assert!(target.authenticate("app", b"old", false, 99).is_some());
    assert!(target.authenticate("app", b"old", false, 100).is_none());
}

#[test]
fn a_temporary_queue_is_left_out_with_its_bindings() {
    let mut metadata = cluster();
    metadata.must(QueueDeclaration { durable: false, ..queue("q", "") });
    metadata.must(binding("amq.direct", "q", "", ""));
    assert_eq!(metadata.definitions(), cluster().definitions());
}

#[test]
fn guest_stays_on_loopback_in_a_cluster_that_had_no_guest() {
    let mut target = Metadata::default();
    let password_hash = PasswordHash::default();
    target.must(Command::Initialise { user: "admin".into(), password_hash, loopback_only: false });
    cluster().definitions().iter().for_each(|it| _ = target.must(import(it)));
    assert!(target.authenticate("guest", b"guest", true, 0).is_some());
    assert!(target.authenticate("guest", b"guest", false, 0).is_none());
}

#[test]
fn existing_topology_and_owned_users_stay_as_they_are() {
    let (definitions, mut target) = (furnished().definitions(), cluster());
    let named = |name: &str| import(definitions.iter().find(|it| it.to_string().starts_with(name)).unwrap());
    target.must(policy("p", "^q", "message-ttl=6"));
    target.must(queue("q", ""));
    target.must(exchange("x", "topic", ""));
    for name in ["policy 'p'", "queue 'q'", "exchange 'x'", "vhost '/'"] {
        target.refuses(named(name), ErrorKind::Exists, "other settings");
    }
    target.must(Command::Owned { owner: "them".into(), command: Box::new(user("app", "theirs", None)) });
    target.refuses(named("user 'app'"), ErrorKind::Exists, "belongs to 'them'");
}

#[test]
fn dead_letters_are_followed_through_exchanges() {
    let mut metadata = cluster();
    metadata.must(exchange("dead", "direct", "alternate-exchange=amq.fanout"));
    metadata.must(queue("q-source", "x-dead-letter-exchange=dead"));
    metadata.must(queue("q-retry", "x-dead-letter-exchange= x-dead-letter-routing-key=q-source"));
    metadata.must(queue("q-far", ""));
    metadata.must(binding("amq.fanout", "amq.topic", "", ""));
    metadata.must(binding("amq.topic", "dead", "", ""));
    metadata.must(binding("amq.topic", "q-far", "", ""));
    let targets =
        |metadata: &Metadata| Vec::from_iter(metadata.dead_letter_targets(metadata.vhost("/").unwrap()));
    assert_eq!(targets(&metadata), [metadata.id("q-source"), metadata.id("q-far")]);
    metadata.must(queue("q-any", "x-dead-letter-exchange="));
    assert_eq!(targets(&metadata).len(), 4);
}
