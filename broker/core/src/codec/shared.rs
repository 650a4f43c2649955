//! Large runs of bytes that pass through the codec by reference count. A message of 16 MiB would otherwise be
//! copied for the log, for each checkpoint and for each peer.
//!
//! Mark a field with `#[serde(with = "codec::shared")]`; its encoding stays the same. Serde hands only slices
//! across, so their owner travels in a thread-local, and is recognised by its address.

use std::cell::RefCell;
use std::{fmt, io};

use bytes::Bytes;
use serde::de::{DeserializeOwned, Error, Visitor};
use serde::{Deserializer, Serialize, Serializer};

use super::DecodeError;

/// Less is cheaper to copy.
const WORTH_SHARING: usize = 64 << 10;

thread_local! {
    static BEING_WRITTEN: RefCell<Option<Bytes>> = const { RefCell::new(None) };
    static BEING_READ: RefCell<Option<Bytes>> = const { RefCell::new(None) };
}

pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    if bytes.len() < WORTH_SHARING {
        return serializer.serialize_bytes(bytes);
    }
    BEING_WRITTEN.set(Some(bytes.clone()));
    let result = serializer.serialize_bytes(bytes);
    BEING_WRITTEN.set(None);
    result
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    deserializer.deserialize_bytes(Sharing)
}

/// For a type that checks its bytes, with `#[serde(try_from = "Shared")]`.
#[derive(Serialize, serde::Deserialize)]
pub struct Shared(#[serde(with = "self")] pub Bytes);

struct Sharing;

impl Visitor<'_> for Sharing {
    type Value = Bytes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E: Error>(self, part: &[u8]) -> Result<Bytes, E> {
        // A slice keeps all of its source alive, so it must be most of it.
        let is_most_of = |source: &&Bytes| {
            let (outer, inner) = (source.as_ptr_range(), part.as_ptr_range());
            outer.start <= inner.start && inner.end <= outer.end && 2 * part.len() >= source.len()
        };
        let slice =
            BEING_READ.with_borrow(|source| source.as_ref().filter(is_most_of).map(|it| it.slice_ref(part)));
        Ok(slice.unwrap_or_else(|| Bytes::copy_from_slice(part)))
    }
}

/// Like [`super::decode`], but the value may keep `source` alive instead of copying from it.
/// It reads in one pass, so it is not for the metadata's own collections.
pub fn decode_shared<T: DeserializeOwned>(source: &Bytes) -> Result<T, DecodeError> {
    BEING_READ.set((source.len() >= WORTH_SHARING).then(|| source.clone()));
    let result = super::read(source);
    BEING_READ.set(None);
    result
}

/// Encoded values, in which large runs of bytes stay where they were.
#[derive(Default)]
pub struct Rope {
    own: Vec<u8>,
    /// Each with the position in `own` where it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_size: usize,
}

impl Rope {
    pub fn len(&self) -> usize {
        self.own.len() + self.shared_size
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.parts_from(0, 0)
    }

    fn parts_from(&self, mut start: usize, first_shared: usize) -> impl Iterator<Item = &[u8]> {
        let shared = &self.shared[first_shared..];
        let last = &self.own[shared.last().map_or(start, |&(at, _)| at)..];
        let pairs = shared
            .iter()
            .flat_map(move |(at, bytes)| [&self.own[std::mem::replace(&mut start, *at)..*at], bytes]);
        pairs.chain([last])
    }

    /// Adds a header and then the value. `header` gets the value's encoding.
    pub fn push<const N: usize>(
        &mut self,
        value: &impl Serialize,
        header: impl FnOnce(&mut dyn Iterator<Item = &[u8]>) -> [u8; N],
    ) {
        let (start, first_shared) = (self.own.len(), self.shared.len());
        self.own.extend_from_slice(&[0; N]);
        rmp_serde::encode::write(self, value).expect("our types serialise, and a rope accepts every write");
        let header = header(&mut self.parts_from(start + N, first_shared));
        self.own[start..start + N].copy_from_slice(&header);
    }
}

impl io::Write for Rope {
    #[inline]
    fn write(&mut self, part: &[u8]) -> io::Result<usize> {
        let owner = || BEING_WRITTEN.take().filter(|bytes| std::ptr::eq(&bytes[..], part));
        match (part.len() >= WORTH_SHARING).then(owner).flatten() {
            Some(bytes) => {
                self.shared_size += bytes.len();
                self.shared.push((self.own.len(), bytes));
            }
            None => self.own.extend_from_slice(part),
        }
        Ok(part.len())
    }

    #[inline]
    fn write_all(&mut self, part: &[u8]) -> io::Result<()> {
        self.write(part).map(drop)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::encode;
    use super::*;

    fn run(size: usize) -> Bytes {
        (0..size).map(|it| it as u8).collect()
    }

    #[test]
    fn a_rope_holds_the_ordinary_encoding_and_copies_nothing_large() {
        let (small, large) = (run(10), run(WORTH_SHARING));
        let (mut rope, mut expected) = (Rope::default(), Vec::new());
        for runs in [vec![&large, &small, &large], vec![&small], vec![&large]] {
            let plain = encode(&runs);
            let shared: Vec<_> = runs.into_iter().cloned().map(Shared).collect();
            rope.push(&shared, |parts| parts.flatten().count().to_le_bytes());
            expected.extend(plain.len().to_le_bytes().into_iter().chain(plain));
        }
        assert!(rope.parts().flatten().eq(&expected) && rope.len() == expected.len());
        assert_eq!(rope.parts().filter(|part| part.as_ptr() == large.as_ptr()).count(), 3);
    }

    #[test]
    fn decoding_shares_only_what_is_most_of_its_source() {
        let runs = [run(WORTH_SHARING), run(3 * WORTH_SHARING)];
        let source = Bytes::from(encode(&runs));
        let decoded = decode_shared::<[Shared; 2]>(&source).unwrap().map(|it| it.0);
        assert_eq!(decoded, runs);
        assert_eq!(decoded.map(|it| source.as_ptr_range().contains(&it.as_ptr())), [false, true]);
    }
}
