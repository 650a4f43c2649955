//! When to send a heartbeat, and when to give up on a silent peer.

use std::time::{Duration, Instant};

/// Two whole intervals.
pub const SILENT_TICKS: u32 = 4;

pub enum Verdict {
    Fine,
    SendHeartbeat,
    PeerIsDead,
}

/// Counts ticks, two per interval, and not time: a pause of this process must not condemn its peers.
#[derive(Default)]
pub struct Heartbeats {
    next_tick: Option<Instant>,
    heard: bool,
    spoke: bool,
    silent_ticks: u32,
}

impl Heartbeats {
    /// Also call it for time spent not reading, when the peer's silence means nothing.
    pub fn note_heard(&mut self) {
        self.heard = true;
    }

    pub fn note_spoke(&mut self) {
        self.spoke = true;
    }

    pub fn next_tick(&self) -> Option<Instant> {
        self.next_tick
    }

    pub fn check(&mut self, now: Instant, interval: Duration) -> Verdict {
        self.check_allowing(now, interval, SILENT_TICKS)
    }

    /// For a peer that need not speak as often as it wants to hear.
    pub fn check_allowing(&mut self, now: Instant, interval: Duration, silent_ticks: u32) -> Verdict {
        // The interval may have shrunk.
        let latest = now + interval / 2;
        if *self.next_tick.insert(self.next_tick.map_or(latest, |tick| tick.min(latest))) > now {
            return Verdict::Fine;
        }
        self.next_tick = Some(latest);
        self.silent_ticks =
            if std::mem::take(&mut self.heard) { 0 } else { self.silent_ticks.saturating_add(1) };
        match std::mem::take(&mut self.spoke) {
            _ if self.silent_ticks >= silent_ticks => Verdict::PeerIsDead,
            true => Verdict::Fine,
            false => Verdict::SendHeartbeat,
        }
    }
}
