//! What clients must find in a directory that `warren_formats::fixture` made.

use futures::StreamExt;
use lapin::message::Delivery;
use lapin::types::AMQPValue;
use rabbitmq_stream_client::types::OffsetSpecification;
use serde_json::{Value, json};
use warren_api::client::{Destination, Path};
use warren_formats::fixture::{CHECKPOINTED, Part, TAIL};

use crate::harness::{
    Client, Node, StreamClient, StreamReader, assert_log, assert_same, eventually, number_of, numbers_of,
    soon,
};

pub async fn check(mut node: Node) {
    for part in [CHECKPOINTED, TAIL] {
        check_topology(&node, part.vhost).await;
    }
    // Now from this build's own checkpoints.
    node.restart().await;
    for part in [CHECKPOINTED, TAIL] {
        check_topology(&node, part.vhost).await;
        check_queues(&node, &part).await;
        check_stream(&node, &part).await;
    }
    expect(&node, "warren/cluster", json!({"settled": true, "nodes": [{"name": "node0"}]})).await;
    let deletion =
        json!({"action": "delete_queue", "user": "guest", "address": "127.0.0.1", "name": "deleted"});
    expect(
        &node,
        "warren/audit",
        json!([deletion, {"action": "delete_user", "time": 1_704_067_200_001_u64}]),
    )
    .await;
}

/// An object may have more fields than are expected, and a list more items.
fn contains(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, it)| contains(&found[name], it))
        }
        (Value::Array(found), Value::Array(items)) => {
            items.iter().all(|it| found.iter().any(|found| contains(found, it)))
        }
        _ => found == expected,
    }
}

/// `null` expects that there is no such thing.
async fn expect(node: &Node, path: &str, expected: Value) {
    let find =
        async || node.api().find::<Value>(&Path::new(path.split('/'))).await.unwrap().unwrap_or_default();
    eventually(&format!("{path} to have {expected}"), find, |found| contains(found, &expected)).await;
}

async fn check_topology(node: &Node, name: &str) {
    let owned = |mut object: Value| {
        object["warren_owner"] = json!("operator");
        object
    };
    let vhost = json!({
        "description": "described",
        "tags": ["tagged"],
        "default_queue_type": "quorum",
        "protected_from_deletion": true,
        "warren_queue_defaults": {"max-length": 1_000_000},
        "warren_link_hosts": ["upstream.invalid"],
    });
    let limits = json!({"max-connections": 100, "max-queues": 200, "max-stored-bytes": 3_u64 << 30, "max-publish-rate": 400_000});
    let policy = |name, apply_to| owned(json!({"name": name, "apply-to": apply_to, "priority": 7}));
    let policies = json!([
        policy("All", "all"),
        policy("Exchanges", "exchanges"),
        policy("Queues", "queues"),
        policy("ClassicQueues", "classic_queues"),
        policy("QuorumQueues", "quorum_queues"),
        policy("Streams", "streams"),
    ]);
    let kinds = ["direct", "fanout", "headers", "topic", "x-consistent-hash", "x-federation-upstream"];
    let exchanges =
        kinds.map(|kind| owned(json!({"name": kind, "type": kind, "arguments": {"x-max-hops": 1}})));
    let bindings =
        [("topic", "queue", "bound"), ("fanout", "exchange", "topic"), ("super", "queue", "super-eu")].map(
            |(source, kind, to)| {
                owned(json!({"source": source, "destination_type": kind, "destination": to}))
            },
        );
    let bound = json!({
        "type": "quorum",
        "policy": "QuorumQueues",
        "operator_policy": "cap",
        "effective_policy_definition": {"max-length": 90, "max-length-bytes": 9_000},
    });
    let topic = json!({"exchange": "topic", "write": "^{username}", "read": "^{vhost}"});
    for (path, expected) in [
        ("vhosts/@", owned(vhost)),
        ("vhost-limits/@", json!([{"value": limits}])),
        (
            "users/@",
            owned(json!({"tags": ["management"], "limits": {"max-connections": 50, "max-channels": 60}})),
        ),
        ("permissions/@/@", owned(json!({"configure": "^c", "write": "^w", "read": ".*"}))),
        ("topic-permissions/@/@", json!([owned(topic)])),
        ("policies/@", policies),
        ("exchanges/@", json!(exchanges)),
        ("bindings/@", json!(bindings)),
        ("queues/@/bound", owned(bound)),
        ("queues/@/converted", json!({"type": "quorum", "arguments": {"x-max-length": 20}})),
        ("global-parameters/@", json!({"value": [1]})),
        ("parameters/federation-upstream/@/upstream", owned(json!({"value": {"uri": "amqp://"}}))),
        ("parameters/federation-upstream-set/@/set", json!({"value": [{"upstream": "upstream"}]})),
        (
            "shovels/@",
            json!([{"name": "finished", "state": "finished"}, {"name": "shovel", "state": "running"}]),
        ),
        ("parameters/shovel/@/spent", Value::Null),
        ("queues/@/deleted", Value::Null),
        ("queues/@/unused", Value::Null),
        ("vhosts/@-deleted", Value::Null),
        ("users/@-deleted", Value::Null),
    ] {
        expect(node, &path.replace('@', name), expected).await;
    }
    for (password, is_right) in [("new", true), ("old", true), ("other", false)] {
        let answer = node.api_as(name, password).get::<Value>(&Path::new(["whoami"])).await;
        assert_eq!(answer.is_ok(), is_right, "{password}: {answer:?}");
    }
}

async fn connect(node: &Node, vhost: &str) -> Client {
    Client::connect(&format!("amqp://guest:guest@{}/{vhost}", node.listeners()["amqp"])).await.unwrap()
}

/// All that the queue holds, which must be that many messages.
async fn take_all(node: &Node, vhost: &str, queue: &str, count: u64) -> Vec<Delivery> {
    expect(node, &format!("queues/{vhost}/{queue}"), json!({"messages": count, "messages_ready": count}))
        .await;
    let client = connect(node, vhost).await;
    let (mut consumer, mut deliveries) = (client.consume(queue).await, Vec::new());
    for _ in 0..count {
        let delivery = soon("a delivery", consumer.next()).await.unwrap().unwrap();
        delivery.ack(Default::default()).await.unwrap();
        deliveries.push(delivery);
    }
    deliveries
}

fn header(delivery: &Delivery, name: &str) -> Option<AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name).cloned()
}

fn numbers_in(deliveries: &[Delivery], name: &str) -> Vec<i64> {
    deliveries.iter().map(|it| header(it, name).map_or(0, |it| it.as_long_long_int().unwrap())).collect()
}

fn reasons(deliveries: &[Delivery]) -> Vec<String> {
    let reason = |it| header(it, "x-first-death-reason").unwrap().as_long_string().unwrap().to_string();
    deliveries.iter().map(reason).collect()
}

async fn check_queues(node: &Node, &Part { vhost, parked, .. }: &Part) {
    let take = async |queue, numbers: &[u64]| {
        let deliveries = take_all(node, vhost, queue, numbers.len() as u64).await;
        assert_eq!(numbers_of(&deliveries), numbers, "in {vhost}/{queue}");
        deliveries
    };
    let priorities = take("priorities", &[2, 3, 1, 4]).await;
    assert_eq!((priorities[1].exchange.as_str(), priorities[1].routing_key.as_str()), ("topic", "k"));
    assert_eq!(priorities[1].properties.message_id().as_ref().unwrap().as_str(), "id");
    assert_eq!(header(&priorities[1], "region"), Some(AMQPValue::LongString("eu".into())));

    let history = take("history", &[2, 3, 4, 5, 7, 8]).await;
    assert_eq!(numbers_in(&history, "x-opt-note"), [7, 0, 0, 0, 0, 0]);
    assert_eq!(numbers_in(&history, "x-delivery-count"), [1, 0, 0, 0, 0, 0]);
    assert_eq!(numbers_in(&history, "x-acquired-count"), [1, 1, 1, 0, 0, 0]);

    let restored = take("restored", &[1, 2]).await;
    assert_eq!(numbers_in(&restored, "x-delivery-count"), [2, 1]);
    assert_eq!(numbers_in(&restored, "x-acquired-count")[0], 3);

    assert_eq!(numbers_in(&take("credit", &[1, 2, 3]).await, "x-acquired-count"), [1, 1, 1]);
    assert_eq!(reasons(&take("expired", &[1, 2]).await), ["expired"; 2]);
    for queue in ["converted", "shovel-out", "finished-in"] {
        take(queue, &[1, 2]).await;
    }
    for queue in ["delayed", "returned"] {
        let mut deliveries = take_all(node, vhost, queue, parked).await;
        deliveries.sort_by_key(number_of);
        assert_same(&numbers_of(&deliveries), 1..=parked);
        assert_eq!(numbers_in(&deliveries[..4], "x-delivery-count"), [1, 0, 1, 0]);
        assert!(deliveries.iter().all(|it| it.redelivered));
    }

    expect(node, &format!("queues/{vhost}/held"), json!({"messages_dlx": 5})).await;
    let api = node.api();
    api.put(&Path::queue(vhost, "dead"), &json!({"durable": true})).await.unwrap();
    api.put(&Path::exchange(vhost, "later"), &json!({"type": "fanout"})).await.unwrap();
    api.post(&Path::bindings(vhost, "later", Destination::Queue("dead")), &json!({})).await.unwrap();
    let dead = take("dead", &[1, 2, 3, 4, 5]).await;
    assert_eq!(reasons(&dead), ["rejected", "expired", "maxlen", "delivery_limit", "rejected"]);
}

async fn check_stream(node: &Node, &Part { vhost, streamed, .. }: &Part) {
    let client = StreamClient::connect_to(node, vhost).await;
    for (reader, offset) in [("restored", 1), ("reader", 3)] {
        assert_eq!(client.commands.query_offset(reader.into(), "stream").await.unwrap(), offset);
    }
    for (writer, id) in [("restored", 2), ("writer", streamed)] {
        assert_eq!(client.commands.query_publisher_sequence(writer, "stream").await.unwrap(), id);
    }
    // The first two are repeats.
    client.write("stream", Some("writer"), streamed - 2..streamed + 2).await;
    let reader = StreamClient::connect_to(node, vhost).await;
    reader.subscribe("stream", OffsetSpecification::First, &[]).await;
    assert_log(&StreamReader::start(reader).until(streamed + 2).await, 0..streamed + 2);
}
