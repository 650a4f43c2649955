//! Turns the outcome of a reconcile into kstatus conditions, and writes them if they changed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde::Serialize;
use serde_json::json;
use warren_operator_api::{PlainStatus, READY, RECONCILING, STALLED, Status};

use crate::metrics::METRICS;
use crate::{OPERATOR, Object, events, patch};

/// The API server's limit for an Event's note.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Ready,
    /// The operator is working, or waiting for something that may well arrive.
    Reconciling,
    /// Someone must correct something.
    Stalled,
    /// Not serving, as asked.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub phase: Phase,
    pub reason: &'static str,
    pub message: String,
}

impl Report {
    pub fn ready(reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase: Phase::Ready, reason, message: message.into() }
    }

    pub fn reconciling(reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase: Phase::Reconciling, reason, message: message.into() }
    }

    pub fn stalled(reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase: Phase::Stalled, reason, message: message.into() }
    }

    pub fn stopped(reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase: Phase::Stopped, reason, message: message.into() }
    }

    /// The status that this report leads to from `previous`.
    pub fn status<D>(&self, previous: &Status<D>, generation: Option<i64>, details: D) -> Status<D> {
        let mut status = Status { observed_generation: generation, conditions: Vec::new(), details };
        for (kind, phase) in
            [(READY, Phase::Ready), (RECONCILING, Phase::Reconciling), (STALLED, Phase::Stalled)]
        {
            add_condition(&mut status, previous, kind, self.phase == phase, self.reason, &self.message);
        }
        status
    }
}

/// Adds a condition, which keeps its transition time from `previous` unless it has flipped.
pub fn add_condition<D>(
    status: &mut Status<D>,
    previous: &Status<D>,
    kind: &str,
    holds: bool,
    reason: &str,
    message: &str,
) {
    let value = if holds { "True" } else { "False" };
    let unchanged = previous.condition(kind).filter(|condition| condition.status == value);
    status.conditions.push(Condition {
        type_: kind.to_owned(),
        status: value.to_owned(),
        reason: reason.to_owned(),
        message: shorten(message),
        observed_generation: status.observed_generation,
        last_transition_time: unchanged
            .map_or_else(|| Time(Timestamp::now()), |condition| condition.last_transition_time.clone()),
    });
}

/// Writes `status` unless it equals `previous`, and says whether it did. Each new cause of being
/// Stalled is also an Event, and so is the recovery.
pub async fn write<K: Object, D: PartialEq + Serialize>(
    client: &Client,
    object: &K,
    previous: &Status<D>,
    status: &Status<D>,
) -> kube::Result<bool> {
    if status == previous {
        return Ok(false);
    }
    // The version makes a write from a stale cache fail, instead of undoing a newer one.
    let patch = json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": { "resourceVersion": object.resource_version() },
        "status": status,
    });
    patch::status(client, object, &PatchParams::apply(OPERATOR).force(), &Patch::Apply(patch)).await?;
    announce(client, object, previous, status).await;
    Ok(true)
}

/// Like [`write`], but leaves the details alone: they record what there is to clean up.
pub(crate) async fn write_conditions<K: Object>(
    client: &Client,
    object: &K,
    previous: &PlainStatus,
    status: &PlainStatus,
) -> kube::Result<()> {
    if status != previous {
        let patch = json!({ "metadata": { "resourceVersion": object.resource_version() }, "status": status });
        patch::status(client, object, &PatchParams::default(), &Patch::Merge(patch)).await?;
        announce(client, object, previous, status).await;
    }
    Ok(())
}

async fn announce<K: Object, D>(client: &Client, object: &K, previous: &Status<D>, status: &Status<D>) {
    METRICS.wrote_status(&K::kind(&()));
    if let Some(now) = status.condition(READY) {
        let same_cause = previous.condition(READY).is_some_and(|before| before.message == now.message);
        if status.is(STALLED) && !same_cause {
            events::warning(client, object, &now.reason, &now.message).await;
        } else if status.is(READY) && previous.is(STALLED) {
            events::normal(client, object, &now.reason, &now.message).await;
        }
    }
}

pub fn shorten(message: &str) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message.to_owned();
    }
    format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES - 3)])
}

#[cfg(test)]
mod tests {
    use warren_operator_api::{NoDetails, PlainStatus};

    use super::*;

    fn aged(report: &Report) -> PlainStatus {
        let mut status = report.status(&Status::default(), Some(1), NoDetails {});
        for condition in &mut status.conditions {
            condition.last_transition_time = Time(Timestamp::UNIX_EPOCH);
        }
        status
    }

    #[test]
    fn the_same_report_changes_nothing() {
        let report = Report::ready("Declared", "done");
        let previous = aged(&report);
        assert_eq!(report.status(&previous, Some(1), NoDetails {}), previous);
    }

    #[test]
    fn only_conditions_that_flip_get_a_new_time() {
        let previous = aged(&Report::reconciling("Waiting", "for a vhost"));
        let status = Report::stalled("Refused", "no").status(&previous, Some(2), NoDetails {});
        let seen: Vec<_> = status
            .conditions
            .iter()
            .map(|c| (c.type_.as_str(), c.status.as_str(), c.last_transition_time.0 != Timestamp::UNIX_EPOCH))
            .collect();
        assert_eq!(seen, [(READY, "False", false), (RECONCILING, "False", true), (STALLED, "True", true)]);
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(shorten(&"é".repeat(600)), format!("{}...", "é".repeat(510)));
    }
}
