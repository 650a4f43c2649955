//! Finding a message in the segments that no surviving checkpoint lists. It keeps its id when it moves
//! out of a sparse segment, so one of them may have the only copy.

use std::collections::BTreeMap;

use warren_core::queue::MessageId;
use warren_storage::segment::{SegmentId, Stored};
use warren_storage::{Disk, Result};

pub(super) struct Copies<'a> {
    disk: &'a dyn Disk,
    homes: BTreeMap<MessageId, SegmentId>,
    /// The messages of one segment.
    loaded: BTreeMap<MessageId, Stored>,
}

impl<'a> Copies<'a> {
    /// Of several copies, the one in the last segment counts.
    pub fn in_segments(segments: &[SegmentId], disk: &'a dyn Disk) -> Result<Self> {
        let mut homes = BTreeMap::new();
        for &segment in segments {
            segment.scan(disk, |stored| {
                homes.insert(stored.id, segment);
                Ok(())
            })?;
        }
        Ok(Self { disk, homes, loaded: BTreeMap::new() })
    }

    pub fn take(&mut self, id: MessageId) -> Result<Option<Stored>> {
        if let Some(home) = self.homes.get(&id).filter(|_| !self.loaded.contains_key(&id)) {
            self.loaded.clear();
            home.scan(self.disk, |stored| {
                if self.homes.get(&stored.id) == Some(home) {
                    self.loaded.insert(stored.id, stored);
                }
                Ok(())
            })?;
        }
        Ok(self.loaded.remove(&id))
    }
}
