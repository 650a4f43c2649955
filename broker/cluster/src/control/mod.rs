//! The part of a node that is not about any one queue: the metadata group, the failure detector,
//! and, on the metadata leader, placement.

mod member;
mod proposals;
mod status;

use std::sync::Arc;

use warren_core::ids::{Incarnation, Millis, NodeId};
use warren_core::metadata::{Command, Metadata, MetadataError};
use warren_core::roster::{NodeInfo, RosterChange};
use warren_storage::Result;

pub use member::SavedState;
pub(crate) use member::salvage::SalvagedMetadata;
pub use proposals::Proposal;
pub use status::{NodeState, Status};

use crate::client::Ticket;
use crate::contacts::{Alarms, Contacts, Detector, HEARTBEAT_TICKS, Health, Heartbeat, Vitals};
use crate::founding::Charter;
use crate::journal::{Journal, Mark, SavedControl};
use crate::shard::View;
use crate::wire::{ControlMessage, PeerMessage, VERSIONS};
use crate::{Effect, Part, Position, ShardInput, Standing, placement};
use member::Member;
use proposals::Proposals;

/// A node that takes between this and twice this to apply what its peers have is out of contact.
const LAG_TICKS: u64 = 5;

pub enum ControlInput {
    Tick(Vitals),
    /// The alarms as they are now, when that cannot wait for the next tick.
    Alarms(Alarms),
    Peer {
        from: Incarnation,
        message: ControlMessage,
    },
    /// Nothing listens at this peer's address.
    Refused(NodeId),
    /// Makes an empty node a member: a founder if the charter lists it, or else one that has been admitted.
    Establish(Charter),
    /// With a ticket, an [`Effect::Answer`] follows. Without one, the change may be dropped.
    Change {
        command: Command,
        ticket: Option<Ticket>,
    },
    /// Begins the metadata group again from this node alone, and gives those nodes up.
    Rescue {
        lost: Vec<NodeId>,
    },
    Synced(Mark),
    Checkpoint,
    /// The node is about to stop: hand over every leadership.
    Close,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Refused(#[from] MetadataError),
    /// The change may still take effect.
    #[error("the node cannot reach a majority of the cluster")]
    Unavailable,
}

pub struct Control {
    me: Incarnation,
    info: NodeInfo,
    initialise: Command,
    shards: usize,
    random: fastrand::Rng,
    journal: Journal,
    effects: Vec<Effect>,
    member: Option<Member>,
    proposals: Proposals,
    detector: Detector,
    ticks: u64,
    closing: bool,
    vitals: Vitals,
    /// How far the peers had applied the metadata a moment ago, or when contact with one was regained.
    catch_up_to: u64,
    /// What `catch_up_to` will be in a moment.
    peers_applied: u64,
    /// Placement has not looked since the metadata or the contacts changed.
    replan: bool,
    /// As last told to the shards and the server.
    status: Arc<Status>,
}

impl Control {
    pub(crate) fn new(
        me: Incarnation,
        info: NodeInfo,
        initialise: Command,
        shards: usize,
        saved: Option<SavedControl>,
        mut random: fastrand::Rng,
        now: Millis,
    ) -> Result<Self> {
        let detector = Detector::new(me, now);
        Ok(Self {
            me,
            status: Arc::new(Status::empty(info.clone(), detector.contacts.clone())),
            info,
            initialise,
            shards,
            member: saved.map(|saved| Member::recover(me.node, saved, random.fork())).transpose()?,
            random,
            journal: Journal::new(Part::Control),
            effects: Vec::new(),
            proposals: Proposals::new(me),
            detector,
            ticks: 0,
            closing: false,
            vitals: Vitals::default(),
            catch_up_to: 0,
            peers_applied: 0,
            replan: true,
        })
    }

    pub fn status(&self) -> &Arc<Status> {
        &self.status
    }

    /// What the shards start from. A removed node's shards get nothing, and so touch no file.
    pub(crate) fn view(&self) -> Option<View> {
        self.member.as_ref().map_or(Some(View::default()), |member| (!member.removed).then(|| member.view()))
    }

    /// Call [`Self::flush`] after one or more of these.
    pub fn handle(&mut self, input: ControlInput, now: Millis) -> Result<()> {
        match input {
            ControlInput::Tick(vitals) => self.tick(vitals, now),
            ControlInput::Alarms(alarms) => self.set_alarms(alarms),
            ControlInput::Peer { from, message } => self.receive(from, message, now)?,
            ControlInput::Refused(node) => self.detector.refused(node, now),
            ControlInput::Establish(charter) if self.member.is_none() => {
                self.member =
                    Some(Member::create(self.me.node, charter, self.random.fork(), &mut self.journal)?);
            }
            ControlInput::Establish(_) => {}
            ControlInput::Change { command, ticket } => {
                let is_member = self.member.as_ref().is_some_and(|member| !member.removed);
                if !(is_member && self.proposals.add(command, ticket)) {
                    self.effects.extend(proposals::unavailable(ticket));
                }
            }
            ControlInput::Rescue { lost } => {
                self.drive()?;
                if let Some(member) =
                    self.member.as_mut().filter(|member| !member.removed && !self.status.in_contact)
                {
                    member.rescue(&lost, &mut self.proposals, &mut self.journal, self.random.fork())?;
                }
            }
            ControlInput::Synced(mark) => _ = self.journal.set_synced(mark),
            ControlInput::Checkpoint => {
                if let Some(member) = &mut self.member {
                    member.group.roll_over();
                    member.checkpoint(&mut self.journal);
                }
                self.journal.end_checkpoint();
            }
            ControlInput::Close => {
                self.closing = true;
                self.detector.set(self.me, Health::Closing, now);
                self.send_heartbeats();
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<Vec<Effect>> {
        self.share_contacts();
        self.drive()?;
        self.announce_boot()?;
        self.share_status();
        self.proposals.answer(self.detector.applied().min().unwrap_or(u64::MAX), &mut self.effects);
        Ok(self.journal.lead(std::mem::take(&mut self.effects)))
    }

    /// Where the metadata's log ends.
    pub fn position(&self) -> Option<Position> {
        self.member.as_ref().filter(|member| !member.removed).map(|member| member.group.last())
    }

    /// This node's replica of the metadata group.
    pub fn replica(&self) -> Option<(Standing<'_>, &Metadata)> {
        self.member.as_ref().filter(|member| !member.removed).map(|it| (it.group.standing(), it.metadata()))
    }

    /// Whether this node leads the metadata group, and another could.
    pub fn can_hand_over(&self) -> bool {
        self.member
            .as_ref()
            .is_some_and(|member| member.group.heir(&self.detector.contacts, |_| true).is_some())
    }

    fn drive(&mut self) -> Result<()> {
        let Some(member) = self.member.as_mut().filter(|member| !member.removed) else { return Ok(()) };
        if self.closing {
            member.group.hand_over(&self.detector.contacts, |_| true);
        }
        let is_alone = |member: &Member| member.metadata().roster().nodes().nth(1).is_none();
        let (before, was_alone) = (member.group.applied(), is_alone(member));
        member.drive(&mut self.proposals, &mut self.journal, self.shards, &mut self.effects)?;
        self.replan |= member.group.applied() != before;
        // Salvage must see that the node has peers, even if the end of the log is cut off.
        if was_alone && !is_alone(member) {
            self.journal.ask_for_rollover();
        }
        if member.is_former(self.me.node) {
            self.leave();
        }
        Ok(())
    }

    /// A node serves clients only once the cluster has recorded this boot and cleaned up after the last.
    fn announce_boot(&mut self) -> Result<()> {
        let Some(member) = self.member.as_ref().filter(|member| !member.removed) else { return Ok(()) };
        if member.boot_of(self.me.node).is_some_and(|boot| boot < self.me.boot) && self.proposals.is_idle() {
            if !member.metadata().is_initialised() {
                self.proposals.add(self.initialise.clone(), None);
            }
            let (node, boot, version) = (self.info.clone(), self.me.boot, *VERSIONS.end());
            self.proposals.add(Command::Roster(RosterChange::Booted { node, boot, version }), None);
            self.drive()?;
        }
        Ok(())
    }

    /// A removed node serves nothing from now on, and keeps its files.
    fn leave(&mut self) {
        let Some(member) = &mut self.member else { return };
        tracing::warn!("this node has been removed from its cluster; it serves nothing and keeps its files");
        member.removed = true;
        member.checkpoint(&mut self.journal);
        self.proposals.give_up(|_| true, &mut self.effects);
        self.effects.extend((0..self.shards).map(|shard| Effect::Shard(shard, ShardInput::Halt)));
    }

    fn receive(&mut self, from: Incarnation, message: ControlMessage, now: Millis) -> Result<()> {
        if matches!(message, ControlMessage::Snapshot { .. }) {
            // Raft must have nothing outstanding when its log is replaced.
            self.drive()?;
        }
        let Some(member) = self.member.as_mut().filter(|member| !member.removed) else { return Ok(()) };
        match message {
            ControlMessage::Heartbeat(_) if member.is_former(from.node) => {
                self.send(from.node, ControlMessage::Removed)
            }
            ControlMessage::Heartbeat(heartbeat) => {
                if self.detector.heard(from, heartbeat, now) {
                    self.catch_up_to = self.catch_up_to.max(heartbeat.applied);
                    self.send(from.node, ControlMessage::Heartbeat(self.heartbeat()));
                }
            }
            ControlMessage::Group(_) if self.detector.contacts.get(from.node).health == Health::Stalled => {}
            ControlMessage::Group(message) => member.group.receive(message),
            ControlMessage::Snapshot { header, state } => {
                member.install(header, &state, &mut self.proposals, &mut self.journal, &mut self.effects);
            }
            ControlMessage::Propose(entry) => member.propose(&entry),
            ControlMessage::Applied(index) => self.detector.note_applied(from.node, index),
            ControlMessage::Removed => self.leave(),
        }
        Ok(())
    }

    /// Peers hear of a change at once, as their publishers fill this node too.
    fn set_alarms(&mut self, alarms: Alarms) {
        self.detector.set_alarms(self.me.node, alarms);
        if std::mem::replace(&mut self.vitals.alarms, alarms) != alarms {
            self.send_heartbeats();
        }
    }

    fn tick(&mut self, vitals: Vitals, now: Millis) {
        (self.ticks, self.vitals.stalled) = (self.ticks + 1, vitals.stalled);
        self.set_alarms(vitals.alarms);
        self.detector.tick(now);
        self.proposals.tick(&mut self.effects);
        if self.ticks.is_multiple_of(LAG_TICKS) {
            self.catch_up_to = self.catch_up_to.max(self.peers_applied);
            self.peers_applied = self.detector.applied().max().unwrap_or(0);
        }
        if self.ticks.is_multiple_of(HEARTBEAT_TICKS) {
            self.send_heartbeats();
        }
        let Some(member) = self.member.as_mut().filter(|member| !member.removed) else { return };
        self.detector.forget(|node| member.is_former(node));
        let contacts = &self.detector.contacts;
        member.group.tick(contacts);
        if !member.group.is_established() {
            return;
        }
        let target =
            placement::metadata_members(member.metadata().roster(), member.group.members(), contacts);
        member.group.reshape(&target, contacts);
        if self.proposals.is_idle() && std::mem::take(&mut self.replan) {
            for command in placement::plan(member.metadata(), member.group.members(), contacts) {
                // Look again afterwards, in case the change is dropped.
                self.replan = true;
                self.proposals.add(command, None);
            }
        }
    }

    fn heartbeat(&self) -> Heartbeat {
        let applied = self.member.as_ref().map_or(0, |member| member.group.applied());
        Heartbeat { applied, closing: self.closing, vitals: self.vitals }
    }

    /// To the roster, and to any newer member that this node has heard from but not of. A node that is still
    /// joining has no roster, and calls the founders: nobody calls a node that has been removed.
    fn send_heartbeats(&mut self) {
        let Some(member) = self.member.as_ref().filter(|member| !member.removed) else { return };
        let listed = member.metadata().roster().nodes().map(|node| node.info.id);
        let mut peers: Vec<NodeId> = listed.chain(self.detector.contacts.reachable()).collect();
        if member.boot_of(self.me.node).is_none() {
            peers.extend(member.charter.founders.iter().map(|founder| founder.id));
        }
        peers.retain(|&node| node != self.me.node && !member.is_former(node));
        peers.sort_unstable();
        peers.dedup();
        for node in peers {
            self.send(node, ControlMessage::Heartbeat(self.heartbeat()));
        }
    }

    fn send(&mut self, to: NodeId, message: ControlMessage) {
        self.effects.push(Effect::Send { to, message: PeerMessage::Control(message) });
    }

    fn share_contacts(&mut self) {
        if self.detector.contacts == *self.status.contacts {
            return;
        }
        let contacts: Arc<Contacts> = Arc::new(self.detector.contacts.clone());
        let changes = contacts.changes_since(&self.status.contacts);
        if let Some(member) = &mut self.member {
            member.log_changes(&changes);
            member.group.contacts_changed(&changes, &contacts);
        }
        self.replan = true;
        self.effects.extend(
            (0..self.shards).map(|shard| Effect::Shard(shard, ShardInput::Contacts(contacts.clone()))),
        );
    }
}
