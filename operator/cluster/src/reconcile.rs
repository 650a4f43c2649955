//! One pass over one RabbitCluster.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use warren_operator_api::{RabbitCluster, setting};
use warren_operator_common::controller::Next;
use warren_operator_common::status::{self, Phase, Report};
use warren_operator_common::{Object, lost_race};

use crate::tls::Certificate;
use crate::{Context, Failure, act, additional_config, children, describe, observe, plan, tls};

/// Kubernetes reports changes to pods, but progress inside the broker has to be asked for.
const WHILE_WORKING: Duration = Duration::from_secs(1);
const WHILE_STALLED: Duration = Duration::from_secs(5);
const AT_REST: Duration = Duration::from_secs(15);

pub async fn reconcile(cluster: Arc<RabbitCluster>, context: Arc<Context>) -> kube::Result<Next> {
    // The cache may be behind, and a step toward an older `replicas` could remove a node.
    let cluster = cluster.api(&context.client).get_opt(&cluster.name_any()).await?;
    // There is no finalizer: children go with their owner, and Secrets and claims stay.
    let Some(cluster) = cluster.filter(|cluster| !cluster.is_terminating()) else { return Ok(Next::Never) };

    let (certificate, prepared) = prepare(&context, &cluster).await;
    // A cluster that may take no step is observed all the same, for its status.
    let (seen, outcome) = match (observe::snapshot(&context, &cluster).await, prepared) {
        (Ok(mut seen), Ok(volumes)) => {
            seen.observed.volumes = volumes;
            let outcome = act::take(&context, &cluster, &seen, plan::next_step(&seen.observed)).await;
            (Some(seen), outcome)
        }
        (seen, Err(failure)) => (seen.ok(), Err(failure)),
        (Err(failure), Ok(_)) => (None, Err(failure)),
    };
    if let Some((certificate, seen)) = certificate.as_ref().zip(seen.as_ref()) {
        tls::refresh(&context, &cluster, certificate, seen.pods.values()).await?;
    }
    let next = match &outcome {
        Ok(Report { phase: Phase::Reconciling, .. }) => Next::After(WHILE_WORKING),
        Ok(Report { phase: Phase::Stalled, .. }) => Next::After(WHILE_STALLED),
        Ok(_) => Next::After(AT_REST),
        Err(_) => Next::Retry,
    };
    let report = match outcome {
        Ok(report) | Err(Failure::Reported(report)) => report,
        Err(Failure::Kubernetes(error)) if lost_race(&error) => return Err(error),
        Err(failure) => Report::reconciling("Retrying", failure.to_string()),
    };
    let previous = cluster.status.clone().unwrap_or_default();
    let status = describe::status(&cluster, &previous, seen.as_ref(), certificate.as_ref(), report);
    status::write(&context.client, &cluster, &previous, &status).await?;
    tls::warn_once(&context, &cluster, &previous, &status).await;
    additional_config::warn_once(&context, &cluster, &previous, &status).await;
    Ok(next)
}

/// Reads the certificate and applies the children. Gives what [`children::ensure`] says of the volumes.
async fn prepare(
    context: &Context,
    cluster: &RabbitCluster,
) -> (Option<Certificate>, Result<Option<Report>, Failure>) {
    if setting(cluster.labels(), "pauseReconciliation") == Some("true") {
        let paused =
            Report::stopped("Paused", "the label pauseReconciliation keeps the operator from acting");
        return (None, Err(paused.into()));
    }
    match tls::read(context, cluster).await {
        Ok(certificate) => {
            let volumes = children::ensure(context, cluster, certificate.as_ref()).await;
            (certificate, volumes)
        }
        Err(failure) => (None, Err(failure)),
    }
}
