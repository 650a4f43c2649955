//! What a shard's links and replicas share: what the node knows, and where their output goes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use warren_core::ids::{ClientId, Incarnation, Millis, NodeId, QueueId};
use warren_core::metadata::{Command, Metadata};
use warren_storage::Disk;
use warren_storage::job::Job;
use warren_storage::segment::SegmentId;

use super::ShardInput;
use super::pacer::Pacer;
use super::room::Room;
use crate::client::{Event, Request, Ticket};
use crate::contacts::Contacts;
use crate::journal::{Journal, Mark};
use crate::wire::{PeerMessage, QueueMessage};
use crate::{ControlInput, Effect, Part, shard_of};

/// The metadata as of one index of its log.
#[derive(Clone, Default)]
pub struct View {
    pub(crate) metadata: Arc<Metadata>,
    pub(crate) index: u64,
}

impl View {
    /// `changed` lists the queues to look at again; `None` is all of them.
    pub(crate) fn input(&self, changed: Option<Arc<[QueueId]>>) -> ShardInput {
        ShardInput::Metadata { view: self.clone(), changed }
    }
}

pub(super) struct Context {
    pub me: Incarnation,
    pub index: usize,
    pub shards: usize,
    pub now: Millis,
    pub view: View,
    pub contacts: Arc<Contacts>,
    pub contact_changes: u64,
    pub disk: Arc<dyn Disk>,
    pub random: fastrand::Rng,
    pub journal: Journal,
    pub room: Room,
    pub effects: Vec<Effect>,
    /// Messages from this node to itself, which skip the network and its encoding.
    pub loopback: VecDeque<(QueueId, QueueMessage)>,
    /// For each pack of dead letters under way, the queue that they came from.
    pub forwarding: BTreeMap<Ticket, QueueId>,
    /// The queues whose turn it is to fetch a snapshot's messages.
    pub fetching: BTreeSet<QueueId>,
    pub pacer: Pacer,
    events: BTreeMap<ClientId, Vec<Event>>,
    /// Removals that wait until the write that stops using their files is on disk.
    removals: VecDeque<(Mark, Job)>,
    serial: u64,
}

impl Context {
    pub fn new(
        me: Incarnation,
        (index, shards): (usize, usize),
        disk: Arc<dyn Disk>,
        random: fastrand::Rng,
        now: Millis,
    ) -> Self {
        Self {
            me,
            index,
            shards,
            now,
            view: View::default(),
            contacts: Arc::new(Contacts::new(me, now)),
            contact_changes: 0,
            disk,
            random,
            journal: Journal::new(Part::Shard(index)),
            room: Room::default(),
            effects: Vec::new(),
            loopback: VecDeque::new(),
            forwarding: BTreeMap::new(),
            fetching: BTreeSet::new(),
            pacer: Pacer::unlimited(),
            events: BTreeMap::new(),
            removals: VecDeque::new(),
            serial: 0,
        }
    }

    /// A number that this shard has not given out before in this run.
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn send(&mut self, to: NodeId, queue: QueueId, message: QueueMessage) {
        match to == self.me.node {
            true => self.loopback.push_back((queue, message)),
            false => self.effects.push(Effect::Send { to, message: PeerMessage::Queue(queue, message) }),
        }
    }

    pub fn tell(&mut self, client: ClientId, event: Event) {
        self.events.entry(client).or_default().push(event);
    }

    /// Asks as a client would. Shards have the client ids at the top of the range.
    pub fn request(&mut self, request: Request) {
        let (client, shard) = (ClientId(u64::MAX - self.index as u64), shard_of(request.queue, self.shards));
        self.effects.push(Effect::Shard(shard, ShardInput::Requests { client, requests: vec![request] }));
    }

    /// The change may be dropped: ask again if it does not show.
    pub fn change(&mut self, command: Command) {
        self.effects.push(Effect::Control(ControlInput::Change { command, ticket: None }));
    }

    pub fn new_segment(&mut self, queue: QueueId) -> SegmentId {
        SegmentId { queue, boot: self.me.boot, serial: self.serial() }
    }

    pub fn start(&mut self, job: Job) {
        self.effects.push(Effect::Segment { shard: self.index, job });
    }

    pub fn remove_after(&mut self, mark: Mark, removal: Job) {
        self.removals.push_back((mark, removal));
    }

    pub fn finish(&mut self) -> Vec<Effect> {
        while let Some((_, removal)) = self.removals.pop_front_if(|(mark, _)| self.journal.is_synced(*mark)) {
            self.start(removal);
        }
        for (client, events) in std::mem::take(&mut self.events) {
            self.effects.push(match usize::try_from(u64::MAX - client.0) {
                Ok(shard) if shard < self.shards => Effect::Shard(shard, ShardInput::Events(events)),
                _ => Effect::Events { client, events },
            });
        }
        self.journal.lead(std::mem::take(&mut self.effects))
    }
}
