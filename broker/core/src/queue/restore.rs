//! Filling a queue or a stream from a backup.
//!
//! The queue counts the pieces that it has taken, as part of its replicated state. So a request can be
//! repeated, and a restore can go on from where it broke off, without a duplicate or a gap.

use serde::{Deserialize, Serialize};

use super::{Facts, Handling, History, MessageStore, Queue, Refusal, Reply};
use crate::backup::{BackupId, Piece};
use crate::ids::Millis;
use crate::message::Message;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restore {
    pub backup: BackupId,
    /// How many of the backup's pieces for this queue come before these.
    pub first: u64,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub backup: BackupId,
    pub taken: u64,
    /// Where a stream ends, unless a publisher has written to it since.
    next_offset: u64,
}

impl Queue {
    /// The progress so far, and the pieces that are due. Only an empty queue can begin on a backup.
    fn resume<'a>(&self, restore: &'a Restore) -> Result<(Progress, &'a [Piece]), Refusal> {
        if restore.pieces.iter().any(|piece| piece.is_for_stream() != self.stream.is_some()) {
            return Err(Refusal::WrongKind);
        }
        let progress = match self.restored.filter(|progress| progress.backup == restore.backup) {
            Some(progress) => progress,
            None if self.is_empty() => Progress { backup: restore.backup, taken: 0, next_offset: 0 },
            None => return Err(Refusal::NotEmpty),
        };
        let repeated = progress.taken.checked_sub(restore.first).and_then(|it| usize::try_from(it).ok());
        Ok((progress, repeated.and_then(|repeated| restore.pieces.get(repeated..)).unwrap_or_default()))
    }

    /// Stops at the first message that a length limit would refuse, or make room for by dropping another.
    pub(super) fn restore<S: MessageStore>(
        &mut self,
        restore: &Restore,
        store: &mut S,
    ) -> Result<Reply, S::Error> {
        let (mut progress, due) = match self.resume(restore) {
            Ok(found) => found,
            Err(refusal) => return Ok(Reply::Refused(refusal)),
        };
        for piece in due {
            let Piece::Message { message, expires_at, handling } = piece else { break };
            if !self.restore_message(message, *expires_at, *handling, store)? {
                break;
            }
            progress.taken += 1;
        }
        (self.restored, self.last_used) = (Some(progress), self.now);
        Ok(Reply::Restored(progress.taken))
    }

    fn restore_message<S: MessageStore>(
        &mut self,
        message: &Message,
        expires_at: Option<Millis>,
        handling: Handling,
        store: &mut S,
    ) -> Result<bool, S::Error> {
        let parts = message.parts();
        let facts = Facts {
            body_size: parts.body.len() as u32,
            stored_size: message.as_bytes().len() as u32,
            failures: if self.is_quorum() { handling.failures } else { 0 },
            expires_at: expires_at.filter(|&at| at < Millis::MAX),
        };
        // With nowhere to go, a dead letter is better off ready than dropped.
        if let Some(reason) = handling.held.filter(|_| self.settings.dead_letter.is_some()) {
            let mut item = self.backlog.bypass(facts, message.clone(), store);
            item.history.failures = facts.failures;
            self.dead_letter(item, reason, store);
            return Ok(true);
        }
        if self.would_drop_for(&facts) {
            self.flow(store)?;
        }
        if self.would_drop_for(&facts) || !self.admits(&facts, store)? {
            return Ok(false);
        }
        // A quorum queue puts these ahead of every priority.
        if let Some(returns) = handling.acquired.filter(|_| self.is_quorum()) {
            let mut item = self.backlog.bypass(facts, message.clone(), store);
            item.history = History { redelivered: true, returns, failures: facts.failures };
            self.backlog.put_back(item, self.settings.kind);
            return Ok(true);
        }
        let priority = self.priority_of(parts.priority);
        self.backlog.push(priority, facts, message.clone(), store);
        if handling.delivered {
            self.backlog.suspect(priority);
        }
        Ok(true)
    }

    fn would_drop_for(&self, facts: &Facts) -> bool {
        let mut load = self.load();
        load.add(facts);
        self.drops_head() && self.exceeds(load, 100)
    }

    /// Once a publisher has taken the offsets that are next, the rest has no place.
    pub(super) fn restore_stream(&mut self, restore: &Restore) -> Reply {
        let (mut progress, due) = match self.resume(restore) {
            Ok(found) => found,
            Err(refusal) => return Reply::Refused(refusal),
        };
        let settings = self.settings.stream.unwrap_or_default();
        if let Some(stream) =
            self.stream.as_mut().filter(|it| it.extent.bounds().next == progress.next_offset)
        {
            progress.taken += due.iter().take_while(|piece| stream.restore(piece, settings)).count() as u64;
            progress.next_offset = stream.extent.bounds().next;
        }
        self.restored = Some(progress);
        Reply::Restored(progress.taken)
    }
}
