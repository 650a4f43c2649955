//! The small file that says which node a data directory belongs to.

use serde::{Deserialize, Serialize};
use warren_core::codec;
use warren_core::ids::Incarnation;

use crate::disk::write_draft;
use crate::error::Doing;
use crate::format::Format;
use crate::{Disk, Result, reserve, wal};

pub const FILE: &str = "identity";
const DRAFT: &str = "identity.new";
const FORMAT: Format = Format { magic: b"WARRENID", version: 1 };

#[derive(Serialize, Deserialize)]
struct Identity {
    latest: Incarnation,
}

/// The last run of this directory's node, if it has had one.
pub fn read(disk: &dyn Disk) -> Result<Option<Incarnation>> {
    let bytes = match disk.read_all(FILE) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.doing("read", FILE)?,
    };
    Ok(Some(FORMAT.value::<Identity>(FILE, &bytes)?.latest))
}

pub fn write(disk: &dyn Disk, latest: Incarnation) -> Result<()> {
    let bytes = FORMAT.header(&codec::encode(&Identity { latest }));
    let replace = || {
        write_draft(disk, DRAFT, FILE, &bytes)?;
        disk.rename(DRAFT, FILE).doing("write", FILE)
    };
    // A node must start on a full disk, for its consumers to make room.
    let size = bytes.len() as u64;
    reserve::drawing_on(disk, wal::SPARE, size, || reserve::drawing_on(disk, reserve::FILE, size, replace))?;
    disk.sync_names().syncing(".")
}
