//! Sending as fast as the link's credit and the session's window allow.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use warren_protocol::amqp10::{Descriptor, Value};

use super::IN_FLIGHT;
use super::link::{ACCEPTED, DISPOSITION, FLOW, Link, TRANSFER, number};
use crate::body::Bodies;

const WRITE_BYTES: usize = 128 << 10;
/// A header that says durable, and the start of a data section with a four-byte length.
const SECTIONS: [u8; 11] = [0x00, 0x53, 0x70, 0xc0, 0x02, 0x01, 0x41, 0x00, 0x53, 0x75, 0xb0];

/// Each message is one transfer, so its number is also its delivery's id and its transfer's.
#[derive(Default)]
struct Window {
    passed: u32,
    /// From the oldest unsettled message on.
    accepted: VecDeque<bool>,
    /// The first message for which there is no credit.
    credit_limit: u32,
}

impl Window {
    fn sent(&self) -> u32 {
        self.passed + self.accepted.len() as u32
    }

    fn has_room(&self, link: &Link) -> bool {
        self.sent() < self.credit_limit.min(link.outgoing_limit).min(self.passed + IN_FLIGHT)
    }

    fn accept(&mut self, id: u32) -> Result<()> {
        let waiting = id.checked_sub(self.passed).and_then(|index| self.accepted.get_mut(index as usize));
        *waiting
            .filter(|done| !**done)
            .with_context(|| format!("message {id} was not waiting to be settled"))? = true;
        while self.accepted.pop_front_if(|done| *done).is_some() {
            self.passed += 1;
        }
        Ok(())
    }

    /// Waits for one frame, and takes all that came with it.
    fn listen(&mut self, link: &mut Link) -> Result<()> {
        loop {
            let frame = link.frame()?;
            match frame.kind {
                FLOW => {
                    let [next, window, _, _, _, count, credit] = frame.fields()?.map(number);
                    link.outgoing_limit = next.unwrap_or(0).saturating_add(window.unwrap_or(0));
                    self.credit_limit =
                        credit.map_or(self.credit_limit, |credit| count.unwrap_or(0).saturating_add(credit));
                }
                DISPOSITION => {
                    let [_, first, last, _, Value::Described(state)] = frame.fields()? else {
                        bail!("a disposition has no outcome")
                    };
                    ensure!(state.open()?.0 == Descriptor::Code(ACCEPTED), "a message was not accepted");
                    let first = number(first).context("a disposition names no message")?;
                    (first..=number(last).unwrap_or(first)).try_for_each(|id| self.accept(id))?;
                }
                other => bail!("the sender got performative {other:#x}"),
            }
            if link.socket.unread().is_empty() {
                return Ok(());
            }
        }
    }
}

/// Returns how many messages, once all are accepted.
pub fn send(link: &mut Link, body_bytes: usize, mut enough: impl FnMut() -> Result<bool>) -> Result<u64> {
    let (mut bodies, mut window, mut last) = (Bodies::new(body_bytes), Window::default(), false);
    while !last {
        let overdue = enough()?;
        while !last && window.has_room(link) && link.socket.output.len() < WRITE_BYTES {
            last = overdue;
            let (id, body) = (window.sent(), bodies.make(last));
            let tag = id.to_be_bytes();
            let fields =
                [Value::Uint(0), Value::Uint(id), Value::Binary(&tag), Value::Uint(0), Value::Bool(false)];
            let payload: [&[u8]; 3] = [&SECTIONS, &(body.len() as u32).to_be_bytes(), body];
            link.put_frame(0, TRANSFER, &payload, |list| {
                fields.into_iter().for_each(|field| list.value(field))
            });
            window.accepted.push_back(false);
        }
        link.socket.flush()?;
        if !last && !window.has_room(link) {
            window.listen(link)?;
        }
    }
    while !window.accepted.is_empty() {
        window.listen(link)?;
    }
    Ok(bodies.count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_message_is_accepted_exactly_once() {
        let mut window = Window { accepted: [false; 3].into(), ..Window::default() };
        let outcomes = [1, 1, 0, 0, 3, 2].map(|id| window.accept(id).is_ok());
        assert_eq!((outcomes, window.passed), ([true, false, true, false, false, true], 3));
    }
}
