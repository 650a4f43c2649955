//! An amount that all of a node's clients share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone)]
pub struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

/// A part of a budget, which goes back when it is dropped.
pub struct Share {
    budget: Budget,
    amount: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn left(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed))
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
        self.used.fetch_add(amount, Relaxed);
        Share { budget: self.clone(), amount }
    }
}

impl Share {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn limit(&self) -> usize {
        self.budget.limit
    }

    #[must_use]
    pub fn grow(&mut self, more: usize) -> bool {
        self.grow_leaving(more, 0)
    }

    /// Fails unless `reserve` would be left for others.
    #[must_use]
    pub fn grow_leaving(&mut self, more: usize, reserve: usize) -> bool {
        let ceiling = self.budget.limit.saturating_sub(reserve);
        let grown = |used: usize| used.checked_add(more).filter(|&sum| sum <= ceiling);
        let fits = self.budget.used.fetch_update(Relaxed, Relaxed, grown).is_ok();
        self.amount += if fits { more } else { 0 };
        fits
    }

    pub fn shrink(&mut self, less: usize) {
        let less = less.min(self.amount);
        self.amount -= less;
        self.budget.used.fetch_sub(less, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink(self.amount);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
