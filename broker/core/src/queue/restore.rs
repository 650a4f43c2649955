//! Filling a queue or a stream from a backup.
//!
//! The queue counts the pieces that it has taken, as part of its replicated state. So a request can be
//! repeated, and a restore can go on from where it broke off, without a duplicate or a gap.

use serde::{Deserialize, Serialize};

use super::{DeathReason, Facts, Handling, History, MessageStore, Queue, Refusal, Reply};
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
        let facts = self.restored_facts(message, expires_at, handling);
        if self.reason_to_hold(handling).is_none() {
            if self.would_drop_for(&facts) {
                self.flow(store)?;
            }
            if self.would_drop_for(&facts) || !self.admits(&facts, store)? {
                return Ok(false);
            }
        }
        self.put_restored(message, facts, handling, store);
        Ok(true)
    }

    fn restored_facts(&self, message: &Message, expires_at: Option<Millis>, handling: Handling) -> Facts {
        Facts {
            body_size: message.parts().body.len() as u32,
            stored_size: message.as_bytes().len() as u32,
            failures: if self.is_quorum() { handling.failures } else { 0 },
            expires_at: expires_at.filter(|&at| at < Millis::MAX),
        }
    }

    /// With nowhere to go, a dead letter is better off ready than dropped.
    fn reason_to_hold(&self, handling: Handling) -> Option<DeathReason> {
        handling.held.filter(|_| self.settings.dead_letter.is_some())
    }

    fn put_restored(
        &mut self,
        message: &Message,
        facts: Facts,
        handling: Handling,
        store: &mut impl MessageStore,
    ) {
        if let Some(reason) = self.reason_to_hold(handling) {
            let mut item = self.backlog.bypass(facts, message.clone(), store);
            item.history.failures = facts.failures;
            self.dead_letter(item, reason, store);
            return;
        }
        // A quorum queue puts these ahead of every priority.
        if let Some(returns) = handling.acquired.filter(|_| self.is_quorum()) {
            let mut item = self.backlog.bypass(facts, message.clone(), store);
            item.history = History { redelivered: true, returns, failures: facts.failures };
            self.backlog.put_back(item, self.settings.kind);
            return;
        }
        let priority = self.priority_of(message.parts().priority);
        self.backlog.push(priority, facts, message.clone(), store);
        if handling.delivered {
            self.backlog.suspect(priority);
        }
    }

    /// For salvage: gives up the pieces that come before these, so that these are due.
    pub(super) fn pass_lost_pieces(&mut self, &Restore { backup, first, .. }: &Restore) {
        // Salvage leaves acks out, so a queue that was empty may not seem so.
        let may_begin = self.stream.is_none() || self.is_empty();
        match &mut self.restored {
            Some(progress) if progress.backup == backup => progress.taken = progress.taken.max(first),
            restored if may_begin => *restored = Some(Progress { backup, taken: first, next_offset: 0 }),
            _ => {}
        }
    }

    /// For salvage: no limit refuses a message, but none is pushed out. Returns how many that leaves out.
    pub(super) fn restore_after_loss(&mut self, restore: &Restore, store: &mut impl MessageStore) -> u64 {
        let before = self.restored;
        self.pass_lost_pieces(restore);
        let Ok((mut progress, due)) = self.resume(restore) else {
            self.restored = before;
            return 0;
        };
        let mut taken = 0;
        for piece in due {
            let &Piece::Message { ref message, expires_at, handling } = piece else { break };
            let facts = self.restored_facts(message, expires_at, handling);
            if self.reason_to_hold(handling).is_none() && self.would_drop_for(&facts) {
                break;
            }
            self.put_restored(message, facts, handling, store);
            taken += 1;
        }
        progress.taken = progress.taken.saturating_add(taken);
        // What found no room stays due, for the restore to bring when it is run again.
        self.restored = if taken > 0 { Some(progress) } else { before };
        due.len() as u64 - taken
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
            let taken = due.iter().take_while(|piece| stream.restore(piece, settings)).count();
            progress.taken = progress.taken.saturating_add(taken as u64);
            progress.next_offset = stream.extent.bounds().next;
        }
        self.restored = Some(progress);
        Reply::Restored(progress.taken)
    }
}
