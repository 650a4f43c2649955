//! The policy keys that federate a queue or an exchange.

use warren_protocol::amqp091::Table;

const UPSTREAM: &str = "federation-upstream";
const UPSTREAM_SET: &str = "federation-upstream-set";
pub const FEDERATION_KEYS: [&str; 2] = [UPSTREAM, UPSTREAM_SET];
/// The argument that marks what a federation link has declared on its upstream.
pub const INTERNAL_PURPOSE: &str = "x-internal-purpose";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upstreams<'a> {
    One(&'a str),
    Set(&'a str),
}

impl<'a> Upstreams<'a> {
    pub fn of(definition: &'a Table) -> Option<Self> {
        let text = |key| definition.get(key)?.as_str();
        text(UPSTREAM).map(Self::One).or_else(|| text(UPSTREAM_SET).map(Self::Set))
    }
}
