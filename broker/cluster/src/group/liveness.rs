//! Elections, and the silence of idle groups.
//!
//! A group with nothing to do stops ticking. The node's failure detector then stands in for its
//! heartbeats. Every doubt wakes it, and an awake group is plain Raft, so a lost `Sleep` costs a
//! pre-vote and no more.

use raft::{INVALID_ID, ProgressState, SnapshotStatus, StateRole};
use warren_core::ids::ReplicaId;

use super::message::Body;
use super::{Group, GroupMessage};
use crate::contacts::{Changes, Contacts};

pub(super) const HEARTBEAT_TICKS: usize = 2;
pub(super) const ELECTION_TICKS: usize = 15;
const SLEEP_AFTER_TICKS: u32 = 10;
/// A snapshot that makes no progress for this long is begun again.
const SNAPSHOT_PATIENCE_TICKS: u32 = 50;
/// When the leader is known to be lost, the voters campaign in turn, this far apart.
const TURN_TICKS: usize = 2;
const HURRIED_CAMPAIGNS: u8 = 2;

pub(super) struct Liveness {
    random: fastrand::Rng,
    asleep: bool,
    quiet_ticks: u32,
    election_timeout: usize,
    hurry: Option<Hurry>,
    /// A member has asked for a vote since the leader was last heard.
    asked: bool,
}

struct Hurry {
    ticks_left: usize,
    campaigns_left: u8,
}

impl Liveness {
    pub fn new(random: fastrand::Rng) -> Self {
        Self {
            random,
            asleep: false,
            quiet_ticks: 0,
            election_timeout: ELECTION_TICKS,
            hurry: None,
            asked: false,
        }
    }
}

impl Group {
    pub fn is_asleep(&self) -> bool {
        self.liveness.asleep
    }

    pub(super) fn wake(&mut self) {
        self.liveness.quiet_ticks = 0;
        if std::mem::take(&mut self.liveness.asleep) {
            self.raw.raft.election_elapsed = 0;
        }
    }

    fn fall_asleep(&mut self) {
        self.liveness.asleep = true;
        self.raw.mut_store().shrink();
        self.raw.raft.maybe_free_inflight_buffers();
    }

    /// raft-rs panics if a member becomes leader with entries that are not on disk.
    fn may_campaign(&self) -> bool {
        let log = &self.raw.raft.raft_log;
        self.raw.raft.promotable() && log.persisted == log.last_index() && log.applied == self.applied()
    }

    pub(super) fn campaign(&mut self) {
        if self.may_campaign() && self.leader().is_none() && self.raw.raft.state != StateRole::Candidate {
            _ = self.raw.campaign();
        }
    }

    /// Until its lease on a leader runs out, a follower ignores every request for a vote.
    pub(super) fn forget_leader(&mut self) {
        self.raw.raft.become_follower(self.term(), INVALID_ID);
    }

    /// Looks at a message before Raft does. Returns whether to campaign afterwards.
    pub(super) fn notice(&mut self, message: &GroupMessage) -> bool {
        let current = message.term == self.term();
        let from_leader = self.leader() == Some(message.from) && message.from != self.me();
        let log = &self.raw.raft.raft_log;
        match message.body {
            Body::Sleep { commit } => {
                if current && from_leader && commit == log.last_index() && commit == self.applied() {
                    self.fall_asleep();
                }
                return false;
            }
            Body::HeartbeatAck { .. } if current => return false,
            Body::AskVote { pre, last, .. } => {
                let is_behind = !log.is_up_to_date(last.index, last.term);
                if from_leader && message.term > self.term() {
                    self.forget_leader();
                }
                self.wake();
                self.liveness.asked = true;
                return pre && is_behind && self.liveness.hurry.is_some();
            }
            Body::Append { .. } | Body::Heartbeat { .. } => self.liveness.asked = false,
            _ => {}
        }
        self.wake();
        false
    }

    pub fn contacts_changed(&mut self, changes: &Changes, contacts: &Contacts) {
        let members: Vec<ReplicaId> = self.members().all().collect();
        let (lost, found) = (
            |id: &ReplicaId| changes.lost.contains(&id.node()),
            |id: &ReplicaId| changes.found.contains(&id.node()),
        );
        if !members.iter().any(|id| lost(id) || found(id)) {
            return;
        }
        if self.is_leader() {
            for id in members.iter().filter(|id| lost(id)) {
                self.raw.report_unreachable(id.0);
                self.raw.report_snapshot(id.0, SnapshotStatus::Failure);
            }
            // The groups that the lost node led need the CPU more.
            let has_majority = contacts.has_majority(self.members().voters.iter().map(|id| id.node()));
            if !(self.is_asleep() && has_majority) || members.iter().any(found) {
                self.wake();
                self.raw.ping();
            }
            return;
        }
        if self.leader().as_ref().is_some_and(lost) {
            self.wake();
            self.forget_leader();
        }
        if self.leader().is_none() {
            self.hurry(contacts);
        }
    }

    fn hurry(&mut self, contacts: &Contacts) {
        let voters = &self.members().voters;
        let mut candidates: Vec<_> = voters.iter().filter(|id| contacts.can_lead(id.node())).collect();
        // Rotating by group spreads a lost node's groups over the survivors.
        let turn = self.key.0 as usize % candidates.len().max(1);
        candidates.rotate_left(turn);
        let Some(rank) = candidates.iter().position(|&&id| id == self.me()) else { return };
        let ticks_left = if rank == 0 { TURN_TICKS * candidates.len() } else { TURN_TICKS * rank };
        self.liveness.hurry = Some(Hurry { ticks_left, campaigns_left: HURRIED_CAMPAIGNS });
        if rank == 0 || self.liveness.asked {
            self.campaign();
        }
    }

    pub fn tick(&mut self, contacts: &Contacts) {
        if self.is_asleep() {
            return;
        }
        self.watch_snapshots();
        if self.leader().is_some() {
            self.liveness.hurry = None;
        }
        if self.is_leader() {
            self.tick_leader(contacts);
        } else if self.may_campaign() && contacts.can_lead(self.me().node()) {
            self.tick_follower();
        } else {
            // It cannot stand itself, but its lease on a silent leader must still run out.
            self.raw.raft.election_elapsed = (self.raw.raft.election_elapsed + 1).min(ELECTION_TICKS);
        }
    }

    fn tick_follower(&mut self) {
        let round = TURN_TICKS * self.members().voters.len();
        let Liveness { hurry, random, election_timeout, .. } = &mut self.liveness;
        if self.raw.raft.election_elapsed == 0 {
            *election_timeout = random.usize(ELECTION_TICKS..2 * ELECTION_TICKS);
        }
        // raft-rs draws its own timeout from the thread's generator, which no seed controls.
        self.raw.raft.set_randomized_election_timeout(*election_timeout);
        self.raw.tick();
        let Some(Hurry { ticks_left, campaigns_left }) = hurry else { return };
        *ticks_left -= 1;
        if *ticks_left == 0 {
            *hurry = (*campaigns_left > 1)
                .then(|| Hurry { ticks_left: round, campaigns_left: *campaigns_left - 1 });
            self.campaign();
        }
    }

    fn tick_leader(&mut self, contacts: &Contacts) {
        self.liveness.quiet_ticks = if self.is_at_rest(contacts) { self.liveness.quiet_ticks + 1 } else { 0 };
        if self.liveness.quiet_ticks < SLEEP_AFTER_TICKS {
            self.raw.tick();
            return;
        }
        for member in self.members().all().filter(|&id| id != self.me()).collect::<Vec<_>>() {
            self.say(member, Body::Sleep { commit: self.applied() });
        }
        self.fall_asleep();
    }

    fn is_at_rest(&self, contacts: &Contacts) -> bool {
        let raft = &self.raw.raft;
        let last = raft.raft_log.last_index();
        let mut others = raft.prs().iter().filter(|(id, _)| **id != raft.id);
        self.applied() == last
            && raft.lead_transferee.is_none()
            && contacts.has_majority(self.members().voters.iter().map(|id| id.node()))
            && others.all(|(&id, progress)| {
                !contacts.is_reachable(ReplicaId(id).node())
                    || progress.matched.min(progress.committed_index) == last
            })
    }

    /// Whether a snapshot for this member is still wanted.
    pub fn is_sending_snapshot(&self, to: ReplicaId) -> bool {
        let progress = self.raw.raft.prs().get(to.0);
        self.is_leader() && progress.is_some_and(|progress| progress.state == ProgressState::Snapshot)
    }

    pub fn snapshot_progressed(&mut self, to: ReplicaId) {
        self.snapshots.entry(to).and_modify(|idle_ticks| *idle_ticks = 0);
    }

    fn watch_snapshots(&mut self) {
        for (to, idle_ticks) in std::mem::take(&mut self.snapshots) {
            if idle_ticks >= SNAPSHOT_PATIENCE_TICKS {
                self.raw.report_snapshot(to.0, SnapshotStatus::Failure);
            } else if self.is_sending_snapshot(to) {
                self.snapshots.insert(to, idle_ticks + 1);
            }
        }
    }
}
