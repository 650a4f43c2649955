//! Addresses, in RabbitMQ's present form and in the one before version 4.

use percent_encoding::percent_decode_str;
use warren_core::metadata::bounds::MAX_NAME_BYTES;

pub const MANAGEMENT: &str = "/management";

#[derive(Debug, PartialEq, Eq)]
pub enum Address {
    Queue(String),
    /// The older form that makes the queue if it is not there.
    QueueOnDemand(String),
    /// Without a key, each message's subject is its key.
    Exchange {
        name: String,
        key: Option<String>,
    },
    /// The older form, which can be consumed from too.
    Subscribable {
        name: String,
        key: Option<String>,
    },
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_current(text).or_else(|| Self::parse_older(text))
    }

    /// The only form that a message's `to` may have.
    pub fn parse_current(text: &str) -> Option<Self> {
        if let Some(queue) = text.strip_prefix("/queues/") {
            return name(queue).map(Self::Queue);
        }
        let rest = text.strip_prefix("/exchanges/")?;
        let (exchange, key) = rest.split_once('/').unwrap_or((rest, ""));
        let name = name(exchange).filter(|name| name != "amq.default" && !key.contains('/'))?;
        Some(Self::Exchange { name, key: Some(decoded(key)?) })
    }

    fn parse_older(text: &str) -> Option<Self> {
        // Only a slash is escaped in this form.
        let part = |text: &str| Some(text.replace("%2F", "/")).filter(|it| it.len() <= MAX_NAME_BYTES);
        let named = |text: &str| part(text).filter(|it| !it.is_empty());
        let subscribable =
            |name, key| Some(Self::Subscribable { name, key: Some(part(key)?).filter(|it| !it.is_empty()) });
        let Some(path) = text.strip_prefix('/') else { return named(text).map(Self::QueueOnDemand) };
        match path.split('/').collect::<Vec<_>>()[..] {
            ["queue"] => Some(Self::Exchange { name: String::new(), key: None }),
            ["queue", queue] => named(queue).map(Self::QueueOnDemand),
            ["amq", "queue", queue] => named(queue).map(Self::Queue),
            ["topic", key] => subscribable("amq.topic".to_owned(), key),
            ["exchange", exchange] => subscribable(part(exchange)?, ""),
            ["exchange", exchange, key] => subscribable(part(exchange)?, key),
            _ => None,
        }
    }
}

pub fn decoded(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8().ok()?.into_owned()).filter(|it| it.len() <= MAX_NAME_BYTES)
}

fn name(text: &str) -> Option<String> {
    decoded(text).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_are_read_and_anything_else_is_refused() {
        let key = |key: &str| Some(key.to_owned());
        for (text, expected) in [
            ("/queues/a%2Fb%20c", Address::Queue("a/b c".into())),
            ("/exchanges/e", Address::Exchange { name: "e".into(), key: key("") }),
            ("/exchanges/e/%23", Address::Exchange { name: "e".into(), key: key("#") }),
            ("orders", Address::QueueOnDemand("orders".into())),
            ("/queue/a%2Fb%20", Address::QueueOnDemand("a/b%20".into())),
            ("/amq/queue/q", Address::Queue("q".into())),
            ("/queue", Address::Exchange { name: String::new(), key: None }),
            ("/topic/a.b", Address::Subscribable { name: "amq.topic".into(), key: key("a.b") }),
            ("/exchange/e", Address::Subscribable { name: "e".into(), key: None }),
        ] {
            assert_eq!(Address::parse(text), Some(expected), "{text}");
        }
        let long = format!("/exchanges/e/{}", "k".repeat(256));
        for text in [
            "",
            "/",
            "/queues/",
            "/queues/%ff",
            "/exchanges//k",
            "/exchanges/amq.default/q",
            "/exchanges/e/a/b",
            &long,
        ] {
            assert_eq!(Address::parse(text), None, "{text}");
        }
    }
}
