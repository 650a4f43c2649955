use std::io;

use warren_core::codec::DecodeError;

pub type Result<T> = std::result::Result<T, StorageError>;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} '{file}': {cause}")]
    Io { action: &'static str, file: String, cause: io::Error },
    /// What was written may be lost, and a second try would not show it.
    #[error("cannot sync '{file}': {cause}")]
    Sync { file: String, cause: io::Error },
    #[error("'{file}' is damaged: {detail}")]
    Damaged { file: String, detail: String },
    #[error("'{file}' has format version {found}, and this build reads up to {known}: run a newer Warren")]
    NewerFormat { file: String, found: u32, known: u32 },
    /// Not damage: salvage would have nothing to repair, and could only throw it away.
    #[error(
        "'{file}' has a record that passes its checksum and that this build does not know ({cause}): run a newer Warren"
    )]
    UnknownRecord { file: String, cause: DecodeError },
    #[error("a salvage broke off: run `warren salvage` again to finish it")]
    UnfinishedSalvage,
}

impl StorageError {
    pub fn damaged(file: impl ToString, detail: impl ToString) -> Self {
        Self::Damaged { file: file.to_string(), detail: detail.to_string() }
    }

    pub fn unknown(file: impl ToString, cause: DecodeError) -> Self {
        Self::UnknownRecord { file: file.to_string(), cause }
    }

    /// Whether the same write may succeed once the disk has room.
    pub fn is_no_room(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }
}

pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, file: &str) -> Result<T>;
    fn syncing(self, file: &str) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, file: &str) -> Result<T> {
        self.map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => StorageError::damaged(file, "it is cut short"),
            io::ErrorKind::NotFound => StorageError::damaged(file, "it is missing"),
            _ => StorageError::Io { action, file: file.to_owned(), cause },
        })
    }

    fn syncing(self, file: &str) -> Result<T> {
        self.map_err(|cause| StorageError::Sync { file: file.to_owned(), cause })
    }
}
