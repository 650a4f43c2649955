mod scripts;

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use crate::{Fault, Milestone, Summary, run};

/// So many seeds must between them meet every fault and reach every milestone.
const THOROUGH: usize = 300;

/// `WARREN_SIM_SEEDS` is `FIRST..END`, or one seed to replay. The default suits an unoptimised build.
fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("WARREN_SIM_SEEDS") else { return 0..4 };
    let number = |text: &str| text.parse::<u64>().expect("WARREN_SIM_SEEDS is FIRST..END, or one seed");
    match seeds.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&seeds)..number(&seeds) + 1,
    }
}

fn run_to_the_end(seed: u64) -> Result<Summary, String> {
    catch_unwind(|| run(seed)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(format!("panicked: {}", text.unwrap_or_default()))
    })
}

/// On every core. A failure is shown at once, past the test harness, as the rest may take long.
fn run_all(seeds: Range<u64>) -> BTreeMap<u64, Result<Summary, String>> {
    let (waiting, outcomes) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let next = || waiting.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let outcome = run_to_the_end(seed);
            if let Some(violation) = outcome.as_ref().err().and_then(|it| it.lines().next()) {
                writeln!(std::io::stderr(), "seed {seed}: {violation}").unwrap();
            }
            outcomes.lock().unwrap().insert(seed, outcome);
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
    outcomes.into_inner().unwrap()
}

#[test]
fn the_guarantees_hold_through_every_fault() {
    if seeds().count() == 1 {
        let story = tracing_subscriber::fmt().without_time().with_target(false).with_test_writer().finish();
        let outcome = tracing::subscriber::with_default(story, || run(seeds().start));
        outcome.unwrap_or_else(|violation| panic!("{violation}"));
        return;
    }
    let outcomes = run_all(seeds());
    let summaries: Vec<&Summary> = outcomes.values().flatten().collect();
    let confirmed: usize = summaries.iter().map(|it| it.confirmed).sum();
    let faults: usize = summaries.iter().map(|it| it.faults.len()).sum();
    println!("{} seeds passed, with {faults} faults and {confirmed} confirmed messages", summaries.len());
    let count = |has: &dyn Fn(&Summary) -> bool| summaries.iter().filter(|it| has(it)).count();
    let met = Fault::ALL.map(|fault| (format!("{fault:?}"), count(&|it| it.faults.contains(&fault))));
    let reached =
        Milestone::ALL.map(|goal| (format!("{goal:?}"), count(&|it| it.milestones.contains(&goal))));
    println!("seeds by fault: {met:?}\nseeds by milestone: {reached:?}");

    let failed: Vec<u64> = outcomes.iter().filter(|(_, it)| it.is_err()).map(|(&seed, _)| seed).collect();
    if let Some(first) = failed.first() {
        panic!("{} seeds failed: {failed:?}\nreplay one with: make sim-tests SEEDS={first}", failed.len());
    }
    assert!(confirmed > 100 * summaries.len(), "the runs confirmed only {confirmed} messages");
    let missed: Vec<_> = met.iter().chain(&reached).filter(|(_, seeds)| *seeds == 0).collect();
    assert!(missed.is_empty() || summaries.len() < THOROUGH, "no seed got to {missed:?}");
}

/// Any hidden clock, thread, file or random number in the state machines would make two runs differ.
#[test]
fn a_run_depends_on_its_seed_alone() {
    let first = run(1_000);
    assert_eq!(first, run(1_000));
    assert_ne!(first, run(1_001));
}
