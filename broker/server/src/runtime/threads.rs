//! The loop of each thread: take all that is waiting, handle it as one batch, perform the effects.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use warren_cluster::contacts::Vitals;
use warren_cluster::{Control, ControlInput, Effect, LogWriter, Shard, ShardInput, TICK};
use warren_storage::segment::{Job, Written};
use warren_storage::{Disk, Result};

use super::{ControlWork, LogWork, Runtime, ShardWork};
use crate::alarms::Monitor;
use crate::memory::delivered_by_events;
use crate::system::now;

/// The most inputs between two flushes, which bounds how long the first one waits.
const BATCH_INPUTS: usize = 512;
/// A group commit ends with the append that takes it past this size.
const COMMIT_SIZE: usize = 8 << 20;
const LOG_REST: Duration = Duration::from_millis(200);
const STALL: Duration = Duration::from_millis(warren_cluster::contacts::STALL);

/// For the log's thread and each shard's, when its current batch began.
pub(super) struct Watchdog {
    started: Instant,
    /// Milliseconds since `started`, plus one; 0 while the thread waits.
    busy_since: Vec<AtomicU64>,
}

impl Watchdog {
    const LOG: usize = 0;

    pub fn new(shards: usize) -> Self {
        Self { started: Instant::now(), busy_since: (0..=shards).map(|_| AtomicU64::new(0)).collect() }
    }

    fn clock(&self) -> u64 {
        self.started.elapsed().as_millis() as u64 + 1
    }

    fn watch<T>(&self, thread: usize, work: impl FnOnce() -> T) -> T {
        self.busy_since[thread].store(self.clock(), Ordering::Relaxed);
        let result = work();
        self.busy_since[thread].store(0, Ordering::Relaxed);
        result
    }

    fn is_stalled(&self) -> bool {
        let limit = self.clock().saturating_sub(STALL.as_millis() as u64);
        self.busy_since.iter().any(|since| (1..limit).contains(&since.load(Ordering::Relaxed)))
    }
}

/// Ticks that were missed are skipped, so a thread that was held up does not time everything out at once.
struct Ticker(Instant);

impl Ticker {
    fn remaining(&self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.0;
        if is_due {
            self.0 = now + Duration::from_millis(TICK);
        }
        is_due
    }
}

fn batch<T>(inbox: &Receiver<T>, patience: Duration) -> impl Iterator<Item = T> {
    inbox.recv_timeout(patience).into_iter().chain(inbox.try_iter()).take(BATCH_INPUTS)
}

pub(super) fn run_control(
    runtime: &Arc<Runtime>,
    mut control: Control,
    mut monitor: Monitor,
    inbox: &Receiver<ControlWork>,
) -> Result<()> {
    let mut ticker = Ticker(Instant::now());
    let (mut callers, mut last_ticket) = (HashMap::new(), 0);
    loop {
        for work in batch(inbox, ticker.remaining()) {
            match work {
                ControlWork::Input(input) => control.handle(input, now())?,
                ControlWork::Change(command, caller) => {
                    last_ticket += 1;
                    callers.insert(last_ticket, caller);
                    control.handle(ControlInput::Change { command, ticket: Some(last_ticket) }, now())?;
                }
                ControlWork::Inspect(look) => look(&control),
            }
        }
        if ticker.is_due() {
            let stalled = runtime.watchdog.is_stalled() || runtime.shortage.has_held_up_log(STALL);
            let vitals = Vitals { stalled, alarms: monitor.check(runtime.shortage.is_on()) };
            control.handle(ControlInput::Tick(vitals), now())?;
        }
        for effect in control.flush()? {
            match effect {
                Effect::Answer { ticket, result } => {
                    _ = callers.remove(&ticket).map(|caller| caller.send(result))
                }
                effect => runtime.perform(effect),
            }
        }
    }
}

pub(super) fn run_shard(
    runtime: &Arc<Runtime>,
    index: usize,
    mut shard: Shard,
    inbox: &Receiver<ShardWork>,
) -> Result<()> {
    let mut ticker = Ticker(Instant::now());
    let mut clients = HashMap::new();
    let (outgoing, (carry, carried)) = (&runtime.memory.outgoing, std::sync::mpsc::channel());
    let memory = runtime.memory.clone();
    shard.pace_deliveries(Box::new(move |size| {
        memory.try_deliver(size).is_some_and(|it| carry.send(it).is_ok())
    }));
    loop {
        let timer =
            shard.next_timer().map_or(Duration::MAX, |at| Duration::from_millis(at.saturating_sub(now())));
        let works = batch(inbox, ticker.remaining().min(timer));
        runtime.watchdog.watch(index + 1, || {
            let (now, mut inspections, mut shares) = (now(), Vec::new(), Vec::new());
            for work in works {
                match work {
                    ShardWork::Input(input) => shard.handle(input, now)?,
                    ShardWork::Requests { client, events, requests } => {
                        clients.entry(client).or_insert(events);
                        shard.handle(ShardInput::Requests { client, requests }, now)?;
                    }
                    ShardWork::Forget(client) => _ = clients.remove(&client),
                    ShardWork::Peer(input, memory) => {
                        shares.push(memory);
                        shard.handle(input, now)?;
                    }
                    ShardWork::Inspect(look) => inspections.push(look),
                }
            }
            if ticker.is_due() {
                shard.handle(ShardInput::Tick, now)?;
            }
            for effect in shard.flush(now)? {
                match effect {
                    Effect::Events { client, events } => {
                        let share = outgoing.count(delivered_by_events(&events));
                        _ = clients.get(&client).map(|client| client.send((events, share)))
                    }
                    effect => runtime.perform(effect),
                }
            }
            // The deliveries count again where they have gone.
            drop(shares);
            carried.try_iter().for_each(drop);
            inspections.into_iter().for_each(|look| look(&shard));
            Ok(())
        })?;
    }
}

/// Whatever arrives during one sync shares the next: group commit needs no timer.
pub(super) fn run_log(
    runtime: &Arc<Runtime>,
    mut writer: LogWriter,
    inbox: &Receiver<LogWork>,
) -> Result<()> {
    let mut restocking = Ticker(Instant::now());
    loop {
        let (mut appends, mut size, mut resting) = (Vec::new(), 0, Vec::new());
        for work in batch(inbox, LOG_REST) {
            match work {
                LogWork::Append(append) => {
                    size += append.size();
                    appends.push(append);
                }
                LogWork::Rest(caller) => resting.push(caller),
            }
            if size >= COMMIT_SIZE {
                break;
            }
        }
        runtime.watchdog.watch(Watchdog::LOG, || {
            let is_idle = appends.is_empty();
            writer.write(appends)?.into_iter().for_each(|effect| runtime.perform(effect));
            writer.tidy()?.into_iter().for_each(|effect| runtime.perform(effect));
            if restocking.is_due() {
                writer.restock()?;
            }
            runtime.shortage.note_log(&writer);
            if is_idle || !resting.is_empty() { writer.rest() } else { Ok(()) }
        })?;
        resting.into_iter().for_each(|caller| _ = caller.send(()));
    }
}

pub(super) fn run_segments(
    runtime: &Arc<Runtime>,
    disk: &dyn Disk,
    inbox: &Receiver<(usize, Job)>,
) -> Result<()> {
    for (shard, job) in inbox {
        if let Some(written) = job.run(disk)? {
            if let Written::NoRoom(_) = written {
                runtime.shortage.note_refusal();
            }
            runtime.perform(Effect::Shard(shard, ShardInput::Spilled(written)));
        }
    }
    Ok(())
}
