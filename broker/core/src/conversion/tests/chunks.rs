//! Offsets within a chunk, and sub-entry batches.

use std::io::Write;

use warren_protocol::stream::{Chunk, ChunkHeader, PublishedEntry};

use super::*;
use crate::conversion::from_chunk;
use crate::stream::Record;

const LIMIT: usize = 1 << 20;

fn simple(record: &[u8]) -> Vec<u8> {
    [&(record.len() as u32).to_be_bytes(), record].concat()
}

fn compress(compression: u8, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    match compression {
        1 => flate2::write::GzEncoder::new(&mut out, Default::default()).write_all(bytes).unwrap(),
        2 => snap::write::FrameEncoder::new(&mut out).write_all(bytes).unwrap(),
        3 => lz4_flex::frame::FrameEncoder::new(&mut out).auto_finish().write_all(bytes).unwrap(),
        4 => ruzstd::encoding::compress(bytes, &mut out, ruzstd::encoding::CompressionLevel::Fastest),
        _ => out.extend_from_slice(bytes),
    }
    out
}

/// The offsets and bodies, from `start` on, of a chunk at offset 10 with this batch between `a` and `z`.
fn read(compression: u8, records: u8, data: &[u8], start: u64) -> Vec<(i64, Vec<u8>)> {
    let batch = [&[0x80 | compression << 4, 0, records, 0, 0, 0, 0][..], &simple(data)].concat();
    let entries = [simple(b"a"), batch, simple(b"z")].concat();
    let (records, length) = (u32::from(records) + 2, entries.len() as u32);
    let header = ChunkHeader { entries: 3, records, first_offset: 10, length, ..ChunkHeader::default() };
    let chunk = Chunk::new([&header.encode()[..], &entries].concat().into()).unwrap();
    let offset = |message: &Message| headers(message).get("x-stream-offset").unwrap().as_i64().unwrap();
    from_chunk(&chunk, start, "stream", LIMIT)
        .map(|message| (offset(&message), message.parts().body.to_vec()))
        .collect()
}

#[test]
fn reading_starts_anywhere_in_a_batch_of_any_compression() {
    let records = [simple(b"\x00\x53\x75\xa0\x01b"), simple(b"c")].concat();
    let all: Vec<_> = (10..).zip(b"abcz".map(|letter| vec![letter])).collect();
    for compression in 0..=4 {
        for skipped in 0..=4 {
            assert_eq!(
                read(compression, 2, &compress(compression, &records), 10 + skipped),
                all[skipped as usize..]
            );
        }
    }
}

#[test]
fn a_bad_batch_is_one_opaque_message_and_keeps_its_offsets() {
    let check = |compression, data: &[u8]| {
        let expected = [(10, b"a".to_vec()), (12, data.to_vec()), (13, b"z".to_vec())];
        assert!(read(compression, 2, data, 0) == expected, "compression {compression}");
    };
    for compression in 0..=4 {
        check(compression, b"neither compressed nor records");
        check(compression, &compress(compression, &simple(b"too few")));
        check(compression, &compress(compression, &simple(b"too many").repeat(3)));
    }
    for compression in 1..=4 {
        check(compression, &compress(compression, &simple(&vec![0; LIMIT / 2]).repeat(2)));
    }
    check(7, &simple(b"unknown").repeat(2));
}

#[test]
fn a_stored_chunk_with_more_messages_than_offsets_is_refused() {
    let entry =
        PublishedEntry { id: 0, filter: None, entry: &[simple(b"a"), simple(b"b")].concat(), records: 1 };
    let bytes = Record::new(&[entry], u64::MAX - 1, 0, 16, 0).as_bytes().to_vec();
    assert!(Record::try_from(bytes::Bytes::from(bytes)).is_err());
}
