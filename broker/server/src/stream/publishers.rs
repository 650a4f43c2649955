//! Publishers: their messages on the way to a stream, and the confirms on the way back.

use std::sync::Arc;

use warren_core::access::Access;
use warren_core::metadata::Name;
use warren_core::queue::{Op, Reply};
use warren_core::stream::{self, StreamOp};
use warren_protocol::stream::{Body, Code, Correlation, Entry, Messages, Published, ServerFrame};

use super::connection::Connection;
use super::limits;
use super::outbox::Purpose;
use crate::broker::streams::UNCOMPRESSED_BATCH_BYTES;
use crate::budget::Share;
use crate::directory::PublisherReport;
use crate::quota::{Meter, Verdict};
use crate::system;
use crate::traffic::Figure;

/// None, gzip, Snappy, LZ4 and Zstandard.
const LAST_COMPRESSION: u8 = 4;

pub struct Publisher {
    /// Tells it from an earlier publisher with the same id or name.
    token: u64,
    /// Kept only for a publisher with a name.
    highest_confirmed: Option<u64>,
    /// It has a name, and a quota refused it. Were a later id stored, a second try would be dropped as a repeat.
    is_halted: bool,
    pub stream_name: Name,
    pub report: PublisherReport,
    _room: Share,
}

impl Publisher {
    fn identity(&self) -> Option<stream::Publisher> {
        self.report.name.clone().map(|name| stream::Publisher { name, token: self.token })
    }

    /// As in RabbitMQ, these get frames of their own: the Rust client drops the rest of a confirm at
    /// an id that it no longer waits for.
    fn take_repeats(&mut self, ids: &mut Vec<u64>) -> Vec<u64> {
        if self.report.name.is_none() {
            return Vec::new();
        }
        let is_repeat = |id: &mut u64| {
            let before = self.highest_confirmed;
            self.highest_confirmed = before.max(Some(*id));
            self.highest_confirmed == before
        };
        ids.extract_if(.., is_repeat).collect()
    }
}

/// Messages that a stream has yet to answer.
pub struct Sent {
    publisher: u8,
    token: u64,
    ids: Vec<u64>,
}

/// Publish frames that follow each other, which become one request and one confirm.
pub struct Run {
    sent: Sent,
    has_filters: bool,
    bytes: Vec<u8>,
}

/// A batch that no consumer could open must not get into a stream, as nothing would take it out again.
fn is_acceptable(entry: Entry<'_>, max_message_bytes: usize) -> bool {
    match entry {
        Entry::Simple(message) => message.len() <= max_message_bytes,
        Entry::Batch { compression, records, uncompressed_size, data } => {
            let lengths = 4 * u32::from(records);
            let largest = usize::from(records).saturating_mul(max_message_bytes + 4);
            compression <= LAST_COMPRESSION
                && !data.is_empty()
                && (lengths..=UNCOMPRESSED_BATCH_BYTES as u32).contains(&uncompressed_size)
                && uncompressed_size as usize <= largest
        }
    }
}

fn count_records(messages: Messages<'_>) -> u64 {
    let mut count = 0;
    messages.split_while(|_, entry| {
        count += if let Entry::Batch { records, .. } = entry { records.max(1).into() } else { 1 };
        true
    });
    count
}

impl Connection {
    /// A publisher with a name is answered later, once the name is its own.
    pub fn declare_publisher(
        &mut self,
        request: Correlation,
        id: u8,
        name: &str,
        stream: &str,
    ) -> Result<Option<Body>, Code> {
        let stream = self.stream(stream, Access::Write)?;
        let name = Some(name.to_owned()).filter(|name| !name.is_empty());
        let clashes = |Publisher { report: other, .. }: &Publisher| {
            other.id == id || (name.is_some() && other.name == name && other.stream == stream.id)
        };
        if name.as_ref().is_some_and(|name| name.len() > limits::NAME_BYTES)
            || self.publishers.values().any(clashes)
            || self.broker().status().contacts.alarms().disk
        {
            return Err(Code::PreconditionFailed);
        }
        if name.is_some() && !self.broker().status().contacts.has_majority(stream.placement.nodes()) {
            return Err(Code::StreamNotAvailable);
        }
        let report = PublisherReport { id, stream: stream.id, name, published: 0, confirmed: 0, errored: 0 };
        let publisher = Publisher {
            token: u64::from_le_bytes(system::random()),
            highest_confirmed: None,
            is_halted: false,
            stream_name: stream.name.clone(),
            report,
            _room: self.take_room(&Default::default())?,
        };
        let claim = publisher.identity();
        self.publishers.insert(id, publisher);
        let Some(claim) = claim else { return Ok(Some(Body::Empty)) };
        self.outbox.submit(stream.id, Op::Stream(StreamOp::Claim(claim)), Purpose::Claim(request));
        Ok(None)
    }

    pub fn delete_publisher(&mut self, id: u8) -> Result<(), Code> {
        self.publishers.remove(&id).map(drop).ok_or(Code::PublisherDoesNotExist)
    }

    /// False if the frame must wait.
    pub fn publish_metered(&mut self, meter: &Arc<Meter>, id: u8, messages: Messages<'_>) -> bool {
        let Some(publisher) = self.publishers.get_mut(&id).filter(|it| !it.is_halted) else {
            self.publish(id, messages);
            return true;
        };
        match meter.verdict(self.now) {
            Verdict::Go => {
                meter.charge(count_records(messages), messages.as_bytes().len() as u64);
                self.publish(id, messages);
            }
            Verdict::Exhausted(limit) => {
                publisher.is_halted = publisher.report.name.is_some();
                if publisher.report.errored == 0 {
                    tracing::info!(
                        publisher = id,
                        limit = limit.name(),
                        "refusing messages: the vhost is at a limit"
                    );
                }
                self.refuse_frame(id, messages, Code::PreconditionFailed);
            }
            verdict => self.throttled_until = verdict.retry_after().map(|pause| self.now + pause),
        }
        self.throttled_until.is_none()
    }

    fn refuse_frame(&mut self, id: u8, messages: Messages<'_>, code: Code) {
        self.refuse_messages(id, &messages.ids().collect::<Vec<_>>(), code);
    }

    pub fn publish(&mut self, id: u8, messages: Messages<'_>) {
        let has_filters = messages.has_filters();
        if self.run.as_ref().is_some_and(|run| (run.sent.publisher, run.has_filters) != (id, has_filters)) {
            self.end_run();
        }
        let Some(publisher) = self.publishers.get(&id) else {
            return self.refuse_frame(id, messages, Code::PublisherDoesNotExist);
        };
        if publisher.is_halted {
            return self.refuse_frame(id, messages, Code::PreconditionFailed);
        }
        let max_message_bytes = self.node.broker.config().max_message_bytes;
        let Run { sent, bytes, .. } = self.run.get_or_insert_with(|| Run {
            sent: Sent { publisher: id, token: publisher.token, ids: Vec::new() },
            has_filters,
            bytes: Vec::new(),
        });
        // Only a bad entry is refused. A good one would be sent again, and dropped for its old id.
        let (mut rest, mut refused) = (messages, Vec::new());
        while !rest.as_bytes().is_empty() {
            let mut take = |wanted: bool, ids: &mut Vec<u64>| {
                let (taken, after) = rest.split_while(|id, entry| {
                    let is_wanted = is_acceptable(entry, max_message_bytes) == wanted;
                    ids.extend(is_wanted.then_some(id));
                    is_wanted
                });
                rest = after;
                taken
            };
            bytes.extend_from_slice(take(true, &mut sent.ids).as_bytes());
            take(false, &mut refused);
        }
        if !refused.is_empty() {
            tracing::info!(publisher = id, "refusing a message that is too large, or a malformed batch");
            self.count_published(id, refused.len());
            self.refuse_messages(id, &refused, Code::PreconditionFailed);
        }
    }

    pub fn end_run(&mut self) {
        let Some(Run { sent, has_filters, mut bytes }) = self.run.take_if(|run| !run.bytes.is_empty()) else {
            self.run = None;
            return;
        };
        self.count_published(sent.publisher, sent.ids.len());
        bytes.shrink_to_fit();
        match (self.publishers.get(&sent.publisher), Published::new(bytes.into(), has_filters)) {
            (Some(publisher), Ok(messages)) => {
                let append = StreamOp::Append { publisher: publisher.identity(), messages };
                self.outbox.submit(publisher.report.stream, Op::Stream(append), Purpose::Append(sent));
            }
            _ => self.refuse_messages(sent.publisher, &sent.ids, Code::InternalError),
        }
    }

    pub fn on_append_answered(&mut self, Sent { publisher: id, token, mut ids }: Sent, reply: &Reply) {
        let Some(publisher) = self.publishers.get_mut(&id).filter(|it| it.token == token) else { return };
        if *reply != Reply::Done {
            let stream = publisher.report.stream;
            self.refuse_messages(id, &ids, Code::StreamNotAvailable);
            // Later ids must not get in ahead of these, or a second try would be dropped as a repeat.
            return self.lose_stream(stream);
        }
        publisher.report.confirmed += ids.len() as u64;
        self.node.broker.counters().add(Figure::Confirmed, ids.len() as u64);
        let (repeats, per_frame) =
            (publisher.take_repeats(&mut ids), ServerFrame::ids_per_frame(self.profile.frame_max));
        for ids in ids.chunks(per_frame).chain(repeats.chunks(per_frame)) {
            self.output.send(&ServerFrame::PublishConfirm { publisher: id, ids });
        }
    }

    fn count_published(&mut self, id: u8, count: usize) {
        self.publishers.entry(id).and_modify(|publisher| publisher.report.published += count as u64);
        self.broker().counters().add(Figure::Published, count as u64);
    }

    fn refuse_messages(&mut self, id: u8, ids: &[u64], code: Code) {
        self.publishers.entry(id).and_modify(|publisher| publisher.report.errored += ids.len() as u64);
        for ids in ids.chunks(ServerFrame::ids_per_frame(self.profile.frame_max)) {
            self.output.send(&ServerFrame::PublishError { publisher: id, ids, code });
        }
    }
}
