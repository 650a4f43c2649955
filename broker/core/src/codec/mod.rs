//! The encoding of everything that is stored or sent between nodes: MessagePack, with structs as
//! arrays and enum variants by name.
//!
//! An unknown variant or a surplus field is an error, so that no replica applies half of an entry.
//! `docs/formats.md` says how a type may change, and `broker/formats` checks that.

mod extensible;
pub mod shared;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use extensible::Extensible;
pub use shared::{Rope, Shared, decode_shared};

/// Above the deepest field table that a client may send, and far below what overflows a stack.
const MAX_DEPTH: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("undecodable record: {0}")]
pub struct DecodeError(#[from] rmp_serde::decode::Error);

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut out = Vec::new();
    rmp_serde::encode::write(&mut out, value).expect("our types serialise, and a Vec accepts every write");
    out
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    // The metadata's collections reserve what their count claims, so every count is first shown to be true.
    read::<IgnoredAny>(bytes)?;
    read(bytes)
}

/// Takes one value off the front. Only for a type of a fixed size.
pub(crate) fn decode_next<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T, DecodeError> {
    Ok(rmp_serde::from_read(bytes)?)
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_DEPTH);
    Ok(T::deserialize(&mut deserializer)?)
}

#[cfg(test)]
mod tests {
    use crate::metadata::Metadata;

    #[test]
    fn a_count_of_billions_takes_no_memory() {
        assert!(Metadata::restore(b"\x98\xc2\xc0\x94\xdf\xd3\x98\xc3\xa5").is_err());
    }
}
