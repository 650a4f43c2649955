//! The files of a data directory. A repair knows where a format keeps its checksums, and the seeds show
//! that it still does: it must leave them as they are.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use warren_core::codec;
use warren_core::ids::{Incarnation, QueueId};
use warren_core::message::Message;
use warren_core::queue::Facts;
use warren_core::stream::Placed;
use warren_storage::segment::{SegmentId, Stored};
use warren_storage::store::Store;
use warren_storage::stream::{Log, LogId, SavedLog};
use warren_storage::{Disk, MemoryDisk, identity, wal};

use super::stream::{record, repair_record};
use super::{join, split};
use crate::samples;

/// Of a file whose header has no fields.
const HEADER: usize = 16;
const MESSAGES: u64 = 3;

/// What the code under test wrote, and the checkpoint that refers to it.
struct Sample {
    names: Vec<String>,
    contents: Vec<Vec<u8>>,
    checkpoint: Vec<u8>,
    repair: fn(&mut [Vec<u8>]) -> Option<()>,
}

impl Sample {
    fn of(
        disk: &MemoryDisk,
        prefix: &str,
        checkpoint: Vec<u8>,
        repair: fn(&mut [Vec<u8>]) -> Option<()>,
    ) -> Self {
        let names: Vec<_> = disk.list().unwrap().into_iter().filter(|it| it.starts_with(prefix)).collect();
        let contents: Vec<_> = names.iter().map(|name| disk.read_all(name).unwrap()).collect();
        let mut repaired = contents.clone();
        repair(&mut repaired);
        assert_eq!(repaired, contents, "the format of {names:?} has changed");
        Self { names, contents, checkpoint, repair }
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        vec![join(&self.contents)]
    }

    fn disk_with(&self, input: &[u8]) -> Arc<MemoryDisk> {
        let (disk, mut contents) =
            (MemoryDisk::default(), split(input).map(<[u8]>::to_vec).collect::<Vec<_>>());
        (self.repair)(&mut contents);
        for (name, bytes) in self.names.iter().zip(contents) {
            disk.open(name).unwrap().write(0, &bytes).unwrap();
        }
        Arc::new(disk)
    }
}

fn put_crc(bytes: &mut [u8], at: usize, crc: u32) -> Option<()> {
    bytes.get_mut(at..at + 4).map(|field| field.copy_from_slice(&crc.to_le_bytes()))
}

/// Makes the last four bytes of the span the checksum of the others.
fn seal(bytes: &mut [u8], span: Range<usize>) -> Option<()> {
    let at = span.end.checked_sub(4)?;
    put_crc(bytes, at, crc32fast::hash(bytes.get(span.start..at)?))
}

/// The span that a `u64` position and a `u32` length at `at` describe.
fn span_at(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let (start, rest) = bytes.get(at..)?.split_first_chunk()?;
    let start = u64::from_le_bytes(*start) as usize;
    Some(start..start.saturating_add(u32::from_le_bytes(*rest.first_chunk()?) as usize))
}

static WAL: LazyLock<Sample> = LazyLock::new(|| {
    let disk = MemoryDisk::default();
    let mut log = wal::replay(&disk, |_, _| Ok(())).unwrap().resume(Arc::new(disk.clone()), 160, 1).unwrap();
    log.append([&b"first"[..]]).and_then(|()| log.append([&b"second batch"[..]])).unwrap();
    log.seal().unwrap();
    Sample::of(&disk, "wal-0", Vec::new(), |files| {
        let (file, mut offset) = (&mut files[0], 40);
        seal(file, 0..offset)?;
        loop {
            let length = u32::from_le_bytes(*file.get(offset + 4..)?.first_chunk()?) as usize;
            let payload = file.get(offset + 16..offset + 16 + length).map(crc32fast::hash);
            put_crc(file, offset + 8, payload.unwrap_or(0))?;
            let covered =
                [&file[12..28], &(offset as u64).to_le_bytes(), &file[offset..offset + 12]].concat();
            put_crc(file, offset + 12, crc32fast::hash(&covered)).filter(|()| length > 0)?;
            offset = (offset + 16 + length).next_multiple_of(8);
        }
    })
});

pub fn wal_seeds() -> Vec<Vec<u8>> {
    WAL.seeds()
}

/// What one start reads, the next does too.
pub fn wal_file(input: &[u8]) {
    let disk = WAL.disk_with(input);
    let read = || {
        let mut batches = Vec::new();
        let replayed = wal::replay(&*disk, |_, batch| {
            batches.push(batch.to_vec());
            Ok(())
        });
        replayed.map(|replayed| (batches, replayed))
    };
    if let Ok((batches, replayed)) = read() {
        replayed.resume(disk.clone(), 160, 1).unwrap();
        assert_eq!(read().unwrap().0, batches);
    }
}

static SEGMENT: LazyLock<Sample> = LazyLock::new(|| {
    let disk = MemoryDisk::default();
    let mut store = Store::new(Arc::new(disk.clone()), Default::default());
    let message = Message::new(&samples::parts(b"\0\0"));
    let facts = Facts { body_size: 4, stored_size: message.as_bytes().len() as u32, ..Facts::default() };
    (0..MESSAGES).for_each(|id| store.put(Stored { id, facts, message: message.clone() }));
    let segment = SegmentId { queue: QueueId(1), boot: 1, serial: 1 };
    store.spill(segment).unwrap().run(&disk).unwrap();
    store.finish_spill(segment);
    Sample::of(&disk, "queue-", codec::encode(&store.save()), |files| {
        let file = &mut files[0];
        seal(file, 0..HEADER)?;
        (HEADER..).step_by(44).take(MESSAGES as usize).try_for_each(|slot| {
            let message = file.get(span_at(file, slot + 24)?).map(crc32fast::hash);
            put_crc(file, slot + 36, message.unwrap_or(0))?;
            seal(file, slot..slot + 44)
        })
    })
});

pub fn segment_seeds() -> Vec<Vec<u8>> {
    SEGMENT.seeds()
}

pub fn segment_file(input: &[u8]) {
    let mut store = Store::new(SEGMENT.disk_with(input), codec::decode(&SEGMENT.checkpoint).unwrap());
    for id in (0..MESSAGES).chain((0..MESSAGES).rev()) {
        if let Ok(Stored { facts, message, .. }) = store.read(id) {
            assert_eq!(message.as_bytes().len(), facts.stored_size as usize);
        }
    }
}

static STREAM: LazyLock<Sample> = LazyLock::new(|| {
    let disk = MemoryDisk::default();
    let mut log =
        Log::new(Arc::new(disk.clone()), SavedLog::empty(LogId { queue: QueueId(1), generation: 0 }));
    for _ in 0..MESSAGES {
        assert!(log.append(Placed { segment: 0, record: record(log.bounds().next) }));
    }
    log.spill().unwrap().run(&disk).unwrap();
    log.finish_spill();
    Sample::of(&disk, "stream-", codec::encode(&log.save()), |files| {
        let [chunks, index] = files else { return None };
        seal(chunks, 0..HEADER).and(seal(index, 0..HEADER))?;
        (HEADER..).step_by(32).try_for_each(|slot| {
            chunks.get_mut(span_at(index, slot + 16)?).and_then(repair_record);
            seal(index, slot..slot + 32)
        })
    })
});

pub fn stream_seeds() -> Vec<Vec<u8>> {
    STREAM.seeds()
}

/// A reader always gets on, or is told of damage: it never skips an offset, and never goes round in a circle.
pub fn stream_files(input: &[u8]) {
    let (disk, saved) = (STREAM.disk_with(input), codec::decode::<SavedLog>(&STREAM.checkpoint).unwrap());
    if saved.check(&*disk).is_err() {
        return;
    }
    let log = Log::new(disk, saved);
    for offset in 0..log.bounds().next {
        _ = log.reader().seek(offset);
        if let Ok(chunks) = log.reader().read(offset, 2) {
            let spans: Vec<_> = chunks
                .iter()
                .map(|it| it.record.chunk())
                .map(|it| it.first_offset()..it.end_offset())
                .collect();
            assert!(spans[0].contains(&offset) && spans.is_sorted_by(|a, b| a.end == b.start), "{spans:?}");
        }
    }
}

static IDENTITY: LazyLock<Sample> = LazyLock::new(|| {
    let disk = MemoryDisk::default();
    identity::write(&disk, Incarnation { node: samples::node(u64::MAX).id, boot: u64::MAX / 2 }).unwrap();
    Sample::of(&disk, identity::FILE, Vec::new(), |files| {
        let length = files[0].len();
        seal(&mut files[0], 0..length)
    })
});

pub fn identity_seeds() -> Vec<Vec<u8>> {
    IDENTITY.seeds()
}

pub fn identity_file(input: &[u8]) {
    let disk = IDENTITY.disk_with(input);
    if let Ok(Some(found)) = identity::read(&*disk) {
        identity::write(&*disk, found).unwrap();
        assert_eq!(identity::read(&*disk).unwrap(), Some(found));
    }
}
