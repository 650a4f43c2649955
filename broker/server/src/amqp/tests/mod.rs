//! The connection's state machine, with the test playing both the client and the queues. These are the
//! orders of events that a real broker seldom produces on demand.

mod admission;
mod consuming;
mod ending;
mod mutations;
mod publishing;
mod revoking;

use std::sync::Arc;
use std::time::{Duration, Instant};

use warren_cluster::client::{Event, Request};
use warren_core::access::PasswordHash;
use warren_core::ids::{ClientId, ConsumerId, Incarnation, NodeId};
use warren_core::message::{Message, Parts};
use warren_core::metadata::{Command, Metadata, QueueDeclaration};
use warren_core::queue::{Delivery, Op, Refusal, Reply};
use warren_core::roster::{NodeInfo, RosterChange, Site};
use warren_protocol::amqp091::method::*;
use warren_protocol::amqp091::{
    Frame, FrameKind, LongString, Method, PROTOCOL_HEADER, Properties, RawTable, Table, write_content,
};

use super::connection::Connection;
use crate::broker::ChangeError;
use crate::front::context::{Context, Job, Node};
use crate::front::jobs::Answer;
use crate::front::registry::Registry;
use crate::front::{Machine, limits};

/// A connection that is logged in as `guest`, with channels 1 and 2 open, on a node with the queues `a` and `b`.
struct Rig {
    connection: Connection,
    metadata: Arc<Metadata>,
    now: Instant,
    in_contact: bool,
    /// Frames that the client has not sent yet.
    batch: Vec<u8>,
    requests: Vec<Request>,
}

fn site() -> Site {
    Site { node: NodeId::from_random(1), unreachable: Vec::new() }
}

impl Rig {
    fn new() -> Self {
        let node = Node {
            incarnation: Incarnation { node: site().node, boot: 1 },
            max_message_bytes: 1 << 20,
            tuning: Default::default(),
            memory: Arc::new(crate::memory::Memory::new(1 << 30, 1 << 20, 1 << 20, &std::env::temp_dir())),
            site: Box::new(site),
            cluster_name: Box::new(String::new),
            default_vhost: "/".into(),
            anonymous: None,
            purge_needs_configure: false,
            exchange_traffic: Default::default(),
        };
        let (registration, _) = Registry::default().register(ClientId(1));
        let now = Instant::now();
        let connection = Connection::new(Context::new(
            Arc::new(node),
            ClientId(1),
            registration,
            [127, 0, 0, 1].into(),
            now,
        ));
        let batch = PROTOCOL_HEADER.to_vec();
        let mut rig =
            Self { connection, metadata: Arc::default(), now, in_contact: true, batch, requests: Vec::new() };

        let password_hash = PasswordHash::new(b"guest", [0; 4]);
        rig.apply(Command::Initialise { user: "guest".into(), password_hash, loopback_only: true });
        let info = NodeInfo { id: site().node, name: "n".into(), address: "n:1".into() };
        rig.apply(Command::Roster(RosterChange::Admit(info)));
        for name in ["a", "b"] {
            rig.apply(Command::DeclareQueue(QueueDeclaration::new("/", name, site())));
        }

        let properties = Table::new()
            .with(
                "capabilities",
                Table::new().with("consumer_cancel_notify", true).with("connection.blocked", true),
            )
            .to_fields();
        let login = ConnectionStartOk {
            client_properties: RawTable(&properties),
            mechanism: b"PLAIN",
            response: LongString(b"\0guest\0guest"),
            locale: b"en_US",
        };
        login.encode(0, &mut rig.batch);
        ConnectionTuneOk::default().encode(0, &mut rig.batch);
        ConnectionOpen { virtual_host: b"/" }.encode(0, &mut rig.batch);
        ChannelOpen {}.encode(1, &mut rig.batch);
        ChannelOpen {}.encode(2, &mut rig.batch);
        rig.send();
        assert_eq!(rig.heard()[2..], ["0 connection.open-ok", "1 channel.open-ok", "2 channel.open-ok"]);
        rig
    }

    fn apply(&mut self, command: Command) -> Answer {
        Answer::Change(Arc::make_mut(&mut self.metadata).apply(command).result.map_err(ChangeError::Refused))
    }

    /// One turn of the connection's task.
    fn step(&mut self, action: impl FnOnce(&mut Connection)) {
        self.connection.observe(self.now, self.metadata.clone(), self.in_contact);
        action(&mut self.connection);
        if self.connection.context.wake_at.is_some_and(|deadline| deadline <= self.now) {
            self.connection.on_deadline();
        }
        self.connection.finish_batch();
        self.requests.extend(self.connection.context.take_requests());
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.step(|_| {});
    }

    fn send(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        self.step(|connection| assert_eq!(connection.on_input(&batch), batch.len()));
    }

    fn publish(&mut self, channel: u16, queue: &str, mandatory: bool, body: &[u8]) {
        BasicPublish { routing_key: queue.as_bytes(), mandatory, ..Default::default() }
            .encode(channel, &mut self.batch);
        write_content(&mut self.batch, channel, limits::FRAME_MAX as usize, Properties::NONE, body);
    }

    fn consume(&mut self, channel: u16, queue: &str, no_ack: bool) -> ConsumerId {
        let (queue, no_wait) = (queue.as_bytes(), true);
        BasicConsume { queue, consumer_tag: queue, no_ack, no_wait, ..Default::default() }
            .encode(channel, &mut self.batch);
        self.send();
        let Some(Request { op: Op::Consume { consumer, .. }, .. }) = self.requests.last() else { panic!() };
        let consumer = *consumer;
        self.answer(Reply::Done);
        consumer
    }

    fn deliver(&mut self, consumer: ConsumerId, numbers: std::ops::RangeInclusive<u64>, body: &[u8]) {
        let message = Message::new(&Parts { properties: Properties::NONE, body, ..Parts::default() });
        let deliveries = numbers.map(|number| Delivery::first(number, message.clone()));
        let event = Event::Delivered { consumer, deliveries: deliveries.collect() };
        self.step(|connection| connection.on_event(event));
    }

    /// Gives this reply to every request that waits for one, and forgets the others.
    fn answer(&mut self, reply: Reply) {
        for ticket in std::mem::take(&mut self.requests).into_iter().filter_map(|request| request.ticket) {
            self.step(|connection| connection.on_event(Event::Replied { ticket, reply: reply.clone() }));
        }
    }

    fn answer_first(&mut self, reply: Reply) {
        let ticket = self.requests.remove(0).ticket.unwrap();
        self.step(|connection| connection.on_event(Event::Replied { ticket, reply }));
    }

    fn finish_job(&mut self) {
        let (ticket, Job::Change(command)) = self.connection.context.jobs.remove(0) else { panic!() };
        let answer = self.apply(*command);
        self.step(|connection| connection.on_job_done(ticket, answer));
    }

    /// The requests that have not been answered, each as its queue's id and its operation.
    fn asked(&self) -> Vec<String> {
        let describe = |op: &Op| match op {
            Op::Publish(pack) => format!("publish {}", pack.messages().count()),
            Op::Settle { first, last, outcome, .. } => format!("{outcome:?} {first}-{last}"),
            Op::Prefetch { prefetch, .. } => format!("prefetch {prefetch}"),
            other => format!("{other:?}").split(' ').next().unwrap().to_owned(),
        };
        self.requests.iter().map(|request| format!("{} {}", request.queue.0, describe(&request.op))).collect()
    }

    /// Reads the output: each method as its channel and name, with the arguments that tests care about.
    fn heard(&mut self) -> Vec<String> {
        let mut bytes = Vec::new();
        while self.connection.context.output.len() > 0 {
            let unwritten = self.connection.context.output.unwritten();
            bytes.extend_from_slice(unwritten);
            let count = unwritten.len();
            self.step(|connection| connection.on_written(count));
        }
        let mut input = &bytes[..];
        let frames = std::iter::from_fn(|| Frame::split(&mut input, usize::MAX).unwrap());
        let describe = |frame: Frame<'_>| {
            let method = Method::decode(frame.payload).unwrap();
            let detail = match method {
                Method::BasicAck(BasicAck { delivery_tag, multiple })
                | Method::BasicNack(BasicNack { delivery_tag, multiple, .. }) => {
                    format!(" {}{delivery_tag}", if multiple { ".." } else { "" })
                }
                Method::BasicDeliver(deliver) => format!(" {}", deliver.delivery_tag),
                Method::ChannelClose(ChannelClose { reply_code, .. })
                | Method::ConnectionClose(ConnectionClose { reply_code, .. }) => format!(" {reply_code}"),
                _ => String::new(),
            };
            format!("{} {}{detail}", frame.channel, method.name())
        };
        frames.filter(|frame| frame.kind == FrameKind::Method).map(describe).collect()
    }
}

const NOTHING: [&str; 0] = [];
