//! A node's replica of the metadata group.

pub(crate) mod salvage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use warren_core::codec::{self, DecodeError};
use warren_core::ids::{NodeId, QueueId, ReplicaId};
use warren_core::metadata::{Command, Metadata};
use warren_core::roster::{NodeStatus, RosterChange};
use warren_storage::Result;

use super::proposals::{Proposal, Proposals};
use crate::Effect;
use crate::contacts::Changes;
use crate::founding::Charter;
use crate::group::{Group, Position, SnapshotHeader};
use crate::journal::{Journal, METADATA, Mark, Record, SavedControl, unknown};
use crate::shard::View;
use crate::wire::{ControlMessage, PeerMessage};

const RESCUE_LEAP: u64 = 1 << 32;

/// The metadata group's state machine.
#[derive(Default)]
struct State {
    metadata: Metadata,
    /// For each node, the boot and serial of its last proposal that applied.
    latest: BTreeMap<NodeId, (u64, u64)>,
}

/// The same in a checkpoint or a snapshot.
#[derive(Serialize, Deserialize)]
pub struct SavedState {
    pub metadata: Bytes,
    pub latest: BTreeMap<NodeId, (u64, u64)>,
}

impl State {
    fn encode(&self) -> Bytes {
        codec::encode(&SavedState { metadata: self.metadata.snapshot().into(), latest: self.latest.clone() })
            .into()
    }

    fn decode(bytes: &[u8]) -> std::result::Result<Self, DecodeError> {
        let SavedState { metadata, latest } = codec::decode(bytes)?;
        Ok(Self { metadata: Metadata::restore(&metadata)?, latest })
    }
}

pub(super) struct Member {
    pub charter: Arc<Charter>,
    /// The write that made this node a member.
    pub established: Mark,
    pub removed: bool,
    pub group: Group,
    state: State,
    /// The shards must look at every queue again, as the state was replaced.
    replaced: bool,
}

impl Member {
    pub fn recover(me: NodeId, saved: SavedControl, random: fastrand::Rng) -> Result<Self> {
        Ok(Self {
            charter: Arc::new(saved.charter),
            established: 0,
            removed: saved.removed,
            group: Group::recover(METADATA, ReplicaId::founding(me), saved.group, random)?,
            state: State::decode(&saved.state).map_err(unknown)?,
            replaced: true,
        })
    }

    pub fn create(
        me: NodeId,
        charter: Charter,
        random: fastrand::Rng,
        journal: &mut Journal,
    ) -> Result<Self> {
        let founders: Vec<ReplicaId> =
            charter.founders.iter().map(|node| ReplicaId::founding(node.id)).collect();
        let mut state = State::default();
        for founder in charter.founders.iter().filter(|_| charter.lists(me)) {
            state.metadata.apply(Command::Roster(RosterChange::Admit(founder.clone())));
        }
        let group = Group::create(METADATA, ReplicaId::founding(me), &founders, random)?;
        let mut member =
            Self { charter: Arc::new(charter), established: 0, removed: false, group, state, replaced: true };
        member.established = member.checkpoint(journal);
        member.group.fence(member.established);
        Ok(member)
    }

    pub fn metadata(&self) -> &Metadata {
        &self.state.metadata
    }

    pub fn view(&self) -> View {
        View { metadata: Arc::new(self.metadata().clone()), index: self.group.applied() }
    }

    /// The last boot that the cluster has recorded for a member.
    pub fn boot_of(&self, node: NodeId) -> Option<u64> {
        self.metadata().roster().get(node).map(|node| node.boot)
    }

    pub fn is_former(&self, node: NodeId) -> bool {
        let roster = self.metadata().roster();
        roster.is_removed(node) || roster.get(node).is_some_and(|node| node.status == NodeStatus::Replaced)
    }

    pub fn checkpoint(&self, journal: &mut Journal) -> Mark {
        let (charter, state) = (Charter::clone(&self.charter), self.state.encode());
        journal.write(&Record::Control(SavedControl {
            charter,
            removed: self.removed,
            group: self.group.save(),
            state,
        }))
    }

    pub fn propose(&mut self, entry: &[u8]) {
        // An entry that cannot be read would stop every node that applied it.
        match codec::decode::<Proposal>(entry) {
            Ok(_) => _ = self.group.propose(entry.to_vec()),
            Err(error) => tracing::warn!("dropped a change that this version does not know: {error}"),
        }
    }

    pub fn install(
        &mut self,
        header: SnapshotHeader,
        state: &[u8],
        proposals: &mut Proposals,
        journal: &mut Journal,
        effects: &mut Vec<Effect>,
    ) {
        let state = match State::decode(state) {
            Ok(state) => state,
            Err(error) => return tracing::warn!("dropped metadata that this version does not know: {error}"),
        };
        if !(self.group.expects_snapshot(&header) && self.group.install(header)) {
            return;
        }
        // The snapshot may include some of this node's changes, but not their results.
        let me = proposals.me();
        let latest = state.latest.get(&me.node).copied().unwrap_or_default();
        proposals.give_up(|serial| (me.boot, serial) <= latest, effects);
        (self.state, self.replaced) = (state, true);
        let mark = self.checkpoint(journal);
        self.group.fence(mark);
    }

    pub fn rescue(
        &mut self,
        lost: &[NodeId],
        proposals: &mut Proposals,
        journal: &mut Journal,
        random: fastrand::Rng,
    ) -> Result<()> {
        let (entries, last) = self.group.tail();
        for entry in entries {
            self.apply(&entry, proposals, &mut Vec::new())?;
        }
        for &node in lost {
            self.state.metadata.apply(Command::Roster(RosterChange::Lose(node)));
        }
        // Past all that the old group can have reached, so that other survivors take a snapshot.
        let at = Position { index: last.index + RESCUE_LEAP, term: self.group.term() + RESCUE_LEAP };
        (self.group, self.replaced) = (Group::alone(METADATA, self.group.me(), at, random)?, true);
        let mark = self.checkpoint(journal);
        self.group.fence(mark);
        Ok(())
    }

    /// Sends this node's proposals, applies what has committed, and tells whoever needs to know.
    pub fn drive(
        &mut self,
        proposals: &mut Proposals,
        journal: &mut Journal,
        shards: usize,
        effects: &mut Vec<Effect>,
    ) -> Result<()> {
        let send = |to: NodeId, message| Effect::Send { to, message: PeerMessage::Control(message) };
        if let Some(leader) = self.group.leader() {
            for entry in proposals.take_unsent(leader, self.group.term()) {
                match self.group.is_leader() {
                    true => self.propose(&entry),
                    false => effects.push(send(leader.node(), ControlMessage::Propose(entry.into()))),
                }
            }
        }
        let driven = self.group.drive(journal)?;
        effects.extend(driven.messages.into_iter().map(|it| send(it.to().node(), ControlMessage::Group(it))));

        let (mut changed, mut origins) = (Vec::new(), BTreeSet::new());
        for entry in &driven.committed {
            origins.insert(self.apply(entry, proposals, &mut changed)?);
        }
        for to in driven.lagging {
            let snapshot = ControlMessage::Snapshot {
                header: self.group.snapshot_header(to),
                state: self.state.encode(),
            };
            effects.push(send(to.node(), snapshot));
        }

        let replaced = std::mem::take(&mut self.replaced);
        // A node that has been replaced must not let its shards delete what the cluster has moved elsewhere.
        if (replaced || !origins.is_empty()) && !self.is_former(proposals.me().node) {
            let (view, changed) = (self.view(), (!replaced).then(|| Arc::from(changed)));
            effects.extend((0..shards).map(|shard| Effect::Shard(shard, view.input(changed.clone()))));
            effects.push(Effect::Metadata(view.metadata));
            origins.remove(&proposals.me().node);
            effects
                .extend(origins.into_iter().map(|origin| send(origin, ControlMessage::Applied(view.index))));
        }
        Ok(())
    }

    /// Returns the node that proposed the entry.
    fn apply(
        &mut self,
        entry: &[u8],
        proposals: &mut Proposals,
        changed: &mut Vec<QueueId>,
    ) -> Result<NodeId> {
        let Proposal { origin, serial, command } = codec::decode(entry).map_err(unknown)?;
        let latest = self.state.latest.entry(origin.node).or_default();
        if (origin.boot, serial) > *latest {
            *latest = (origin.boot, serial);
            let applied = self.state.metadata.apply(command);
            changed.extend(applied.queues);
            if origin == proposals.me() {
                proposals.applied(serial, self.group.applied(), applied.result.map_err(Into::into));
            }
        }
        Ok(origin.node)
    }

    pub fn log_changes(&self, changes: &Changes) {
        let name = |node: &NodeId| self.metadata().roster().get(*node).map(|node| node.info.name.as_str());
        changes.lost.iter().filter_map(name).for_each(|peer| tracing::warn!(peer, "lost contact"));
        changes.found.iter().filter_map(name).for_each(|peer| tracing::info!(peer, "in contact"));
    }
}
