//! Data that an earlier version wrote opens whole. Never regenerate a directory here: add another.

mod full;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use warren_core::codec;
use warren_storage::{Directory, wal};

use crate::damage::salvage;
use crate::harness::{Node, StreamClient, StreamReader, assert_log, assert_same};

fn with_copy_of(directory: &str) -> Node {
    let node = Node::new("node0");
    fs::create_dir(node.data_dir()).unwrap();
    for file in
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(directory)).unwrap()
    {
        let file = file.unwrap();
        fs::copy(file.path(), node.data_dir().join(file.file_name())).unwrap();
    }
    node
}

async fn open(directory: &str) -> Node {
    let mut node = with_copy_of(directory);
    node.restart().await;
    node
}

#[tokio::test]
async fn every_kind_of_record_of_format_1_opens() {
    full::check(open("format-1-full").await).await;
}

/// Keeps the code that makes the next format's directory in working order.
#[tokio::test]
async fn every_kind_of_record_that_this_build_writes_opens() {
    let mut node = Node::new("node0");
    warren_formats::fixture::write(&node.data_dir());
    node.restart().await;
    full::check(node).await;
}

#[tokio::test]
async fn a_record_of_a_later_version_stops_the_node_and_is_not_taken_for_damage() {
    #[derive(serde::Serialize)]
    enum Record {
        Later(u64),
    }
    #[derive(serde::Serialize)]
    enum Known {
        Applied(u64, (u64, Record)),
    }
    for record in [codec::encode(&Record::Later(1)), codec::encode(&Known::Applied(1, (0, Record::Later(1))))]
    {
        let mut node = with_copy_of("format-1");
        let disk = Arc::new(Directory::lock(node.data_dir()).unwrap());
        let mut log = wal::replay(&*disk, |_, _| Ok(())).unwrap().resume(disk, 64 << 10, 0).unwrap();
        log.append([&(record.len() as u32).to_le_bytes()[..], &record]).unwrap();
        drop(log);
        let contents =
            |node: &Node| node.files().into_iter().map(|it| (fs::read(&it).unwrap(), it)).collect();
        let before: std::collections::BTreeSet<_> = contents(&node);

        node.spawn();
        assert!(!node.exit_status().await.success());
        let (code, report) = salvage(&node.data_dir(), &[]);
        for said in [node.log(), report] {
            assert!(said.contains("`Later`") && said.contains("run a newer Warren"), "{said}");
            assert!(!said.contains("damaged"), "{said}");
        }
        assert!(code == 1 && contents(&node) == before);
    }
}

/// `data/format-1` is one node after `kill -9`. Its queues `classic` and `quorum` are bound to the topic
/// exchange `events`. Each got messages 0 to 300, of which ten were acked and one more was unacked.
#[tokio::test]
async fn a_data_directory_of_format_1_opens() {
    let node = open("format-1").await;
    let client = node.connect_as("app", "secret").await.unwrap();
    client.publish_to("events", "order.paid", [301]).await;
    let queues = node.api().queues(None).await.unwrap();
    for queue in ["classic", "quorum"] {
        let shown = queues.iter().find(|shown| shown.name == queue).unwrap();
        assert_eq!((shown.kind.as_str(), shown.policy.as_deref()), (queue, Some("limit")));
        let mut numbers = client.remove(queue, 292).await;
        // The unacked message comes back once the queue has noticed the restart.
        let returned = numbers.iter().position(|&number| number == 10).unwrap();
        numbers.remove(returned);
        assert_same(&numbers, 11..302);
    }
}

/// `data/format-1-stream` is one node after `kill -9`. The stream `s` has messages 0 to 299, with those ids
/// from the publisher `writer`, in two segments and the WAL. The offset 42 is stored for `group`.
#[tokio::test]
async fn a_stream_of_format_1_opens() {
    let node = open("format-1-stream").await;
    let client = StreamClient::connect(&node).await;
    assert_eq!(client.commands.query_offset("group".into(), "s").await.unwrap(), 42);
    assert_eq!(client.commands.query_publisher_sequence("writer", "s").await.unwrap(), 299);
    client.write("s", Some("writer"), 300..310).await;
    assert_log(&StreamReader::from_first(&node, "s").await.until(310).await, 0..310);
}
