//! What is published, and where it must arrive.

use std::ops::Range;
use std::sync::LazyLock;

use warren_protocol::amqp091::method::BasicPublish;
use warren_protocol::amqp091::{FRAME_OVERHEAD, Properties, write_content};

use super::connection::{CHANNEL, FRAME_MAX};
use crate::body::{Bodies, Stamp};

pub static TRANSIENT: LazyLock<Properties<'_>> = LazyLock::new(Properties::default);
pub static PERSISTENT: LazyLock<Properties<'_>> =
    LazyLock::new(|| Properties { delivery_mode: Some(2), ..Default::default() });

/// Messages take the routes in turn, over and over.
pub struct Plan {
    pub queues: Vec<String>,
    pub body_bytes: usize,
    /// Order is kept only among messages whose numbers are equal modulo this: those of one priority, or of one
    /// publisher. It divides the number of routes.
    pub(super) strands: usize,
    pub(super) routes: Vec<Route>,
    frames: Vec<u8>,
}

pub(super) struct Route {
    /// Indexes of the plan's queues. Never empty.
    pub queues: Range<usize>,
    frames: Range<usize>,
    body_offset: usize,
}

impl Plan {
    /// Has no routes yet.
    pub fn new(queues: Vec<String>, body_bytes: usize) -> Self {
        Self { queues, body_bytes, strands: 1, routes: Vec::new(), frames: Vec::new() }
    }

    /// To each queue in turn, through the default exchange.
    pub fn direct(queues: Vec<String>, body_bytes: usize, properties: &Properties<'_>) -> Self {
        let mut plan = Self::new(queues.clone(), body_bytes);
        for (index, queue) in queues.iter().enumerate() {
            plan.route("", queue, properties, index..index + 1);
        }
        plan
    }

    /// To one queue, in strands that may overtake each other.
    pub fn stranded(queue: &str, body_bytes: usize, strands: &[Properties<'_>]) -> Self {
        let mut plan = Self { strands: strands.len(), ..Self::new(vec![queue.to_owned()], body_bytes) };
        strands.iter().for_each(|properties| plan.route("", queue, properties, 0..1));
        plan
    }

    pub fn route(&mut self, exchange: &str, key: &str, properties: &Properties<'_>, queues: Range<usize>) {
        let (start, mut encoded) = (self.frames.len(), Vec::new());
        properties.encode(&mut encoded);
        BasicPublish { exchange: exchange.as_bytes(), routing_key: key.as_bytes(), ..Default::default() }
            .encode(CHANNEL, &mut self.frames);
        write_content(
            &mut self.frames,
            CHANNEL,
            FRAME_MAX,
            &encoded,
            Bodies::new(self.body_bytes).make(false),
        );

        let body_frames = self.body_bytes.div_ceil(FRAME_MAX - FRAME_OVERHEAD);
        let first_body_frame = self.frames.len() - self.body_bytes - body_frames * FRAME_OVERHEAD;
        // All of a frame's overhead but its end marker comes before the payload.
        let body_offset = first_body_frame + FRAME_OVERHEAD - 1 - start;
        self.routes.push(Route { queues, frames: start..self.frames.len(), body_offset });
    }

    /// Appends a message, and returns how many deliveries it will make.
    #[inline]
    pub(super) fn put(&self, stamp: Stamp, out: &mut Vec<u8>) -> u64 {
        let route = &self.routes[stamp.number as usize % self.routes.len()];
        let body = out.len() + route.body_offset;
        out.extend_from_slice(&self.frames[route.frames.clone()]);
        stamp.write(&mut out[body..]);
        route.queues.len() as u64
    }

    /// How many deliveries the first `messages` make.
    pub fn deliveries(&self, messages: u64) -> u64 {
        let of = |routes: &[Route]| routes.iter().map(|route| route.queues.len() as u64).sum::<u64>();
        let period = self.routes.len() as u64;
        messages / period * of(&self.routes) + of(&self.routes[..(messages % period) as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prebuilt_message_equals_an_encoded_one() {
        for size in [16, FRAME_MAX - FRAME_OVERHEAD, FRAME_MAX, 1 << 20] {
            let (mut prebuilt, mut encoded, mut bodies) = (Vec::new(), Vec::new(), Bodies::new(size));
            let plan = Plan::direct(vec!["a".into(), "bb".into()], size, &TRANSIENT);
            for (number, routing_key, last) in [(0, &b"a"[..], false), (1, b"bb", false), (2, b"a", true)] {
                plan.put(Stamp { number, last }, &mut prebuilt);
                BasicPublish { routing_key, ..Default::default() }.encode(CHANNEL, &mut encoded);
                write_content(&mut encoded, CHANNEL, FRAME_MAX, &[0, 0], bodies.make(last));
            }
            assert!(prebuilt == encoded, "with {size} bytes");
        }
    }
}
