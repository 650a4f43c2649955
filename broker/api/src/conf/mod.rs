//! Reading `rabbitmq.conf`, for the broker and for the operator.
//!
//! [`parse`] gives a file's lines, and [`translate`] the `WARREN_` variables that they stand for, with the keys
//! that do not apply. No message quotes a value, as any of them may be a password.

mod listeners;
mod others;
mod settings;
mod sheet;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;

use std::fmt;

pub use self::syntax::{Line, MAX_BYTES, parse};

/// Where a key is set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub key: String,
    /// The file and the line.
    pub place: String,
}

/// Not `Debug`, so that a password cannot reach a log.
#[derive(Clone)]
pub struct Setting {
    pub variable: &'static str,
    pub value: String,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    pub origin: Origin,
    pub why: String,
}

#[derive(Default)]
pub struct Translation {
    pub settings: Vec<Setting>,
    /// Keys that have no effect.
    pub ignored: Vec<Remark>,
    /// Keys with a bad value, or without which the broker would be less safe. It must not start.
    pub refused: Vec<Remark>,
    /// A way of finding peers that Warren lacks. Unless it is given them otherwise, each node would stay alone.
    pub discovery: Option<Remark>,
}

/// What the meaning of a file depends on.
pub struct Surroundings<'a> {
    /// For a listener of which only the port is given.
    pub host: &'a str,
    /// The value for `$(NAME)`, or why there is none.
    pub variable: &'a dyn Fn(&str) -> Result<String, String>,
}

impl Origin {
    pub fn remark(&self, why: impl Into<String>) -> Remark {
        Remark { origin: self.clone(), why: why.into() }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): {}", self.origin.key, self.origin.place, self.why)
    }
}

/// Of two lines with one key, the later counts.
pub fn translate(lines: Vec<Line>, surroundings: &Surroundings<'_>) -> Translation {
    let mut sheet = sheet::Sheet::new(lines, surroundings);
    settings::read(&mut sheet);
    listeners::read(&mut sheet);
    tls::read(&mut sheet);
    others::read(&mut sheet);
    sheet.done
}
