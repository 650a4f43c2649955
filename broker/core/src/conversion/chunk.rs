//! A chunk as messages.

use warren_protocol::stream::{Chunk, Entry};

use super::batch::Batch;
use super::to_091::{from_stream, opaque};
use crate::message::Message;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub bytes: &'a [u8],
    pub offset: u64,
    /// It is a whole batch that is malformed, or that decompresses to more than the limit.
    pub is_opaque: bool,
}

impl Record<'_> {
    pub fn as_091(self, stream: &str) -> Message {
        let convert = if self.is_opaque { opaque } else { from_stream };
        convert(self.bytes, self.offset, stream)
    }
}

/// The messages from offset `start` on, each converted to AMQP 0-9-1 when it is asked for.
pub fn from_chunk<'a>(
    chunk: &'a Chunk,
    start: u64,
    stream: &'a str,
    batch_limit: usize,
) -> impl Iterator<Item = Message> + Send + 'a {
    records(chunk, start, batch_limit, |record| record.as_091(stream))
}

/// What `convert` makes of each record from offset `start` on.
pub fn records<'a, T>(
    chunk: &'a Chunk,
    start: u64,
    batch_limit: usize,
    convert: impl Fn(Record<'_>) -> T + Send + 'a,
) -> impl Iterator<Item = T> + Send + 'a {
    let mut entries = chunk.entries();
    let mut next_offset = chunk.first_offset();
    let mut open: Option<Batch<'a>> = None;
    std::iter::from_fn(move || {
        loop {
            let offset = next_offset;
            if let Some(record) = open.as_mut().and_then(Batch::next_record) {
                next_offset += 1;
                if offset >= start {
                    return Some(convert(Record { bytes: record, offset, is_opaque: false }));
                }
                continue;
            }
            open = None;
            let entry = entries.next()?;
            next_offset += u64::from(entry.records());
            match entry {
                _ if next_offset <= start => {}
                Entry::Simple(record) => {
                    return Some(convert(Record { bytes: record, offset, is_opaque: false }));
                }
                Entry::Batch { compression, records, data, .. } => {
                    open = Batch::open(compression, records, data, batch_limit);
                    if open.is_none() {
                        // The batch's last offset, so that a reader that resumes after it does not get it again.
                        return Some(convert(Record {
                            bytes: data,
                            offset: next_offset - 1,
                            is_opaque: true,
                        }));
                    }
                    next_offset = offset;
                }
            }
        }
    })
}
