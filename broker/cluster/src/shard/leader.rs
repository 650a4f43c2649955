//! What only a queue's leader does: take batches, answer nodes, and put into the log whatever the
//! state machine cannot see for itself, namely settings, time and which nodes are there.

use std::collections::BTreeMap;

use warren_core::ids::{Incarnation, Millis, NodeId, ReplicaId};
use warren_core::metadata::{self, QueueRecord};
use warren_core::queue::{Batch, Command, Presence, Settings};
use warren_core::roster::Placement;
use warren_storage::Result;

use super::clock::Clock;
use super::context::Context;
use super::dead_letters::Forwarder;
use super::meter::Meter;
use super::replica::Replica;
use super::session::Session;
use super::transfer::Outgoing;
use crate::contacts::{Changes, Health};
use crate::group::Group;
use crate::placement;

const DEFAULT_DISCONNECTED_TIMEOUT: Millis = 60_000;
/// How long to wait for a change to the metadata before asking again.
const CHANGE_PATIENCE: Millis = 1_000;
/// How long a node must have been up before leaders return to it.
const STEADY_TIME: Millis = 3_000;
/// A hand-over that fails holds up the queue, so it is tried no more often than this.
const YIELD_INTERVAL: Millis = 30_000;

#[derive(Default)]
pub(super) struct Leader {
    pub term: u64,
    pub forwarder: Forwarder,
    pub outgoing: BTreeMap<ReplicaId, Outgoing>,
    pub meter: Meter,
    sessions: BTreeMap<NodeId, Session>,
    clock: Clock,
    /// The settings last put in the log, with their metadata index.
    configured: Option<(u64, Settings)>,
    /// When a tick was last put in the log.
    ticked_at: Millis,
    /// When it last tried to hand over to the preferred leader.
    yielded_at: Millis,
    /// The placement revision, or `None` for the deletion, last asked of the metadata group, and when.
    asked: Option<(Option<u64>, Millis)>,
}

impl Leader {
    pub fn new(term: u64, now: Millis) -> Self {
        Self { term, meter: Meter::new(now), ..Self::default() }
    }

    fn session(&mut self, who: Incarnation) -> Option<&mut Session> {
        let session = self.sessions.entry(who.node).or_default();
        if session.boot < who.boot {
            *session = Session::new(who.boot);
        }
        (session.boot == who.boot).then_some(session)
    }

    pub fn contacts_changed(&mut self, changes: &Changes) {
        self.sessions
            .iter_mut()
            .filter(|(node, _)| changes.found.contains(node))
            .for_each(|(_, it)| it.rewind());
    }

    fn ask(&mut self, subject: Option<u64>, command: metadata::Command, context: &mut Context) {
        if self.asked.is_none_or(|(last, at)| last != subject || context.now.abs_diff(at) >= CHANGE_PATIENCE)
        {
            self.asked = Some((subject, context.now));
            context.change(command);
        }
    }
}

impl Replica {
    /// Returns false if the node should send its batch elsewhere.
    pub fn accept_as_leader(&mut self, batch: Batch, context: &mut Context) -> Result<bool> {
        if !self.configure(context)? {
            return Ok(false);
        }
        let (origin, sequence) = (batch.origin, batch.sequence);
        let session = self.leader.as_mut().and_then(|leader| leader.session(origin));
        if !session.is_some_and(|session| session.admits(&batch, self.state.origin(origin))) {
            return Ok(true);
        }
        let submitted = self.submit(Command::Batch(batch), context)?;
        if let Some(session) =
            self.leader.as_mut().and_then(|leader| leader.session(origin)).filter(|_| submitted)
        {
            session.accept(sequence, self.group.is_none().then_some(self.written));
        }
        Ok(submitted)
    }

    /// Returns whether this replica leads, and the log has the settings that this node knows.
    fn configure(&mut self, context: &mut Context) -> Result<bool> {
        let (Some(leader), Some(record)) = (&self.leader, context.view.metadata.queue_by_id(self.queue))
        else {
            return Ok(false);
        };
        let (settings, metadata_index) = (record.settings(), context.view.index);
        let is_current = |(index, logged): &(u64, Settings)| {
            *index == metadata_index || (logged == settings && self.state.settings() == settings)
        };
        if leader.configured.as_ref().is_some_and(is_current) {
            return Ok(true);
        }
        let settings = settings.clone();
        let submitted =
            self.submit(Command::Configure { settings: settings.clone(), metadata_index }, context)?;
        if let Some(leader) = self.leader.as_mut().filter(|_| submitted) {
            leader.configured = Some((metadata_index, settings));
        }
        Ok(submitted)
    }

    pub fn lead(&mut self, context: &mut Context) -> Result<()> {
        let Some(record) = context.view.metadata.queue_by_id(self.queue).cloned() else { return Ok(()) };
        if !self.configure(context)? {
            return Ok(());
        }
        let now = self.now(context);
        if self.next_tick(context).is_some_and(|at| at <= now) {
            self.submit(Command::Tick, context)?;
            self.leader.iter_mut().for_each(|leader| leader.ticked_at = now);
        }
        self.forward_dead_letters(&record, context)?;
        self.follow_placement(&record, context);
        let is_over = self.state.delete_at().is_some_and(|at| at <= now);
        if let Some(leader) = &mut self.leader
            && is_over
            && context.journal.is_synced(self.written)
            && (self.state.stats().held == 0 || leader.forwarder.is_stuck())
        {
            leader.ask(None, metadata::Command::DeleteQueue { queue: self.queue }, context);
        }
        Ok(())
    }

    /// The time for an entry. A stream's is shown to its readers, and so keeps to the wall clock.
    pub fn now(&mut self, context: &Context) -> Millis {
        match &mut self.leader {
            Some(leader) if self.log.is_none() => leader.clock.read(context.now, self.state.now()),
            _ => context.now,
        }
    }

    /// When, by the wall clock, the leader is to look at the time again.
    pub fn next_timer(&self, context: &Context) -> Option<Millis> {
        Some(self.leader.as_ref()?.clock.alarm(self.next_tick(context)?))
    }

    /// When, by the queue's time, the leader is to put a tick in the log.
    fn next_tick(&self, context: &Context) -> Option<Millis> {
        let leader = self.leader.as_ref().filter(|leader| leader.ticked_at <= self.state.now())?;
        let can_submit = self.group.as_ref().is_none_or(|group| group.can_propose());
        let is_listed = context.view.metadata.queue_by_id(self.queue).is_some();
        Some(self.state.next_deadline().filter(|_| can_submit && is_listed)?.max(leader.ticked_at + 1))
    }

    fn follow_placement(&mut self, record: &QueueRecord, context: &mut Context) {
        let (Some(group), Some(leader)) = (&mut self.group, &mut self.leader) else { return };
        let placement = &record.placement;
        let target = placement::queue_members(placement, context.view.metadata.roster(), group.members());
        let is_there = group.reshape(&target, &context.contacts);
        if is_there && !placement.is_settled() && group.is_synced(&context.journal) {
            let report =
                metadata::Command::Place { queue: self.queue, placement: placement::completed(placement) };
            leader.ask(Some(placement.revision), report, context);
        }
        if context.contacts.get(context.me.node).health == Health::Closing {
            group.hand_over(&context.contacts, |_| true);
        } else if let Some(heir) = preferred_heir(group, placement, context)
            && is_there
            && group.is_caught_up(heir, &context.contacts)
            && context.now.abs_diff(context.contacts.get(heir.node()).since) >= STEADY_TIME
            && context.now.abs_diff(leader.yielded_at) >= YIELD_INTERVAL
        {
            leader.yielded_at = context.now;
            group.hand_over(&context.contacts, |id| id == heir);
        }
    }

    pub fn respond(&mut self, context: &mut Context) -> Result<()> {
        // Withholding confirms slows this queue's publishers, and only them, to the speed of the disk.
        let is_regrouping = self.group.is_some() && !context.journal.is_synced(self.written);
        let may_confirm = !self.is_overfull() && !is_regrouping;
        let Some(leader) = &mut self.leader else { return Ok(()) };
        let first = context.pacer.first_of(self.state.origins().count());
        for (who, origin) in self.state.origins().skip(first).chain(self.state.origins().take(first)) {
            if let Some(session) = leader.session(who).filter(|_| context.contacts.is_reachable(who.node)) {
                session.respond(
                    (self.queue, &self.state, &mut self.store),
                    (who, origin),
                    may_confirm,
                    context,
                )?;
            }
        }
        Ok(())
    }

    /// Returns whether the leader has more to do.
    pub fn tick_leader(&mut self, context: &mut Context) -> Result<bool> {
        let (Some(leader), Some(record)) = (&mut self.leader, context.view.metadata.queue_by_id(self.queue))
        else {
            return Ok(false);
        };
        leader
            .outgoing
            .retain(|&to, _| self.group.as_ref().is_some_and(|group| group.is_sending_snapshot(to)));
        leader.forwarder.tick();
        let mut is_busy =
            self.state.stats().held > 0 || self.state.delete_at().is_some() || !record.placement.is_settled();
        is_busy |=
            self.group.as_ref().is_some_and(|it| preferred_heir(it, &record.placement, context).is_some());
        let mut news = Vec::new();
        for (who, origin) in self.state.origins() {
            let presence = presence(who, self.state.settings(), context);
            let has_consumers = self.state.has_consumers_on(who.node);
            let is_news = match presence {
                Presence::InContact => origin.silent,
                Presence::Silent => has_consumers && !origin.silent,
                Presence::Lost => has_consumers,
                Presence::Ended => has_consumers || !origin.outbox.is_empty(),
            };
            news.extend(is_news.then_some(Command::Presence { origin: who, presence }));
            is_busy |= is_news
                || if presence == Presence::InContact { !origin.outbox.is_empty() } else { has_consumers };
            leader.session(who).into_iter().for_each(|session| session.tick(origin));
        }
        for command in news {
            self.submit(command, context)?;
        }
        Ok(is_busy)
    }
}

fn preferred_heir(group: &Group, placement: &Placement, context: &Context) -> Option<ReplicaId> {
    let preferred = placement.on(placement.leader?)?.id;
    group.heir(&context.contacts, |heir| heir == preferred)
}

fn presence(who: Incarnation, settings: &Settings, context: &Context) -> Presence {
    let contact = context.contacts.get(who.node);
    let timeout = settings.disconnected_timeout.unwrap_or(DEFAULT_DISCONNECTED_TIMEOUT);
    match contact.health {
        _ if contact.boot > who.boot || context.view.metadata.roster().has_ended(who) => Presence::Ended,
        Health::Up | Health::Closing => Presence::InContact,
        Health::Silent | Health::Stalled if context.now.abs_diff(contact.since) < timeout => Presence::Silent,
        Health::Silent | Health::Stalled | Health::Gone => Presence::Lost,
    }
}
