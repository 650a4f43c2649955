//! The keys that say where to listen.

use std::net::IpAddr;

use super::Origin;
use super::sheet::{Parsed, Sheet, flag, number, one_of};

pub fn read(sheet: &mut Sheet<'_>) {
    let amqp = messaging(sheet, "listeners", ["WARREN_AMQP_LISTEN", "WARREN_AMQP_TLS_LISTEN"]);
    let stream = messaging(sheet, "stream.listeners", ["WARREN_STREAM_LISTEN", "WARREN_STREAM_TLS_LISTEN"]);
    for (closed, variable) in [(amqp, "WARREN_AMQP_TLS_ONLY"), (stream, "WARREN_STREAM_TLS_ONLY")] {
        if let Some(origin) = closed {
            sheet.set(variable, true, &origin);
        }
    }
    let is_old_one_tls = sheet.take("management.listener.ssl", flag).is_some_and(|(is_tls, _)| is_tls);
    let old = endpoint(sheet, "management.listener", if is_old_one_tls { 15671 } else { 15672 });
    let (old_plain, old_tls) = if is_old_one_tls { (None, old) } else { (old, None) };
    let plain = endpoint(sheet, "management.tcp", 15672).into_iter().chain(old_plain).collect();
    let tls = endpoint(sheet, "management.ssl", 15671).into_iter().chain(old_tls).collect();
    http(sheet, [plain, tls], ["WARREN_HTTP_LISTEN", "WARREN_HTTP_TLS_LISTEN"], 15672);
    let both = [("prometheus.tcp", 15692), ("prometheus.ssl", 15691)]
        .map(|(prefix, port)| endpoint(sheet, prefix, port).into_iter().collect());
    http(sheet, both, ["WARREN_METRICS_LISTEN", "WARREN_METRICS_TLS_LISTEN"], 15692);
}

fn join(host: &str, port: u64) -> String {
    let host = host.trim_matches(['[', ']']);
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn ip(value: &str) -> Parsed<String> {
    let address = value.trim_matches(['[', ']']).parse::<IpAddr>();
    address.map(|it| it.to_string()).map_err(|_| "expected an IP address".to_owned())
}

/// Returns the key that closes the plain listener, if there is one.
fn messaging(sheet: &mut Sheet<'_>, prefix: &str, [plain, tls]: [&'static str; 2]) -> Option<Origin> {
    let host = sheet.surroundings.host;
    let address = |value: &str| {
        let (host, port) = match value.rsplit_once(':') {
            Some((host, port)) => (ip(host), port),
            None => (Ok(host.to_owned()), value),
        };
        let address = host.and_then(|host| Ok(join(&host, number(0..=65535)(port)?)));
        address.map_err(|_| "expected a port, or an IP address and a port".to_owned())
    };
    let [closed, no_tls] = [("tcp", plain), ("ssl", tls)].map(|(kind, variable)| {
        let none = sheet.take(&format!("{prefix}.{kind}"), one_of(&["none"])).map(|(_, it)| (None, it));
        let listed = sheet.take_all(&format!("{prefix}.{kind}."), |value| address(value).map(Some));
        match sheet.first(none.into_iter().chain(listed).collect())? {
            (None, origin) => return Some(origin),
            (Some(address), origin) => sheet.set(variable, address, &origin),
        }
        None
    });
    if let Some(origin) = no_tls {
        sheet.ignore(&origin, "the TLS listeners are open exactly when there is a certificate");
    }
    closed
}

fn endpoint(sheet: &mut Sheet<'_>, prefix: &str, usual_port: u64) -> Option<(String, Origin)> {
    let (host, host_origin) = sheet.take(&format!("{prefix}.ip"), ip).unzip();
    let (port, port_origin) = sheet.take(&format!("{prefix}.port"), number(0..=65535)).unzip();
    let address = join(host.as_deref().unwrap_or(sheet.surroundings.host), port.unwrap_or(usual_port));
    Some((address, host_origin.or(port_origin)?))
}

fn http(sheet: &mut Sheet<'_>, found: [Vec<(String, Origin)>; 2], variables: [&'static str; 2], port: u64) {
    let [plain, tls] = found.map(|found| sheet.first(found));
    // With only a TLS port, RabbitMQ opens no plain one. Warren keeps it to loopback, for warrenctl.
    let plain = plain.or_else(|| Some((join("127.0.0.1", port), tls.as_ref()?.1.clone())));
    for (variable, found) in variables.into_iter().zip([plain, tls]) {
        if let Some((address, origin)) = found {
            sheet.set(variable, address, &origin);
        }
    }
}
