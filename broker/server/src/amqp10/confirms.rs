//! The fate of unsettled publishes: which still wait for queues, and which dispositions are due.

use warren_core::ids::QueueId;
use warren_protocol::amqp10::performative::{DeliveryState, Disposition, RECEIVER, Rejected};
use warren_protocol::amqp10::{Value, encoded};

use super::fault::{Fault, PRECONDITION_FAILED, RESOURCE_LIMIT_EXCEEDED, Result};
use super::link::{Link, Role};
use super::wire::Wire;
use crate::front::Error;
use crate::front::context::Context;
use crate::front::fate::{Fate, Fates};
use crate::front::outbox::Run;
use crate::traffic::Figure;

#[derive(Clone, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// No queue has it.
    Released,
    /// With the encoded error.
    Rejected(Box<[u8]>),
}

impl Verdict {
    pub fn rejected(fault: &Fault) -> Self {
        Self::Rejected(fault.encode().into())
    }

    /// A node that is not in contact may not know of a route, so it does not say that there is none.
    pub fn for_unrouted(context: &Context) -> Self {
        if context.in_contact { Self::Released } else { Self::rejected(&Error::no_majority().into()) }
    }

    fn for_refusal(queue: QueueId, fate: Fate, context: &Context) -> Self {
        let name = context.metadata.queue_by_id(queue).map_or("", |queue| &queue.name);
        let (fault, reason) = match fate {
            Fate::Full => {
                (Fault::link(RESOURCE_LIMIT_EXCEEDED, "a queue has reached its length limit"), "maxlen")
            }
            _ => (Fault::link(PRECONDITION_FAILED, "a queue is unavailable"), "unavailable"),
        };
        let info = encoded(|out| {
            out.map(|map| {
                map.entry(Value::symbol("queue"), Value::text(name));
                map.entry(Value::symbol("reason"), Value::symbol(reason));
            });
        });
        Self::Rejected(encoded(|out| fault.with_info(Value::from_encoded(&info)).write(out)).into())
    }
}

/// Runs of neighbouring delivery ids, each from its first to its last.
#[derive(Default)]
pub struct Verdicts(Vec<(u32, u32, Verdict)>);

impl Verdicts {
    pub fn extend(&mut self, delivery_id: Option<u32>, verdict: Verdict) {
        let Some(id) = delivery_id else { return };
        match self.0.last_mut() {
            Some((_, last, same)) if last.checked_add(1) == Some(id) && *same == verdict => *last = id,
            _ => self.0.push((id, id, verdict)),
        }
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}

impl Wire {
    pub fn write_verdicts(&mut self, context: &mut Context) {
        let due = &mut self.verdicts.0;
        // Queues answer by pack, so the ids of a publisher to several come in turns.
        due.sort_by_key(|&(first, ..)| first);
        due.dedup_by(|(first, last, verdict), (_, end, same)| {
            let joins = end.checked_add(1) == Some(*first) && same == verdict;
            *end = if joins { *last } else { *end };
            joins
        });
        for (first, last, verdict) in due.drain(..) {
            let state = match &verdict {
                Verdict::Accepted => DeliveryState::Accepted,
                Verdict::Released => DeliveryState::Released,
                Verdict::Rejected(error) => {
                    DeliveryState::Rejected(Rejected { error: Value::from_encoded(error) })
                }
            };
            let state = encoded(|out| state.write(out));
            let disposition = Disposition {
                role: RECEIVER,
                first: Value::Uint(first),
                last: Value::Uint(last),
                settled: Value::Bool(true),
                state: Value::from_encoded(&state),
            };
            disposition.send(self.channel, context.out());
        }
    }
}

pub struct Pending {
    delivery_id: u32,
    queues: u32,
    is_stored: bool,
    refusal: Option<(QueueId, Fate)>,
}

impl Pending {
    pub fn new(delivery_id: u32, queues: usize) -> Self {
        Self { delivery_id, queues: queues as u32, is_stored: false, refusal: None }
    }

    fn record(&mut self, queue: QueueId, fate: Fate) {
        self.queues -= 1;
        self.is_stored |= fate == Fate::Stored;
        if fate.is_refusal() {
            self.refusal = Some((queue, fate));
        }
    }
}

impl Link {
    pub fn on_pack_answered(
        &mut self,
        queue: QueueId,
        run: &Run,
        fates: &Fates,
        wire: &mut Wire,
        context: &mut Context,
    ) -> Result {
        let Role::Receiver(receiver) = &mut self.role else { return Ok(()) };
        let mut accepted = 0;
        for (sequence, position) in run.messages() {
            let Some(pending) = receiver.unconfirmed.get_mut(sequence) else { continue };
            pending.record(queue, fates.of(position));
            if pending.queues == 0 {
                let verdict = match pending.refusal {
                    Some((queue, fate)) => Verdict::for_refusal(queue, fate, context),
                    None if pending.is_stored => Verdict::Accepted,
                    None => Verdict::for_unrouted(context),
                };
                accepted += u64::from(verdict == Verdict::Accepted);
                wire.verdicts.extend(Some(pending.delivery_id), verdict);
                receiver.unconfirmed.remove(sequence);
            }
        }
        context.count(&mut wire.traffic, Figure::Confirmed, accepted);
        Ok(())
    }
}
