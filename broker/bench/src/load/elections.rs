//! Whether leaders stay while their queues are loaded and other threads want all of the CPUs.
//!
//! The API shows no Raft terms. So this watches the leaders, and the log for the failure detector's verdicts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::traffic::QUORUM_1KIB;
use crate::bench::Bench;
use crate::cluster::Cluster;
use crate::figure::{Figure, Figures};

const QUEUES_PER_NODE: usize = 10;
const BURNERS_PER_CPU: usize = 4;
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub fn on_a_busy_machine(bench: &mut Bench<'_>) -> Result<()> {
    let Bench { cluster, sizes, figures, .. } = bench;
    let plan = QUORUM_1KIB.plan((QUEUES_PER_NODE * cluster.size()) as u64);
    // Spread evenly, the leaders have no reason to move.
    for (index, queue) in plan.queues.iter().enumerate() {
        let mut connection = cluster.connect(index % cluster.size())?;
        connection.declare_queue(queue, QUORUM_1KIB.queue_type)?;
        connection.close()?;
    }
    QUORUM_1KIB.timed(cluster, 0, &plan, sizes.round_time, &mut Figures::default())?;

    let lost_contacts = || cluster.nodes().map(|nodes| nodes.log().matches("lost contact").count());
    let (lost_before, first_leaders) = (lost_contacts()?, leaders(cluster)?);
    let (over, burners) = (AtomicBool::new(false), BURNERS_PER_CPU * thread::available_parallelism()?.get());
    let changes = thread::scope(|scope| {
        for _ in 0..burners {
            scope.spawn(|| {
                while !over.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let watcher = scope.spawn(|| count_changes(cluster, first_leaders, &over));
        let load = QUORUM_1KIB.timed(cluster, 0, &plan, 3 * sizes.round_time * sizes.rounds.into(), figures);
        over.store(true, Ordering::Relaxed);
        load.and(watcher.join().expect("the watcher does not panic"))
    })?;
    figures.add(Figure::LeaderChanges, changes as f64);
    figures.add(Figure::LostContacts, (lost_contacts()? - lost_before) as f64);
    Ok(())
}

/// Looks often, as a queue returns to its preferred leader after an election.
fn count_changes(cluster: &Cluster, mut known: Vec<Value>, over: &AtomicBool) -> Result<usize> {
    let mut changes = 0;
    while !over.load(Ordering::Relaxed) {
        thread::sleep(LOOK_EVERY);
        for (known, present) in known.iter_mut().zip(leaders(cluster)?) {
            // A node that answers late leaves a blank, which says nothing of who leads.
            if !present.is_null() && *known != present {
                *known = present;
                changes += 1;
            }
        }
    }
    Ok(changes)
}

/// Of the metadata, and of each queue in the order of their names.
fn leaders(cluster: &Cluster) -> Result<Vec<Value>> {
    let mut listed = cluster.get(0, "queues")?;
    let queues = listed.as_array_mut().context("the API lists no queues")?;
    queues.sort_by_key(|queue| queue["name"].to_string());
    let metadata = cluster.get(0, "warren/cluster")?["metadata_leader"].clone();
    Ok([metadata].into_iter().chain(queues.iter().map(|queue| queue["leader"].clone())).collect())
}
