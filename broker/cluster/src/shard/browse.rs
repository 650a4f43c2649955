//! Reading a queue's live messages, or a stream's chunks, from any replica that has passed a fence.
//! It takes the shard by shared reference: nothing is delivered, counted or logged.

use warren_core::backup::{Fence, PAGE_BYTES, PIECE_OVERHEAD, Page, PageRequest, Piece};
use warren_core::ids::QueueId;
use warren_core::queue::Mark;
use warren_storage::Result;
use warren_storage::stream::Log;

use super::Shard;
use super::replica::Replica;

const PAGE_MESSAGES: usize = 8_192;

impl Shard {
    /// The last batch of this node's that the queue has confirmed.
    pub fn fence(&self, queue: QueueId) -> Option<Fence> {
        Some(Fence { origin: self.context.me, batch: self.links.get(&queue)?.confirmed() })
    }

    pub fn mark(&self, queue: QueueId, fence: Fence) -> Option<Mark> {
        Some(self.replica_past(queue, fence)?.state.mark())
    }

    /// `None` if another replica should be asked.
    pub fn page(&self, request: &PageRequest) -> Result<Option<Page>> {
        let Some(replica) = self.replica_past(request.queue, request.fence) else { return Ok(None) };
        match &replica.log {
            Some(log) => chunks(log, request),
            None => messages(replica, request).map(Some),
        }
    }

    fn replica_past(&self, queue: QueueId, fence: Fence) -> Option<&Replica> {
        self.replicas.get(&queue).filter(|replica| replica.state.has_passed(fence))
    }
}

fn messages(replica: &Replica, request: &PageRequest) -> Result<Page> {
    let live = replica.state.browse(request.span.clone(), PAGE_MESSAGES);
    let is_all = live.len() < PAGE_MESSAGES;
    // A view of its own, so that consumers keep what the store has read ahead for them.
    let mut store = replica.store.freeze();
    let (mut page, mut size) = (Page { pieces: Vec::new(), next: request.span.start, places: Vec::new() }, 0);
    for (id, (mut handling, place)) in live {
        if size >= PAGE_BYTES {
            return Ok(page);
        }
        let stored = store.read(id)?;
        size += stored.message.as_bytes().len() + PIECE_OVERHEAD;
        page.next = id + 1;
        handling.failures = handling.failures.max(stored.facts.failures);
        if !request.only_dead_letters || stored.message.parts().dead_lettered {
            let (message, expires_at) =
                (replica.state.annotated(id, stored.message), stored.facts.expires_at);
            page.pieces.push(Piece::Message { message, expires_at, handling });
            page.places.push((id, place));
        }
    }
    Ok(if is_all { Page { next: request.span.end, ..page } } else { page })
}

/// If retention has removed the whole span, this gives the oldest chunk, from which offsets can go on.
fn chunks(log: &Log, request: &PageRequest) -> Result<Option<Page>> {
    let (mut page, mut size) = (Page { pieces: Vec::new(), next: request.span.start, places: Vec::new() }, 0);
    let is_full = |page: &Page, size| page.next >= request.span.end || size >= PAGE_BYTES;
    while !is_full(&page, size) {
        let read = log.reader().read(page.next, usize::MAX)?;
        if read.is_empty() {
            return Ok(None);
        }
        for placed in read {
            if !is_full(&page, size) {
                size += placed.record.as_bytes().len() + PIECE_OVERHEAD;
                page.next = placed.record.chunk().end_offset();
                page.pieces.push(Piece::Chunk(placed.record));
            }
        }
    }
    Ok(Some(page))
}
