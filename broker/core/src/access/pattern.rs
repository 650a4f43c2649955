//! The regular expressions of permissions and policies: unanchored, over bytes, in PCRE's syntax.

use std::sync::{Arc, OnceLock};

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::metadata::MetadataError;
use crate::metadata::bounds::{MAX_PATTERN_BYTES, check_length};

/// A match that needs more backtracking than this counts as no match.
const BACKTRACK_LIMIT: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 256 * 1024;
const MAX_INSTRUCTIONS: usize = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Pattern {
    source: Arc<str>,
    /// Filled at first use after a restore.
    #[serde(skip)]
    compiled: Arc<OnceLock<Option<Regex>>>,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, MetadataError> {
        check_length("a regular expression", source.len(), MAX_PATTERN_BYTES)?;
        let pattern = Self { source: source.into(), compiled: Arc::default() };
        if !pattern.matches_everything() {
            let regex = compile(source).map_err(|error| {
                MetadataError::invalid(format!("'{source}' is not a valid regular expression: {error}"))
            })?;
            pattern.compiled.get_or_init(|| Some(regex));
        }
        Ok(pattern)
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        self.matches_everything()
            || (self.compiled.get_or_init(|| compile(&self.source).ok()).as_ref())
                .is_some_and(|regex| regex.is_match(text).unwrap_or(false))
    }

    fn matches_everything(&self) -> bool {
        matches!(self.as_str(), "" | ".*" | "^.*")
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.source.fmt(f)
    }
}

fn compile(source: &str) -> fancy_regex::Result<Regex> {
    RegexBuilder::new(&translate(source))
        .bytes_mode(BytesMode::Ascii)
        .backtrack_limit(BACKTRACK_LIMIT)
        .delegate_size_limit(MAX_COMPILED_BYTES)
        .delegate_dfa_size_limit(MAX_COMPILED_BYTES)
        .max_prog_size(MAX_INSTRUCTIONS)
        .build()
}

/// Rewrites what PCRE and fancy-regex read differently: `\Q..\E`, and the literals `[`, `&`, `~`
/// and a `-` beside a shorthand such as `\w` inside a class.
pub(super) fn translate(source: &str) -> String {
    let is_shorthand =
        |text: &str| matches!(text.as_bytes(), [b'\\', letter, ..] if b"wWdDsS".contains(letter));
    let mut out = String::with_capacity(source.len());
    let mut rest = source;
    let (mut in_class, mut after_shorthand) = (false, false);
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        let tail = &rest[length..];
        match first {
            '\\' if tail.starts_with('Q') => {
                let (quoted, after) = tail[1..].split_once("\\E").unwrap_or((&tail[1..], ""));
                quoted.chars().for_each(|character| push_literal(&mut out, character));
                (rest, after_shorthand) = (after, false);
                continue;
            }
            '&' | '~' if in_class => push_literal(&mut out, first),
            '-' if in_class && (after_shorthand || is_shorthand(tail)) => push_literal(&mut out, first),
            '[' if in_class && !(tail.starts_with(':') && tail.contains(":]")) => {
                push_literal(&mut out, first)
            }
            _ => {
                length += match first {
                    '\\' => tail.chars().next().map_or(0, char::len_utf8),
                    '[' if in_class => tail.find(":]").map_or(0, |at| at + 2),
                    // A `]` that comes first in a class is a literal.
                    '[' => ["^]", "]"]
                        .iter()
                        .find(|start| tail.starts_with(**start))
                        .map_or(0, |start| start.len()),
                    _ => 0,
                };
                in_class = first == '[' || (in_class && first != ']');
                out.push_str(&rest[..length]);
            }
        }
        after_shorthand = is_shorthand(rest);
        rest = &rest[length..];
    }
    out
}

fn push_literal(out: &mut String, character: char) {
    if character.is_ascii_punctuation() {
        out.push_str(&format!("\\x{:02x}", u32::from(character)));
    } else {
        out.push(character);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(source: &str, matching: &[&str], others: &[&str]) {
        let made = Pattern::new(source).unwrap();
        let restored: Pattern = crate::codec::decode(&crate::codec::encode(&made)).unwrap();
        for pattern in [made, restored] {
            matching.iter().for_each(|text| assert!(pattern.matches(text.as_bytes()), "misses {text}"));
            others.iter().for_each(|text| assert!(!pattern.matches(text.as_bytes()), "matches {text}"));
        }
    }

    #[test]
    fn patterns_mean_what_they_do_in_pcre() {
        check(".*", &["", "a"], &[]);
        check("orders", &["eu.orders.paid"], &["order"]);
        check("^$", &[""], &["a"]);
        check(r"^(?!amq\.).*", &["orders", "amqp"], &["amq.direct"]);
        check(r"^\Qa.b(\E+$", &["a.b(", "a.b(("], &["axb("]);
        check(r"^\Qa*", &["a*"], &["aa"]);
        check(r"^\\Q$", &[r"\Q"], &[""]);
        check(r"^[\w-.]+$", &["a-b.c"], &["a/b", "a,b"]);
        check(r"^[.-\d]+$", &["1-2.3"], &["/"]);
        check(r"^[a-c]-\d$", &["b-1"], &["--1"]);
        check(r"^[[a&&~~]+$", &["[a&~"], &["b"]);
        check(r"^[]a]+[[:digit:]x]$", &["]a1", "ax"], &["ab"]);
        check("^büro-.*", &["büro-ü"], &["buro-1"]);
        check("^(?!ü)a|^é$", &["a", "é"], &["ü"]);
    }

    #[test]
    fn runaway_backtracking_is_no_match() {
        check(r"^(?:(a|aa|(?=a)a)+\1b|a+c)", &["ac"], &[&format!("{}c", "a".repeat(200))]);
    }

    #[test]
    fn broken_and_oversized_patterns_are_refused() {
        for source in ["(", "[a", "*", "a\\", "(a{1000}){1000}", &"a".repeat(MAX_PATTERN_BYTES + 1)] {
            assert!(Pattern::new(source).is_err(), "accepted {source}");
        }
    }
}
