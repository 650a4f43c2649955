//! A RabbitCluster's status. What a pass could not observe stays as it was.

use kube::ResourceExt;
use warren_operator_api::{
    ALL_REPLICAS_READY, CLUSTER_AVAILABLE, ClusterDetails, ClusterStatus, DefaultUser, LocalReference,
    RabbitCluster, SecretReference, ServiceReference,
};
use warren_operator_common::status::{Phase, Report, add_condition};

use crate::observe::Snapshot;
use crate::{additional_config, objects, tls};

pub fn status(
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
