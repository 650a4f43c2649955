//! Brings a cluster's children in line with its spec.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use warren_operator_api::{ClientAccess, ClusterNames, RabbitCluster, setting};
use warren_operator_common::status::Report;
use warren_operator_common::{OPERATOR, Object};

use crate::tls::Certificate;
use crate::{Context, Failure, additional_config, objects, observe, overrides, plan, secrets, volumes};

const UNSUPPORTED_ANNOTATIONS: [&str; 2] = ["operator-connection-uri", "legacy-startup-probe"];

/// Leaves the number of pods as it is: that is for the plan to change. Returns what keeps the volumes from
/// having their size, which must hold up nothing else.
pub async fn ensure(
    context: &Context,
    cluster: &RabbitCluster,
    certificate: Option<&Certificate>,
) -> Result<Option<Report>, Failure> {
    for name in UNSUPPORTED_ANNOTATIONS {
        if setting(cluster.annotations(), name).is_some() {
            let message = format!("metadata.annotations: {name} is not supported");
            return Err(Report::stalled("InvalidSpec", message).into());
        }
    }
    let (names, config) = (cluster.names(), additional_config::read(cluster)?);
    let client_service = ours::<Service>(context, &names, &names.name).await?;
    let headless_service = ours::<Service>(context, &names, &names.headless_service()).await?;
    let internal_service = ours::<Service>(context, &names, &names.internal_service()).await?;
    let budget = ours::<PodDisruptionBudget>(context, &names, &names.server()).await?;
    let stateful_set = ours::<StatefulSet>(context, &names, &names.server()).await?;
    let claims = observe::claims(context, &names).await?;
    claims.values().try_for_each(|claim| check_ours(&names, claim))?;

    let ca = certificate.and_then(|certificate| certificate.status.ca_certificate.clone());
    secrets::ensure(&context.api(&names), &names, &ClientAccess { ca, ..cluster.client_access() }, &config)
        .await?;
    let service = overrides::service(cluster, objects::client_service(cluster))?;
    apply(context, &names, client_service.as_ref(), service).await?;
    apply(context, &names, headless_service.as_ref(), objects::headless_service(cluster)).await?;
    apply(context, &names, internal_service.as_ref(), objects::internal_service(cluster)).await?;
    apply(context, &names, budget.as_ref(), objects::disruption_budget(cluster)).await?;
    let size = match &stateful_set {
        Some(stateful_set) => observe::size(stateful_set),
        None => plan::starting_size(cluster.spec.replicas, &observe::claim_states(&claims)),
    };
    resize(context, cluster, stateful_set.as_ref(), size).await?;
    if let Some(stateful_set) = &stateful_set {
        volumes::retire_template(context, cluster, stateful_set, &claims).await?;
    }
    Ok(volumes::grow(context, cluster, &claims).await?)
}

pub async fn resize(
    context: &Context,
    cluster: &RabbitCluster,
    existing: Option<&StatefulSet>,
    size: u32,
) -> Result<(), Failure> {
    // A StatefulSet that replaces another must not restart its pods with a newer default.
    let running = cluster.status.as_ref().and_then(|status| status.details.image.as_ref());
    let default = running.filter(|_| existing.is_none()).unwrap_or(&context.default_image);
    let built = objects::stateful_set(cluster, objects::default_image(existing, default), size);
    let mut desired = overrides::stateful_set(cluster, built)?;
    if let Some(fixed) = existing.and_then(volumes::template_size) {
        desired["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = json!(fixed);
    }
    apply(context, &cluster.names(), existing, desired).await
}

async fn ours<K: Object>(context: &Context, names: &ClusterNames, name: &str) -> Result<Option<K>, Failure> {
    let existing = context.api::<K>(names).get_opt(name).await?;
    existing.iter().try_for_each(|existing| check_ours(names, existing))?;
    Ok(existing)
}

/// An object of the same name may be an application's, or that of a RabbitMQ being replaced.
fn check_ours<K: Object>(names: &ClusterNames, object: &K) -> Result<(), Report> {
    if objects::selector(names).iter().all(|(key, value)| object.labels().get(key) == Some(value)) {
        return Ok(());
    }
    let message = format!(
        "{} '{}' exists and is not this cluster's: remove it, give the cluster another name, or hand it over \
         with the labels {}",
        K::kind(&()),
        object.name_any(),
        objects::selector_text(names),
    );
    Err(Report::stalled("Conflict", message))
}

/// Skips the request when neither side has changed since the last one.
async fn apply<K: Object>(
    context: &Context,
    names: &ClusterNames,
    existing: Option<&K>,
    desired: Value,
) -> Result<(), Failure> {
    let digest = objects::digest(&desired);
    let name = desired["metadata"]["name"].as_str().unwrap_or_default();
    if let Some(existing) = existing {
        if existing.is_terminating() {
            let message = format!("waiting for the old {} '{name}' to be deleted", K::kind(&()));
            return Err(Report::reconciling("WaitingForDeletion", message).into());
        }
        let (uid, note) = (existing.uid().unwrap_or_default(), (digest.clone(), existing.resource_version()));
        if context.applied.take(&uid).as_ref() == Some(&note) {
            context.applied.put(uid, note);
            return Ok(());
        }
    }
    let params = PatchParams::apply(OPERATOR).force();
    match context.api::<K>(names).patch(name, &params, &Patch::Apply(&desired)).await {
        Ok(applied) => {
            context.applied.put(applied.uid().unwrap_or_default(), (digest, applied.resource_version()));
            Ok(())
        }
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => {
            Err(Report::stalled("InvalidSpec", format!("Kubernetes refuses the spec: {}", status.message))
                .into())
        }
        Err(error) => Err(error.into()),
    }
}
