//! This node's changes to the metadata, from being asked for until they are answered.
//!
//! A change is sent again until it applies. It applies once, because the group takes a node's
//! proposals only in rising order of their serial numbers.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use warren_core::codec;
use warren_core::ids::{Incarnation, ReplicaId};
use warren_core::metadata::{Command, Outcome};

use super::ChangeError;
use crate::Effect;
use crate::client::Ticket;

const MAX_PENDING: usize = 50_000;
const RESEND_TICKS: u32 = 10;
const GIVE_UP_TICKS: u32 = 100;
/// How long an answer waits for a peer that is in contact but slow to apply.
const PEER_PATIENCE_TICKS: u32 = 30;

/// An entry of the metadata log.
#[derive(Serialize, Deserialize)]
pub struct Proposal {
    pub origin: Incarnation,
    pub serial: u64,
    pub command: Command,
}

struct Pending {
    proposal: Proposal,
    ticket: Option<Ticket>,
    age: u32,
}

struct Answer {
    index: u64,
    ticket: Ticket,
    result: Result<Outcome, ChangeError>,
    age: u32,
}

pub(super) struct Proposals {
    me: Incarnation,
    pending: BTreeMap<u64, Pending>,
    next_serial: u64,
    /// The leader and term that has been sent the proposals below `unsent`.
    sent_to: Option<(ReplicaId, u64)>,
    unsent: u64,
    ticks_without_progress: u32,
    answers: VecDeque<Answer>,
}

pub(super) fn unavailable(ticket: Option<Ticket>) -> Option<Effect> {
    ticket.map(|ticket| Effect::Answer { ticket, result: Err(ChangeError::Unavailable) })
}

impl Proposals {
    pub fn new(me: Incarnation) -> Self {
        Self {
            me,
            pending: BTreeMap::new(),
            next_serial: 1,
            sent_to: None,
            unsent: 1,
            ticks_without_progress: 0,
            answers: VecDeque::new(),
        }
    }

    pub fn me(&self) -> Incarnation {
        self.me
    }

    /// Whether none of the node's own changes, as opposed to its clients', is under way.
    pub fn is_idle(&self) -> bool {
        self.pending.values().all(|pending| pending.ticket.is_some())
    }

    pub fn add(&mut self, command: Command, ticket: Option<Ticket>) -> bool {
        let has_room = self.pending.len() < MAX_PENDING;
        if has_room {
            self.enqueue(Pending {
                proposal: Proposal { origin: self.me, serial: 0, command },
                ticket,
                age: 0,
            });
        }
        has_room
    }

    fn enqueue(&mut self, mut pending: Pending) {
        pending.proposal.serial = self.next_serial;
        self.pending.insert(self.next_serial, pending);
        self.next_serial += 1;
    }

    /// The entries that this leader has not been sent.
    pub fn take_unsent(&mut self, leader: ReplicaId, term: u64) -> Vec<Vec<u8>> {
        if self.sent_to.replace((leader, term)) != self.sent_to {
            self.unsent = 0;
        }
        let first = std::mem::replace(&mut self.unsent, self.next_serial);
        self.pending.range(first..).map(|(_, pending)| codec::encode(&pending.proposal)).collect()
    }

    pub fn applied(&mut self, serial: u64, index: u64, result: Result<Outcome, ChangeError>) {
        self.ticks_without_progress = 0;
        if let Some(Pending { ticket: Some(ticket), .. }) = self.pending.remove(&serial) {
            self.answers.push_back(Answer { index, ticket, result, age: 0 });
        }
        // Those that it overtook can no longer apply under their old numbers.
        while let Some(overtaken) = self.pending.first_entry().filter(|entry| *entry.key() < serial) {
            let pending = overtaken.remove();
            self.enqueue(pending);
        }
    }

    /// Answers the changes up to `index`, which every peer in contact has applied.
    pub fn answer(&mut self, index: u64, effects: &mut Vec<Effect>) {
        while let Some(Answer { ticket, result, .. }) =
            self.answers.pop_front_if(|answer| answer.index <= index || answer.age >= PEER_PATIENCE_TICKS)
        {
            effects.push(Effect::Answer { ticket, result });
        }
    }

    pub fn give_up(&mut self, on_serial: impl Fn(u64) -> bool, effects: &mut Vec<Effect>) {
        let abandoned = self.pending.extract_if(.., |&serial, _| on_serial(serial));
        effects.extend(abandoned.filter_map(|(_, pending)| unavailable(pending.ticket)));
    }

    pub fn tick(&mut self, effects: &mut Vec<Effect>) {
        self.answers.iter_mut().for_each(|answer| answer.age += 1);
        self.pending.values_mut().for_each(|pending| pending.age += 1);
        let expired = self.pending.extract_if(.., |_, pending| pending.age >= GIVE_UP_TICKS);
        effects.extend(expired.filter_map(|(_, pending)| unavailable(pending.ticket)));
        self.ticks_without_progress =
            if self.pending.is_empty() { 0 } else { self.ticks_without_progress + 1 };
        if self.ticks_without_progress.is_multiple_of(RESEND_TICKS) {
            self.sent_to = None;
        }
    }
}
