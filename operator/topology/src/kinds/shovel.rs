use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use warren_api::client::{self, Client, Path};
use warren_api::link_fields::{SHOVEL as FIELDS, SHOVEL_URIS};
use warren_operator_api::{Arguments, LinkDeletionPolicy, Shovel, ShovelDetails, ShovelSpec};
use warren_operator_common::status::Report;

use super::link;
use crate::Halt;
use crate::kind::{Declaration, Existing, Field, Kind, Removal, Target};
use crate::link_states::{self, Link, SHOVEL, State};
use crate::session::Session;

const DELETE_AFTER: &str = "src-delete-after";

impl Kind for Shovel {
    async fn resolve(&self, session: &Session<'_>) -> Result<Declaration<ShovelDetails>, Halt> {
        let spec = &self.spec;
        link::check_retention(session, spec.deletion_policy)?;
        Ok(Declaration {
            target: target(spec),
            needs: vec![Target::vhost(&spec.vhost)],
            body: link::body(session, settings(spec), &spec.uri_secret, SHOVEL_URIS).await?,
            details: ShovelDetails {
                started_generation: self.metadata.generation.filter(|_| is_one_off(spec)),
                ..ShovelDetails::default()
            },
        })
    }

    fn fields(&self) -> Vec<Field> {
        link::fields(FIELDS, SHOVEL_URIS)
    }

    async fn observe(&self, broker: &Client, path: &Path) -> Result<Option<Existing>, client::Error> {
        link_states::observe(broker, path).await
    }

    /// Only the broker can compare passwords. But a new one must not start a finished shovel again.
    fn is_current(&self, _: &Value, existing: &Value) -> bool {
        has_finished(&self.spec, existing)
    }

    fn conclusion(&self) -> Option<Report> {
        recorded(self)?.finished_at.as_ref().map(|_| finished(&self.spec))
    }

    fn cannot_return(&self) -> Option<Report> {
        recorded(self)?.started_generation.filter(|started| Some(*started) == self.metadata.generation)?;
        let message = format!(
            "the one-off {} has gone from the broker, and may have finished first; to run it again, edit the \
             spec, or delete this resource and apply it again",
            target(&self.spec).description
        );
        Some(Report::stalled("Interrupted", message))
    }

    fn inspect(&self, existing: &Value, details: &mut ShovelDetails) -> Option<Report> {
        let earlier = self.status.as_ref().filter(|it| it.observed_generation == self.metadata.generation);
        let link = link_of(existing).still_failing(earlier.and_then(|it| it.details.error.as_ref()));
        details.state = Some(link.state.as_str().to_owned());
        details.node = link.node.filter(|_| link.state == State::Running);
        details.error.clone_from(&link.error);
        let description = target(&self.spec).description;
        Some(match link.state {
            State::Starting => Report::reconciling("LinkStarting", format!("{description} is connecting")),
            State::Running => Report::ready("Running", format!("{description} is running")),
            State::Error => {
                Report::reconciling("LinkDown", format!("{description}: {}", link.error.unwrap_or_default()))
            }
            State::Finished if has_finished(&self.spec, existing) => {
                details.finished_at = Some(Time(Timestamp::now()));
                finished(&self.spec)
            }
            State::Finished => {
                Report::reconciling("Retrying", format!("{description} has finished with other settings"))
            }
        })
    }

    async fn wind_down(&self, session: &Session<'_>) -> Result<(), Halt> {
        link::delete_unless_retainable(session, self.spec.deletion_policy, &target(&self.spec).path).await
    }

    /// Known without the Secret, which may be deleted first.
    fn last_declared(&self) -> Option<Path> {
        Some(target(&self.spec).path)
    }

    /// Of a finished shovel there is nothing to retain.
    fn removal(&self) -> Removal {
        link::removal(self.conclusion().map_or(self.spec.deletion_policy, |_| LinkDeletionPolicy::Delete))
    }
}

fn target(spec: &ShovelSpec) -> Target {
    Target {
        path: link_states::parameter(SHOVEL, &spec.vhost, &spec.name),
        description: format!("shovel '{}' in vhost '{}'", spec.name, spec.vhost),
    }
}

fn settings(spec: &ShovelSpec) -> Arguments {
    let mut settings = link::settings(spec, FIELDS);
    for (old, new) in [
        ("delete-after", DELETE_AFTER),
        ("prefetch-count", "src-prefetch-count"),
        ("add-forward-headers", "dest-add-forward-headers"),
    ] {
        if let Some(value) = settings.remove(old) {
            settings.entry(new).or_insert(value);
        }
    }
    if let Some(limit) = settings.get_mut(DELETE_AFTER)
        && let Some(count) = limit.as_str().and_then(|text| text.parse::<u64>().ok())
    {
        *limit = count.into();
    }
    settings
}

fn is_one_off(spec: &ShovelSpec) -> bool {
    settings(spec).get(DELETE_AFTER).is_some_and(|limit| limit != "never")
}

fn has_finished(spec: &ShovelSpec, existing: &Value) -> bool {
    let mut stored = existing["value"].as_object().cloned().unwrap_or_default();
    stored.retain(|key, _| SHOVEL_URIS.iter().all(|(_, uri)| uri != key));
    link_of(existing).state == State::Finished && stored == settings(spec)
}

fn recorded(shovel: &Shovel) -> Option<&ShovelDetails> {
    Some(&shovel.status.as_ref()?.details)
}

/// The broker lists none until a node has taken the shovel on.
fn link_of(existing: &Value) -> Link {
    link_states::observed(existing).and_then(|links| links.into_iter().next()).unwrap_or_default()
}

fn finished(spec: &ShovelSpec) -> Report {
    Report::ready("Finished", format!("the one-off {} has finished", target(spec).description))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(mut spec: Value, expected: Value, one_off: bool) {
        (spec["name"], spec["uriSecret"]) = (json!("s"), json!({ "name": "uris" }));
        spec["rabbitmqClusterReference"] = json!({ "name": "mq" });
        let spec = serde_json::from_value(spec).unwrap();
        assert_eq!((json!(settings(&spec)), is_one_off(&spec)), (expected, one_off));
    }

    #[test]
    fn a_spec_means_what_it_does_to_rabbitmqs_operator() {
        check(
            json!({ "srcQueue": "q", "destQueue": "", "reconnectDelay": 0 }),
            json!({ "src-queue": "q" }),
            false,
        );
        check(json!({ "deleteAfter": "10" }), json!({ "src-delete-after": 10 }), true);
        check(
            json!({ "srcDeleteAfter": "queue-length" }),
            json!({ "src-delete-after": "queue-length" }),
            true,
        );
        check(json!({ "srcDeleteAfter": "never" }), json!({ "src-delete-after": "never" }), false);
        check(
            json!({ "prefetchCount": 5, "addForwardHeaders": true, "destAddForwardHeaders": false }),
            json!({ "src-prefetch-count": 5, "dest-add-forward-headers": true }),
            false,
        );
    }
}
