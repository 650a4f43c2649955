//! One pass over one RabbitCluster.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use warren_operator_api::{
    ALL_REPLICAS_READY, CLUSTER_AVAILABLE, ClusterDetails, ClusterStatus, DefaultUser, LocalReference,
    RabbitCluster, SecretReference, ServiceReference, setting,
};
use warren_operator_common::controller::Next;
use warren_operator_common::status::{self, Phase, Report, add_condition};
use warren_operator_common::{Object, lost_race};

use crate::observe::{self, Snapshot};
use crate::{Context, Failure, act, additional_config, children, objects, plan, tls};

/// Kubernetes reports changes to pods, but progress inside the broker has to be asked for.
const WHILE_WORKING: Duration = Duration::from_secs(1);
const WHILE_STALLED: Duration = Duration::from_secs(5);
const AT_REST: Duration = Duration::from_secs(15);

pub async fn reconcile(cluster: Arc<RabbitCluster>, context: Arc<Context>) -> kube::Result<Next> {
    // The cache may be behind, and a step toward an older `replicas` could remove a node.
    let cluster = cluster.api(&context.client).get_opt(&cluster.name_any()).await?;
    // There is no finalizer: children go with their owner, and Secrets and claims stay.
    let Some(cluster) = cluster.filter(|cluster| !cluster.is_terminating()) else { return Ok(Next::Never) };

    let mut certificate = None;
    let prepared = if setting(cluster.labels(), "pauseReconciliation") == Some("true") {
        Err(Report::stopped("Paused", "the label pauseReconciliation keeps the operator from acting").into())
    } else {
        async {
            certificate = tls::read(&context, &cluster).await?;
            children::ensure(&context, &cluster, certificate.as_ref()).await
        }
        .await
    };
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
    let status = describe(&cluster, &previous, seen.as_ref(), certificate.as_ref(), report);
    status::write(&context.client, &cluster, &previous, &status).await?;
    tls::warn_once(&context, &cluster, &previous, &status).await;
    additional_config::warn_once(&context, &cluster, &previous, &status).await;
    Ok(next)
}

fn describe(
    cluster: &RabbitCluster,
    previous: &ClusterStatus,
    seen: Option<&Snapshot>,
    certificate: Option<&tls::Certificate>,
    report: Report,
) -> ClusterStatus {
    let mut details = seen.map_or_else(|| previous.details.clone(), |seen| details(&previous.details, seen));
    if let Some(seen) = seen.filter(|_| report.phase == Phase::Ready) {
        details.verified = Some(seen.fingerprint.clone());
    }
    if let Some(seen) = seen {
        details.ignored_config = additional_config::ignored(cluster, seen.default_user.as_ref());
    }
    let (ready, desired) = (details.ready_replicas, cluster.spec.replicas);
    let available =
        seen.map_or(previous.is(CLUSTER_AVAILABLE), |seen| ready > 0 && seen.observed.led_view().is_some());
    let report = match certificate {
        Some(certificate) => certificate.qualify(report),
        None => report,
    };
    let mut status = report.status(previous, cluster.metadata.generation, details);

    let (reason, message) = if available {
        ("AtLeastOneEndpointAvailable", "the cluster has a leader, and a pod serves clients")
    } else {
        ("NoEndpointsAvailable", "the cluster has no leader, or no pod serves clients")
    };
    add_condition(&mut status, previous, CLUSTER_AVAILABLE, available, reason, message);
    let (all_ready, reason) = match desired {
        0 => (false, "ScaledToZero"),
        _ if ready == desired => (true, "AllPodsAreReady"),
        _ => (false, "NotAllPodsReady"),
    };
    let message = format!("{ready} pods are ready, and {desired} are wanted");
    add_condition(&mut status, previous, ALL_REPLICAS_READY, all_ready, reason, &message);
    match certificate {
        Some(certificate) => certificate.describe(&mut status, previous),
        None if cluster.tls().is_some() => tls::describe_as_before(&mut status, previous),
        None => status.details.tls = None,
    }
    status
}

fn details(previous: &ClusterDetails, seen: &Snapshot) -> ClusterDetails {
    let observed = &seen.observed;
    let names = &observed.names;
    let members = observed.view.as_ref().map(|view| {
        let mut members: Vec<String> = view.nodes.iter().map(|member| member.name.clone()).collect();
        members.sort_by_key(|name| names.pod_ordinal(name));
        members
    });
    let template = seen.stateful_set.as_ref().and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
    let secret = seen.default_user.as_ref().map(ResourceExt::name_any);
    ClusterDetails {
        replicas: observed.pods.len() as u32,
        ready_replicas: observed.pods.values().filter(|pod| pod.serves()).count() as u32,
        selector: Some(objects::selector_text(names)),
        image: template
            .and_then(|pod| pod.containers.first()?.image.clone())
            .or_else(|| previous.image.clone()),
        // Kept if the Secret is lost: topology resources take a cluster with no id to hold nothing of theirs.
        cluster_id: observed
            .founding
            .as_ref()
            .map(|found| &found.cluster_id)
            .or(previous.cluster_id.as_ref())
            .cloned(),
        members: members.unwrap_or_else(|| previous.members.clone()),
        binding: secret.clone().map(|name| LocalReference { name }),
        default_user: secret.map(|name| DefaultUser {
            secret_reference: SecretReference {
                name,
                namespace: names.namespace.clone(),
                keys: ["username", "password"].map(|key| (key.to_owned(), key.to_owned())).into(),
            },
            service_reference: ServiceReference {
                name: names.name.clone(),
                namespace: names.namespace.clone(),
            },
        }),
        tls: previous.tls.clone(),
        ignored_config: previous.ignored_config.clone(),
        verified: previous.verified.clone(),
    }
}
