//! Damage to any kind of file is found, never delivered, and can be got past.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use futures::StreamExt;
use lapin::options::BasicAckOptions;
use lapin::types::AMQPValue;

use crate::harness::{
    Client, Cluster, Kind, Node, StreamClient, StreamReader, assert_log, assert_same, eventually, number_of,
    soon,
};

const SMALL_WAL: (&str, &str) = ("WARREN_WAL_BYTES", "65536");
const COUNT: u64 = 300;
const VICTIM: u64 = 20;
const REFUSED: i32 = 3;

/// `classic`, `quorum` and the stream `s` each get the messages up to [`COUNT`].
async fn fill(node: &Node) {
    let mut client = node.client().await;
    client.declare("classic", Kind::Classic).await;
    client.declare("quorum", Kind::Quorum).await;
    let mut writer = StreamClient::connect(node).await;
    writer.body_bytes = 1024;
    writer.create("s", &[]).await;
    writer.write("s", None, 0..COUNT).await;
    client.publish("classic", 0..COUNT).await;
    client.publish("quorum", 0..COUNT).await;

    // Rollovers move the messages into segments, and later ones take them out of the log.
    client.declare_with("filler", Kind::Classic, &[("x-max-length", AMQPValue::LongInt(0))]).await;
    client.body_bytes = 64 << 10;
    let roll = async || {
        client.publish("filler", 0..2).await;
        node.files().iter().map(|file| name_of(file).to_owned()).collect::<Vec<_>>()
    };
    let has = |names: &[String], start: &str| names.iter().any(|name| name.starts_with(start));
    let has_all = |names: &Vec<_>| ["queue-1-", "queue-2-", "stream-"].iter().all(|it| has(names, it));
    let newest =
        |names: &Vec<String>| names.iter().filter_map(|it| it.strip_prefix("wal-")?.parse().ok()).max();
    let spilled_in: u64 = newest(&eventually("segments", roll, has_all).await).unwrap();
    eventually("rollovers", roll, |names| newest(names) > Some(spilled_in + 3)).await;
    soon("a close", client.connection.close(200, "".into())).await.unwrap();
}

async fn stopped_lone_node() -> Node {
    let mut node = Node::new("alone");
    node.set(SMALL_WAL.0, SMALL_WAL.1);
    node.restart().await;
    fill(&node).await;
    node.terminate().await;
    node
}

fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = fs::read_dir(directory).unwrap().map(|file| file.unwrap().path());
    // The reserve is large, and holds nothing.
    let read = |file: &PathBuf| match file.ends_with("reserve") {
        true => fs::metadata(file).unwrap().len().to_be_bytes().to_vec(),
        false => fs::read(file).unwrap(),
    };
    files.map(|file| (file.clone(), read(&file))).collect()
}

fn name_of(file: &Path) -> &str {
    file.file_name().unwrap().to_str().unwrap()
}

/// The first file whose name begins and ends so.
fn file_of(node: &Node, (start, end): (&str, &str)) -> PathBuf {
    let is_wanted = |file: &PathBuf| name_of(file).starts_with(start) && name_of(file).ends_with(end);
    node.files()
        .into_iter()
        .filter(is_wanted)
        .min_by_key(|file| (name_of(file).len(), file.clone()))
        .unwrap_or_else(|| panic!("no {start}*{end}"))
}

/// Flips a bit in the body of the message `number`, in a file whose name begins so.
fn flip_message(node: &Node, start: &str, number: u64) -> PathBuf {
    let body = number.to_be_bytes().repeat(8);
    let mut files =
        contents(&node.data_dir()).into_iter().filter(|(file, _)| name_of(file).starts_with(start));
    let (file, position) = files
        .find_map(|(file, bytes)| Some((file, bytes.windows(body.len()).position(|it| it == body)?)))
        .unwrap_or_else(|| panic!("message {number} is in no {start}*"));
    edit(&file, |bytes| bytes[position + 32] ^= 1);
    file
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// The exit code, and all that it prints.
pub fn salvage(directory: &Path, flags: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warren"));
    let output = command.arg("salvage").arg("--data-dir").arg(directory).args(flags).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn expect_salvage(directory: &Path, flags: &[&str], code: i32, phrases: &[&str]) {
    let (found, report) = salvage(directory, flags);
    assert!(found == code && phrases.iter().all(|it| report.contains(it)), "{found}, {phrases:?}: {report}");
}

/// Returns the node's last words.
async fn expect_stop(node: &mut Node, file: &Path) -> String {
    assert_eq!(node.exit_status().await.code(), Some(1));
    let log = node.log();
    let error = log.lines().rfind(|line| line.starts_with("warren: ")).unwrap();
    assert!(error.contains(name_of(file)), "{} is not named in: {error}", name_of(file));
    error.to_owned()
}

async fn expect_damage(node: &mut Node, file: &Path) {
    let error = expect_stop(node, file).await;
    assert!(error.contains("is damaged") && error.contains("warren salvage --dry-run"), "{error}");
}

/// What a consumer gets before its connection ends.
async fn consume_to_the_end(client: Client, queue: &str) -> Vec<u64> {
    let mut numbers = Vec::new();
    let consume =
        client.channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
    let Ok(mut consumer) = soon("a subscription", consume).await else { return numbers };
    while let Some(Ok(delivery)) = soon("a delivery or the end", consumer.next()).await {
        numbers.push(number_of(&delivery));
        _ = delivery.ack(BasicAckOptions::default()).await;
    }
    numbers
}

type Harm = fn(&mut Vec<u8>);

const KINDS: [(&str, &str); 5] =
    [("identity", ""), ("wal-0", ""), ("queue-", ".segment"), ("stream-", ".chunks"), ("stream-", ".index")];

#[tokio::test]
async fn a_cut_a_flipped_header_or_a_newer_format_in_any_kind_of_file_is_refused_untouched() {
    let mut node = stopped_lone_node().await;
    for kind in KINDS {
        let file = file_of(&node, kind);
        let whole = fs::read(&file).unwrap();
        let harms: [(&str, Harm); 5] = [
            ("is damaged", |bytes| bytes.truncate(20)),
            ("is damaged", |bytes| bytes.clear()),
            ("is damaged", |bytes| bytes[13] ^= 1),
            ("is damaged", |bytes| bytes[9] ^= 1),
            ("run a newer Warren", |bytes| bytes[8] = 2),
        ];
        for (expected, harm) in harms {
            edit(&file, harm);
            let before = contents(&node.data_dir());
            node.spawn();
            let error = expect_stop(&mut node, &file).await;
            assert!(error.contains(expected), "{error}");
            match expected {
                "is damaged" => {
                    expect_salvage(&node.data_dir(), &["--dry-run", "--detach"], 0, &[name_of(&file)])
                }
                _ => expect_salvage(&node.data_dir(), &[], 1, &[name_of(&file), expected]),
            }
            assert!(contents(&node.data_dir()) == before, "{kind:?} was changed after: {error}");
            fs::write(&file, &whole).unwrap();
        }
    }

    let before = contents(&node.data_dir());
    expect_salvage(&node.data_dir(), &[], 0, &["Nothing is damaged"]);
    assert!(contents(&node.data_dir()) == before);
    node.restart().await;
    assert_same(&node.client().await.drain("quorum").await, 0..COUNT);
}

#[tokio::test]
async fn a_flipped_bit_in_a_segment_is_never_delivered_and_salvage_loses_that_message_alone() {
    for (queue, files) in [("classic", "queue-1-"), ("quorum", "queue-2-")] {
        let mut node = stopped_lone_node().await;
        let file = flip_message(&node, files, VICTIM);
        let damaged = fs::read(&file).unwrap();
        node.restart().await;
        let delivered = consume_to_the_end(node.client().await, queue).await;
        assert!(delivered.len() as u64 <= VICTIM);
        expect_damage(&mut node, &file).await;

        let loss = format!(
            "\"{queue}\" in vhost \"/\" ({queue}): 299 saved, 1 lost\n    lost at places from the head: 21\n"
        );
        let before = contents(&node.data_dir());
        expect_salvage(&node.data_dir(), &["--dry-run"], 0, &[&loss, "Nothing was changed"]);
        assert!(contents(&node.data_dir()) == before);
        expect_salvage(&node.data_dir(), &[], 0, &[&loss, "damaged-1."]);
        assert!(fs::read(node.data_dir().join(format!("damaged-1.{}", name_of(&file)))).unwrap() == damaged);
        expect_salvage(&node.data_dir(), &[], 0, &["Nothing is damaged"]);

        node.restart().await;
        for other in ["classic", "quorum"] {
            let expected = (0..COUNT).filter(|&number| (other, number) != (queue, VICTIM));
            assert_same(&node.client().await.drain(other).await, expected);
        }
    }
}

#[tokio::test]
async fn a_flipped_bit_in_a_stream_is_never_delivered_and_salvage_keeps_every_other_offset() {
    let mut node = stopped_lone_node().await;
    let index = file_of(&node, ("stream-", ".index"));
    edit(&index, |bytes| bytes[20] ^= 1);
    node.restart().await;
    let subscribe = async |node: &Node| {
        let client = StreamClient::connect(node).await;
        let commands = client.commands.clone();
        let first = rabbitmq_stream_client::types::OffsetSpecification::First;
        // The node may stop before it answers.
        tokio::spawn(async move { commands.subscribe(0, "s", first, 10, Default::default()).await });
        StreamReader::start(client)
    };
    let reader = subscribe(&node).await;
    expect_damage(&mut node, &index).await;
    assert_eq!(reader.ended().await, []);
    expect_salvage(&node.data_dir(), &[], 0, &["\"s\" in vhost \"/\" (stream): 300 saved, 0 lost\n"]);

    let chunks = flip_message(&node, "stream-", 150);
    node.restart().await;
    let reader = subscribe(&node).await;
    expect_damage(&mut node, &chunks).await;
    assert!(reader.ended().await.len() <= 150);

    let (code, report) = salvage(&node.data_dir(), &[]);
    let lost = report.lines().find_map(|line| line.strip_prefix("    lost at offsets: ")?.split_once('-'));
    let lost =
        lost.map(|(first, last)| first.parse::<u64>().unwrap()..=last.parse().unwrap()).expect(&report);
    assert!(code == 0 && lost.contains(&150) && report.contains("damaged-2."), "{report}");
    node.restart().await;
    StreamClient::connect(&node).await.write("s", None, COUNT..COUNT + 8).await;
    let expected = Vec::from_iter((0..COUNT + 8).filter(|it| !lost.contains(it)).map(|it| (it, it)));
    assert_eq!(StreamReader::from_first(&node, "s").await.until(COUNT + 8).await, expected);
}

#[tokio::test]
async fn salvage_goes_past_a_damaged_batch_of_the_log_and_a_damaged_identity() {
    let mut node = Node::new("alone");
    node.restart().await;
    let client = node.client().await;
    for (queue, kind) in [("classic", Kind::Classic), ("quorum", Kind::Quorum)] {
        client.declare(queue, kind).await;
    }
    for number in 1..=10 {
        client.publish_to("", "classic", [number]).await;
        client.publish_to("", "quorum", [number + 100]).await;
    }
    node.terminate().await;
    flip_message(&node, "wal-0", 4);
    let log = flip_message(&node, "wal-0", 107);
    node.spawn();
    expect_damage(&mut node, &log).await;
    edit(&node.data_dir().join("identity"), |bytes| bytes[15] ^= 1);

    let loss =
        "9 saved, 0 lost, and perhaps more\n    the lost part of the log seems to hold 1 of its messages";
    let phrases = [&format!("(classic): {loss}"), &format!("(quorum): {loss}"), "'identity' is damaged"];
    expect_salvage(&node.data_dir(), &[], 0, &phrases);
    node.restart().await;
    let client = node.client().await;
    assert_same(&client.drain("classic").await, (1..=10).filter(|&it| it != 4));
    assert_same(&client.drain("quorum").await, (101..=110).filter(|&it| it != 107));
}

#[tokio::test]
async fn salvage_leaves_a_running_nodes_directory_alone() {
    let mut node = Node::new("alone");
    node.restart().await;
    expect_salvage(&node.data_dir(), &[], 1, &["another process is using it"]);
    let missing = node.data_dir().join("missing");
    expect_salvage(&missing, &[], 1, &["is not a directory"]);
    assert!(!missing.exists());
}

async fn filled_cluster() -> Cluster {
    let cluster = Cluster::start_with(3, &[SMALL_WAL]).await;
    fill(&cluster[0]).await;
    for queue in ["quorum", "s"] {
        cluster.expect_members(0, queue, &[0, 1, 2]).await;
    }
    cluster
}

#[tokio::test]
async fn a_member_whose_classic_queue_alone_is_damaged_is_repaired_and_rejoins() {
    let mut cluster = filled_cluster().await;
    cluster[0].terminate().await;
    flip_message(&cluster[0], "queue-1-", VICTIM);
    expect_salvage(&cluster[0].data_dir(), &[], 0, &["(classic): 299 saved, 1 lost\n"]);
    cluster[0].restart().await;
    cluster.expect_members(0, "quorum", &[0, 1, 2]).await;
    cluster[1].kill();
    let client = cluster[2].client().await;
    assert_same(&client.drain("classic").await, (0..COUNT).filter(|&it| it != VICTIM));
    assert_same(&client.drain("quorum").await, 0..COUNT);
}

#[tokio::test]
async fn a_damaged_member_is_refilled_by_its_peers_and_its_classic_queue_is_served_apart() {
    let mut cluster = filled_cluster().await;
    cluster[0].terminate().await;
    let (directory, file) = (cluster[0].data_dir(), file_of(&cluster[0], ("queue-2-", "")));
    edit(&file, |bytes| bytes.truncate(bytes.len() - 1));
    cluster[0].spawn();
    expect_damage(&mut cluster[0], &file).await;

    let before = contents(&directory);
    let advice = ["cannot rejoin", "ONLY here: \"classic\" in vhost \"/\".", "Nothing was changed"];
    expect_salvage(&directory, &[], REFUSED, &advice);
    assert!(contents(&directory) == before);
    expect_salvage(&directory, &["--detach"], 0, &["(classic): 300 saved, 0 lost\n"]);
    cluster[0].spawn();
    expect_stop(&mut cluster[0], Path::new("detached")).await;

    let mut apart = Node::new("apart");
    fs::rename(&directory, apart.data_dir()).unwrap();
    cluster[0].restart().await;
    cluster.settled(1, &[0, 1, 2]).await;
    apart.restart().await;
    assert_ne!(
        apart.api().node().await.unwrap().cluster_id,
        cluster[0].api().node().await.unwrap().cluster_id
    );
    assert_same(&apart.client().await.drain("classic").await, 0..COUNT);
    assert_eq!(apart.client().await.drain("quorum").await.len() as u64, COUNT - 1);

    // From here on only what the refilled node has can be served.
    cluster.retire(1).await;
    cluster.retire(2).await;
    assert_same(&cluster[0].client().await.drain("quorum").await, 0..COUNT);
    assert_log(&StreamReader::from_first(&cluster[0], "s").await.until(COUNT).await, 0..COUNT);
}

/// The node founded its cluster alone, so only its log can show that it has a peer now.
#[tokio::test]
async fn a_founder_whose_log_is_cut_is_not_taken_for_a_lone_node() {
    let mut cluster = Cluster::start(1).await;
    let first_log = file_of(&cluster[0], ("wal-0", ""));
    cluster.add_node().await;
    eventually("a rollover", async || first_log.exists(), |exists| !exists).await;
    cluster.kill_all();
    let log = file_of(&cluster[0], ("wal-0", ""));
    for size in [600, 100, 0] {
        edit(&log, |bytes| bytes.truncate(size));
        expect_salvage(&cluster[0].data_dir(), &["--dry-run"], REFUSED, &["cannot rejoin"]);
    }
}

/// The only node with a copy has to send it to one that joins.
#[tokio::test]
async fn a_refill_passes_no_damage_on() {
    for (queue, files) in [("quorum", "queue-2-"), ("s", "stream-")] {
        let mut cluster = Cluster::start_with(1, &[SMALL_WAL]).await;
        fill(&cluster[0]).await;
        cluster[0].terminate().await;
        let file = flip_message(&cluster[0], files, VICTIM);
        let mut damaged_body = VICTIM.to_be_bytes().repeat(8);
        damaged_body[32] ^= 1;
        cluster[0].restart().await;
        cluster.plan_node().start();
        expect_damage(&mut cluster[0], &file).await;
        cluster[1].kill();
        let has_damage = |bytes: &Vec<u8>| bytes.windows(damaged_body.len()).any(|it| it == damaged_body);
        assert!(!contents(&cluster[1].data_dir()).values().any(has_damage), "{queue} passed it on");
    }
}
