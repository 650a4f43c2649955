//! The outcomes that a client gives its deliveries.

use warren_core::conversion::{Annotations, may_annotate};
use warren_core::ids::{ConsumerId, QueueId};
use warren_core::queue::{Op, Outcome};
use warren_protocol::amqp10::Value;
use warren_protocol::amqp10::performative::{DeliveryState, Disposition, SENDER};

use super::fault::{Fault, INVALID_FIELD, RESOURCE_LIMIT_EXCEEDED, Result, required};
use super::limits::DISPOSITION_ANNOTATION_BYTES;
use super::link::new_ticket;
use super::session::Session;
use crate::front::context::Context;
use crate::front::serial::Serial;
use crate::traffic::Figure;

/// What a delivery id stands for.
#[derive(Clone, Copy)]
pub struct Unsettled {
    pub queue: QueueId,
    pub consumer: ConsumerId,
    pub number: u64,
}

impl Session {
    pub fn on_disposition(&mut self, disposition: &Disposition<'_>, context: &mut Context) -> Result {
        let is_settled = disposition.settled.is_true();
        let (outcome, annotations) = match DeliveryState::of(disposition.state) {
            // The broker settles what it receives, so a sender has nothing to tell it.
            _ if !disposition.role.is_true() => return Ok(()),
            None if !disposition.state.is_null() => {
                return Err(Fault::session(INVALID_FIELD, "a disposition has a state that is not supported"));
            }
            None | Some(DeliveryState::Received) if !is_settled => return Ok(()),
            // The source's default outcome.
            None | Some(DeliveryState::Received) => (Outcome::Fail, Annotations::default()),
            Some(DeliveryState::Accepted) => (Outcome::Ack, Annotations::default()),
            Some(DeliveryState::Rejected(_)) => (Outcome::Reject, Annotations::default()),
            Some(DeliveryState::Released) => (Outcome::Return, Annotations::default()),
            Some(DeliveryState::Modified(modified)) => {
                let requeue =
                    if modified.delivery_failed.is_true() { Outcome::Fail } else { Outcome::Return };
                let outcome = if modified.undeliverable_here.is_true() { Outcome::Reject } else { requeue };
                (outcome, read_annotations(modified.message_annotations)?)
            }
        };
        let first: u32 = required(disposition.first, "first")?;
        let (mut from, last) =
            widen(first, disposition.last.to().unwrap_or(first), self.wire.next_delivery_id);
        let (mut count, mut run) = (0, None::<(Unsettled, u64)>);
        let mut copied = 0;
        while let Some((id, next)) = self.wire.unsettled.pop_within(from, last) {
            (from, count) = (id + 1, count + 1);
            match &mut run {
                Some((start, end)) if start.consumer == next.consumer && *end + 1 == next.number => *end += 1,
                _ => {
                    copied += annotations.size();
                    settle(run.replace((next, next.number)), outcome, &annotations, context);
                }
            }
            if copied > DISPOSITION_ANNOTATION_BYTES {
                let detail = "a disposition's annotations are for too many scattered deliveries";
                return Err(Fault::session(RESOURCE_LIMIT_EXCEEDED, detail));
            }
        }
        settle(run, outcome, &annotations, context);
        context.count(&mut self.wire.traffic, Figure::Acked, if outcome == Outcome::Ack { count } else { 0 });
        if !is_settled {
            Disposition { role: SENDER, settled: Value::Bool(true), ..*disposition }
                .send(self.wire.channel, context.out());
        }
        Ok(())
    }
}

/// `run` is the first of some neighbouring deliveries, and the number of the last.
fn settle(run: Option<(Unsettled, u64)>, outcome: Outcome, annotations: &Annotations, context: &mut Context) {
    let Some((Unsettled { queue, consumer, number: first }, last)) = run else { return };
    if !annotations.is_empty() {
        let ticket = new_ticket(Serial(consumer.serial), context);
        let annotate = Op::Annotate { consumer, first, last, annotations: annotations.clone() };
        context.outbox.submit(queue, annotate, Some(ticket.0));
    }
    context.outbox.settle(queue, consumer, (first, last), outcome);
}

/// The ids nearest to `next` that have these low bits. A range that runs backward is empty.
fn widen(first: u32, last: u32, next: u64) -> (u64, u64) {
    let start = i128::from(next) + i128::from(first.wrapping_sub(next as u32).cast_signed());
    let end = start + i128::from(last.wrapping_sub(first).cast_signed());
    end.try_into().map_or((1, 0), |end| (start.try_into().unwrap_or(0), end))
}

/// A client may hand back the annotations that it got, so the broker's own are passed over.
fn read_annotations(map: Value<'_>) -> Result<Annotations> {
    let (mut annotations, mut size) = (Annotations::default(), 0);
    for (key, value) in map.entries() {
        let key = key.as_bytes().filter(|key| key.starts_with(b"x-") && key.len() <= 255);
        let key = key.ok_or_else(|| {
            Fault::session(INVALID_FIELD, "an annotation's key begins with 'x-', and has at most 255 bytes")
        })?;
        if may_annotate(key) {
            size += annotations.insert(key, value);
        }
        if size > Annotations::MAX_BYTES {
            let detail = format!("the annotations take more than {} bytes", Annotations::MAX_BYTES);
            return Err(Fault::session(RESOURCE_LIMIT_EXCEEDED, detail));
        }
    }
    Ok(annotations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delivery_ids_wrap_around() {
        const WRAP: u64 = 1 << 32;
        assert_eq!(widen(3, 5, 10), (3, 5));
        assert_eq!(widen(u32::MAX - 1, 1, WRAP + 5), (WRAP - 2, WRAP + 1));
        assert_eq!(widen(u32::MAX, 2, 5), (0, 2));
        for (first, last) in [widen(5, 3, 10), widen(u32::MAX - 3, u32::MAX, 10)] {
            assert!(first > last);
        }
    }
}
