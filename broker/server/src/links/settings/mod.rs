//! From a parameter's JSON to what it asks for, and back to JSON that is safe to show.

mod fields;
mod shovel;
mod upstream;
mod uri;

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use sha2::{Digest, Sha256};
use warren_core::metadata::{Component, Metadata, ParameterSpec, SecretJson, Vhost};

pub use self::shovel::{DeleteAfter, Destination, Shovel, Source};
pub use self::upstream::Upstream;
pub use self::uri::{Mechanism, Uri, split_port};
use super::access;

const URI_KEYS: [&str; 3] = ["uri", "src-uri", "dest-uri"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AckMode {
    OnConfirm,
    OnPublish,
    NoAck,
}

/// What shovels and upstreams have in common.
#[derive(Clone, Copy, PartialEq)]
pub struct Pace {
    pub ack_mode: AckMode,
    pub prefetch: u16,
    /// `None` if the first failure ends the link.
    pub reconnect_delay: Option<Duration>,
}

/// One broker, under any of several addresses.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub uris: Vec<Uri>,
    pub default_vhost: String,
    /// Who named it, unless that was an administrator.
    pub author: Option<String>,
}

impl Endpoint {
    pub fn vhost_of<'a>(&'a self, uri: &'a Uri) -> &'a str {
        uri.vhost.as_deref().unwrap_or(&self.default_vhost)
    }
}

pub enum Refusal {
    Invalid(String),
    /// It is well formed, but cannot be set in this vhost as it is now.
    NotHere(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(reason) | Self::NotHere(reason)) = self;
        f.write_str(reason)
    }
}

/// Checks a value that `author` wants to set, and puts back the passwords that it has masked.
pub fn admit(
    metadata: &Metadata,
    vhost: &Vhost,
    component: Component,
    name: &str,
    mut value: Value,
    author: Option<&str>,
) -> Result<ParameterSpec, Refusal> {
    value.sort_all_objects();
    let old = vhost.parameter(component, name).map(|parameter| &parameter.spec);
    let mut spec = ParameterSpec {
        vhost: vhost.name.to_string(),
        component,
        name: name.to_owned(),
        value: SecretJson(value.to_string().into()),
        digest: 0,
        author: author.map(str::to_owned),
    };
    endpoints(&spec).map_err(Refusal::Invalid)?;
    let has_borrowed = unmask(&mut value, old).map_err(Refusal::NotHere)?;
    spec.value = SecretJson(value.to_string().into());
    match old {
        Some(old) if old.value == spec.value => spec.author.clone_from(&old.author),
        Some(old) if has_borrowed && author.is_some() && old.author != spec.author => {
            return Err(Refusal::NotHere("another user set the masked password: give it again".to_owned()));
        }
        _ => {}
    }
    for endpoint in endpoints(&spec).map_err(Refusal::Invalid)? {
        let permit = |uri| access::permit(metadata, &vhost.name, vhost.link_hosts.as_deref(), &endpoint, uri);
        endpoint.uris.iter().try_for_each(permit).map_err(Refusal::NotHere)?;
    }
    spec.digest = digest(&shown_value(&spec).to_string());
    Ok(spec)
}

pub fn digest(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub fn shown_value(spec: &ParameterSpec) -> Value {
    let mut value = value_of(spec);
    for text in uri_texts(&mut value) {
        *text = Uri::parse(text).map_or_else(|_| "(not a URI)".to_owned(), |uri| uri.to_string());
    }
    value
}

fn value_of(spec: &ParameterSpec) -> Value {
    serde_json::from_str(&spec.value.0).unwrap_or_default()
}

/// Reads all of the value.
fn endpoints(spec: &ParameterSpec) -> Result<Vec<Endpoint>, String> {
    match spec.component {
        Component::Shovel => Shovel::read(spec).map(|shovel| vec![shovel.from, shovel.to]),
        Component::Upstream => Upstream::read(spec).map(|upstream| vec![upstream.endpoint]),
        Component::UpstreamSet => upstream::check_set(spec),
    }
}

/// Says whether a password came from `old`.
fn unmask(value: &mut Value, old: Option<&ParameterSpec>) -> Result<bool, String> {
    let mut old = old.map(value_of).unwrap_or_default();
    let stored: Vec<Uri> = uri_texts(&mut old).into_iter().filter_map(|text| Uri::parse(text).ok()).collect();
    let mut has_borrowed = false;
    for text in uri_texts(value) {
        let Some(masked) = Uri::parse(text).ok().filter(Uri::is_masked) else { continue };
        let accounts = stored.iter().filter(|uri| uri.has_account_of(&masked));
        let likest = accounts.min_by_key(|uri| uri.to_string() != *text);
        *text = masked.with_password_of(likest.ok_or_else(|| format!("{masked} needs its real password"))?);
        has_borrowed = true;
    }
    Ok(has_borrowed)
}

fn uri_texts(value: &mut Value) -> Vec<&mut String> {
    fn each(value: &mut Value) -> &mut [Value] {
        match value {
            Value::Array(items) => items,
            single => std::slice::from_mut(single),
        }
    }
    let fields = each(value).iter_mut().filter_map(Value::as_object_mut).flatten();
    let uris = fields.filter(|(key, _)| URI_KEYS.contains(&key.as_str())).flat_map(|(_, uris)| each(uris));
    uris.filter_map(|uri| if let Value::String(text) = uri { Some(text) } else { None }).collect()
}
