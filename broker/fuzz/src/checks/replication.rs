//! What nodes send each other, and the records that they log.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use bytes::Buf;
use warren_cluster::wire::PeerMessage;
use warren_core::codec;
use warren_core::ids::Incarnation;
use warren_storage::{MemoryDisk, identity, wal};

use super::{join, split};
use crate::recording::{self, RECORDING};

static RECORDED_NODE: LazyLock<Incarnation> =
    LazyLock::new(|| recording::start(&MemoryDisk::default(), 1, 0).unwrap().me);

pub fn message_seeds() -> Vec<Vec<u8>> {
    // Most are heartbeats, so one of each size.
    let by_size: BTreeMap<_, _> =
        RECORDING.messages.iter().map(codec::encode).map(|it| (it.len(), it)).collect();
    by_size.into_values().collect()
}

pub fn peer_message(input: &[u8]) {
    if let Ok(message) = codec::decode_shared::<PeerMessage>(&input.to_vec().into()) {
        let bytes = codec::encode(&message);
        assert_eq!(codec::encode(&codec::decode::<PeerMessage>(&bytes).unwrap()), bytes);
    }
}

pub fn record_seeds() -> Vec<Vec<u8>> {
    let records = |mut log: &[u8]| {
        let next = || log.try_get_u32_le().ok().and_then(|length| log.split_off(..length as usize));
        join(&std::iter::from_fn(next).collect::<Vec<_>>())
    };
    let seeds: Vec<_> = RECORDING.logs.iter().map(|log| records(log)).collect();
    assert!(seeds.iter().all(|seed| starts(seed)), "a recorded log does not start a node");
    seeds
}

pub fn wal_records(input: &[u8]) {
    starts(input);
}

/// Whether a node starts from a sound log that holds these records.
fn starts(records: &[u8]) -> bool {
    let disk = MemoryDisk::default();
    let mut log = wal::replay(&disk, |_, _| Ok(())).unwrap().resume(Arc::new(disk.clone()), 4096, 1).unwrap();
    let batch: Vec<_> =
        split(records).flat_map(|it| [&(it.len() as u32).to_le_bytes(), it].concat()).collect();
    log.append([&batch[..]]).unwrap();
    identity::write(&disk, *RECORDED_NODE).unwrap();
    recording::start(&disk, 1, 0).is_ok()
}
