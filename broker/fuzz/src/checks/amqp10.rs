//! AMQP 1.0: frames, messages as a publisher sends them, and filter expressions.

use warren_core::conversion::{Annotations, Record, annotate, record_as_10, write_head};
use warren_core::message::{Message, Parts};
use warren_core::queue::History;
use warren_core::selector::Selector;
use warren_protocol::amqp10::performative::{
    Attach, DeliveryState, Dispatch, Disposition, Modified, Performative, RECEIVER, SaslInit, Source,
};
use warren_protocol::amqp10::{Frame, Sections, Value, encoded};
use warren_protocol::amqp091::Properties;

use super::deliverable;

pub fn frame_seeds() -> Vec<Vec<u8>> {
    let source = encoded(|out| Source { address: Value::text("/queues/q"), ..Source::default() }.write(out));
    let state =
        encoded(|out| Modified { delivery_failed: Value::Bool(true), ..Modified::default() }.write(out));
    let (source, state, mut out) = (Value::from_encoded(&source), Value::from_encoded(&state), Vec::new());
    SaslInit { mechanism: Value::symbol("PLAIN"), initial_response: Value::Binary(b"\0a\0b") }
        .send(0, &mut out);
    Attach { name: Value::text("link"), role: RECEIVER, source, ..Attach::default() }.send(1, &mut out);
    Dispatch { channel: 1, handle: 2, delivery_id: 3, settled: false }.send(true, [b"a", b"b"], &mut out);
    Disposition { role: RECEIVER, first: Value::Uint(3), state, ..Disposition::default() }.send(1, &mut out);
    vec![out]
}

pub fn amqp10_frames(mut input: &[u8]) {
    while let Ok(Some(Frame { mut body, .. })) = Frame::split(&mut input, 1 << 17) {
        match Performative::take(&mut body) {
            // The broker's answer repeats much of an attach.
            Ok(Performative::Attach(attach)) => {
                let written = encoded(|out| attach.write(out));
                let Ok(Performative::Attach(again)) = Performative::take(&mut &written[..]) else {
                    panic!("an attach that was read cannot be read again");
                };
                assert_eq!(encoded(|out| again.write(out)), written);
                assert_eq!(Source::of(again.source).is_some(), Source::of(attach.source).is_some());
            }
            Ok(Performative::Disposition(it)) if let Some(state) = DeliveryState::of(it.state) => {
                assert!(DeliveryState::of(Value::from_encoded(&encoded(|out| state.write(out)))).is_some());
            }
            _ => {}
        }
    }
}

pub fn message_seeds() -> Vec<Vec<u8>> {
    super::conversion::records()
}

/// Whatever the broker takes, consumers of either protocol can read, and its bare message keeps its bytes.
pub fn amqp10_message(input: &[u8]) {
    let stored =
        record_as_10(Record { bytes: input, offset: 7, is_opaque: false }, "stream", |_| true).unwrap();
    let Parts { amqp10_head, body, .. } = stored.parts();
    assert!(Sections::decode(&[amqp10_head.unwrap(), body].concat()).is_ok());

    let Ok(sent) = Sections::decode_strictly(input) else { return };
    let (head, body) = input.split_at(input.len() - sent.body.encoded.len());
    let message = Message::new(&Parts {
        properties: Properties::NONE,
        amqp10_head: Some(head),
        body,
        ..Parts::default()
    });
    let mut annotations = Annotations::default();
    annotations.insert(b"x-note", Value::Int(1));
    for message in [annotate(&message, &annotations), message] {
        deliverable(&message.as_091());
        let mut delivered = Vec::new();
        write_head(&message.parts(), History { redelivered: true, returns: 2, failures: 1 }, &mut delivered);
        delivered.extend_from_slice(message.parts().body);
        let got = Sections::decode_strictly(&delivered).unwrap();
        assert!(got.bare == sent.bare && got.body == sent.body);
    }
}

pub fn sql_seeds() -> Vec<Vec<u8>> {
    [
        "NOT (a + -1.5E+3 * 2 % 7 >= UTC() / 0) OR [b c] IN ('d''e', 0x0F, TRUE)",
        "'été' LIKE '_t!%%' ESCAPE '!' AND p.to IS NULL",
    ]
    .map(|text| text.as_bytes().to_vec())
    .into()
}

/// An expression and its negation never both select a message.
pub fn sql_filter(input: &[u8]) {
    let selects = |text: &[u8]| {
        let mut selector = Selector::default();
        selector.add_sql(Value::String(text)).is_ok() && selector.matches(&Sections::default(), 0)
    };
    assert!(!(selects(input) && selects(&[b"NOT (", input, b")"].concat())));
}
