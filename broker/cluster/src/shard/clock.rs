//! The time that a leader puts in a queue's log.
//!
//! A queue's time never goes back. If it simply waited for a wall clock that has been set back, so
//! would every expiry, retry and timeout. It goes on from where it is instead, and loses its lead
//! whenever nothing is waiting for it.

use warren_core::ids::Millis;

/// While it is ahead, the queue's time gains no more than this between two readings. So a wall clock
/// that is set right again does not carry it along.
const MAX_STEP: Millis = 1_000;

#[derive(Default)]
pub(super) struct Clock {
    /// The wall clock and the queue's time, at the last reading.
    last: Option<(Millis, Millis)>,
}

impl Clock {
    /// `logged` is the latest time in the log.
    pub fn read(&mut self, wall: Millis, logged: Millis) -> Millis {
        let carried_on =
            self.last.map_or(0, |(then, time)| time.saturating_add(wall.saturating_sub(then).min(MAX_STEP)));
        self.last.insert((wall, wall.max(logged).max(carried_on))).1
    }

    /// When, by the wall clock, to read again so as not to miss `deadline`.
    pub fn alarm(&self, deadline: Millis) -> Millis {
        match self.last {
            Some((wall, time)) if time > wall => wall + deadline.saturating_sub(time).min(MAX_STEP),
            _ => deadline,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Millis = 3_600_000;

    #[test]
    fn a_wait_takes_as_long_after_the_wall_clock_is_set_back() {
        let mut clock = Clock::default();
        let (mut wall, deadline) = (HOUR, 2 * HOUR + 2_500);
        assert_eq!(clock.read(2 * HOUR, 0), 2 * HOUR);
        assert_eq!(clock.alarm(deadline), deadline);
        while clock.read(wall, 0) < deadline {
            wall = clock.alarm(deadline);
        }
        assert_eq!(wall, HOUR + 2_500);
    }

    #[test]
    fn setting_the_wall_clock_right_again_adds_nothing() {
        let mut clock = Clock::default();
        assert_eq!(clock.read(HOUR, 2 * HOUR), 2 * HOUR);
        assert_eq!(clock.read(HOUR + 500, 2 * HOUR), 2 * HOUR + 500);
        assert_eq!(clock.read(2 * HOUR + 5_000, 2 * HOUR), 2 * HOUR + 5_000);
    }
}
