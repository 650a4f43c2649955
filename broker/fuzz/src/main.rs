//! Under cargo-fuzz, runs the target that `WARREN_FUZZ_TARGET` names. One program serves all the targets,
//! because each would take as long to link as to fuzz. `broker/fuzz/run` drives it.

#![allow(unexpected_cfgs, reason = "cargo-fuzz sets `fuzzing`")]
#![cfg_attr(fuzzing, no_main)]

use std::path::PathBuf;
use std::sync::LazyLock;

use warren_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("WARREN_FUZZ_TARGET").unwrap_or_default();
    let Some(target) = TARGETS.iter().find(|target| target.name == name) else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(if name.is_empty() { 0 } else { 2 });
    };
    if let Some(directory) = std::env::var_os("WARREN_FUZZ_SEEDS").map(PathBuf::from) {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            std::fs::write(directory.join(format!("seed-{number}")), seed).expect("a writable corpus");
        }
    }
    target
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&TARGET); }, |input: &[u8]| TARGET.run(input));

/// Without libFuzzer, replays the files that it is given.
#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    let target = *TARGET;
    std::env::args_os().skip(1).try_for_each(|file| std::fs::read(file).map(|input| target.run(&input)))
}
