//! The work that waits for one thread.
//!
//! The standard channel wakes its receiver while it holds a lock, which the receiver then sleeps on again.
//! It also has no way to add without waking.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

/// An idle thread keeps room for no more than this.
const KEPT_CAPACITY: usize = 1024;

pub struct Inbox<T> {
    state: Mutex<State<T>>,
    arrived: Condvar,
}

struct State<T> {
    waiting: VecDeque<T>,
    is_urgent: bool,
    is_asleep: bool,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        let state = State { waiting: VecDeque::new(), is_urgent: false, is_asleep: false };
        Self { state: Mutex::new(state), arrived: Condvar::new() }
    }
}

impl<T> Inbox<T> {
    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().expect("no panic under this lock")
    }

    pub fn add(&self, work: T) {
        let mut state = self.state();
        state.waiting.push_back(work);
        self.hurry(state);
    }

    /// Ends the current or next wait.
    pub fn wake(&self) {
        self.hurry(self.state());
    }

    fn hurry(&self, mut state: MutexGuard<'_, State<T>>) {
        state.is_urgent = true;
        let must_wake = std::mem::take(&mut state.is_asleep);
        drop(state);
        if must_wake {
            self.arrived.notify_one();
        }
    }

    /// The work keeps its place, and is taken with the next that is added or when patience ends.
    pub fn add_unhurried(&self, work: T) {
        self.state().waiting.push_back(work);
    }

    pub fn is_urgent(&self) -> bool {
        self.state().is_urgent
    }

    /// Whether the thread has come back for more, and has found nothing.
    pub fn is_at_rest(&self) -> bool {
        let state = self.state();
        state.is_asleep && state.waiting.is_empty()
    }

    /// Takes from the front for as long as `wants` does. Only one thread may take.
    pub fn take(&self, patience: Duration, mut wants: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut state = self.state();
        if !state.is_urgent {
            state.waiting.shrink_to(KEPT_CAPACITY);
            state.is_asleep = true;
            let woken = self.arrived.wait_timeout_while(state, patience, |state| !state.is_urgent);
            state = woken.expect("no panic under this lock").0;
            state.is_asleep = false;
        }
        let count = state.waiting.iter().take_while(|work| wants(work)).count();
        state.is_urgent = count < state.waiting.len();
        state.waiting.drain(..count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_comes_in_order_and_what_is_left_needs_no_waking() {
        let inbox = Inbox::default();
        inbox.add_unhurried(1);
        assert_eq!(inbox.take(Duration::ZERO, |_| true), [1]);
        std::thread::scope(|scope| {
            let taker = scope.spawn(|| inbox.take(Duration::MAX, |&work| work < 3));
            inbox.add_unhurried(2);
            inbox.add(3);
            assert_eq!(taker.join().unwrap(), [2]);
        });
        assert_eq!(inbox.take(Duration::MAX, |_| true), [3]);
    }
}
