//! The handshake and calls have their golden test in the server, whose types they are.

#[allow(dead_code)]
#[path = "../../ctl/src/backup/file.rs"]
mod backup_file;

use std::collections::BTreeSet;
use std::path::Path;

use warren_cluster::METADATA;
use warren_cluster::stored::{Change, Proposal, Record, SavedControl, SavedReplica, SavedState};
use warren_cluster::wire::PeerMessage;
use warren_core::codec::decode;
use warren_core::metadata::Metadata;
use warren_core::queue::Entry;
use warren_formats::{Census, Golden, fixture, may_add};
use warren_storage::{Disk, MemoryDisk, wal};

/// Under `server/tests/data`. For a new format, add a name here and in the server's test.
const FIXTURES: &[&str] = &["format-1-full"];

/// What no checkpoint of a fixture has, by how its name begins. The golden samples do have these.
const NOT_IN_CHECKPOINTS: &[&str] = &[
    // Only in an outbox, until its node has heard. The fixture has one reason of each kind.
    "CancelReason::",
    "Refusal::",
    "Reply::Granted.is_held_back",
    // The log's tail has it.
    "LogEntry.changes_members",
    // Only on a node that joined the stream, or that serves nothing.
    "LogId.generation",
    "SavedControl.removed",
    // Empty between entries.
    "Subscribers.unsettled",
];

#[test]
fn what_is_stored_and_sent_keeps_its_encoding() {
    Golden::open(concat!(env!("CARGO_MANIFEST_DIR"), "/golden/types.txt"))
        .check::<Entry>("QueueEntry")
        .check::<Proposal>("Proposal")
        .check::<Change>("Change")
        .check::<Metadata>("Metadata")
        .check::<SavedState>("SavedState")
        .check::<Record<'static>>("Record")
        .check::<PeerMessage>("PeerMessage")
        .check::<backup_file::Entry>("BackupEntry")
        .finish();
}

#[derive(Default)]
struct Contents {
    checkpoints: Census,
    tail: Census,
}

impl Contents {
    fn read(&mut self, directory: &Path) {
        let disk = MemoryDisk::default();
        for file in std::fs::read_dir(directory).unwrap().map(Result::unwrap) {
            let mut copy = disk.open(file.file_name().to_str().unwrap()).unwrap();
            copy.write(0, &std::fs::read(file.path()).unwrap()).unwrap();
        }
        let visit = |file: &str, mut batch: &[u8]| {
            while !batch.is_empty() {
                self.add(&Record::take(&mut batch, file)?);
            }
            Ok(())
        };
        wal::replay(&disk, visit).unwrap();
    }

    fn add(&mut self, record: &Record<'_>) {
        let is_checkpoint = matches!(record, Record::Control(_) | Record::Replica(_));
        if is_checkpoint { &mut self.checkpoints } else { &mut self.tail }.add(record);
        match record {
            Record::Control(saved) => {
                let state: SavedState = decode(&saved.state).unwrap();
                self.checkpoints.add(&Metadata::restore(&state.metadata).unwrap());
            }
            Record::Append { group, entries, .. } => {
                for entry in entries.iter().filter(|entry| !entry.data.is_empty()) {
                    match (entry.changes_members, *group) {
                        (true, _) => self.tail.add(&decode::<Change>(&entry.data).unwrap()),
                        (_, METADATA) => self.tail.add(&decode::<Proposal>(&entry.data).unwrap()),
                        _ => self.tail.add(&decode::<Entry>(&entry.data).unwrap()),
                    };
                }
            }
            _ => {}
        }
    }
}

#[test]
fn the_fixtures_have_every_kind_of_entry_and_of_state() {
    let mut found = Contents::default();
    for name in FIXTURES {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../server/tests/data").join(name);
        if may_add() && !directory.exists() {
            fixture::write(&directory);
        }
        found.read(&directory);
    }
    let entries = Census::default().with_all_of::<Entry>().with_all_of::<Proposal>().with_all_of::<Change>();
    let records = Census::default().with_all_of::<Record<'static>>().variants;
    let records = records
        .into_iter()
        .filter(|it| it.starts_with("Record::") && !found.checkpoints.variants.contains(it));
    let wanted: BTreeSet<String> = records.chain(entries.variants).collect();
    let unlogged: Vec<_> = wanted.difference(&found.tail.variants).collect();

    let states = Census::default()
        .with_all_of::<SavedControl>()
        .with_all_of::<Metadata>()
        .with_all_of::<SavedReplica<'static>>();
    let unsaved: Vec<_> = (states.variants.difference(&found.checkpoints.variants))
        .chain(states.fields.difference(&found.checkpoints.fields))
        .filter(|name| !NOT_IN_CHECKPOINTS.iter().any(|start| name.starts_with(start)))
        .collect();
    assert!(
        unlogged.is_empty() && unsaved.is_empty(),
        "no log has {unlogged:?}, and no checkpoint {unsaved:?}"
    );
}
