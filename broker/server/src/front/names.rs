//! Names that clients give, and names that the broker makes up.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use warren_protocol::amqp091::ReplyCode;

use super::error::{Error, Result};

pub fn text<'a>(what: &str, bytes: &'a [u8]) -> Result<&'a str> {
    str::from_utf8(bytes)
        .map_err(|_| Error::precondition(format!("{what} '{}' is not UTF-8", bytes.escape_ascii())))
}

/// A name to declare, bind or delete. RabbitMQ drops line breaks from these.
pub fn cleaned(what: &str, bytes: &[u8]) -> Result<String> {
    Ok(text(what, bytes)?.replace(['\r', '\n'], ""))
}

/// A name that nobody can guess, such as `amq.gen-JzTY20BRgKO-HjmUJj0wLg`.
pub fn generate(prefix: &str) -> Result<String> {
    let mut random = [0; 16];
    getrandom::fill(&mut random).map_err(|error| {
        Error::new(ReplyCode::InternalError, format!("no randomness for a name: {error}"))
    })?;
    Ok(format!("{prefix}-{}", URL_SAFE_NO_PAD.encode(random)))
}
