use fastrand::Rng;

use super::*;
use crate::codec;

const QUEUES: &[&str] = &["q1", "q2", "q3", "q4", "q5"];
const EXCHANGES: &[&str] = &["a", "b", "c", "d", "amq.topic"];
const KEYS: &[&str] = &["", "1", "2", "1.2", "*.2", "#", "#.1.#"];
const HEADERS: &[&str] = &["", "", "h=1", "h=2 x-match=any"];

fn pick(random: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[random.usize(..choices.len())]
}

fn random_command(random: &mut Rng, metadata: &Metadata) -> Command {
    let (q, e, flag) = (pick(random, QUEUES), pick(random, EXCHANGES), random.u8(..3) == 0);
    let to = if flag { pick(random, EXCHANGES) } else { q };
    let bound = binding(e, to, pick(random, KEYS), pick(random, HEADERS));
    let (vhost, user) = (String::from("/"), String::from("guest"));
    let kind = if flag { PolicyKind::Operator } else { PolicyKind::Regular };
    match random.u8(..32) {
        0..4 => {
            let arguments = pick(random, &["", "x-queue-type=quorum", "x-max-length=5 x-odd=1"]);
            QueueDeclaration { durable: !flag, ..queue(q, arguments) }.into()
        }
        4..7 => {
            let kind = ExchangeKind::ALL[random.usize(..ExchangeKind::ALL.len())].name();
            ExchangeDeclaration {
                auto_delete: flag,
                ..exchange(e, kind, pick(random, &["", "alternate-exchange=b"]))
            }
            .into()
        }
        7..10 => {
            let definition =
                pick(random, &["max-length=3", "delivery-limit=2", "alternate-exchange=a expires=9"]);
            let spec =
                policy(pick(random, &["p1", "p2"]), pick(random, &[".*", "[12a]", "^(?!q1)"]), definition);
            PolicySpec { kind, priority: random.i64(0..2), ..spec }.into()
        }
        10 => Command::DeletePolicy { vhost, kind, name: "p1".into() },
        11 => Command::DeleteQueue { queue: metadata.queue("/", q).map_or(QueueId(0), |queue| queue.id) },
        12 => Command::DeleteExchange { vhost, name: e.into(), if_unused: flag },
        13 => RosterChange::Booted { node: node(1), boot: random.u64(..50), version: 1 }.into(),
        14 => Command::PutTopicPermission {
            vhost,
            user,
            exchange: e.into(),
            write: q.into(),
            read: "{vhost}".into(),
        },
        15 => Command::SetUserLimit { user, limit: Limit::MaxChannels, value: flag.then_some(3) },
        16 => Command::Owned { owner: q.into(), command: Box::new(bound.into()) },
        17..22 => Command::Unbind(bound),
        _ => bound.into(),
    }
}

#[test]
fn a_restored_replica_keeps_equal_state_and_routing() {
    let mut routed = 0;
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        let (mut original, mut replica) = (cluster(), cluster());
        for step in 0..400 {
            let command = random_command(&mut random, &original);
            let (preview, before) = (original.preview(&command), original.clone());
            let applied = original.apply(command.clone());
            assert_eq!(preview.is_some(), original == before, "seed {seed}: {command:?}");
            assert!(preview.is_none_or(|answer| answer == applied.result));
            assert_eq!(replica.apply(codec::decode(&codec::encode(&command)).unwrap()), applied);
            if step % 10 == 0 {
                replica = Metadata::restore(&replica.snapshot()).unwrap();
            }
            assert_eq!(replica, original, "seed {seed}: {command:?}");
            let [exchange, key, headers] =
                [EXCHANGES, KEYS, HEADERS].map(|choices| pick(&mut random, choices));
            let queues = original.routed(exchange, key, headers);
            assert_eq!(replica.routed(exchange, key, headers), queues);
            routed += usize::from(!queues.is_empty());
        }
    }
    assert!(routed > 500, "only {routed} messages had a route");
}

#[test]
fn indexes_that_outgrow_their_flat_form_restore_and_shrink() {
    let mut metadata = cluster();
    for number in 0..100 {
        let name = format!("q{number}");
        metadata.must(queue(&name, ""));
        for source in ["amq.direct", "amq.fanout", "amq.topic"] {
            metadata.must(binding(source, &name, &name, ""));
        }
    }
    for number in (1..100).rev() {
        metadata.must(Command::DeleteQueue { queue: metadata.id(&format!("q{number}")) });
        if number % 20 == 1 {
            assert_eq!(Metadata::restore(&metadata.snapshot()).unwrap(), metadata);
        }
    }
    assert_eq!(
        ["amq.direct", "amq.fanout", "amq.topic"].map(|name| metadata.routed(name, "q0,q1", "")),
        ["q0"; 3]
    );
}

#[test]
fn the_deepest_arguments_restore_and_a_cut_snapshot_does_not() {
    let nested = |depth| (1..depth).fold(Table::new(), |inner, _| Table::new().with("t", inner));
    let mut metadata = cluster();
    metadata.must(queue("q", ""));
    let deep = |depth| BindingSpec { arguments: nested(depth), ..binding("amq.match", "q", "", "") };
    metadata.must(deep(32));
    metadata.refuses(deep(33), ErrorKind::Invalid, "nest at most 32");
    let snapshot = metadata.snapshot();
    assert_eq!(Metadata::restore(&snapshot).unwrap(), metadata);
    assert!(Metadata::restore(&snapshot[..snapshot.len() - 1]).is_err());
}
