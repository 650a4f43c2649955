//! `spec.rabbitmq` of a RabbitCluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{Shape, unsupported};

const NO_ERLANG: &str = "Warren reads no Erlang configuration";

const UNSUPPORTED: &[(&str, Shape, &str)] = &[
    ("additionalPlugins", Shape::List, "Warren has no plugins"),
    ("advancedConfig", Shape::Text, NO_ERLANG),
    ("envConfig", Shape::Text, NO_ERLANG),
    ("erlangInetConfig", Shape::Text, NO_ERLANG),
];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = unsupported(UNSUPPORTED))]
pub struct RabbitmqSettings {
    /// Lines of a `rabbitmq.conf`. Keys that have no effect are listed in `status.ignoredConfig`, and one that the
    /// cluster would be less safe without is refused. A change that has an effect restarts one pod at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100_000))]
    pub additional_config: Option<String>,
}

/// The text may hold a password.
impl std::fmt::Debug for RabbitmqSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("RabbitmqSettings(..)")
    }
}
