//! Mutated conversations. Whatever a client sends, it gets whole frames, and its connection can end.

use warren_protocol::amqp091::Value;

use super::*;

const MUTATIONS: u64 = 1_500;

fn conversations() -> Vec<Vec<u8>> {
    let arguments = Table::new().with("x-priority", 1).with("CC", vec![Value::string("b")]).to_fields();
    let (queue, table) = (b"a", RawTable(&arguments));
    let publish = |out: &mut Vec<u8>| {
        let mut properties = Vec::new();
        Properties { headers: Some(table), expiration: Some(b"9"), ..Default::default() }
            .encode(&mut properties);
        BasicPublish { routing_key: queue, mandatory: true, ..Default::default() }.encode(1, out);
        write_content(out, 1, 12, &properties, b"three frames");
    };
    let (mut confirmed, mut staged, mut topology) = (Vec::new(), Vec::new(), Vec::new());

    let out = &mut confirmed;
    ConfirmSelect::default().encode(1, out);
    publish(out);
    BasicQos { prefetch_count: 1, global: true, ..Default::default() }.encode(2, out);
    BasicConsume { queue, consumer_tag: b"c", arguments: table, ..Default::default() }.encode(2, out);
    BasicReject { delivery_tag: 1, requeue: true }.encode(2, out);
    BasicRecover { requeue: true }.encode(2, out);
    BasicCancel { consumer_tag: b"c", no_wait: false }.encode(2, out);
    ChannelClose::default().encode(2, out);
    ConnectionClose::default().encode(0, out);

    let out = &mut staged;
    TxSelect {}.encode(1, out);
    for end in [Method::TxRollback(TxRollback {}), Method::TxCommit(TxCommit {})] {
        BasicGet { queue, no_ack: false }.encode(1, out);
        BasicAck { delivery_tag: 0, multiple: true }.encode(1, out);
        publish(out);
        end.encode(1, out);
    }

    let out = &mut topology;
    ChannelOpen {}.encode(3, out);
    ExchangeDeclare { exchange: b"e", kind: b"topic", ..Default::default() }.encode(3, out);
    QueueDeclare { exclusive: true, ..Default::default() }.encode(3, out);
    QueueBind { exchange: b"e", routing_key: b"a.#", arguments: table, ..Default::default() }.encode(3, out);
    BasicConsume { queue: b"amq.rabbitmq.reply-to", no_ack: true, ..Default::default() }.encode(1, out);
    QueuePurge { queue, no_wait: false }.encode(2, out);
    QueueDelete { queue, ..Default::default() }.encode(2, out);
    ExchangeDelete { exchange: b"e", ..Default::default() }.encode(3, out);
    vec![confirmed, staged, topology]
}

/// Plays queues and metadata that agree to everything.
fn answer_all(rig: &mut Rig) {
    while !rig.requests.is_empty() || !rig.connection.context.jobs.is_empty() {
        for Request { op, ticket, .. } in std::mem::take(&mut rig.requests) {
            let reply = match op {
                Op::Get { .. } | Op::Count { .. } => Reply::Counts { ready: 1, consumers: 0 },
                Op::Purge => Reply::Removed(1),
                _ => Reply::Done,
            };
            if let Op::Get { consumer } = op {
                rig.deliver(consumer, 1..=1, b"x");
            }
            if let Some(ticket) = ticket {
                rig.step(|connection| connection.on_event(Event::Replied { ticket, reply }));
            }
            if let Op::Consume { consumer, .. } = op {
                rig.deliver(consumer, 1..=2, b"x");
            }
        }
        for (ticket, job) in std::mem::take(&mut rig.connection.context.jobs) {
            let answer = match job {
                Job::Change(command) => rig.apply(*command),
                Job::DeleteQueue { .. } => Answer::Queue(Reply::Removed(0)),
                Job::FindLeader(_) => Answer::Leader(None),
            };
            rig.step(|connection| connection.on_job_done(ticket, answer));
        }
    }
}

/// Returns the names of the methods that the client heard.
fn converse(input: &[u8]) -> Vec<String> {
    let (mut rig, mut unread) = (Rig::new(), Vec::new());
    // The size decides how much overtakes the answers.
    for piece in input.chunks(1 + input.len() % 64) {
        unread.extend_from_slice(piece);
        rig.step(|connection| _ = unread.drain(..connection.on_input(&unread)));
        answer_all(&mut rig);
    }
    let heard = rig.heard();
    rig.step(|connection| connection.lose("the test is over"));
    answer_all(&mut rig);
    assert!(rig.connection.has_ended());
    assert_eq!(rig.connection.context.registration.channels(), 0);
    heard
}

#[test]
fn no_conversation_panics_or_leaves_anything_behind() {
    for conversation in conversations() {
        let heard = converse(&conversation);
        assert!(heard.len() > 4 && !heard.iter().any(|method| method.contains("close ")), "{heard:?}");
    }
    warren_fuzz::try_mutations(&conversations(), MUTATIONS, |input| drop(converse(input)));
}
