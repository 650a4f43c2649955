//! What a backup reads from a stream, and what a restore puts back.
//!
//! Chunks go back whole. Publishing their messages again would give them new offsets and times, and no
//! filter values, of which a chunk keeps only a Bloom filter.

use super::{Extent, Placed, Stream, StreamSettings};
use crate::backup::Piece;
use crate::stream::Bounds;

/// Clients take offsets as signed, and appending must not be able to overflow one.
const MAX_OFFSET: u64 = 1 << 62;

impl Stream {
    pub(crate) fn names(&self) -> Vec<Piece> {
        let offsets = self.offsets.oldest_first().map(|(name, offset)| Piece::Offset { name, offset });
        offsets.chain(self.sequences.oldest_first().map(|(name, id)| Piece::Sequence { name, id })).collect()
    }

    /// Returns false for a piece that cannot come next.
    pub(crate) fn restore(&mut self, piece: &Piece, settings: StreamSettings) -> bool {
        match piece {
            Piece::Chunk(record) => {
                let (first, next) = (record.chunk().first_offset(), self.extent.bounds().next);
                if first < next || record.chunk().end_offset() > MAX_OFFSET {
                    return false;
                }
                // Retention had removed all that came before this chunk.
                if first > next {
                    self.extent = Extent::of(Bounds { first, last_chunk: first, next: first }, []);
                }
                let segment = self.extent.push(record, settings.segment_size);
                self.appended.push(Placed { segment, record: record.clone() });
            }
            Piece::Offset { name, offset } => self.offsets.set(name, *offset),
            Piece::Sequence { name, id } => self.sequences.set(name, *id),
            Piece::Message { .. } => return false,
        }
        true
    }
}
