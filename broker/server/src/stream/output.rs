//! Bytes on their way to the peer. Large chunks go out from the buffers that they were read into.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};
use warren_protocol::stream::{Chunk, ServerFrame};

use crate::memory::{Spool, Spooled};

/// A smaller chunk is cheaper to copy than to give a slice of its own.
const COPY_BELOW: usize = 4096;

#[derive(Default)]
pub struct Output {
    /// What comes before the parts.
    spool: Spool,
    /// None is empty.
    parts: VecDeque<Bytes>,
    parts_size: usize,
    /// How much has been cut off the first part.
    front_written: usize,
    /// What follows the parts.
    tail: Vec<u8>,
    written: u64,
}

impl Output {
    pub fn send(&mut self, frame: &ServerFrame<'_>) {
        frame.encode(&mut self.tail);
    }

    pub fn deliver(&mut self, subscription: u8, last_chunk: Option<u64>, chunk: &Chunk) {
        let bytes = chunk.as_bytes();
        self.send(&ServerFrame::Deliver { subscription, last_chunk, chunk_size: bytes.len() });
        if bytes.len() < COPY_BELOW {
            self.tail.extend_from_slice(bytes);
        } else {
            self.seal_tail();
            self.push(bytes.clone());
        }
    }

    fn seal_tail(&mut self) {
        let tail = std::mem::take(&mut self.tail);
        self.push(tail.into());
    }

    fn push(&mut self, part: Bytes) {
        self.parts_size += part.len();
        self.parts.extend(Some(part).filter(|part| !part.is_empty()));
    }
}

impl Buf for Output {
    fn remaining(&self) -> usize {
        self.spool.len() + self.parts_size + self.tail.len()
    }

    fn chunk(&self) -> &[u8] {
        if !self.spool.is_empty() {
            return self.spool.front();
        }
        self.parts.front().map_or(&self.tail, |part| part)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let in_memory = self.parts.iter().map(|part| &part[..]).chain([&self.tail[..]]);
        let parts = [self.spool.front()].into_iter().chain(in_memory.take_while(|_| self.spool.is_empty()));
        let filled = slices.iter_mut().zip(parts.filter(|part| !part.is_empty()));
        filled.map(|(slice, part)| *slice = IoSlice::new(part)).count()
    }

    fn advance(&mut self, mut count: usize) {
        self.written += count as u64;
        if !self.spool.is_empty() {
            return self.spool.advance(count);
        }
        if count > self.parts_size {
            self.seal_tail();
        }
        self.parts_size -= count;
        while let Some(part) = self.parts.pop_front_if(|part| part.len() <= count) {
            (count, self.front_written) = (count - part.len(), 0);
        }
        self.front_written += count;
        self.parts.front_mut().into_iter().for_each(|part| part.advance(count));
    }
}

impl Spooled for Output {
    fn spool(&mut self) -> &mut Spool {
        &mut self.spool
    }

    /// A part that is partly written still keeps all of its chunk.
    fn footprint(&self) -> usize {
        self.parts_size + self.front_written + self.tail.capacity()
    }

    fn progress(&self) -> (u64, u64) {
        (self.written + self.spool.len() as u64, self.written + self.remaining() as u64)
    }

    fn split(&mut self) -> (&mut Spool, impl Iterator<Item = &[u8]>) {
        (&mut self.spool, self.parts.iter().map(|part| &part[..]).chain([&self.tail[..]]))
    }

    fn free_buffers(&mut self) {
        (self.parts, self.parts_size, self.front_written, self.tail) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use warren_protocol::stream::ChunkHeader;

    use super::*;

    fn chunk(length: usize) -> Chunk {
        let header = ChunkHeader { length: length as u32, ..ChunkHeader::default() }.encode();
        let bytes = header.into_iter().chain(std::iter::repeat_with(|| fastrand::u8(..)).take(length));
        Chunk::new(bytes.collect()).unwrap()
    }

    #[test]
    fn partial_writes_keep_every_byte_in_order() {
        fastrand::seed(1);
        let (mut output, mut expected, mut written) = (Output::default(), Vec::new(), Vec::new());
        for _ in 0..500 {
            let chunk = chunk(fastrand::usize(..2 * COPY_BELOW));
            output.deliver(7, None, &chunk);
            let chunk_size = chunk.as_bytes().len();
            ServerFrame::Deliver { subscription: 7, last_chunk: None, chunk_size }.encode(&mut expected);
            expected.extend_from_slice(chunk.as_bytes());

            let (mut slices, before) = ([IoSlice::new(&[]); 4], written.len());
            let count = output.chunks_vectored(&mut slices);
            let offered = slices[..count].iter().flat_map(|slice| slice.iter().copied());
            written.extend(offered.take(fastrand::usize(..3 * COPY_BELOW)));
            output.advance(written.len() - before);
            assert_eq!(output.remaining(), expected.len() - written.len());
        }
        written.extend(output.copy_to_bytes(output.remaining()));
        assert!(written == expected);
    }
}
