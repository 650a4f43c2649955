//! Reading a saved group without starting it.

use bytes::Bytes;

use super::{LogEntry, Members, Position, SavedGroup, Vote};

impl LogEntry {
    /// The state machine's entry, if this is one.
    pub fn command(&self) -> Option<&Bytes> {
        Some(&self.data).filter(|data| !self.changes_members && !data.is_empty())
    }
}

impl SavedGroup {
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// The state machine's entries past the checkpoint, committed or not.
    pub fn commands(&self) -> impl Iterator<Item = &Bytes> {
        self.entries.iter().filter_map(LogEntry::command)
    }

    /// The last index, and the highest term that the member has known.
    pub fn reach(&self) -> Position {
        Position { index: self.base.index + self.entries.len() as u64, term: self.vote.term }
    }

    /// Whether [`Self::append`] would find no gap.
    pub fn is_continued_by(&self, vote: Vote, entries: &[LogEntry]) -> bool {
        let last = self.reach().index;
        entries.first().is_none_or(|it| (self.base.index + 1..=last + 1).contains(&it.index))
            && (self.base.index..=entries.last().map_or(last, |it| it.index)).contains(&vote.commit)
    }
}
