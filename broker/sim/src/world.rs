//! The event loop: it performs the nodes' effects, as the server does with threads and sockets.

use std::collections::{BTreeMap, BTreeSet};

use warren_cluster::client::Request;
use warren_cluster::wire::{ControlMessage, Lane, PeerMessage};
use warren_cluster::{ControlInput, Effect, NodeState, ShardInput, TICK, shard_of};
use warren_core::codec;
use warren_core::ids::{Incarnation, Millis, NodeId, QueueId};
use warren_core::metadata::Metadata;
use warren_core::roster::Site;
use warren_storage::job::Job;
use warren_storage::{MemoryDisk, StorageError};

use crate::agreement::Agreement;
use crate::client::{self, Client, Role, Workload};
use crate::history::History;
use crate::host::{Host, Process, Thread};
use crate::network::Network;
use crate::summary::Milestone;
use crate::topology::{self, Topology};

/// A date in 2027, so that clocks have room to go back.
const START: Millis = 1_800_000_000_000;

enum Happening {
    Tick,
    Run(Thread),
    Arrive { from: Incarnation, to: NodeId, message: Box<PeerMessage> },
}

#[derive(Default)]
pub struct World {
    /// The true time, which no node knows.
    pub now: Millis,
    pub random: fastrand::Rng,
    pub hosts: Vec<Host>,
    pub network: Network,
    pub workload: Workload,
    pub history: History,
    pub topology: Topology,
    pub agreement: Agreement,
    /// No clock has jumped and no group has begun again, so no running consumer can have been given up.
    pub has_sound_leases: bool,
    /// By time, then in the order scheduled; each for one host.
    agenda: BTreeMap<(Millis, u64), (usize, Happening)>,
    scheduled: u64,
    runnable: BTreeSet<(usize, Thread)>,
    starts: u32,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self { now: START, random: fastrand::Rng::with_seed(seed), has_sound_leases: true, ..Self::default() }
    }

    /// Shown when one seed is replayed.
    pub fn note(&self, news: std::fmt::Arguments<'_>) {
        tracing::info!("{:>6} ms: {news}", self.now - START);
    }

    pub fn add_host(&mut self) {
        let host = self.hosts.len();
        self.hosts.push(Host::default());
        let phase = self.random.u64(..TICK);
        self.schedule(self.now + phase, host, Happening::Tick);
        self.start(host);
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.hosts.iter().filter_map(|host| host.process.as_ref())
    }

    /// The newest that any node has had.
    pub fn metadata(&self) -> &Metadata {
        self.agreement.newest().expect("the cluster has been founded")
    }

    pub fn queue(&self, role: Role) -> QueueId {
        self.workload.queues.iter().find(|it| it.1 == role).expect("every role has a queue").0
    }

    /// A host that believes that it leads the queue.
    pub fn leader(&self, queue: QueueId) -> Option<usize> {
        self.hosts.iter().position(|host| host.process.as_ref().is_some_and(|it| it.leads(queue)))
    }

    pub fn start(&mut self, host: usize) {
        if self.hosts[host].process.is_none() {
            self.starts += 1;
            let (name, client) = (format!("host-{host}"), Client::new(self.starts));
            let effects = self.hosts[host].start(name, client, self.now, &mut self.random);
            self.note(format_args!(
                "host {host} starts as {:?}, publisher {}",
                self.hosts[host].id, self.starts
            ));
            self.conclude(host, effects);
        }
    }

    /// A killed process leaves its unsynced writes in the cache. A power cut tears them.
    pub fn crash(&mut self, host: usize, loses_power: bool) {
        self.note(format_args!("host {host} {}", if loses_power { "loses power" } else { "stops" }));
        let downtime = if self.random.bool() { self.random.u64(..300) } else { self.random.u64(..6_000) };
        let host = &mut self.hosts[host];
        (host.process, host.down_until) = (None, host.down_until.max(self.now + downtime));
        if loses_power {
            host.disk.lose_power(&mut self.random);
        }
    }

    /// The host comes back under its name, with an empty disk.
    pub fn wipe(&mut self, host: usize) {
        self.crash(host, false);
        let host = &mut self.hosts[host];
        host.disk = MemoryDisk::default();
        host.former_ids.extend(host.id.take());
    }

    pub fn tell(&mut self, host: usize, input: ControlInput) {
        self.perform(host, Effect::Control(input));
    }

    pub fn publish(&mut self, host: usize, role: Role) {
        let queue = self.queue(role);
        if let Some(process) = self.hosts[host].process.as_mut().filter(|it| it.status.ready) {
            process.client.publish(queue, role, &mut self.history, &mut self.random);
            self.submit_requests(host);
        }
    }

    pub fn advance(&mut self, duration: Millis) {
        let end = self.now + duration;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), (host, happening)) = next.remove_entry();
            self.now = at;
            match happening {
                Happening::Tick => self.tick(host),
                Happening::Run(thread) => self.run(host, thread),
                Happening::Arrive { from, to, message } => {
                    if let Some(process) =
                        self.hosts[host].process.as_ref().filter(|it| it.node.me.node == to)
                    {
                        self.perform(host, Effect::received(from, *message, process.node.shards.len()));
                    }
                }
            }
        }
        self.now = end;
    }

    fn schedule(&mut self, at: Millis, host: usize, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((at, self.scheduled), (host, happening));
    }

    fn run(&mut self, host: usize, thread: Thread) {
        if self.hosts[host].holds_up(thread, self.now) {
            return self.schedule(self.now + TICK, host, Happening::Run(thread));
        }
        self.runnable.remove(&(host, thread));
        let effects = self.hosts[host].run(thread, self.now);
        if let Some(Process { node, .. }) = self.hosts[host].process.as_ref().filter(|_| effects.is_ok()) {
            match thread {
                Thread::Control if effects.iter().flatten().any(|it| matches!(it, Effect::Metadata(_))) => {
                    self.agreement.watch_control(&node.control, &mut self.history)
                }
                Thread::Shard(index) if index < node.shards.len() => {
                    self.agreement.watch_shard(&node.shards[index], &mut self.history)
                }
                Thread::Log
                    if effects
                        .iter()
                        .flatten()
                        .any(|it| matches!(it, Effect::Control(ControlInput::Checkpoint))) =>
                {
                    self.history.reach(Milestone::Rollover)
                }
                _ => {}
            }
        }
        self.conclude(host, effects);
    }

    fn tick(&mut self, host: usize) {
        self.schedule(self.now + TICK, host, Happening::Tick);
        let Host { process, down_until, .. } = &mut self.hosts[host];
        let Some(process) = process else {
            return if self.now >= *down_until {
                self.start(host)
            };
        };
        if self.now < process.frozen_until {
            return;
        }
        if process.has_finished_closing(self.now) {
            self.run(host, Thread::Log);
            return self.crash(host, false);
        }
        if process.is_stalled(self.now) {
            self.history.reach(Milestone::WatchdogFired);
        }
        if process.node.writer.is_short_of_room() {
            self.history.reach(Milestone::DiskFilled);
        }
        let shards = (0..process.node.shards.len()).map(Thread::Shard);
        let threads =
            shards.chain([Thread::Control]).chain((self.now / TICK).is_multiple_of(2).then_some(Thread::Log));
        process.ticks_due.extend(threads.clone());
        threads.for_each(|thread| self.wake(host, thread));
        self.work(host);
    }

    /// What the node's applications and administrators do in one tick.
    fn work(&mut self, host: usize) {
        let Some(process) = self.hosts[host].process.as_mut().filter(|it| it.status.ready) else { return };
        let Process { client, metadata, status, .. } = process;
        let is_blocked = status.contacts.alarms().disk;
        let workload = Workload {
            publishing: if is_blocked { 0.0 } else { self.workload.publishing },
            ..self.workload.clone()
        };
        client.act(&workload, &mut self.history, &mut self.random);
        if self.random.f64() < workload.publishing / 30.0 {
            let scratch: Vec<_> =
                metadata.queues().filter(|it| it.name.starts_with(topology::PREFIX)).collect();
            self.random.choice(scratch).into_iter().for_each(|queue| client.litter(queue.id));
        }
        if self.random.f64() < workload.administering {
            let unreachable =
                metadata.roster().active().filter(|&it| !status.contacts.is_reachable(it)).collect();
            let site = Site { node: status.node.id, unreachable };
            let (ticket, command) = self.topology.next_change(metadata, site, &mut self.random);
            self.tell(host, ControlInput::Change { command, ticket: Some(ticket) });
        }
        self.submit_requests(host);
    }

    fn submit_requests(&mut self, host: usize) {
        let Some(process) = &mut self.hosts[host].process else { return };
        let (shards, mut requests) =
            (process.node.shards.len(), std::mem::take(&mut process.client.requests));
        while let Some(shard) = requests.first().map(|request| shard_of(request.queue, shards)) {
            let is_its = |request: &mut Request| shard_of(request.queue, shards) == shard;
            let requests = requests.extract_if(.., is_its).collect();
            self.perform(host, Effect::Shard(shard, ShardInput::Requests { client: client::ID, requests }));
        }
    }

    fn conclude(&mut self, host: usize, effects: warren_storage::Result<Vec<Effect>>) {
        match effects {
            Ok(effects) => effects.into_iter().for_each(|effect| self.perform(host, effect)),
            Err(error @ (StorageError::Io { .. } | StorageError::Sync { .. }))
                if self.hosts[host].disk.has_failed() =>
            {
                self.note(format_args!("host {host}: {error}"));
                self.history.reach(Milestone::DiskStoppedNode);
                self.hosts[host].disk.repair();
                self.crash(host, self.hosts[host].is_losing_power);
            }
            // Only a start may fail for lack of room. The supervisor tries again.
            Err(error) if error.is_no_room() && self.hosts[host].process.is_none() => self.crash(host, false),
            Err(error) => {
                self.history.violate(format!("host {host} stopped: {error}"));
                self.crash(host, false);
            }
        }
    }

    fn perform(&mut self, host: usize, effect: Effect) {
        let Some(process) = &mut self.hosts[host].process else { return };
        match effect {
            Effect::Control(input) => {
                process.control_inbox.push(input);
                self.wake(host, Thread::Control);
            }
            Effect::Shard(shard, input) => {
                process.shard_inboxes[shard].push(input);
                self.wake(host, Thread::Shard(shard));
            }
            Effect::Append(append) => {
                let can_wait = append.can_wait();
                process.appends.push(append);
                if !can_wait {
                    self.wake(host, Thread::Log);
                }
            }
            Effect::Segment { shard, job } => {
                match job {
                    Job::Write { .. } => self.history.reach(Milestone::QueueSegment),
                    Job::Extend(_) => self.history.reach(Milestone::StreamSegment),
                    _ => {}
                }
                process.jobs.push_back((shard, job));
                self.wake(host, Thread::Segments);
            }
            Effect::Send { to, message } => {
                let from = process.node.me;
                self.send(host, from, to, message);
            }
            Effect::Events { events, .. } => {
                events.into_iter().for_each(|event| process.client.hear(event, &mut self.history));
                if !self.workload.fickle || self.random.u8(..4) == 0 {
                    process.client.settle(&self.workload, &mut self.history, &mut self.random);
                    self.submit_requests(host);
                }
            }
            Effect::Metadata(metadata) => process.metadata = metadata,
            Effect::Status(status) => process.status = status,
            Effect::Stream { queue, log } if self.workload.queues.contains(&(queue, Role::Stream)) => {
                process.client.reader.read(log.as_ref(), &mut self.history)
            }
            Effect::Stream { .. } => {}
            Effect::SnapshotInstalled => self.history.reach(Milestone::QueueSnapshot),
            Effect::Answer { ticket, result } => {
                process.changes_made += usize::from(result.is_ok());
                let shown = (process.status.state == NodeState::Member).then_some(&*process.metadata);
                self.topology.answered(ticket, &result, shown, &mut self.history);
            }
        }
    }

    /// Disks are slower than the network, and now and then much slower, so that a confirm that did
    /// not wait for one shows.
    fn wake(&mut self, host: usize, thread: Thread) {
        if self.runnable.insert((host, thread)) {
            let delay = match thread {
                Thread::Control | Thread::Shard(_) => self.random.u64(0..2),
                Thread::Log | Thread::Segments if self.random.u8(..20) == 0 => self.random.u64(50..400),
                Thread::Log | Thread::Segments => self.random.u64(1..20 + self.hosts[host].disk_delay),
            };
            self.schedule(self.now + delay, host, Happening::Run(thread));
        }
    }

    fn send(&mut self, host: usize, from: Incarnation, to: NodeId, mut message: PeerMessage) {
        let is_at = |host: &Host| host.id == Some(to) || host.former_ids.contains(&to);
        let Some(target) = self.hosts.iter().position(is_at) else { return };
        if self.hosts[target].process.as_ref().is_none_or(|it| it.node.me.node != to) {
            // Sometimes the machine is there to refuse the connection, and sometimes it is not.
            let is_open = self.network.connects(host, target) && self.network.connects(target, host);
            if is_open && self.random.u8(..10) == 0 {
                self.tell(host, ControlInput::Refused(to));
            }
        } else if let Some(at) =
            self.network.arrival(host, target, message.lane(), self.now, &mut self.random)
        {
            if matches!(message, PeerMessage::Control(ControlMessage::Snapshot { .. })) {
                self.history.reach(Milestone::MetadataSnapshot);
            }
            // Encoding every message would take most of the time.
            if message.lane() == Lane::Bulk || self.random.u8(..16) == 0 {
                let bytes = codec::encode(&message);
                self.history.summary.trace(bytes.len());
                message = codec::decode(&bytes).expect("a node reads what a node wrote");
            }
            self.history.summary.trace((at, target));
            self.schedule(at, target, Happening::Arrive { from, to, message: Box::new(message) });
        }
    }
}
