//! Making a damaged data directory start again, offline, with all that still passes its checksum.
//!
//! A replica that has forgotten entries or votes must never meet its old group. So a member of a
//! cluster is repaired only if the damage is to queues that it alone holds. Otherwise its peers refill
//! an empty node, and the directory can become a cluster of its own, for the sake of its classic queues.

mod copies;
mod gather;
mod output;
mod replica;
mod report;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeMap;
use std::sync::Arc;

use warren_core::ids::{ClusterId, Incarnation, NodeId, QueueId, ReplicaId};
use warren_core::metadata::QueueRecord;
use warren_storage::salvage::{self, Replacement, damage_in};
use warren_storage::segment::{self, SegmentId};
use warren_storage::{Disk, Result, StorageError, identity, stream, wal};

pub use report::{Fate, Report, Verdict};

use crate::journal::Record;
use gather::Gathered;
use output::Output;
use replica::Remains;
use topology::Topology;

/// An empty file of this name marks a directory that was detached from its cluster.
pub const DETACHED: &str = "detached";
/// More starts than a node can have made that its log does not show.
const UNRECORDED_BOOTS: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub struct Options {
    pub dry_run: bool,
    /// Allows a member that cannot rejoin its cluster to become a cluster of its own.
    pub detach: bool,
    pub seed: u64,
}

/// May be interrupted and repeated. Until new files are whole and synced, no old one is touched.
pub fn run(disk: Arc<dyn Disk>, options: Options) -> Result<Report> {
    if salvage::is_unfinished(&*disk)? {
        let verdict =
            if options.dry_run { Verdict::Unfinished } else { Verdict::Finished(salvage::finish(&*disk)?) };
        return Ok(Report::new(verdict));
    }
    let survey = Survey::of(&disk)?;
    if survey.damage.is_empty() {
        return Ok(Report::new(Verdict::Healthy));
    }
    let verdict = match survey.can_stay() {
        true => Verdict::Repaired,
        false if options.detach => Verdict::Detached,
        false => Verdict::Refused,
    };
    let is_real = !options.dry_run && verdict != Verdict::Refused;
    let replacement = is_real.then(|| Replacement::begin(disk.clone()).map(Arc::new)).transpose()?;
    let kept_as = replacement.as_ref().map(|it| it.prefix().to_owned());
    let mut report = Report { kept_as, ..Report::new(verdict) };
    let mut random = fastrand::Rng::with_seed(options.seed);
    let rebuild = || {
        let mut output = Output::new(replacement.clone(), &survey.segments, random.u64(..))?;
        survey.rebuild(&disk, &mut output, &mut report, &mut random)?;
        Ok(output)
    };
    // What could not be finished must not keep the disk full.
    let output =
        rebuild().inspect_err(|_: &StorageError| replacement.iter().for_each(|it| _ = it.abandon()))?;
    output.commit(&*disk, &report)?;
    Ok(report)
}

/// What a directory holds, and what is wrong with it.
struct Survey {
    damage: Vec<StorageError>,
    last_run: Option<Incarnation>,
    /// The directory's node, if anything tells.
    me: Option<NodeId>,
    has_log_losses: bool,
    is_topology_broken: bool,
    topology: Topology,
    queues: BTreeMap<QueueId, Remains>,
    segments: Vec<SegmentId>,
}

impl Survey {
    fn of(disk: &Arc<dyn Disk>) -> Result<Self> {
        let identity = damage_in(identity::read(&**disk))?;
        let (Gathered { control, replicas, losses, .. }, mut damage) = Gathered::read(&**disk)?;
        let (mut segments, mut stream_files) = (segment::list(&**disk)?, stream::list(&**disk)?);
        segments.sort_unstable();
        stream_files.sort_unstable();
        stream_files.dedup();
        segments.iter().try_for_each(|segment| segment.refuse_newer(&**disk))?;
        stream_files.iter().try_for_each(|file| file.refuse_newer(&**disk))?;

        let is_used = control.saved.is_some() || !segments.is_empty() || !stream_files.is_empty();
        let last_run = identity.as_ref().ok().copied().flatten();
        match identity {
            Ok(None) if is_used => damage.push(StorageError::damaged(identity::FILE, "it is missing")),
            // No node has got as far as to use the directory.
            Ok(None) if wal::files(&**disk)?.iter().all(|name| name == wal::SPARE) => damage.clear(),
            Ok(_) => {}
            Err(error) => damage.push(error),
        }

        let mut queues: BTreeMap<QueueId, Remains> = BTreeMap::new();
        for (queue, trail) in replicas {
            queues.insert(queue, Remains { trail, ..Remains::default() });
        }
        segments.iter().for_each(|&segment| queues.entry(segment.queue).or_default().segments.push(segment));
        stream_files
            .iter()
            .for_each(|&file| queues.entry(file.log.queue).or_default().stream_files.push(file));
        // With a whole log, files that it does not speak of are what a crash left behind.
        queues.retain(|_, remains| losses > 0 || remains.trail.saved.is_some());
        for remains in queues.values_mut() {
            remains.is_broken = remains.trail.is_broken(losses);
            damage.extend(remains.verify(disk)?);
        }

        let is_topology_broken = losses > 0 && control.is_broken(losses);
        let topology = Topology::replay(control)?;
        let of_replica = queues.values().find_map(|it| Some(it.trail.saved.as_ref()?.id.node()));
        let me = last_run.map(|it| it.node).or(of_replica).or_else(|| topology.lone_node(None));
        let has_log_losses = losses > 0;
        Ok(Self { damage, last_run, me, has_log_losses, is_topology_broken, topology, queues, segments })
    }

    fn is_lone(&self) -> bool {
        self.topology.lone_node(self.me).is_some()
    }

    /// Whether no other node counts on anything that this one has lost.
    fn can_stay(&self) -> bool {
        let is_own = |(&queue, remains): (&QueueId, &Remains)| {
            let (Some(saved), Some(record)) =
                (&remains.trail.saved, self.topology.metadata().queue_by_id(queue))
            else {
                return false;
            };
            record.placement.replicas.iter().map(|it| it.id).eq([saved.id])
                && saved.group.as_ref().is_none_or(|group| group.members().all().eq([saved.id]))
        };
        let is_whole = self.me.is_some() && !self.has_log_losses && !self.topology.is_lost();
        self.is_lone() || is_whole && self.queues.iter().filter(|(_, it)| it.is_harmed()).all(is_own)
    }

    fn rebuild(
        mut self,
        disk: &Arc<dyn Disk>,
        output: &mut Output,
        report: &mut Report,
        random: &mut fastrand::Rng,
    ) -> Result<()> {
        report.damage = self.damage.iter().map(StorageError::to_string).collect();
        report.notes = self.notes();
        let is_detached = report.verdict != Verdict::Repaired;
        let me = self.identify(output, is_detached, random)?;
        let before = self.topology.metadata().clone();
        if is_detached {
            self.topology.detach(me.node);
            output.mark_detached()?;
        }

        // A queue can have lost its every record.
        let is_here = |queue: &&Arc<QueueRecord>| queue.durable && queue.placement.on(me.node).is_some();
        for queue in before.queues().filter(is_here).filter(|_| self.has_log_losses) {
            self.queues.entry(queue.id).or_insert_with(|| Remains { is_broken: true, ..Remains::default() });
        }
        for (queue, mut remains) in std::mem::take(&mut self.queues) {
            let known = before.queue_by_id(queue).and(self.topology.metadata().queue_by_id(queue)).cloned();
            let is_nameless = known.is_none();
            let record = match known {
                Some(record) if !record.durable => continue,
                _ if !is_detached && !remains.is_harmed() && (!is_nameless || !self.is_topology_broken) => {
                    remains.keep(queue, output)?;
                    continue;
                }
                Some(record) => record,
                None if self.is_topology_broken => {
                    self.topology.declare_nameless(queue, remains.apparent_kind()?, me.node)?
                }
                // It has been deleted.
                None => continue,
            };
            let id = record.placement.on(me.node).map_or(ReplicaId::founding(me.node), |replica| replica.id);
            let fate = remains.restore((queue, &record, id), disk, output)?;
            report.queues.push(Fate { is_nameless, ..fate });
        }

        let control = match is_detached || self.is_topology_broken {
            true => Some(self.topology.into_alone(me, is_detached.then(|| ClusterId(random.u128(1..))))?),
            false => self.topology.into_unchanged(),
        };
        control.map_or(Ok(()), |saved| output.log(&Record::Control(saved)))
    }

    /// Writes a new identity, unless the old one serves.
    fn identify(
        &self,
        output: &Output,
        is_detached: bool,
        random: &mut fastrand::Rng,
    ) -> Result<Incarnation> {
        // A node that its cluster has let go cannot be a member under that id again.
        let roster = self.topology.metadata().roster();
        let is_former = |node| roster.has_ended(Incarnation { node, boot: u64::MAX });
        let node = self.me.filter(|&node| !(is_detached && is_former(node)));
        let node = node.unwrap_or_else(|| NodeId::from_random(random.u64(..)));
        if let Some(last_run) = self.last_run.filter(|it| it.node == node) {
            return Ok(last_run);
        }
        let boots = self.segments.iter().map(|segment| segment.boot).chain(self.last_run.map(|it| it.boot));
        let me = Incarnation {
            node,
            boot: boots.fold(self.topology.recorded_boot(node), u64::max) + UNRECORDED_BOOTS,
        };
        output.set_identity(me)?;
        Ok(me)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.topology.is_lost() {
            notes.push(
                "The users and the topology are lost, and with them whether the node had peers. The next start \
                 makes the default user.",
            );
        } else if self.is_topology_broken {
            notes.push(
                "Changes to users and the topology may have been in the lost part of the log: check them.",
            );
        }
        let mut notes: Vec<String> = notes.into_iter().map(str::to_owned).collect();
        if let skipped @ 1.. = self.topology.skipped() {
            notes.push(format!(
                "{skipped} later changes, such as declaring or deleting a queue, cannot be applied."
            ));
        }
        notes
    }
}
