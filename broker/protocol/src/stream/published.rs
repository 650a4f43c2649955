//! The messages of a Publish frame, kept as they came.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::chunk::{Entry, MalformedEntry};

const NO_FILTER: i16 = -1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PublishedEntry<'a> {
    pub id: u64,
    pub filter: Option<&'a [u8]>,
    /// As it stands in a chunk.
    pub entry: &'a [u8],
    pub records: u16,
}

impl<'a> PublishedEntry<'a> {
    pub(super) fn take(input: &mut &'a [u8], has_filters: bool) -> Option<Self> {
        let id = input.try_get_u64().ok()?;
        let filter = match if has_filters { input.try_get_i16().ok()? } else { NO_FILTER } {
            NO_FILTER => None,
            length => Some(input.split_off(..usize::try_from(length).ok()?)?),
        };
        let start = *input;
        let records = Entry::take(input)?.records();
        Some(Self { id, filter, entry: &start[..start.len() - input.len()], records })
    }
}

/// A well-formed run of `publishing id, [filter value], entry`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(Bytes, bool)")]
pub struct Published(Bytes, bool);

impl Published {
    /// Version 2 of Publish has filter values.
    pub fn new(bytes: Bytes, has_filters: bool) -> Result<Self, MalformedEntry> {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            PublishedEntry::take(&mut rest, has_filters).ok_or(MalformedEntry)?;
        }
        Ok(Self(bytes, has_filters))
    }

    /// What [`Self::new`] was given.
    pub fn parts(&self) -> (&Bytes, bool) {
        (&self.0, self.1)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = PublishedEntry<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || PublishedEntry::take(&mut rest, self.1))
    }
}

impl TryFrom<(Bytes, bool)> for Published {
    type Error = MalformedEntry;

    fn try_from((bytes, has_filters): (Bytes, bool)) -> Result<Self, MalformedEntry> {
        Self::new(bytes, has_filters)
    }
}

// Payloads must never reach a log.
impl std::fmt::Debug for Published {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Published({} bytes)", self.0.len())
    }
}

#[derive(Default)]
pub struct PublishedBuilder(Vec<u8>);

impl PublishedBuilder {
    pub fn with_capacity(size: usize) -> Self {
        Self(Vec::with_capacity(size))
    }

    /// Adds the message that `write` appends, with no publishing id.
    pub fn push(&mut self, filter: Option<&[u8]>, write: impl FnOnce(&mut Vec<u8>)) {
        self.push_numbered(0, filter, write);
    }

    /// Of a filter value, only the first 32,767 bytes count.
    pub fn push_numbered(&mut self, id: u64, filter: Option<&[u8]>, write: impl FnOnce(&mut Vec<u8>)) {
        let out = &mut self.0;
        out.put_u64(id);
        let filter = filter.map(|value| &value[..value.len().min(i16::MAX as usize)]);
        out.put_i16(filter.map_or(NO_FILTER, |value| value.len() as i16));
        out.put_slice(filter.unwrap_or_default());
        let start = out.len();
        out.put_u32(0);
        write(out);
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    }

    pub fn finish(self) -> Published {
        Published(self.0.into(), true)
    }
}
