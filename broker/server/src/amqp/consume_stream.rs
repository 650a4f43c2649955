//! Starting a consumer on a stream. From then on the channel treats it as any other.

use std::sync::Arc;

use warren_core::metadata::QueueRecord;
use warren_core::queue::QueueKind;
use warren_core::stream::Filter;
use warren_protocol::amqp091::{ReplyCode, Table, Value};

use super::channel::Channel;
use super::consume::Subscription;
use super::wait::Next;
use crate::broker::streams::Start;
use crate::front::context::Context;
use crate::front::error::{Error, Result};
use crate::front::feed::{Form, Position, Reading};
use crate::front::limits;

const OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
pub const STREAM_ARGUMENTS: [&str; 3] = [OFFSET, FILTER, MATCH_UNFILTERED];

impl Channel {
    pub fn consume_stream(
        &mut self,
        queue: Arc<QueueRecord>,
        subscription: Subscription,
        arguments: &Table,
        context: &mut Context,
    ) -> Result {
        let resource = queue.resource();
        if let Some(key) =
            ["x-priority", "x-consumer-timeout"].into_iter().find(|key| arguments.get(key).is_some())
        {
            return Err(Error::argument_of_another_type(key, &queue));
        }
        let invalid = |key, why| Error::precondition(format!("invalid arg '{key}' for {resource}: {why}"));
        let position = position(arguments.get(OFFSET)).ok_or_else(|| {
            invalid(OFFSET, "expected first, last, next, an offset, a timestamp or an age such as 1h")
        })?;
        let match_unfiltered = arguments.get(MATCH_UNFILTERED).map_or(Some(false), Value::as_bool);
        let match_unfiltered =
            match_unfiltered.ok_or_else(|| invalid(MATCH_UNFILTERED, "expected a boolean"))?;
        let filter = arguments.get(FILTER).map(|values| {
            filter(values, match_unfiltered)
                .ok_or_else(|| invalid(FILTER, "expected a string or an array of strings"))
        });
        let filter = filter.transpose()?;
        if self.consumer_prefetch == 0 && self.channel_prefetch == 0 {
            return Err(Error::precondition(format!(
                "consumer prefetch count is not set for stream {resource}"
            )));
        }
        if subscription.auto_ack {
            let detail = format!("automatic acknowledgement not supported by stream {resource}");
            return Err(Error::new(ReplyCode::NotImplemented, detail));
        }

        let no_wait = subscription.no_wait;
        let (consumer, prefetch) =
            self.add_consumer(queue.clone(), subscription, Default::default(), context);
        let ticket = context.serials.next(self.number);
        context.read_stream(Reading {
            ticket,
            consumer,
            queue,
            position,
            filter,
            prefetch,
            form: Form::Amqp091,
        });
        self.wait_for(ticket, Some(limits::QUEUE_TIME), Next::Consume { consumer, no_wait }, context);
        Ok(())
    }
}

/// Refuses a method that would take messages out of a stream.
pub fn refuse_for_stream(method: &str, queue: &QueueRecord) -> Result {
    if queue.kind != QueueKind::Stream {
        return Ok(());
    }
    let detail = format!("{method} not supported by stream queues {}", queue.resource());
    Err(Error::new(ReplyCode::NotImplemented, detail))
}

fn position(argument: Option<&Value>) -> Option<Position> {
    let Some(value) = argument else { return Some(Position::At(Start::Next)) };
    Some(Position::At(match (value, value.as_str()) {
        (_, Some(name)) => return Position::named(name),
        (Value::Timestamp(seconds), _) => Start::Time(seconds.saturating_mul(1000)),
        _ => Start::Offset(value.as_i64()?.try_into().unwrap_or(0)),
    }))
}

fn filter(argument: &Value, match_unfiltered: bool) -> Option<Filter> {
    let values = argument.as_array().unwrap_or(std::slice::from_ref(argument));
    let values: Vec<_> = values.iter().map(Value::as_bytes).collect::<Option<_>>()?;
    Some(Filter::new(values, match_unfiltered))
}
