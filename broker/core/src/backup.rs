//! What `warrenctl` and a node say to each other under `/api/warren/backup` and `/api/warren/restore`.
//!
//! Bodies are in [`crate::codec`]'s encoding, which keeps every byte of a message and every type in a
//! field table. [`Piece`] and [`Definition`] also go into backup files: a new field or variant in
//! either needs a new version of that format.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ids::{Incarnation, Millis, QueueId};
use crate::message::Message;
use crate::metadata::Definition;
use crate::queue::{Handling, Mark, Place, Restore};
use crate::stream::Record;

/// A page ends with the piece that takes it past this size.
pub const PAGE_BYTES: usize = 1 << 20;
/// What a piece takes in a page beside its bytes.
pub const PIECE_OVERHEAD: usize = 64;
/// The most queues in a [`Check`], and the most definitions in one request.
pub const MAX_AT_ONCE: usize = 256;

/// Random, and the same in every request for one backup.
pub type BackupId = u64;

/// One step in filling a queue or a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    Message {
        message: Message,
        expires_at: Option<Millis>,
        handling: Handling,
    },
    Chunk(Record),
    /// A stream consumer's stored offset.
    Offset {
        name: String,
        offset: u64,
    },
    /// A stream publisher's last id.
    Sequence {
        name: String,
        id: u64,
    },
}

impl Piece {
    pub fn size(&self) -> usize {
        match self {
            Self::Message { message, .. } => message.as_bytes().len(),
            Self::Chunk(record) => record.as_bytes().len(),
            Self::Offset { name, .. } | Self::Sequence { name, .. } => name.len(),
        }
    }

    pub fn messages(&self) -> u64 {
        match self {
            Self::Message { .. } => 1,
            // It stands for offsets whose messages were lost.
            Self::Chunk(record) if record.chunk().entries().next().is_none() => 0,
            Self::Chunk(record) => record.chunk().records().into(),
            Self::Offset { .. } | Self::Sequence { .. } => 0,
        }
    }

    /// Of a queue's message. A stream's are not looked into.
    pub fn body_size(&self) -> usize {
        if let Self::Message { message, .. } = self { message.parts().body.len() } else { 0 }
    }

    pub fn is_for_stream(&self) -> bool {
        !matches!(self, Self::Message { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueName {
    pub vhost: String,
    pub name: String,
}

impl std::fmt::Display for QueueName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        crate::metadata::Resource::queue(&self.vhost, &self.name).fmt(f)
    }
}

/// `GET backup/definitions`: the metadata at one moment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Catalogue {
    pub definitions: Vec<Definition>,
    /// The durable ones.
    pub queues: Vec<Listed>,
    /// Exclusive and other queues that are not durable, which a backup leaves out.
    pub temporary_queues: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub id: QueueId,
    pub name: QueueName,
    pub is_stream: bool,
    pub sends_dead_letters: bool,
    pub may_get_dead_letters: bool,
}

/// A batch in a queue's log. A replica that has applied it has all that was confirmed before it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub origin: Incarnation,
    pub batch: u64,
}

/// The answer to `POST backup/mark`, whose body is a [`QueueId`]. A deleted queue gives `None`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Marked {
    pub fence: Fence,
    pub mark: Mark,
}

/// `POST backup/page`, answered by a [`Page`], or by `None` for a deleted queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PageRequest {
    pub queue: QueueId,
    pub fence: Fence,
    /// Message ids, or a stream's offsets.
    pub span: Range<u64>,
    /// Has no effect on a stream, whose offsets leave no gaps.
    pub only_dead_letters: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub pieces: Vec<Piece>,
    /// Where to go on, unless that is at or past the span's end.
    pub next: u64,
    /// Of a queue: each piece's id, and where it is.
    #[serde(default)]
    pub places: Vec<(u64, Place)>,
}

/// `POST restore/check`, which changes nothing. It is answered with a [`Vacancy`] for each queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct Check {
    pub backup: BackupId,
    pub largest_body: usize,
    pub largest_page: usize,
    /// Each with whether the backup has it as a stream.
    pub queues: Vec<(QueueName, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vacancy {
    /// Missing, empty, or begun from this same backup.
    Free,
    NotEmpty,
    /// A stream where the backup has a queue, or the reverse.
    WrongKind,
}

/// `POST restore/definitions` takes a list of them, and answers one of these for each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Imported {
    Written,
    Same,
    /// The cluster has it in another form, which stays for this reason.
    Kept(String),
    Refused(String),
}

/// `POST restore/messages`
#[derive(Debug, Serialize, Deserialize)]
pub struct Fill {
    pub queue: QueueName,
    pub restore: Restore,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Filled {
    /// How many of the backup's pieces the queue has on disk, from this request and earlier ones.
    Taken(u64),
    /// The same for a stream, and where retention now has it begin.
    Appended {
        taken: u64,
        first_offset: u64,
    },
    /// The same, and why it takes no more.
    Stopped(u64, String),
    Refused(String),
}
