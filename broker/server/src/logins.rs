//! Slows the guessing of passwords, on every protocol, and locks nobody out.
//!
//! To delay only refusals would not do: a guesser would take silence for a refusal and hang up. So once an
//! address has guessed too often at a user, the verdict on every attempt at that user from there is late,
//! whether it is right or wrong. A client that repeats an old password is no guesser, and delays only itself.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Failures are forgiven at this pace, which is therefore the pace of a guesser that waits for its answers.
const PACE: Duration = Duration::from_secs(1);
const FREE_FAILURES: u32 = 10;
/// How many different users an address may fail at before all its logins are late.
const FREE_USERS: u32 = 100;
/// Well within the time that clients allow for a handshake.
pub const LONGEST_WAIT: Duration = Duration::from_secs(3);
const MAX_RECORDS: usize = 16_384;
const REMEMBERED_PASSWORDS: usize = 4;

/// When all failures will have been forgiven.
#[derive(Clone, Copy)]
struct Debt(Instant);

impl Debt {
    fn wait(self, free: u32, now: Instant) -> Duration {
        self.0.saturating_duration_since(now).saturating_sub(PACE * (free - 1)).min(LONGEST_WAIT)
    }

    fn add(&mut self, free: u32, now: Instant) {
        self.0 = (self.0.max(now) + PACE).min(now + PACE * free + LONGEST_WAIT);
    }
}

struct Record {
    failures: Debt,
    /// The failures that brought a new password.
    guesses: Debt,
    passwords: [u64; REMEMBERED_PASSWORDS],
}

/// Names and passwords are kept only as hashes, under a key that never leaves the process.
#[derive(Default)]
pub struct Logins {
    hasher: RandomState,
    records: Mutex<Records>,
    /// For each protocol, the logins that failed and that succeeded.
    counts: Mutex<BTreeMap<&'static str, [u64; 2]>>,
}

#[derive(Default)]
struct Records {
    by_key: HashMap<u64, Record>,
    swept: Option<Instant>,
}

impl Records {
    /// `None` while the table is full.
    fn open(&mut self, key: u64, now: Instant) -> Option<&mut Record> {
        if self.swept.is_none_or(|swept| swept + PACE <= now) {
            self.by_key.retain(|_, record| record.failures.0 > now);
            self.swept = Some(now);
        }
        if self.by_key.len() >= MAX_RECORDS {
            return self.by_key.get_mut(&key);
        }
        let clean = Record { failures: Debt(now), guesses: Debt(now), passwords: Default::default() };
        Some(self.by_key.entry(key).or_insert(clean))
    }
}

pub struct Attempt<'a> {
    pub from: IpAddr,
    /// Whether or not there is such a user.
    pub user: &'a [u8],
    pub password: &'a [u8],
    pub is_right: bool,
}

impl Logins {
    pub fn count(&self, protocol: &'static str, has_succeeded: bool) {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        counts.entry(protocol).or_default()[usize::from(has_succeeded)] += 1;
    }

    pub fn counts(&self, resets: bool) -> Vec<(String, [u64; 2])> {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let counts = if resets { std::mem::take(&mut *counts) } else { counts.clone() };
        counts.into_iter().map(|(protocol, counts)| (protocol.to_owned(), counts)).collect()
    }

    /// How long the client must hear nothing, and get nothing done.
    pub fn delay(&self, attempt: &Attempt<'_>, now: Instant) -> Duration {
        let network = network_of(attempt.from);
        let (source, pair) = (self.hasher.hash_one(network), self.hasher.hash_one((network, attempt.user)));
        let mut records = self.records.lock().unwrap_or_else(PoisonError::into_inner);
        let for_source =
            records.by_key.get(&source).map_or(Duration::ZERO, |it| it.failures.wait(FREE_USERS, now));
        let for_pair = records.by_key.get(&pair).map(|it| it.guesses.wait(FREE_FAILURES, now));
        let for_all = for_source.max(for_pair.unwrap_or_default());
        if attempt.is_right {
            return for_all;
        }
        if for_pair.is_none() {
            if let Some(record) = records.open(source, now) {
                record.failures.add(FREE_USERS, now);
            }
            // One address must not fill the table.
            if !for_source.is_zero() {
                return for_all;
            }
        }
        let Some(record) = records.open(pair, now) else { return LONGEST_WAIT };
        let wait = record.failures.wait(FREE_FAILURES, now);
        record.failures.add(FREE_FAILURES, now);
        let password = self.hasher.hash_one(attempt.password);
        if !record.passwords.contains(&password) {
            record.passwords.rotate_right(1);
            record.passwords[0] = password;
            record.guesses.add(FREE_FAILURES, now);
        }
        wait.max(for_all)
    }
}

/// One IPv6 host commonly has a whole /64.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_ONCE: Duration = Duration::ZERO;

    fn attempt(logins: &Logins, from: &str, user: &str, password: &str, now: Instant) -> Duration {
        let (from, is_right) = (from.parse().unwrap(), password == "right");
        logins.delay(&Attempt { from, user: user.as_bytes(), password: password.as_bytes(), is_right }, now)
    }

    #[test]
    fn a_guesser_learns_nothing_early_and_delays_nobody_else() {
        let (logins, now) = (Logins::default(), Instant::now());
        let waits: Vec<_> =
            (0..1000).map(|n| attempt(&logins, "2001:db8::1", "u", &n.to_string(), now).as_secs()).collect();
        assert_eq!(waits[..14], [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 3]);
        assert_eq!(attempt(&logins, "2001:db8::2", "u", "right", now), LONGEST_WAIT);
        assert_eq!(attempt(&logins, "2001:db8::1", "other", "right", now), AT_ONCE);
        assert_eq!(attempt(&logins, "2001:db8:1::1", "u", "right", now), AT_ONCE);
        assert_eq!(attempt(&logins, "2001:db8::1", "u", "right", now + LONGEST_WAIT + PACE), AT_ONCE);
    }

    #[test]
    fn a_guesser_that_waits_for_its_answers_gets_one_a_second() {
        let (logins, start) = (Logins::default(), Instant::now());
        let end =
            (0..110).fold(start, |now, n| now + attempt(&logins, "192.0.2.1", "u", &n.to_string(), now));
        assert_eq!(end - start, PACE * 100);
    }

    #[test]
    fn an_old_password_delays_only_itself() {
        let (logins, now) = (Logins::default(), Instant::now());
        let last = (0..1000).map(|_| attempt(&logins, "192.0.2.1", "u", "old", now)).last();
        assert_eq!((last, attempt(&logins, "192.0.2.1", "u", "right", now)), (Some(LONGEST_WAIT), AT_ONCE));
    }

    #[test]
    fn guessing_at_many_users_is_slowed_too() {
        let (logins, now) = (Logins::default(), Instant::now());
        let free = (0..1000).filter(|n| attempt(&logins, "192.0.2.1", &n.to_string(), "x", now).is_zero());
        assert_eq!((free.count(), logins.records.lock().unwrap().by_key.len()), (100, 101));
        assert_eq!(attempt(&logins, "192.0.2.2", "0", "right", now), AT_ONCE);
    }

    #[test]
    fn the_table_is_bounded_and_empties_again() {
        let (logins, now) = (Logins::default(), Instant::now());
        let last = (0..20_000).map(|n| attempt(&logins, &format!("2001:db8:{n:x}::1"), "u", "x", now)).last();
        let size = || logins.records.lock().unwrap().by_key.len();
        assert_eq!((last, size()), (Some(LONGEST_WAIT), MAX_RECORDS));
        assert_eq!(attempt(&logins, "192.0.2.1", "u", "right", now), AT_ONCE);
        assert_eq!((attempt(&logins, "192.0.2.1", "u", "x", now + PACE * 2), size()), (AT_ONCE, 2));
    }
}
