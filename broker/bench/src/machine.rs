//! What this machine's network and disk can do with no broker in the way.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::bench::Sizes;
use crate::body::Bodies;
use crate::figure::{Figure, Figures, quantile};

const PAGE: usize = 4 << 10;
const TCP_WRITE: usize = 128 << 10;

/// Each figure, in words.
pub const LIMITS: &[(Figure, &str)] = &[
    (Figure::TcpThroughput, "loopback TCP"),
    (Figure::TcpRoundTrip, "its round trip"),
    (Figure::SyncAppending, "`fdatasync` of 4 KiB when appending"),
    (Figure::SyncOverwriting, "when overwriting"),
    (Figure::SyncedWritesSmall, "synced appends of 1 MiB"),
    (Figure::SyncedWritesLarge, "of 16 MiB"),
];

pub fn measure(directory: &Path, sizes: &Sizes) -> Result<Figures> {
    // The limits share a round's time.
    let (mut figures, time) = (Figures::default(), sizes.round_time / LIMITS.len() as u32);
    let path = directory.join("probe");
    let speed = |bytes: usize, micros: Vec<f64>| (bytes * micros.len()) as f64 / micros.iter().sum::<f64>();
    let median = |mut micros: Vec<f64>| quantile(&mut micros, 0.5).context("no samples");
    for _ in 0..sizes.rounds {
        figures.add(Figure::TcpThroughput, speed(TCP_WRITE, tcp(TCP_WRITE, false, time)?));
        figures.add(Figure::TcpRoundTrip, median(tcp(1, true, time)?)?);
        figures.add(Figure::SyncAppending, median(synced_writes(&path, PAGE, true, time)?)?);
        figures.add(Figure::SyncOverwriting, median(synced_writes(&path, PAGE, false, time)?)?);
        for (figure, bytes) in [(Figure::SyncedWritesSmall, 1 << 20), (Figure::SyncedWritesLarge, 16 << 20)] {
            figures.add(figure, speed(bytes, synced_writes(&path, bytes, true, time)?));
        }
    }
    Ok(figures)
}

fn tcp(bytes: usize, echoed: bool, time: Duration) -> Result<Vec<f64>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut near = TcpStream::connect(listener.local_addr()?)?;
    let (mut far, _) = listener.accept()?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    // It ends when `near` is dropped.
    thread::spawn(move || -> std::io::Result<()> {
        let mut buffer = vec![0; bytes];
        loop {
            far.read_exact(&mut buffer)?;
            if echoed {
                far.write_all(&buffer)?;
            }
        }
    });
    let mut buffer = vec![0; bytes];
    micros_of_each(time, || {
        near.write_all(&buffer)?;
        if echoed { near.read_exact(&mut buffer) } else { Ok(()) }
    })
}

fn synced_writes(path: &Path, bytes: usize, appending: bool, time: Duration) -> Result<Vec<f64>> {
    let (file, block, mut offset) = (File::create(path)?, Bodies::new(bytes).make(false).to_vec(), 0);
    let micros = micros_of_each(time, || {
        file.write_all_at(&block, offset)?;
        offset += if appending { bytes as u64 } else { 0 };
        file.sync_data()
    });
    fs::remove_file(path)?;
    micros
}

fn micros_of_each(time: Duration, mut step: impl FnMut() -> std::io::Result<()>) -> Result<Vec<f64>> {
    let (mut micros, end) = (Vec::new(), Instant::now() + time);
    while micros.is_empty() || Instant::now() < end {
        let start = Instant::now();
        step()?;
        micros.push(start.elapsed().as_secs_f64() * 1e6);
    }
    Ok(micros)
}
