//! A large log: the memory that writing and replaying it takes, and the cost of seeking in it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use warren_protocol::stream::ChunkHeader;

use super::connection::{Connection, Start};
use super::{BODY_BYTES, load, with_stream};
use crate::bench::{Bench, MIB, Round};
use crate::figure::{Figure, Figures};
use crate::process;

const SEEKS: u64 = 50;
const SAMPLE_EVERY: Duration = Duration::from_millis(20);

pub fn run(bench: &mut Bench<'_>) -> Result<()> {
    let Bench { cluster, sizes, figures, .. } = bench;
    let pids = cluster.required_pids()?;
    let messages = sizes.scaled(sizes.megabytes * 1_000_000 / BODY_BYTES as u64);
    with_stream(cluster, sizes.client_node, |stream, writer, reader| {
        let mut targets = Vec::new();
        let note_target = |chunk: &ChunkHeader| {
            if chunk.first_offset >= targets.len() as u64 * messages / SEEKS {
                targets.push(*chunk);
            }
        };
        let ((write, replay), peak_bytes) = with_peak_memory(&pids, || {
            let write = Round::measure(cluster, || load::write(writer, stream, |sent| sent >= messages))?;
            let count = write.messages;
            let replay = || load::replay(reader, stream, count, note_target).map(|()| count);
            Ok((write, Round::measure(cluster, replay)?))
        })?;
        write.record(figures);
        figures.add(Figure::DrainRate, replay.rate());
        figures.add(Figure::Memory, peak_bytes as f64 / MIB);

        fastrand::Rng::with_seed(0).shuffle(&mut targets);
        for target in targets {
            let offset = target.first_offset + u64::from(target.records / 2);
            let found = seek(reader, &pids, stream, Start::Offset(offset), figures)?;
            ensure!(found == target, "a seek to offset {offset} found {found:?}");

            let found = seek(reader, &pids, stream, Start::Time(target.timestamp), figures)?;
            ensure!(found.timestamp == target.timestamp, "a seek to the time of {target:?} found {found:?}");
        }
        Ok(())
    })
}

/// Records the cost from a subscription to its first chunk, that chunk included.
fn seek(
    reader: &mut Connection,
    pids: &[u32],
    stream: &str,
    start: Start,
    figures: &mut Figures,
) -> Result<ChunkHeader> {
    let bytes_read = || pids.iter().map(|pid| process::bytes_read(*pid)).sum::<Result<u64>>();
    let (before, began) = (bytes_read()?, Instant::now());
    reader.subscribe(stream, start, 1)?;
    let (found, _) = load::next_chunk(reader).context("while seeking")?;
    figures.keep_highest(Figure::SeekTime, began.elapsed().as_secs_f64() * 1e3);
    reader.unsubscribe()?;
    figures.keep_highest(Figure::SeekRead, (bytes_read()? - before) as f64 / MIB);
    Ok(found)
}

fn with_peak_memory<T>(pids: &[u32], work: impl FnOnce() -> Result<T>) -> Result<(T, u64)> {
    thread::scope(|scope| {
        let (working, ended) = mpsc::channel::<()>();
        let sampler = scope.spawn(move || -> Result<u64> {
            let mut peak = 0;
            loop {
                for pid in pids {
                    peak = peak.max(process::anonymous_bytes(*pid)?);
                }
                if ended.recv_timeout(SAMPLE_EVERY) != Err(RecvTimeoutError::Timeout) {
                    return Ok(peak);
                }
            }
        });
        let outcome = work();
        drop(working);
        Ok((outcome?, sampler.join().expect("the sampler does not panic")?))
    })
}
