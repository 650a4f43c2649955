//! The loop of each thread: take all that is waiting, handle it as one batch, perform the effects.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use warren_cluster::contacts::Vitals;
use warren_cluster::{Control, ControlInput, Effect, LogWriter, ShardInput, TICK};
use warren_storage::job::Written;
use warren_storage::{Disk, Result};

use super::inbox::Inbox;
use super::shard_host::LIGHT_BYTES;
use super::{ControlWork, LogWork, Runtime, ShardWork};
use crate::alarms::Monitor;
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

    pub fn watch<T>(&self, thread: usize, work: impl FnOnce() -> T) -> T {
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
pub(super) struct Ticker(Instant);

impl Ticker {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn remaining(&self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.0;
        if is_due {
            self.0 = now + Duration::from_millis(TICK);
        }
        is_due
    }
}

pub(super) fn batch<T>(inbox: &Inbox<T>, patience: Duration) -> Vec<T> {
    let mut places = 0..BATCH_INPUTS;
    inbox.take(patience, |_| places.next().is_some())
}

pub(super) fn run_control(runtime: &Arc<Runtime>, mut control: Control, mut monitor: Monitor) -> Result<()> {
    let mut ticker = Ticker::new();
    let (mut callers, mut last_ticket) = (HashMap::new(), 0);
    loop {
        for work in batch(&runtime.control, ticker.remaining()) {
            match work {
                ControlWork::Input(input) => control.handle(input, now())?,
                ControlWork::Change(command, caller) => {
                    last_ticket += 1;
                    callers.insert(last_ticket, caller);
                    control.handle(ControlInput::Change { command, ticket: Some(last_ticket) }, now())?;
                }
                ControlWork::Inspect(look) => look(&control),
                ControlWork::CheckAlarms => {
                    control.handle(ControlInput::Alarms(monitor.check(runtime.shortage.is_on())), now())?;
                }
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

/// Whatever arrives during one sync shares the next: group commit needs no timer.
pub(super) fn run_log(runtime: &Arc<Runtime>, mut writer: LogWriter) -> Result<()> {
    let mut restocking = Ticker::new();
    loop {
        let (mut appends, mut size, mut resting) = (Vec::new(), 0, Vec::new());
        let fits = |work: &LogWork| {
            let more = if let LogWork::Append(append) = work { append.size() } else { 0 };
            size += more;
            size - more < COMMIT_SIZE
        };
        for work in runtime.log.take(LOG_REST, fits) {
            match work {
                LogWork::Append(append) => appends.push(append),
                LogWork::Rest(caller) => resting.push(caller),
            }
        }
        runtime.watchdog.watch(Watchdog::LOG, || {
            let (is_idle, is_light) = (appends.is_empty(), size <= LIGHT_BYTES);
            let started = Instant::now();
            let effects = writer.write(appends)?;
            let took = started.elapsed();
            for effect in effects {
                match effect {
                    Effect::Shard(shard, input) if is_light && !runtime.log.is_urgent() => {
                        runtime.run_on_shard(shard, ShardWork::Input(input));
                    }
                    effect => runtime.perform(effect),
                }
            }
            if size > 0 {
                runtime.sync_seconds.observe(took.as_secs_f64());
            }
            writer.tidy()?.into_iter().for_each(|effect| runtime.perform(effect));
            if restocking.is_due() {
                writer.restock()?;
            }
            runtime.note_log(&writer);
            if is_idle || !resting.is_empty() { writer.rest() } else { Ok(()) }
        })?;
        resting.into_iter().for_each(|caller| _ = caller.send(()));
    }
}

pub(super) fn run_segments(runtime: &Arc<Runtime>, disk: &dyn Disk) -> Result<()> {
    for (shard, job) in std::iter::repeat_with(|| batch(&runtime.segments, Duration::MAX)).flatten() {
        if let Some(written) = job.run(disk)? {
            if let Written::NoRoom(_) = written {
                runtime.note_refusal();
            }
            runtime.perform(Effect::Shard(shard, ShardInput::Spilled(written)));
        }
    }
    Ok(())
}
