//! The write-ahead log and segment files, behind a small [`Disk`] trait.
//!
//! Every file starts with a magic number and a format version, and everything in it is checksummed.
//! A write that finds no room can be made again. Any other [`StorageError`] stops the node, which
//! repairs or deletes nothing that it cannot read.

mod disk;
mod error;
mod format;
pub mod identity;
pub mod job;
mod memory;
mod pieces;
pub mod reserve;
pub mod salvage;
pub mod segment;
pub mod store;
pub mod stream;
pub mod wal;

pub use disk::{Directory, Disk, File};
pub use error::{Result, StorageError};
pub use memory::MemoryDisk;
