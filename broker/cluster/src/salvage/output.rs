//! Where salvage writes: beside the old files, or in a dry run nowhere.

use std::collections::BTreeSet;
use std::sync::Arc;

use warren_core::codec;
use warren_core::ids::{Incarnation, QueueId};
use warren_storage::job::Job;
use warren_storage::salvage::{self, Replacement};
use warren_storage::segment::SegmentId;
use warren_storage::store::Store;
use warren_storage::wal::{self, Wal};
use warren_storage::{Disk, Result, StorageError, identity};

use super::DETACHED;
use super::report::Report;
use crate::journal::Record;

/// No run of a node has this boot, so salvage has these segment names to itself.
const BOOT: u64 = 0;
const SPILL_WEIGHT: usize = 4 << 20;
const WAL_BYTES: u64 = 64 << 10;
const BATCH_SIZE: usize = 1 << 20;

pub(super) struct Output {
    target: Option<(Arc<Replacement>, Wal)>,
    records: Vec<u8>,
    serial: u64,
    /// The files that the new state does without.
    pub replaced: BTreeSet<String>,
}

impl Output {
    pub fn new(replacement: Option<Arc<Replacement>>, segments: &[SegmentId], seed: u64) -> Result<Self> {
        let start = |disk: Arc<Replacement>| {
            let wal = wal::replay(&*disk, |_, _| Ok(()))?.resume(disk.clone(), WAL_BYTES, seed)?;
            Ok::<_, StorageError>((disk, wal))
        };
        Ok(Self {
            target: replacement.map(start).transpose()?,
            records: Vec::new(),
            serial: segments.iter().filter(|it| it.boot == BOOT).map(|it| it.serial).max().unwrap_or(0),
            replaced: BTreeSet::new(),
        })
    }

    pub fn write(&mut self, job: &Job) -> Result<()> {
        self.target.iter().try_for_each(|(disk, _)| job.attempt(&**disk))
    }

    pub fn limit_memory(&mut self, queue: QueueId, store: &mut Store) -> Result<()> {
        while store.resident_weight() >= SPILL_WEIGHT {
            self.serial += 1;
            let segment = SegmentId { queue, boot: BOOT, serial: self.serial };
            store.spill(segment).iter().try_for_each(|job| self.write(job))?;
            store.finish_spill(segment);
        }
        Ok(())
    }

    pub fn log(&mut self, record: &Record<'_>) -> Result<()> {
        if let Some((_, wal)) = &mut self.target {
            let bytes = codec::encode(record);
            self.records.extend((bytes.len() as u32).to_le_bytes());
            self.records.extend(bytes);
            if self.records.len() >= BATCH_SIZE {
                wal.append([&std::mem::take(&mut self.records)[..]])?;
            }
        }
        Ok(())
    }

    pub fn set_identity(&self, latest: Incarnation) -> Result<()> {
        self.target.iter().try_for_each(|(disk, _)| identity::write(&**disk, latest))
    }

    pub fn mark_detached(&self) -> Result<()> {
        let failed = |cause| StorageError::Io { action: "create", file: DETACHED.to_owned(), cause };
        self.target.iter().try_for_each(|(disk, _)| disk.open(DETACHED).map(drop).map_err(failed))
    }

    /// Puts the new files in place of the old.
    pub fn commit(mut self, disk: &dyn Disk, report: &Report) -> Result<()> {
        let Some((replacement, mut wal)) = self.target else { return Ok(()) };
        wal.append([&self.records[..]])?;
        wal.seal()?;
        self.replaced.extend(wal::files(disk)?);
        replacement.commit(self.replaced, report.to_string())?;
        salvage::finish(disk).map(drop)
    }
}
