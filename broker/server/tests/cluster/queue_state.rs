//! What a queue knows of its messages outlives its leader, and a restart of every node.

use std::time::{Duration, Instant};

use futures::StreamExt;
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::options::{BasicNackOptions, BasicRejectOptions};
use lapin::types::AMQPValue;

use crate::harness::{Client, Cluster, Kind, assert_same, numbers_of, soon};

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn dead_letter_to(queue: &str) -> Vec<(&'static str, AMQPValue)> {
    vec![("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(queue))]
}

fn delivery_count(delivery: &Delivery) -> Option<i64> {
    delivery.properties.headers().as_ref()?.inner().get("x-delivery-count")?.as_long_long_int()
}

async fn reject_next(client: &Client, requeue: bool) {
    client.take("q").await.reject(BasicRejectOptions { requeue }).await.unwrap();
}

#[tokio::test]
async fn held_dead_letters_survive_a_leader_change() {
    let mut cluster = Cluster::start(3).await;
    let mut arguments = dead_letter_to("dead");
    arguments
        .extend([("x-dead-letter-strategy", text("at-least-once")), ("x-overflow", text("reject-publish"))]);
    cluster[0].client().await.declare_with("q", Kind::Quorum, &arguments).await;
    let client = cluster[1].client().await;
    client.publish("q", 0..20).await;
    for _ in 0..20 {
        reject_next(&client, false).await;
    }
    cluster
        .queue(1, "q", |queue| (queue.messages, queue.messages_unacknowledged) == (Some(20), Some(0)))
        .await;

    cluster[0].kill();
    client.declare("dead", Kind::Quorum).await;
    assert_same(&client.remove("dead", 20).await, 0..20);
    cluster.queue(1, "q", |queue| queue.messages == Some(0)).await;
}

#[tokio::test]
async fn a_delay_queue_fires_after_its_leader_is_killed() {
    let mut cluster = Cluster::start(3).await;
    let mut arguments = dead_letter_to("due");
    arguments.push(("x-message-ttl", 2_000.into()));
    cluster[0].client().await.declare_with("q", Kind::Quorum, &arguments).await;
    let client = cluster[1].client().await;
    client.declare("due", Kind::Classic).await;
    client.publish("q", 0..5).await;

    cluster[0].kill();
    assert_same(&client.remove("due", 5).await, 0..5);
}

#[tokio::test]
async fn each_failed_delivery_waits_longer_and_is_still_counted_after_a_restart() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster[0].client().await;
    let retry = [
        ("x-delayed-retry-type", text("failed")),
        ("x-delayed-retry-min", 300.into()),
        ("x-delayed-retry-max", 600.into()),
    ];
    client.declare_with("q", Kind::Quorum, &retry).await;
    client.publish("q", 0..1).await;

    let mut delivery = client.take("q").await;
    for least_wait in [300, 600] {
        let rejected_at = Instant::now();
        delivery.reject(BasicRejectOptions { requeue: true }).await.unwrap();
        delivery = client.take("q").await;
        // The broker's clock counts whole milliseconds.
        assert!(rejected_at.elapsed() >= Duration::from_millis(least_wait - 1));
    }
    assert_eq!(delivery_count(&delivery), Some(2));

    cluster.kill_all();
    cluster.start_all().await;
    assert_eq!(delivery_count(&cluster[2].client().await.take("q").await), Some(2));
}

/// Takes that many without acking them, and cancels.
async fn receive(client: &Client, count: usize) -> Vec<Delivery> {
    client.channel.basic_qos(0, Default::default()).await.unwrap();
    let (mut consumer, mut deliveries) = (client.consume("q").await, Vec::new());
    while deliveries.len() < count {
        deliveries.push(soon("a delivery", consumer.next()).await.unwrap().unwrap());
    }
    client.channel.basic_cancel(consumer.tag(), Default::default()).await.unwrap();
    deliveries
}

#[tokio::test]
async fn retries_that_are_many_enough_to_be_packed_survive_a_restart_and_a_refill() {
    const COUNT: u64 = 4_500;
    let mut cluster = Cluster::start_with(3, &[("WARREN_WAL_BYTES", "262144")]).await;
    let client = cluster[0].client().await;
    let retry = [("x-delayed-retry-type", text("all")), ("x-delayed-retry-min", 2_000.into())];
    client.declare_with("q", Kind::Quorum, &retry).await;
    client.publish("q", 0..COUNT).await;
    let last = receive(&client, COUNT as usize).await.pop().unwrap();
    last.nack(BasicNackOptions { multiple: true, requeue: true }).await.unwrap();
    // These roll the log over, so that a checkpoint has the bundles.
    client.publish("q", COUNT..COUNT + 600).await;

    cluster.kill_all();
    cluster[2].wipe();
    cluster.start_all().await;
    cluster.settled(2, &[0, 1, 2]).await;
    cluster.expect_members(2, "q", &[0, 1, 2]).await;
    cluster.retire(0).await;
    cluster.retire(1).await;
    let deliveries = receive(&cluster[2].client().await, COUNT as usize + 600).await;
    assert_same(&numbers_of(deliveries.iter().filter(|it| it.redelivered)), 0..COUNT);
    assert_same(&numbers_of(deliveries.iter().filter(|it| !it.redelivered)), COUNT..COUNT + 600);
}

async fn check_priorities_after_a_restart(kind: Kind, arguments: &[(&str, AMQPValue)]) {
    let mut cluster = Cluster::start_with(3, &[("WARREN_WAL_BYTES", "65536")]).await;
    let client = cluster[0].client().await;
    client.declare_with("q", kind, arguments).await;
    for number in 0..60_u64 {
        let (body, properties) =
            (number.to_be_bytes().repeat(1_000), BasicProperties::default().with_priority(number as u8 % 3));
        let sent =
            client.channel.basic_publish("".into(), "q".into(), Default::default(), &body, properties).await;
        assert!(soon("a confirm", sent.unwrap()).await.unwrap().is_ack());
    }

    cluster.kill_all();
    cluster.start_all().await;
    let (client, mut deliveries) = (cluster[1].client().await, Vec::new());
    for _ in 0..60 {
        deliveries.push(client.take("q").await);
    }
    assert_same(&numbers_of(&deliveries), [2, 1, 0].into_iter().flat_map(|first| (first..60).step_by(3)));
}

#[tokio::test]
async fn a_classic_queue_keeps_its_priorities_across_a_restart() {
    check_priorities_after_a_restart(Kind::Classic, &[("x-max-priority", 5.into())]).await;
}

#[tokio::test]
async fn a_quorum_queue_keeps_its_priorities_across_a_restart() {
    check_priorities_after_a_restart(Kind::Quorum, &[]).await;
}

#[tokio::test]
async fn a_dead_letter_waits_for_a_target_that_is_down_and_others_pass_it() {
    let mut cluster = Cluster::start(3).await;
    cluster[2].client().await.declare("far", Kind::Classic).await;
    let client = cluster[0].client().await;
    client.declare("near", Kind::Classic).await;
    client.declare_with("q", Kind::Quorum, &[("x-dead-letter-exchange", text("amq.topic"))]).await;
    for (queue, exchange, key) in
        [("q", "amq.fanout", ""), ("far", "amq.topic", "far"), ("near", "amq.topic", "near")]
    {
        let (options, arguments) = Default::default();
        client
            .channel
            .queue_bind(queue.into(), exchange.into(), key.into(), options, arguments)
            .await
            .unwrap();
    }
    cluster[2].kill();
    cluster.queue(0, "far", |queue| queue.online.is_empty()).await;

    for (number, key) in [(0, "far"), (1, "near")] {
        client.publish_to("amq.fanout", key, [number]).await;
        reject_next(&client, false).await;
    }
    assert_same(&client.remove("near", 1).await, [1]);
    cluster.start_all().await;
    assert_same(&client.remove("far", 1).await, [0]);
}
