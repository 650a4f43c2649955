//! The small file that says which node a data directory belongs to.

use serde::{Deserialize, Serialize};
use warren_core::codec;
use warren_core::ids::Incarnation;

use crate::error::Doing;
use crate::format::Format;
use crate::{Disk, Result, StorageError, reserve, wal};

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
    let fields = FORMAT.fields(FILE, &bytes, bytes.len().saturating_sub(Format::OVERHEAD))?;
    let identity: Identity = codec::decode(fields).map_err(|error| StorageError::damaged(FILE, error))?;
    Ok(Some(identity.latest))
}

pub fn write(disk: &dyn Disk, latest: Incarnation) -> Result<()> {
    let bytes = FORMAT.header(&codec::encode(&Identity { latest }));
    let replace = || {
        let mut draft = disk.open(DRAFT).doing("write", FILE)?;
        draft.resize(bytes.len() as u64).and_then(|()| draft.write(0, &bytes)).doing("write", FILE)?;
        draft.sync().syncing(FILE)?;
        disk.rename(DRAFT, FILE).doing("write", FILE)
    };
    // A node must start on a full disk, for its consumers to make room.
    let size = bytes.len() as u64;
    reserve::drawing_on(disk, wal::SPARE, size, || reserve::drawing_on(disk, reserve::FILE, size, replace))?;
    disk.sync_names().syncing(".")
}
