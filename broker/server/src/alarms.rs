//! When memory or disk runs short. An alarm on any node blocks the publishers of every node, while
//! consumers go on draining.

use std::path::PathBuf;

use warren_cluster::contacts::Alarms;

use crate::config::Config;
use crate::system;

/// Room for a rollover, for segments, and for what is on its way when the alarm goes off.
const DISK_RESERVE: u64 = 128 << 20;
/// An alarm ends this far on the safe side of its threshold, so that it does not flap.
const MARGIN_PERCENT: u64 = 5;
const RESERVE_FILE: u64 = 64 << 20;
/// The reserve file, and each of the log's two files, take no more than this share of the disk.
const SET_ASIDE_DIVISOR: u64 = 8;
const CHECKS_PER_TRIM: u32 = 10;

#[derive(Clone, Copy)]
pub struct Thresholds {
    pub memory: u64,
    pub disk_free: u64,
}

impl Thresholds {
    pub fn of(config: &Config) -> Self {
        let of_memory = |ratio: f64| system::memory_limit().map(|limit| (limit as f64 * ratio) as u64);
        let of_limit = || of_memory(config.memory_alarm_ratio).unwrap_or(u64::MAX);
        let reserve = || system::disk(&config.data_dir).map_or(0, |disk| DISK_RESERVE.min(disk.size / 4));
        Self {
            memory: config.memory_alarm_bytes.unwrap_or_else(of_limit),
            disk_free: config
                .disk_alarm_bytes
                .or_else(|| of_memory(config.disk_alarm_ratio?))
                .unwrap_or_else(reserve),
        }
    }
}

/// The room that a node holds from its start, so that it can go on when the disk is full.
pub struct SetAside {
    pub wal_bytes: u64,
    pub reserve_bytes: u64,
}

impl SetAside {
    pub fn of(config: &Config) -> Self {
        let size = system::disk(&config.data_dir).map(|disk| disk.size).filter(|&size| size > 0);
        let share = size.map_or(u64::MAX, |size| size / SET_ASIDE_DIVISOR);
        if share < config.wal_bytes {
            tracing::warn!(bytes = share, "WARREN_WAL_BYTES is lowered to an eighth of the disk");
        }
        Self { wal_bytes: config.wal_bytes.min(share), reserve_bytes: RESERVE_FILE.min(share) }
    }
}

pub struct Monitor {
    thresholds: Thresholds,
    data_dir: PathBuf,
    alarms: Alarms,
    checks_in_alarm: u32,
}

impl Monitor {
    pub fn new(thresholds: Thresholds, data_dir: PathBuf) -> Self {
        Self { thresholds, data_dir, alarms: Alarms::default(), checks_in_alarm: 0 }
    }

    /// `is_refused` says that writes find no room, however much seems free.
    pub fn check(&mut self, is_refused: bool) -> Alarms {
        if self.alarms.memory {
            if self.checks_in_alarm.is_multiple_of(CHECKS_PER_TRIM) {
                system::return_free_memory();
            }
            self.checks_in_alarm = self.checks_in_alarm.wrapping_add(1);
        }
        let (used, free) =
            (system::memory_used(), system::disk(&self.data_dir).map_or(u64::MAX, |it| it.free));
        let margin = |threshold: u64, is_on: bool| threshold / 100 * MARGIN_PERCENT * u64::from(is_on);
        let Thresholds { memory, disk_free } = self.thresholds;
        let alarms = Alarms {
            memory: used > memory - margin(memory, self.alarms.memory),
            disk: is_refused || free < disk_free.saturating_add(margin(disk_free, self.alarms.disk)),
        };
        let before = std::mem::replace(&mut self.alarms, alarms);
        match (before.memory, alarms.memory) {
            (false, true) => tracing::warn!(used, threshold = memory, "memory alarm: publishers are blocked"),
            (true, false) => tracing::info!("the memory alarm has ended"),
            _ => {}
        }
        match (before.disk, alarms.disk) {
            (false, true) => {
                tracing::warn!(free, threshold = disk_free, "disk alarm: publishers are blocked")
            }
            (true, false) => tracing::info!("the disk alarm has ended"),
            _ => {}
        }
        alarms
    }
}
