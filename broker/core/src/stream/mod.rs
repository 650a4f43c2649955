//! What a queue of the stream kind keeps in place of a backlog.
//!
//! Applying turns published entries into chunks, byte for byte the same on every replica. The host
//! takes them into its log, and readers go there: nothing here knows how far anyone has read.

mod carry;
mod extent;
mod filter;
mod record;
mod subscribers;
#[cfg(test)]
mod tests;
mod tracking;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use warren_protocol::stream::{Published, PublishedEntry};

pub use extent::{Bounds, Extent};
pub use filter::Filter;
pub use record::{DamagedRecord, Record};
pub use subscribers::{MAX_SUBSCRIBERS, Subscribers};
pub use tracking::MAX_NAMES;

use crate::ids::{ConsumerId, Millis};
use crate::queue::Refusal;
use tracking::Tracking;

/// A chunk is no larger than this, unless its one entry is.
const CHUNK_SIZE: usize = 256 << 10;
const CHUNK_ENTRIES: usize = 4_096;
/// A filter skips whole chunks, so smaller ones make it sharper.
const FILTERED_CHUNK_ENTRIES: usize = 128;
/// What a named publisher takes in a trailer beside its name.
const TRAILER_ENTRY: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamSettings {
    pub max_age: Option<Millis>,
    pub segment_size: u64,
    pub filter_size: u8,
}

impl Default for StreamSettings {
    fn default() -> Self {
        Self { max_age: None, segment_size: 500_000_000, filter_size: 16 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamOp {
    /// Takes a name from whoever had it. Otherwise that one's late messages would use up the ids that
    /// the new publisher is about to give to others. Answered by `Done`.
    Claim(Publisher),
    /// Answered by `Done` or `Refused`. From a named publisher, an id no higher than its last is dropped.
    Append {
        publisher: Option<Publisher>,
        #[serde(with = "shared_entries")]
        messages: Published,
    },
    StoreOffset {
        name: String,
        offset: u64,
    },
    /// Answered by `Stored`.
    QueryOffset {
        name: String,
    },
    /// A publisher's last id. Answered by `Stored`.
    QuerySequence {
        name: String,
    },
    /// Answered by `Bounds`.
    QueryBounds,
    /// Answered by `Done` or `Refused`. `Op::Cancel` or `Op::Close` ends it.
    Subscribe {
        consumer: ConsumerId,
        group: Option<Membership>,
    },
    /// A member that was told to stop has done so.
    SteppedDown {
        consumer: ConsumerId,
    },
}

/// [`Published`] in its own encoding, through [`crate::codec::shared`].
mod shared_entries {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Published;
    use crate::codec::Shared;

    pub fn serialize<S: Serializer>(messages: &Published, serializer: S) -> Result<S::Ok, S::Error> {
        let (bytes, has_filters) = messages.parts();
        (Shared(bytes.clone()), has_filters).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Published, D::Error> {
        let (Shared(bytes), has_filters) = Deserialize::deserialize(deserializer)?;
        Published::new(bytes, has_filters).map_err(D::Error::custom)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publisher {
    pub name: String,
    /// Tells it from others of the same name.
    pub token: u64,
}

/// Entries that are to share chunks.
#[derive(Default)]
pub(crate) struct Accepted<'a> {
    entries: Vec<PublishedEntry<'a>>,
    publishers: BTreeSet<&'a str>,
}

/// Of a group with a single active consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub name: String,
    /// The stream's place in its super stream, which spreads the active members.
    pub partition: Option<u32>,
}

/// A record, and the first offset of the segment that it goes in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub segment: u64,
    pub record: Record,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    pub extent: Extent,
    pub subscribers: Subscribers,
    claims: Tracking,
    sequences: Tracking,
    offsets: Tracking,
    /// For the host to take after each entry.
    #[serde(skip)]
    appended: Vec<Placed>,
}

impl Stream {
    pub(crate) fn take_appended(&mut self) -> Vec<Placed> {
        std::mem::take(&mut self.appended)
    }

    pub(crate) fn sequence(&self, name: &str) -> Option<u64> {
        self.sequences.get(name)
    }

    pub(crate) fn offset(&self, name: &str) -> Option<u64> {
        self.offsets.get(name)
    }

    pub(crate) fn store_offset(&mut self, name: &str, offset: u64) {
        self.offsets.set(name, offset);
    }

    pub(crate) fn claim(&mut self, publisher: &Publisher) {
        self.claims.set(&publisher.name, publisher.token);
    }

    pub(crate) fn forget_claims(&mut self) {
        self.claims = Tracking::default();
    }

    /// Adds to `accepted` the entries that are no repeats.
    pub(crate) fn accept<'a>(
        &mut self,
        publisher: Option<&'a Publisher>,
        messages: &'a Published,
        accepted: &mut Accepted<'a>,
    ) -> Result<(), Refusal> {
        let Some(Publisher { name, token }) = publisher else {
            accepted.entries.extend(messages.iter());
            return Ok(());
        };
        if self.claims.get(name).is_some_and(|holder| holder != *token) {
            return Err(Refusal::Superseded);
        }
        let mut last = self.sequences.get(name);
        for entry in messages.iter() {
            if last < Some(entry.id) {
                last = Some(entry.id);
                accepted.entries.push(entry);
            }
        }
        last.into_iter().for_each(|id| self.sequences.set(name, id));
        self.claims.set(name, *token);
        accepted.publishers.insert(name);
        Ok(())
    }

    pub(crate) fn append(&mut self, accepted: Accepted<'_>, settings: StreamSettings, now: Millis) {
        let trailer_length = accepted.publishers.iter().map(|name| (TRAILER_ENTRY + name.len()) as u32).sum();
        let mut entries = &accepted.entries[..];
        while !entries.is_empty() {
            let (chunk, rest) = entries.split_at(first_chunk_length(entries));
            let record =
                Record::new(chunk, self.extent.bounds().next, now, settings.filter_size, trailer_length);
            self.appended.push(Placed { segment: self.extent.push(&record, settings.segment_size), record });
            entries = rest;
        }
    }

    pub(crate) fn retain(&mut self, max_bytes: Option<u64>, settings: StreamSettings, now: Millis) {
        self.extent.retain(max_bytes, settings.max_age, now);
    }

    pub(crate) fn next_deadline(&self, settings: StreamSettings) -> Option<Millis> {
        self.extent.expires_at(settings.max_age)
    }
}

fn first_chunk_length(entries: &[PublishedEntry<'_>]) -> usize {
    let (mut size, mut limit) = (0, CHUNK_ENTRIES);
    let fits = |&(count, it): &(usize, &PublishedEntry<'_>)| {
        size += it.entry.len();
        limit = if it.filter.is_some() { FILTERED_CHUNK_ENTRIES } else { limit };
        size <= CHUNK_SIZE && count < limit
    };
    entries.iter().enumerate().take_while(fits).count().max(1)
}
