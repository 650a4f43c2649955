//! The stream protocol's frames, and a stream's chunks.

use std::io::Write;

use bytes::Bytes;
use warren_core::conversion::{from_chunk, to_stream};
use warren_core::stream::{Filter, Record};
use warren_protocol::stream::{ChunkHeader, ClientFrame, CommandVersions, Published};

use super::deliverable;
use crate::samples;

const FRAME_MAX: usize = 1 << 20;
const BATCH_LIMIT: usize = 1 << 20;
const FIRST_OFFSET: u64 = 10;

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn frame(key: u16, version: u16, fields: &[u8]) -> Vec<u8> {
    sized(&[&key.to_be_bytes(), &version.to_be_bytes(), fields].concat())
}

fn batch(compression: u8, records: [u8; 2], data: &[u8]) -> Vec<u8> {
    [&[0x80 | compression << 4][..], &records, &(BATCH_LIMIT as u32).to_be_bytes(), &sized(data)].concat()
}

/// The broker writes no client frames, so these are the short runs of fields that it accepts.
pub fn frame_seeds() -> Vec<Vec<u8>> {
    let fields: [&[u8]; 5] = [b"", b"\x01", b"\0\x01", b"\0\x01s", b"\0\0\0\x01\0\x01k"];
    let runs = (0..fields.len().pow(4)).map(|number| {
        let digits = (0..4).map(|place| number / fields.len().pow(place) % fields.len());
        digits.flat_map(|digit| fields[digit]).copied().collect::<Vec<_>>()
    });
    let runs: Vec<_> =
        runs.flat_map(|run| [[&[0; 4], &run[..]].concat(), [&run[..], &[0; 8]].concat(), run]).collect();
    let mut seeds = Vec::new();
    for key in CommandVersions::supported().flat_map(|it| [it.key, it.key | 0x8000]) {
        let frames = runs.iter().map(|run| frame(key, 1, run));
        seeds.extend(frames.filter(|it| ClientFrame::split(&mut &it[..], FRAME_MAX).is_ok()).take(2));
    }
    for (version, filter) in [(1, &b""[..]), (2, b"\0\x02eu")] {
        let entries =
            [sized(b"one"), batch(0, [0, 1], &sized(b"two"))].map(|it| [&[0; 8], filter, &it].concat());
        seeds.push(frame(2, version, &[&[1, 0, 0, 0, 2][..], &entries.concat()].concat()));
    }
    seeds
}

pub fn stream_frames(mut input: &[u8]) {
    while let Ok(Some(frame)) = ClientFrame::split(&mut input, FRAME_MAX) {
        let ClientFrame::Publish { messages, .. } = frame else { continue };
        assert_eq!(messages.split_while(|_, _| true).0, messages);
        let published = Published::new(messages.as_bytes().to_vec().into(), messages.has_filters()).unwrap();
        let entries: Vec<_> = published.iter().collect();
        assert!(entries.iter().map(|entry| entry.id).eq(messages.ids()));
        if (1..=usize::from(u16::MAX)).contains(&entries.len()) {
            let stored = Record::new(&entries, FIRST_OFFSET, 0, 16, 0).detached();
            assert!(stored.chunk().entries().map(|it| it.records()).eq(entries.iter().map(|it| it.records)));
            let mut values = entries.iter().filter_map(|entry| entry.filter);
            assert!(values.all(|value| stored.may_match(&Filter::new([value], false))));
        }
    }
}

pub fn record(first_offset: u64) -> Record {
    let properties = samples::properties();
    let published =
        to_stream(&samples::pack_of(&[&properties[0], &properties[2]].map(|it| samples::parts(it))));
    Record::new(&published.iter().collect::<Vec<_>>(), first_offset, first_offset, 16, 0)
}

pub fn record_seeds() -> Vec<Vec<u8>> {
    vec![record(FIRST_OFFSET).as_bytes().to_vec()]
}

/// Sets both checksums of a record, and the length of its entries.
pub fn repair_record(bytes: &mut [u8]) -> Option<()> {
    let chunk = 5 + usize::from(*bytes.get(4)?);
    let (head, entries) = bytes.split_at_mut_checked(chunk + ChunkHeader::SIZE)?;
    let (crc, length) = (crc32fast::hash(entries), entries.len() as u32);
    let header = ChunkHeader { crc, length, ..ChunkHeader::decode(&head[chunk..])? };
    head[chunk..].copy_from_slice(&header.encode());
    let crc = crc32fast::hash(&head[4..]);
    head[..4].copy_from_slice(&crc.to_le_bytes());
    Some(())
}

pub fn stream_record(input: &[u8]) {
    let mut bytes = input.to_vec();
    repair_record(&mut bytes);
    if let Ok(record) = Record::try_from(Bytes::from(bytes)) {
        record.may_match(&Filter::new(["eu"], true));
        read(&record);
    }
}

/// A compression, a count of records, and the data.
pub fn batch_seeds() -> Vec<Vec<u8>> {
    let records = [sized(b"\x00\x53\x75\xa0\x01a"), sized(&b"again and ".repeat(30))].concat();
    let compress = |compression| {
        let mut out = vec![compression, 0, 2];
        match compression {
            1 => flate2::write::GzEncoder::new(&mut out, Default::default()).write_all(&records).unwrap(),
            2 => snap::write::FrameEncoder::new(&mut out).write_all(&records).unwrap(),
            3 => lz4_flex::frame::FrameEncoder::new(&mut out).auto_finish().write_all(&records).unwrap(),
            4 => ruzstd::encoding::compress(
                &records[..],
                &mut out,
                ruzstd::encoding::CompressionLevel::Fastest,
            ),
            _ => out.extend_from_slice(&records),
        }
        out
    };
    (0..=4).map(compress).collect()
}

pub fn sub_entry_batch(input: &[u8]) {
    let &[compression, high, low, ref data @ ..] = input else { return };
    let entry = [&[0; 8][..], &batch(compression & 7, [high, low], data)].concat();
    if let Ok(published) = Published::new(entry.into(), false) {
        let record = Record::new(&published.iter().collect::<Vec<_>>(), FIRST_OFFSET, 0, 16, 0);
        assert_eq!(read(&record).last(), Some(&(record.chunk().end_offset() - 1)));
    }
}

/// Returns the offsets that a 0-9-1 consumer is given.
fn read(record: &Record) -> Vec<u64> {
    let offset = |message| {
        let header = deliverable(&message).headers.unwrap().get("x-stream-offset").unwrap();
        header.to_value().unwrap().as_i64().unwrap().cast_unsigned()
    };
    let offsets: Vec<_> = from_chunk(record.chunk(), 0, "stream", BATCH_LIMIT).map(offset).collect();
    let span = record.chunk().first_offset()..record.chunk().end_offset();
    assert!(offsets.is_sorted_by(|a, b| a < b) && offsets.iter().all(|offset| span.contains(offset)));
    offsets
}
