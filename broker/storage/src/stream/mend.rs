//! Making a whole log from what damage has left of one. Every chunk keeps its offsets, and the
//! offsets of lost ones go to blank chunks, which readers pass over.

use std::collections::VecDeque;
use std::ops::Range;

use warren_core::stream::{Placed, Record};

use super::{FileId, Log, LogId, SavedLog};
use crate::job::Job;
use crate::salvage::damage_in;
use crate::{Result, StorageError};

const SPILL_WEIGHT: usize = 8 << 20;

pub struct Mended {
    pub log: Log,
    pub lost: Vec<Range<u64>>,
    /// How many messages past the old log's end were in its files, and not in `later`.
    pub regained: u64,
    /// The first offset that a message has been given which may once have had another.
    pub renumbered_from: Option<u64>,
}

/// Where a mended log's files go.
pub struct Rewrite<'a> {
    pub id: LogId,
    pub write: &'a mut dyn FnMut(Job) -> Result<()>,
}

impl Log {
    /// Reads every chunk, and returns the first damage in each segment.
    pub fn verify(&self) -> Result<Vec<StorageError>> {
        let (id, disk, mut damage) = (self.id(), &*self.reader.disk, Vec::new());
        for segment in self.reader.contents().segments.clone() {
            let read_all = || {
                segment.check(id, disk)?;
                let mut offset = segment.first;
                while offset < segment.end {
                    let records = segment.read(id, disk, offset, (usize::MAX, SPILL_WEIGHT))?;
                    let end = records.last().map(|it| it.chunk().end_offset()).filter(|&end| end > offset);
                    offset = end.ok_or_else(|| {
                        StorageError::damaged(&segment.id(id).names()[1], "it lacks some of its chunks")
                    })?;
                }
                Ok(())
            };
            damage.extend(damage_in(read_all())?.err());
        }
        Ok(damage)
    }

    /// Takes in what `files` hold, and then the `later` chunks that they do not, whose offsets are unknown.
    /// Without `copy` the log's own files stay, and what is added to it stays in memory.
    pub fn mend(self, files: &[FileId], mut later: Vec<Record>, copy: Option<Rewrite<'_>>) -> Result<Mended> {
        let (old, disk) = (self.save(), self.reader.disk.clone());
        let (bounds, resident) = (old.contents.bounds, old.contents.resident);
        let (log, segment) = match &copy {
            Some(copy) => {
                // A log that knows of no chunk may have lost its checkpoint.
                let first =
                    files.first().filter(|_| bounds.next == 0).map_or(bounds.first, |file| file.first);
                let mut log = Self::new(disk.clone(), SavedLog::empty(copy.id));
                log.trim(first);
                (log, first)
            }
            None => {
                let on_disk = old.contents.segments.back().map_or(bounds.first, |it| it.first);
                (self, resident.back().map_or(on_disk, |it| it.segment))
            }
        };
        let time = old.contents.segments.back().filter(|_| copy.is_none()).map_or(0, |it| it.newest);
        let mut mender = Mender { log, segment, time, resident, lost: Vec::new(), copy };
        let mut regained = 0;
        for file in files.iter().filter(|file| file.first >= segment) {
            file.scan(&*disk, |record| {
                let chunk = record.chunk();
                if chunk.first_offset() >= bounds.next {
                    match later.iter().position(|it| it.is_moved(&record)) {
                        Some(position) => _ = later.remove(position),
                        None => regained += u64::from(chunk.records()),
                    }
                }
                mender.put(Placed { segment: file.first, record })
            })?;
        }
        mender.fill_to(bounds.next)?;
        let mut renumbered_from = None;
        for record in later {
            mender.skip_to(record.chunk().first_offset())?;
            renumbered_from.get_or_insert(mender.log.bounds().next);
            let record = record.moved_to(mender.log.bounds().next);
            mender.put(Placed { segment: mender.segment, record })?;
        }
        mender.spill()?;
        Ok(Mended { log: mender.log, lost: mender.lost, regained, renumbered_from })
    }
}

struct Mender<'a> {
    log: Log,
    /// The one that the last chunk went in.
    segment: u64,
    /// That chunk's, as times must not fall.
    time: u64,
    /// What the write-ahead log has given.
    resident: VecDeque<Placed>,
    lost: Vec<Range<u64>>,
    copy: Option<Rewrite<'a>>,
}

impl Mender<'_> {
    fn put(&mut self, placed: Placed) -> Result<()> {
        let first = placed.record.chunk().first_offset();
        // A segment must begin at the offset that names it.
        self.fill_to(placed.segment.min(first))?;
        if self.log.bounds().next == placed.segment {
            self.segment = placed.segment;
        }
        self.fill_to(first)?;
        self.append(placed.record)
    }

    /// Only a chunk from a backup can lie past the end, and the offsets that it came with are its own.
    fn skip_to(&mut self, offset: u64) -> Result<()> {
        match self.log.bounds().next {
            // The stream that was backed up may have begun anywhere.
            0 => {
                self.log.trim(offset);
                self.segment = offset;
                Ok(())
            }
            next if offset.saturating_sub(next) <= u32::MAX.into() => self.fill_to(offset),
            _ => Ok(()),
        }
    }

    fn fill_to(&mut self, end: u64) -> Result<()> {
        while let next = self.log.bounds().next
            && next < end
        {
            while self.resident.pop_front_if(|it| it.record.chunk().first_offset() < next).is_some() {}
            let known = self.resident.front().map_or(end, |it| end.min(it.record.chunk().first_offset()));
            if let Some(placed) = self.resident.pop_front_if(|_| known == next) {
                self.segment = placed.segment;
                self.append(placed.record)?;
                continue;
            }
            let blank = Record::blank(next, u32::try_from(known - next).unwrap_or(u32::MAX), self.time);
            let start = self.lost.pop_if(|last| last.end == next).map_or(next, |last| last.start);
            self.lost.push(start..blank.chunk().end_offset());
            self.append(blank)?;
        }
        Ok(())
    }

    /// Passes over a chunk that is not the next.
    fn append(&mut self, record: Record) -> Result<()> {
        self.time = self.time.max(record.chunk().timestamp());
        _ = self.log.append(Placed { segment: self.segment, record });
        if self.log.resident_weight() >= SPILL_WEIGHT { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        if let Some(copy) = &mut self.copy
            && let Some(job) = self.log.spill()
        {
            (copy.write)(job)?;
            self.log.finish_spill();
        }
        Ok(())
    }
}
