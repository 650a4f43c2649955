//! One consumer of a stream: a task that reads the log, and delivers within what the connection allows.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use warren_cluster::client::Event;
use warren_core::conversion::{Record, record_as_10, records};
use warren_core::ids::{ConsumerId, Millis, QueueId};
use warren_core::message::Message;
use warren_core::metadata::QueueRecord;
use warren_core::policy::parse_age;
use warren_core::queue::{
    CONSUMER_WINDOW, CancelReason, Delivery, MAX_UNSETTLED, Question, Refusal, Reply, delivery_cost,
};
use warren_core::selector::Selector;
use warren_core::stream::Filter;

use super::serial::Serial;
use crate::broker::Broker;
use crate::broker::streams::{ReadError, Start, UNCOMPRESSED_BATCH_BYTES};
use crate::budget::Share;
use crate::system;

const CHUNKS_PER_READ: usize = 256;
/// How long a feed converts and decompresses before it delivers, and lets other tasks run.
const TURN: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    At(Start),
    /// This long before the reading begins.
    Age(Millis),
}

impl Position {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "first" => Some(Self::At(Start::First)),
            "last" => Some(Self::At(Start::Last)),
            "next" => Some(Self::At(Start::Next)),
            age => parse_age(age).map(Self::Age),
        }
    }
}

pub enum Form {
    Amqp091,
    /// The consumer is on credit, and gets only what is selected.
    Amqp10(Box<Selector>),
}

/// What a consumer wants of a stream.
pub struct Reading {
    /// Answered once the start is known, and before any delivery.
    pub ticket: Serial,
    pub consumer: ConsumerId,
    pub queue: Arc<QueueRecord>,
    pub position: Position,
    pub filter: Option<Filter>,
    pub prefetch: u32,
    pub form: Form,
}

impl Reading {
    fn convert(&self, record: Record<'_>, now: Millis) -> Option<Message> {
        match &self.form {
            Form::Amqp091 => Some(record.as_091(&self.queue.name)),
            Form::Amqp10(selector) => record_as_10(record, &self.queue.name, |it| selector.matches(it, now)),
        }
    }
}

pub enum Fed {
    Answer(Serial, Reply),
    /// With the memory of its deliveries.
    Event(Event, Option<Share>),
}

/// What the connection has granted a feed since it began.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub prefetch: u32,
    pub settled: u64,
    pub credited_bytes: u64,
    pub granted: u64,
    /// What came with that grant.
    pub asked: Option<(Serial, Question)>,
}

impl Allowance {
    pub fn at_first(reading: &Reading) -> Self {
        let granted = if matches!(reading.form, Form::Amqp091) { u64::MAX } else { 0 };
        Self { prefetch: reading.prefetch, settled: 0, credited_bytes: 0, granted, asked: None }
    }
}

pub struct Feed {
    consumer: ConsumerId,
    stream: QueueId,
    allowance: watch::Receiver<Allowance>,
    out: mpsc::UnboundedSender<Fed>,
    pending: Vec<Delivery>,
    /// Of all deliveries so far, the pending ones included.
    count: u64,
    cost: u64,
    /// Of the first record that is neither delivered nor skipped.
    offset: u64,
    /// The latest question, and where the stream ended when it came.
    end: Option<(Serial, u64)>,
    answered: Option<Serial>,
}

impl Feed {
    pub fn new(
        reading: &Reading,
        allowance: watch::Receiver<Allowance>,
        out: mpsc::UnboundedSender<Fed>,
    ) -> Self {
        let (consumer, stream, pending) = (reading.consumer, reading.queue.id, Vec::new());
        Self {
            consumer,
            stream,
            allowance,
            out,
            pending,
            count: 0,
            cost: 0,
            offset: 0,
            end: None,
            answered: None,
        }
    }

    pub async fn run(mut self, reading: Reading, broker: Broker) {
        let mut allowance = self.allowance.clone();
        tokio::select! {
            biased;
            () = async { while allowance.changed().await.is_ok() {} } => {}
            () = self.serve(reading, &broker) => {}
        }
    }

    async fn serve(&mut self, reading: Reading, broker: &Broker) {
        let start = match reading.position {
            Position::At(start) => start,
            Position::Age(age) => Start::Time(system::now().saturating_sub(age)),
        };
        let (ticket, resolved) = (reading.ticket, broker.resolve_start(self.stream, start).await);
        let reply = match resolved {
            Ok(_) => Reply::Done,
            Err(ReadError::Gone) => Reply::Refused(Refusal::Gone),
            Err(ReadError::Unavailable) => Reply::Refused(Refusal::Unavailable),
        };
        _ = self.out.send(Fed::Answer(ticket, reply));
        let Ok(offset) = resolved else { return };
        let reason = match self.deliver_from(offset, reading, broker).await {
            Err(ReadError::Gone) => CancelReason::QueueDeleted,
            Err(ReadError::Unavailable) => CancelReason::Disconnected,
        };
        _ = self.out.send(Fed::Event(Event::Cancelled { consumer: self.consumer, reason }, None));
    }

    async fn deliver_from(
        &mut self,
        start: u64,
        mut reading: Reading,
        broker: &Broker,
    ) -> Result<Infallible, ReadError> {
        let mut reader = broker.read_stream(self.stream, start, reading.filter.take());
        let outgoing = &broker.runtime().memory.outgoing;
        loop {
            self.offset = reader.offset();
            self.wait_for_room(broker).await?;
            let chunks = tokio::select! {
                biased;
                chunks = reader.step(CHUNKS_PER_READ) => chunks?,
                () = self.change() => continue,
            };
            if chunks.is_empty() {
                continue;
            }
            let (mut turn_began, now) = (Instant::now(), system::now());
            let size = chunks.iter().map(|chunk| chunk.as_bytes().len()).sum();
            let mut share = Some(outgoing.overdraw(size).await);
            for chunk in chunks {
                let convert = |record: Record<'_>| (record.offset, reading.convert(record, now));
                for (offset, message) in records(&chunk, start, UNCOMPRESSED_BATCH_BYTES, convert) {
                    self.offset = offset;
                    // Not after the message: a stalled consumer would then pin a large chunk that it is done with.
                    if !self.has_room() || turn_began.elapsed() >= TURN {
                        self.flush(share.take());
                        self.wait_for_room(broker).await?;
                        turn_began = Instant::now();
                    }
                    message.into_iter().for_each(|message| self.push(message));
                }
            }
            self.flush(share);
        }
    }

    fn push(&mut self, message: Message) {
        self.count += 1;
        self.cost += delivery_cost(message.as_bytes().len());
        self.pending.push(Delivery::first(self.count, message));
    }

    fn flush(&mut self, share: Option<Share>) {
        if !self.pending.is_empty() {
            let deliveries = std::mem::take(&mut self.pending);
            _ = self.out.send(Fed::Event(Event::Delivered { consumer: self.consumer, deliveries }, share));
        }
    }

    fn has_room(&self) -> bool {
        self.has_room_under(&self.allowance.borrow())
    }

    fn has_room_under(&self, allowance: &Allowance) -> bool {
        let &Allowance { prefetch, settled, credited_bytes, granted, asked } = allowance;
        let prefetch = if prefetch == 0 { MAX_UNSETTLED } else { prefetch };
        let is_drained = matches!(asked, Some((ticket, Question::Drain)) if self.answered == Some(ticket));
        !is_drained
            && self.count < granted.min(settled + u64::from(prefetch))
            && self.cost < credited_bytes + CONSUMER_WINDOW
    }

    /// Nothing may be pending.
    async fn wait_for_room(&mut self, broker: &Broker) -> Result<(), ReadError> {
        tokio::task::yield_now().await;
        loop {
            let allowance = *self.allowance.borrow_and_update();
            self.answer_if_due(&allowance, broker).await?;
            if self.has_room_under(&allowance) {
                return Ok(());
            }
            self.change().await;
        }
    }

    /// A drain is answered once the feed can go no further, or has reached the end.
    async fn answer_if_due(&mut self, allowance: &Allowance, broker: &Broker) -> Result<(), ReadError> {
        let Some((ticket, question)) = allowance.asked.filter(|&(ticket, _)| self.answered != Some(ticket))
        else {
            return Ok(());
        };
        let end = match self.end {
            Some((asked, end)) if asked == ticket => end,
            _ => self.end.insert((ticket, broker.stream_bounds(self.stream).await?.next)).1,
        };
        let ready = end.saturating_sub(self.offset);
        if question == Question::Echo || ready == 0 || !self.has_room_under(allowance) {
            let window_is_full = self.cost >= allowance.credited_bytes + CONSUMER_WINDOW;
            let is_held_back = ready > 0 && self.count < allowance.granted && window_is_full;
            self.answered = Some(ticket);
            _ = self.out.send(Fed::Answer(ticket, Reply::Granted { ready, is_held_back }));
        }
        Ok(())
    }

    async fn change(&mut self) {
        if self.allowance.changed().await.is_err() {
            // `run` is about to drop this future.
            std::future::pending::<()>().await;
        }
    }
}
