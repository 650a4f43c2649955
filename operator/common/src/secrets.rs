//! Reading and making Secrets.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::status::Report;

const RESERVED_IN_URIS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A value of the Secret, if it has the key and the value is text.
pub fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    std::str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

pub fn required<'a>(secret: &'a Secret, key: &str) -> Result<&'a str, Report> {
    text(secret, key).filter(|value| !value.is_empty()).ok_or_else(|| {
        let message =
            format!("Secret '{}' needs the key '{key}', with text that is not empty", secret.name_any());
        Report::stalled("InvalidSecret", message)
    })
}

/// Random bytes from the operating system, as hex, which is safe in URLs and shells.
pub fn random_hex(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).expect("the operating system supplies random bytes");
    hex(&random)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The vhost is always written out: to clients that follow the specification, an empty path is the vhost "".
pub fn amqp_uri(
    scheme: &str,
    username: &str,
    password: Option<&str>,
    host: &str,
    port: Option<u16>,
    vhost: &str,
) -> String {
    let escape = |text| utf8_percent_encode(text, RESERVED_IN_URIS);
    let password = password.map(|password| format!(":{}", escape(password))).unwrap_or_default();
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    format!("{scheme}://{}{password}@{host}{port}/{}", escape(username), escape(vhost))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_escapes_its_parts() {
        assert_eq!(
            amqp_uri("amqps", "a.b c", Some("p@:/ö"), "mq", Some(5671), "/"),
            "amqps://a.b%20c:p%40%3A%2F%C3%B6@mq:5671/%2F"
        );
        assert_eq!(amqp_uri("amqp", "a", None, "mq", None, "shop"), "amqp://a@mq/shop");
    }
}
