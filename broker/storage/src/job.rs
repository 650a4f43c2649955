//! Writing and removing the files of queues and streams, away from the shards.

use warren_core::ids::QueueId;

use crate::disk::remove;
use crate::segment::{self, SegmentId, Stored};
use crate::stream::{Extension, FileId, LogId};
use crate::{Disk, Result, reserve};

/// Work for the thread that writes segments.
#[derive(Debug)]
pub enum Job {
    Write {
        segment: SegmentId,
        messages: Vec<Stored>,
    },
    Remove(Vec<SegmentId>),
    Extend(Extension),
    RemoveStream(Vec<FileId>),
    /// The job may draw on the reserve.
    Urgent(Box<Job>),
}

/// What a job writes to.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Segment(SegmentId),
    Chunks(LogId),
}

impl Target {
    pub fn queue(self) -> QueueId {
        match self {
            Self::Segment(segment) => segment.queue,
            Self::Chunks(log) => log.queue,
        }
    }
}

/// What a job has made safe on disk.
#[derive(Clone, Copy, Debug)]
pub enum Written {
    Done(Target),
    /// Nothing: the files are as they were before.
    NoRoom(Target),
}

impl Job {
    /// Run jobs in the order that they were made.
    pub fn run(self, disk: &dyn Disk) -> Result<Option<Written>> {
        let result = match &self {
            Self::Urgent(job) if reserve::can_spare(disk, job.size())? => {
                reserve::drawing_on(disk, reserve::FILE, job.size(), || job.attempt(disk))
            }
            job => job.attempt(disk),
        };
        match (result, self.target()) {
            (Err(error), Some(target)) if error.is_no_room() => Ok(Some(Written::NoRoom(target))),
            (result, target) => result.map(|()| target.map(Written::Done)),
        }
    }

    fn target(&self) -> Option<Target> {
        match self {
            Self::Write { segment, .. } => Some(Target::Segment(*segment)),
            Self::Extend(extension) => Some(Target::Chunks(extension.log())),
            Self::Remove(_) | Self::RemoveStream(_) => None,
            Self::Urgent(job) => job.target(),
        }
    }

    fn size(&self) -> u64 {
        match self {
            Self::Write { messages, .. } => segment::size_of(messages),
            Self::Extend(extension) => extension.size(),
            Self::Remove(_) | Self::RemoveStream(_) => 0,
            Self::Urgent(job) => job.size(),
        }
    }

    /// A write that finds no room gives back what it took.
    pub fn attempt(&self, disk: &dyn Disk) -> Result<()> {
        match self {
            Self::Write { segment, messages } => {
                let name = segment.to_string();
                match segment::write(disk, &name, messages) {
                    Err(error) if error.is_no_room() => remove(disk, &name).and(Err(error)),
                    result => result,
                }
            }
            Self::Extend(extension) => match extension.write(disk) {
                Err(error) if error.is_no_room() => extension.undo(disk).and(Err(error)),
                result => result,
            },
            Self::Remove(segments) => segments.iter().try_for_each(|it| remove(disk, &it.to_string())),
            Self::RemoveStream(files) => files.iter().try_for_each(|it| it.remove(disk)),
            Self::Urgent(job) => job.attempt(disk),
        }
    }
}
