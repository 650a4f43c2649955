use std::collections::VecDeque;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, bail};
use warren_protocol::amqp091::Method;
use warren_protocol::amqp091::method::{BasicAck, ConfirmSelect, ConfirmSelectOk};

use super::{Connection, Plan};
use crate::body::Stamp;

const WRITE_BYTES: usize = 128 << 10;

pub struct Publisher {
    connection: Connection,
    /// How many messages may wait for a confirm. `None` is without confirms.
    unconfirmed: Option<usize>,
    window: Window,
}

/// Keeps a publisher from running far ahead of its consumer.
pub struct Leash {
    pub deliveries_ahead: u64,
    /// The consumer's count of deliveries, now and then.
    pub progress: Receiver<u64>,
}

impl Publisher {
    pub fn new(mut connection: Connection, unconfirmed: Option<usize>) -> Result<Self> {
        if unconfirmed.is_some() {
            connection.call(Method::ConfirmSelect(ConfirmSelect::default()), ConfirmSelectOk::ID)?;
        }
        Ok(Self { connection, unconfirmed, window: Window::default() })
    }

    /// Returns once all are confirmed.
    pub fn publish_exactly(&mut self, plan: &Plan, messages: u64) -> Result<()> {
        self.run(plan, messages, None, || Ok(false)).map(drop)
    }

    /// Asks `enough` before each write, so after each confirm if only one may be outstanding.
    /// Returns how many messages once all are confirmed.
    pub fn publish_until(
        &mut self,
        plan: &Plan,
        leash: Option<Leash>,
        enough: impl FnMut() -> Result<bool>,
    ) -> Result<u64> {
        self.run(plan, u64::MAX, leash, enough)
    }

    /// Waits for room in the window, but not for this message's confirm.
    pub fn publish_one(&mut self, plan: &Plan, stamp: Stamp) -> Result<()> {
        while !self.has_room() {
            self.read_confirms()?;
        }
        self.put(plan, stamp);
        self.connection.socket.flush()
    }

    pub fn await_confirms(&mut self) -> Result<()> {
        while self.window.len() > 0 {
            self.read_confirms()?;
        }
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        self.connection.close()
    }

    fn run(
        &mut self,
        plan: &Plan,
        most: u64,
        leash: Option<Leash>,
        mut enough: impl FnMut() -> Result<bool>,
    ) -> Result<u64> {
        let (mut sent, mut due, mut delivered, mut last) = (0, 0, 0, false);
        while !last {
            let overdue = enough()?;
            while !last && self.has_room() && self.connection.socket.output.len() < WRITE_BYTES {
                last = overdue || sent + 1 == most;
                due += self.put(plan, Stamp { number: sent, last });
                sent += 1;
            }
            self.connection.socket.flush()?;
            if !self.has_room() {
                self.read_confirms()?;
            }
            while let Some(leash) = leash.as_ref().filter(|leash| due - delivered > leash.deliveries_ahead) {
                delivered = leash.progress.recv().context("the consumer has stopped")?;
            }
        }
        self.await_confirms()?;
        Ok(sent)
    }

    fn has_room(&self) -> bool {
        self.unconfirmed.is_none_or(|limit| self.window.len() < limit)
    }

    fn put(&mut self, plan: &Plan, stamp: Stamp) -> u64 {
        if self.unconfirmed.is_some() {
            self.window.push();
        }
        plan.put(stamp, &mut self.connection.socket.output)
    }

    /// Waits for one, and takes all that came with it.
    fn read_confirms(&mut self) -> Result<()> {
        loop {
            match self.connection.method()? {
                Method::BasicAck(ack) => self.window.confirm(ack)?,
                other => bail!("the publisher got {}", other.name()),
            }
            if self.connection.socket.unread().is_empty() {
                return Ok(());
            }
        }
    }
}

/// The messages from the oldest unconfirmed one on. A broker may confirm them in any order.
#[derive(Default)]
struct Window {
    passed: u64,
    confirmed: VecDeque<bool>,
}

impl Window {
    fn len(&self) -> usize {
        self.confirmed.len()
    }

    fn push(&mut self) {
        self.confirmed.push_back(false);
    }

    fn confirm(&mut self, BasicAck { delivery_tag, multiple }: BasicAck) -> Result<()> {
        let index = (delivery_tag.checked_sub(self.passed + 1).map(|index| index as usize))
            .filter(|index| self.confirmed.get(*index) == Some(&false))
            .with_context(|| format!("message {delivery_tag} was not waiting for a confirm"))?;
        self.confirmed.range_mut(if multiple { 0 } else { index }..=index).for_each(|done| *done = true);
        while self.confirmed.pop_front_if(|done| *done).is_some() {
            self.passed += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four messages are sent. `expected` is what remains in the window, or `None` for an error.
    #[track_caller]
    fn check(acks: &[(u64, bool)], expected: Option<usize>) {
        let mut window = Window::default();
        (0..4).for_each(|_| window.push());
        let mut acks = acks.iter().map(|&(delivery_tag, multiple)| BasicAck { delivery_tag, multiple });
        assert_eq!(acks.try_for_each(|ack| window.confirm(ack)).ok().map(|()| window.len()), expected);
    }

    #[test]
    fn each_message_needs_exactly_one_confirm() {
        check(&[(1, false), (3, true)], Some(1));
        check(&[(4, false)], Some(4));
        check(&[(4, false), (2, false), (3, true)], Some(0));
        check(&[(1, false), (1, false)], None);
        check(&[(2, false), (2, false)], None);
        check(&[(5, true)], None);
    }
}
