//! A file that only grows: lines `struct NAME: FIELD...`, and lines `ROOT HEX` with one encoded sample each.

use std::fmt::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_core::codec;

use crate::{Census, may_add, samples};

const STRUCT: &str = "struct";

pub struct Golden {
    path: &'static str,
    text: String,
    /// Of the samples in the file, and then of the additions too.
    census: Census,
    checked: Vec<&'static str>,
    additions: String,
}

impl Golden {
    pub fn open(path: &'static str) -> Self {
        let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}"));
        Self { path, text, census: Census::default(), checked: vec![STRUCT], additions: String::new() }
    }

    /// Each sample of this root must decode, and encode to the same bytes: older builds must read those too.
    pub fn check<T: Serialize + DeserializeOwned>(mut self, root: &'static str) -> Self {
        let mut is_known = false;
        for (number, hex) in lines(&self.text, root) {
            let (bytes, place) = (from_hex(hex), format!("{}:{number}", self.path));
            let value: T = codec::decode(&bytes).unwrap_or_else(|error| panic!("{place}: {error}"));
            assert_eq!(to_hex(&codec::encode(&value)), hex, "{place}: the encoding has changed");
            self.census.add(&value);
            is_known = true;
        }
        for sample in samples::<T>() {
            if self.census.add(&sample) | !std::mem::replace(&mut is_known, true) {
                _ = writeln!(self.additions, "{root} {}", to_hex(&codec::encode(&sample)));
            }
        }
        self.checked.push(root);
        self
    }

    /// Fails if a struct has changed other than at its end, or if a variant or a field has no sample.
    pub fn finish(self) {
        let Self { path, text, census, checked, mut additions } = self;
        for line in text.lines() {
            let root = line.split(' ').next().unwrap_or_default();
            assert!(checked.contains(&root), "{path}: nothing checks the samples of '{root}'");
        }
        // Two fields of one type can swap places and leave every sample readable.
        for (number, old) in lines(&text, STRUCT) {
            let is_kept = |new: &String| format!("{new} ").starts_with(&format!("{old} "));
            assert!(
                census.structs.iter().any(is_kept),
                "{path}:{number}: no struct begins as `{old}`. If only a name has changed, edit that line."
            );
        }
        for new in census.structs.iter().filter(|&new| lines(&text, STRUCT).all(|(_, old)| old != new)) {
            _ = writeln!(additions, "{STRUCT} {new}");
        }
        if !additions.is_empty() {
            assert!(
                may_add(),
                "{path} lacks these. Follow docs/formats.md, and add them with WARREN_UPDATE_SURFACE=1:\n{additions}"
            );
            std::fs::write(path, text + &additions).expect("the file can be written");
        }
    }
}

/// The number of each line that begins with `word`, and its rest.
fn lines<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
    (1..)
        .zip(text.lines())
        .filter_map(move |(number, line)| Some((number, line.strip_prefix(word)?.strip_prefix(' ')?)))
}

fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn from_hex(hex: &str) -> Vec<u8> {
    (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).expect("hex digits"))
        .collect()
}
