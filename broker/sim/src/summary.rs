//! What a run went through, so that a set of seeds can show that it left nothing out.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::faults::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Rollover,
    QueueSegment,
    StreamSegment,
    QueueSnapshot,
    MetadataSnapshot,
    DiskStoppedNode,
    DiskFilled,
    WatchdogFired,
    ClassicMoved,
    QuorumMoved,
    StreamMoved,
    Converted,
    ClassicLost,
    DeletionAnswered,
    ChangeUnanswered,
    StatesCompared,
    Outage,
    Recovery,
}

impl Milestone {
    pub const ALL: [Self; 18] = [
        Self::Rollover,
        Self::QueueSegment,
        Self::StreamSegment,
        Self::QueueSnapshot,
        Self::MetadataSnapshot,
        Self::DiskStoppedNode,
        Self::DiskFilled,
        Self::WatchdogFired,
        Self::ClassicMoved,
        Self::QuorumMoved,
        Self::StreamMoved,
        Self::Converted,
        Self::ClassicLost,
        Self::DeletionAnswered,
        Self::ChangeUnanswered,
        Self::StatesCompared,
        Self::Outage,
        Self::Recovery,
    ];
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub confirmed: usize,
    pub faults: Vec<Fault>,
    pub milestones: BTreeSet<Milestone>,
    /// A hash of every message between nodes and every delivery, with its time.
    pub trace: u64,
}

impl Summary {
    pub(crate) fn trace(&mut self, event: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (self.trace, event).hash(&mut hasher);
        self.trace = hasher.finish();
    }
}
