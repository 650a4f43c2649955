//! One member of one Raft group. This module alone knows raft-rs.
//!
//! The host owns the state machine. It feeds the group messages and ticks, calls [`Group::drive`],
//! applies what that returns, and carries snapshots itself.

mod liveness;
mod log;
mod message;
mod reshape;
mod saved;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType};
use raft::{RawNode, StateRole};
use warren_core::ids::{QueueId, ReplicaId};
use warren_storage::{Result, StorageError};

pub use log::{LogEntry, Members, Position, SavedGroup, Vote};
pub use message::{GroupMessage, SnapshotHeader};
pub use reshape::Change;

use crate::journal::{Journal, METADATA, Mark, Record};
use liveness::{ELECTION_TICKS, HEARTBEAT_TICKS, Liveness};
use log::Log;
use message::Body;

/// The applied entries that a leader keeps for followers that lag; past this they need a snapshot.
const LEADER_TAIL: usize = 32 << 20;
/// The applied entries that a follower keeps in case it becomes the leader.
const FOLLOWER_TAIL: usize = 512 << 10;
const MAX_APPEND_SIZE: u64 = 1 << 20;
const MAX_APPENDS_IN_FLIGHT: usize = 64;

/// Raft's output that waits for the disk.
struct Unsynced {
    mark: Mark,
    ready: u64,
    messages: Vec<Message>,
}

/// What the host has to do after [`Group::drive`].
#[derive(Default)]
pub struct Driven {
    pub messages: Vec<GroupMessage>,
    pub committed: Vec<Bytes>,
    /// Send these members a snapshot, once `committed` is applied.
    pub lagging: Vec<ReplicaId>,
}

/// How far a member has applied its log, and the group as of then.
#[derive(Clone, Copy, Debug)]
pub struct Standing<'a> {
    pub applied: Position,
    pub voters: &'a [ReplicaId],
    /// With the learners. A new member knows of none until it is filled.
    pub members: usize,
}

pub struct Group {
    key: QueueId,
    raw: RawNode<Log>,
    unsynced: VecDeque<Unsynced>,
    /// The last write that Raft must wait for.
    written: Mark,
    /// The last write of a term or a vote.
    voted: Mark,
    /// The commit index that the write-ahead log has.
    logged_commit: u64,
    /// The applied index at the last rollover.
    rolled_at: u64,
    /// Messages that are ours, not Raft's.
    outgoing: Vec<GroupMessage>,
    /// For each snapshot on its way, the ticks since it last made progress.
    snapshots: BTreeMap<ReplicaId, u32>,
    liveness: Liveness,
}

impl Group {
    pub fn recover(key: QueueId, me: ReplicaId, saved: SavedGroup, random: fastrand::Rng) -> Result<Self> {
        let config = raft::Config {
            id: me.0,
            applied: saved.base.index,
            election_tick: ELECTION_TICKS,
            heartbeat_tick: HEARTBEAT_TICKS,
            check_quorum: true,
            pre_vote: true,
            max_size_per_msg: MAX_APPEND_SIZE,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            // Nobody waits for a queue's followers to apply, so the next append can tell them.
            skip_bcast_commit: key != METADATA,
            ..raft::Config::default()
        };
        let logged_commit = saved.vote.commit;
        let raw = RawNode::new(&config, Log::new(saved), &slog::Logger::root(slog::Discard, slog::o!()))
            .map_err(|error| StorageError::damaged("wal-*", format!("group {}: {error}", key.0)))?;
        let mut group = Self {
            key,
            raw,
            unsynced: VecDeque::new(),
            written: 0,
            voted: 0,
            logged_commit,
            rolled_at: 0,
            outgoing: Vec::new(),
            snapshots: BTreeMap::new(),
            liveness: Liveness::new(random),
        };
        if group.members().voters == [me] {
            group.campaign();
        }
        Ok(group)
    }

    /// A new member. One that is not a founder has nothing until a snapshot comes.
    ///
    /// Every founder starts as if it had voted for the first, which therefore leads with no election.
    /// Write a checkpoint at once, and pass its mark to [`Self::fence`].
    pub fn create(
        key: QueueId,
        me: ReplicaId,
        founders: &[ReplicaId],
        random: fastrand::Rng,
    ) -> Result<Self> {
        let Some(&first) = founders.first().filter(|_| founders.contains(&me)) else {
            return Self::recover(key, me, SavedGroup::default(), random);
        };
        let saved = SavedGroup {
            vote: Vote { term: if me == first { 1 } else { 2 }, voted_for: first.0, commit: 1 },
            base: Position { index: 1, term: 1 },
            members: Members::new(founders.iter().copied(), []),
            entries: Vec::new(),
        };
        let mut group = Self::recover(key, me, saved, random)?;
        if me != first {
            group.raw.raft.become_follower(2, first.0);
            // The leader's first append may have come before this member existed.
            group.say(first, Body::HeartbeatAck { commit: 1 });
        } else if !group.is_leader() {
            group.raw.raft.become_candidate();
            group.raw.raft.become_leader();
            group.raw.raft.bcast_append();
        }
        Ok(group)
    }

    /// A group of one, whose state machine has applied everything up to `at`. Checkpoint and fence it.
    pub fn alone(key: QueueId, me: ReplicaId, at: Position, random: fastrand::Rng) -> Result<Self> {
        let vote = Vote { term: at.term, voted_for: me.0, commit: at.index };
        Self::recover(
            key,
            me,
            SavedGroup { vote, base: at, members: Members::new([me], []), entries: Vec::new() },
            random,
        )
    }

    /// Of two members, the one whose last entry has the higher term, and then index, has more.
    pub fn last(&self) -> Position {
        let log = &self.raw.raft.raft_log;
        Position { index: log.last_index(), term: log.last_term() }
    }

    /// The state machine's entries that are logged and not applied, and where the log ends.
    pub fn tail(&self) -> (Vec<Bytes>, Position) {
        (self.save().commands().cloned().collect(), self.last())
    }

    /// Tells followers of each commit at once, for the sake of those who read from them.
    pub fn announce_commits(&mut self) {
        self.raw.skip_bcast_commit(false);
    }

    /// Holds back every message until the checkpoint with this mark is on disk.
    pub fn fence(&mut self, mark: Mark) {
        (self.written, self.voted) = (mark, mark);
    }

    pub fn me(&self) -> ReplicaId {
        ReplicaId(self.raw.raft.id)
    }

    pub fn term(&self) -> u64 {
        self.raw.raft.term
    }

    pub fn leader(&self) -> Option<ReplicaId> {
        Some(ReplicaId(self.raw.raft.leader_id)).filter(|leader| leader.0 != raft::INVALID_ID)
    }

    pub fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    /// Whether this member leads and has applied all that earlier leaders committed.
    pub fn is_established(&self) -> bool {
        self.is_leader() && self.raw.store().applied.term == self.term()
    }

    pub fn applied(&self) -> u64 {
        self.raw.store().applied.index
    }

    pub fn is_applied_but_for(&self, most_bytes: usize) -> bool {
        self.raw.store().is_applied_but_for(most_bytes)
    }

    pub fn members(&self) -> &Members {
        &self.raw.store().members
    }

    pub fn standing(&self) -> Standing<'_> {
        let Log { applied, members, .. } = self.raw.store();
        Standing { applied: *applied, voters: &members.voters, members: members.all().count() }
    }

    /// A leader takes no entry while it hands over.
    pub fn can_propose(&self) -> bool {
        self.is_leader() && self.raw.raft.lead_transferee.is_none()
    }

    /// Returns false if this member cannot propose now. Otherwise the entry commits, or the term ends.
    pub fn propose(&mut self, data: Vec<u8>) -> bool {
        self.can_propose() && {
            self.wake();
            self.raw.propose(Vec::new(), data).is_ok()
        }
    }

    pub fn receive(&mut self, message: GroupMessage) {
        if message.to != self.me() {
            return;
        }
        let campaign_after = self.notice(&message);
        if let Some(message) = message.into_raft(self.raw.raft.raft_log.last_index()) {
            // An error only says that the sender is not a member.
            _ = self.raw.step(message);
        }
        if campaign_after {
            self.campaign();
        }
    }

    fn say(&mut self, to: ReplicaId, body: Body) {
        self.outgoing.push(GroupMessage { from: self.me(), to, term: self.term(), body });
    }

    /// Logs what Raft wants logged, and returns what is ready to send and to apply.
    pub fn drive(&mut self, journal: &mut Journal) -> Result<Driven> {
        let mut driven = Driven::default();
        loop {
            while let Some(done) = self.unsynced.pop_front_if(|waiting| journal.is_synced(waiting.mark)) {
                self.raw.on_persist_ready(done.ready);
                self.release(done.messages, &mut driven);
            }
            let applied = self.applied().min(self.raw.raft.raft_log.persisted);
            if applied > self.raw.raft.raft_log.applied {
                self.raw.advance_apply_to(applied);
            }
            if !self.raw.has_ready() {
                break;
            }
            self.take_ready(journal, &mut driven)?;
        }
        // The metadata must never be older after a restart than what the shards have acted on.
        if (self.key == METADATA || self.is_asleep())
            && let Some(commit) = self.unlogged_commit()
        {
            journal.write_unawaited(&commit);
        }
        driven.messages.append(&mut self.outgoing);
        self.trim();
        Ok(driven)
    }

    fn take_ready(&mut self, journal: &mut Journal, driven: &mut Driven) -> Result<()> {
        let mut ready = self.raw.ready();
        let entries: Vec<LogEntry> = ready.take_entries().into_iter().map(Into::into).collect();
        let vote = Vote::from(self.raw.raft.hard_state());
        let log = self.raw.mut_store();
        let before = std::mem::replace(&mut log.vote, vote);
        log.append(&entries);
        let has_voted = (before.term, before.voted_for) != (vote.term, vote.voted_for);
        if has_voted || !entries.is_empty() {
            self.written = journal.write(&Record::Append { group: self.key, vote, entries });
            self.logged_commit = vote.commit;
        }
        if has_voted {
            self.voted = self.written;
        }

        // A leader sends while it writes, but not before its term is on disk: a lone voter that lost its
        // term in a crash would lead the same term again, with different entries.
        let mut held = ready.take_persisted_messages();
        match journal.is_synced(self.voted) {
            true => self.release(ready.take_messages(), driven),
            false => held.extend(ready.take_messages()),
        }
        let committed = ready.take_committed_entries();
        self.unsynced.push_back(Unsynced { mark: self.written, ready: ready.number(), messages: held });
        self.raw.advance_append_async(ready);

        for entry in committed.into_iter().map(LogEntry::from) {
            self.raw.mut_store().applied = Position { index: entry.index, term: entry.term };
            if entry.changes_members {
                self.apply_change(&entry.data)?;
                // A member that was removed may delete its data; this one must not wait for it after a crash.
                self.written = self.unlogged_commit().map_or(self.written, |commit| journal.write(&commit));
            } else if !entry.data.is_empty() {
                driven.committed.push(entry.data);
            }
        }
        Ok(())
    }

    fn unlogged_commit(&mut self) -> Option<Record<'static>> {
        let vote = self.raw.store().vote;
        (std::mem::replace(&mut self.logged_commit, vote.commit) < vote.commit).then(|| Record::Append {
            group: self.key,
            vote,
            entries: Vec::new(),
        })
    }

    pub fn is_synced(&self, journal: &Journal) -> bool {
        journal.is_synced(self.written)
    }

    fn release(&mut self, messages: Vec<Message>, driven: &mut Driven) {
        for message in messages {
            if message.msg_type != MessageType::MsgSnapshot {
                driven.messages.extend(GroupMessage::from_raft(message));
            } else if self.is_leader() {
                self.snapshots.insert(ReplicaId(message.to), 0);
                driven.lagging.push(ReplicaId(message.to));
            }
        }
    }

    fn trim(&mut self) {
        let raft = &self.raw.raft;
        let (unneeded, budget) = match self.is_leader() {
            _ if self.is_asleep() => (u64::MAX, 0),
            true => (
                raft.prs().iter().map(|(_, it)| it.matched.max(it.pending_snapshot)).min().unwrap_or(0),
                LEADER_TAIL,
            ),
            false => (0, FOLLOWER_TAIL),
        };
        let limit = raft.raft_log.applied;
        self.raw.mut_store().trim(unneeded, budget, limit);
    }

    /// Drops what was applied before the last rollover, so that all tails together fit in two log files.
    pub fn roll_over(&mut self) {
        let applied = self.raw.raft.raft_log.applied;
        let unneeded = std::mem::replace(&mut self.rolled_at, applied);
        self.raw.mut_store().trim(unneeded, usize::MAX, applied);
    }

    /// For a checkpoint, beside a state machine that has applied all that [`Self::drive`] returned.
    pub fn save(&self) -> SavedGroup {
        self.raw.store().save()
    }

    /// To send with the state machine as it is now.
    pub fn snapshot_header(&self, to: ReplicaId) -> SnapshotHeader {
        let log = self.raw.store();
        SnapshotHeader {
            from: self.me(),
            to,
            term: self.term(),
            at: log.applied,
            members: log.members.clone(),
        }
    }

    pub fn expects_snapshot(&self, header: &SnapshotHeader) -> bool {
        header.to == self.me() && header.term >= self.term().max(1) && header.at.term > 0
    }

    /// If this returns true, replace the state machine, write a checkpoint and [`Self::fence`] it.
    pub fn install(&mut self, header: SnapshotHeader) -> bool {
        let SnapshotHeader { from, to, term, at, members } = header;
        let mut message = Message {
            msg_type: MessageType::MsgSnapshot,
            from: from.0,
            to: to.0,
            term,
            ..Message::default()
        };
        message.set_snapshot(members.snapshot(at));
        let pending = |raw: &RawNode<Log>| raw.snap().map(|snapshot| snapshot.get_metadata().index);
        let before = pending(&self.raw);
        self.wake();
        _ = self.raw.step(message);
        let restored = pending(&self.raw) != before;
        if restored {
            let vote = Vote::from(self.raw.raft.hard_state());
            *self.raw.mut_store() = Log::new(SavedGroup { vote, base: at, members, entries: Vec::new() });
        }
        restored
    }
}
