//! Where a link may go, and as whom.

use warren_core::access::LINK_USER;
use warren_core::metadata::Metadata;

use super::settings::{Endpoint, Uri, split_port};

/// `name`, `*.suffix` or an address, each with or without a port.
pub fn check_host_pattern(pattern: &str) -> Result<(), String> {
    match split_port(pattern.strip_prefix("*.").unwrap_or(pattern)) {
        Some((host, _)) if !host.is_empty() => Ok(()),
        _ => Err("a link host is a name, *.name or an address, with an optional :port".to_owned()),
    }
}

fn allows(pattern: &str, host: &str, port: u16) -> bool {
    let suffix = pattern.strip_prefix("*.");
    split_port(suffix.unwrap_or(pattern)).is_some_and(|(name, only_port)| {
        let name = name.to_ascii_lowercase();
        let is_under =
            || host.strip_suffix(&name).is_some_and(|label| label.len() > 1 && label.ends_with('.'));
        only_port.is_none_or(|only| only == port) && if suffix.is_some() { is_under() } else { host == name }
    })
}

/// For a link of the vhost `home`, which is confined if it has `hosts`.
pub fn permit(
    metadata: &Metadata,
    home: &str,
    hosts: Option<&[String]>,
    endpoint: &Endpoint,
    uri: &Uri,
) -> Result<(), String> {
    let author = endpoint.author.as_deref();
    if uri.names_files() && is_restricted(hosts, endpoint) {
        return Err(format!(
            "{uri} names files, which only an administrator may do, in a vhost without link hosts"
        ));
    }
    if let Some(host) = &uri.host {
        return match hosts {
            Some(hosts) if !hosts.iter().any(|pattern| allows(pattern, host, uri.port)) => {
                Err(format!("{host}:{} is not among the link hosts of vhost '{home}'", uri.port))
            }
            _ => Ok(()),
        };
    }
    let (vhost, user) = (endpoint.vhost_of(uri), uri.user.as_deref());
    permit_inside(metadata, home, hosts, endpoint, vhost, user.filter(|_| uri.password.is_some()))?;
    match (author, user) {
        (Some(author), Some(user)) if user != author => {
            Err(format!("user '{author}' may not act as '{user}'"))
        }
        (Some(author), _) if metadata.permission(vhost, author).is_none() => {
            Err(format!("user '{author}' has no access to vhost '{vhost}'"))
        }
        // The operator is an administrator, and sets a tenant's links.
        (None, Some(user)) if hosts.is_some() && uri.password.is_none() => {
            Err(format!("a link of vhost '{home}' needs the password of '{user}'"))
        }
        _ => Ok(()),
    }
}

/// For a connection that ends in this cluster, by whatever address.
pub fn permit_inside(
    metadata: &Metadata,
    home: &str,
    hosts: Option<&[String]>,
    endpoint: &Endpoint,
    vhost: &str,
    user: Option<&str>,
) -> Result<(), String> {
    if hosts.is_some() && vhost != home {
        return Err(format!("in this cluster, a link of vhost '{home}' may not open vhost '{vhost}'"));
    }
    match user.filter(|user| is_restricted(hosts, endpoint) && metadata.is_loopback_only(user)) {
        Some(user) => Err(format!("user '{user}' may log in from loopback only, which this link is not")),
        None => Ok(()),
    }
}

fn is_restricted(hosts: Option<&[String]>, endpoint: &Endpoint) -> bool {
    hosts.is_some() || endpoint.author.is_some()
}

/// Who a link is in this cluster, when its URI has no host and no password.
pub fn local_user<'a>(endpoint: &'a Endpoint, uri: &'a Uri) -> &'a str {
    uri.user.as_deref().or(endpoint.author.as_deref()).unwrap_or(LINK_USER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_only_its_own_hosts() {
        for (pattern, host, port, expected) in [
            ("Broker.example:5671", "broker.example", 5671, true),
            ("broker.example:5671", "broker.example", 5672, false),
            ("broker.example", "broker.example", 1, true),
            ("broker.example", "a.broker.example", 1, false),
            ("*.example.org", "a.b.example.org", 1, true),
            ("*.example.org", "example.org", 1, false),
            ("*.example.org", "badexample.org", 1, false),
            ("[::1]:1", "::1", 1, true),
        ] {
            assert_eq!(allows(pattern, host, port), expected, "{pattern} {host}:{port}");
        }
        assert!(["", "*", "*.", "a*b", "a:0", "amqp://a"].iter().all(|it| check_host_pattern(it).is_err()));
    }
}
