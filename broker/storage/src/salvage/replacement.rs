//! Replacing some of a directory's files, so that an interruption leaves the old state or leads to the new.
//!
//! New files are written under a prefix, where a node does not see them. Then a plan is written, which
//! keeps a node from starting. Then the old files move aside, the new ones into place, and the plan goes.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_core::codec;

use crate::disk::write_draft;
use crate::error::Doing;
use crate::format::Format;
use crate::{Disk, File, Result};

const NEW: &str = "salvaged.";
const PLAN: &str = "salvage-plan";
const DRAFT: &str = "salvage-plan.new";
const FORMAT: Format = Format { magic: b"WARRENSV", version: 1 };

#[derive(Serialize, Deserialize)]
struct Plan {
    old: BTreeSet<String>,
    /// What the old files' names get in front.
    prefix: String,
    report: String,
}

/// As a [`Disk`], the new files alone.
pub struct Replacement {
    disk: Arc<dyn Disk>,
    prefix: String,
}

fn new_name(name: &str) -> String {
    format!("{NEW}{name}")
}

fn new_files(disk: &dyn Disk) -> io::Result<Vec<String>> {
    Ok(disk.list()?.iter().filter_map(|name| name.strip_prefix(NEW)).map(str::to_owned).collect())
}

impl Replacement {
    /// Clears away what an attempt that made no plan has left.
    pub fn begin(disk: Arc<dyn Disk>) -> Result<Self> {
        let names = disk.list().doing("list", ".")?;
        let number = |name: &String| name.strip_prefix("damaged-")?.split_once('.')?.0.parse::<u32>().ok();
        let prefix =
            format!("damaged-{}.", names.iter().filter_map(number).max().map_or(1, |it| u64::from(it) + 1));
        let replacement = Self { disk, prefix };
        replacement.abandon()?;
        Ok(replacement)
    }

    pub fn abandon(&self) -> Result<()> {
        self.list().doing("list", ".")?.iter().try_for_each(|name| self.remove(name).doing("remove", name))
    }

    /// What the names of the old files will begin with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Every new file must be synced. Those that they replace, and the `old` ones, are kept.
    pub fn commit(&self, mut old: BTreeSet<String>, report: String) -> Result<()> {
        let disk = &*self.disk;
        let present: BTreeSet<String> = disk.list().doing("list", ".")?.into_iter().collect();
        old.extend(self.list().doing("list", ".")?);
        old.retain(|name| present.contains(name));
        let bytes = FORMAT.header(&codec::encode(&Plan { old, prefix: self.prefix.clone(), report }));
        write_draft(disk, DRAFT, PLAN, &bytes)?;
        disk.sync_names().syncing(".")?;
        disk.rename(DRAFT, PLAN).doing("write", PLAN)
    }
}

pub fn is_unfinished(disk: &dyn Disk) -> Result<bool> {
    Ok(disk.list().doing("list", ".")?.iter().any(|name| name == PLAN))
}

/// Carries out the plan, from wherever it broke off, and returns its report.
pub fn finish(disk: &dyn Disk) -> Result<String> {
    let bytes = disk.read_all(PLAN).doing("read", PLAN)?;
    let Plan { old, prefix, report } = FORMAT.value(PLAN, &bytes)?;
    disk.sync_names().syncing(".")?;
    let present: BTreeSet<String> = disk.list().doing("list", ".")?.into_iter().collect();
    for name in old {
        let kept = format!("{prefix}{name}");
        if !present.contains(&kept) {
            disk.rename(&name, &kept).doing("rename", &name)?;
        }
    }
    disk.sync_names().syncing(".")?;
    for name in new_files(disk).doing("list", ".")? {
        disk.rename(&new_name(&name), &name).doing("rename", &name)?;
    }
    disk.sync_names().syncing(".")?;
    disk.remove(PLAN).doing("remove", PLAN)?;
    disk.sync_names().syncing(".")?;
    Ok(report)
}

impl Disk for Replacement {
    fn list(&self) -> io::Result<Vec<String>> {
        new_files(&*self.disk)
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        self.disk.size(&new_name(name))
    }

    fn read(&self, name: &str, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.disk.read(&new_name(name), offset, length)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        self.disk.open(&new_name(name))
    }

    fn allocate(&self, name: &str, size: u64) -> io::Result<()> {
        self.disk.allocate(&new_name(name), size)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(&new_name(from), &new_name(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(&new_name(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.disk.sync_names()
    }
}
