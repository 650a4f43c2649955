//! Follows a node's log of the stream, from its start.

use warren_protocol::stream::Entry;
use warren_storage::stream::LogReader;

use crate::history::History;
use crate::label::Label;

#[derive(Default)]
pub struct Reader {
    pub offset: u64,
}

impl Reader {
    pub fn read(&mut self, log: Option<&LogReader>, history: &mut History) {
        let Some(log) = log else { return self.offset = 0 };
        loop {
            let read = match log.read(self.offset, 20) {
                Ok(read) if read.is_empty() => return,
                Ok(read) => read,
                Err(error) => return history.violate(format!("a read failed: {error}")),
            };
            for chunk in read.iter().map(|placed| placed.record.chunk()) {
                if chunk.first_offset() != self.offset.max(log.bounds().first) {
                    history.violate(format!("a reader at {} got {chunk:?}", self.offset));
                }
                for (offset, entry) in (chunk.first_offset()..).zip(chunk.entries()) {
                    match if let Entry::Simple(body) = entry { Label::of(body) } else { None } {
                        Some(label) => history.read(offset, label, chunk.timestamp()),
                        None => history.violate("a stream's message was damaged".to_owned()),
                    }
                }
                self.offset = chunk.end_offset();
            }
        }
    }
}
