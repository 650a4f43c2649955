//! The node's figures over the last day, for charts and for the time until its disk alarm.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use warren_core::ids::Millis;
use warren_core::trend::{Measured, STEP, Trend};

use super::Figure;
use crate::broker::Broker;
use crate::system;

pub const LONGEST_HISTORY: Millis = 24 * 3_600_000;
const FINE_HISTORY: Millis = 600_000;
const COARSE_STEP: Millis = 60_000;
/// Files come in bursts, so a disk counts as filling for this long after it last lost room.
const FILLING_TIME: Millis = 60_000;

type Figures = [u64; Figure::ALL];

#[derive(Default)]
pub struct History(Mutex<Samples>);

#[derive(Default)]
struct Samples {
    fine: Trend<{ Figure::ALL }>,
    coarse: Trend<{ Figure::ALL }, COARSE_STEP>,
    /// As of the last step: these take a walk over every queue.
    lengths: [u64; 3],
}

impl History {
    fn lock(&self) -> MutexGuard<'_, Samples> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Broker {
    pub fn figures(&self, span: Millis) -> Measured {
        let (figures, now) = (self.present_figures(), system::now());
        match span {
            ..=FINE_HISTORY => self.history().lock().fine.measured(now, span, figures),
            _ => self.history().lock().coarse.measured(now, span.min(LONGEST_HISTORY), figures),
        }
    }

    /// At the pace of the last ten minutes at most. `None` unless the disk is filling.
    pub fn seconds_until_disk_alarm(&self) -> Option<u64> {
        let threshold = self.runtime().thresholds.disk_free;
        self.figures(FINE_HISTORY).seconds_until(Figure::DiskFree as usize, threshold, FILLING_TIME)
    }

    fn present_figures(&self) -> Figures {
        let counted = self.counters().0.iter().map(|counter| counter.load(super::Relaxed));
        let disk_free = system::disk(&self.config().data_dir).map_or(0, |disk| disk.free);
        let lengths = self.history().lock().lengths;
        let mut all = counted
            .chain(self.metadata().queue_turnover())
            .chain(lengths)
            .chain([disk_free, system::memory_used()]);
        std::array::from_fn(|_| all.next().unwrap_or(0))
    }
}

/// Takes a sample at the start of each step, for as long as the node runs.
pub async fn record(broker: Broker) {
    let sum = |a: [u64; 3], b: [u64; 3]| [a[0] + b[0], a[1] + b[1], a[2] + b[2]];
    loop {
        let (figures, now) = (broker.present_figures(), system::now());
        {
            let mut samples = broker.history().lock();
            samples.fine.roll(now, FINE_HISTORY, |_| figures);
            samples.coarse.roll(now, LONGEST_HISTORY, |_| figures);
        }
        if now % COARSE_STEP < STEP {
            broker.exchange_traffic().forget_deleted(&broker.metadata());
        }
        tokio::time::sleep(Duration::from_millis(STEP - now % STEP)).await;
        let lengths = broker.runtime().inspect_shards(move |shard| {
            shard.led_stats().map(|it| [it.messages(), it.ready, it.unsettled]).fold([0; 3], sum)
        });
        let lengths = lengths.await.into_iter().fold([0; 3], sum);
        broker.history().lock().lengths = lengths;
    }
}
