//! Messages between AMQP 0-9-1 and AMQP 1.0, which is also how a stream stores them. The mapping is RabbitMQ's.
//!
//! That mapping loses some things: tables and arrays in most headers, decimals, `cluster-id`. They are kept in one
//! more annotation, the *remainder*: 0-9-1 properties that hold only those, and that win on the way back.

mod annotate;
mod batch;
mod chunk;
mod deaths;
mod fields;
mod native;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod to_091;
mod to_10;

pub use annotate::{Annotations, annotate, may_annotate};
pub use chunk::{Record, from_chunk, records};
pub use native::{record_as_10, write_head};
pub use tables::{table_from_10, write_table};
pub use text::{address_to_queue, percent_encoded, queue_to_address};
pub use to_10::to_stream;
pub use to_091::{from_stream, properties_as_091};

const OFFSET: &[u8] = b"x-stream-offset";
const FILTER_VALUE: &str = "x-stream-filter-value";
const REMAINDER: &[u8] = b"x-opt-warren-amqp091";
const EXCHANGE: &[u8] = b"x-exchange";
const ROUTING_KEY: &[u8] = b"x-routing-key";
const BASIC_TYPE: &[u8] = b"x-basic-type";
const CC_ANNOTATION: &[u8] = b"x-cc";
const RECEIVED_TIME: &[u8] = b"x-opt-rabbitmq-received-time";
const DEATHS_ANNOTATION: &[u8] = b"x-opt-deaths";
const DEATHS_HEADER: &[u8] = b"x-death";
/// The `type` of a 0-9-1 message whose body is AMQP 1.0 sections.
const ENCODED_BODY: &[u8] = b"amqp-1.0";

/// Whether an annotation means something to the conversion, and so is not simply a header.
fn is_reserved(key: &[u8]) -> bool {
    key.starts_with(b"x-basic-")
        || matches!(
            key,
            REMAINDER | EXCHANGE | ROUTING_KEY | CC_ANNOTATION | RECEIVED_TIME | DEATHS_ANNOTATION
        )
}
