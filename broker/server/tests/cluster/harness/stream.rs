//! Stream clients that stay on one node, built on rabbitmq-stream-client's plain connection.
//! That hands each frame to a task of its own, so only a single-threaded runtime keeps their order.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rabbitmq_stream_client::types::{Message, MessageResult, OffsetSpecification, Response, ResponseKind};
use rabbitmq_stream_client::{Client, ClientOptions};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::client::WINDOW;
use super::{Node, eventually, soon};

const BATCH: u64 = 8;
const CREDIT: u16 = 10;

/// A message's offset and number.
pub type Record = (u64, u64);

pub struct StreamClient {
    pub commands: Client,
    pub body_bytes: usize,
    pushed: mpsc::UnboundedReceiver<MessageResult>,
}

impl StreamClient {
    pub async fn connect(node: &Node) -> Self {
        Self::connect_to(node, "/").await
    }

    pub async fn connect_to(node: &Node, vhost: &str) -> Self {
        let port = node.listeners()["stream"].port();
        let options = ClientOptions::builder().host("127.0.0.1").port(port).v_host(vhost);
        let commands = soon("a stream connection", Client::connect(options.build())).await.unwrap();
        let (push, pushed) = mpsc::unbounded_channel();
        let handler = move |frame| {
            let _ = push.send(frame);
            async { Ok(()) }
        };
        commands.set_handler(handler).await;
        Self { commands, body_bytes: 256, pushed }
    }

    /// This client's node becomes the stream's leader.
    pub async fn create(&self, stream: &str, arguments: &[(&str, &str)]) {
        let arguments = properties(&[arguments, &[("queue-leader-locator", "client-local")]].concat());
        let response = soon("a new stream", self.commands.create_stream(stream, arguments)).await.unwrap();
        assert!(response.is_ok(), "{response:?}");
    }

    /// The next frame that answers no request, or nothing once the connection is lost.
    pub async fn next(&mut self) -> Option<ResponseKind> {
        self.pushed.recv().await??.ok().map(Response::kind)
    }

    /// Returns once all are confirmed.
    pub async fn write(self, stream: &str, name: Option<&str>, numbers: Range<u64>) {
        let writer = StreamWriter::start(self, stream, name, numbers.clone()).await;
        assert_eq!(writer.ended().await, numbers.end, "the publisher lost its connection");
    }

    pub async fn subscribe(&self, stream: &str, start: OffsetSpecification, more: &[(&str, &str)]) {
        let subscribe = self.commands.subscribe(0, stream, start, CREDIT, properties(more));
        let response = soon("a subscription", subscribe).await.unwrap();
        assert!(response.is_ok(), "{response:?}");
    }

    /// Waits to become its group's active consumer.
    pub async fn take_over(&mut self, start: OffsetSpecification) {
        let frame = soon("a consumer update", self.next()).await;
        let Some(ResponseKind::ConsumerUpdate(update)) = frame else { panic!("not an update: {frame:?}") };
        assert_eq!(update.is_active(), 1);
        // The library waits for an answer to its answer.
        let commands = self.commands.clone();
        tokio::spawn(async move { commands.consumer_update(update.get_correlation_id(), start).await });
    }

    pub fn has_frames(&self) -> bool {
        !self.pushed.is_empty()
    }
}

fn properties(pairs: &[(&str, &str)]) -> HashMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

/// Publishes rising numbers, each under the next publishing id, until they or the connection end.
pub struct StreamWriter {
    confirmed_end: Arc<AtomicU64>,
    end: Arc<AtomicU64>,
    task: JoinHandle<Option<()>>,
}

impl StreamWriter {
    pub async fn start(
        mut client: StreamClient,
        stream: &str,
        name: Option<&str>,
        numbers: Range<u64>,
    ) -> Self {
        let declare = client.commands.declare_publisher(0, name.map(str::to_owned), stream);
        let response = soon("a publisher", declare).await.unwrap();
        assert!(response.is_ok(), "{response:?}");

        let (confirmed_end, end) = (Arc::new(AtomicU64::new(numbers.start)), Arc::new(numbers.end.into()));
        let (confirmed, limit): (_, Arc<AtomicU64>) = (confirmed_end.clone(), Arc::clone(&end));
        let task = tokio::spawn(async move {
            let mut next = numbers.start;
            loop {
                let (oldest, end) = (confirmed.load(Ordering::Relaxed), limit.load(Ordering::Relaxed));
                while next < end && next - oldest < WINDOW as u64 {
                    let batch = next..end.min(next + BATCH);
                    next = batch.end;
                    let message = |number: u64| {
                        let body = number.to_be_bytes().repeat(client.body_bytes / 8);
                        Message::builder().body(body).publishing_id(number + 1).build()
                    };
                    client.commands.publish(0, batch.map(message).collect::<Vec<_>>(), 1).await.ok()?;
                }
                if oldest == next {
                    return Some(());
                }
                match client.next().await? {
                    ResponseKind::PublishConfirm(confirm) => {
                        for id in confirm.publishing_ids {
                            assert_eq!(id, confirmed.fetch_add(1, Ordering::Relaxed) + 1, "a stray confirm");
                        }
                    }
                    other => panic!("a publisher got {other:?}"),
                }
            }
        });
        Self { confirmed_end, end, task }
    }

    /// Waits until messages sent after this call have been confirmed.
    pub async fn progress(&self) {
        let observe = async || (self.confirmed_end.load(Ordering::Relaxed), self.task.is_finished());
        let target = observe().await.0 + 4 * WINDOW as u64;
        let (_, ended) = eventually("confirms", observe, |(end, ended)| *end >= target || *ended).await;
        assert!(!ended, "the publisher lost its connection");
    }

    /// Returns the number after the last confirmed one.
    pub async fn ended(self) -> u64 {
        soon("the publisher to end", self.task).await.unwrap();
        self.confirmed_end.load(Ordering::Relaxed)
    }

    /// Like `ended`, for a publisher whose connection must have lasted.
    pub async fn finish(self) -> u64 {
        self.end.store(0, Ordering::Relaxed);
        let outcome = soon("the last confirms", self.task).await.unwrap();
        outcome.expect("the publisher keeps its connection");
        self.confirmed_end.load(Ordering::Relaxed)
    }
}

/// Records what a subscription delivers, until the connection ends.
pub struct StreamReader {
    records: Arc<Mutex<Vec<Record>>>,
    task: JoinHandle<Option<()>>,
}

impl StreamReader {
    pub async fn from_first(node: &Node, stream: &str) -> Self {
        let client = StreamClient::connect(node).await;
        client.subscribe(stream, OffsetSpecification::First, &[]).await;
        Self::start(client)
    }

    pub fn start(mut client: StreamClient) -> Self {
        let records = Arc::new(Mutex::new(Vec::new()));
        let seen = records.clone();
        let task = tokio::spawn(async move {
            loop {
                let frame = client.next().await?;
                let ResponseKind::Deliver(chunk) = frame else { panic!("a reader got {frame:?}") };
                let numbers = chunk.messages.iter().map(|message| number_in(message.data().unwrap()));
                seen.lock().unwrap().extend((chunk.chunk_first_offset..).zip(numbers));
                client.commands.credit(0, 1).await.ok()?;
            }
        });
        Self { records, task }
    }

    /// Waits for the message before the offset `end`, and returns all so far.
    pub async fn until(&self, end: u64) -> Vec<Record> {
        let reached = || self.records.lock().unwrap().last().map_or(0, |(offset, _)| offset + 1);
        let observe = async || (reached(), self.task.is_finished());
        let what = format!("a reader to reach offset {end}");
        eventually(&what, observe, |(reached, ended)| *reached >= end || *ended).await;
        assert!(reached() >= end, "the reader lost its connection");
        self.records.lock().unwrap().clone()
    }

    /// All that it got before its connection was lost.
    pub async fn ended(self) -> Vec<Record> {
        soon("the reader to end", self.task).await.unwrap();
        self.records.lock().unwrap().clone()
    }
}

fn number_in(body: &[u8]) -> u64 {
    let number = body.first_chunk().expect("a body holds a number");
    assert!(body == number.repeat(body.len() / 8), "a body is damaged");
    u64::from_be_bytes(*number)
}

/// The records are exactly these numbers, each at the offset that equals it.
#[track_caller]
pub fn assert_log(records: &[Record], numbers: Range<u64>) {
    let (offsets, seen): (Vec<_>, Vec<_>) = records.iter().copied().unzip();
    super::assert_same(&offsets, numbers.clone());
    super::assert_same(&seen, numbers);
}
