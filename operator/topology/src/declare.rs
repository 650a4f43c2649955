//! Makes the broker hold what a resource describes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;
use warren_api::client::{self, DeleteIf, Path};
use warren_api::management::Limit;
use warren_operator_api::{READY, RabbitCluster};
use warren_operator_common::events;
use warren_operator_common::status::Report;

use crate::kind::{Declaration, Existing, Kind, Limits, Removal, Target};
use crate::session::Session;
use crate::wakeups::{Id, Topic};
use crate::{Context, Halt, link_hosts, link_states, remove};

/// Updates `details` only once the object is in place, as they record what there is to clean up.
pub async fn declare<K: Kind>(
    context: &Context,
    resource: &K,
    details: &mut K::Details,
) -> Result<Report, Halt> {
    if let Some(report) = resource.conclusion() {
        return Ok(report);
    }
    let session = Session::open(context, resource).await?;
    let declaration = resource.resolve(&session).await?;
    session.admit(&K::kind(&()), &declaration.target, &declaration.body).await?;
    let Target { path, description } = &declaration.target;
    for target in declaration.needs.iter().chain([&declaration.target]) {
        session.subscribe(&target.path);
    }
    context.feeds.follow(&context.wakeups, source_of(resource, &session.id), &session.broker, &session.id);
    let (uid, fingerprint) =
        (resource.uid().unwrap_or_default(), fingerprint(&session, resource, &declaration));
    let standing = Standing::of(resource, path, context.declared.recent(&uid, Duration::MAX), fingerprint);

    let owner = session.id.to_string();
    let before = resource.observe(&session.broker, path).await?;
    let existed = before.is_some();
    let existing = match before {
        Some(existing) if existing.owner().is_some_and(|other| other != owner) => {
            let message = format!("{description} belongs to {}", existing.owner().unwrap_or_default());
            return Ok(Report::stalled("Conflict", message));
        }
        Some(existing)
            if existing.owner().is_some() && resource.is_current(&declaration.body, &existing.fields) =>
        {
            existing
        }
        before => {
            // First, so that no mistake elsewhere in the same edit keeps a host allowed.
            if let Some(held) = before.as_ref().filter(|it| it.owner().is_some()) {
                confine(&session, resource, held, description, standing.unchanged).await?;
            }
            let held = before.as_ref().filter(|it| it.owner().is_some()).map(|it| it.fields.clone());
            let written = write(&session, resource, &declaration, before, standing).await;
            // A link goes on under its earlier settings when new ones are refused.
            if let (Err(_), Some(fields)) = (&written, held)
                && watch_links(&session, resource, path, &fields)
            {
                resource.inspect(&fields, details);
            }
            written?
        }
    };
    // Before the details, which open a Tenant's vhost to its namespaces.
    confine(&session, resource, &existing, description, existed && standing.unchanged).await?;
    watch_links(&session, resource, path, &existing.fields);
    if let Some(renamed) = resource.last_declared().filter(|last| last != path)
        && let Some(old) = Existing::at(&session.broker, &renamed).await?
    {
        remove::give_up(&session, &old, Removal::Delete(DeleteIf::default())).await?;
        session.announce(&renamed);
    }
    *details = declaration.details;
    if let Some(limits) = resource.limits(details)
        && set_limits(&session, limits).await?
        && existed
        && standing.unchanged
    {
        let note = format!("the limits of {description} had been changed in the broker");
        events::warning(&context.client, resource, "Restored", &note).await;
    }
    context.declared.put(uid, fingerprint);
    resource.follow_up(&session, &declaration.body, details).await?;
    let report = resource.inspect(&existing.fields, details);
    Ok(report.unwrap_or_else(|| Report::ready("Declared", format!("{description} is declared"))))
}

/// Returns whether the object is of a kind that has links.
fn watch_links<K: Kind>(session: &Session<'_>, resource: &K, path: &Path, existing: &Value) -> bool {
    let Some(links) = link_states::observed(existing) else { return false };
    session.context.feeds.watch_links(&source_of(resource, &session.id), &session.id, path, links);
    true
}

async fn confine<K: Kind>(
    session: &Session<'_>,
    resource: &K,
    vhost: &Existing,
    description: &str,
    was_in_place: bool,
) -> Result<(), Halt> {
    let Some(hosts) = resource.link_hosts(session) else { return Ok(()) };
    if link_hosts::confine(session, vhost, &hosts).await? && was_in_place {
        let note = format!("the link hosts of {description} had been changed in the broker");
        events::warning(&session.context.client, resource, "Restored", &note).await;
    }
    Ok(())
}

/// Returns whether any had to change.
async fn set_limits(session: &Session<'_>, limits: Limits) -> Result<bool, client::Error> {
    let mut changed = false;
    let broker = session.broker.clone().without_owner();
    let current: Vec<Limit<BTreeMap<String, i64>>> = broker.get(&limits.path).await?;
    for (name, wanted) in limits.values {
        let path = limits.path.clone().join(name);
        if current.first().and_then(|limits| limits.value.get(name).copied()) == wanted {
            continue;
        }
        match wanted {
            Some(value) => broker.put(&path, &Limit { value }).await.map(drop)?,
            None => broker.delete(&path, DeleteIf::default()).await?,
        }
        changed = true;
    }
    Ok(changed)
}

async fn write<K: Kind>(
    session: &Session<'_>,
    resource: &K,
    declaration: &Declaration<K::Details>,
    before: Option<Existing>,
    standing: Standing,
) -> Result<Existing, Halt> {
    let Target { path, description } = &declaration.target;
    if before.is_none() {
        if let Some(report) = resource.cannot_return() {
            return Err(report.into());
        }
        for need in &declaration.needs {
            if !session.broker.exists(&need.path).await? {
                let creation = Topic::Creation(source_of(resource, &session.id));
                session.context.wakeups.subscribe(creation, &session.id);
                return Err(Report::reconciling(
                    "WaitingForDependency",
                    format!("waiting for {}", need.description),
                )
                .into());
            }
        }
    }
    resource.write(&session.broker, path, &declaration.body).await?;
    if before.is_none() {
        session.announce(path);
    }
    let Some(existing) = resource.observe(&session.broker, path).await? else {
        return Err(
            Report::reconciling("Retrying", format!("{description} was declared, but is not there")).into()
        );
    };
    if existing.owner().is_none() {
        let message =
            format!("the broker recorded no owner for {description}: only Warren brokers can be managed");
        return Err(Report::stalled("Unsupported", message).into());
    }
    let client = &session.context.client;
    let warning = match before {
        None => standing.held.then(|| "was missing from the broker".to_owned()),
        Some(before) if before.owner().is_none() && standing.held => {
            Some("had been replaced in the broker, and is adopted again".to_owned())
        }
        Some(before) if before.owner().is_none() => {
            let note = format!("{description} existed, and had no owner");
            events::normal(client, resource, "Adopted", &note).await;
            None
        }
        Some(before) => match resource.lost_parts(&before.fields) {
            Some(parts) => Some(format!("had lost {parts}")),
            None if !resource.was_altered(&declaration.body, &before.fields, &existing.fields) => None,
            None if standing.unchanged => Some("had been changed in the broker".to_owned()),
            None => {
                events::normal(client, resource, "Updated", &format!("{description} is changed in place"))
                    .await;
                None
            }
        },
    };
    if let Some(warning) = warning {
        events::warning(client, resource, "Restored", &format!("{description} {warning}")).await;
    }
    Ok(existing)
}

/// How a declaration relates to the last one that took effect, which says whether a difference is drift.
#[derive(Clone, Copy)]
struct Standing {
    /// The resource has had this object before.
    held: bool,
    /// And it asks for the same as it did then.
    unchanged: bool,
}

impl Standing {
    /// Goes by the status when the operator has restarted since.
    fn of<K: Kind>(resource: &K, path: &Path, remembered: Option<u64>, fingerprint: u64) -> Self {
        let ready = resource.status().filter(|status| status.is(READY));
        let held = (remembered.is_some() || ready.is_some())
            && resource.last_declared().is_none_or(|last| last == *path);
        let same_spec = ready.is_some_and(|status| status.observed_generation == resource.meta().generation);
        Self { held, unchanged: held && remembered.map_or(same_spec, |last| last == fingerprint) }
    }
}

fn fingerprint<K: Kind>(session: &Session<'_>, resource: &K, declaration: &Declaration<K::Details>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (resource.meta().generation, &declaration.target.path, &declaration.body).hash(&mut hasher);
    resource.link_hosts(session).map(|it| it.hosts).hash(&mut hasher);
    hasher.finish()
}

/// The RabbitCluster or connection Secret that the resource refers to.
fn source_of(resource: &impl Kind, id: &Id) -> Id {
    let reference = resource.reference();
    let namespace = reference.namespace.as_deref().unwrap_or(&id.namespace);
    match &reference.connection_secret {
        Some(secret) => Id::new::<Secret>(namespace, &secret.name),
        None => Id::new::<RabbitCluster>(namespace, reference.name.as_deref().unwrap_or_default()),
    }
}
