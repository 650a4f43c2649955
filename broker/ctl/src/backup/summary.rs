//! What a backup or a restore prints at its end: counts and names, and never a message or a password.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use warren_core::backup::Piece;
use warren_core::metadata::Definition;

use crate::failure::Failure;
use crate::output::Output;
use crate::table::printable;

#[derive(Default, Serialize)]
pub struct Summary {
    pub definitions: BTreeMap<&'static str, u64>,
    pub messages: u64,
    pub message_bytes: u64,
    pub notes: Vec<String>,
    /// What is missing. With any of these, the command fails.
    pub problems: Vec<String>,
}

impl Summary {
    pub fn count_definition(&mut self, definition: &Definition) {
        *self.definitions.entry(definition.plural()).or_default() += 1;
    }

    pub fn count_pieces(&mut self, pieces: &[Piece]) {
        for piece in pieces.iter().filter(|piece| piece.messages() > 0) {
            self.messages += piece.messages();
            self.message_bytes += piece.size() as u64;
        }
    }

    pub fn note_count(&mut self, count: u64, what: &str) {
        self.notes.extend((count > 0).then(|| format!("{what}: {count}")));
    }

    pub fn progress(&self) -> String {
        format!("so far: {} messages, {} bytes", self.messages, self.message_bytes)
    }

    pub fn output(self, heading: &str, if_problems: Failure) -> Output {
        let counts =
            self.definitions.iter().map(|(kind, count)| format!("{}: {count}", kind.replace('_', " ")));
        let lines = [heading.to_owned()]
            .into_iter()
            .chain(counts)
            .chain([format!("messages: {} ({} bytes)", self.messages, self.message_bytes)])
            .chain(self.notes.iter().map(|note| format!("note: {note}")))
            .chain(self.problems.iter().map(|problem| format!("problem: {problem}")));
        let text = lines.map(|line| printable(&line) + "\n").collect();
        Output { text, failure: (!self.problems.is_empty()).then_some(if_problems), json: json!(self) }
    }
}
