//! A message's properties as JSON.

use serde_json::{Map, Value, json};
use warren_core::metadata::bounds::{MAX_NAME_BYTES, check_table};
use warren_protocol::amqp091::{Properties, RawTable};

use super::ApiError;
use super::body::Body;
use super::json::from_table;

/// Checks and encodes the field `properties` of a request.
pub fn read(request: &mut Body) -> Result<Vec<u8>, ApiError> {
    let mut body = request.object("properties")?;
    let headers = body.table("headers")?;
    check_table("headers", &headers)?;
    let fields = headers.to_fields();
    let (delivery_mode, priority) = (number(&mut body, "delivery_mode")?, number(&mut body, "priority")?);
    let timestamp = number(&mut body, "timestamp")?;
    let mut text = |field| short_text(&mut body, field);
    let (content_type, content_encoding) = (text("content_type")?, text("content_encoding")?);
    let (correlation_id, reply_to, expiration) =
        (text("correlation_id")?, text("reply_to")?, text("expiration")?);
    let (message_id, kind, user_id) = (text("message_id")?, text("type")?, text("user_id")?);
    let (app_id, cluster_id) = (text("app_id")?, text("cluster_id")?);
    body.finish()?;
    let properties = Properties {
        content_type: content_type.as_deref(),
        content_encoding: content_encoding.as_deref(),
        headers: (!headers.is_empty()).then_some(RawTable(&fields)),
        delivery_mode,
        priority,
        correlation_id: correlation_id.as_deref(),
        reply_to: reply_to.as_deref(),
        expiration: expiration.as_deref(),
        message_id: message_id.as_deref(),
        timestamp,
        kind: kind.as_deref(),
        user_id: user_id.as_deref(),
        app_id: app_id.as_deref(),
        cluster_id: cluster_id.as_deref(),
    };
    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    Ok(encoded)
}

pub fn short_text(body: &mut Body, field: &str) -> Result<Option<Vec<u8>>, ApiError> {
    match body.text(field)? {
        Some(text) if text.len() > MAX_NAME_BYTES => {
            Err(ApiError::bad_request(format!("'{field}' may have at most {MAX_NAME_BYTES} bytes")))
        }
        text => Ok(text.map(String::into_bytes)),
    }
}

pub fn number<T: TryFrom<i64>>(body: &mut Body, field: &str) -> Result<Option<T>, ApiError> {
    let wrong = |_| ApiError::bad_request(format!("'{field}' is out of range"));
    body.integer(field)?.map(|value| value.try_into().map_err(wrong)).transpose()
}

pub fn show(properties: &Properties<'_>) -> Value {
    let text = |field: Option<&[u8]>| json!(field.map(String::from_utf8_lossy));
    let headers = properties.headers.and_then(|headers| headers.to_table().ok());
    let all = [
        ("content_type", text(properties.content_type)),
        ("content_encoding", text(properties.content_encoding)),
        ("headers", json!(headers.as_ref().map(from_table))),
        ("delivery_mode", json!(properties.delivery_mode)),
        ("priority", json!(properties.priority)),
        ("correlation_id", text(properties.correlation_id)),
        ("reply_to", text(properties.reply_to)),
        ("expiration", text(properties.expiration)),
        ("message_id", text(properties.message_id)),
        ("timestamp", json!(properties.timestamp)),
        ("type", text(properties.kind)),
        ("user_id", text(properties.user_id)),
        ("app_id", text(properties.app_id)),
        ("cluster_id", text(properties.cluster_id)),
    ];
    let present = all.into_iter().filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name.to_owned(), value)).collect::<Map<_, _>>().into()
}
