//! Changing a group's members and its leader, one safe step at a time.

use raft::ProgressState;
use raft::eraftpb::{ConfChange, ConfChangeType};
use serde::{Deserialize, Serialize};
use warren_core::codec;
use warren_core::ids::ReplicaId;
use warren_storage::{Result, StorageError};

use super::{Group, Members};
use crate::contacts::Contacts;
use crate::journal::unknown;

/// A member this many entries behind the commit index still counts as keeping up.
const TOLERATED_LAG: u64 = 256;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change {
    MakeLearner(ReplicaId),
    MakeVoter(ReplicaId),
    Remove(ReplicaId),
}

impl Group {
    /// Whether, as far as this leader knows, the member is in contact and keeping up.
    pub fn is_caught_up(&self, member: ReplicaId, contacts: &Contacts) -> bool {
        let raft = &self.raw.raft;
        let keeps_up = |progress: &raft::Progress| {
            progress.state == ProgressState::Replicate
                && progress.matched.saturating_add(TOLERATED_LAG) >= raft.raft_log.committed
        };
        // raft-rs leaves a member that came back with the whole log in the probing state until the next entry.
        let has_all = |progress: &raft::Progress| progress.matched == raft.raft_log.last_index();
        contacts.is_reachable(member.node())
            && raft.prs().get(member.0).is_some_and(|it| keeps_up(it) || has_all(it))
    }

    /// On the leader, takes the next step toward `target`. Returns whether the group is there.
    pub fn reshape(&mut self, target: &Members, contacts: &Contacts) -> bool {
        // raft-rs would accept a second change while one is pending, and drop it.
        if !self.is_established()
            || self.raw.raft.has_pending_conf()
            || self.raw.raft.lead_transferee.is_some()
        {
            return false;
        }
        match self.next_change(target, contacts) {
            // A leader that removed itself would go on leading.
            Some(Change::MakeLearner(id) | Change::Remove(id)) if id == self.me() => {
                self.hand_over(contacts, |heir| target.voters.contains(&heir));
            }
            Some(change) => self.propose_change(change),
            None => {}
        }
        self.members() == target
    }

    pub(super) fn propose_change(&mut self, change: Change) {
        self.wake();
        _ = self.raw.propose_conf_change(codec::encode(&change), ConfChange::default());
    }

    fn next_change(&self, target: &Members, contacts: &Contacts) -> Option<Change> {
        let members = self.members();
        let is_wanted = |id: ReplicaId| target.all().any(|wanted| wanted == id);
        if let Some(&stray) = members.learners.iter().find(|&&id| !is_wanted(id)) {
            return Some(Change::Remove(stray));
        }
        if let Some(missing) = target.all().find(|&wanted| !members.all().any(|id| id == wanted)) {
            return Some(Change::MakeLearner(missing));
        }
        let mut awaited = target.voters.iter().copied().filter(|id| !members.voters.contains(id)).peekable();
        if awaited.peek().is_some() {
            return awaited.find(|&id| self.is_caught_up(id, contacts)).map(Change::MakeVoter);
        }
        let can_spare = |spare: &ReplicaId| {
            let rest = members.voters.iter().filter(|&id| id != spare);
            rest.filter(|&&id| self.is_caught_up(id, contacts)).count() * 2 > members.voters.len() - 1
        };
        let surplus = members.voters.iter().copied().filter(|id| !target.voters.contains(id));
        let leaver = surplus.filter(can_spare).min_by_key(|&id| id == self.me())?;
        Some(if is_wanted(leaver) { Change::MakeLearner(leaver) } else { Change::Remove(leaver) })
    }

    /// The fittest voter to lead after this leader.
    pub fn heir(&self, contacts: &Contacts, is_eligible: impl Fn(ReplicaId) -> bool) -> Option<ReplicaId> {
        let is_fit = |&id: &ReplicaId| id != self.me() && contacts.can_lead(id.node()) && is_eligible(id);
        let mut heirs: Vec<ReplicaId> = self.members().voters.iter().copied().filter(is_fit).collect();
        let turn = self.key.0 as usize % heirs.len().max(1);
        heirs.rotate_left(turn);
        let matched = |id: &ReplicaId| self.raw.raft.prs().get(id.0).map_or(0, |progress| progress.matched);
        heirs.into_iter().filter(|_| self.is_leader()).max_by_key(matched)
    }

    pub fn hand_over(&mut self, contacts: &Contacts, is_eligible: impl Fn(ReplicaId) -> bool) {
        if let Some(heir) =
            self.heir(contacts, is_eligible).filter(|_| self.raw.raft.lead_transferee.is_none())
        {
            self.wake();
            self.raw.transfer_leader(heir.0);
        }
    }

    pub(super) fn apply_change(&mut self, data: &[u8]) -> Result<()> {
        let (change_type, ReplicaId(node_id)) = match codec::decode(data).map_err(unknown)? {
            Change::MakeLearner(id) => (ConfChangeType::AddLearnerNode, id),
            Change::MakeVoter(id) => (ConfChangeType::AddNode, id),
            Change::Remove(id) => (ConfChangeType::RemoveNode, id),
        };
        let change = ConfChange { change_type, node_id, ..ConfChange::default() };
        let damaged = |error| StorageError::damaged("wal-*", format!("group {}: {error}", self.key.0));
        let state = self.raw.apply_conf_change(&change).map_err(damaged)?;
        self.raw.mut_store().members =
            Members::new(state.voters.into_iter().map(ReplicaId), state.learners.into_iter().map(ReplicaId));
        // A new learner is otherwise first probed at the next heartbeat.
        self.raw.ping();
        // A member can be elected with its own removal in its log. raft-rs would let it go on leading, and panic.
        if self.is_leader() && !self.members().voters.contains(&self.me()) {
            self.forget_leader();
        }
        Ok(())
    }
}
