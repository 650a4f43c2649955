use std::sync::atomic::{AtomicUsize, Ordering};

use warren_core::codec;
use warren_core::ids::QueueId;
use warren_protocol::stream::PublishedBuilder;

use super::*;
use crate::{File, MemoryDisk, StorageError};

const ID: LogId = LogId { queue: QueueId(1), generation: 0 };
const PER_CHUNK: u64 = 3;

/// Chunk `number` is stamped `10 * number`.
fn chunk(number: u64, per_segment: u64) -> Placed {
    let mut messages = PublishedBuilder::default();
    (0..PER_CHUNK).for_each(|_| messages.push(None, |out| out.extend(number.to_be_bytes())));
    let messages = messages.finish();
    let record = Record::new(&messages.iter().collect::<Vec<_>>(), number * PER_CHUNK, number * 10, 16, 0);
    Placed { segment: number / per_segment * per_segment * PER_CHUNK, record }
}

fn spill(log: &mut Log, disk: &dyn Disk) {
    if let Some(job) = log.spill() {
        job.run(disk).unwrap();
        log.finish_spill();
    }
}

fn filled(disk: Arc<dyn Disk>, chunks: u64, per_segment: u64) -> Log {
    let mut log = Log::new(disk.clone(), SavedLog::empty(ID));
    (0..chunks).for_each(|number| assert!(log.append(chunk(number, per_segment))));
    spill(&mut log, &*disk);
    log
}

fn read_all(log: &Log) -> Result<Vec<Placed>> {
    let mut all: Vec<Placed> = Vec::new();
    loop {
        match log.reader().read(all.last().map_or(0, |it| it.record.chunk().end_offset()), 7)? {
            read if read.is_empty() => return Ok(all),
            read => all.extend(read),
        }
    }
}

#[test]
fn a_log_is_its_checkpoint_and_a_replay_whenever_the_power_fails() {
    for seed in 0..40 {
        let (mut random, disk) = (fastrand::Rng::with_seed(seed), MemoryDisk::default());
        let mut log = Log::new(Arc::new(disk.clone()), SavedLog::empty(ID));
        let (mut saved, mut first, mut next, mut job) = (codec::encode(&log.save()), 0, 0, None);
        for _ in 0..150 {
            match random.u8(..12) {
                0 | 1 => job = job.or_else(|| log.spill()),
                2 | 3 if job.is_some() => {
                    job.take().unwrap().run(&disk).unwrap();
                    log.finish_spill();
                }
                4 => first = random.u64(first..=next).saturating_sub(1).max(first) / 5 * 5,
                5 if job.is_none() => {
                    saved = codec::encode(&log.save());
                    Job::RemoveStream(log.take_unused()).run(&disk).unwrap();
                }
                6 => {
                    disk.fail_after(random.u32(..6));
                    _ = job.take().map(|job| job.run(&disk));
                    disk.lose_power(&mut random);
                    let saved: SavedLog = codec::decode(&saved).unwrap();
                    saved.check(&disk).unwrap();
                    log = Log::new(Arc::new(disk.clone()), saved);
                    (0..next).for_each(|number| assert!(log.append(chunk(number, 5))));
                }
                _ => {
                    assert!(log.append(chunk(next, 5)));
                    next += 1;
                }
            }
            log.trim(first * PER_CHUNK);
            assert!(
                read_all(&log).unwrap().into_iter().eq((first..next).map(|it| chunk(it, 5))),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn every_offset_and_time_is_found_on_disk_and_in_memory() {
    let mut log = filled(Arc::new(MemoryDisk::default()), 700, 600);
    (700..710).for_each(|number| assert!(log.append(chunk(number, 600))));
    for number in 0..710 {
        let offset = number * PER_CHUNK;
        assert_eq!(log.reader().read(offset + number % PER_CHUNK, 1).unwrap(), [chunk(number, 600)]);
        assert_eq!(log.reader().seek(number * 10).unwrap(), offset);
        assert_eq!(log.reader().seek(number * 10 + 1).unwrap(), offset + PER_CHUNK);
    }
    assert!(!log.append(chunk(711, 600)), "a gap was accepted");
}

#[derive(Default)]
struct CountingDisk(MemoryDisk, AtomicUsize);

impl Disk for CountingDisk {
    fn read(&self, name: &str, offset: u64, length: usize) -> std::io::Result<Vec<u8>> {
        self.1.fetch_add(length, Ordering::Relaxed);
        self.0.read(name, offset, length)
    }
    fn list(&self) -> std::io::Result<Vec<String>> {
        self.0.list()
    }
    fn size(&self, name: &str) -> std::io::Result<u64> {
        self.0.size(name)
    }
    fn open(&self, name: &str) -> std::io::Result<Box<dyn File>> {
        self.0.open(name)
    }
    fn rename(&self, from: &str, to: &str) -> std::io::Result<()> {
        self.0.rename(from, to)
    }
    fn remove(&self, name: &str) -> std::io::Result<()> {
        self.0.remove(name)
    }
    fn sync_names(&self) -> std::io::Result<()> {
        self.0.sync_names()
    }
}

#[test]
fn a_seek_reads_a_page_of_the_index_and_not_the_log() {
    let disk = Arc::new(CountingDisk::default());
    let log = filled(disk.clone(), 50_000, 20_000);
    let offset = log.reader().seek(345_670).unwrap();
    assert_eq!(log.reader().read(offset, 1).unwrap(), [chunk(34_567, 20_000)]);
    assert!(disk.1.load(Ordering::Relaxed) < 20_000);
}

#[test]
fn a_flipped_bit_or_a_cut_is_found_wherever_it_is() {
    let disk = MemoryDisk::default();
    let log = filled(Arc::new(disk.clone()), 3, 2);
    let verify = || log.save().check(&disk).and_then(|()| read_all(&log));
    for name in disk.list().unwrap() {
        let (bytes, mut file) = (disk.read_all(&name).unwrap(), disk.open(&name).unwrap());
        for (position, byte) in (0..).zip(&bytes) {
            file.write(position, &[byte ^ 4]).unwrap();
            assert!(verify().unwrap_err().to_string().contains(&name), "{name} at {position}");
            file.write(position, &[*byte]).unwrap();
        }
        file.resize(bytes.len() as u64 - 1).unwrap();
        assert!(matches!(log.save().check(&disk), Err(StorageError::Damaged { .. })));
        file.write(0, &bytes).unwrap();
    }
    assert_eq!(verify().unwrap().len(), 3);
}

#[test]
fn a_log_that_is_destroyed_in_mid_write_leaves_no_file() {
    let disk = MemoryDisk::default();
    let mut log = filled(Arc::new(disk.clone()), 3, 2);
    (3..9).for_each(|number| assert!(log.append(chunk(number, 2))));
    let (job, reader) = (log.spill().unwrap(), log.reader().clone());
    let files = log.destroy();
    job.run(&disk).unwrap();
    Job::RemoveStream(files).run(&disk).unwrap();
    assert_eq!((disk.list().unwrap(), reader.read(0, 1).unwrap()), (vec![], vec![]));
}

#[test]
fn chunks_with_no_room_leave_the_files_as_they_were_and_are_written_later() {
    for room in (0..4_000).step_by(250) {
        let disk = MemoryDisk::default();
        let mut log = filled(Arc::new(disk.clone()), 3, 20);
        (3..100).for_each(|number| assert!(log.append(chunk(number, 20))));
        let before = (disk.used(), disk.list().unwrap());
        disk.set_capacity(Some(before.0 + room));
        let written = log.spill().unwrap().run(&disk).unwrap();
        assert!(matches!(written, Some(crate::job::Written::NoRoom(_))));
        assert_eq!((disk.used(), disk.list().unwrap()), before);

        log.cancel_spill();
        disk.set_capacity(None);
        spill(&mut log, &disk);
        assert_eq!(log.resident_weight(), 0);
        assert!(read_all(&log).unwrap().into_iter().eq((0..100).map(|it| chunk(it, 20))));
    }
}
