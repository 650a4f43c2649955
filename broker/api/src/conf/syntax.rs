//! The lines of a `rabbitmq.conf`.

use super::Origin;

/// Of one file.
pub const MAX_BYTES: usize = 1 << 20;
const MAX_KEY_BYTES: usize = 255;

#[derive(Clone)]
pub struct Line {
    pub(super) origin: Origin,
    pub(super) value: String,
}

/// `name` is what messages call the text.
pub fn parse(text: &str, name: &str) -> Result<Vec<Line>, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("{name} has more than {MAX_BYTES} bytes"));
    }
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut lines = Vec::new();
    for (line, number) in text.split(['\n', '\r']).map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let place = format!("{name}, line {number}");
        let (key, value) = split(line).map_err(|why| format!("{place}: {why}"))?;
        lines.push(Line { origin: Origin { key: key.to_owned(), place }, value: value.to_owned() });
    }
    Ok(lines)
}

fn split(line: &str) -> Result<(&str, &str), &'static str> {
    if line.split_whitespace().next() == Some("include") {
        return Err("include is not supported: put the other file in conf.d");
    }
    if line.starts_with(['[', '{', '%']) {
        return Err("expected key = value; Warren reads neither sections nor Erlang terms");
    }
    let (key, rest) = line.split_once('=').ok_or("expected key = value, or a comment that starts with #")?;
    let (key, rest) = (key.trim(), rest.trim());
    let is_plain = key.chars().all(|it| it.is_ascii_alphanumeric() || "_-.\\".contains(it));
    if !is_plain || !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Err("a key has 1 to 255 letters, digits, dots, hyphens and underscores");
    }
    // As in RabbitMQ, only single quotes protect a #, and double quotes belong to the value.
    let value = match rest.strip_prefix('\'').and_then(|quoted| quoted.split_once('\'')) {
        Some((value, after)) if after.is_empty() || after.trim_start().starts_with('#') => value,
        Some(_) => return Err("text follows the closing quote"),
        None => match rest.split('#').next().unwrap_or_default().trim_end() {
            "" => return Err("the value is missing: write '' for an empty one"),
            value => value,
        },
    };
    match value.contains([char::REPLACEMENT_CHARACTER, '\0']) {
        true => Err("the value is not text in UTF-8"),
        false => Ok((key, value)),
    }
}
