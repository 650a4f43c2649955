//! Seeded mutations, for tests. They find less than libFuzzer does, and the same on every run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const EDGES: [u8; 6] = [0, 1, 0x7f, 0x80, 0xfe, 0xff];
const LONGEST_RUN: usize = 16;

/// Checks each seed as it is, and then `count` mutations. A failure shows its input.
pub fn try_mutations(seeds: &[Vec<u8>], count: u64, check: impl Fn(&[u8])) {
    let mutations = (0..count).map(|number| mutate(seeds, &mut Rng::with_seed(number)));
    for input in seeds.iter().cloned().chain(mutations) {
        let passes = catch_unwind(AssertUnwindSafe(|| check(&input))).is_ok();
        assert!(passes, "the input was b\"{}\"", input.escape_ascii());
    }
}

fn mutate(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = seeds[random.usize(..seeds.len())].clone();
    for _ in 0..random.usize(1..=3) {
        let start = random.usize(..=input.len());
        let run = start..input.len().min(start + random.usize(1..=LONGEST_RUN));
        let donor = &seeds[random.usize(..seeds.len())];
        let piece = donor[random.usize(..=donor.len())..].iter().copied().take(run.len().max(1));
        // Most keep the size, as most formats state the sizes of their parts.
        match (random.u8(..12), input.get_mut(start)) {
            (0..3, Some(byte)) => *byte ^= 1 << random.u8(..8),
            (3..5, Some(byte)) => *byte = random.u8(..),
            (5, Some(byte)) => *byte = byte.wrapping_add_signed(random.i8(-2..=2)),
            (6, Some(byte)) => *byte = EDGES[random.usize(..EDGES.len())],
            (7, _) => input[run].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            (8, _) => _ = input.splice(run, piece),
            (9, _) => _ = input.drain(run),
            (10, _) => input.truncate(start),
            _ => _ = input.splice(start..start, piece),
        }
    }
    input
}
