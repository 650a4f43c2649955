//! Bringing a replica up to date without the log: the leader's state, then the live messages that
//! the receiver lacks. The receiver asks for one chunk at a time, so it sets the pace.

use std::collections::VecDeque;
use std::ops::Range;

use warren_core::ids::{NodeId, QueueId, ReplicaId};
use warren_core::queue::{LiveSet, MessageId, Queue};
use warren_storage::Result;
use warren_storage::job::Job;
use warren_storage::segment::Stored;
use warren_storage::store::{SavedStore, Store};

use super::catch_up::take_chunks;
use super::context::Context;
use super::replica::Replica;
use super::upkeep::SPILL_WEIGHT;
use crate::Effect;
use crate::group::SnapshotHeader;
use crate::wire::{QueueMessage, Transfer};

/// A chunk ends with the message that takes it past this size.
const CHUNK_SIZE: usize = 1 << 20;
const MESSAGE_OVERHEAD: usize = 64;
const ASK_AGAIN_TICKS: u32 = 10;
const GIVE_UP_TICKS: u32 = 100;
/// How many replicas of a shard fetch at once. Each takes up to twice [`SPILL_WEIGHT`] of memory.
const MAX_FETCHING: usize = 8;

/// While one of these exists, a queue's replica removes no segment.
pub(super) struct Outgoing {
    id: u64,
    store: Store,
    live: LiveSet,
}

pub(super) struct Incoming {
    id: u64,
    from: NodeId,
    header: SnapshotHeader,
    state: Queue,
    live: LiveSet,
    /// What this replica had applied when it worked out what it lacks.
    basis: u64,
    lacking: VecDeque<Range<MessageId>>,
    pub store: Store,
    asked: bool,
    idle_ticks: u32,
}

impl Replica {
    pub fn offer_snapshot(&mut self, to: ReplicaId, context: &mut Context) {
        let (Some(group), Some(leader)) = (&self.group, &mut self.leader) else { return };
        let id = context.random.u64(..);
        leader.outgoing.insert(to, Outgoing { id, store: self.store.freeze(), live: self.state.live() });
        let offer =
            Transfer::Offer { header: group.snapshot_header(to), state: Box::new(self.state.clone()) };
        context.send(to.node(), self.queue, QueueMessage::Transfer(id, offer));
    }

    pub fn transfer(&mut self, from: NodeId, id: u64, step: Transfer, context: &mut Context) -> Result<()> {
        match step {
            Transfer::Offer { header, state } => self.take_offer(from, id, header, *state, context)?,
            Transfer::Want { first, end } => self.send_chunk(id, first..end, context)?,
            Transfer::Chunk { first, end, messages } => {
                if let Some(incoming) = self.incoming.as_mut().filter(|incoming| incoming.id == id) {
                    incoming.take_chunk(first..end, messages);
                }
            }
            Transfer::Chunks { first, chunks } => {
                if let Some(incoming) = self.incoming.as_mut().filter(|incoming| incoming.id == id)
                    && self.log.as_mut().is_some_and(|log| take_chunks(log, first, chunks))
                {
                    (incoming.asked, incoming.idle_ticks) = (false, 0);
                    self.upkeep.note_change();
                }
            }
        }
        Ok(())
    }

    fn take_offer(
        &mut self,
        from: NodeId,
        id: u64,
        header: SnapshotHeader,
        state: Queue,
        context: &mut Context,
    ) -> Result<()> {
        self.drive(context)?;
        let Some(basis) =
            self.group.as_ref().filter(|it| it.expects_snapshot(&header)).map(|it| it.applied())
        else {
            return Ok(());
        };
        self.abort_incoming(context);
        let (live, lacking) = (state.live(), state.ids_since(&self.state).into());
        let store = Store::new(context.disk.clone(), SavedStore::default());
        let incoming =
            Incoming { id, from, header, state, live, basis, lacking, store, asked: false, idle_ticks: 0 };
        self.incoming = Some(Box::new(incoming));
        Ok(())
    }

    fn send_chunk(&mut self, id: u64, wanted: Range<MessageId>, context: &mut Context) -> Result<()> {
        let (Some(group), Some(leader)) = (&mut self.group, &mut self.leader) else { return Ok(()) };
        let Some((&to, outgoing)) = leader.outgoing.iter_mut().find(|(_, it)| it.id == id) else {
            return Ok(());
        };
        group.snapshot_progressed(to);
        if self.log.is_some() {
            return if wanted.is_empty() {
                Ok(())
            } else {
                self.send_chunks(to.node(), id, wanted.start, context)
            };
        }
        let (mut messages, mut size, mut end) = (Vec::new(), 0, wanted.end);
        for message in outgoing.live.within(wanted.clone()).flatten() {
            if size >= CHUNK_SIZE {
                end = message;
                break;
            }
            let stored = outgoing.store.read(message)?;
            size += stored.message.as_bytes().len() + MESSAGE_OVERHEAD;
            messages.push(stored);
        }
        let chunk = Transfer::Chunk { first: wanted.start, end, messages };
        context.send(to.node(), self.queue, QueueMessage::Transfer(id, chunk));
        Ok(())
    }

    /// Call with the group driven.
    pub fn advance_incoming(&mut self, context: &mut Context) -> Result<()> {
        let (Some(incoming), Some(group)) = (&mut self.incoming, &mut self.group) else { return Ok(()) };
        if group.applied() != incoming.basis || !group.expects_snapshot(&incoming.header) {
            self.abort_incoming(context);
            return Ok(());
        }
        incoming.lacking.retain(|ids| incoming.live.within(ids.clone()).next().is_some());
        if incoming.store.resident_weight() >= SPILL_WEIGHT {
            super::upkeep::spill(&mut incoming.store, self.queue, context);
        }
        let (lacking, weight) = match &self.log {
            Some(log) => {
                (Some(log.bounds().next..incoming.state.stream_bounds().next), log.resident_weight())
            }
            None => (incoming.lacking.front().cloned(), incoming.store.resident_weight()),
        };
        if let Some(lacking) = lacking.filter(|it| !it.is_empty()) {
            incoming.fetch(self.queue, lacking, weight, context);
            return Ok(());
        }
        if !group.install(incoming.header.clone()) {
            self.abort_incoming(context);
        } else if let Some(incoming) = self.incoming.take() {
            context.fetching.remove(&self.queue);
            self.store.absorb(incoming.store, &incoming.live);
            self.state = incoming.state;
            self.log.iter_mut().for_each(|log| log.trim(self.state.stream_bounds().first));
            self.upkeep.note_change();
            self.rebase(context);
            context.effects.push(Effect::SnapshotInstalled);
        }
        self.drive(context)
    }

    /// Returns whether a snapshot is still coming in.
    pub fn tick_incoming(&mut self, context: &mut Context) -> bool {
        let Some(incoming) = &mut self.incoming else { return false };
        incoming.idle_ticks += 1;
        incoming.asked &= !incoming.idle_ticks.is_multiple_of(ASK_AGAIN_TICKS);
        if incoming.idle_ticks >= GIVE_UP_TICKS {
            self.abort_incoming(context);
        }
        true
    }

    pub fn abort_incoming(&mut self, context: &mut Context) {
        if let Some(incoming) = self.incoming.take() {
            context.fetching.remove(&self.queue);
            context.start(Job::Remove(incoming.store.segments().collect()));
        }
    }
}

impl Incoming {
    fn fetch(&mut self, queue: QueueId, ids: Range<MessageId>, weight: usize, context: &mut Context) {
        if context.fetching.len() < MAX_FETCHING {
            context.fetching.insert(queue);
        }
        let has_room = context.fetching.contains(&queue) && weight < 2 * SPILL_WEIGHT;
        if !self.asked && (has_room || self.idle_ticks >= ASK_AGAIN_TICKS) {
            self.asked = true;
            let want = Transfer::Want { first: ids.start, end: if has_room { ids.end } else { ids.start } };
            context.send(self.from, queue, QueueMessage::Transfer(self.id, want));
        }
    }

    fn take_chunk(&mut self, ids: Range<MessageId>, messages: Vec<Stored>) {
        let is_next = |lacking: &&mut Range<_>| {
            lacking.start == ids.start && (ids.start..=lacking.end).contains(&ids.end)
        };
        let is_whole = self.live.within(ids.clone()).flatten().eq(messages.iter().map(|stored| stored.id))
            && messages
                .iter()
                .all(|stored| stored.facts.stored_size as usize == stored.message.as_bytes().len());
        if let Some(lacking) = self.lacking.front_mut().filter(is_next).filter(|_| is_whole) {
            lacking.start = ids.end;
            messages.into_iter().for_each(|stored| self.store.put(stored));
            (self.asked, self.idle_ticks) = (false, 0);
        }
    }
}
