//! Reading streams: from this node's log, or from another node's when this one has none or lags far
//! behind. Every log holds the same chunks, so a reader can switch at any time.

use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use warren_core::ids::{Millis, NodeId, QueueId};
use warren_core::queue::{Op, Reply};
use warren_core::stream::{Bounds, Filter, Placed, Record, StreamOp};
use warren_protocol::stream::Chunk;
use warren_storage::StorageError;
use warren_storage::stream::LogReader;

use super::Broker;
use crate::peers::{Answer, Call, Line};
use crate::runtime;

/// What a batch of sub-entries may grow to, for the publisher who sends it and the reader who opens it.
pub const UNCOMPRESSED_BATCH_BYTES: usize = 64 << 20;
/// How long a node waits for its log to grow before it says that it has nothing yet.
const POLL: Duration = Duration::from_secs(5);
/// How long the leader has to say where a stream ends, before a replica's word is taken.
const LEADER_PATIENCE: Duration = Duration::from_secs(3);
const LOOKUP_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    First,
    /// The start of the last chunk.
    Last,
    Next,
    Offset(u64),
    Time(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadError {
    Gone,
    Unavailable,
}

/// A question to a log.
#[derive(Clone, Serialize, Deserialize)]
pub enum Lookup {
    Bounds,
    /// Waits until the log reaches `end`.
    Seek {
        time: Millis,
        end: u64,
    },
    /// Waits until the log passes `offset`.
    Read {
        offset: u64,
        max_chunks: usize,
        filter: Option<Filter>,
    },
}

impl Lookup {
    /// How far a log must reach to answer.
    fn end(&self) -> u64 {
        match *self {
            Self::Bounds => 0,
            Self::Seek { end, .. } => end,
            Self::Read { offset, .. } => offset.saturating_add(1),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    bounds: Bounds,
    /// Where to read next.
    offset: u64,
    records: Vec<Record>,
}

impl Finding {
    fn at(offset: u64, log: &LogReader) -> Self {
        Self { bounds: log.bounds(), offset, records: Vec::new() }
    }

    fn select(mut self, read: Vec<Placed>, max_chunks: usize, filter: Option<&Filter>) -> Self {
        let count = read.len();
        for Placed { record, .. } in read {
            if self.records.len() >= max_chunks.max(1) {
                break;
            }
            self.offset = record.chunk().end_offset();
            let is_wanted = !record.is_blank() && filter.is_none_or(|it| record.may_match(it));
            self.records.extend(is_wanted.then_some(record));
        }
        // A slow reader must not hold on to what it skipped.
        if self.records.len() < count {
            self.records.iter_mut().for_each(|record| *record = record.detached());
        }
        self
    }
}

impl Broker {
    /// Covers all that has been confirmed, unless the stream has no leader in reach.
    pub async fn stream_bounds(&self, queue: QueueId) -> Result<Bounds, ReadError> {
        Ok(self.bounds_and_authority(queue).await?.0)
    }

    /// With whether they are the leader's.
    async fn bounds_and_authority(&self, queue: QueueId) -> Result<(Bounds, bool), ReadError> {
        if self.reaches_majority(queue)
            && let Reply::Bounds(bounds) =
                self.ask_within(queue, Op::Stream(StreamOp::QueryBounds), LEADER_PATIENCE).await
        {
            return Ok((bounds, true));
        }
        Ok((self.look_up_soon(queue, Lookup::Bounds).await?.bounds, false))
    }

    fn reaches_majority(&self, queue: QueueId) -> bool {
        self.metadata()
            .queue_by_id(queue)
            .is_some_and(|it| self.status().contacts.has_majority(it.placement.nodes()))
    }

    /// The offset to read from. One that the leader says is past the end is the end.
    pub async fn resolve_start(&self, queue: QueueId, start: Start) -> Result<u64, ReadError> {
        let (Bounds { first, last_chunk, next }, is_current) = self.bounds_and_authority(queue).await?;
        Ok(match start {
            Start::First => first,
            Start::Last => last_chunk,
            Start::Next => next,
            Start::Offset(offset) if is_current => offset.min(next).max(first),
            Start::Offset(offset) => offset.max(first),
            Start::Time(time) => self.look_up_soon(queue, Lookup::Seek { time, end: next }).await?.offset,
        })
    }

    pub fn read_stream(&self, queue: QueueId, offset: u64, filter: Option<Filter>) -> StreamReader {
        StreamReader { broker: self.clone(), queue, offset, filter, last_chunk: 0, line: None, reading: None }
    }

    async fn look_up_soon(&self, queue: QueueId, lookup: Lookup) -> Result<Finding, ReadError> {
        let found = tokio::time::timeout(LOOKUP_PATIENCE, self.look_up(queue, &lookup, &mut None)).await;
        found.unwrap_or(Err(ReadError::Unavailable))
    }

    /// Goes on until some log answers, or the stream is deleted.
    async fn look_up(
        &self,
        queue: QueueId,
        lookup: &Lookup,
        line: &mut Option<Line>,
    ) -> Result<Finding, ReadError> {
        let call = || Call::Stream(queue, lookup.clone());
        loop {
            // A reader that has gone elsewhere comes back once this node's log has caught up with it.
            let has_caught_up =
                |log: watch::Receiver<LogReader>| log.borrow().bounds().next + 1 >= lookup.end();
            if (line.is_none() || self.runtime().logs.watch(queue).is_some_and(has_caught_up))
                && let Some(finding) = self.look_up_here(queue, lookup).await
            {
                *line = None;
                return Ok(finding);
            }
            if let Some(line) = line
                && let Ok(Answer::Stream(Some(finding))) = line.call(call()).await
            {
                return Ok(finding);
            }
            for node in self.other_holders(queue)? {
                if let Ok((opened, Answer::Stream(Some(finding)))) =
                    self.runtime().peers.open_line(self.runtime(), node, call()).await
                {
                    *line = Some(opened);
                    return Ok(finding);
                }
            }
            *line = None;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn other_holders(&self, queue: QueueId) -> Result<Vec<NodeId>, ReadError> {
        let (metadata, status) = (self.metadata(), self.status());
        let nodes = metadata.queue_by_id(queue).ok_or(ReadError::Gone)?.placement.nodes();
        Ok(nodes
            .filter(|&node| node != self.incarnation().node && status.contacts.is_reachable(node))
            .collect())
    }

    async fn read_in_turn(&self, log: LogReader, offset: u64, max_chunks: usize) -> Option<Vec<Placed>> {
        let memory = self.runtime().memory.clone();
        // A new task would not start until its caller has written what it read before.
        if let Some(turn) =
            memory.stream_reads.clone().try_acquire_owned().ok().filter(|_| memory.outgoing.has_room())
        {
            let read = move |log: &LogReader| {
                let _turn = turn;
                log.read(offset, max_chunks)
            };
            return on_disk(&log, read).await;
        }
        // A task waits for the turn, as a reader without credit is not polled, and would keep it.
        let read = async move {
            let _turn = memory.stream_reads.acquire().await.ok()?;
            memory.outgoing.room().await;
            on_disk(&log, move |log| log.read(offset, max_chunks)).await
        };
        tokio::spawn(read).await.ok()?
    }

    /// `None` if another node should be asked.
    pub(super) async fn look_up_here(&self, queue: QueueId, lookup: &Lookup) -> Option<Finding> {
        let mut changes = self.runtime().logs.watch(queue)?;
        let wait = async { changes.wait_for(|log| log.bounds().next >= lookup.end()).await.map(drop) };
        let has_reached = match tokio::time::timeout(POLL, wait).await {
            Ok(Err(_dropped)) => return None,
            waited => waited.is_ok(),
        };
        let log = changes.borrow().clone();
        match *lookup {
            Lookup::Bounds => Some(Finding::at(0, &log)),
            Lookup::Seek { .. } if !has_reached => None,
            Lookup::Seek { time, .. } => {
                Some(Finding::at(on_disk(&log, move |log| log.seek(time)).await?, &log))
            }
            Lookup::Read { offset, .. } if !has_reached => (log.bounds().next >= offset
                && self.reaches_majority(queue))
            .then(|| Finding::at(offset, &log)),
            Lookup::Read { offset, max_chunks, ref filter } => {
                let limit = if filter.is_some() { usize::MAX } else { max_chunks };
                let read = match log.read_resident(offset, limit) {
                    Some(read) => read,
                    None => self.read_in_turn(log.clone(), offset, limit).await?,
                };
                // A log that has just been dropped is empty.
                (!read.is_empty())
                    .then(|| Finding::at(offset, &log).select(read, max_chunks, filter.as_ref()))
            }
        }
    }
}

async fn on_disk<T: Send + 'static>(
    log: &LogReader,
    read: impl FnOnce(&LogReader) -> warren_storage::Result<T> + Send + 'static,
) -> Option<T> {
    let log = log.clone();
    match tokio::task::spawn_blocking(move || read(&log)).await.ok()? {
        Ok(found) => Some(found),
        // Clients can cause this, and it passes.
        Err(StorageError::Io { cause, .. }) if cause.raw_os_error() == Some(libc::EMFILE) => None,
        Err(error) => runtime::stop(&error),
    }
}

type Reading = BoxFuture<'static, (Result<Finding, ReadError>, Option<Line>)>;

pub struct StreamReader {
    broker: Broker,
    queue: QueueId,
    offset: u64,
    filter: Option<Filter>,
    last_chunk: u64,
    line: Option<Line>,
    /// Kept here, so that a call that is cancelled loses nothing.
    reading: Option<Reading>,
}

impl StreamReader {
    /// Where the newest chunk began, as of the last read.
    pub fn last_chunk(&self) -> u64 {
        self.last_chunk
    }

    /// Of the first chunk that has not been read or skipped.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Waits for at least one chunk, of which the first may begin before the reader's offset. Cancel-safe.
    pub async fn next(&mut self, max_chunks: usize) -> Result<Vec<Chunk>, ReadError> {
        loop {
            let chunks = self.step(max_chunks).await?;
            if !chunks.is_empty() {
                return Ok(chunks);
            }
            tokio::task::yield_now().await;
        }
    }

    /// The same, but it may give nothing: when the filter has skipped all, or the log has not grown for a while.
    pub async fn step(&mut self, max_chunks: usize) -> Result<Vec<Chunk>, ReadError> {
        let reading = self.reading.get_or_insert_with(|| {
            let (broker, queue, mut line) = (self.broker.clone(), self.queue, self.line.take());
            let lookup = Lookup::Read { offset: self.offset, max_chunks, filter: self.filter.clone() };
            Box::pin(async move { (broker.look_up(queue, &lookup, &mut line).await, line) })
        });
        let (found, line) = reading.await;
        (self.reading, self.line) = (None, line);
        let Finding { bounds, offset, mut records } = found?;
        // A cancelled call may have asked for more.
        let surplus = records.drain(records.len().min(max_chunks.max(1))..).next();
        self.offset = surplus.map_or(offset, |record| record.chunk().first_offset());
        self.last_chunk = bounds.last_chunk;
        Ok(records.into_iter().map(Record::into_chunk).collect())
    }
}
