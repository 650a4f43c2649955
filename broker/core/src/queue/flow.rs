//! Where messages go after each change: to consumers, back into the backlog, or to their death.

use super::consumers::Key;
use super::*;

/// A quorum queue that refuses publishes takes them again at this share of its limits.
const RESUME_PERCENT: u64 = 80;

impl Queue {
    /// Delivers what can be delivered, then drops what has expired or overflows.
    pub(super) fn flow<S: MessageStore>(&mut self, store: &mut S) -> Result<(), S::Error> {
        if self.delete_at.is_some() {
            return Ok(());
        }
        while self.delayed.first().is_some_and(|((due, _), _)| due <= self.now)
            && let Some(item) = self.delayed.pop_first(store)?
        {
            self.delayed_tally.remove(&item.facts);
            self.backlog.put_back(item, self.settings.kind);
        }
        self.dispatch(store)?;
        while !self.is_clogged() {
            let expired = self.backlog.next_expiry(self.settings.kind).filter(|&(_, at)| at <= self.now);
            let overflows = self.drops_head() && self.exceeds(self.load(), 100);
            let (spot, reason) = match (expired, self.backlog.head()) {
                (Some((spot, _)), _) => (spot, DeathReason::Expired),
                (None, Some((spot, _))) if overflows => (spot, DeathReason::MaxLength),
                _ => break,
            };
            let item = self.backlog.take(spot, store)?;
            self.dead_letter(item, reason, store);
        }
        self.refusing &= self.exceeds(self.load(), RESUME_PERCENT);
        Ok(())
    }

    fn dispatch<S: MessageStore>(&mut self, store: &mut S) -> Result<(), S::Error> {
        let mut served = Vec::new();
        while let Some((spot, facts)) = self.backlog.head().filter(|_| !self.is_clogged()) {
            // A message that expires this very moment still reaches a waiting consumer: that is TTL 0.
            let is_expired = |facts: &Facts| facts.expires_at.is_some_and(|at| at < self.now);
            if is_expired(&facts) {
                let item = self.backlog.take(spot, store)?;
                self.dead_letter(item, DeathReason::Expired, store);
                continue;
            }
            let turn = self.consumers.next_turn(&self.settings, |node| self.origins.is_silent(node));
            let Some((key, alone)) = turn else { break };
            let (consumer, tally) = self.consumers.get_mut(key).expect("only consumers get a turn");
            if consumer.announced == consumer.next {
                served.push(key);
            }
            consumer.hand(self.backlog.take(spot, store)?, self.now, tally);
            while alone
                && consumer.has_room()
                && let Some((spot, _)) = self.backlog.head().filter(|(_, facts)| !is_expired(facts))
            {
                consumer.hand(self.backlog.take(spot, store)?, self.now, tally);
            }
            self.consumers.line_up(key);
        }
        served.into_iter().for_each(|key| self.announce(key));
        Ok(())
    }

    /// Puts a consumer's newest deliveries into its node's outbox.
    pub(super) fn announce(&mut self, key: Key) {
        let Some((consumer, _)) = self.consumers.get_mut(key) else { return };
        let first = std::mem::replace(&mut consumer.announced, consumer.next);
        let newest = consumer.unsettled.iter().rev().take((consumer.next - first) as usize);
        self.traffic.redelivered += newest.filter(|it| it.item.history.redelivered).count() as u64;
        self.traffic.delivered += consumer.next - first;
        self.timeouts_due = self.timeouts_due.into_iter().chain(consumer.deadline(&self.settings)).min();
        self.origins.send(key.0, Output::Deliver { consumer: key.1, first, end: consumer.next });
    }

    /// Tells a quorum queue's consumers on credit when they become the single active one, or cease to be.
    pub(super) fn announce_turns(&mut self) {
        let is_on_credit = |key: &Key| self.consumers.get(*key).is_some_and(|it| it.granted.is_some());
        let now = self.is_quorum().then(|| self.active_consumer()).flatten().filter(is_on_credit);
        let before = std::mem::replace(&mut self.consumers.told_active, now);
        for (key, active) in [(before, false), (now, true)].into_iter().filter(|_| before != now) {
            if let Some((node, consumer)) = key.filter(|&key| self.consumers.get(key).is_some()) {
                self.origins.send(node, Output::Activated { consumer, active });
            }
        }
    }

    /// Whether the length limits let a publish in.
    pub(super) fn admits<S: MessageStore>(&mut self, facts: &Facts, store: &mut S) -> Result<bool, S::Error> {
        if self.drops_head() {
            return Ok(true);
        }
        let is_full = |queue: &Self| {
            // A quorum queue, like RabbitMQ's, notices that it is full only once it is over.
            let mut load = queue.load();
            if !queue.is_quorum() {
                load.add(facts);
            }
            queue.refusing || queue.exceeds(load, 100)
        };
        if is_full(self) {
            self.flow(store)?;
        }
        let full = is_full(self);
        self.refusing = full && self.is_quorum();
        Ok(!full)
    }

    pub(super) fn drops_head(&self) -> bool {
        match self.settings.overflow {
            Overflow::DropHead => true,
            Overflow::RejectPublish => false,
            Overflow::RejectPublishDlx => self.is_quorum(),
        }
    }

    /// What counts toward the length limits.
    pub(super) fn load(&self) -> Tally {
        let mut load = self.backlog.tally;
        load.count += self.delayed_tally.count;
        if self.holds_until_confirmed() {
            load.count += self.held_tally.count;
            load.bytes += self.held_tally.bytes;
        }
        load
    }

    pub(super) fn exceeds(&self, load: Tally, percent: u64) -> bool {
        let over = |amount: u64, limit: Option<u64>| {
            limit.is_some_and(|limit| u128::from(amount) * 100 > u128::from(limit) * u128::from(percent))
        };
        over(load.count, self.settings.max_length) || over(load.bytes, self.settings.max_bytes)
    }

    pub(super) fn holds_until_confirmed(&self) -> bool {
        self.settings.dead_letter.as_ref().is_some_and(|target| target.at_least_once)
    }

    /// Decides the fate of messages that a consumer has settled or lost.
    pub(super) fn take_back(&mut self, items: Vec<Item>, outcome: Outcome, store: &mut impl MessageStore) {
        match outcome {
            Outcome::Ack => {
                self.traffic.acked += items.len() as u64;
                for run in items.chunk_by(|item, next| item.ids().end == next.id) {
                    self.release(run[0].id..run[0].id + run.len() as u64, store);
                }
            }
            Outcome::Reject => {
                items.into_iter().for_each(|it| self.dead_letter(it, DeathReason::Rejected, store))
            }
            Outcome::Return | Outcome::Fail => {
                items.into_iter().for_each(|item| self.requeue(item, outcome == Outcome::Fail, store));
            }
        }
    }

    fn requeue(&mut self, mut item: Item, failed: bool, store: &mut impl MessageStore) {
        let history = &mut item.history;
        history.redelivered = true;
        if self.is_quorum() {
            history.returns = history.returns.saturating_add(1);
            history.failures = history.failures.saturating_add(u32::from(failed));
        }
        let failures = history.failures;
        if failed && self.settings.delivery_limit.is_some_and(|limit| failures > limit) {
            return self.dead_letter(item, DeathReason::DeliveryLimit, store);
        }
        match self.settings.retry.filter(|retry| if failed { retry.when_failed } else { retry.when_returned })
        {
            Some(retry) => {
                let wait = retry.min.saturating_mul(u64::from(failures.max(1))).min(retry.max);
                self.delayed_tally.add(&item.facts);
                self.delayed.insert((self.now.saturating_add(wait), item.id), item);
                self.delayed.pack();
            }
            None => self.backlog.put_back(item, self.settings.kind),
        }
    }

    /// Holds a message for the leader to forward, or drops it if the queue has nowhere to send it.
    pub(super) fn dead_letter(&mut self, item: Item, reason: DeathReason, store: &mut impl MessageStore) {
        if self.settings.dead_letter.is_none() {
            return self.release(item.ids(), store);
        }
        self.held_tally.add(&item.facts);
        self.held.insert(self.deaths, Held { item, reason });
        self.deaths += 1;
    }

    pub(super) fn unhold(&mut self, number: u64, store: &mut impl MessageStore) {
        if let Some(Held { item, .. }) = self.held.remove(&number) {
            self.held_tally.remove(&item.facts);
            self.release(item.ids(), store);
        }
    }

    pub(super) fn discard_held(&mut self, store: &mut impl MessageStore) {
        while let Some((&number, _)) = self.held.first_key_value() {
            self.unhold(number, store);
        }
    }
}
