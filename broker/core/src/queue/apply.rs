//! Applying log entries: one function for each command and operation.

use std::collections::BTreeSet;

use super::consumers::Key;
use super::*;
use crate::message::Pack;

/// How long the node that sealed a queue has to delete it, before the queue's leader does.
const DELETE_GRACE: Millis = 2_000;
const QUORUM_MAX_PRIORITY: u8 = 31;
const QUORUM_DEFAULT_PRIORITY: u8 = 4;

impl Queue {
    /// After an error from the store the state is undefined, and the node must stop.
    pub fn apply<S: MessageStore>(&mut self, entry: &Entry, store: &mut S) -> Result<(), S::Error> {
        self.now = self.now.max(entry.at);
        match &entry.command {
            Command::Batch(batch) => self.apply_batch(batch, store)?,
            Command::Configure { settings, metadata_index } => {
                self.configure(settings, *metadata_index, store)
            }
            Command::Tick => {}
            Command::Presence { origin, presence } => self.set_presence(*origin, *presence, store),
            Command::Forwarded(numbers) => numbers.iter().for_each(|&number| self.unhold(number, store)),
            Command::Restart { epoch } => self.restart(*epoch, store),
        }
        self.tend_stream();
        self.dismiss_overdue(store);
        self.flow(store)?;
        self.announce_turns();
        // Last, so that messages that expired before the queue did are still dead-lettered.
        if self.unused_at().is_some_and(|at| at <= self.now) {
            self.delete_at.get_or_insert(self.now);
        }
        Ok(())
    }

    fn apply_batch<S: MessageStore>(&mut self, batch: &Batch, store: &mut S) -> Result<(), S::Error> {
        let node = batch.origin.node;
        if self.origins.boot_of(node).is_none_or(|boot| boot < batch.origin.boot) {
            self.drop_consumers(node, store);
            self.origins.begin(batch.origin);
        }
        let Some(origin) = self.origins.get_mut(batch.origin).filter(|it| batch.follows(it.applied)) else {
            return Ok(());
        };
        origin.applied = batch.sequence;
        // Operations made before a restart speak of a state that may be lost. Only publishes still stand.
        let current = batch.epoch.is_none_or(|epoch| epoch == self.epoch);
        if current {
            origin.acknowledge(batch.received);
        }
        if self.stream.is_some() {
            self.apply_to_stream(batch);
            return Ok(());
        }
        for (position, op) in batch.ops.iter().enumerate() {
            if (current || matches!(op, Op::Publish(_)))
                && let Some(reply) = self.apply_op(node, op, store)?
            {
                self.origins.send(node, Output::Reply { batch: batch.sequence, op: position as u32, reply });
            }
            if !current && matches!(op, Op::Publish(_)) {
                // The run that crashed may have delivered these already.
                self.backlog.mark_redelivered();
            }
        }
        Ok(())
    }

    fn apply_op<S: MessageStore>(
        &mut self,
        node: NodeId,
        op: &Op,
        store: &mut S,
    ) -> Result<Option<Reply>, S::Error> {
        // Giving messages back does not dispatch them yet, so that a closing channel's other consumers miss them.
        if !op.winds_down() {
            self.flow(store)?;
            if self.delete_at.is_some() {
                return Ok(Some(Reply::Refused(Refusal::Gone)));
            }
        }
        Ok(match *op {
            Op::Publish(ref pack) => self.publish(pack, store)?,
            Op::Consume { consumer, options } => Some(self.consume((node, consumer), options)),
            Op::ConsumeOnCredit { consumer, options } => {
                let reply = self.consume((node, consumer), options);
                self.consumers.grant((node, consumer), 0);
                Some(reply)
            }
            Op::Grant { consumer, total, question } => {
                self.grant((node, consumer), total, question, store)?
            }
            Op::Annotate { consumer, first, last, ref annotations } => {
                Some(self.annotate((node, consumer), first..=last, annotations))
            }
            Op::Get { consumer } => Some(self.get((node, consumer), store)?),
            Op::Pick { consumer, ref ids } => Some(self.pick((node, consumer), ids, store)?),
            Op::Cancel { consumer } => {
                self.cancel((node, consumer));
                Some(Reply::Done)
            }
            Op::Close { consumer } => {
                self.end_consumer((node, consumer), Outcome::Fail, store);
                Some(Reply::Done)
            }
            Op::Settle { consumer, first, last, outcome } => {
                let items = self.consumers.settle((node, consumer), first..=last);
                self.take_back(items, outcome, store);
                None
            }
            Op::Credit { consumer, bytes } => {
                self.consumers.credit((node, consumer), bytes);
                None
            }
            Op::Prefetch { consumer, prefetch } => {
                self.consumers.set_prefetch((node, consumer), prefetch);
                None
            }
            Op::Purge => Some(Reply::Removed(self.purge(store))),
            Op::Count { declared } => {
                if declared && !self.is_quorum() {
                    self.last_used = self.now;
                }
                Some(self.counts())
            }
            Op::Seal { if_empty, if_unused } => Some(self.seal(if_empty, if_unused)),
            Op::Stream(_) => Some(Reply::Refused(Refusal::WrongKind)),
            Op::Restore(ref restore) => Some(self.restore(restore, store)?),
        })
    }

    pub(super) fn publish<S: MessageStore>(
        &mut self,
        pack: &Pack,
        store: &mut S,
    ) -> Result<Option<Reply>, S::Error> {
        let mut rejected = Vec::new();
        for (position, message) in pack.messages().enumerate() {
            let parts = message.parts();
            let ttl = parts.ttl.into_iter().chain(self.settings.message_ttl).min();
            let facts = Facts {
                body_size: parts.body.len() as u32,
                stored_size: message.as_bytes().len() as u32,
                failures: if self.is_quorum() { parts.failures } else { 0 },
                expires_at: ttl.and_then(|ttl| self.now.checked_add(ttl)).filter(|&at| at < Millis::MAX),
            };
            let priority = self.priority_of(parts.priority);
            if self.admits(&facts, store)? {
                self.backlog.push(priority, facts, message, store);
                self.traffic.published += 1;
                continue;
            }
            rejected.push(position as u32);
            if self.settings.overflow == Overflow::RejectPublishDlx && !self.is_clogged() {
                let item = self.backlog.bypass(facts, message, store);
                self.dead_letter(item, DeathReason::MaxLength, store);
            }
        }
        Ok((!rejected.is_empty()).then_some(Reply::Rejected(rejected)))
    }

    pub(super) fn priority_of(&self, asked: Option<u8>) -> u8 {
        match self.is_quorum() {
            false => asked.unwrap_or(0).min(self.settings.max_priority),
            true => asked.unwrap_or(QUORUM_DEFAULT_PRIORITY).min(QUORUM_MAX_PRIORITY),
        }
    }

    fn consume(&mut self, key: Key, mut options: ConsumeOptions) -> Reply {
        options.exclusive &= !self.is_quorum();
        let shared = self.consumers.subscribed > 0 || self.settings.single_active_consumer;
        if self.consumers.has_exclusive() || (options.exclusive && shared) {
            return Reply::Refused(Refusal::ExclusiveUse);
        }
        self.consumers.add(key, options, true);
        self.had_consumer = true;
        Reply::Done
    }

    fn grant<S: MessageStore>(
        &mut self,
        key: Key,
        total: u64,
        question: Option<Question>,
        store: &mut S,
    ) -> Result<Option<Reply>, S::Error> {
        self.consumers.grant(key, total);
        let Some(question) = question else { return Ok(None) };
        self.flow(store)?;
        let (ready, consumer) = (self.backlog.tally.count, self.consumers.get(key));
        let is_held_back = ready > 0 && consumer.is_some_and(|it| it.wants_more() && it.window_is_full());
        if question == Question::Drain {
            self.consumers.grant(key, 0);
        }
        Ok(Some(Reply::Granted { ready, is_held_back }))
    }

    fn get<S: MessageStore>(&mut self, key: Key, store: &mut S) -> Result<Reply, S::Error> {
        if self.is_quorum() && self.settings.single_active_consumer {
            return Ok(Reply::Refused(Refusal::SingleActive));
        }
        self.last_used = self.now;
        if let Some((spot, _)) = self.backlog.head().filter(|_| !self.is_clogged()) {
            let item = self.backlog.take(spot, store)?;
            self.hand_once(key, &[item], store)?;
        }
        Ok(self.counts())
    }

    fn pick<S: MessageStore>(
        &mut self,
        key: Key,
        ids: &BTreeSet<MessageId>,
        store: &mut S,
    ) -> Result<Reply, S::Error> {
        let Some(items) = self.backlog.pick(ids, store)? else { return Ok(Reply::Refused(Refusal::TooMany)) };
        if !items.is_empty() {
            self.hand_once(key, &items, store)?;
        }
        Ok(self.counts())
    }

    /// To a consumer that gets nothing else.
    fn hand_once<S: MessageStore>(
        &mut self,
        key: Key,
        items: &[Item],
        store: &mut S,
    ) -> Result<(), S::Error> {
        self.consumers.add(key, ConsumeOptions::default(), false);
        let (consumer, tally) = self.consumers.get_mut(key).expect("just added");
        items.iter().for_each(|&item| consumer.hand(item, self.now, tally));
        self.announce(key);
        self.flow(store)
    }

    pub(super) fn counts(&self) -> Reply {
        let Stats { ready, consumers, .. } = self.stats();
        Reply::Counts { ready, consumers }
    }

    fn cancel(&mut self, key: Key) {
        let before = self.consumers.subscribed;
        self.consumers.cancel(key);
        if before > 0 && self.consumers.subscribed == 0 {
            self.last_used = self.now;
            if self.settings.auto_delete && self.had_consumer {
                self.delete_at.get_or_insert(self.now);
            }
        }
    }

    fn end_consumer(&mut self, key: Key, outcome: Outcome, store: &mut impl MessageStore) {
        self.cancel(key);
        let items = self.consumers.settle(key, 0..=u64::MAX);
        self.take_back(items, outcome, store);
    }

    fn dismiss(&mut self, key: Key, reason: CancelReason, store: &mut impl MessageStore) {
        self.end_consumer(key, Outcome::Return, store);
        self.origins.send(key.0, Output::Cancelled { consumer: key.1, reason });
    }

    fn drop_consumers(&mut self, node: NodeId, store: &mut impl MessageStore) {
        self.drop_subscribers(node);
        for key in self.consumers.on(node).collect::<Vec<_>>() {
            self.dismiss(key, CancelReason::Disconnected, store);
        }
    }

    pub(super) fn purge(&mut self, store: &mut impl MessageStore) -> u64 {
        if self.holds_until_confirmed() {
            self.discard_held(store);
        }
        std::mem::take(&mut self.delayed).ids().for_each(|ids| store.release(ids));
        let count = std::mem::take(&mut self.delayed_tally).count + self.backlog.purge(store);
        self.forget_dead_notes();
        count
    }

    pub(super) fn seal(&mut self, if_empty: Option<Emptiness>, if_unused: bool) -> Reply {
        let stats @ Stats { ready, consumers, .. } = self.stats();
        let remaining = match if_empty {
            None => 0,
            Some(Emptiness::NoneReady) => ready,
            Some(Emptiness::NoneAtAll) => stats.messages(),
        };
        if remaining > 0 {
            return Reply::Refused(Refusal::NotEmpty);
        }
        if if_unused && consumers > 0 {
            return Reply::Refused(Refusal::InUse);
        }
        self.delete_at = Some(self.now.saturating_add(DELETE_GRACE));
        Reply::Removed(ready)
    }

    pub(super) fn configure(
        &mut self,
        settings: &Settings,
        metadata_index: u64,
        store: &mut impl MessageStore,
    ) {
        if metadata_index <= self.configured_at {
            return;
        }
        if settings.expires != self.settings.expires {
            self.last_used = self.now;
        }
        if (self.settings.kind, settings.kind) == (QueueKind::Classic, QueueKind::Quorum) {
            self.backlog.become_quorum();
        }
        (self.settings, self.configured_at) = (settings.clone(), metadata_index);
        if settings.kind == QueueKind::Stream {
            self.stream.get_or_insert_default();
        }
        self.refusing = false;
        self.timeouts_due = self.earliest_timeout();
        if self.settings.dead_letter.is_none() {
            self.discard_held(store);
        }
    }

    fn dismiss_overdue(&mut self, store: &mut impl MessageStore) {
        let now = self.now;
        if self.timeouts_due.is_some_and(|due| due <= now) {
            let overdue = |deadline: Option<Millis>| deadline.is_some_and(|deadline| deadline <= now);
            let late =
                self.consumers.iter().filter(|(_, consumer)| overdue(consumer.deadline(&self.settings)));
            for key in late.map(|(key, _)| key).collect::<Vec<_>>() {
                self.dismiss(key, CancelReason::Timeout, store);
            }
            self.timeouts_due = self.earliest_timeout();
        }
    }

    fn earliest_timeout(&self) -> Option<Millis> {
        self.consumers.iter().filter_map(|(_, consumer)| consumer.deadline(&self.settings)).min()
    }

    fn set_presence(&mut self, who: Incarnation, presence: Presence, store: &mut impl MessageStore) {
        let Some(origin) = self.origins.get_mut(who) else { return };
        origin.silent = presence != Presence::InContact;
        match presence {
            Presence::InContact => {
                for key in self.consumers.on(who.node).collect::<Vec<_>>() {
                    self.consumers.line_up(key);
                }
            }
            Presence::Silent => {}
            Presence::Lost => self.drop_consumers(who.node, store),
            Presence::Ended => {
                self.drop_consumers(who.node, store);
                // Moving on to the next boot shuts out whatever of this one is still on its way.
                self.origins.begin(Incarnation { boot: who.boot.saturating_add(1), ..who });
            }
        }
    }

    pub(super) fn restart(&mut self, epoch: u64, store: &mut impl MessageStore) {
        // The consumers did not choose to leave, so an auto-delete queue stays.
        self.had_consumer = false;
        for key in self.consumers.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.end_consumer(key, Outcome::Return, store);
        }
        self.stream.iter_mut().for_each(|stream| stream.subscribers = Default::default());
        self.origins.restart();
        self.backlog.mark_redelivered();
        (self.epoch, self.last_used) = (epoch, self.now);
    }
}
