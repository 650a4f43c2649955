//! An amount that all of a node's clients share.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

#[derive(Clone)]
pub struct Budget(Arc<Account>);

struct Account {
    limit: usize,
    used: AtomicUsize,
    relieved: Notify,
}

/// A part of a budget, which goes back when it is dropped.
pub struct Share {
    budget: Budget,
    amount: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account { limit, used: AtomicUsize::new(0), relieved: Notify::new() }))
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    pub fn used(&self) -> usize {
        self.0.used.load(SeqCst)
    }

    pub fn left(&self) -> usize {
        self.0.limit.saturating_sub(self.used())
    }

    pub fn has_room(&self) -> bool {
        self.left() > 0
    }

    /// From here on, those who hold some should give back what they can.
    pub fn is_tight(&self) -> bool {
        self.left() <= self.0.limit / 2
    }

    pub fn empty_share(&self) -> Share {
        Share { budget: self.clone(), amount: 0 }
    }

    pub fn take(&self, amount: usize) -> Option<Share> {
        let mut share = self.empty_share();
        share.grow(amount).then_some(share)
    }

    /// For what has already been let in: this may pass the limit.
    pub fn force(&self, amount: usize) -> Share {
        let mut share = self.empty_share();
        share.set(amount);
        share
    }

    /// Whoever finds any room may take all that it needs.
    pub fn try_overdraw(&self, amount: usize) -> Option<Share> {
        let Account { limit, used, .. } = &*self.0;
        used.fetch_update(SeqCst, SeqCst, |used| (used < *limit).then(|| used + amount)).ok()?;
        Some(Share { budget: self.clone(), amount })
    }

    pub async fn overdraw(&self, amount: usize) -> Share {
        loop {
            match self.try_overdraw(amount) {
                Some(share) => return share,
                None => self.room().await,
            }
        }
    }

    pub async fn room(&self) {
        while !self.has_room() {
            let mut relieved = pin!(self.0.relieved.notified());
            relieved.as_mut().enable();
            if !self.has_room() {
                relieved.await;
            }
        }
    }
}

impl Share {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    #[must_use]
    pub fn grow(&mut self, more: usize) -> bool {
        self.grow_leaving(more, 0)
    }

    /// Fails unless `reserve` would be left for others.
    #[must_use]
    pub fn grow_leaving(&mut self, more: usize, reserve: usize) -> bool {
        let ceiling = self.budget.limit().saturating_sub(reserve);
        let grown = |used: usize| used.checked_add(more).filter(|&sum| sum <= ceiling);
        let fits = self.budget.0.used.fetch_update(SeqCst, SeqCst, grown).is_ok();
        self.amount += if fits { more } else { 0 };
        fits
    }

    pub fn shrink(&mut self, less: usize) {
        self.set(self.amount.saturating_sub(less));
    }

    /// This may pass the limit.
    pub fn set(&mut self, amount: usize) {
        let Account { limit, used, relieved } = &*self.budget.0;
        let before = std::mem::replace(&mut self.amount, amount);
        if amount > before {
            used.fetch_add(amount - before, SeqCst);
        } else if amount < before && used.fetch_sub(before - amount, SeqCst) >= *limit {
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
    fn any_room_admits_one_overdraft_and_the_next_waits_for_relief() {
        let budget = Budget::new(10);
        let (small, mut large) = (budget.force(9), budget.overdraw(100).now_or_never().unwrap());
        let mut next = pin!(budget.overdraw(1));
        assert!(next.as_mut().now_or_never().is_none());
        large.set(1);
        assert!(next.as_mut().now_or_never().is_none());
        drop(small);
        assert!(next.now_or_never().is_some());
        drop(large);
        assert_eq!(budget.left(), 10);
    }

    #[test]
    fn shares_stop_at_the_limit_and_go_back() {
        let budget = Budget::new(10);
        let mut share = budget.take(6).unwrap();
        assert!(budget.take(5).is_none() && budget.take(usize::MAX).is_none());
        assert!(!share.grow_leaving(3, 2) && share.grow_leaving(2, 2) && share.grow(2));
        let forced = budget.force(3);
        share.shrink(4);
        assert_eq!((share.amount(), budget.left()), (6, 1));
        drop((share, forced));
        assert_eq!(budget.left(), 10);
    }
}
