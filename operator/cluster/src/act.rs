//! Takes the step that the plan chose.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use warren_api::warren::{Found, Join};
use warren_operator_api::{READY, RabbitCluster};
use warren_operator_common::secrets::random_hex;
use warren_operator_common::status::Report;
use warren_operator_common::{Object, events};

use crate::observe::Snapshot;
use crate::plan::{self, Step};
use crate::{Context, Failure, children, probe, secrets};

/// Every step that changes something is also an Event, unless it repeats the last one.
pub async fn take(
    context: &Context,
    cluster: &RabbitCluster,
    seen: &Snapshot,
    step: Step,
) -> Result<Report, Failure> {
    let names = &seen.observed.names;
    let pods =
        |ordinals: &[u32]| ordinals.iter().map(|ordinal| names.pod(*ordinal)).collect::<Vec<_>>().join(", ");
    let (reason, message) = match step {
        Step::Report(report) => return Ok(report),
        Step::Verify => {
            let (secret, user) = (known(seen.cluster_secret.as_ref())?, known(seen.default_user.as_ref())?);
            probe::verify(cluster, known(seen.member.as_ref())?, secret, user).await?;
            return Ok(plan::ready(&seen.observed));
        }
        Step::Resize(size) => {
            children::resize(context, cluster, seen.stateful_set.as_ref(), size).await?;
            let reason = if size > seen.observed.size { "ScalingUp" } else { "ScalingDown" };
            (reason, format!("going from {} to {size} pods", seen.observed.size))
        }
        Step::RecordFounding(nodes) => {
            let found = Found { cluster_id: random_hex(16), nodes };
            record(context, seen, &found).await?;
            if let Some(lost) = &seen.observed.founding {
                let note = format!("every volume is empty: nothing is left of cluster {}", lost.cluster_id);
                events::warning(&context.client, cluster, "FoundingAgain", &note).await;
            }
            ("Founding", format!("recorded the founders of cluster {}", found.cluster_id))
        }
        Step::RecordExisting(cluster_id) => {
            let message = format!("recorded cluster {cluster_id}, which the volumes hold");
            record(context, seen, &Found { cluster_id, nodes: Vec::new() }).await?;
            ("Adopting", message)
        }
        Step::Found(ordinals) => {
            for ordinal in &ordinals {
                known(seen.nodes.get(ordinal))?.found(known(seen.observed.founding.as_ref())?).await?;
            }
            ("Founding", format!("told {} to found the cluster", pods(&ordinals)))
        }
        Step::Join { ordinals, peers } => {
            let cluster_id = known(seen.observed.founding.as_ref())?.cluster_id.clone();
            let join = Join { cluster_id, peers };
            for ordinal in &ordinals {
                known(seen.nodes.get(ordinal))?.join(&join).await?;
            }
            ("Joining", format!("told {} to join", pods(&ordinals)))
        }
        Step::SetZone { node, zone } => {
            known(seen.member.as_ref())?.set_zone(&node, zone.as_deref()).await?;
            let place = zone.map_or_else(|| "no zone".to_owned(), |zone| format!("zone {zone}"));
            ("Placing", format!("told the cluster that {node} is in {place}"))
        }
        Step::Decommission(node) => {
            known(seen.member.as_ref())?.decommission(&node).await?;
            ("ScalingDown", format!("decommissioning {node}"))
        }
        Step::CancelDecommission(node) => {
            known(seen.member.as_ref())?.cancel_decommission(&node).await?;
            ("KeepingNode", format!("{node} stays, as spec.replicas includes it"))
        }
        Step::DeleteClaim(ordinal) => {
            delete(context, &seen.claims, ordinal).await?;
            ("ScalingDown", format!("deleted claim {}, which holds no replica", names.claim(ordinal)))
        }
        Step::Replace(ordinal) => {
            // The claim goes first. Kubernetes keeps it until the pod is gone, and mounts it for no other.
            delete(context, &seen.claims, ordinal).await?;
            delete(context, &seen.pods, ordinal).await?;
            (
                "Replacing",
                format!("{} has left the cluster, and returns with a new claim", names.pod(ordinal)),
            )
        }
        Step::Restart(ordinal) => {
            delete(context, &seen.pods, ordinal).await?;
            ("Restarting", format!("restarting {} with the new settings", names.pod(ordinal)))
        }
    };
    let previous = cluster.status.as_ref().and_then(|status| status.condition(READY));
    if previous.is_none_or(|previous| previous.message != message) {
        events::normal(&context.client, cluster, reason, &message).await;
    }
    Ok(Report::reconciling(reason, message))
}

fn known<T>(part: Option<T>) -> Result<T, Report> {
    part.ok_or_else(|| Report::reconciling("Retrying", "a Secret or pod went away during the reconcile"))
}

async fn record(context: &Context, seen: &Snapshot, found: &Found) -> Result<(), Failure> {
    let secret = known(seen.cluster_secret.as_ref())?;
    Ok(secrets::record_founding(&context.api(&seen.observed.names), secret, found).await?)
}

/// Deletes the very object that was observed, and never a successor of the same name.
async fn delete<K: Object>(context: &Context, observed: &BTreeMap<u32, K>, ordinal: u32) -> kube::Result<()> {
    let Some(object) = observed.get(&ordinal) else { return Ok(()) };
    let params =
        DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None });
    object.api(&context.client).delete(&object.name_any(), &params).await.map(drop)
}
