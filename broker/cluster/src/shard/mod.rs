//! A shard owns a share of the queues outright: for each, this node's replica if it has one, and
//! this node's link to the queue if a client here uses it.

mod browse;
mod catch_up;
mod clock;
mod context;
mod dead_letters;
mod inspect;
mod leader;
mod light;
mod link;
mod meter;
mod pacer;
mod regroup;
mod replica;
mod room;
mod session;
mod transfer;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warren_core::conversion;
use warren_core::ids::{ClientId, Incarnation, Millis, QueueId};
use warren_core::queue::{Op, QueueKind, Refusal, Reply, Stats};
use warren_core::stream::StreamOp;
use warren_storage::job::{Job, Target, Written};
use warren_storage::{Disk, Result};

pub(crate) use context::View;
pub use inspect::ReplicaView;
pub use pacer::TakeRoom;

use crate::client::{Event, QueueReport, Request};
use crate::contacts::{Contacts, Health};
use crate::journal::Mark;
use crate::recovery::RecoveredReplica;
use crate::wire::QueueMessage;
use crate::{Effect, Position, shard_of};
use context::Context;
use link::Link;
use replica::Replica;

/// The memory for messages that are not in segments yet. Past it, the heaviest queues spill.
const RESIDENT_BUDGET: usize = 16 << 20;
/// The same, during a memory alarm.
const TIGHT_RESIDENT_BUDGET: usize = 1 << 20;

pub enum ShardInput {
    Tick,
    Requests {
        client: ClientId,
        requests: Vec<Request>,
    },
    Peer {
        from: Incarnation,
        queue: QueueId,
        message: QueueMessage,
    },
    /// The answers to this shard's own requests, which carry dead letters.
    Events(Vec<Event>),
    Metadata {
        view: View,
        changed: Option<Arc<[QueueId]>>,
    },
    Contacts(Arc<Contacts>),
    Synced(Mark),
    Spilled(Written),
    Checkpoint,
    /// The node has been removed from its cluster.
    Halt,
}

pub struct Shard {
    context: Context,
    replicas: BTreeMap<QueueId, Replica>,
    links: BTreeMap<QueueId, Link>,
    /// Declared since the last tick, and not used yet. Made together, they share their syncs and messages.
    newcomers: BTreeSet<QueueId>,
    /// The queues that have had input since the last flush.
    dirty: BTreeSet<QueueId>,
    /// The queues that need ticks. An idle queue costs nothing but its memory.
    ticking: BTreeSet<QueueId>,
    timers: BTreeSet<(Millis, QueueId)>,
    /// The sum of the replicas' resident weights, as of their last flush.
    resident: usize,
    halted: bool,
}

impl Shard {
    pub(crate) fn new(
        me: Incarnation,
        position: (usize, usize),
        disk: Arc<dyn Disk>,
        view: Option<View>,
        recovered: Vec<RecoveredReplica>,
        random: fastrand::Rng,
        now: Millis,
    ) -> Result<Self> {
        let halted = view.is_none();
        let mut context = Context::new(me, position, disk, random, now);
        context.view = view.unwrap_or_default();
        let recover = |it: RecoveredReplica| Ok((it.saved.queue, Replica::recover(it, &mut context)?));
        let replicas: BTreeMap<_, _> = recovered.into_iter().map(recover).collect::<Result<_>>()?;
        let (links, newcomers, dirty, ticking, timers) = Default::default();
        Ok(Self { context, replicas, links, newcomers, dirty, ticking, timers, resident: 0, halted })
    }

    /// Call [`Self::flush`] after one or more of these: the more, the larger the batches.
    pub fn handle(&mut self, input: ShardInput, now: Millis) -> Result<()> {
        self.set_time(now);
        match input {
            ShardInput::Requests { client, requests } => {
                requests.into_iter().try_for_each(|it| self.request(client, it))?
            }
            _ if self.halted => {}
            ShardInput::Tick => self.tick()?,
            ShardInput::Peer { from, queue, message } => self.receive(from, queue, message)?,
            ShardInput::Events(events) => events.into_iter().for_each(|event| self.forwarded(event)),
            ShardInput::Metadata { view, changed } => self.update(view, changed.as_deref())?,
            ShardInput::Contacts(contacts) => self.set_contacts(contacts),
            ShardInput::Synced(mark) => self.dirty.extend(self.context.journal.set_synced(mark)),
            ShardInput::Spilled(Written::Done(target)) => self.finish_spill(target),
            ShardInput::Spilled(Written::NoRoom(target)) => self.found_no_room(target),
            ShardInput::Checkpoint => {
                for replica in self.replicas.values_mut() {
                    replica.roll_over(&mut self.context);
                }
                self.context.end_checkpoint();
            }
            ShardInput::Halt => {
                self.halted = true;
                self.replicas.clear();
                self.newcomers.clear();
                for link in std::mem::take(&mut self.links).into_values() {
                    link.close(Refusal::Unavailable, &mut self.context);
                }
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, now: Millis) -> Result<Vec<Effect>> {
        self.set_time(now);
        while let Some(&(_, queue)) = self.timers.first().filter(|&&(at, _)| at <= now) {
            self.timers.pop_first();
            self.dirty.insert(queue);
        }
        while let Some(queue) = self.context.pacer.next_turn() {
            self.advance(queue)?;
        }
        loop {
            if let Some((queue, message)) = self.context.loopback.pop_front() {
                self.receive(self.context.me, queue, message)?;
            } else if let Some(queue) = self.dirty.pop_first() {
                self.advance(queue)?;
            } else {
                return Ok(self.context.finish());
            }
        }
    }

    /// Call it, and flush, before looking at the shard.
    pub fn create_newcomers(&mut self) -> Result<()> {
        std::mem::take(&mut self.newcomers).into_iter().try_for_each(|queue| self.reconcile(queue))
    }

    fn create_if_new(&mut self, queue: QueueId) -> Result<()> {
        if self.newcomers.remove(&queue) { self.reconcile(queue) } else { Ok(()) }
    }

    /// When to flush even if no input has come.
    pub fn next_timer(&self) -> Option<Millis> {
        let retry = self.context.pacer.is_holding_back().then_some(self.context.now + pacer::RETRY);
        self.timers.first().map(|&(at, _)| at).into_iter().chain(retry).min()
    }

    /// Without this, deliveries never wait for memory.
    pub fn pace_deliveries(&mut self, take_room: TakeRoom) {
        self.context.pacer.take_room = take_room;
    }

    /// The queues that this shard leads: all of them, or `only` one.
    pub fn reports(&self, only: Option<QueueId>) -> Vec<QueueReport> {
        let queues = only.unwrap_or(QueueId(0))..=only.unwrap_or(QueueId(u64::MAX));
        self.replicas
            .range(queues)
            .filter_map(|(_, replica)| replica.report(&self.context, only.is_some()))
            .collect()
    }

    /// Of each queue that this shard leads.
    pub fn led_stats(&self) -> impl Iterator<Item = Stats> {
        self.replicas.values().filter(|replica| replica.leader.is_some()).map(|replica| replica.state.stats())
    }

    /// The memory that the messages of that kind of queue take.
    pub fn resident_weight(&self, kind: QueueKind) -> usize {
        self.replicas
            .values()
            .filter(|it| it.state.settings().kind == kind)
            .map(Replica::resident_weight)
            .sum()
    }

    /// Where each replica's log ends. A classic queue that is no group has all that there is.
    pub fn positions(&self) -> Vec<(QueueId, Position)> {
        let whole = Position { index: u64::MAX, term: u64::MAX };
        self.replicas
            .iter()
            .map(|(&queue, it)| (queue, it.group.as_ref().map_or(whole, |group| group.last())))
            .collect()
    }

    /// Whether stopping now would drop a client's request, or a leadership that another node could take.
    pub fn has_unfinished_work(&self) -> bool {
        let contacts = &self.context.contacts;
        self.links.values().any(Link::is_waiting)
            || self.replicas.values().any(|it| it.can_hand_over(contacts))
    }

    /// Timers that were set by a clock that has since gone back would be late by as much.
    fn set_time(&mut self, now: Millis) {
        if now < std::mem::replace(&mut self.context.now, now) {
            self.dirty.extend(self.timers.iter().map(|&(_, queue)| queue));
        }
    }

    fn advance(&mut self, queue: QueueId) -> Result<()> {
        self.ticking.insert(queue);
        if let Some(link) = self.links.get_mut(&queue) {
            link.flush(&mut self.context);
        }
        let Some(replica) = self.replicas.get_mut(&queue) else { return Ok(()) };
        replica.advance(&mut self.context)?;

        let weight = replica.resident_weight();
        self.resident = self.resident + weight - std::mem::replace(&mut replica.counted_weight, weight);
        let timer = replica.next_timer(&self.context);
        if let Some(old) = std::mem::replace(&mut replica.timer, timer).filter(|&old| Some(old) != timer) {
            self.timers.remove(&(old, queue));
        }
        self.timers.extend(timer.map(|at| (at, queue)));
        Ok(())
    }

    fn request(&mut self, client: ClientId, Request { queue, op, ticket }: Request) -> Result<()> {
        self.create_if_new(queue)?;
        let refusal = match self.context.view.metadata.queue_by_id(queue) {
            _ if self.halted => Refusal::Unavailable,
            None => Refusal::Gone,
            Some(record) => {
                // Converting here, and not in applying, keeps replicas of different versions alike.
                let op = match op {
                    Op::Publish(pack) if record.kind == QueueKind::Stream => Op::Stream(StreamOp::Append {
                        publisher: None,
                        messages: conversion::to_stream(&pack),
                    }),
                    op => op,
                };
                let leader = self.replicas.get(&queue).and_then(Replica::leader_node);
                self.dirty.insert(queue);
                let link = self.links.entry(queue).or_insert_with(|| Link::new(record, leader));
                link.request(client, op, ticket, &mut self.context);
                return Ok(());
            }
        };
        if let Some(ticket) = ticket {
            self.context.tell(client, Event::Replied { ticket, reply: Reply::Refused(refusal) });
        }
        Ok(())
    }

    fn receive(&mut self, from: Incarnation, queue: QueueId, message: QueueMessage) -> Result<()> {
        self.create_if_new(queue)?;
        let context = &mut self.context;
        self.dirty.insert(queue);
        match (message, self.links.get_mut(&queue), self.replicas.get_mut(&queue)) {
            (QueueMessage::Response(response), Some(link), _) => link.receive(from.node, response, context),
            (QueueMessage::NotLeader { hint }, Some(link), _) => link.refused(from.node, hint, context),
            (QueueMessage::Leading { term, epoch }, Some(link), _) => {
                link.follow(from.node, term, epoch, context)
            }
            (QueueMessage::Batch(batch), _, Some(replica)) => replica.accept(from, batch, context)?,
            (QueueMessage::Batch(_), _, None) => {
                context.send(from.node, queue, QueueMessage::NotLeader { hint: None })
            }
            // A stalled leader's heartbeats would keep its followers from replacing it.
            (QueueMessage::Group(_), ..) if context.contacts.get(from.node).health == Health::Stalled => {}
            (QueueMessage::Group(message), _, Some(replica)) => replica.receive(message),
            (QueueMessage::Transfer(id, step), _, Some(replica)) if context.has_room_for(&step) => {
                replica.transfer(from.node, id, step, context)?
            }
            _ => {}
        }
        Ok(())
    }

    fn finish_spill(&mut self, target: Target) {
        self.dirty.insert(target.queue());
        let replica = self.replicas.get_mut(&target.queue());
        match target {
            Target::Chunks(log) => replica.into_iter().for_each(|replica| replica.extended(log)),
            Target::Segment(segment) => {
                if !replica.is_some_and(|replica| replica.spilled(segment)) {
                    self.context.start(Job::Remove(vec![segment]));
                }
            }
        }
    }

    fn forwarded(&mut self, event: Event) {
        if let Event::Replied { ticket, reply } = event
            && let Some(queue) = self.context.forwarding.remove(&ticket)
            && let Some(replica) = self.replicas.get_mut(&queue)
        {
            replica.forwarded(ticket, &reply);
            self.dirty.insert(queue);
        }
    }

    fn update(&mut self, view: View, changed: Option<&[QueueId]>) -> Result<()> {
        self.context.view = view;
        let mut queues: BTreeSet<QueueId> = match changed {
            Some(changed) => changed.iter().copied().collect(),
            None => {
                let listed = self.context.view.metadata.queues().map(|queue| queue.id);
                listed.chain(self.replicas.keys().copied()).chain(self.links.keys().copied()).collect()
            }
        };
        queues.retain(|&queue| shard_of(queue, self.context.shards) == self.context.index);
        let is_new = |queue: &QueueId| !self.replicas.contains_key(queue) && !self.links.contains_key(queue);
        self.newcomers.extend(queues.extract_if(.., is_new));
        queues.into_iter().try_for_each(|queue| self.reconcile(queue))
    }

    /// Makes this shard's part of one queue what the metadata says.
    fn reconcile(&mut self, queue: QueueId) -> Result<()> {
        let context = &mut self.context;
        let record = context.view.metadata.queue_by_id(queue).cloned();
        if record.is_none()
            && let Some(link) = self.links.remove(&queue)
        {
            link.close(Refusal::Gone, context);
        }
        // A queue that is not durable ends with the run of the node that it was declared in.
        let is_current =
            context.view.metadata.roster().get(context.me.node).is_some_and(|it| it.boot == context.me.boot);
        let record = record.filter(|record| record.durable || is_current);
        let wanted = record.as_ref().and_then(|record| record.placement.on(context.me.node)).map(|it| it.id);

        if self.replicas.get(&queue).map(|replica| replica.id) != wanted {
            if let Some(replica) = self.replicas.remove(&queue) {
                self.resident -= replica.counted_weight;
                replica.timer.inspect(|&at| _ = self.timers.remove(&(at, queue)));
                replica.destroy(context);
            }
            if let (Some(record), Some(id)) = (&record, wanted) {
                self.replicas.insert(queue, Replica::create(record, id, context)?);
            }
        }
        if let (Some(record), Some(replica)) = (record, self.replicas.get_mut(&queue)) {
            replica.regroup(&record, context)?;
        }
        self.dirty.insert(queue);
        Ok(())
    }

    fn set_contacts(&mut self, contacts: Arc<Contacts>) {
        let changes = contacts.changes_since(&self.context.contacts);
        self.context.contacts = contacts;
        self.context.contact_changes += 1;
        for replica in self.replicas.values_mut() {
            replica.contacts_changed(&changes, &self.context.contacts);
        }
        self.links.values_mut().for_each(|link| link.contacts_changed(&changes));
        self.dirty.extend(self.replicas.keys().chain(self.links.keys()));
    }

    fn tick(&mut self) -> Result<()> {
        self.context.tick_room();
        self.create_newcomers()?;
        for queue in std::mem::take(&mut self.ticking) {
            let link_is_busy = self.links.get_mut(&queue).is_some_and(Link::tick);
            let replica_is_busy =
                self.replicas.get_mut(&queue).map(|it| it.tick(&mut self.context)).transpose()?;
            if link_is_busy || replica_is_busy == Some(true) {
                self.dirty.insert(queue);
            }
        }
        let alarms = self.context.contacts.get(self.context.me.node).alarms;
        let budget = if alarms.memory && !alarms.disk { TIGHT_RESIDENT_BUDGET } else { RESIDENT_BUDGET };
        if self.resident > budget {
            upkeep::spill_heaviest(self.replicas.values_mut(), budget / 2, &mut self.context);
        }
        Ok(())
    }
}
