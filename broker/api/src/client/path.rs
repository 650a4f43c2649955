use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Error;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where an object, or a list of them, lives under `/api`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path(Vec<String>);

/// The receiving end of a binding.
#[derive(Clone, Copy, Debug)]
pub enum Destination<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

impl Path {
    pub fn new<'a>(segments: impl IntoIterator<Item = &'a str>) -> Self {
        Self(segments.into_iter().map(str::to_owned).collect())
    }

    pub fn vhost(name: &str) -> Self {
        Self::new(["vhosts", name])
    }

    pub fn user(name: &str) -> Self {
        Self::new(["users", name])
    }

    /// [`join`](Self::join) a limit's name to set or clear it.
    pub fn vhost_limits(name: &str) -> Self {
        Self::new(["vhost-limits", name])
    }

    pub fn user_limits(name: &str) -> Self {
        Self::new(["user-limits", name])
    }

    pub fn permissions(vhost: &str, user: &str) -> Self {
        Self::new(["permissions", vhost, user])
    }

    pub fn exchange(vhost: &str, name: &str) -> Self {
        Self::new(["exchanges", vhost, name])
    }

    pub fn queue(vhost: &str, name: &str) -> Self {
        Self::new(["queues", vhost, name])
    }

    /// Warren's own route, which can also show and grow one.
    pub fn super_stream(vhost: &str, name: &str) -> Self {
        Self::new(["warren", "super-streams", vhost, name])
    }

    pub fn policy(vhost: &str, name: &str) -> Self {
        Self::new(["policies", vhost, name])
    }

    /// All bindings between two ends. [`join`](Self::join) a `properties_key` for one of them.
    pub fn bindings(vhost: &str, source: &str, destination: Destination<'_>) -> Self {
        let (kind, name) = match destination {
            Destination::Queue(name) => ("q", name),
            Destination::Exchange(name) => ("e", name),
        };
        Self::new(["bindings", vhost, "e", source, kind, name])
    }

    /// Where the links of the vhost at this path may go.
    pub fn link_hosts(&self) -> Self {
        Self::new(["warren"].into_iter().chain(self.0.iter().map(String::as_str)).chain(["link-hosts"]))
    }

    pub fn segments(&self) -> &[String] {
        &self.0
    }

    pub fn join(mut self, segment: &str) -> Self {
        self.0.push(segment.to_owned());
        self
    }

    pub(super) fn encode(&self) -> Result<String, Error> {
        let mut encoded = String::from("/api");
        for segment in &self.0 {
            // URL parsers fold these away even when escaped, which would address another object.
            if matches!(segment.as_str(), "" | "." | "..") {
                return Err(Error::invalid(format!("the name '{segment}' cannot be used in a URL")));
            }
            encoded.push('/');
            encoded.extend(utf8_percent_encode(segment, RESERVED));
        }
        Ok(encoded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(name: &str, expected: Option<&str>) {
        let expected = expected.map(|name| format!("/api/queues/%2F/{name}"));
        assert_eq!(Path::queue("/", name).encode().ok(), expected);
    }

    #[test]
    fn a_name_stays_one_segment() {
        check("orders.v1-a_b", Some("orders.v1-a_b"));
        check("a/b?c#d", Some("a%2Fb%3Fc%23d"));
        check("50% +\\\n", Some("50%25%20%2B%5C%0A"));
        check("%2e%2e", Some("%252e%252e"));
        check("é", Some("%C3%A9"));
        check("", None);
        check(".", None);
        check("..", None);
    }
}
