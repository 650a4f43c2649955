//! Mutated conversations. Whatever a client sends, it gets whole frames, and its connection can end.

use std::sync::Arc;
use std::time::Instant;

use warren_cluster::client::{Event, Request};
use warren_core::access::PasswordHash;
use warren_core::ids::{ClientId, Incarnation, NodeId};
use warren_core::message::{Message, Parts};
use warren_core::metadata::{Command, Metadata};
use warren_core::queue::{Delivery, Op, Reply};
use warren_core::roster::{NodeInfo, RosterChange, Site};
use warren_protocol::amqp10::performative::*;
use warren_protocol::amqp10::{Frame, PROTOCOL_HEADER, Properties, SASL_HEADER, Section, Value, encoded};

use super::Connection;
use crate::broker::ChangeError;
use crate::front::context::{Context, Job, Node};
use crate::front::jobs::Answer;
use crate::front::{Machine, Registry};
use crate::memory::Memory;

fn site() -> Site {
    Site { node: NodeId::from_random(1), unreachable: Vec::new() }
}

struct Rig {
    connection: Connection,
    metadata: Arc<Metadata>,
}

impl Rig {
    fn logged_in() -> Self {
        let node = Node {
            incarnation: Incarnation { node: site().node, boot: 1 },
            max_message_bytes: 1 << 20,
            tuning: Default::default(),
            memory: Arc::new(Memory::new(1 << 30, 1 << 20, 1 << 20, &std::env::temp_dir())),
            site: Box::new(site),
            cluster_name: Box::new(String::new),
            default_vhost: "/".into(),
            anonymous: Some(("guest".into(), "guest".into())),
            purge_needs_configure: false,
            exchange_traffic: Default::default(),
        };
        let (registration, mut metadata) = (Registry::default().register(ClientId(1)).0, Metadata::default());
        let password_hash = PasswordHash::new(b"guest", [0; 4]);
        metadata.apply(Command::Initialise { user: "guest".into(), password_hash, loopback_only: true });
        let info = NodeInfo { id: site().node, name: "n".into(), address: "n:1".into() };
        metadata.apply(Command::Roster(RosterChange::Admit(info)));
        let context =
            Context::new(Arc::new(node), ClientId(1), registration, [127, 0, 0, 1].into(), Instant::now());
        let mut rig = Self { connection: Connection::new(context), metadata: Arc::new(metadata) };
        let mut login = SASL_HEADER.to_vec();
        SaslInit { mechanism: Value::symbol("ANONYMOUS"), ..SaslInit::default() }.send(0, &mut login);
        login.extend(PROTOCOL_HEADER);
        rig.step(|connection| assert_eq!(connection.on_input(&login), login.len()));
        rig.written();
        rig
    }

    /// One turn of the connection's task, and then whatever its queues and jobs answer.
    fn step(&mut self, action: impl FnOnce(&mut Connection)) {
        self.connection.observe(Instant::now(), self.metadata.clone(), true);
        action(&mut self.connection);
        self.connection.finish_batch();
        self.answer_all();
    }

    fn answer_all(&mut self) {
        for Request { op, ticket, .. } in self.connection.context.take_requests().collect::<Vec<_>>() {
            if let Op::Grant { consumer, total: total @ 1.., question: None } = op {
                let message =
                    Message::new(&Parts { properties: &[0, 0], body: &[7; 700], ..Parts::default() });
                let deliveries = vec![Delivery::first(total - 1, message)];
                self.step(|connection| connection.on_event(Event::Delivered { consumer, deliveries }));
            }
            let reply = if matches!(op, Op::Count { .. }) {
                Reply::Counts { ready: 1, consumers: 0 }
            } else {
                Reply::Done
            };
            if let Some(ticket) = ticket {
                self.step(|connection| connection.on_event(Event::Replied { ticket, reply }));
            }
        }
        for (ticket, job) in std::mem::take(&mut self.connection.context.jobs) {
            let answer = match job {
                Job::Change(command) => Answer::Change(
                    Arc::make_mut(&mut self.metadata).apply(*command).result.map_err(ChangeError::Refused),
                ),
                Job::DeleteQueue { .. } => Answer::Queue(Reply::Removed(0)),
                Job::FindLeader(_) => Answer::Leader(None),
            };
            self.step(|connection| connection.on_job_done(ticket, answer));
        }
    }

    fn written(&mut self) -> Vec<u8> {
        let bytes = self.connection.context.output.unwritten().to_vec();
        self.step(|connection| connection.on_written(bytes.len()));
        bytes
    }
}

fn conversation(address: &str, message: &[u8]) -> Vec<u8> {
    let (mut bytes, number) = (Vec::new(), Value::Uint);
    let out = &mut bytes;
    Open { container_id: Value::text("c"), max_frame_size: number(512), ..Open::default() }.send(0, out);
    let (next_outgoing_id, incoming_window, outgoing_window) = (number(0), number(1), number(9));
    Begin { next_outgoing_id, incoming_window, outgoing_window, ..Begin::default() }.send(0, out);
    let source = encoded(|out| Source { address: Value::text(address), ..Source::default() }.write(out));
    let target = encoded(|out| Target { address: Value::text(address), ..Target::default() }.write(out));
    let (name, source, target) =
        (Value::text("l"), Value::from_encoded(&source), Value::from_encoded(&target));
    let attach = Attach { name, source, target, initial_delivery_count: number(0), ..Attach::default() };
    Attach { handle: number(0), role: SENDER, ..attach }.send(0, out);
    Attach { handle: number(1), role: RECEIVER, ..attach }.send(0, out);
    let flow = Flow {
        incoming_window,
        outgoing_window,
        handle: number(1),
        link_credit: number(1),
        ..Flow::default()
    };
    flow.send(0, out);
    let transfer = Transfer { handle: number(0), delivery_id: number(0), ..Transfer::default() };
    Transfer { more: Value::Bool(true), ..transfer }.send_with(0, &message[..3], out);
    transfer.send_with(0, &message[3..], out);
    Flow { incoming_window: number(9), drain: Value::Bool(true), ..flow }.send(0, out);
    let state = encoded(|out| DeliveryState::Released.write(out));
    Disposition {
        role: RECEIVER,
        first: number(0),
        state: Value::from_encoded(&state),
        ..Disposition::default()
    }
    .send(0, out);
    Detach { handle: number(1), ..Detach::default() }.send(0, out);
    End::default().send(0, out);
    bytes
}

/// Returns the names of the performatives that the client heard.
fn converse(input: &[u8], piece_size: usize) -> Vec<&'static str> {
    let (mut rig, mut unread, mut output) = (Rig::logged_in(), Vec::new(), Vec::new());
    for piece in input.chunks(piece_size) {
        unread.extend_from_slice(piece);
        rig.step(|connection| _ = unread.drain(..connection.on_input(&unread)));
        output.extend(rig.written());
    }
    rig.step(|connection| connection.lose("the test is over"));
    let connection = &rig.connection;
    assert!(connection.has_ended() && !connection.context.admission.expects_body());
    assert_eq!((connection.context.registration.channels(), connection.unfinished_bytes()), (0, 0));
    assert!(connection.context.unwanted_queues.is_empty());
    let (mut rest, mut heard) = (&output[..], Vec::new());
    while let Some(Frame { mut body, .. }) = Frame::split(&mut rest, usize::MAX).unwrap() {
        heard.push(Performative::take(&mut body).unwrap().name());
    }
    assert!(rest.is_empty());
    heard
}

#[test]
fn no_conversation_panics_or_leaves_anything_behind() {
    let message = encoded(|out| {
        Properties { to: Value::text("/queues/q"), subject: Value::text("PUT"), ..Properties::default() }
            .encode(out);
        out.describe(Section::Value.code()).map(|map| map.entry(Value::text("durable"), Value::Bool(true)));
    });
    let conversations =
        ["/queue/q", "/topic/a", "/management"].map(|address| conversation(address, &message));
    for conversation in &conversations {
        let heard = converse(conversation, 1);
        assert!(heard.contains(&"amqp:transfer:list") && heard.last() == Some(&"amqp:end:list"), "{heard:?}");
    }
    // The size of the pieces decides how much overtakes the answers.
    warren_fuzz::try_mutations(&conversations, 1_500, |input| drop(converse(input, 1 + input.len() % 64)));
}
