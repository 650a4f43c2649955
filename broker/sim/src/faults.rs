//! All that goes wrong in a run, and what changes in the middle of it.

use std::sync::atomic::Ordering;

use warren_cluster::ControlInput;
use warren_core::ids::Millis;

use crate::disaster;
use crate::operator::Operator;
use crate::world::World;

/// How long a node that is told to stop tries to hand its work over.
const CLOSING_TIME: Millis = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    KillInMidWrite,
    PowerCut,
    PowerCutInMidWrite,
    /// Every host loses power at once.
    Blackout,
    Stop,
    Freeze,
    /// One write or sync fails.
    FailingDisk,
    /// The same, and the power goes soon after the node has started again.
    FailingDiskThenPowerCut,
    FullDisk,
    SlowDisk,
    StalledDisk,
    StalledShard,
    /// Deliveries are held back.
    ScarceMemory,
    Isolation,
    OneWayCut,
    Partition,
    LossAndDelay,
    ClockForward,
    ClockBack,
    Wipe,
    Grow,
    Shrink,
    Convert,
}

impl Fault {
    pub const ALL: [Self; 24] = [
        Self::Kill,
        Self::KillInMidWrite,
        Self::PowerCut,
        Self::PowerCutInMidWrite,
        Self::Blackout,
        Self::Stop,
        Self::Freeze,
        Self::FailingDisk,
        Self::FailingDiskThenPowerCut,
        Self::FullDisk,
        Self::SlowDisk,
        Self::StalledDisk,
        Self::StalledShard,
        Self::ScarceMemory,
        Self::Isolation,
        Self::OneWayCut,
        Self::Partition,
        Self::LossAndDelay,
        Self::ClockForward,
        Self::ClockBack,
        Self::Wipe,
        Self::Grow,
        Self::Shrink,
        Self::Convert,
    ];

    /// Strikes `host`, if the fault is about one. One that stalls or freezes lasts for `duration`.
    pub(crate) fn inject(self, world: &mut World, operator: &mut Operator, host: usize, duration: Millis) {
        world.note(format_args!("{self:?} (host {host}, {duration} ms)"));
        if self.strike(world, operator, host, world.now + duration).is_some() {
            world.history.summary.faults.push(self);
        }
    }

    /// `None` if the fault is not possible now.
    fn strike(self, world: &mut World, operator: &mut Operator, host: usize, end: Millis) -> Option<()> {
        let hosts = 0..world.hosts.len();
        let (random, machine) = (&mut world.random, &mut world.hosts[host]);
        match self {
            Self::Kill => world.crash(host, false),
            Self::PowerCut => world.crash(host, true),
            Self::KillInMidWrite | Self::PowerCutInMidWrite => {
                machine.is_losing_power = self == Self::PowerCutInMidWrite;
                machine.disk.fail_after(random.u32(1..40));
            }
            Self::Blackout => hosts.for_each(|host| world.crash(host, true)),
            Self::Stop => {
                machine.process.as_mut()?.closing_until.get_or_insert(world.now + CLOSING_TIME);
                world.tell(host, ControlInput::Close);
            }
            Self::Freeze => machine.process.as_mut()?.frozen_until = end,
            Self::FailingDisk => {
                machine.is_losing_power = false;
                machine.disk.fail_once_after(random.u32(..40));
            }
            Self::FailingDiskThenPowerCut => {
                machine.is_losing_power = false;
                machine.disk.fail_once_after(random.u32(..4));
                world.advance(300);
                world.hosts[host].is_losing_power = true;
                world.hosts[host].disk.fail_after(world.random.u32(1..25));
            }
            Self::FullDisk => {
                // Another program on the disk may also take whatever the node frees.
                let capacity = machine.disk.used() + (random.u64(..4).pow(3) << 12);
                machine.disk.set_capacity(Some(if random.u8(..4) == 0 { 0 } else { capacity }));
                machine.disk_reserve = if random.bool() { 32 << 10 } else { 0 };
            }
            Self::SlowDisk => machine.disk_delay = random.u64(100..2_000),
            Self::StalledDisk => machine.disk_stalled_until = end,
            Self::StalledShard => machine.process.as_mut()?.shard_stalled_until = end,
            Self::ScarceMemory => machine.memory_pressure.store(random.u8(20..=100), Ordering::Relaxed),
            Self::Isolation => world.network.split(hosts, |it| it == host),
            Self::OneWayCut => {
                let (is_outward, only) = (random.bool(), random.bool().then(|| random.usize(hosts.clone())));
                for other in hosts.filter(|&other| only.is_none_or(|only| only == other)) {
                    let (from, to) = if is_outward { (host, other) } else { (other, host) };
                    world.network.cut(from, to);
                }
            }
            Self::Partition => {
                let mut order: Vec<usize> = hosts.collect();
                random.shuffle(&mut order);
                // With one host left out, that one reaches both sides.
                order.truncate(order.len() - usize::from(random.u8(..3) == 0));
                world.network.split(order.iter().copied(), |it| order[..order.len() / 2].contains(&it));
            }
            Self::LossAndDelay => world.network.unreliability = random.f64() * 0.2,
            Self::ClockForward | Self::ClockBack => {
                // From 10 ms to a day and more.
                let digits = random.u32(2..=8);
                let jump = random.i64(10..=10_i64.pow(digits));
                machine.skew += if self == Self::ClockForward { jump } else { -jump };
                world.has_sound_leases = false;
            }
            Self::Wipe => disaster::lose_one_disk(world, operator, host)?,
            Self::Grow => operator.grow(world).then_some(())?,
            Self::Shrink => operator.shrink(world, host).then_some(())?,
            Self::Convert => operator.convert(world).then_some(())?,
        }
        Some(())
    }
}

/// Ends the faults that do not end by themselves. Clocks stay as they are.
pub fn mend(world: &mut World) {
    world.note(format_args!("the network heals, and disks and memory have room"));
    world.network.heal();
    for host in &world.hosts {
        host.disk.set_capacity(None);
        host.memory_pressure.store(0, Ordering::Relaxed);
    }
}

pub fn end_all(world: &mut World) {
    mend(world);
    for host in &mut world.hosts {
        host.disk.repair();
        (host.down_until, host.disk_stalled_until, host.disk_delay) = (0, 0, 0);
        host.process.iter_mut().for_each(|it| (it.frozen_until, it.shard_stalled_until) = (0, 0));
    }
}
