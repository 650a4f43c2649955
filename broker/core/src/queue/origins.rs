//! The queue's end of its conversation with each node: which batches it has applied, and the
//! outputs that the node has yet to acknowledge. Both are replicated, so a new leader carries on.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{CancelReason, Reply};
use crate::ids::{ConsumerId, Incarnation, NodeId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    Reply {
        batch: u64,
        op: u32,
        reply: Reply,
    },
    /// The deliveries numbered `first..end`. The messages are looked up when this is sent.
    Deliver {
        consumer: ConsumerId,
        first: u64,
        end: u64,
    },
    Cancelled {
        consumer: ConsumerId,
        reason: CancelReason,
    },
    /// A member of a stream's consumer group, or a single active consumer on credit, is to start or to stop.
    Activated {
        consumer: ConsumerId,
        active: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub boot: u64,
    /// The sequence of the last batch applied.
    pub applied: u64,
    pub silent: bool,
    /// The number of the first output in `outbox`.
    pub acknowledged: u64,
    pub outbox: VecDeque<Output>,
}

impl Origin {
    /// The number that the next output will get.
    pub fn end(&self) -> u64 {
        self.acknowledged + self.outbox.len() as u64
    }

    pub(super) fn acknowledge(&mut self, received: u64) {
        let count = received.min(self.end()).saturating_sub(self.acknowledged);
        self.outbox.drain(..count as usize);
        self.acknowledged += count;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Origins(BTreeMap<NodeId, Origin>);

impl Origins {
    pub fn iter(&self) -> impl Iterator<Item = (Incarnation, &Origin)> {
        self.0.iter().map(|(&node, origin)| (Incarnation { node, boot: origin.boot }, origin))
    }

    pub fn boot_of(&self, node: NodeId) -> Option<u64> {
        self.0.get(&node).map(|origin| origin.boot)
    }

    pub fn get(&self, who: Incarnation) -> Option<&Origin> {
        self.0.get(&who.node).filter(|origin| origin.boot == who.boot)
    }

    pub fn get_mut(&mut self, who: Incarnation) -> Option<&mut Origin> {
        self.0.get_mut(&who.node).filter(|origin| origin.boot == who.boot)
    }

    pub fn begin(&mut self, who: Incarnation) {
        self.0.insert(who.node, Origin { boot: who.boot, ..Origin::default() });
    }

    pub fn is_silent(&self, node: NodeId) -> bool {
        self.0.get(&node).is_some_and(|origin| origin.silent)
    }

    pub fn send(&mut self, node: NodeId, output: Output) {
        if let Some(origin) = self.0.get_mut(&node) {
            origin.outbox.push_back(output);
        }
    }

    /// Starts a new epoch. Refusals stay, or a refused publish would pass for a confirmed one.
    pub fn restart(&mut self) {
        for origin in self.0.values_mut() {
            (origin.acknowledged, origin.silent) = (0, false);
            origin.outbox.retain(|output| {
                matches!(output, Output::Reply { reply: Reply::Rejected(_) | Reply::Refused(_), .. })
            });
        }
    }
}
