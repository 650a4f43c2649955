//! The failure detector: one heartbeat for each pair of nodes, however many groups they share.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use warren_core::ids::{Incarnation, Millis, NodeId};

/// A thread that spends this long on one batch makes the node give up its leaderships.
pub const STALL: Millis = 5_000;
pub(crate) const HEARTBEAT_TICKS: u64 = 2;
/// Counted in ticks, not time, so that a node that was itself held up does not blame its peers.
const SILENT_TICKS: u32 = 15;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    /// How far the sender has applied the metadata log.
    pub applied: u64,
    pub closing: bool,
    pub vitals: Vitals,
}

/// What a node's host measures of it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// The disk or one of the shards makes no progress.
    pub stalled: bool,
    pub alarms: Alarms,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarms {
    pub memory: bool,
    pub disk: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// Up, but about to stop: it should lead nothing.
    Closing,
    Stalled,
    Silent,
    /// Nothing listens at its address.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contact {
    pub boot: u64,
    pub health: Health,
    /// When `health` last changed.
    pub since: Millis,
    pub alarms: Alarms,
}

impl Contact {
    fn is_reachable(&self) -> bool {
        matches!(self.health, Health::Up | Health::Closing)
    }
}

/// What a node knows of the others, and of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contacts {
    known: BTreeMap<NodeId, Contact>,
    started: Millis,
}

impl Contacts {
    pub(crate) fn new(me: Incarnation, now: Millis) -> Self {
        Self {
            known: [(
                me.node,
                Contact { boot: me.boot, health: Health::Up, since: now, alarms: Alarms::default() },
            )]
            .into(),
            started: now,
        }
    }

    pub fn get(&self, node: NodeId) -> Contact {
        self.known.get(&node).copied().unwrap_or(Contact {
            boot: 0,
            health: Health::Silent,
            since: self.started,
            alarms: Alarms::default(),
        })
    }

    pub fn is_reachable(&self, node: NodeId) -> bool {
        self.get(node).is_reachable()
    }

    pub fn can_lead(&self, node: NodeId) -> bool {
        self.get(node).health == Health::Up
    }

    /// This node is among them.
    pub fn reachable(&self) -> impl Iterator<Item = NodeId> {
        self.known.iter().filter(|(_, contact)| contact.is_reachable()).map(|(&node, _)| node)
    }

    /// The alarms that any node in contact has raised.
    pub fn alarms(&self) -> Alarms {
        let any =
            |is_on: fn(Alarms) -> bool| self.known.values().any(|it| it.is_reachable() && is_on(it.alarms));
        Alarms { memory: any(|alarms| alarms.memory), disk: any(|alarms| alarms.disk) }
    }

    pub fn has_majority(&self, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        nodes.into_iter().map(|node| if self.is_reachable(node) { 1 } else { -1 }).sum::<i32>() > 0
    }

    /// A node that restarted is both lost and found.
    pub(crate) fn changes_since(&self, earlier: &Self) -> Changes {
        let only_in = |this: &Self, that: &Self| {
            let differs =
                |&node: &NodeId| !that.is_reachable(node) || that.get(node).boot != this.get(node).boot;
            this.reachable().filter(differs).collect()
        };
        Changes { lost: only_in(earlier, self), found: only_in(self, earlier) }
    }
}

pub(crate) struct Changes {
    pub lost: Vec<NodeId>,
    pub found: Vec<NodeId>,
}

#[derive(Default)]
struct Watch {
    silent_ticks: u32,
    applied: u64,
}

pub(crate) struct Detector {
    pub contacts: Contacts,
    peers: BTreeMap<NodeId, Watch>,
}

impl Detector {
    pub fn new(me: Incarnation, now: Millis) -> Self {
        Self { contacts: Contacts::new(me, now), peers: BTreeMap::new() }
    }

    /// Returns whether the peer was out of contact until now.
    pub fn heard(&mut self, from: Incarnation, heartbeat: Heartbeat, now: Millis) -> bool {
        let before = self.contacts.get(from.node);
        if from.boot < before.boot {
            return false;
        }
        let health = match heartbeat {
            Heartbeat { vitals: Vitals { stalled: true, .. }, .. } => Health::Stalled,
            Heartbeat { closing: true, .. } => Health::Closing,
            _ => Health::Up,
        };
        self.set(from, health, now);
        self.set_alarms(from.node, heartbeat.vitals.alarms);
        self.peers.entry(from.node).or_default().silent_ticks = 0;
        self.note_applied(from.node, heartbeat.applied);
        from.boot > before.boot || matches!(before.health, Health::Silent | Health::Gone)
    }

    pub fn refused(&mut self, node: NodeId, now: Millis) {
        self.set(Incarnation { node, boot: self.contacts.get(node).boot }, Health::Gone, now);
    }

    pub fn set(&mut self, who: Incarnation, health: Health, now: Millis) {
        let before = self.contacts.get(who.node);
        if (before.boot, before.health) != (who.boot, health) {
            self.contacts.known.insert(who.node, Contact { boot: who.boot, health, since: now, ..before });
        }
    }

    pub fn set_alarms(&mut self, node: NodeId, alarms: Alarms) {
        self.contacts.known.entry(node).and_modify(|contact| contact.alarms = alarms);
    }

    pub fn tick(&mut self, now: Millis) {
        for (node, watch) in &mut self.peers {
            watch.silent_ticks = watch.silent_ticks.saturating_add(1);
            if watch.silent_ticks == SILENT_TICKS
                && let Some(contact) =
                    self.contacts.known.get_mut(node).filter(|it| it.health != Health::Gone)
            {
                (contact.health, contact.since) = (Health::Silent, now);
            }
        }
    }

    pub fn note_applied(&mut self, node: NodeId, index: u64) {
        if let Some(watch) = self.peers.get_mut(&node) {
            watch.applied = watch.applied.max(index);
        }
    }

    /// How far each peer in contact has applied the metadata log.
    pub fn applied(&self) -> impl Iterator<Item = u64> {
        self.peers
            .iter()
            .filter(|(node, _)| self.contacts.is_reachable(**node))
            .map(|(_, watch)| watch.applied)
    }

    pub fn forget(&mut self, is_former: impl Fn(NodeId) -> bool) {
        self.peers.retain(|&node, _| !is_former(node));
        self.contacts.known.retain(|&node, _| !is_former(node));
    }
}
