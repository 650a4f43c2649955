use serde_json::{Value, json};

use crate::failure::Failure;
use crate::table::printable;

/// A command's result in both formats.
pub struct Output {
    pub text: String,
    pub json: Value,
    /// For work that was done only in part.
    pub failure: Option<Failure>,
}

impl Output {
    pub fn new(text: String, json: Value) -> Self {
        Self { text, json, failure: None }
    }

    pub fn state(kind: &str, name: &str, state: &str) -> Self {
        Self::new(format!("{}: {state}\n", printable(name)), json!({ kind: name, "state": state }))
    }
}
