use super::*;
use crate::ids::{ClientId, Incarnation};
use crate::queue::QueueKind;
use crate::roster::{Replica, Stage};

fn delete_exchange(name: &str, if_unused: bool) -> Command {
    Command::DeleteExchange { vhost: "/".into(), name: name.into(), if_unused }
}

fn exclusive(name: &str, client: u64) -> QueueDeclaration {
    let incarnation = Incarnation { node: node(1).id, boot: 0 };
    QueueDeclaration { exclusive: Some((incarnation, ClientId(client))), ..queue(name, "") }
}

fn owned(owner: &str, command: impl Into<Command>) -> Command {
    Command::Owned { owner: owner.into(), command: Box::new(command.into()) }
}

#[test]
fn only_the_first_initialisation_counts() {
    let mut metadata = cluster();
    metadata.must(Command::DeleteUser { name: "guest".into() });
    let again = Command::Initialise {
        user: "b".into(),
        password_hash: PasswordHash::default(),
        loopback_only: false,
    };
    assert_eq!(metadata.must(again), Outcome::Unchanged);
    assert_eq!(metadata.users().count(), 0);
    assert!(metadata.permission("/", "guest").is_none());
}

#[test]
fn a_redeclaration_is_answered_without_the_log_and_a_new_life_has_a_new_id() {
    let mut metadata = cluster();
    assert_eq!(metadata.preview(&queue("q", "").into()), None);
    assert_eq!(metadata.apply(queue("q", "").into()).queues, [QueueId(1)]);
    assert_eq!(
        metadata.preview(&queue("q", "").into()),
        Some(Ok(Outcome::Queue { id: QueueId(1), created: false }))
    );
    assert_eq!(metadata.apply(Command::DeleteQueue { queue: QueueId(1) }).queues, [QueueId(1)]);
    assert_eq!(metadata.must(Command::DeleteQueue { queue: QueueId(1) }), Outcome::Unchanged);
    assert_eq!(metadata.must(queue("q", "")), Outcome::Queue { id: QueueId(2), created: true });
}

#[test]
fn bad_declarations_and_deletions_are_refused() {
    use ErrorKind::{AccessRefused, InUse, Invalid, Locked, NotEmpty, NotFound};
    let mut metadata = cluster();
    metadata.must(exchange("e", "topic", ""));
    metadata.must(queue("q", ""));
    metadata.must(exclusive("qx", 1));
    metadata.must(binding("e", "q", "", ""));
    metadata.must(Command::SetVhostLimit { vhost: "/".into(), limit: Limit::MaxQueues, value: Some(2) });
    let quorum = || queue("new", "x-queue-type=quorum");
    let cases: [(Command, _, _); _] = [
        (queue("amq.q", "").into(), AccessRefused, "queue name 'amq.q' contains reserved prefix 'amq.*'"),
        (queue(&"q".repeat(256), "").into(), Invalid, "at most 255 bytes"),
        (queue("qx", "").into(), Locked, "cannot obtain exclusive access to locked queue 'qx'"),
        (exclusive("qx", 2).into(), Locked, "cannot obtain"),
        (exclusive("q", 1).into(), Locked, "cannot obtain"),
        (
            QueueDeclaration { durable: false, ..queue("q", "") }.into(),
            Invalid,
            "received 'false' but current is 'true'",
        ),
        (QueueDeclaration { durable: false, ..quorum() }.into(), Invalid, "invalid property 'non-durable'"),
        (
            QueueDeclaration { auto_delete: true, ..quorum() }.into(),
            Invalid,
            "invalid property 'auto-delete'",
        ),
        (QueueDeclaration { server_named: true, ..quorum() }.into(), Invalid, "server-named"),
        (QueueDeclaration { vhost: "v".into(), ..quorum() }.into(), NotFound, "no vhost 'v'"),
        (quorum().into(), Invalid, "cannot declare queue 'new': queue limit in vhost '/' (2) is reached"),
        (exchange("", "direct", "").into(), AccessRefused, "default exchange"),
        (exchange("amq.e", "direct", "").into(), AccessRefused, "reserved prefix"),
        (exchange("f", "odd", "").into(), Invalid, "unknown exchange type 'odd'"),
        (exchange("f", "direct", "alternate-exchange=1").into(), Invalid, "invalid type 'long'"),
        (exchange("f", "x-consistent-hash", "hash-property=x").into(), Invalid, "Unsupported property: x"),
        (exchange("e", "direct", "").into(), Invalid, "inequivalent arg 'type' for exchange 'e'"),
        (
            exchange("e", "topic", "alternate-exchange=f").into(),
            Invalid,
            "of type 'longstr' but current is none",
        ),
        (delete_exchange("amq.topic", false), AccessRefused, "deletion of system exchange"),
        (delete_exchange("e", true), InUse, "exchange 'e' in vhost '/' in use"),
        (Command::DeleteVhost { name: "/".into(), if_no_queues: true }, NotEmpty, "queue 'q'"),
    ];
    for (command, kind, text) in cases {
        metadata.refuses(command, kind, text);
    }
}

#[test]
fn the_default_queue_type_spares_temporary_queues() {
    let mut metadata = cluster();
    let default_queue_type = QueueKind::Quorum;
    metadata.must(Command::PutVhost(VhostUpdate {
        name: "/".into(),
        default_queue_type,
        ..VhostUpdate::default()
    }));
    metadata.must(queue("q", ""));
    metadata.must(exclusive("qx", 1));
    let shape = |queue: &Arc<QueueRecord>| (queue.kind, queue.durable, queue.placement.replicas.len());
    assert!(metadata.queues().map(shape).eq([(QueueKind::Quorum, true, 3), (QueueKind::Classic, false, 1)]));
}

#[test]
fn deleting_a_queue_takes_its_bindings_and_the_auto_delete_exchanges_behind_them() {
    let mut metadata = cluster();
    metadata.must(queue("q", ""));
    for name in ["near", "far", "unbound"] {
        metadata.must(ExchangeDeclaration { auto_delete: true, ..exchange(name, "fanout", "") });
    }
    for (source, destination) in [("amq.topic", "far"), ("far", "near"), ("near", "q"), ("amq.direct", "q")] {
        metadata.must(binding(source, destination, "", ""));
    }
    metadata.must(Command::DeleteQueue { queue: metadata.id("q") });
    assert_eq!(
        ["near", "far", "unbound"].map(|name| metadata.exchange("/", name).is_some()),
        [false, false, true]
    );
    let vhost = metadata.vhost("/").unwrap();
    assert!(vhost.inbound.is_empty() && vhost.exchanges().all(|exchange| exchange.bindings.is_empty()));
}

#[test]
fn deleting_a_vhost_reports_its_queues() {
    let mut metadata = cluster();
    metadata.must(queue("q", ""));
    assert_eq!(
        metadata.apply(Command::DeleteVhost { name: "/".into(), if_no_queues: false }).queues,
        [QueueId(1)]
    );
    assert!(metadata.queues.is_empty() && metadata.hosted.is_empty());
}

#[test]
fn a_restart_ends_only_that_nodes_temporary_queues() {
    let mut metadata = cluster();
    let elsewhere = Site { node: node(2).id, unreachable: Vec::new() };
    metadata.must(queue("durable", ""));
    metadata.must(QueueDeclaration { durable: false, site: elsewhere, ..queue("elsewhere", "") });
    metadata.must(QueueDeclaration { durable: false, ..queue("transient", "") });
    metadata.must(exclusive("exclusive", 1));
    let ended = [metadata.id("transient"), metadata.id("exclusive")];
    assert_eq!(
        metadata.apply(RosterChange::Booted { node: node(1), boot: 1, version: 1 }.into()).queues,
        ended
    );
    metadata.refuses(exclusive("late", 1), ErrorKind::Invalid, "has stopped");
}

#[test]
fn a_node_leaves_once_no_placement_lists_it() {
    let mut metadata = cluster();
    metadata.must(queue("q", "x-queue-type=quorum"));
    let (queue, leaving) = (metadata.id("q"), node(3).id);
    metadata.must(RosterChange::Decommission(leaving));
    metadata.refuses(RosterChange::Remove(leaving), ErrorKind::InUse, "queue 'q'");
    let first = metadata.queue_by_id(queue).unwrap().placement.clone();
    let without = first.revised(|replicas| replicas.retain(|replica| replica.id.node() != leaving));
    assert_eq!(metadata.apply(Command::Place { queue, placement: without.clone() }).queues, [queue]);
    metadata.refuses(Command::Place { queue, placement: without.clone() }, ErrorKind::Invalid, "moved on");
    metadata.must(RosterChange::Remove(leaving));
    let back = without
        .revised(|replicas| replicas.push(Replica { id: without.next_id(leaving), stage: Stage::Joining }));
    metadata.refuses(Command::Place { queue, placement: back }, ErrorKind::NotFound, "not a member");
}

#[test]
fn every_kind_of_object_is_adopted_guarded_and_released() {
    let mut metadata = cluster();
    let any = || ".*".to_owned();
    let commands = [
        Command::PutVhost(VhostUpdate { name: "v".into(), ..VhostUpdate::default() }),
        Command::PutUser {
            name: "u".into(),
            password_hash: PasswordHash::default(),
            tags: Vec::new(),
            overlap: None,
        },
        Command::PutPermission {
            vhost: "v".into(),
            user: "u".into(),
            configure: any(),
            write: any(),
            read: any(),
        },
        exchange("e", "direct", "").into(),
        queue("q", "").into(),
        binding("e", "q", "k", "").into(),
        policy("p", "q", "max-length=1").into(),
    ];
    for command in commands {
        let object = Metadata::object_of(&command).unwrap();
        let release = |owner: &str| Command::Release { owner: owner.into(), object: object.clone() };
        assert!(metadata.must(owned("a", command.clone())).is_creation());
        assert!(!metadata.must(owned("a", command.clone())).is_change());
        assert!(!metadata.must(command.clone()).is_change());
        metadata.refuses(owned("b", command.clone()), ErrorKind::Owned("a".into()), "'a'");
        metadata.refuses(release("b"), ErrorKind::Owned("a".into()), "'a'");
        metadata.must(release("a"));
        assert_eq!(metadata.must(owned("b", command)), Outcome::Changed);
        assert!(metadata.check_owner("a", &object).is_err());
    }
    metadata.refuses(owned("a", delete_exchange("e", false)), ErrorKind::Owned("b".into()), "'b'");
}
