//! What a regular expression may cost, judged from its text before anything compiles it.
//!
//! The engine limits backtracking and each automaton's size, but neither a loop that never backtracks nor the
//! number of automata. Front ends make this check: the log must go on applying what it applied before.

use fancy_regex::Expr;

use super::Pattern;
use super::pattern::translate;
use crate::metadata::bounds::{MAX_PATTERN_BYTES, check_length};
use crate::metadata::{Command, MetadataError};

/// Characters, classes and anchors, with counted repeats written out.
const MAX_PARTS: usize = 8192;
/// Look-arounds, back-references and the like: each may scan the whole name at every backtrack.
const MAX_SCANS: usize = 32;
/// What a scan counts as inside `*` or `+`. It allows `((?!x).)*`, and no such loop within another.
const LOOP_FACTOR: usize = 8;

#[derive(Clone, Copy, Default)]
struct Cost {
    parts: usize,
    scans: usize,
}

impl Cost {
    fn of(expr: &Expr) -> Self {
        let Self { parts, scans } = expr.children_iter().map(Self::of).fold(Self::default(), Self::plus);
        match expr {
            Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) => Self { parts, scans },
            Expr::Literal { val, .. } => Self { parts: val.len(), scans: 0 },
            Expr::Empty
            | Expr::Any { .. }
            | Expr::Assertion(_)
            | Expr::Delegate { .. }
            | Expr::LiteralBytes { .. } => Self { parts: 1, scans: 0 },
            &Expr::Repeat { lo, hi, .. } => {
                let (copies, rounds) =
                    if hi == usize::MAX { (lo, lo.max(LOOP_FACTOR)) } else { (hi.max(lo), hi.max(lo)) };
                Self {
                    parts: parts.max(1).saturating_mul(copies.max(1)),
                    scans: scans.saturating_mul(rounds.max(1)),
                }
            }
            // A call is compiled as a copy of its group, which may hold more calls.
            Expr::SubroutineCall(_) => Self { parts: 1, scans: usize::MAX },
            _ => Self { parts, scans }.plus(Self { parts: 1, scans: 1 }),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self { parts: self.parts.saturating_add(other.parts), scans: self.scans.saturating_add(other.scans) }
    }

    fn of_source(source: &str) -> Result<Self, MetadataError> {
        check_length("a regular expression", source.len(), MAX_PATTERN_BYTES)?;
        let tree = Expr::parse_tree(&translate(source)).map_err(|error| {
            MetadataError::invalid(format!("'{source}' is not a valid regular expression: {error}"))
        })?;
        Ok(Self::of(&tree.expr))
    }
}

impl Pattern {
    /// For a pattern that is used once, and so passes no [`Command::check_pattern_cost`].
    pub fn affordable(source: &str) -> Result<Self, MetadataError> {
        check(source).and_then(|()| Self::new(source))
    }

    /// How many parts it compiles to, as far as the limit.
    pub fn size_of(source: &str) -> usize {
        Cost::of_source(source).map_or(0, |cost| cost.parts.min(MAX_PARTS))
    }
}

fn check(source: &str) -> Result<(), MetadataError> {
    let Cost { parts, scans } = Cost::of_source(source)?;
    let limit = if parts > MAX_PARTS {
        format!("{MAX_PARTS} characters and classes")
    } else if scans > MAX_SCANS {
        format!("{MAX_SCANS} look-arounds, atomic groups and back-references, and no subroutine call")
    } else {
        return Ok(());
    };
    Err(MetadataError::invalid(format!(
        "a regular expression may have at most {limit}, with its repeats written out: '{source}'"
    )))
}

impl Command {
    /// Call it before [`crate::metadata::Metadata::preview`], which compiles the patterns.
    pub fn check_pattern_cost(&self) -> Result<(), MetadataError> {
        match self {
            Self::Owned { command, .. } => command.check_pattern_cost(),
            Self::Import { definition, site } => {
                definition.costs_as(site).map_or(Ok(()), |it| it.check_pattern_cost())
            }
            Self::PutPolicy(policy) => check(&policy.pattern),
            Self::PutPermission { configure, write, read, .. } => {
                [configure, write, read].into_iter().try_for_each(|source| check(source))
            }
            Self::PutTopicPermission { vhost, user, write, read, .. } => {
                [write, read].into_iter().try_for_each(|source| {
                    // Before it grows.
                    check_length("a regular expression", source.len(), MAX_PATTERN_BYTES)?;
                    check(&super::expand(source, vhost, user))
                })
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_write_is_allowed() {
        let names = (0..300).map(|n| format!("orders-{n}")).collect::<Vec<_>>().join("|");
        let at_the_limit = ["a{8192}".to_owned(), "(?!x)".repeat(MAX_SCANS)];
        let usual =
            ["", ".*", r"^(?!amq\.).*", "^((?!tmp).)*$", r"^[\w-.]{1,255}$", r"(?i)^(a|b)-\1\b", &names];
        for source in usual.into_iter().chain(at_the_limit.iter().map(String::as_str)) {
            assert!(check(source).is_ok(), "refused {source}");
        }
    }

    #[test]
    fn what_would_spin_or_swell_is_refused() {
        for source in [
            "a{8193}",
            &"(?!x)".repeat(MAX_SCANS + 1),
            "(?:(?:((?=a)){9999}){9999}){9999}",
            r"(?:(\b){9999}){9999}",
            "(?:(?=(?:(?=.*).)*).)*",
            &"(?=.{3000}x)".repeat(30),
            r"(a{900}\g<1>?\g<1>?)",
        ] {
            assert!(check(source).unwrap_err().detail.contains("at most"), "{source}");
        }
    }
}
