//! What a scenario is given, and how it times its rounds.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::cluster::Cluster;
use crate::figure::{Figure, Figures, quantile};
use crate::process;

pub const KIB: f64 = 1024.0;
pub const MIB: f64 = KIB * KIB;
pub const FULL_STREAM_MEGABYTES: u64 = 10_000;
/// Lets caches, allocators and files settle.
const WARM_UP: Duration = Duration::from_secs(1);
const MEMORY_SAMPLES: u32 = 20;

#[derive(clap::Args)]
pub struct Sizes {
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// How long each round publishes
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    pub round_time: Duration,
    /// Multiplies the numbers of queued messages, queues, bindings and connections
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    pub scale: f64,
    /// Which of the nodes the publisher and consumer use, from 0. In the stream protocol, only the consumer
    #[arg(long, default_value_t = 0)]
    pub client_node: usize,
    /// How much stream-10GB writes
    #[arg(long, default_value_t = FULL_STREAM_MEGABYTES, value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    pub megabytes: u64,
}

impl Sizes {
    pub fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.scale).ceil() as u64
    }
}

fn positive(text: &str) -> Result<f64> {
    let number = text.parse()?;
    ensure!(number > 0.0 && number <= 3600.0, "it must be above 0, and at most 3600");
    Ok(number)
}

fn seconds(text: &str) -> Result<Duration> {
    positive(text).map(Duration::from_secs_f64)
}

pub struct Bench<'a> {
    pub cluster: &'a mut Cluster,
    pub sizes: &'a Sizes,
    pub figures: Figures,
    /// For a scenario that compares a broker with itself: its figures in the easy case.
    pub baseline: Figures,
}

impl Bench<'_> {
    /// Runs `round` once to warm up, and then for the record.
    pub fn rounds(&mut self, round: impl Fn(&Cluster, Duration, &mut Figures) -> Result<()>) -> Result<()> {
        round(self.cluster, self.warm_up_time(), &mut Figures::default()).context("while warming up")?;
        (0..self.sizes.rounds).try_for_each(|_| round(self.cluster, self.sizes.round_time, &mut self.figures))
    }

    /// The same, taking turns with the baseline so that both meet the same noise.
    pub fn rounds_against(
        &mut self,
        baseline: impl Fn(&Cluster, Duration, &mut Figures) -> Result<()>,
        round: impl Fn(&Cluster, Duration, &mut Figures) -> Result<()>,
    ) -> Result<()> {
        round(self.cluster, self.warm_up_time(), &mut Figures::default()).context("while warming up")?;
        for _ in 0..self.sizes.rounds {
            baseline(self.cluster, self.sizes.round_time, &mut self.baseline)?;
            round(self.cluster, self.sizes.round_time, &mut self.figures)?;
        }
        Ok(())
    }

    /// The bytes that a node has resident, as the median over a round's time in which nothing is asked of it.
    pub fn resting_memory(&self) -> Result<f64> {
        let (pids, mut samples) = (self.cluster.required_pids()?, Vec::new());
        for _ in 0..MEMORY_SAMPLES {
            thread::sleep(self.sizes.round_time / MEMORY_SAMPLES);
            let total = pids.iter().map(|pid| process::resident_bytes(*pid)).sum::<Result<u64>>()?;
            samples.push(total as f64 / pids.len() as f64);
        }
        quantile(&mut samples, 0.5).context("no samples")
    }

    /// At least a page, so that a ratio exists.
    pub fn memory_growth(&self, before: f64) -> Result<f64> {
        Ok((self.resting_memory()? - before).max(4.0 * KIB))
    }

    fn warm_up_time(&self) -> Duration {
        WARM_UP.min(self.sizes.round_time)
    }
}

pub struct Round {
    pub messages: u64,
    pub seconds: f64,
    /// Unknown without the broker's process ids.
    pub broker_cpu_seconds: Option<f64>,
    generator_cpu_seconds: f64,
}

impl Round {
    /// `work` returns how many messages it moved.
    pub fn measure(cluster: &Cluster, work: impl FnOnce() -> Result<u64>) -> Result<Self> {
        let pids = cluster.pids();
        let broker_cpu = || pids.iter().map(process::cpu_seconds).sum::<Result<f64>>();
        let (broker_before, generator_before) = (broker_cpu()?, process::cpu_seconds("self")?);
        let start = Instant::now();
        Ok(Self {
            messages: work()?,
            seconds: start.elapsed().as_secs_f64(),
            broker_cpu_seconds: (!pids.is_empty()).then_some(broker_cpu()? - broker_before),
            generator_cpu_seconds: process::cpu_seconds("self")? - generator_before,
        })
    }

    pub fn rate(&self) -> f64 {
        self.messages as f64 / self.seconds
    }

    pub fn record(&self, figures: &mut Figures) {
        let micros_each = |seconds| seconds * 1e6 / self.messages as f64;
        figures.add(Figure::Rate, self.rate());
        figures.add(Figure::GeneratorCpu, micros_each(self.generator_cpu_seconds));
        if let Some(seconds) = self.broker_cpu_seconds {
            figures.add(Figure::BrokerCpu, micros_each(seconds));
        }
    }
}

/// Says that it is enough once `duration` has passed since it was first asked.
pub fn after(duration: Duration) -> impl FnMut() -> Result<bool> {
    let mut start = None;
    move || Ok(start.get_or_insert_with(Instant::now).elapsed() >= duration)
}

/// Repeats `attempt` until it succeeds. The pauses grow with the wait, so they add little to it and cost little CPU.
pub fn eventually<T>(patience: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < patience => {
                thread::sleep((start.elapsed() / 100).max(Duration::from_millis(1)))
            }
            outcome => return outcome.with_context(|| format!("after {} s", patience.as_secs())),
        }
    }
}
