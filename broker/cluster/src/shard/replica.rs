//! One node's copy of one queue: the state machine, its messages, and its log.
//!
//! Classic and quorum queues differ here only in when an entry counts. A quorum queue's applies
//! once Raft has committed it. A classic queue's applies at once and is written behind. A stream is
//! a quorum queue whose messages go to a log of chunks, and not to the store.

use std::borrow::Cow;

use bytes::Bytes;
use warren_core::codec;
use warren_core::ids::{Incarnation, Millis, NodeId, QueueId, ReplicaId};
use warren_core::metadata::QueueRecord;
use warren_core::queue::{Batch, Command, Entry, Queue, QueueKind};
use warren_storage::job::Job;
use warren_storage::store::{SavedStore, Store};
use warren_storage::stream::{Log, LogId, SavedLog};
use warren_storage::{Result, StorageError};

use super::context::Context;
use super::leader::Leader;
use super::transfer::Incoming;
use super::upkeep::Upkeep;
use crate::Effect;
use crate::client::{QueueReport, StreamReport};
use crate::contacts::{Changes, Contacts};
use crate::group::{Group, GroupMessage};
use crate::journal::{Mark, Record, SavedReplica, unknown};
use crate::recovery::RecoveredReplica;
use crate::wire::QueueMessage;

pub(super) struct Replica {
    pub queue: QueueId,
    pub id: ReplicaId,
    /// If not, nothing of it is logged.
    pub durable: bool,
    pub state: Queue,
    pub store: Store,
    pub log: Option<Box<Log>>,
    /// The end of the log, as its readers last heard it.
    announced: Option<u64>,
    /// A classic queue has none, unless it has moved since its node started.
    pub group: Option<Box<Group>>,
    /// The last write of entries that were applied before they were on disk.
    pub written: Mark,
    pub leader: Option<Box<Leader>>,
    pub incoming: Option<Box<Incoming>>,
    pub upkeep: Upkeep,
    /// What the shard has on its books for this replica.
    pub counted_weight: usize,
    pub timer: Option<Millis>,
}

impl Replica {
    fn new(saved: SavedReplica<'_>, durable: bool, mut group: Option<Group>, context: &Context) -> Self {
        group.iter_mut().filter(|_| saved.log.is_some()).for_each(Group::announce_commits);
        Self {
            queue: saved.queue,
            id: saved.id,
            durable,
            state: saved.state.into_owned(),
            store: Store::new(context.disk.clone(), saved.store),
            log: saved.log.map(|log| Box::new(Log::new(context.disk.clone(), log))),
            announced: None,
            group: group.map(Box::new),
            written: 0,
            leader: None,
            incoming: None,
            upkeep: Upkeep::default(),
            counted_weight: 0,
            timer: None,
        }
    }

    pub fn create(record: &QueueRecord, id: ReplicaId, context: &mut Context) -> Result<Self> {
        let create_group = || Group::create(record.id, id, &record.placement.founders, context.random.fork());
        let is_grouped = record.kind.is_replicated() || !record.placement.founders.contains(&id);
        let group = is_grouped.then(create_group).transpose()?;
        let empty = SavedReplica {
            queue: record.id,
            id,
            state: Cow::default(),
            store: SavedStore::default(),
            group: None,
            log: (record.kind == QueueKind::Stream)
                .then(|| SavedLog::empty(LogId { queue: record.id, generation: id.generation() })),
        };
        let mut replica = Self::new(empty, record.durable, group, context);
        replica.rebase(context);
        replica.begin_epoch(context)?;
        Ok(replica)
    }

    pub fn recover(
        RecoveredReplica { mut saved, entries }: RecoveredReplica,
        context: &mut Context,
    ) -> Result<Self> {
        let recover_group = |group| Group::recover(saved.queue, saved.id, group, context.random.fork());
        let group = saved.group.take().map(recover_group).transpose()?;
        let mut replica = Self::new(saved, true, group, context);
        entries.into_iter().try_for_each(|entry| replica.state.apply(&entry, &mut replica.store))?;
        replica.leave_group(context)?;
        replica.begin_epoch(context)?;
        Ok(replica)
    }

    /// A classic queue's epoch rises with every boot, and with every new home.
    fn begin_epoch(&mut self, context: &mut Context) -> Result<()> {
        if self.group.is_none() {
            let rescued = context.view.metadata.queue_by_id(self.queue).map_or(0, |it| it.placement.rescued);
            let epoch = (u64::from(self.id.generation().max(rescued)) << 32) + context.me.boot;
            self.submit(Command::Restart { epoch }, context)?;
        }
        Ok(())
    }

    pub fn destroy(mut self, context: &mut Context) {
        self.abort_incoming(context);
        let mark = if self.durable { context.journal.write(&Record::Dropped(self.queue)) } else { 0 };
        let Some(log) = self.log else {
            return context.remove_after(mark, Job::Remove(self.store.segments().collect()));
        };
        context.effects.push(Effect::Stream { queue: self.queue, log: None });
        context.remove_after(mark, Job::RemoveStream(log.destroy()));
    }

    pub fn checkpoint(&self, context: &mut Context) -> Mark {
        if !self.durable {
            return 0;
        }
        context.journal.write(&Record::Replica(Box::new(SavedReplica {
            queue: self.queue,
            id: self.id,
            state: Cow::Borrowed(&self.state),
            store: self.store.save(),
            group: self.group.as_ref().map(|group| group.save()),
            log: self.log.as_ref().map(|log| log.save()),
        })))
    }

    /// Checkpoints a state that no earlier record leads to. Until that is on disk, the group says nothing.
    pub fn rebase(&mut self, context: &mut Context) -> Mark {
        let mark = self.checkpoint(context);
        self.group.iter_mut().for_each(|group| group.fence(mark));
        mark
    }

    /// Puts a command in the queue's log. Returns false if this replica cannot do that now.
    pub fn submit(&mut self, command: Command, context: &mut Context) -> Result<bool> {
        let entry = Entry { at: self.now(context), command };
        if let Some(group) = &mut self.group {
            return Ok(group.propose(codec::encode(&entry)));
        }
        if self.durable {
            self.written =
                context.journal.write(&Record::Applied { queue: self.queue, entry: Cow::Borrowed(&entry) });
        }
        self.note_figures(context);
        self.apply(&entry)?;
        Ok(true)
    }

    fn note_figures(&mut self, context: &Context) {
        self.leader.iter_mut().for_each(|leader| leader.meter.note(&self.state, context.now));
    }

    pub fn apply_encoded(&mut self, entry: &Bytes) -> Result<()> {
        self.apply(&codec::decode_shared(entry).map_err(unknown)?)
    }

    pub fn apply(&mut self, entry: &Entry) -> Result<()> {
        self.upkeep.note_change();
        self.state.apply(entry, &mut self.store)?;
        let Some(log) = &mut self.log else { return Ok(()) };
        // First, because a restored stream begins where the original did.
        log.trim(self.state.stream_bounds().first);
        if !self.state.take_appended().into_iter().all(|placed| log.append(placed)) {
            return Err(StorageError::damaged("wal-*", format!("stream {} has a gap", self.queue.0)));
        }
        Ok(())
    }

    /// A replica that is still to be filled has nothing for readers.
    fn announce(&mut self, context: &mut Context) {
        let Some(log) = self.log.as_ref().filter(|_| self.state.stream().is_some()) else { return };
        let end = Some(log.bounds().next);
        if std::mem::replace(&mut self.announced, end) != end {
            context.effects.push(Effect::Stream { queue: self.queue, log: Some(log.reader().clone()) });
        }
    }

    /// Lets Raft log, send and commit, and applies what has committed.
    pub fn drive(&mut self, context: &mut Context) -> Result<()> {
        let Some(group) = &mut self.group else { return Ok(()) };
        let driven = group.drive(&mut context.journal)?;
        for message in driven.messages {
            context.send(message.to().node(), self.queue, QueueMessage::Group(message));
        }
        if !driven.committed.is_empty() {
            self.note_figures(context);
        }
        driven.committed.iter().try_for_each(|entry| self.apply_encoded(entry))?;
        self.note_leadership(context);
        driven.lagging.into_iter().for_each(|to| self.offer_snapshot(to, context));
        Ok(())
    }

    /// The term in which this replica leads, if it does.
    fn leading_term(&self) -> Option<u64> {
        self.group.as_ref().map_or(Some(self.state.epoch()), |group| group.is_leader().then(|| group.term()))
    }

    fn note_leadership(&mut self, context: &mut Context) {
        let term = self.leading_term();
        if term == self.leader.as_ref().map(|leader| leader.term) {
            return;
        }
        self.leader = term.map(|term| Box::new(Leader::new(term, context.now)));
        if let Some(term) = term {
            for node in context.contacts.clone().reachable() {
                context.send(node, self.queue, QueueMessage::Leading { term, epoch: self.state.epoch() });
            }
        }
    }

    pub fn leader_node(&self) -> Option<NodeId> {
        self.group.as_ref().map_or(Some(self.id), |group| group.leader()).map(ReplicaId::node)
    }

    pub fn accept(&mut self, from: Incarnation, batch: Batch, context: &mut Context) -> Result<()> {
        self.note_leadership(context);
        if from == batch.origin && !self.accept_as_leader(batch, context)? {
            context.send(from.node, self.queue, QueueMessage::NotLeader { hint: self.leader_node() });
        }
        Ok(())
    }

    pub fn receive(&mut self, message: GroupMessage) {
        let is_refused = message.has_entries() && self.is_swamped();
        if let Some(group) = self.group.as_mut().filter(|_| !is_refused) {
            group.receive(message);
        }
    }

    pub fn contacts_changed(&mut self, changes: &Changes, contacts: &Contacts) {
        self.group.iter_mut().for_each(|group| group.contacts_changed(changes, contacts));
        self.leader.iter_mut().for_each(|leader| leader.contacts_changed(changes));
    }

    /// Does all that the inputs since the last call have made possible.
    pub fn advance(&mut self, context: &mut Context) -> Result<()> {
        self.note_leadership(context);
        self.drive(context)?;
        if self.leader.is_some() {
            self.lead(context)?;
            self.drive(context)?;
            self.respond(context)?;
        }
        self.advance_incoming(context)?;
        self.limit_memory(context);
        self.announce(context);
        Ok(())
    }

    /// Returns whether the replica has more to do.
    pub fn tick(&mut self, context: &mut Context) -> Result<bool> {
        let is_awake = self.group.as_ref().is_some_and(|group| !group.is_asleep());
        self.group.iter_mut().for_each(|group| group.tick(&context.contacts));
        let is_receiving = self.tick_incoming(context);
        Ok(is_awake | is_receiving | self.tick_leader(context)? | self.tick_upkeep(context)?)
    }

    pub fn can_hand_over(&self, contacts: &Contacts) -> bool {
        self.group.as_ref().is_some_and(|group| group.heir(contacts, |_| true).is_some())
    }

    pub fn report(&self, context: &Context, with_past: bool) -> Option<QueueReport> {
        let leader = self.leader.as_ref()?;
        let (voters, caught_up) = match &self.group {
            Some(group) if !group.is_established() => return None,
            Some(group) => {
                let voters = &group.members().voters;
                let caught_up = voters.iter().filter(|&&id| group.is_caught_up(id, &context.contacts));
                (voters.iter().map(|id| id.node()).collect(), caught_up.map(|id| id.node()).collect())
            }
            None => (vec![self.id.node()], vec![self.id.node()]),
        };
        Some(QueueReport {
            queue: self.queue,
            leader: self.id.node(),
            term: leader.term,
            voters,
            caught_up,
            stats: self.state.stats(),
            motion: leader.meter.motion(&self.state, context.now, with_past),
            active_consumer: self.state.active_consumer(),
            dead_letters_stuck: leader.forwarder.is_stuck(),
            stream: self.state.stream().map(|it| StreamReport {
                bounds: it.extent.bounds(),
                segments: it.extent.segment_count() as u64,
            }),
        })
    }
}
