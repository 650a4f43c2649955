//! From a queue's arguments and its vhost's policies to its effective settings.

use std::sync::Arc;

use warren_protocol::amqp091::{Table, Value};

use super::arguments::{QUEUE_TYPE, kind_name};
use super::keys::{KEYS, Key, TARGET_GROUP_SIZE, Winner, parse_age};
use super::{ALTERNATE_EXCHANGE, FEDERATION_KEYS, INTERNAL_PURPOSE, Policies, Policy, PolicyKind, ranked};
use crate::metadata::values::show;
use crate::metadata::{Name, QueueRecord};
use crate::queue::{DeadLetterTarget, Overflow, QueueKind, Retry, Settings};
use crate::roster::MAX_NODES;
use crate::stream::StreamSettings;

const DEFAULT_GROUP_SIZE: u64 = 3;
const QUORUM_DEFAULTS: [(&str, i64); 2] = [("delivery-limit", 20), ("consumer-timeout", 1_800_000)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Default,
    Argument,
    Policy,
    OperatorPolicy,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// As a policy would name it.
    pub key: &'static str,
    pub value: Value,
    pub source: Source,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effective {
    pub settings: Settings,
    pub target_replicas: usize,
    /// Whether the first leader is spread over the nodes, rather than put where the client is.
    pub balanced: bool,
    pub policy: Option<Name>,
    pub operator_policy: Option<Name>,
    /// The policy and the operator policy, merged.
    pub definition: Table,
    /// The values that are in force, and where each came from.
    pub sources: Vec<Setting>,
    pub warnings: Vec<String>,
}

pub(crate) fn resolve(
    queue: &QueueRecord,
    policies: &Policies,
    operator_policies: &Policies,
    defaults: &Table,
) -> Effective {
    let mut effective = Effective::default();
    let policy = effective.choose(queue, PolicyKind::Regular, policies);
    let operator_policy = effective.choose(queue, PolicyKind::Operator, operator_policies);
    effective.policy = policy.map(|policy| policy.name.clone());
    effective.operator_policy = operator_policy.map(|policy| policy.name.clone());
    let arguments = effective.read_arguments(queue);
    for key in KEYS {
        let argument = arguments.iter().find(|setting| setting.key == key.name).cloned();
        let from = |policy: Option<&Arc<Policy>>, source| {
            Some(Setting { key: key.name, value: policy?.definition.get(key.name)?.clone(), source })
        };
        let (regular, operator) =
            (from(policy, Source::Policy), from(operator_policy, Source::OperatorPolicy));
        let from_policies = merge(queue.kind, key.operator, regular, operator);
        if let Some(setting) = &from_policies {
            effective.definition.insert(key.name, setting.value.clone());
        }
        let default = || {
            let value = defaults.get(key.name).filter(|_| key.has_effect_on(queue.kind))?.clone();
            Some(Setting { key: key.name, value, source: Source::Default })
        };
        if let Some(setting) = merge(queue.kind, key.policy, argument, from_policies).or_else(default) {
            effective.admit(queue.kind, key, setting);
        }
    }
    if let Some(value) = policy.and_then(|policy| policy.definition.get(ALTERNATE_EXCHANGE)) {
        effective.definition.insert(ALTERNATE_EXCHANGE, value.clone());
    }
    for key in FEDERATION_KEYS {
        let Some(value) = policy.and_then(|policy| policy.definition.get(key)) else { continue };
        effective.definition.insert(key, value.clone());
        if !queue.can_federate() && queue.arguments.get(INTERNAL_PURPOSE).is_none() {
            effective.warnings.push(format!("'{key}' has no effect on streams and exclusive queues"));
        }
    }
    effective.derive_settings(queue);
    effective
}

fn merge(
    kind: QueueKind,
    winner: Option<Winner>,
    first: Option<Setting>,
    second: Option<Setting>,
) -> Option<Setting> {
    match (first, second, winner) {
        (Some(first), Some(second), Some(winner))
            if winner.prefers_second(kind, &first.value, &second.value) =>
        {
            Some(second)
        }
        (first, second, _) => first.or(second),
    }
}

impl Effective {
    fn choose<'a>(
        &mut self,
        queue: &QueueRecord,
        kind: PolicyKind,
        policies: &'a Policies,
    ) -> Option<&'a Arc<Policy>> {
        for policy in ranked(policies, |policy| policy.selects_queue(&queue.name, queue.kind)) {
            let Some(key) = policy.foreign_key(queue.kind) else { return Some(policy) };
            self.warnings.push(format!(
                "{} '{}' is skipped: {} queues do not support its key '{key}'",
                kind.noun(),
                policy.name,
                kind_name(queue.kind)
            ));
        }
        None
    }

    fn read_arguments(&mut self, queue: &QueueRecord) -> Vec<Setting> {
        let mut usable = Vec::new();
        for (name, value) in queue.arguments.iter() {
            let text = String::from_utf8_lossy(name);
            match Key::of_argument(name) {
                Some(key) if key.rule.check(value).is_ok() => {
                    usable.push(Setting { key: key.name, value: value.clone(), source: Source::Argument });
                }
                Some(key) => self.warnings.push(format!(
                    "argument '{text}' is ignored: expected {}, not '{}'",
                    key.rule.describe(),
                    show(value)
                )),
                None if text.starts_with("x-") && text != QUEUE_TYPE && text != INTERNAL_PURPOSE => {
                    self.warnings.push(format!("argument '{text}' is unknown and has no effect"));
                }
                None if Key::named(name).is_some() => {
                    self.warnings
                        .push(format!("argument '{text}' has no effect: queue arguments start with 'x-'"));
                }
                None => {}
            }
        }
        usable
    }

    fn admit(&mut self, kind: QueueKind, key: &Key, setting: Setting) {
        if key.has_effect_on(kind) {
            self.sources.push(setting);
        } else {
            self.warnings.push(format!("'{}' has no effect on {} queues", key.name, kind_name(kind)));
        }
    }

    fn value(&self, key: &str) -> Option<&Value> {
        self.sources.iter().find(|setting| setting.key == key).map(|setting| &setting.value)
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.value(key)?.as_str()
    }

    /// `None` for a negative number too.
    fn number(&self, key: &str) -> Option<u64> {
        self.value(key)?.as_i64()?.try_into().ok()
    }

    /// Takes a setting out of force, and says why if it was set.
    fn withdraw(&mut self, key: &str, why: &str) {
        if let Some(at) = self.sources.iter().position(|setting| setting.key == key) {
            let value = show(&self.sources.remove(at).value);
            self.warnings.push(format!("{key} '{value}' {why}"));
        }
    }

    fn derive_settings(&mut self, queue: &QueueRecord) {
        if queue.kind == QueueKind::Quorum {
            for (key, value) in QUORUM_DEFAULTS {
                if self.value(key).is_none() {
                    self.sources.push(Setting { key, value: value.into(), source: Source::Default });
                }
            }
        }
        let replicas = match queue.kind {
            QueueKind::Classic => 1,
            QueueKind::Quorum => (self.number(TARGET_GROUP_SIZE))
                .or(self.number("quorum-initial-group-size"))
                .unwrap_or(DEFAULT_GROUP_SIZE),
            QueueKind::Stream => self.number("initial-cluster-size").unwrap_or(u64::MAX),
        };
        self.target_replicas = replicas.min(MAX_NODES as u64) as usize;
        let locator = self.text("queue-leader-locator").or(self.text("queue-master-locator"));
        self.balanced = locator.is_some_and(|locator| locator != "client-local");
        let overflow = self.overflow(queue.kind);
        self.settings = Settings {
            kind: queue.kind,
            auto_delete: queue.auto_delete,
            single_active_consumer: self.value("single-active-consumer").and_then(Value::as_bool)
                == Some(true),
            max_priority: self.number("max-priority").map_or(0, |levels| levels as u8),
            max_length: self.number("max-length"),
            max_bytes: self.number("max-length-bytes"),
            overflow,
            message_ttl: self.number("message-ttl"),
            expires: self.number("expires"),
            dead_letter: self.dead_letter(overflow),
            delivery_limit: self.number("delivery-limit").map(|limit| limit.try_into().unwrap_or(u32::MAX)),
            retry: self.retry(&queue.arguments),
            consumer_timeout: self.number("consumer-timeout"),
            disconnected_timeout: self.number("consumer-disconnected-timeout"),
            stream: (queue.kind == QueueKind::Stream).then(|| self.stream()),
        };
    }

    fn stream(&self) -> StreamSettings {
        let default = StreamSettings::default();
        StreamSettings {
            max_age: self.text("max-age").and_then(parse_age),
            segment_size: self.number("stream-max-segment-size-bytes").unwrap_or(default.segment_size),
            filter_size: self
                .number("stream-filter-size-bytes")
                .map_or(default.filter_size, |size| size as u8),
        }
    }

    fn overflow(&mut self, kind: QueueKind) -> Overflow {
        match (self.text("overflow"), kind) {
            (Some("reject-publish"), _) => Overflow::RejectPublish,
            (Some("reject-publish-dlx"), QueueKind::Classic) => Overflow::RejectPublishDlx,
            (Some("reject-publish-dlx"), QueueKind::Quorum) => {
                self.withdraw("overflow", "acts as drop-head on quorum queues");
                Overflow::DropHead
            }
            _ => Overflow::DropHead,
        }
    }

    fn dead_letter(&mut self, overflow: Overflow) -> Option<DeadLetterTarget> {
        let Some(exchange) = self.text("dead-letter-exchange").map(str::to_owned) else {
            for key in ["dead-letter-routing-key", "dead-letter-strategy"] {
                self.withdraw(key, "has no effect without a dead-letter-exchange");
            }
            return None;
        };
        let wanted = self.text("dead-letter-strategy") == Some("at-least-once");
        let at_least_once = wanted && overflow == Overflow::RejectPublish;
        if wanted && !at_least_once {
            self.withdraw("dead-letter-strategy", "acts as at-most-once unless overflow is reject-publish");
        }
        let routing_key = self.text("dead-letter-routing-key").map(str::to_owned);
        Some(DeadLetterTarget { exchange, routing_key, at_least_once })
    }

    fn retry(&mut self, arguments: &Table) -> Option<Retry> {
        let (when_failed, when_returned) = match self.text("delayed-retry-type") {
            Some("all") => (true, true),
            Some("failed") => (true, false),
            Some("returned") => (false, true),
            Some(_) => return None,
            None => {
                for key in ["delayed-retry-min", "delayed-retry-max"] {
                    self.withdraw(key, "has no effect without a delayed-retry-type");
                }
                return None;
            }
        };
        let Some(min) = self.number("delayed-retry-min") else {
            self.withdraw("delayed-retry-type", "has no effect without a delayed-retry-min");
            return None;
        };
        let usable = |max: &Value| {
            Key::named(b"delayed-retry-max").is_some_and(|key| key.rule.check(max).is_ok())
                && max.as_i64().is_some_and(|max| max.unsigned_abs() >= min)
        };
        if !arguments.get("x-delayed-retry-max").is_none_or(usable) {
            let why = "has no effect: x-delayed-retry-max is invalid or below delayed-retry-min";
            self.withdraw("delayed-retry-type", why);
            return None;
        }
        Some(Retry { when_failed, when_returned, min, max: self.number("delayed-retry-max").unwrap_or(min) })
    }
}
