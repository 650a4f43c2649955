//! An SQL expression as tokens.

use super::operand::{Field, Operand};

/// This also bounds the depth of the expression.
const MAX_TOKENS: usize = 200;
const KEYWORDS: [&str; 9] = ["AND", "OR", "NOT", "LIKE", "IN", "IS", "NULL", "ESCAPE", "UTC"];
/// In any case, these and the keywords can name a property only in brackets.
const RESERVED: [&str; 11] =
    ["TRUE", "FALSE", "EXISTS", "NAN", "INF", "LOWER", "UPPER", "LEFT", "RIGHT", "SUBSTRING", "DATE"];
/// Each before those that it begins with.
const SIGNS: [&str; 15] = ["<>", "!=", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "%", "(", ")", ","];

pub enum Token {
    /// A keyword or a sign.
    Fixed(&'static str),
    Text(String),
    Literal(Operand<'static>),
    Field(Field),
}

pub fn scan(mut rest: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let Some(first) = rest.chars().next() else { return Ok(tokens) };
        if tokens.len() == MAX_TOKENS {
            return Err(format!("the expression has more than {MAX_TOKENS} tokens"));
        }
        tokens.push(match first {
            '\'' | '"' => Token::Text(quoted(&mut rest, first)?),
            '[' => Token::Field(Field::Application(quoted(&mut rest, ']')?.replace("[[", "["))),
            '0'..='9' => Token::Literal(number(&mut rest)?),
            'a'..='z' | 'A'..='Z' => {
                word(take_while(&mut rest, |it| it.is_ascii_alphanumeric() || "_.".contains(it)))?
            }
            _ => {
                let sign = SIGNS.into_iter().find(|sign| rest.starts_with(sign));
                let sign = sign.ok_or_else(|| format!("unexpected character {first:?}"))?;
                rest = &rest[sign.len()..];
                Token::Fixed(sign)
            }
        });
    }
}

fn take_while<'a>(rest: &mut &'a str, mut belongs: impl FnMut(char) -> bool) -> &'a str {
    let (taken, left) = rest.split_at(rest.find(|it| !belongs(it)).unwrap_or(rest.len()));
    *rest = left;
    taken
}

/// Within, the closing character is written twice.
fn quoted(rest: &mut &str, closing: char) -> Result<String, String> {
    let mut text = String::new();
    *rest = &rest[1..];
    loop {
        let (part, after) =
            rest.split_once(closing).ok_or_else(|| format!("a closing {closing} is missing"))?;
        text.push_str(part);
        let doubled = after.strip_prefix(closing);
        *rest = doubled.unwrap_or(after);
        match doubled {
            Some(_) => text.push(closing),
            None => return Ok(text),
        }
    }
}

fn number(rest: &mut &str) -> Result<Operand<'static>, String> {
    let (is_binary, mut before) = (rest.starts_with("0x"), ' ');
    let text = take_while(rest, |it| {
        let follows_exponent = std::mem::replace(&mut before, it) == 'E' && !is_binary;
        it.is_ascii_alphanumeric() || it == '.' || (follows_exponent && "+-".contains(it))
    });
    let byte =
        |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok().filter(|it| it.len() == 2)?, 16).ok();
    let operand = match text.strip_prefix("0x") {
        Some(digits) => digits
            .as_bytes()
            .chunks(2)
            .map(byte)
            .collect::<Option<Vec<_>>>()
            .map(|it| Operand::Bytes(it.into())),
        None if text.contains('.') => text.parse().ok().map(Operand::Float),
        None => text.parse().ok().map(Operand::Integer),
    };
    operand.ok_or_else(|| format!("'{text}' is not a number"))
}

fn word(text: &str) -> Result<Token, String> {
    if let Some(keyword) = KEYWORDS.into_iter().find(|keyword| *keyword == text) {
        return Ok(Token::Fixed(keyword));
    }
    let field = match text.split_once('.') {
        None if text == "TRUE" || text == "FALSE" => {
            return Ok(Token::Literal(Operand::Bool(text == "TRUE")));
        }
        None if KEYWORDS.iter().chain(&RESERVED).any(|word| word.eq_ignore_ascii_case(text)) => None,
        None => Some(Field::Application(text.to_owned())),
        Some(("a" | "application_properties", name)) => Some(Field::Application(name.to_owned())),
        Some(("p" | "properties", name)) => Field::property(name),
        Some(("h" | "header", "priority")) => Some(Field::Priority),
        Some(_) => None,
    };
    field.map(Token::Field).ok_or_else(|| format!("'{text}' is not supported"))
}
