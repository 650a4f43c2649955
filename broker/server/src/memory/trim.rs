//! Gives memory back after a burst. glibc would keep it for ever, which from outside looks like a leak.

use std::time::{Duration, Instant};

use crate::system;

const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(10);
/// Between those, the rest is this many times as long as the last trim took.
const REST_FACTOR: u32 = 1000;

/// `activity` stands still while no message moves. This has a thread of its own, as a large heap takes a while.
pub fn trim_when_quiet(activity: impl Fn() -> u64 + Send + 'static) -> std::io::Result<()> {
    let watch = move || {
        let mut rest = SHORTEST_REST;
        loop {
            let before = activity();
            std::thread::sleep(rest);
            let start = Instant::now();
            if activity() == before {
                system::return_free_memory();
            }
            rest = (start.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST);
        }
    };
    std::thread::Builder::new().name("trim".into()).spawn(watch).map(drop)
}
