//! A source's filters: where to begin in a stream, and which of its messages to take.

use warren_core::metadata::QueueRecord;
use warren_core::queue::QueueKind;
use warren_core::selector::Selector;
use warren_core::stream::Filter;
use warren_protocol::amqp10::{Descriptor, Value};

use super::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED, Result};
use crate::broker::streams::Start;
use crate::front::feed::Position;

const MAX_FILTER_VALUES: usize = 1024;

pub struct Wishes {
    pub position: Position,
    pub filter: Option<Filter>,
    pub selector: Box<Selector>,
}

/// A filter that is not understood fails the link: ignoring it would deliver messages that are not wanted.
pub fn read(filters: Value<'_>, queue: &QueueRecord) -> Result<Wishes> {
    let (mut position, mut selector) = (Position::At(Start::Next), Box::<Selector>::default());
    let (mut values, mut match_unfiltered) = (None, false);
    for (key, filter) in filters.entries().filter(|(_, filter)| !filter.is_null()) {
        let name = key.as_str().unwrap_or_default();
        // Older clients leave the descriptor out, and name the filter by its key.
        let (descriptor, value) =
            filter.as_described().unwrap_or((Descriptor::Name(name.as_bytes()), filter));
        let result = match descriptor {
            _ if queue.kind != QueueKind::Stream => {
                let detail = format!("filter '{name}' needs a stream, and {} is not one", queue.resource());
                return Err(Fault::link(NOT_IMPLEMENTED, detail));
            }
            Descriptor::Name(b"rabbitmq:stream-offset-spec") => {
                read_position(value).map(|read| position = read)
            }
            Descriptor::Name(b"rabbitmq:stream-filter") => read_values(value).map(|read| values = Some(read)),
            Descriptor::Name(b"rabbitmq:stream-match-unfiltered") => {
                match_unfiltered = value.is_true();
                matches!(value, Value::Bool(_)).then_some(()).ok_or_else(|| "expected a boolean".to_owned())
            }
            _ if descriptor.is(0x173, "amqp:properties-filter") => selector.add_properties(value),
            _ if descriptor.is(0x174, "amqp:application-properties-filter") => {
                selector.add_application_properties(value)
            }
            _ if descriptor.is(0x120, "amqp:sql-filter") => selector.add_sql(value),
            _ => return Err(Fault::link(NOT_IMPLEMENTED, format!("filter '{name}' is not supported"))),
        };
        result.map_err(|why| Fault::link(INVALID_FIELD, format!("filter '{name}': {why}")))?;
    }
    Ok(Wishes { position, filter: values.map(|values| Filter::new(values, match_unfiltered)), selector })
}

fn read_position(value: Value<'_>) -> std::result::Result<Position, String> {
    let position = match (value, value.as_str()) {
        (_, Some(name)) => Position::named(name),
        (Value::Timestamp(millis), _) => Some(Position::At(Start::Time(millis.try_into().unwrap_or(0)))),
        _ => value.to().map(|offset| Position::At(Start::Offset(offset))),
    };
    position
        .ok_or_else(|| "expected first, last, next, an offset, a timestamp or an age such as 1h".to_owned())
}

fn read_values(value: Value<'_>) -> std::result::Result<Vec<&[u8]>, String> {
    let values: Option<Vec<_>> =
        value.several().take(MAX_FILTER_VALUES + 1).map(|it| it.as_bytes()).collect();
    let values = values.filter(|values| values.len() <= MAX_FILTER_VALUES);
    values.ok_or_else(|| format!("expected a string, or a list of at most {MAX_FILTER_VALUES}"))
}
