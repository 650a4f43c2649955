//! Policies and queue arguments, and the settings that they add up to.

pub(crate) mod arguments;
mod federation;
mod keys;
mod resolve;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use warren_protocol::amqp091::{Table, Value};

pub use self::arguments::{kind_name, parse_kind};
pub use self::federation::{FEDERATION_KEYS, INTERNAL_PURPOSE, Upstreams};
pub use self::keys::parse_age;
use self::keys::{Key, Rule, Support};
pub(crate) use self::resolve::resolve;
pub use self::resolve::{Effective, Setting, Source};
use crate::access::Pattern;
use crate::metadata::values::show;
use crate::metadata::{MetadataError, Name};
use crate::queue::QueueKind;

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyKind {
    Regular,
    Operator,
}

impl PolicyKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Regular => "policy",
            Self::Operator => "operator policy",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

impl ApplyTo {
    pub const ALL: [Self; 6] =
        [Self::All, Self::Exchanges, Self::Queues, Self::ClassicQueues, Self::QuorumQueues, Self::Streams];

    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Exchanges => "exchanges",
            Self::Queues => "queues",
            Self::ClassicQueues => "classic_queues",
            Self::QuorumQueues => "quorum_queues",
            Self::Streams => "streams",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: Name,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: Table,
    pub owner: Option<Name>,
}

impl Policy {
    pub(crate) fn selects_queue(&self, name: &str, kind: QueueKind) -> bool {
        let applies = match self.apply_to {
            ApplyTo::All | ApplyTo::Queues => true,
            ApplyTo::ClassicQueues => kind == QueueKind::Classic,
            ApplyTo::QuorumQueues => kind == QueueKind::Quorum,
            ApplyTo::Streams => kind == QueueKind::Stream,
            ApplyTo::Exchanges => false,
        };
        applies && self.pattern.matches(name.as_bytes())
    }

    pub(crate) fn selects_exchange(&self, name: &str) -> bool {
        matches!(self.apply_to, ApplyTo::All | ApplyTo::Exchanges)
            && !name.is_empty()
            && self.pattern.matches(name.as_bytes())
    }

    fn foreign_key(&self, kind: QueueKind) -> Option<&'static str> {
        let mut keys = self.definition.iter().filter_map(|(name, _)| Key::named(name));
        keys.find(|key| key.support(kind) == Support::Foreign).map(|key| key.name)
    }
}

pub(crate) type Policies = OrdMap<Name, Arc<Policy>>;

/// The policies that `selects` accepts: the highest priority first, and then by name.
pub(crate) fn ranked(policies: &Policies, selects: impl Fn(&Policy) -> bool) -> Vec<&Arc<Policy>> {
    let mut selected: Vec<_> = policies.values().filter(|policy| selects(policy)).collect();
    selected.sort_by_key(|policy| Reverse(policy.priority));
    selected
}

pub(crate) fn check_definition(kind: PolicyKind, definition: &Table) -> Result<(), MetadataError> {
    if definition.is_empty() {
        return Err(MetadataError::invalid("no policy provided: the definition is empty"));
    }
    for (name, value) in definition.iter() {
        let rule = rule_of(kind, name);
        let name = String::from_utf8_lossy(name);
        let unknown =
            || MetadataError::invalid(format!("['{name}'] are not recognised {} settings", kind.noun()));
        let rule = rule.ok_or_else(unknown)?;
        if rule.check(value).is_err() {
            let (value, expected) = (show(value), rule.describe());
            return Err(MetadataError::invalid(format!(
                "'{value}' is not a valid {name}: expected {expected}"
            )));
        }
    }
    if let [one, other] = FEDERATION_KEYS
        && definition.get(one).and(definition.get(other)).is_some()
    {
        return Err(MetadataError::invalid(format!("{one} and {other} exclude each other")));
    }
    let retries =
        definition.get("delayed-retry-type").and_then(Value::as_str).is_some_and(|when| when != "disabled");
    let number = |name: &str| definition.get(name).and_then(Value::as_i64);
    match (number("delayed-retry-min"), number("delayed-retry-max")) {
        (None, _) if retries => Err(MetadataError::invalid("delayed-retry-type needs delayed-retry-min")),
        (Some(min), Some(max)) if max < min => {
            Err(MetadataError::invalid("delayed-retry-max must not be below delayed-retry-min"))
        }
        _ => Ok(()),
    }
}

/// What a key's value must be. `None` if this kind of policy cannot hold the key.
fn rule_of(kind: PolicyKind, name: &[u8]) -> Option<Rule> {
    // These are no settings of a queue, so the table of keys lacks them.
    let names_a_route =
        FEDERATION_KEYS.into_iter().chain([ALTERNATE_EXCHANGE]).any(|it| it.as_bytes() == name);
    match kind {
        PolicyKind::Regular if names_a_route => Some(Rule::Name),
        PolicyKind::Regular => Key::named(name).filter(|key| key.policy.is_some()).map(|key| key.rule),
        PolicyKind::Operator => Key::named(name).filter(|key| key.operator.is_some()).map(|key| key.rule),
    }
}

pub fn is_policy_key(kind: PolicyKind, name: &str) -> bool {
    rule_of(kind, name.as_bytes()).is_some()
}
