//! What one protocol has as text and the other in another form: UUIDs and reply addresses.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

const UUID_PREFIX: &str = "urn:uuid:";
const QUEUE_PREFIX: &str = "/queues/";
const RESERVED_IN_URIS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn uuid_to_urn(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("{UUID_PREFIX}{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}

pub fn urn_to_uuid(urn: &[u8]) -> Option<[u8; 16]> {
    let text = urn.strip_prefix(UUID_PREFIX.as_bytes()).filter(|text| text.len() == 36)?;
    let uuid = text.iter().enumerate().try_fold(0, |uuid: u128, (position, &byte)| match position {
        8 | 13 | 18 | 23 => (byte == b'-').then_some(uuid),
        _ => Some(uuid << 4 | u128::from(char::from(byte).to_digit(16)?)),
    });
    uuid.map(u128::to_be_bytes)
}

pub fn queue_to_address(queue: &[u8]) -> String {
    format!("{QUEUE_PREFIX}{}", percent_encoded(queue))
}

pub fn percent_encoded(bytes: &[u8]) -> impl std::fmt::Display {
    percent_encode(bytes, RESERVED_IN_URIS)
}

/// Any other address stays as it is.
pub fn address_to_queue(address: &[u8]) -> Cow<'_, [u8]> {
    address.strip_prefix(QUEUE_PREFIX.as_bytes()).map_or(address.into(), |queue| percent_decode(queue).into())
}
