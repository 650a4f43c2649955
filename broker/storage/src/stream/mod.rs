//! One replica's log of a stream: the newest chunks in memory, where the write-ahead log covers
//! them, and the rest in segments.
//!
//! Only committed chunks come here, so nothing is ever taken back, and every replica's files hold
//! the same bytes.

mod files;
mod mend;
mod reader;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use warren_core::stream::{Bounds, Extent, Placed, Record};

pub use files::{Extension, FileId, LogId, list};
pub use mend::{Mended, Rewrite};
pub use reader::LogReader;

use crate::job::Job;
use crate::{Disk, Result};
use files::Segment;
use reader::Contents;

/// What a resident chunk takes in memory beside its bytes.
const RESIDENT_OVERHEAD: usize = 192;

/// A log in a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedLog {
    id: LogId,
    contents: Contents,
}

impl SavedLog {
    pub fn empty(id: LogId) -> Self {
        Self { id, contents: Contents::default() }
    }

    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.contents.segments.iter().map(|segment| segment.id(self.id))
    }

    /// Checks each file's format and length. Chunks are checked as they are read.
    pub fn check(&self, disk: &dyn Disk) -> Result<()> {
        self.contents.segments.iter().try_for_each(|segment| segment.check(self.id, disk))
    }
}

pub struct Log {
    reader: LogReader,
    resident_weight: usize,
    /// The segments being written, as they will be.
    spilling: Vec<Segment>,
    unused: Vec<FileId>,
}

fn weight(placed: &Placed) -> usize {
    placed.record.as_bytes().len() + RESIDENT_OVERHEAD
}

impl Log {
    pub fn new(disk: Arc<dyn Disk>, SavedLog { id, contents }: SavedLog) -> Self {
        let resident_weight = contents.resident.iter().map(weight).sum();
        let reader = LogReader { id, disk, contents: Arc::new(Mutex::new(contents)) };
        Self { reader, resident_weight, spilling: Vec::new(), unused: Vec::new() }
    }

    pub fn save(&self) -> SavedLog {
        SavedLog { id: self.id(), contents: self.reader.contents().clone() }
    }

    pub fn id(&self) -> LogId {
        self.reader.id
    }

    pub fn reader(&self) -> &LogReader {
        &self.reader
    }

    pub fn bounds(&self) -> Bounds {
        self.reader.bounds()
    }

    pub fn extent(&self) -> Extent {
        let Contents { bounds, segments, resident } = &*self.reader.contents();
        let piece =
            |it: &Placed| (it.segment, it.record.as_bytes().len() as u64, it.record.chunk().timestamp());
        Extent::of(
            *bounds,
            segments.iter().map(|it| (it.first, it.size, it.newest)).chain(resident.iter().map(piece)),
        )
    }

    pub fn resident_weight(&self) -> usize {
        self.resident_weight
    }

    pub fn is_spilling(&self) -> bool {
        !self.spilling.is_empty()
    }

    /// Passes over a chunk that the log has already. Returns false for one that would leave a gap.
    #[must_use]
    pub fn append(&mut self, placed: Placed) -> bool {
        let (contents, chunk) = (&mut *self.reader.contents(), placed.record.chunk());
        if chunk.first_offset() != contents.bounds.next {
            return chunk.end_offset() <= contents.bounds.next;
        }
        (contents.bounds.last_chunk, contents.bounds.next) = (chunk.first_offset(), chunk.end_offset());
        self.resident_weight += weight(&placed);
        contents.resident.push_back(placed);
        true
    }

    /// Drops what lies before the segment that begins at `first`, which may be past the end.
    pub fn trim(&mut self, first: u64) {
        let Contents { bounds, segments, resident } = &mut *self.reader.contents();
        while let Some(segment) = segments.pop_front_if(|it| it.first < first) {
            self.unused.push(segment.id(self.reader.id));
        }
        while let Some(placed) = resident.pop_front_if(|it| it.segment < first) {
            self.resident_weight -= weight(&placed);
        }
        let at_least_first = |offset: u64| offset.max(first);
        *bounds = Bounds {
            first: at_least_first(bounds.first),
            last_chunk: at_least_first(bounds.last_chunk),
            next: at_least_first(bounds.next),
        };
    }

    /// Starts writing the resident chunks, unless a write is under way.
    pub fn spill(&mut self) -> Option<Job> {
        if self.is_spilling() {
            return None;
        }
        let contents = self.reader.contents();
        let mut parts: Vec<(Segment, Vec<Record>)> = Vec::new();
        for &Placed { segment: first, ref record } in &contents.resident {
            if self.spilling.last().is_none_or(|it| it.first != first) {
                let open = contents.segments.back().copied().filter(|it| it.first == first);
                let segment = open.unwrap_or(Segment::empty(first));
                self.spilling.push(segment);
                parts.push((segment, Vec::new()));
            }
            self.spilling.last_mut()?.grow(record);
            parts.last_mut()?.1.push(record.clone());
        }
        (!parts.is_empty()).then_some(Job::Extend(Extension { log: self.reader.id, parts }))
    }

    /// The chunks could not be written, and stay where they are.
    pub fn cancel_spill(&mut self) {
        self.spilling.clear();
    }

    pub fn finish_spill(&mut self) {
        let Contents { bounds, segments, resident } = &mut *self.reader.contents();
        for segment in self.spilling.drain(..) {
            if segment.first < bounds.first {
                self.unused.push(segment.id(self.reader.id));
                continue;
            }
            segments.pop_back_if(|open| open.first == segment.first);
            segments.push_back(segment);
            while let Some(placed) = resident.pop_front_if(|it| it.record.chunk().end_offset() <= segment.end)
            {
                self.resident_weight -= weight(&placed);
            }
        }
        resident.shrink_to(2 * resident.len());
    }

    /// Remove these once a newer checkpoint is on disk.
    pub fn take_unused(&mut self) -> Vec<FileId> {
        std::mem::take(&mut self.unused)
    }

    /// Empties the log, for its readers too, and returns all its files.
    pub fn destroy(mut self) -> Vec<FileId> {
        self.trim(self.bounds().next);
        self.finish_spill();
        self.unused
    }
}
