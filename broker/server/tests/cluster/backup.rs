//! `warrenctl backup` and `restore` under traffic and failures. `broker/tests/test_backup.py` has the rest.

use std::path::Path;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use warren_core::backup::{Catalogue, Marked, Page, PageRequest};
use warren_core::codec;

use crate::harness::{
    Cluster, Kind, Node, Publisher, StreamClient, StreamReader, StreamWriter, assert_log, assert_same, soon,
};

fn warrenctl(node: &Node, words: &str, file: &Path) -> Child {
    let mut command = Command::new(Path::new(env!("CARGO_BIN_EXE_warren")).with_file_name("warrenctl"));
    command.env_clear().env("WARREN_URL", format!("http://{}", node.listeners()["http"]));
    command.args(words.split(' ')).arg(file).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command.spawn().expect("warrenctl is built: cargo build --workspace --bins")
}

async fn succeeds(child: Child) -> Vec<u8> {
    let output = soon("warrenctl", child.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[tokio::test]
async fn three_nodes_under_traffic_are_restored_to_two() {
    let (source, directory) = (Cluster::start(3).await, TempDir::new().unwrap());
    let (client, file) = (source[0].client().await, directory.path().join("backup"));
    client.declare("classic", Kind::Classic).await;
    client.declare("quorum", Kind::Quorum).await;
    StreamClient::connect(&source[0]).await.create("stream", &[]).await;
    let mut publishers = Vec::new();
    for queue in ["classic", "quorum"] {
        client.publish(queue, 0..1_500).await;
        client.remove(queue, 10).await;
        let _unacked = client.take(queue).await;
        publishers.push((queue, Publisher::start(&source[1], queue, 1).await));
    }
    StreamClient::connect(&source[1]).await.write("stream", Some("writer"), 0..1_500).await;
    let stream_client = StreamClient::connect(&source[1]).await;
    let writer = StreamWriter::start(stream_client, "stream", Some("writer"), 1_500..u64::MAX).await;

    succeeds(warrenctl(&source[2], "backup", &file)).await;
    let written = writer.finish().await;
    let mut ledgers = Vec::new();
    for (queue, publisher) in publishers {
        let ledger = publisher.finish().await;
        ledger.assert_undisturbed();
        let next = client.take(queue).await;
        assert_eq!((crate::harness::number_of(&next), next.redelivered), (11, false));
        ledgers.push((queue, ledger));
    }
    drop(source);

    let mut target = Cluster::start(2).await;
    succeeds(warrenctl(&target[1], "restore", &file)).await;
    target.kill_all();
    target.start_all().await;
    succeeds(warrenctl(&target[0], "restore", &file)).await;
    for (queue, ledger) in ledgers {
        let numbers = target[0].client().await.drain(queue).await;
        let later = numbers.len().saturating_sub(1_490);
        assert_same(&numbers, (10..1_500).chain(ledger.sent.take(later)));
    }
    // The publisher sends everything again, and the stream knows what it has.
    StreamClient::connect(&target[0]).await.write("stream", Some("writer"), 1_400..written + 8).await;
    assert_log(
        &StreamReader::from_first(&target[1], "stream").await.until(written + 8).await,
        0..written + 8,
    );
}

#[tokio::test]
async fn a_backup_and_a_restore_each_outlive_a_leader() {
    let (mut source, directory) = (Cluster::start(3).await, TempDir::new().unwrap());
    let mut client = source[0].client().await;
    client.declare("alone", Kind::Classic).await;
    client.body_bytes = 32 << 10;
    client.declare("orders", Kind::Quorum).await;
    client.publish("orders", 0..200).await;

    // The pipe holds far less than a page, so the backup waits in its first one.
    let mut backup = warrenctl(&source[1], "backup", Path::new("-"));
    let mut bytes = vec![0; 100_000];
    soon("the first page", backup.stdout.as_mut().unwrap().read_exact(&mut bytes)).await.unwrap();
    source[0].kill();
    bytes.extend(succeeds(backup).await);
    let file = directory.path().join("backup");
    std::fs::write(&file, bytes).unwrap();

    // The classic queue has gone with its node, which must not pass in silence.
    source[1].client().await.publish("orders", 200..201).await;
    source[1].client().await.declare("later", Kind::Classic).await;
    let partial = directory.path().join("partial");
    for (words, status, is_there) in [
        ("backup --timeout 0", 69, false),
        ("backup --timeout 0 --skip-unavailable", 69, true),
        ("restore --check", 65, true),
    ] {
        let output = soon(words, warrenctl(&source[1], words, &partial).wait_with_output()).await.unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains("queue 'alone'"), "{said}");
        assert_eq!((output.status.code(), partial.exists()), (Some(status), is_there), "{said}");
    }
    drop(source);

    let mut target = Cluster::start(3).await;
    target[0].client().await.declare("orders", Kind::Quorum).await;
    let restore = warrenctl(&target[1], "restore", &file);
    target.queue(1, "orders", |queue| queue.messages > Some(0)).await;
    target[0].restart().await;
    succeeds(restore).await;
    assert_same(&target[2].client().await.drain("orders").await, 0..200);
}

/// A mark is taken at the leader, which is ahead of the fence before it. A follower that had only
/// passed that fence would take the newest messages for consumed, and the backup would lack them.
#[tokio::test]
async fn a_follower_that_answers_has_every_message_that_was_marked() {
    let cluster = Cluster::start(3).await;
    cluster[0].client().await.declare("orders", Kind::Quorum).await;
    let (leader, follower) = (cluster[0].api(), cluster[1].api());
    let route = |step| warren_api::client::Path::new(["warren", "backup", step]);
    let Catalogue { queues, .. } =
        codec::decode(&leader.get_bytes(&route("definitions")).await.unwrap()).unwrap();
    let queue = queues[0].id;
    let publisher = Publisher::start(&cluster[0], "orders", 0).await;
    for _ in 0..40 {
        publisher.progress().await;
        let answer = leader.post_bytes(&route("mark"), codec::encode(&queue)).await.unwrap();
        let Marked { fence, mark } = codec::decode(&answer).unwrap();
        let end = mark.spans[0].end;
        let request = PageRequest { queue, fence, span: end - 1..end, only_dead_letters: false };
        let answer = follower.post_bytes(&route("page"), codec::encode(&request)).await.unwrap();
        assert_eq!(codec::decode::<Page>(&answer).unwrap().pieces.len(), 1);
    }
    publisher.finish().await.assert_undisturbed();
}
