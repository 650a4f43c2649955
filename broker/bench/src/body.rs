//! A body holds its number, whether it is the last, and filler that does not compress.

use anyhow::{Result, ensure};

const LAST: u64 = 1 << 63;
const STAMP_BYTES: usize = 8;

/// The bodies of one round, in order: the publisher makes them, and the consumer expects them.
pub struct Bodies {
    bytes: Vec<u8>,
    count: u64,
}

impl Bodies {
    pub fn new(size: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        Self { bytes: (0..size.max(STAMP_BYTES)).map(|_| random.u8(..)).collect(), count: 0 }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn make(&mut self, last: bool) -> &[u8] {
        Stamp { number: self.count, last }.write(&mut self.bytes);
        self.count += 1;
        &self.bytes
    }

    /// Checks that `body` is the next one, and tells whether it is the last.
    pub fn expect(&mut self, body: &[u8]) -> Result<bool> {
        let stamp = self.read(body)?;
        stamp.expect(self.count)?;
        self.count += 1;
        Ok(stamp.last)
    }

    /// Checks only that `body` is whole.
    #[inline]
    pub fn read(&self, body: &[u8]) -> Result<Stamp> {
        let bits = u64::from_be_bytes(body.first_chunk().copied().unwrap_or_default());
        let stamp = Stamp { number: bits & !LAST, last: bits & LAST != 0 };
        let whole = body.get(STAMP_BYTES..) == self.bytes.get(STAMP_BYTES..);
        ensure!(whole, "message {} is damaged", stamp.number);
        Ok(stamp)
    }
}

#[derive(Clone, Copy)]
pub struct Stamp {
    pub number: u64,
    pub last: bool,
}

impl Stamp {
    pub fn write(self, body: &mut [u8]) {
        let bits = self.number | if self.last { LAST } else { 0 };
        body[..STAMP_BYTES].copy_from_slice(&bits.to_be_bytes());
    }

    #[inline]
    pub fn expect(self, expected: u64) -> Result<()> {
        let number = self.number;
        ensure!(number <= expected, "message {expected} is lost or late: {number} came in its place");
        ensure!(number == expected, "message {number} came twice, or to the wrong queue");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(tamper: impl FnOnce(&mut Vec<Vec<u8>>), expected: Result<&[bool], &str>) {
        let (mut sender, mut receiver) = (Bodies::new(16), Bodies::new(16));
        let mut bodies = [false, false, true].map(|last| sender.make(last).to_vec()).to_vec();
        tamper(&mut bodies);
        let seen: Result<Vec<_>> = bodies.iter().map(|body| receiver.expect(body)).collect();
        assert_eq!(seen.map_err(|error| error.to_string()).as_deref().map_err(String::as_str), expected);
    }

    #[test]
    fn loss_disorder_repeats_and_damage_are_noticed() {
        check(|_| (), Ok(&[false, false, true]));
        check(|bodies| drop(bodies.remove(1)), Err("message 1 is lost or late: 2 came in its place"));
        check(|bodies| bodies.swap(0, 1), Err("message 0 is lost or late: 1 came in its place"));
        check(
            |bodies| bodies.insert(1, bodies[0].clone()),
            Err("message 0 came twice, or to the wrong queue"),
        );
        check(|bodies| bodies[1][15] ^= 1, Err("message 1 is damaged"));
        check(|bodies| bodies[0].truncate(3), Err("message 0 is damaged"));
    }
}
