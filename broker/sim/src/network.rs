//! Which messages get through, and how late.

use std::collections::{BTreeMap, BTreeSet};

use warren_cluster::wire::Lane;
use warren_core::ids::Millis;

#[derive(Default)]
pub struct Network {
    /// The share of messages that are lost, and the share that are held up and so overtaken.
    pub unreliability: f64,
    /// From one host to another: a cut may be one-way.
    cuts: BTreeSet<(usize, usize)>,
    last_arrival: BTreeMap<(usize, usize, Lane), Millis>,
}

impl Network {
    pub fn cut(&mut self, from: usize, to: usize) {
        self.cuts.insert((from, to));
    }

    /// Cuts every way between those of `hosts` that are on one side and those that are not.
    pub fn split(&mut self, hosts: impl Iterator<Item = usize>, is_on_one_side: impl Fn(usize) -> bool) {
        let (near, far): (Vec<_>, Vec<_>) = hosts.partition(|&host| is_on_one_side(host));
        for one in near {
            self.cuts.extend(far.iter().flat_map(|&other| [(one, other), (other, one)]));
        }
    }

    pub fn heal(&mut self) {
        self.cuts.clear();
        self.unreliability = 0.0;
    }

    pub fn connects(&self, from: usize, to: usize) -> bool {
        !self.cuts.contains(&(from, to))
    }

    /// When a message sent now arrives, if it does.
    pub fn arrival(
        &mut self,
        from: usize,
        to: usize,
        lane: Lane,
        now: Millis,
        random: &mut fastrand::Rng,
    ) -> Option<Millis> {
        if !self.connects(from, to) || random.f64() < self.unreliability {
            return None;
        }
        if random.f64() < self.unreliability {
            return Some(now + random.u64(1..1_500));
        }
        let last = self.last_arrival.entry((from, to, lane)).or_default();
        *last = (*last).max(now + random.u64(1..4));
        Some(*last)
    }
}
