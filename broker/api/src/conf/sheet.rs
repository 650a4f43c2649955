//! The keys that are still to be translated, and the kinds of value that they have.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::{Line, Origin, Setting, Surroundings, Translation};

const MAX_VALUE_BYTES: usize = 64 << 10;

pub type Parsed<T> = Result<T, String>;

pub struct Sheet<'a> {
    left: BTreeMap<String, Line>,
    pub surroundings: &'a Surroundings<'a>,
    pub done: Translation,
}

impl<'a> Sheet<'a> {
    pub fn new(lines: Vec<Line>, surroundings: &'a Surroundings<'a>) -> Self {
        let left = lines.into_iter().map(|line| (line.origin.key.clone(), line)).collect();
        Self { left, surroundings, done: Translation::default() }
    }

    /// `None` if the key is absent, or its value is refused.
    pub fn take<T>(&mut self, key: &str, read: impl Fn(&str) -> Parsed<T>) -> Option<(T, Origin)> {
        let Line { origin, value } = self.left.remove(key)?;
        match self.interpolate(&value).and_then(|value| read(&value)) {
            Ok(value) => Some((value, origin)),
            Err(why) => {
                self.refuse(&origin, why);
                None
            }
        }
    }

    /// Every key that starts with `prefix`.
    pub fn take_all<T>(&mut self, prefix: &str, read: impl Fn(&str) -> Parsed<T>) -> Vec<(T, Origin)> {
        let keys: Vec<String> = self.left.keys().filter(|key| key.starts_with(prefix)).cloned().collect();
        keys.iter().filter_map(|key| self.take(key, &read)).collect()
    }

    /// For keys that give one setting, in order of preference.
    pub fn take_first<T>(&mut self, keys: &[&str], read: impl Fn(&str) -> Parsed<T>) -> Option<(T, Origin)> {
        let found = keys.iter().filter_map(|key| self.take(key, &read)).collect();
        self.first(found)
    }

    pub fn first<T>(&mut self, found: Vec<(T, Origin)>) -> Option<(T, Origin)> {
        let mut found = found.into_iter();
        let first = found.next()?;
        found.for_each(|(_, other)| self.ignore(&other, format!("{} is used instead", first.1.key)));
        Some(first)
    }

    pub fn take_rest(&mut self) -> impl Iterator<Item = Line> + use<> {
        std::mem::take(&mut self.left).into_values()
    }

    pub fn carry<T: ToString>(&mut self, keys: &[&str], to: &'static str, read: impl Fn(&str) -> Parsed<T>) {
        if let Some((value, origin)) = self.take_first(keys, read) {
            self.set(to, value, &origin);
        }
    }

    pub fn set(&mut self, variable: &'static str, value: impl ToString, origin: &Origin) {
        self.done.settings.push(Setting { variable, value: value.to_string(), origin: origin.clone() });
    }

    pub fn ignore(&mut self, origin: &Origin, why: impl Into<String>) {
        self.done.ignored.push(origin.remark(why));
    }

    pub fn refuse(&mut self, origin: &Origin, why: impl Into<String>) {
        self.done.refused.push(origin.remark(why));
    }

    fn interpolate(&self, mut text: &str) -> Parsed<String> {
        let mut value = String::new();
        while let Some((before, (name, after))) =
            text.split_once("$(").and_then(|(before, rest)| Some((before, rest.split_once(')')?)))
            && value.len() <= MAX_VALUE_BYTES
        {
            if name.starts_with('<') {
                return Err("a value cannot come from a file: use $(VARIABLE)".to_owned());
            }
            value.extend([before, &(self.surroundings.variable)(name.trim())?]);
            text = after;
        }
        value.push_str(text);
        match value.len() {
            ..=MAX_VALUE_BYTES => Ok(value),
            _ => Err(format!("a value may have at most {MAX_VALUE_BYTES} bytes")),
        }
    }
}

pub fn text(value: &str) -> Parsed<String> {
    Ok(value.to_owned())
}

/// RabbitMQ takes a path with or without double quotes.
pub fn path(value: &str) -> Parsed<String> {
    text(value.trim_matches('"'))
}

pub fn flag(value: &str) -> Parsed<bool> {
    value.to_ascii_lowercase().parse().map_err(|_| "expected true or false".to_owned())
}

pub fn one_of(choices: &'static [&'static str]) -> impl Fn(&str) -> Parsed<&'static str> {
    move |value| {
        let found = choices.iter().copied().find(|choice| *choice == value);
        found.ok_or_else(|| format!("expected one of {}", choices.join(", ")))
    }
}

pub fn number(range: RangeInclusive<u64>) -> impl Fn(&str) -> Parsed<u64> {
    move |value| {
        let found = value.parse().ok().filter(|number| range.contains(number));
        found.ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
    }
}

pub fn ratio(most: f64) -> impl Fn(&str) -> Parsed<f64> {
    move |value| {
        let found = value.parse().ok().filter(|ratio| (0.0..=most).contains(ratio));
        found.ok_or_else(|| format!("expected a number from 0 to {most}, such as 0.6"))
    }
}

/// `kilo` is what `KB` means: RabbitMQ takes it for 1000 in its alarms, and for 1024 elsewhere.
pub fn bytes(kilo: u64) -> impl Fn(&str) -> Parsed<u64> {
    move |value| {
        let (count, unit) =
            value.split_at(value.find(|it: char| !it.is_ascii_digit()).unwrap_or(value.len()));
        let unit = unit.to_ascii_lowercase();
        let unit = unit.strip_suffix('b').unwrap_or(&unit);
        let (prefix, base) = unit.strip_suffix('i').map_or((unit, kilo), |prefix| (prefix, 1024));
        let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix);
        let size = power.and_then(|power| count.parse::<u64>().ok()?.checked_mul(base.pow(power as u32)));
        size.ok_or_else(|| {
            "expected a whole number of bytes, or one with a unit such as 2GB or 512MiB".to_owned()
        })
    }
}
