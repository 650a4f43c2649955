pub mod amqp;
pub mod amqp10;
pub mod backup;
pub mod conversion;
pub mod files;
pub mod http;
pub mod metadata;
pub mod replication;
pub mod stream;

use warren_core::message::Message;
use warren_protocol::amqp091::Properties;

/// Parts an input that stands for several things, so that a mutation can resize one of them.
const SEPARATOR: &[u8] = b"\n--\n";

fn join(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    parts.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(SEPARATOR)
}

fn split(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// Properties that a publisher may send, and that every client can therefore read.
fn well_formed(properties: &[u8]) -> Option<Properties<'_>> {
    Properties::decode(properties).ok().filter(|it| it.headers.unwrap_or_default().validate().is_ok())
}

#[track_caller]
fn deliverable(message: &Message) -> Properties<'_> {
    well_formed(message.parts().properties).expect("the broker made properties that a client cannot read")
}
