//! The state machine against a model that keeps every message in a plain list.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Letter {
    name: u32,
    priority: u8,
    size: u64,
    expires_at: Option<Millis>,
    history: History,
}

#[derive(Default)]
struct Taker {
    prefetch: usize,
    priority: i64,
    subscribed: bool,
    holds: BTreeMap<u64, Letter>,
}

impl Taker {
    fn room(&self) -> usize {
        if self.subscribed { self.prefetch - self.holds.len() } else { 0 }
    }
}

#[derive(Default)]
struct Model {
    settings: Settings,
    now: Millis,
    /// In the order of delivery.
    ready: Vec<Letter>,
    delayed: Vec<(Millis, Letter)>,
    takers: BTreeMap<u64, Taker>,
    dead: Vec<(u32, DeathReason)>,
    refusing: bool,
}

impl Model {
    fn is_quorum(&self) -> bool {
        self.settings.kind == QueueKind::Quorum
    }

    fn enqueue(&mut self, letter: Letter) {
        self.ready.push(letter);
        let is_quorum = self.is_quorum();
        // Stable, so that a quorum queue's returned messages stay in the order of their return.
        self.ready.sort_by_key(|it| {
            (!(is_quorum && it.history.redelivered)).then_some((u8::MAX - it.priority, it.name))
        });
    }

    fn is_over(&self, extra: Option<&Letter>, percent: u64) -> bool {
        let letters = || self.ready.iter().chain(extra);
        let (count, bytes) =
            ((letters().count() + self.delayed.len()) as u64, letters().map(|it| it.size).sum::<u64>());
        self.settings.max_length.is_some_and(|max| count * 100 > max * percent)
            || self.settings.max_bytes.is_some_and(|max| bytes * 100 > max * percent)
    }

    /// Returns whether the queue takes it.
    fn publish(&mut self, letter: Letter) -> bool {
        let is_refused = match self.settings.overflow {
            Overflow::DropHead => false,
            _ if self.is_quorum() => self.refusing || self.is_over(None, 100),
            _ => self.is_over(Some(&letter), 100),
        };
        self.refusing = is_refused && self.is_quorum();
        match (is_refused, self.settings.overflow) {
            (false, _) => self.enqueue(letter),
            (true, Overflow::RejectPublishDlx) => self.dead.push((letter.name, DeathReason::MaxLength)),
            (true, _) => {}
        }
        !is_refused
    }

    fn settle(&mut self, mut letter: Letter, outcome: Outcome) {
        let failed = outcome == Outcome::Fail;
        match outcome {
            Outcome::Ack => return,
            Outcome::Reject => return self.dead.push((letter.name, DeathReason::Rejected)),
            Outcome::Return | Outcome::Fail => letter.history.redelivered = true,
        }
        if self.is_quorum() {
            letter.history.returns += 1;
            letter.history.failures += u32::from(failed);
        }
        let failures = letter.history.failures;
        match self.settings.retry {
            _ if self.settings.delivery_limit.is_some_and(|limit| failures > limit) => {
                self.dead.push((letter.name, DeathReason::DeliveryLimit));
            }
            Some(retry) if (failed && retry.when_failed) || (!failed && retry.when_returned) => {
                self.delayed.push((self.now + retry.max.min(retry.min * u64::from(failures.max(1))), letter));
            }
            _ => self.enqueue(letter),
        }
    }

    /// The positions at which the queue looks for expired messages.
    fn heads(&self) -> Vec<usize> {
        let line = |it: &Letter| (self.is_quorum() && !it.history.redelivered).then_some(it.priority);
        (0..self.ready.len())
            .filter(|&at| at == 0 || line(&self.ready[at - 1]) != line(&self.ready[at]))
            .collect()
    }

    /// Returns what is delivered.
    fn flow(&mut self) -> Vec<Letter> {
        self.delayed.sort_by_key(|(due, it)| (*due, u8::MAX - it.priority, it.name));
        while self.delayed.first().is_some_and(|&(due, _)| due <= self.now) {
            let (_, letter) = self.delayed.remove(0);
            self.enqueue(letter);
        }
        let (mut delivered, room) = (Vec::new(), self.takers.values().map(Taker::room).sum());
        while let Some(head) = self.ready.first() {
            if head.expires_at.is_some_and(|at| at < self.now) {
                self.dead.push((self.ready.remove(0).name, DeathReason::Expired));
            } else if delivered.len() < room {
                delivered.push(self.ready.remove(0));
            } else {
                break;
            }
        }
        loop {
            let expired = self
                .heads()
                .into_iter()
                .find(|&at| self.ready[at].expires_at.is_some_and(|at| at <= self.now));
            let overflows = self.settings.overflow == Overflow::DropHead
                && !self.ready.is_empty()
                && self.is_over(None, 100);
            match expired {
                Some(at) => self.dead.push((self.ready.remove(at).name, DeathReason::Expired)),
                None if overflows => self.dead.push((self.ready.remove(0).name, DeathReason::MaxLength)),
                None => break,
            }
        }
        self.refusing &= self.is_over(None, 80);
        delivered
    }
}

fn random_settings(random: &mut fastrand::Rng) -> Settings {
    let is_quorum = random.bool();
    let overflows = [Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx];
    Settings {
        kind: if is_quorum { QueueKind::Quorum } else { QueueKind::Classic },
        max_priority: random.u8(0..4),
        max_length: random.bool().then(|| random.u64(0..12)),
        max_bytes: random.bool().then(|| random.u64(0..200)),
        overflow: overflows[random.usize(..if is_quorum { 2 } else { 3 })],
        message_ttl: (random.u8(..4) == 0).then(|| random.u64(0..80)),
        dead_letter: Some(DeadLetterTarget {
            exchange: "dead".to_owned(),
            routing_key: None,
            at_least_once: false,
        }),
        delivery_limit: (is_quorum && random.bool()).then(|| random.u32(0..3)),
        retry: (is_quorum && random.bool()).then(|| Retry {
            when_failed: random.bool(),
            when_returned: random.bool(),
            min: 10,
            max: 25,
        }),
        ..Settings::default()
    }
}

/// Takes one random step in both, up to the model's flow. Returns the queue's outputs.
fn step(rig: &mut Rig, model: &mut Model, name: u32, random: &mut fastrand::Rng) -> Vec<Output> {
    let someone = random.choice(model.takers.keys().copied().collect::<Vec<_>>());
    match (random.u8(..20), someone) {
        (0..=7, _) => {
            let (priority, ttl) =
                (random.bool().then(|| random.u8(0..40)), (random.u8(..3) == 0).then(|| random.u64(0..60)));
            let body = vec![0; random.usize(..40)];
            let letter = Letter {
                name,
                priority: if model.is_quorum() {
                    priority.unwrap_or(4).min(31)
                } else {
                    priority.unwrap_or(0).min(model.settings.max_priority)
                },
                size: body.len() as u64,
                expires_at: ttl
                    .into_iter()
                    .chain(model.settings.message_ttl)
                    .min()
                    .map(|ttl| model.now + ttl),
                history: History::default(),
            };
            let outputs = rig.send(publish(name, Parts { priority, ttl, body: &body, ..Parts::default() }));
            let is_refused =
                outputs.iter().any(|it| matches!(it, Output::Reply { reply: Reply::Rejected(_), .. }));
            assert_eq!(!is_refused, model.publish(letter));
            outputs
        }
        (8, _) => {
            let options = ConsumeOptions {
                prefetch: random.u32(1..4),
                priority: random.i64(0..2),
                ..ConsumeOptions::default()
            };
            let taker = Taker {
                prefetch: options.prefetch as usize,
                priority: options.priority,
                subscribed: true,
                ..Taker::default()
            };
            model.takers.insert(name.into(), taker);
            rig.send(Op::Consume { consumer: consumer(name.into()), options })
        }
        (9, Some(serial)) => {
            model.takers.entry(serial).and_modify(|taker| taker.subscribed = false);
            rig.send(Op::Cancel { consumer: consumer(serial) })
        }
        (10, Some(serial)) => {
            let taker = model.takers.remove(&serial).unwrap();
            taker.holds.into_values().for_each(|letter| model.settle(letter, Outcome::Fail));
            rig.send(Op::Close { consumer: consumer(serial) })
        }
        (11..=15, Some(serial)) => {
            let holds = &mut model.takers.get_mut(&serial).unwrap().holds;
            let first = holds.keys().next().map_or(0, |first| first + random.u64(0..2));
            let last = first + random.u64(0..3);
            let settled: Vec<_> = holds.extract_if(first..=last, |_, _| true).collect();
            let outcome =
                random.choice([Outcome::Ack, Outcome::Return, Outcome::Fail, Outcome::Reject]).unwrap();
            settled.into_iter().for_each(|(_, letter)| model.settle(letter, outcome));
            rig.send(Op::Settle { consumer: consumer(serial), first, last, outcome })
        }
        (17, _) => {
            let live = rig.queue.browse(0..MessageId::MAX, usize::MAX);
            let ids: std::collections::BTreeSet<_> =
                live.into_keys().filter(|_| random.u8(..3) == 0).collect();
            let names: Vec<_> = ids.iter().map(|&id| rig.name_of_id(id)).collect();
            let mut picked: Vec<_> = model.ready.extract_if(.., |it| names.contains(&it.name)).collect();
            picked.sort_by_key(|it| names.iter().position(|&name| name == it.name));
            let taker = consumer(name.into());
            let mut outputs = rig.send(Op::Pick { consumer: taker, ids });
            outputs.retain(|it| !matches!(*it, Output::Deliver { consumer, .. } if consumer == taker));
            let held = rig.queue.unsettled(rig.origin.node, taker, 0..u64::MAX);
            let held: Vec<_> = held.map(|it| (rig.name_of(&it.item), it.item.history)).collect();
            assert_eq!(held, picked.iter().map(|it| (it.name, it.history)).collect::<Vec<_>>());
            model
                .takers
                .insert(name.into(), Taker { holds: (0..).zip(picked).collect(), ..Taker::default() });
            outputs
        }
        (16, _) if random.u8(..4) == 0 => {
            (model.ready, model.delayed) = Default::default();
            rig.send(Op::Purge)
        }
        _ => {
            rig.now += random.u64(0..20);
            model.now = rig.now;
            rig.apply(Command::Tick)
        }
    }
}

/// The model says which messages go out. The queue chooses the consumers, and the model checks that choice.
fn check_deliveries(rig: &Rig, model: &mut Model, outputs: Vec<Output>) {
    let mut expected = model.flow();
    let mut lowest_served = i64::MAX;
    for output in outputs {
        let Output::Deliver { consumer, first, end } = output else { continue };
        let taker = model.takers.get_mut(&consumer.serial).unwrap();
        let mut position = 0;
        for unsettled in rig.queue.unsettled(rig.origin.node, consumer, first..end) {
            let name = rig.name_of(&unsettled.item);
            position += expected[position..]
                .iter()
                .position(|it| it.name == name)
                .expect("unexpected or out of order");
            let letter = expected.remove(position);
            assert_eq!(unsettled.item.history, letter.history);
            assert!(taker.room() > 0);
            taker.holds.insert(unsettled.number, letter);
        }
        lowest_served = lowest_served.min(taker.priority);
    }
    assert_eq!(expected, []);
    assert!(model.takers.values().all(|taker| taker.priority <= lowest_served || taker.room() == 0));
}

#[test]
fn the_queue_does_what_the_model_does_across_snapshots() {
    for seed in 0..300 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = random_settings(&mut random);
        let mut rig = Rig::new(settings.clone());
        let mut model = Model { settings, now: rig.now, ..Model::default() };
        for name in 0..200 {
            let outputs = step(&mut rig, &mut model, name, &mut random);
            check_deliveries(&rig, &mut model, outputs);

            let stats = rig.queue.stats();
            let unsettled = model.takers.values().map(|taker| taker.holds.len() as u64).sum();
            assert_eq!(
                (stats.ready, stats.delayed, stats.unsettled),
                (model.ready.len() as u64, model.delayed.len() as u64, unsettled)
            );
            assert_eq!(stats.ready_bytes, model.ready.iter().map(|letter| letter.size).sum::<u64>());
            assert!(rig.queue.next_deadline().is_none_or(|deadline| deadline > rig.now));

            let (numbers, mut dead): (Vec<_>, Vec<_>) = rig
                .queue
                .held(0)
                .map(|(number, held)| (number, (rig.name_of(&held.item), held.reason)))
                .unzip();
            dead.sort_by_key(|&(name, _)| name);
            model.dead.sort_by_key(|&(name, _)| name);
            assert_eq!(dead, std::mem::take(&mut model.dead));
            assert_eq!(rig.apply(Command::Forwarded(numbers)), []);
            if random.u8(..10) == 0 {
                rig.restore_from_snapshot();
            }
        }
    }
}

#[test]
fn picking_stops_at_the_limit_on_gaps_unless_it_opens_none() {
    let mut rig = Rig::new(Settings::default());
    let (mut pack, count) = (PackBuilder::default(), 2 * MAX_GAPS as u64 + 4);
    (0..count).for_each(|_| pack.push(&Parts::default()));
    rig.send(Op::Publish(pack.finish()));
    let first = rig.queue.mark().spans[0].start;
    let mut pick = |serial, places: &mut dyn Iterator<Item = u64>| {
        let ids = places.map(|place| first + place).collect();
        let outputs = rig.send(Op::Pick { consumer: consumer(serial), ids });
        outputs
            .into_iter()
            .find_map(|it| if let Output::Reply { reply, .. } = it { Some(reply) } else { None })
    };
    let left = |ready| Some(Reply::Counts { ready, consumers: 0 });
    assert_eq!(pick(1, &mut (1..count - 4).step_by(2)), left(count / 2 + 2));
    assert_eq!(pick(2, &mut [count - 1].into_iter()), Some(Reply::Refused(Refusal::TooMany)));
    assert_eq!(pick(3, &mut [0, count - 4].into_iter()), left(count / 2));
    assert_eq!(pick(4, &mut [count - 1].into_iter()), left(count / 2 - 1));
}
