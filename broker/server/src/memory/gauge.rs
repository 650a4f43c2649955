//! A count of bytes against a budget. Whoever finds any room may take all that it needs.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

pub struct Gauge {
    used: AtomicUsize,
    budget: usize,
    relieved: Notify,
}

impl Gauge {
    pub fn new(budget: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), budget, relieved: Notify::new() })
    }

    pub fn has_room(&self) -> bool {
        self.used.load(SeqCst) < self.budget
    }

    /// From here on, those who hold memory should give back what they can.
    pub fn is_tight(&self) -> bool {
        self.used.load(SeqCst) >= self.budget / 2
    }

    /// Counts bytes that are in memory already, whether or not there is room.
    pub fn count(self: &Arc<Self>, bytes: usize) -> Share {
        let mut share = Share { gauge: self.clone(), bytes: 0 };
        share.set(bytes);
        share
    }

    pub fn try_take(self: &Arc<Self>, bytes: usize) -> Option<Share> {
        self.used.fetch_update(SeqCst, SeqCst, |used| (used < self.budget).then(|| used + bytes)).ok()?;
        Some(Share { gauge: self.clone(), bytes })
    }

    pub async fn take(self: &Arc<Self>, bytes: usize) -> Share {
        loop {
            match self.try_take(bytes) {
                Some(share) => return share,
                None => self.room().await,
            }
        }
    }

    pub async fn room(&self) {
        while !self.has_room() {
            let mut relieved = pin!(self.relieved.notified());
            relieved.as_mut().enable();
            if !self.has_room() {
                relieved.await;
            }
        }
    }
}

/// Counts until it is dropped.
pub struct Share {
    gauge: Arc<Gauge>,
    bytes: usize,
}

impl Share {
    pub fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        let Gauge { used, budget, relieved } = &*self.gauge;
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            used.fetch_add(bytes - before, SeqCst);
        } else if bytes < before && used.fetch_sub(before - bytes, SeqCst) >= *budget {
            relieved.notify_waiters();
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn any_room_admits_one_more_and_the_next_waits_for_relief() {
        let gauge = Gauge::new(10);
        let (small, mut large) = (gauge.count(9), gauge.take(100).now_or_never().unwrap());
        let mut next = pin!(gauge.take(1));
        assert!(next.as_mut().now_or_never().is_none());
        large.set(1);
        assert!(next.as_mut().now_or_never().is_none());
        drop(small);
        assert!(next.now_or_never().is_some());
        drop(large);
        assert_eq!(gauge.used.load(SeqCst), 0);
    }
}
