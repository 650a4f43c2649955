//! Every check, on its seeds and on seeded mutations of them.

use std::thread;

use warren_fuzz::{TARGETS, try_mutations};

#[test]
fn every_parser_survives_its_mutations() {
    let start = |target: &'static warren_fuzz::Target| {
        let run = || try_mutations(&(target.seeds)(), target.mutations, |input| target.run(input));
        (target.name, thread::Builder::new().name(target.name.to_owned()).spawn(run).unwrap())
    };
    let runs: Vec<_> = TARGETS.iter().map(start).collect();
    let failed: Vec<_> = runs.into_iter().filter_map(|(name, run)| run.join().err().map(|_| name)).collect();
    assert_eq!(failed, [""; 0]);
}
