//! Makes the broker hold what a resource describes.

use std::collections::BTreeMap;

use serde_json::Value;
use warren_api::client::{self, DeleteIf, Path};
use warren_api::management::Limit;
use warren_operator_common::status::Report;

use crate::drift::{self, Precedent};
use crate::kind::{Declaration, Existing, Kind, Limits, Removal, Target};
use crate::session::Session;
use crate::wakeups::Topic;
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
    for target in declaration.needs.iter().chain([&declaration.target]) {
        session.subscribe(&target.path);
    }
    context.feeds.follow(&context.wakeups, session.source.clone(), &session.broker, &session.id);

    let Target { path, description } = &declaration.target;
    let precedent = Precedent::of(&session, resource, &declaration);
    let before = resource.observe(&session.broker, path).await?;
    let was_in_place = before.is_some() && precedent.unchanged;
    let owner = before.as_ref().and_then(Existing::owner);
    if let Some(other) = owner.filter(|&owner| owner != session.id.to_string()) {
        return Ok(Report::stalled("Conflict", format!("{description} belongs to {other}")));
    }
    let existing = match before {
        Some(own) if own.owner().is_some() && resource.is_current(&declaration.body, &own.fields) => own,
        Some(own) if own.owner().is_some() => {
            // First, so that no mistake elsewhere in the same edit keeps a host allowed.
            confine(&session, resource, &own, description, was_in_place).await?;
            let written = write(&session, resource, &declaration, Some(&own), precedent).await;
            // A link goes on under its earlier settings when new ones are refused.
            if written.is_err() && watch_links(&session, path, &own.fields) {
                resource.inspect(&own.fields, details);
            }
            written?
        }
        Some(unowned) => write(&session, resource, &declaration, Some(&unowned), precedent).await?,
        None => {
            check_creatable(&session, resource, &declaration.needs).await?;
            write(&session, resource, &declaration, None, precedent).await?
        }
    };

    // Before the details, which open a Tenant's vhost to its namespaces.
    confine(&session, resource, &existing, description, was_in_place).await?;
    watch_links(&session, path, &existing.fields);
    remove_former_name(&session, resource, path).await?;
    *details = declaration.details;
    if let Some(limits) = resource.limits(details)
        && set_limits(&session, limits).await?
        && was_in_place
    {
        drift::report_changed_part(&session, resource, "limits", description).await;
    }
    precedent.renew(&session, resource);
    resource.follow_up(&session, &declaration.body, details).await?;
    let report = resource.inspect(&existing.fields, details);
    Ok(report.unwrap_or_else(|| Report::ready("Declared", format!("{description} is declared"))))
}

async fn check_creatable<K: Kind>(session: &Session<'_>, resource: &K, needs: &[Target]) -> Result<(), Halt> {
    if let Some(report) = resource.cannot_return() {
        return Err(report.into());
    }
    for Target { path, description } in needs {
        if !session.broker.exists(path).await? {
            session.context.wakeups.subscribe(Topic::Creation(session.source.clone()), &session.id);
            return Err(
                Report::reconciling("WaitingForDependency", format!("waiting for {description}")).into()
            );
        }
    }
    Ok(())
}

/// Creates, adopts or updates the object, and gives it as the broker then shows it.
async fn write<K: Kind>(
    session: &Session<'_>,
    resource: &K,
    declaration: &Declaration<K::Details>,
    before: Option<&Existing>,
    precedent: Precedent,
) -> Result<Existing, Halt> {
    let Target { path, description } = &declaration.target;
    resource.write(&session.broker, path, &declaration.body).await?;
    if before.is_none() {
        session.announce(path);
    }
    let Some(after) = resource.observe(&session.broker, path).await? else {
        return Err(
            Report::reconciling("Retrying", format!("{description} was declared, but is not there")).into()
        );
    };
    if after.owner().is_none() {
        let message =
            format!("the broker recorded no owner for {description}: only Warren brokers can be managed");
        return Err(Report::stalled("Unsupported", message).into());
    }
    if let Some(news) = precedent.news(resource, &declaration.body, before, &after) {
        news.report(session, resource, description).await;
    }
    Ok(after)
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
        drift::report_changed_part(session, resource, "link hosts", description).await;
    }
    Ok(())
}

/// Returns whether the object is of a kind that has links.
fn watch_links(session: &Session<'_>, path: &Path, existing: &Value) -> bool {
    let Some(links) = link_states::observed(existing) else { return false };
    session.context.feeds.watch_links(&session.source, &session.id, path, links);
    true
}

/// A renamed user, and its permissions, are new objects. The old ones would otherwise stay valid.
async fn remove_former_name<K: Kind>(session: &Session<'_>, resource: &K, path: &Path) -> Result<(), Halt> {
    if let Some(former) = resource.last_declared().filter(|last| last != path)
        && let Some(old) = resource.observe(&session.broker, &former).await?
    {
        remove::give_up(session, &old, Removal::Delete(DeleteIf::default())).await?;
        session.announce(&former);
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
