use super::*;
use crate::{MemoryDisk, StorageError};

fn batches(disk: &MemoryDisk) -> Result<(Vec<Vec<u8>>, Replayed)> {
    let mut found = Vec::new();
    let replayed = replay(disk, |_, payload| {
        found.push(payload.to_vec());
        Ok(())
    })?;
    Ok((found, replayed))
}

fn sealed_log() -> MemoryDisk {
    let disk = MemoryDisk::default();
    let mut wal = batches(&disk).unwrap().1.resume(Arc::new(disk.clone()), 256, 1).unwrap();
    wal.append([&b"first batch....."[..]]).unwrap();
    wal.append([&b"second, "[..], b"in parts"]).unwrap();
    wal.seal().unwrap();
    disk
}

#[test]
fn a_power_cut_at_any_step_keeps_every_synced_batch() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let disk = MemoryDisk::default();
        let mut needed: Vec<Vec<u8>> = Vec::new();
        let mut attempted = None;
        for _ in 0..5 {
            let (mut found, replayed) = batches(&disk).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            let survivor = found.pop_if(|last| Some(&*last) == attempted.take().as_ref());
            assert!(found.ends_with(&needed), "seed {seed}");
            needed.extend(survivor);
            disk.fail_after(random.u32(0..60));
            let run = || -> Result<()> {
                let mut wal = replayed.resume(Arc::new(disk.clone()), 4_096, random.u64(..))?;
                loop {
                    match random.u8(0..6) {
                        0 => wal.seal()?,
                        1 => {
                            wal.roll_over()?;
                            needed.clear();
                            wal.release_older()?;
                        }
                        _ => {
                            let batch: Vec<u8> = (0..random.usize(8..2_000)).map(|_| random.u8(..)).collect();
                            wal.append([&attempted.insert(batch)[..]])?;
                            needed.extend(attempted.take());
                        }
                    }
                }
            };
            assert!(matches!(run(), Err(StorageError::Io { .. } | StorageError::Sync { .. })));
            disk.lose_power(&mut random);
        }
    }
}

#[test]
fn any_flipped_bit_in_a_sealed_log_is_reported_with_the_file_name() {
    for offset in 0..FIRST_BATCH + 2 * (BATCH_HEADER + 16) {
        let (disk, name) = (sealed_log(), file_name(1));
        let byte = disk.read(&name, offset, 1).unwrap()[0];
        disk.open(&name).unwrap().write(offset, &[byte ^ 4]).unwrap();
        let error = batches(&disk).err().unwrap_or_else(|| panic!("offset {offset} went unnoticed"));
        assert!(error.to_string().contains(&name), "{error}");
    }
}

#[test]
fn a_cut_file_is_reported() {
    let disk = sealed_log();
    disk.open(&file_name(1)).unwrap().resize(80).unwrap();
    let error = batches(&disk).err().unwrap().to_string();
    assert_eq!(error, "'wal-0000000001' is damaged: it was cut from 256 to 80 bytes");
}

#[test]
fn a_newer_format_is_refused() {
    let disk = sealed_log();
    disk.open(&file_name(1)).unwrap().write(8, &[2]).unwrap();
    assert!(matches!(batches(&disk), Err(StorageError::NewerFormat { found: 2, .. })));
}

#[test]
fn a_file_that_has_outgrown_its_size_and_is_then_cut_is_reported() {
    let disk = MemoryDisk::default();
    let mut wal = batches(&disk).unwrap().1.resume(Arc::new(disk.clone()), 256, 1).unwrap();
    (0..4).for_each(|_| wal.append([&[7; 200][..]]).unwrap());
    wal.seal().unwrap();
    for size in (0..wal.written()).rev() {
        disk.open(&file_name(1)).unwrap().resize(size).unwrap();
        assert!(matches!(batches(&disk), Err(StorageError::Damaged { .. })), "cut to {size}");
    }
}

#[test]
fn parts_of_any_size_make_one_batch() {
    let disk = MemoryDisk::default();
    let mut wal = batches(&disk).unwrap().1.resume(Arc::new(disk.clone()), 256, 1).unwrap();
    let sizes = [3, 2 << 20, 0, 70_000, 5].into_iter().chain([60_000; 20]);
    let parts: Vec<Vec<u8>> = sizes.zip(1..).map(|(size, byte)| vec![byte; size]).collect();
    wal.append(parts.iter().map(Vec::as_slice)).unwrap();
    wal.append([&b"after"[..]]).unwrap();
    assert!(batches(&disk).unwrap().0 == [parts.concat(), b"after".to_vec()]);
    assert!(wal.buffer.capacity() <= 1 << 20);
}

#[test]
fn a_batch_whose_sync_failed_is_written_again_before_it_is_sealed() {
    for seed in 0..20 {
        let disk = MemoryDisk::default();
        let mut wal = batches(&disk).unwrap().1.resume(Arc::new(disk.clone()), 4_096, 1).unwrap();
        // After the batch and the zeros that follow it.
        disk.fail_once_after(2);
        let error = wal.append([&[7; 2_000][..]]).unwrap_err();
        assert!(matches!(error, StorageError::Sync { .. }) && !error.is_no_room());

        let (cached, replayed) = batches(&disk).unwrap();
        replayed.resume(Arc::new(disk.clone()), 4_096, 2).unwrap();
        disk.lose_power(&mut fastrand::Rng::with_seed(seed));
        assert_eq!(batches(&disk).unwrap().0, cached);
    }
}

#[test]
fn the_log_goes_on_and_starts_again_on_a_disk_that_is_kept_full() {
    for seed in 0..100 {
        let (mut random, disk) = (fastrand::Rng::with_seed(seed), MemoryDisk::default());
        let start = |seed| {
            let (found, replayed) = batches(&disk).unwrap();
            (found, replayed.resume_with_reserve(Arc::new(disk.clone()), 8_192, 65_536, seed).unwrap())
        };
        let (mut needed, mut wal) = start(0);
        wal.restock().unwrap();
        for step in 1..200 {
            disk.set_capacity(Some(disk.used()));
            let batch = vec![step as u8; random.usize(1..1_000)];
            if random.u8(..20) == 0 {
                disk.lose_power(&mut random);
                let found;
                (found, wal) = start(step);
                assert!(found.ends_with(&needed), "seed {seed}");
                wal.release_older().unwrap();
            } else if !wal.make_room(batch.len()).unwrap() {
                wal.roll_over().unwrap();
                wal.release_older().unwrap();
            } else {
                wal.append([&batch[..]]).unwrap();
                needed.push(batch);
                continue;
            }
            needed.clear();
        }
    }
}

#[test]
fn a_batch_draws_on_the_reserve_and_one_too_large_for_that_changes_nothing() {
    let disk = MemoryDisk::default();
    let replayed = batches(&disk).unwrap().1;
    let mut wal = replayed.resume_with_reserve(Arc::new(disk.clone()), 4_096, 100_000, 1).unwrap();
    disk.set_capacity(Some(disk.used()));
    wal.append([&[1; 50_000][..]]).unwrap();
    assert!(wal.append([&[2; 70_000][..]]).unwrap_err().is_no_room());
    wal.restock().unwrap();
    assert!(wal.is_short());
    assert_eq!(batches(&disk).unwrap().0.len(), 1);

    disk.set_capacity(None);
    wal.append([&[2; 70_000][..]]).unwrap();
    wal.restock().unwrap();
    assert!(!wal.is_short() && disk.size(reserve::FILE).unwrap() == 100_000);
    assert!(batches(&disk).unwrap().0 == [vec![1; 50_000], vec![2; 70_000]]);
}

#[test]
fn files_that_have_grown_into_the_reserve_give_it_back() {
    let disk = MemoryDisk::default();
    let replayed = batches(&disk).unwrap().1;
    let mut wal = replayed.resume_with_reserve(Arc::new(disk.clone()), 4_096, 200_000, 1).unwrap();
    wal.restock().unwrap();
    disk.set_capacity(Some(disk.used()));
    for checkpoint in [60_000, 60_000, 100] {
        wal.roll_over().unwrap();
        wal.append([&vec![1; checkpoint][..]]).unwrap();
        wal.release_older().unwrap();
        assert_eq!((wal.is_short(), wal.is_oversize()), (checkpoint > 100, checkpoint > 100));
    }
    disk.lose_power(&mut fastrand::Rng::with_seed(1));
    assert_eq!(batches(&disk).unwrap().0, [vec![1; 100]]);
}

#[test]
fn an_unsealed_log_resumes_on_a_full_disk_that_copies_on_write() {
    let (disk, batch) = (MemoryDisk::default(), vec![7; 100 << 10]);
    let resume = || batches(&disk)?.1.resume_with_reserve(Arc::new(disk.clone()), 256 << 10, 256 << 10, 1);
    resume().unwrap().append([&batch[..]]).unwrap();
    disk.set_capacity(Some(disk.used()));
    disk.copy_on_write();
    resume().unwrap().append([&b"next"[..]]).unwrap();
    assert!(batches(&disk).unwrap().0 == [batch, b"next".to_vec()]);
}

#[test]
fn a_small_batch_needs_no_more_than_its_own_room_when_a_disk_that_copies_on_write_fills() {
    let (disk, size) = (MemoryDisk::default(), 1 << 20);
    let mut wal =
        batches(&disk).unwrap().1.resume_with_reserve(Arc::new(disk.clone()), size, size, 1).unwrap();
    disk.set_capacity(Some(disk.used()));
    disk.copy_on_write();
    wal.append([&b"small"[..]]).unwrap();
    assert_eq!(batches(&disk).unwrap().0, [b"small"]);
}
