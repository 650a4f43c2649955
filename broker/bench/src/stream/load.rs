//! Writing and reading in the stream protocol.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut};
use warren_protocol::stream::ChunkHeader;

use super::connection::{CONFIRM, Connection, DELIVER, PUBLISH, Start};
use super::{BODY_BYTES, UNCONFIRMED};
use crate::body::Bodies;

/// Messages in a frame: the default of the Java, Go and Rust clients.
const BATCH: u64 = 100;
const WRITE_BYTES: usize = 128 << 10;
/// The start of an AMQP 1.0 data section with a four-byte length.
const DATA_SECTION: [u8; 4] = [0x00, 0x53, 0x75, 0xb0];
const CREDIT: u16 = 256;

/// Publishes until `enough` says so of the number sent, and returns how many messages once all are confirmed.
pub fn write(connection: &mut Connection, stream: &str, enough: impl Fn(u64) -> bool) -> Result<u64> {
    connection.declare_publisher(stream)?;
    let mut bodies = Bodies::new(BODY_BYTES);
    let (mut confirmed, mut finished) = (0, false);
    while !finished || confirmed < bodies.count() {
        while !finished && bodies.count() + BATCH - confirmed <= UNCONFIRMED as u64 {
            finished = enough(bodies.count() + BATCH);
            connection.send(PUBLISH, |out| put_batch(out, &mut bodies, finished));
            if connection.socket.output.len() >= WRITE_BYTES {
                connection.socket.flush()?;
            }
        }
        loop {
            // After the publisher's id and the count.
            let ids = connection.expect(CONFIRM)?.get(5..).context("a confirm is cut short")?;
            for id in ids.as_chunks().0.iter().copied().map(u64::from_be_bytes) {
                ensure!(id == confirmed, "message {id} was confirmed in place of {confirmed}");
                confirmed += 1;
            }
            if connection.socket.unread().is_empty() {
                break;
            }
        }
    }
    Ok(confirmed)
}

fn put_batch(out: &mut Vec<u8>, bodies: &mut Bodies, is_last: bool) {
    out.put_u8(0);
    out.put_u32(BATCH as u32);
    for position in 1..=BATCH {
        out.put_u64(bodies.count());
        let body = bodies.make(is_last && position == BATCH);
        out.put_u32((DATA_SECTION.len() + 4 + body.len()) as u32);
        out.put_slice(&DATA_SECTION);
        out.put_u32(body.len() as u32);
        out.put_slice(body);
    }
}

/// Reads the whole stream, and fails unless it has `written` messages, each once, whole and in order.
pub fn replay(
    connection: &mut Connection,
    stream: &str,
    written: u64,
    mut observe: impl FnMut(&ChunkHeader),
) -> Result<()> {
    connection.subscribe(stream, Start::First, CREDIT)?;
    let mut bodies = Bodies::new(BODY_BYTES);
    for chunks in 1u64.. {
        let (header, entries) = next_chunk(connection)?;
        observe(&header);
        if check_entries(entries, BODY_BYTES, &mut bodies)? {
            break;
        }
        if chunks.is_multiple_of(u64::from(CREDIT / 4)) {
            connection.credit(CREDIT / 4);
        }
    }
    ensure!(bodies.count() == written, "{written} messages were confirmed, but {} arrived", bodies.count());
    connection.unsubscribe()
}

pub fn next_chunk(connection: &mut Connection) -> Result<(ChunkHeader, &[u8])> {
    // After the subscription's id.
    let chunk = connection.expect(DELIVER)?.get(1..).unwrap_or_default();
    let header = ChunkHeader::decode(chunk).context("a chunk's header is damaged")?;
    Ok((header, &chunk[ChunkHeader::SIZE..]))
}

/// Tells whether the last message was among them. A body ends its message, whichever protocol wrote it.
fn check_entries(mut entries: &[u8], body_bytes: usize, bodies: &mut Bodies) -> Result<bool> {
    let mut last = false;
    while !entries.is_empty() {
        let size = entries.try_get_u32()? as usize;
        let Some(message) = entries.split_off(..size) else { bail!("a chunk is cut short") };
        last = bodies.expect(&message[size.saturating_sub(body_bytes)..])?;
    }
    Ok(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_passes_the_check_unless_it_is_changed() {
        let mut frame = Vec::new();
        put_batch(&mut frame, &mut Bodies::new(100), true);
        // A chunk's entries are the frame's, without their publishing ids.
        let entries: Vec<_> = frame[5..].chunks(120).flat_map(|entry| &entry[8..]).copied().collect();
        let check = |entries| check_entries(entries, 100, &mut Bodies::new(100)).ok();
        assert_eq!(check(&entries), Some(true));
        assert_eq!(check(&entries[..112]), Some(false));
        assert_eq!(check(&entries[..111]), None);
        assert_eq!(check(&entries[112..]), None);
    }
}
