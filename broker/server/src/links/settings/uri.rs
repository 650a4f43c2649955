//! AMQP URIs. One displays without its password, and an error quotes no part that could hold it.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use warren_core::metadata::bounds::MAX_NAME_BYTES;

const MASK: &str = "****";
const NETWORK_OPTIONS: [&str; 2] = ["connection_timeout", "auth_mechanism"];
const TLS_OPTIONS: [&str; 5] = ["cacertfile", "certfile", "keyfile", "verify", "server_name_indication"];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mechanism {
    #[default]
    Plain,
    External,
}

#[derive(Clone, Default, PartialEq)]
pub struct Uri {
    text: String,
    password_at: Option<Range<usize>>,
    pub is_tls: bool,
    pub user: Option<String>,
    pub password: Option<String>,
    /// In lower case. `None` is this cluster.
    pub host: Option<String>,
    pub port: u16,
    pub vhost: Option<String>,
    pub heartbeat_seconds: Option<u16>,
    pub frame_max: Option<u32>,
    pub channel_max: Option<u16>,
    pub timeout: Option<Duration>,
    pub mechanism: Mechanism,
    pub ca_file: Option<String>,
    pub certificate_file: Option<String>,
    pub key_file: Option<String>,
    pub trusts_anyone: bool,
    pub server_name: Option<String>,
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|it| !it.contains('\0'));
    decoded.map(Into::into).ok_or_else(|| "a URI must decode to UTF-8 with no NUL".to_owned())
}

/// `host`, `host:port`, `[address]` or `[address]:port`.
pub fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(rest) => rest.split_once(']').filter(|(it, _)| it.parse::<std::net::Ipv6Addr>().is_ok())?,
        None => Some(text.split_at(text.find(':').unwrap_or(text.len())))
            .filter(|(host, _)| host.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it)))?,
    };
    let port =
        if port.is_empty() { None } else { Some(port.strip_prefix(':')?.parse().ok().filter(|&it| it > 0)?) };
    Some((host, port))
}

impl Uri {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (is_tls, rest) = match text.split_once("://") {
            Some(("amqp", rest)) => (false, rest),
            Some(("amqps", rest)) => (true, rest),
            _ => return Err("a URI must begin with amqp:// or amqps://".to_owned()),
        };
        let (authority, tail) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        // Otherwise a password with a slash in it would pass for a port and a vhost, and be shown.
        if tail.contains('@') || text.contains(|it: char| it == '#' || it.is_whitespace() || it.is_control())
        {
            return Err("percent-encode each space, /, ?, # and @ in a URI's password and vhost".to_owned());
        }
        let mut uri = Self { text: text.to_owned(), is_tls, ..Self::default() };
        let (account, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = account.split_once(':').map_or((account, None), |(user, it)| (user, Some(it)));
        let start = text.len() - rest.len() + user.len() + 1;
        uri.password_at = password.map(|password| start..start + password.len());
        uri.password = password.map(decode).transpose()?;
        uri.user = Some(decode(user)?).filter(|user| !user.is_empty());
        let (host, port) = split_port(address).ok_or("the URI's host or port is malformed")?;
        uri.host = Some(host.to_ascii_lowercase()).filter(|host| !host.is_empty());
        uri.port = port.unwrap_or(if is_tls { 5671 } else { 5672 });
        if uri.host.is_none() && port.is_some() {
            return Err("a URI with a port needs a host".to_owned());
        }
        if uri.user.is_none() && uri.password.is_some() {
            return Err("a URI with a password needs a user".to_owned());
        }
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
        let path = path.strip_prefix('/').unwrap_or(path);
        uri.vhost = Some(decode(path)?).filter(|vhost| !vhost.is_empty());
        if path.contains('/') || uri.vhost.as_ref().is_some_and(|vhost| vhost.len() > MAX_NAME_BYTES) {
            return Err("a URI's vhost has at most 255 bytes, with %2F for each slash".to_owned());
        }
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once('=').ok_or("an option of the URI has no value")?;
            uri.set(key, decode(value)?)?;
        }
        if uri.certificate_file.is_some() != uri.key_file.is_some() {
            return Err("the URI options 'certfile' and 'keyfile' go together".to_owned());
        }
        Ok(uri)
    }

    fn set(&mut self, key: &str, value: String) -> Result<(), String> {
        let invalid = || format!("the URI option '{key}' has a value that is not supported");
        let is_of_tls = TLS_OPTIONS.contains(&key);
        if self.host.is_none() && (is_of_tls || NETWORK_OPTIONS.contains(&key)) {
            return Err(format!("the URI option '{key}' needs a host"));
        }
        match key {
            _ if is_of_tls && !self.is_tls => return Err(format!("the URI option '{key}' needs amqps://")),
            "heartbeat" => self.heartbeat_seconds = Some(value.parse().map_err(|_| invalid())?),
            "channel_max" => {
                self.channel_max = Some(value.parse().ok().filter(|&it| it != 1).ok_or_else(invalid)?)
            }
            "frame_max" => {
                self.frame_max =
                    Some(value.parse().ok().filter(|&it| it == 0 || it >= 4096).ok_or_else(invalid)?)
            }
            "connection_timeout" => {
                let millis: u32 = value.parse().ok().filter(|&it| it > 0).ok_or_else(invalid)?;
                self.timeout = Some(Duration::from_millis(millis.into()));
            }
            "auth_mechanism" if value.eq_ignore_ascii_case("plain") => self.mechanism = Mechanism::Plain,
            "auth_mechanism" if value.eq_ignore_ascii_case("external") => {
                self.mechanism = Mechanism::External
            }
            "verify" if matches!(&*value, "verify_peer" | "verify_none") => {
                self.trusts_anyone = value == "verify_none"
            }
            "auth_mechanism" | "verify" => return Err(invalid()),
            "cacertfile" => self.ca_file = Some(value),
            "certfile" => self.certificate_file = Some(value),
            "keyfile" => self.key_file = Some(value),
            "server_name_indication" => self.server_name = Some(value),
            _ => return Err(format!("the URI option '{key}' is not supported")),
        }
        Ok(())
    }

    pub fn names_files(&self) -> bool {
        self.ca_file.is_some() || self.certificate_file.is_some()
    }

    /// With no account and no options, for the headers of messages.
    pub fn bare(&self) -> String {
        let text = self.text.split('?').next().unwrap_or_default();
        match (text.split_once("://"), text.rsplit_once('@')) {
            (Some((scheme, _)), Some((_, place))) => format!("{scheme}://{place}"),
            _ => text.to_owned(),
        }
    }

    pub(super) fn is_masked(&self) -> bool {
        self.password.as_deref() == Some(MASK)
    }

    pub(super) fn has_account_of(&self, other: &Self) -> bool {
        self.password.is_some()
            && (self.is_tls, &self.user, &self.host, self.port)
                == (other.is_tls, &other.user, &other.host, other.port)
    }

    pub(super) fn with_password_of(&self, other: &Self) -> String {
        self.with_password(other.password_at.clone().map_or("", |at| &other.text[at]))
    }

    fn with_password(&self, password: &str) -> String {
        let mut text = self.text.clone();
        if let Some(at) = self.password_at.clone() {
            text.replace_range(at, password);
        }
        text
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.with_password(MASK))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_is_read_and_shown_without_its_password() {
        let uri = Uri::parse("amqps://al%40ice:p%2Fw@x@[::1]:1/a%2Fb?heartbeat=3").unwrap();
        assert_eq!((uri.user.as_deref(), uri.password.as_deref()), (Some("al@ice"), Some("p/w@x")));
        assert_eq!((uri.host.as_deref(), uri.port, uri.vhost.as_deref()), (Some("::1"), 1, Some("a/b")));
        assert_eq!(uri.to_string(), "amqps://al%40ice:****@[::1]:1/a%2Fb?heartbeat=3");
        assert_eq!(uri.bare(), "amqps://[::1]:1/a%2Fb");
        let local = Uri::parse("amqp://").unwrap();
        assert_eq!((local.host, local.vhost), (None, None));
    }

    #[test]
    fn a_malformed_uri_is_refused_without_being_quoted() {
        for text in [
            "amqp://user:12/secret@host",
            "amqp://user:12?secret=@host",
            "amqp://user:secret",
            "amqp://user:secret#@host",
            "amqp://a:b@one,amqp://user:secret@two",
            "amqps://host?password=secret",
            "amqps://host?secret",
            "user:secret@host",
        ] {
            assert!(Uri::parse(text).is_err_and(|reason| !reason.contains("secret")), "{text}");
        }
    }

    #[test]
    fn no_mixture_of_delimiters_panics() {
        let pieces = ["@", ":", "/", "?", "[", "]", "%", "é", "::1", "=", "&", "a", "1", "%00", "heartbeat"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let rest: String = (0..random.usize(..9)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Ok(uri) = Uri::parse(&format!("amqp://{rest}")) {
                let masked = Uri::parse(&uri.to_string()).unwrap();
                assert_eq!(masked.with_password_of(&uri), uri.text);
            }
        }
    }
}
