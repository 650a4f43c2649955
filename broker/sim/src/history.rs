//! What the clients saw, and what must hold of it.

use std::collections::{BTreeMap, BTreeSet};

use warren_core::queue::{self, Outcome};

use crate::client::Role;
use crate::label::Label;
use crate::summary::{Milestone, Summary};

/// What has happened to one message.
struct Fate {
    role: Role,
    confirmed: bool,
    /// A consumer has acked it, or a reader has read it.
    taken: bool,
    rejected: bool,
    /// Its queue has confirmed an ack or a rejection.
    settled: bool,
    /// For each delivery that could be told from the others, how often the message had been returned.
    deliveries: Vec<u32>,
    /// It was on a disk that is gone, and nowhere else for certain.
    may_be_lost: bool,
    /// So was the record that it had been stored, or acked.
    may_repeat: bool,
}

#[derive(Default)]
pub struct History {
    pub summary: Summary,
    pub violation: Option<String>,
    fates: BTreeMap<Label, Fate>,
    /// For each consumer and publisher, the last message that came for the first time.
    latest: BTreeMap<(u64, u32), u32>,
    /// What readers found at each offset of the stream, with its timestamp.
    stream: BTreeMap<u64, (Label, u64)>,
    /// The last offset that the stream has confirmed storing under each name.
    offsets: BTreeMap<u32, u64>,
    offsets_may_be_lost: bool,
}

impl History {
    pub fn violate(&mut self, violation: String) {
        self.violation.get_or_insert(violation);
    }

    pub fn reach(&mut self, milestone: Milestone) {
        self.summary.milestones.insert(milestone);
    }

    fn fate(&mut self, label: Label) -> &mut Fate {
        self.fates.get_mut(&label).unwrap_or_else(|| panic!("nobody published {label:?}"))
    }

    pub fn publish(&mut self, label: Label, role: Role) {
        let fate = Fate {
            role,
            confirmed: false,
            taken: false,
            rejected: false,
            settled: false,
            deliveries: Vec::new(),
            may_be_lost: false,
            may_repeat: false,
        };
        self.fates.insert(label, fate);
    }

    pub fn confirm(&mut self, label: Label) {
        self.summary.confirmed += 1;
        self.fate(label).confirmed = true;
    }

    /// Not for dead letters, which may come twice and in any order.
    pub fn deliver(&mut self, consumer: u64, label: Label, past: queue::History) {
        let fate = self.fate(label);
        // A classic queue does not count returns, and marks all that it holds after a restart.
        if fate.may_repeat || past.redelivered && past.returns == 0 {
            return;
        }
        let (role, is_repeat) = (fate.role, fate.deliveries.contains(&past.returns));
        fate.deliveries.push(past.returns);
        if is_repeat {
            self.violate(format!("{role:?}: {label:?} came twice after {} returns", past.returns));
        }
        if !past.redelivered
            && self.latest.insert((consumer, label.publisher), label.sequence) > Some(label.sequence)
        {
            self.violate(format!("{role:?}: {label:?} came after a later message of its publisher"));
        }
    }

    pub fn settle(&mut self, label: Label, outcome: Outcome) {
        let fate = self.fate(label);
        fate.taken |= outcome == Outcome::Ack;
        fate.rejected |= outcome == Outcome::Reject;
    }

    /// The queue has confirmed an ack or a rejection, to a consumer that it had not cancelled. A message
    /// that came back after that would in the end be acked, and so get here, a second time.
    pub fn settlement_confirmed(&mut self, label: Label) {
        let fate = self.fate(label);
        if std::mem::replace(&mut fate.settled, true) && !fate.may_repeat {
            let role = fate.role;
            self.violate(format!("{role:?}: {label:?} came back after its ack was confirmed"));
        }
    }

    pub fn read(&mut self, offset: u64, label: Label, timestamp: u64) {
        self.fate(label).taken = true;
        if let Some(other) =
            self.stream.insert(offset, (label, timestamp)).filter(|&it| it != (label, timestamp))
        {
            self.violate(format!("offset {offset} held both {other:?} and {:?}", (label, timestamp)));
        }
    }

    pub fn offset_stored(&mut self, name: u32, offset: u64) {
        self.offsets.insert(name, offset);
    }

    pub fn stored_offset(&self, name: u32) -> Option<u64> {
        self.offsets.get(&name).copied()
    }

    pub fn offset_found(&mut self, found: Option<u64>, stored_before: Option<u64>) {
        if found < stored_before && !self.offsets_may_be_lost {
            self.violate(format!("the stream confirmed offset {stored_before:?}, and later had {found:?}"));
        }
    }

    /// The one disk of the classic queue is gone, and `held` is what the queue had.
    pub fn lose_classic(&mut self, held: &BTreeSet<Label>) {
        for (label, fate) in self.fates.iter_mut().filter(|(_, fate)| fate.role == Role::Classic) {
            fate.may_be_lost |= held.contains(label);
            fate.may_repeat |= !fate.confirmed;
        }
    }

    /// The queue goes on from a copy that may be behind, and has at least `kept`.
    pub fn fall_back(&mut self, role: Role, kept: &BTreeSet<Label>) {
        for (label, fate) in &mut self.fates {
            if fate.role == role || role == Role::DeadLetters && fate.rejected {
                fate.may_be_lost |= !kept.contains(label);
                fate.may_repeat |= fate.role == role;
            }
        }
    }

    /// The stream goes on from a copy that ends at `end` or later.
    pub fn cut_stream(&mut self, end: u64) {
        self.stream.split_off(&end);
        self.fall_back(Role::Stream, &self.stream.values().map(|&(label, _)| label).collect());
        self.offsets_may_be_lost = true;
    }

    /// For when every queue is empty, and the stream has been read.
    pub fn check(&self) -> Result<(), String> {
        let mut latest = BTreeMap::new();
        for (expected, (&offset, &(label, _))) in (0..).zip(&self.stream) {
            if offset != expected || latest.insert(label.publisher, label.sequence) >= Some(label.sequence) {
                return Err(format!("{label:?} is out of place at offset {offset}, after {expected} others"));
            }
        }
        let mut lost = self.fates.iter().filter(|(_, it)| it.confirmed && !it.taken && !it.may_be_lost);
        match lost.next() {
            None => Ok(()),
            Some((label, Fate { role, .. })) => {
                Err(format!("{} confirmed messages are lost, first {role:?}: {label:?}", 1 + lost.count()))
            }
        }
    }
}
