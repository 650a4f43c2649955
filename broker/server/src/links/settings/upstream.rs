//! The parameters of federation: upstreams, and sets of them.

use std::collections::BTreeSet;

use serde_json::Value;
use warren_core::metadata::{Component, ParameterSpec, Vhost};
use warren_core::policy::{INTERNAL_PURPOSE, Upstreams};
use warren_protocol::amqp091::Table;

use super::fields::{Fields, missing};
use super::{Endpoint, Pace, value_of};

/// The set that has every upstream of its vhost.
const ALL: &str = "all";
const MAX_HOPS: i64 = 255;

#[derive(Clone, PartialEq)]
pub struct Upstream {
    pub name: String,
    pub endpoint: Endpoint,
    pub pace: Pace,
    pub exchange: Option<String>,
    pub queue: Option<String>,
    pub consumer_tag: String,
    pub trusts_user_id: bool,
    pub max_hops: i64,
    /// Of the queue in which a federated exchange's messages wait on the upstream.
    pub buffer_arguments: Table,
    pub keeps_buffer: bool,
    pub binds_without_waiting: bool,
    pub has_one_channel: bool,
}

impl Upstream {
    pub fn read(spec: &ParameterSpec) -> Result<Self, String> {
        let upstream = Self::of(Fields::of(value_of(spec))?, spec)?.checked()?;
        if upstream.endpoint.uris.is_empty() { Err(missing("uri")) } else { Ok(upstream) }
    }

    /// Those that a policy names, and that exist.
    pub fn selected(vhost: &Vhost, selection: Upstreams<'_>) -> Vec<Self> {
        let named = |component, name: &str| vhost.parameter(component, name).map(|it| &it.spec);
        match selection {
            Upstreams::One(name) => {
                named(Component::Upstream, name).into_iter().flat_map(Self::read).collect()
            }
            Upstreams::Set(ALL) => {
                let specs =
                    vhost.parameters().map(|it| &it.spec).filter(|it| it.component == Component::Upstream);
                specs.flat_map(Self::read).collect()
            }
            Upstreams::Set(name) => {
                let Some(set) = named(Component::UpstreamSet, name) else { return Vec::new() };
                let member = |entry: &Value| {
                    let mut overrides = entry.as_object()?.clone();
                    let spec = named(Component::Upstream, overrides.remove("upstream")?.as_str()?)?;
                    overrides.retain(|_, value| !value.is_null());
                    let author = if overrides.contains_key("uri") { &set.author } else { &spec.author };
                    let mut value = value_of(spec);
                    value.as_object_mut()?.extend(overrides);
                    let mut upstream = Self::of(Fields::of(value).ok()?, spec).ok()?;
                    upstream.endpoint.author.clone_from(author);
                    upstream.trusts_user_id &= author.is_none() || set.author.is_none();
                    Some(upstream)
                };
                value_of(set).as_array().into_iter().flatten().filter_map(member).collect()
            }
        }
    }

    /// A link publishes at home with every right, so also under any user's name.
    fn checked(self) -> Result<Self, String> {
        if self.trusts_user_id && self.endpoint.author.is_some() {
            return Err("only an administrator may set 'trust-user-id'".to_owned());
        }
        Ok(self)
    }

    fn of(mut fields: Fields, spec: &ParameterSpec) -> Result<Self, String> {
        let queue_type = fields.choice("queue-type", [("classic", "classic"), ("quorum", "quorum")])?;
        let mut buffer_arguments =
            Table::new().with(INTERNAL_PURPOSE, "federation").with("x-queue-type", queue_type);
        for (key, least) in [("expires", 1), ("message-ttl", 0)] {
            if let Some(millis) = fields.number(key, least..=i64::MAX)? {
                buffer_arguments.insert(format!("x-{key}"), millis);
            }
        }
        let uris = fields.uris("uri")?.unwrap_or_default();
        let upstream = Self {
            name: spec.name.clone(),
            endpoint: Endpoint { uris, default_vhost: spec.vhost.clone(), author: spec.author.clone() },
            pace: fields.pace("prefetch-count")?,
            exchange: fields.name("exchange")?,
            queue: fields.name("queue")?,
            consumer_tag: fields
                .name("consumer-tag")?
                .unwrap_or_else(|| format!("federation-link-{}", spec.name)),
            trusts_user_id: fields.flag("trust-user-id")?,
            max_hops: fields.number("max-hops", 1..=MAX_HOPS)?.unwrap_or(1),
            buffer_arguments,
            keeps_buffer: fields.choice("resource-cleanup-mode", [("default", false), ("never", true)])?,
            binds_without_waiting: fields.flag("bind-nowait")?,
            has_one_channel: fields.choice("channel-use-mode", [("multiple", false), ("single", true)])?,
        };
        fields.finish("an upstream").map(|()| upstream)
    }
}

/// Gives the endpoints that the set itself names.
pub fn check_set(spec: &ParameterSpec) -> Result<Vec<Endpoint>, String> {
    let Value::Array(entries) = value_of(spec) else { return Err("the value must be a list".to_owned()) };
    if spec.name == ALL {
        return Err(format!("the set '{ALL}' is built in"));
    }
    let mut members = BTreeSet::new();
    let check = |entry| {
        let mut fields = Fields::of(entry)?;
        let name = fields.name("upstream")?.ok_or_else(|| missing("upstream"))?;
        let Upstream { endpoint, exchange, queue, .. } = Upstream::of(fields, spec)?.checked()?;
        let is_new = members.insert((name.clone(), exchange, queue));
        if is_new { Ok(endpoint) } else { Err(format!("the set has upstream '{name}' twice")) }
    };
    entries.into_iter().map(check).collect()
}
