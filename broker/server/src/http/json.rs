//! JSON answers.

use axum::Json;
use axum::http::header;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::{Value, json};
use warren_core::metadata::Name;

use super::Answer;
pub use crate::json_tables::{from_field, from_table, to_table};

/// A list lets other tasks run after each such amount.
const SLICE_BYTES: usize = 16 * 1024;

pub fn with_owner(mut object: Value, owner: &Option<Name>) -> Value {
    if let Some(owner) = owner {
        object["warren_owner"] = json!(owner);
    }
    object
}

/// Adds the fields of the object `more` to the object `base`.
pub fn extend(base: &mut Value, more: Value) {
    if let (Some(base), Value::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
}

pub fn reply(body: impl Serialize) -> Answer {
    Ok(Json(body).into_response())
}

/// A JSON array, written item by item so that a long one neither piles up values nor hogs a thread.
#[derive(Default)]
pub struct List(Vec<u8>);

impl List {
    pub async fn push(&mut self, item: Value) {
        let slice = self.0.len() / SLICE_BYTES;
        self.0.push(if self.0.is_empty() { b'[' } else { b',' });
        self.0.extend_from_slice(item.to_string().as_bytes());
        if self.0.len() / SLICE_BYTES > slice {
            tokio::task::yield_now().await;
        }
    }

    pub fn reply(mut self) -> Answer {
        self.0.extend_from_slice(if self.0.is_empty() { b"[]" } else { b"]" });
        Ok(([(header::CONTENT_TYPE, "application/json")], self.0).into_response())
    }
}
