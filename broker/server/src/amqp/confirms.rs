//! The fate of a channel's publishes: which still wait for queues, and which acks and nacks are due.

use warren_protocol::amqp091::method::{BasicAck, BasicNack};

use crate::front::fate::Fate;
use crate::front::ledger::Ledger;

struct Pending {
    queues: u32,
    stored: bool,
    refused: bool,
    mandatory: bool,
}

#[derive(Default)]
pub struct Confirms {
    last_sequence: u64,
    /// In confirm mode: the sequence number before the one that the client calls 1.
    origin: Option<u64>,
    pending: Ledger<Pending>,
    /// Sequence numbers to answer, and whether with an ack.
    due: Vec<(u64, bool)>,
    any_refused: bool,
}

impl Confirms {
    pub fn enable(&mut self) {
        self.origin.get_or_insert(self.last_sequence);
    }

    pub fn enabled(&self) -> bool {
        self.origin.is_some()
    }

    pub fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn unconfirmed(&self) -> usize {
        if self.enabled() { self.pending.len() } else { 0 }
    }

    pub fn all_answered(&self) -> bool {
        self.pending.len() == 0
    }

    /// Whether any message was refused since the last call.
    pub fn take_refused(&mut self) -> bool {
        std::mem::take(&mut self.any_refused)
    }

    /// Starts to wait for `queues` answers, and gives the message's sequence number.
    pub fn expect(&mut self, queues: usize, mandatory: bool) -> u64 {
        self.last_sequence += 1;
        let pending = Pending { queues: queues as u32, stored: false, refused: false, mandatory };
        self.pending.push(self.last_sequence, pending);
        self.last_sequence
    }

    /// Records one queue's answer. True means that the message must now be returned to its publisher.
    ///
    /// A node that is not `in_contact` may not know of a route, so it does not vouch for an unrouted message.
    pub fn record(&mut self, sequence: u64, fate: Fate, in_contact: bool) -> bool {
        let Some(pending) = self.pending.get_mut(sequence) else { return false };
        pending.stored |= fate == Fate::Stored;
        pending.refused |= fate.is_refusal();
        pending.queues -= 1;
        if pending.queues > 0 {
            return false;
        }
        let unrouted = !pending.stored && !pending.refused;
        let accepted = if unrouted { in_contact } else { !pending.refused };
        let mandatory = pending.mandatory;
        self.pending.remove(sequence);
        self.any_refused |= !accepted;
        let confirmed = self.origin.is_some_and(|origin| sequence > origin);
        if confirmed {
            self.due.push((sequence, accepted));
        }
        mandatory && unrouted && (accepted || !confirmed)
    }

    /// Writes what is due, and gives the number of messages acked.
    ///
    /// `multiple` covers every earlier message, so answers that overtake a pending one go singly.
    pub fn write_due(&mut self, channel: u16, out: &mut Vec<u8>) -> u64 {
        let (Some(origin), false) = (self.origin, self.due.is_empty()) else { return 0 };
        self.due.sort();
        let first_pending = self.pending.first().unwrap_or(u64::MAX);
        let mut acked = 0;
        for group in self.due.chunk_by(|earlier, later| earlier.1 == later.1 && later.0 < first_pending) {
            let (sequence, accepted) = group[group.len() - 1];
            let (delivery_tag, multiple) = (sequence - origin, group.len() > 1);
            if accepted {
                acked += group.len() as u64;
                BasicAck { delivery_tag, multiple }.encode(channel, out);
            } else {
                BasicNack { delivery_tag, multiple, requeue: false }.encode(channel, out);
            }
        }
        self.due.clear();
        acked
    }

    pub fn shrink(&mut self) {
        self.pending.shrink();
        self.due.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use warren_protocol::amqp091::{Frame, Method};

    use super::*;

    /// Plays the client: every message gets one answer, the right one, and only after all its queues gave theirs.
    #[test]
    fn answers_in_any_order_reach_the_client_exactly_once() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut confirms = Confirms::default();
        let before_confirm_mode = confirms.expect(1, true);
        confirms.enable();
        let mut answers = vec![(before_confirm_mode, Fate::Full)];
        let mut unconfirmed = BTreeMap::new();
        for tag in 1..=2000_u64 {
            let fates: Vec<_> = (0..rng.usize(1..4))
                .map(|_| rng.choice([Fate::Stored, Fate::Stored, Fate::Full, Fate::NoQueue]).unwrap())
                .collect();
            let sequence = confirms.expect(fates.len(), false);
            unconfirmed.insert(tag, (sequence, !fates.contains(&Fate::Full)));
            answers.extend(fates.into_iter().map(|fate| (sequence, fate)));
        }
        answers.chunks_mut(30).for_each(|nearby| rng.shuffle(nearby));

        while !answers.is_empty() {
            for (sequence, fate) in answers.drain(..rng.usize(1..50).min(answers.len())) {
                assert!(!confirms.record(sequence, fate, true));
            }
            let mut out = Vec::new();
            confirms.write_due(1, &mut out);
            let mut input = &out[..];
            while let Some(frame) = Frame::split(&mut input, 4096).unwrap() {
                let (tag, multiple, accepted) = match Method::decode(frame.payload).unwrap() {
                    Method::BasicAck(ack) => (ack.delivery_tag, ack.multiple, true),
                    Method::BasicNack(nack) => (nack.delivery_tag, nack.multiple, false),
                    other => panic!("{other:?}"),
                };
                assert!(unconfirmed.contains_key(&tag));
                let covered = if multiple { 0..=tag } else { tag..=tag };
                for (_, (sequence, expected)) in unconfirmed.extract_if(covered, |_, _| true) {
                    assert_eq!(accepted, expected);
                    assert!(answers.iter().all(|(waiting, _)| *waiting != sequence));
                }
            }
        }
        assert!(unconfirmed.is_empty() && confirms.all_answered());
    }
}
