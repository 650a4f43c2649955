//! A node whose disk is full keeps delivering, and takes publishes again once there is room.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fs;
use std::ops::Range;

use futures::StreamExt;
use lapin::options::BasicAckOptions;

use crate::harness::{
    Client, Cluster, Kind, Node, StreamClient, StreamReader, StreamWriter, assert_log, assert_same,
    eventually, number_of, soon, stays,
};

const MIB: u64 = 1 << 20;
const VOLUME: u64 = 64 * MIB;
const BODY: usize = 32 << 10;
/// More than a queue keeps in memory.
const BACKLOG: u64 = 10 * MIB / BODY as u64;

async fn lone_node() -> Node {
    let mut node = Node::new("alone");
    node.confine(VOLUME);
    node.restart().await;
    node
}

async fn three_nodes() -> Cluster {
    let mut cluster = Cluster::plan(3, &[]);
    (0..3).for_each(|index| cluster[index].confine(VOLUME));
    cluster.start_all().await;
    cluster
}

async fn client_of(node: &Node) -> Client {
    Client { body_bytes: BODY, ..node.client().await }
}

async fn alarm(node: &Node, is_on: bool) {
    let what = format!("the disk alarm of {} to be {is_on}", node.name);
    eventually(&what, async || node.metric("warren_disk_alarm").await, |it| (*it > 0.0) == is_on).await;
}

/// Consumes and acks these messages, and publishes nothing. Returns once the acks are on disk.
async fn consume(node: &Node, queue: &str, numbers: Range<u64>) {
    let client = node.client().await;
    let mut consumer = client.consume(queue).await;
    for number in numbers {
        let delivery = soon("a delivery", consumer.next()).await.unwrap().unwrap();
        assert_eq!(number_of(&delivery), number);
        delivery.ack(BasicAckOptions::default()).await.unwrap();
    }
    // A purge is answered only once it is on disk, and so is all before it.
    let purged = soon("a purge", client.channel.queue_purge(queue.into(), Default::default())).await;
    assert_eq!(purged.unwrap(), 0);
    soon("a close", client.connection.close(200, "".into())).await.unwrap();
}

/// More than the disk has room for goes through a queue whose consumer starts only after the alarm.
async fn check_backlog(nodes: &[&Node], kind: Kind) {
    // Any less could be confirmed in full with the reserve, and only a further publish is blocked.
    const COUNT: u64 = VOLUME / BODY as u64;
    let client = client_of(nodes[0]).await;
    client.declare("q", kind).await;
    let consuming = async {
        let is_blocked = async || client.connection.status().blocked();
        eventually("the publisher to be blocked", is_blocked, |blocked| *blocked).await;
        consume(nodes[nodes.len() - 1], "q", 0..COUNT).await;
    };
    tokio::join!(client.publish("q", 0..COUNT), consuming);
    for node in nodes {
        alarm(node, false).await;
    }
}

#[tokio::test]
async fn a_classic_backlog_that_fills_the_disk_blocks_its_publisher_until_it_is_consumed() {
    check_backlog(&[&lone_node().await], Kind::Classic).await;
}

#[tokio::test]
async fn a_quorum_backlog_that_fills_every_disk_blocks_its_publisher_until_it_is_consumed() {
    let cluster = three_nodes().await;
    check_backlog(&Vec::from_iter(cluster.running()), Kind::Quorum).await;
}

#[tokio::test]
async fn a_backlog_takes_the_last_byte_when_the_alarm_has_no_threshold() {
    let mut node = Node::new("alone");
    node.confine(VOLUME);
    node.set("WARREN_DISK_ALARM_BYTES", 0);
    node.restart().await;
    check_backlog(&[&node], Kind::Quorum).await;
}

/// The disks fill under a publisher, and whatever is freed is taken again, until the queue is empty.
async fn check_foreign_file(nodes: &[&Node], kind: Kind) {
    let client = client_of(nodes[0]).await;
    client.declare("q", kind).await;
    client.publish("q", 0..BACKLOG).await;
    let (sent, is_over) = (Cell::new(BACKLOG), Cell::new(false));
    let publishing = async {
        let mut unconfirmed = VecDeque::new();
        while !is_over.get() || !unconfirmed.is_empty() {
            while unconfirmed.len() < 32 && !is_over.get() {
                let number = sent.replace(sent.get() + 1);
                unconfirmed.push_back(client.send_to("", "q", number).await.unwrap());
            }
            assert!(soon("a confirm", unconfirmed.pop_front().unwrap()).await.unwrap().is_ack());
        }
    };
    let fill = || nodes.iter().for_each(|node| node.volume().fill());
    let consuming = async {
        eventually("publishes", async || sent.get(), |sent| *sent > BACKLOG + 64).await;
        fill();
        let is_blocked = async || client.connection.status().blocked();
        eventually("the publisher to be blocked", is_blocked, |blocked| *blocked).await;
        let reader = nodes[nodes.len() - 1].client().await;
        let mut consumer = reader.consume("q").await;
        let mut take = async |number| {
            let delivery = soon("a delivery", consumer.next()).await.unwrap().unwrap();
            assert_eq!(number_of(&delivery), number);
            delivery.ack(BasicAckOptions::default()).await.unwrap();
        };
        for number in 0..BACKLOG {
            take(number).await;
            fill();
        }
        is_over.set(true);
        nodes.iter().for_each(|node| node.volume().clear());
        for number in BACKLOG..sent.get() {
            take(number).await;
        }
    };
    tokio::join!(publishing, consuming);
    for node in nodes {
        alarm(node, false).await;
    }
}

#[tokio::test]
async fn a_classic_queue_delivers_while_a_foreign_file_takes_every_byte() {
    check_foreign_file(&[&lone_node().await], Kind::Classic).await;
}

#[tokio::test]
async fn a_quorum_queue_delivers_while_foreign_files_take_every_byte_of_every_node() {
    let cluster = three_nodes().await;
    check_foreign_file(&Vec::from_iter(cluster.running()), Kind::Quorum).await;
}

#[tokio::test]
async fn a_stream_is_read_while_foreign_files_take_every_byte_of_every_node() {
    const COUNT: u64 = 8 * MIB / BODY as u64;
    let cluster = three_nodes().await;
    let mut client = StreamClient::connect(&cluster[0]).await;
    client.body_bytes = BODY;
    client.create("s", &[("stream-max-segment-size-bytes", "1000000")]).await;
    let writer = StreamWriter::start(client, "s", Some("writer"), 0..COUNT).await;
    let is_written = async || cluster[1].volume().path().join("data/stream-1-0-0.chunks").exists();
    eventually("a segment", is_written, |exists| *exists).await;
    cluster.running().for_each(|node| node.volume().fill());
    for node in cluster.running() {
        alarm(node, true).await;
    }
    let reader = StreamReader::from_first(&cluster[1], "s").await;
    reader.until(COUNT / 8).await;
    cluster.running().for_each(|node| node.volume().clear());
    assert_eq!(writer.ended().await, COUNT);
    assert_log(&reader.until(COUNT).await, 0..COUNT);
}

#[tokio::test]
async fn a_node_starts_on_a_full_disk_and_is_drained_and_its_acks_are_kept() {
    let mut node = lone_node().await;
    let client = client_of(&node).await;
    for (queue, kind) in [("classic", Kind::Classic), ("quorum", Kind::Quorum)] {
        client.declare(queue, kind).await;
        client.publish(queue, 0..BACKLOG / 2).await;
    }
    let writer = StreamClient::connect(&node).await;
    writer.create("s", &[]).await;
    writer.write("s", None, 0..500).await;
    for _ in 0..3 {
        node.kill();
        node.volume().fill();
        node.restart().await;
    }
    alarm(&node, true).await;
    assert_log(&StreamReader::from_first(&node, "s").await.until(500).await, 0..500);
    for queue in ["classic", "quorum"] {
        consume(&node, queue, 0..BACKLOG / 2).await;
    }

    node.kill();
    node.volume().fill();
    node.restart().await;
    node.volume().clear();
    alarm(&node, false).await;
    for queue in ["classic", "quorum"] {
        assert_same(&node.client().await.drain(queue).await, []);
    }
}

/// As a version that kept no reserve left it, and with the node's own output on the same disk.
#[tokio::test]
async fn a_node_with_no_reserve_and_nowhere_to_log_starts_on_a_full_disk() {
    let mut node = lone_node().await;
    let client = client_of(&node).await;
    client.declare("q", Kind::Quorum).await;
    client.publish("q", 0..BACKLOG).await;
    node.kill();
    fs::remove_file(node.volume().path().join("data/reserve")).unwrap();
    node.volume().fill();
    node.log_to(node.volume().path().join("foreign"));
    node.restart().await;
    consume(&node, "q", 0..BACKLOG).await;
}

#[tokio::test]
async fn a_message_with_no_room_anywhere_is_confirmed_only_once_there_is() {
    let mut node = lone_node().await;
    let mut client = node.client().await;
    client.declare("q", Kind::Classic).await;
    client.publish("q", 0..1).await;
    node.kill();
    // The smallest log, and an alarm that does not see it coming.
    node.set("WARREN_WAL_BYTES", 64 << 10);
    node.set("WARREN_DISK_ALARM_BYTES", 0);
    node.restart().await;
    client = Client { body_bytes: 16 * MIB as usize, ..node.client().await };
    let is_small = async || fs::metadata(node.volume().path().join("data/wal-spare")).map(|it| it.len()).ok();
    eventually("the spare to shrink", is_small, |size| size.is_some_and(|size| size < MIB)).await;
    node.volume().fill();

    let confirm = tokio::spawn(client.send_to("", "q", 1).await.unwrap());
    alarm(&node, true).await;
    stays("no confirm", async || confirm.is_finished(), |done| !done).await;
    node.volume().clear();
    assert!(soon("the confirm", confirm).await.unwrap().unwrap().is_ack());
    node.restart().await;
    assert_same(&node.client().await.remove("q", 2).await, 0..2);
}
