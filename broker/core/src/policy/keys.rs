//! Every queue argument and policy key: its values, the queue types that take it, and who wins when
//! it is set twice.

use warren_protocol::amqp091::Value;

use crate::ids::Millis;
use crate::metadata::bounds::MAX_NAME_BYTES;
use crate::metadata::values::show;
use crate::queue::QueueKind;

const TEN_YEARS: i64 = 315_360_000_000;

/// What one queue type makes of a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Support {
    /// The argument is validated, and compared on redeclaration.
    Yes,
    /// As `Yes`, but it has no effect.
    Inert,
    /// The argument is compared, and a bad value only earns a warning.
    Lax,
    /// It has no effect, and the argument is neither validated nor compared.
    Ignored,
    /// The argument is refused. In a policy it has no effect.
    Refused,
    /// The argument is refused, and a policy with the key does not match.
    Foreign,
}

#[derive(Clone, Copy)]
pub enum Rule {
    Integer {
        min: i64,
        max: i64,
    },
    Boolean,
    /// An exchange's name or a routing key.
    Name,
    /// The choices, and RabbitMQ's word for any other.
    OneOf(&'static [&'static str], &'static str),
    Age,
}

/// Which of two values counts. The second is the policy's against an argument, and the operator
/// policy's against a policy.
#[derive(Clone, Copy)]
pub enum Winner {
    First,
    Second,
    /// A negative number means no limit, and so loses.
    Lower,
    Higher,
    SecondOnQuorum,
    /// `Lower` on the other types.
    SecondOnStream,
}

pub struct Key {
    /// The policy key. The argument is this after `x-`.
    pub name: &'static str,
    pub rule: Rule,
    classic: Support,
    quorum: Support,
    stream: Support,
    /// `None` if a policy cannot hold the key.
    pub policy: Option<Winner>,
    /// `None` if an operator policy cannot.
    pub operator: Option<Winner>,
}

/// The one key whose argument has a name of its own.
pub const TARGET_GROUP_SIZE: &str = "target-group-size";

const fn key(name: &'static str, rule: Rule, classic: Support, quorum: Support, stream: Support) -> Key {
    Key { name, rule, classic, quorum, stream, policy: None, operator: None }
}

const fn at_least(min: i64) -> Rule {
    Rule::Integer { min, max: i64::MAX }
}

const fn between(min: i64, max: i64) -> Rule {
    Rule::Integer { min, max }
}

const OVERFLOWS: Rule =
    Rule::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"], "invalid_overflow");
const STRATEGIES: Rule = Rule::OneOf(&["at-most-once", "at-least-once"], "invalid_dlx_strategy");
const RETRY_TYPES: Rule =
    Rule::OneOf(&["disabled", "all", "failed", "returned"], "invalid_delayed_retry_type");
const MODES: Rule = Rule::OneOf(&["default", "lazy"], "invalid_queue_mode");
const LOCATORS: Rule =
    Rule::OneOf(&["client-local", "balanced", "random", "least-leaders"], "invalid_queue_locator_arg");
const OLD_LOCATORS: Rule =
    Rule::OneOf(&["client-local", "balanced", "random", "min-masters"], "invalid_queue_locator_arg");

#[rustfmt::skip]
pub static KEYS: &[Key] = {
    use Support::{Foreign, Ignored, Inert, Lax, Refused, Yes};
    use Winner::{First, Higher, Lower, Second, SecondOnQuorum, SecondOnStream};
    &[
        key("expires",                       between(1, TEN_YEARS),     Yes,     Yes,     Foreign).policy(Lower).operator(Lower),
        key("message-ttl",                   between(0, TEN_YEARS),     Yes,     Yes,     Foreign).policy(Lower).operator(Lower),
        key("dead-letter-exchange",          Rule::Name,                Yes,     Yes,     Foreign).policy(First),
        key("dead-letter-routing-key",       Rule::Name,                Yes,     Yes,     Foreign).policy(First),
        key("dead-letter-strategy",          STRATEGIES,                Foreign, Yes,     Foreign).policy(First),
        key("max-length",                    at_least(0),               Yes,     Yes,     Foreign).policy(Lower).operator(Lower),
        key("max-length-bytes",              at_least(0),               Yes,     Yes,     Yes).policy(SecondOnStream).operator(Lower),
        key("max-in-memory-length",          at_least(0),               Foreign, Inert,   Foreign).policy(Lower).operator(Lower),
        key("max-in-memory-bytes",           at_least(0),               Foreign, Inert,   Foreign).policy(Lower).operator(Lower),
        key("max-priority",                  between(0, 255),           Yes,     Refused, Refused),
        key("overflow",                      OVERFLOWS,                 Yes,     Yes,     Foreign).policy(SecondOnQuorum).operator(Second),
        key("queue-mode",                    MODES,                     Inert,   Foreign, Foreign).policy(Second),
        key("queue-version",                 between(1, 2),             Inert,   Refused, Refused).policy(Second).operator(Second),
        key("single-active-consumer",        Rule::Boolean,             Yes,     Yes,     Refused),
        key("queue-master-locator",          OLD_LOCATORS,              Yes,     Refused, Refused),
        key("queue-leader-locator",          LOCATORS,                  Yes,     Yes,     Yes).policy(Second),
        key("quorum-initial-group-size",     at_least(1),               Refused, Yes,     Refused),
        key(TARGET_GROUP_SIZE,               at_least(1),               Foreign, Lax,     Foreign).policy(Second).operator(Higher),
        key("delivery-limit",                at_least(i64::MIN),        Foreign, Lax,     Foreign).policy(Lower).operator(Lower),
        key("delayed-retry-type",            RETRY_TYPES,               Refused, Lax,     Refused).policy(Second).operator(Second),
        key("delayed-retry-min",             between(1, TEN_YEARS),     Refused, Lax,     Refused).policy(Lower).operator(Higher),
        key("delayed-retry-max",             between(1, TEN_YEARS),     Refused, Lax,     Refused).policy(Lower).operator(Lower),
        key("consumer-timeout",              at_least(0),               Ignored, Yes,     Refused).policy(Lower),
        key("consumer-disconnected-timeout", at_least(0),               Refused, Yes,     Refused).policy(Lower),
        key("max-age",                       Rule::Age,                 Foreign, Foreign, Yes).policy(Second),
        key("stream-max-segment-size-bytes", between(0, 3_000_000_000), Foreign, Foreign, Yes).policy(Second),
        key("stream-filter-size-bytes",      between(16, 255),          Refused, Refused, Yes).policy(Second),
        key("initial-cluster-size",          at_least(1),               Foreign, Foreign, Yes).policy(Second),
    ]
};

impl Key {
    const fn policy(self, winner: Winner) -> Self {
        Self { policy: Some(winner), ..self }
    }

    const fn operator(self, winner: Winner) -> Self {
        Self { operator: Some(winner), ..self }
    }

    pub fn named(name: &[u8]) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name.as_bytes() == name)
    }

    pub fn of_argument(argument: &[u8]) -> Option<&'static Self> {
        match argument.strip_prefix(b"x-")? {
            b"quorum-target-group-size" => Self::named(TARGET_GROUP_SIZE.as_bytes()),
            name => Self::named(name).filter(|key| key.name != TARGET_GROUP_SIZE),
        }
    }

    pub fn support(&self, kind: QueueKind) -> Support {
        match kind {
            QueueKind::Classic => self.classic,
            QueueKind::Quorum => self.quorum,
            QueueKind::Stream => self.stream,
        }
    }

    pub fn has_effect_on(&self, kind: QueueKind) -> bool {
        matches!(self.support(kind), Support::Yes | Support::Lax)
    }
}

impl Winner {
    pub fn prefers_second(self, kind: QueueKind, first: &Value, second: &Value) -> bool {
        let limit =
            |value: &Value| value.as_i64().and_then(|value| u64::try_from(value).ok()).unwrap_or(u64::MAX);
        match self {
            Self::First => false,
            Self::Second => true,
            Self::Lower => limit(second) < limit(first),
            Self::Higher => second.as_i64() > first.as_i64(),
            Self::SecondOnQuorum => kind == QueueKind::Quorum,
            Self::SecondOnStream => kind == QueueKind::Stream || limit(second) < limit(first),
        }
    }
}

impl Rule {
    /// The error is in RabbitMQ's words for a bad argument.
    pub fn check(self, value: &Value) -> Result<(), String> {
        let wrong_type = || format!("{{unacceptable_type,{}}}", value.type_name());
        match self {
            Self::Integer { min, max } => match value.as_i64() {
                None => Err(format!("\"expected integer, got {}\"", value.type_name())),
                Some(number) if (min..=max).contains(&number) => Ok(()),
                Some(number @ ..0) => Err(format!("{{value_negative,{number}}}")),
                Some(0) => Err("{value_zero,0}".to_owned()),
                Some(number) if number < min => Err(format!("{{value_too_small,{number}}}")),
                Some(number) if max == TEN_YEARS => Err(format!("{{value_too_large,{number}}}")),
                Some(number) => Err(format!("{{max_value_exceeded,{number}}}")),
            },
            Self::Boolean => value.as_bool().map(drop).ok_or_else(wrong_type),
            _ if value.as_bytes().is_none() => Err(wrong_type()),
            Self::Name if value.as_str().is_some_and(|name| name.len() <= MAX_NAME_BYTES) => Ok(()),
            Self::Name => Err(format!("expected {}", self.describe())),
            Self::OneOf(choices, _) if choices.contains(&&*show(value)) => Ok(()),
            Self::OneOf(_, complaint) => Err(complaint.to_owned()),
            Self::Age => parse_age(&show(value)).map(drop).ok_or_else(|| "invalid_max_age".to_owned()),
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Integer { min: i64::MIN, .. } => "an integer".to_owned(),
            Self::Integer { min, max: i64::MAX } => format!("an integer of at least {min}"),
            Self::Integer { min, max } => format!("an integer from {min} to {max}"),
            Self::Boolean => "true or false".to_owned(),
            Self::Name => format!("UTF-8 text of at most {MAX_NAME_BYTES} bytes"),
            Self::OneOf(choices, _) => format!("one of {}", choices.join(", ")),
            Self::Age => "a positive integer and one of Y, M, D, h, m, s".to_owned(),
        }
    }
}

/// An age such as `7D`. A month has 30 days and a year 365.
pub fn parse_age(text: &str) -> Option<Millis> {
    const DAY: Millis = 86_400_000;
    const UNITS: [(char, Millis); 6] =
        [('Y', 365 * DAY), ('M', 30 * DAY), ('D', DAY), ('h', 3_600_000), ('m', 60_000), ('s', 1_000)];
    let (count, unit) = UNITS.iter().find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    Some(count.parse::<std::num::NonZeroU64>().ok()?.get().saturating_mul(unit))
}
