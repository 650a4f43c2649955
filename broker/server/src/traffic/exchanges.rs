//! How many messages this node's clients have published to each exchange, and how many copies were routed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use warren_core::metadata::{Metadata, Name};
use warren_core::trend::Measured;

use super::Tally;
use crate::system;

type Shared = Arc<Mutex<Tally<2>>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// By vhost and name.
#[derive(Clone, Default)]
pub struct ExchangeTraffic(Arc<Mutex<BTreeMap<(Name, Name), Shared>>>);

impl ExchangeTraffic {
    pub const IN: usize = 0;
    pub const OUT: usize = 1;

    pub fn counter(&self, vhost: &Name, exchange: &Name) -> ExchangeCounter {
        let shared = lock(&self.0).entry((vhost.clone(), exchange.clone())).or_default().clone();
        ExchangeCounter { shared, pending: [0; 2] }
    }

    pub fn measured(&self, vhost: Option<&str>, name: Option<&str>) -> Vec<((Name, Name), Measured)> {
        let is_wanted =
            |key: &(Name, Name)| vhost.is_none_or(|it| *it == *key.0) && name.is_none_or(|it| *it == *key.1);
        let (all, now) = (lock(&self.0), system::now());
        all.iter()
            .filter(|(key, _)| is_wanted(key))
            .map(|(key, tally)| (key.clone(), lock(tally).measured(now)))
            .collect()
    }

    pub fn forget_deleted(&self, metadata: &Metadata) {
        lock(&self.0).retain(|(vhost, name), _| metadata.exchange(vhost, name).is_some());
    }
}

/// One publisher's counts, which reach the shared ones once for each batch.
pub struct ExchangeCounter {
    shared: Shared,
    pending: [u64; 2],
}

impl ExchangeCounter {
    pub fn add(&mut self, queues: usize) {
        self.pending[ExchangeTraffic::IN] += 1;
        self.pending[ExchangeTraffic::OUT] += queues as u64;
    }

    pub fn flush(&mut self) {
        if self.pending != [0; 2] {
            let (mut tally, now) = (lock(&self.shared), system::now());
            for (position, count) in std::mem::take(&mut self.pending).into_iter().enumerate() {
                tally.add(position, count, now);
            }
        }
    }
}

impl Drop for ExchangeCounter {
    fn drop(&mut self) {
        self.flush();
    }
}
