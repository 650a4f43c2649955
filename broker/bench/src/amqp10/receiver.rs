//! Receiving, and accepting a tenth of the credit at a time.

use anyhow::{Context, Result, bail};
use warren_protocol::amqp10::Value;

use super::IN_FLIGHT;
use super::link::{ACCEPTED, DISPOSITION, FLOW, Link, TRANSFER, WINDOW, number};
use crate::body::Bodies;

/// Checks up to the last message, and returns how many came.
pub fn receive(link: &mut Link, body_bytes: usize) -> Result<u64> {
    let (mut bodies, mut oldest) = (Bodies::new(body_bytes), None);
    grant(link, 0);
    loop {
        let frame = link.frame()?;
        match frame.kind {
            TRANSFER => {}
            FLOW => continue,
            other => bail!("the receiver got performative {other:#x}"),
        }
        let [_, id] = frame.fields()?;
        let id = number(id).context("a message came in several frames")?;
        // With no footer, the body ends the message.
        let is_last = bodies.expect(&frame.payload[frame.payload.len().saturating_sub(body_bytes)..])?;
        let (first, received) = (*oldest.get_or_insert(id), bodies.count() as u32);
        if is_last || received.is_multiple_of(IN_FLIGHT / 10) {
            link.put_frame(0, DISPOSITION, &[], |list| {
                let fields = [Value::Bool(true), Value::Uint(first), Value::Uint(id), Value::Bool(true)];
                fields.into_iter().for_each(|field| list.value(field));
                list.describe(ACCEPTED).fields(&[]);
            });
            oldest = None;
            grant(link, received);
        }
        if is_last {
            return link.socket.flush().map(|()| bodies.count());
        }
    }
}

fn grant(link: &mut Link, received: u32) {
    let (next, count) = (link.first_incoming.wrapping_add(received), link.first_count.wrapping_add(received));
    link.send(FLOW, &[next, WINDOW, 0, WINDOW, 0, count, IN_FLIGHT].map(Value::Uint));
}
