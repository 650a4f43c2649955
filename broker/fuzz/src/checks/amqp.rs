//! AMQP 0-9-1's frames, methods, properties and tables, and AMQP 1.0's values.

use warren_core::codec;
use warren_protocol::amqp10::{self, Writer};
use warren_protocol::amqp091::method::{BasicConsume, ConnectionStartOk};
use warren_protocol::amqp091::{
    ContentHeader, Frame, FrameKind, HEARTBEAT, LongString, Method, Properties, RawTable, Table,
    write_content,
};

use crate::samples;

const FRAME_MAX: usize = 128 << 10;
/// An array of nested arrays can stand for 255 times more items at each level.
const MAX_ITEMS_WALKED: usize = 2_000;

pub fn frame_seeds() -> Vec<Vec<u8>> {
    let encoded = |write: &dyn Fn(&mut Vec<u8>)| {
        let mut out = Vec::new();
        write(&mut out);
        out
    };
    let mut seeds = vec![HEARTBEAT.to_vec()];
    // Some count of zeros is the arguments of each method.
    for (class, method) in (10..=90_u8).step_by(5).flat_map(|class| (10..=120).map(move |it| (class, it))) {
        let payload = [&[0, class, 0, method][..], &[0; 20]].concat();
        let found = (4..payload.len()).find_map(|length| Method::decode(&payload[..length]).ok());
        seeds.extend(found.map(|method| encoded(&|out| method.encode(1, out))));
    }
    let fields = samples::every_type().to_fields();
    let (table, response) = (RawTable(&fields), LongString(b"\0guest\0guest"));
    let login = ConnectionStartOk { client_properties: table, mechanism: b"PLAIN", response, locale: b"en" };
    let consume = BasicConsume { queue: b"q", no_ack: true, arguments: table, ..Default::default() };
    seeds.extend([encoded(&|out| login.encode(0, out)), encoded(&|out| consume.encode(1, out))]);
    seeds.extend(
        samples::properties().iter().map(|it| encoded(&|out| write_content(out, 1, 12, it, b"a body"))),
    );
    seeds
}

pub fn amqp_frames(input: &[u8]) {
    let (mut rest, mut again) = (input, Vec::new());
    while let Ok(Some(frame)) = Frame::split(&mut rest, FRAME_MAX) {
        frame.encode(&mut again);
        let mut out = Vec::new();
        match frame.kind {
            FrameKind::Method if let Ok(method) = Method::decode(frame.payload) => {
                method.encode(frame.channel, &mut out);
                let frame = Frame::split(&mut &out[..], FRAME_MAX).unwrap().unwrap();
                assert_eq!(Method::decode(frame.payload), Ok(method));
            }
            FrameKind::Header
                if let Ok(header) = ContentHeader::decode(frame.payload)
                    && let Ok(properties) = Properties::decode(header.properties) =>
            {
                properties.encode(&mut out);
                assert_eq!(out, header.properties);
            }
            _ => {}
        }
    }
    assert_eq!([&again, rest].concat(), input);
}

pub fn table_seeds() -> Vec<Vec<u8>> {
    vec![samples::every_type().to_fields(), samples::deepest().to_fields()]
}

pub fn field_table(input: &[u8]) {
    let raw = RawTable(input);
    let searched: Vec<_> = raw.iter().map(|(key, field)| (key, field.to_value())).collect();
    let table = raw.to_table();
    assert_eq!(raw.validate().is_ok(), table.is_ok());
    let Ok(table) = table else { return };
    // Tables are compared as bytes, because NaN is not equal to itself.
    let fields = table.to_fields();
    assert_eq!(fields.len(), input.len());
    assert_eq!(Table::decode_fields(&fields).unwrap().to_fields(), fields);
    assert_eq!(
        searched.into_iter().map(|(key, it)| (key, it.unwrap())).collect::<Table>().to_fields(),
        fields
    );
    assert_eq!(codec::decode::<Table>(&codec::encode(&table)).unwrap().to_fields(), fields);
}

pub fn value_seeds() -> Vec<Vec<u8>> {
    use amqp10::Value::*;
    let mut rest = Vec::new();
    Writer::new(&mut rest).describe(0x77).list(|list| {
        [Ulong(300), Char(65), Uuid([1; 16]), Decimal32([1; 4]), Decimal64([1; 8]), Decimal128([1; 16])]
            .into_iter()
            .for_each(|value| list.value(value));
        list.array(|array| (0..3).for_each(|number| array.describe(1).value(Int(number))));
        list.array(|array| array.array(|inner| inner.value(Null)));
    });
    [super::conversion::records(), vec![rest]].concat()
}

pub fn amqp10_value(mut input: &[u8]) {
    if let Ok(sections) = amqp10::Sections::decode(input) {
        assert!(sections.body.data().map(<[u8]>::len).sum::<usize>() <= input.len());
    }
    let written = |value| {
        let mut out = Vec::new();
        Writer::new(&mut out).value(value);
        out
    };
    let mut budget = MAX_ITEMS_WALKED;
    while let Ok(value) = amqp10::Value::take(&mut input) {
        walk(value, &mut budget, &|value| {
            let bytes = written(value);
            let mut rest = &bytes[..];
            let mut again = Vec::new();
            Writer::new(&mut again).value(amqp10::Value::take(&mut rest).unwrap());
            assert_eq!((again, rest), (bytes.clone(), &[][..]));
        });
    }
}

fn walk<'a>(value: amqp10::Value<'a>, budget: &mut usize, visit: &impl Fn(amqp10::Value<'a>)) {
    use amqp10::Value::{Array, Described, List, Map};
    let Some(left) = budget.checked_sub(1) else { return };
    *budget = left;
    visit(value);
    match value {
        List(items) | Map(items) | Array(items) => {
            items.iter().flatten().take(left).for_each(|item| walk(item, budget, visit));
        }
        Described(described) if let Ok((_, inner)) = described.open() => walk(inner, budget, visit),
        _ => {}
    }
}
