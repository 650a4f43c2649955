//! What a namespace may declare in a cluster. For a tenant's, whatever is not listed here is denied.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::Value;
use warren_api::client::Path;
use warren_operator_api::{STALLED, Tenant, User, Vhost, setting};
use warren_operator_common::Object;
use warren_operator_common::status::Report;
use warren_operator_common::watch::Change;

use crate::kind::{Existing, Target};
use crate::link_states::{SHOVEL, UPSTREAM};
use crate::session::Session;
use crate::wakeups::{Id, Topic};
use crate::{Context, Halt, link_hosts};

const ALLOWED_NAMESPACES: &str = "topology-allowed-namespaces";
const ALLOWED_LINK_HOSTS: &str = "topology-allowed-link-hosts";
/// The others let a user see or change more than its own vhosts' contents.
const TENANT_TAG: &str = "management";

pub enum Standing {
    /// It may declare anything.
    Trusted,
    /// The annotation of a cluster in this namespace lists it. It may use whatever is no other namespace's.
    Listed {
        cluster_namespace: String,
        /// What the links in its own vhosts may reach.
        link_hosts: Vec<String>,
    },
    /// It is confined to these.
    Tenant(Vec<Grant>),
}

/// What one Tenant gives.
#[derive(Clone, PartialEq)]
pub struct Grant {
    pub vhost: String,
    tenant: Id,
    /// A Tenant that does not own its vhost still confines its namespaces, but gives them nothing.
    in_effect: bool,
}

impl Grant {
    fn of(tenant: &Tenant, namespace: &String) -> Self {
        let owns_vhost = tenant.status.as_ref().is_some_and(|status| {
            // Only a namespace on record can be shut out again.
            status.details.namespaces.contains(namespace)
                && status.condition(STALLED).is_none_or(|it| it.reason != "Conflict")
        });
        Self {
            vhost: tenant.vhost(),
            tenant: Id::of(tenant),
            in_effect: owns_vhost && !tenant.is_terminating(),
        }
    }
}

/// Wakes the resources of the namespaces whose grants have changed.
pub fn observe(context: &Context, change: &Change<Tenant>) {
    let essentials = |tenant: &Tenant| -> Vec<_> {
        tenant.spec.namespaces.iter().map(|it| (Grant::of(tenant, it), it.clone())).collect()
    };
    let [before, now] = [&change.before, &change.now].map(|tenant| tenant.as_deref().map(essentials));
    if before != now {
        for (_, namespace) in before.into_iter().chain(now).flatten() {
            context.wakeups.notify(&Topic::Grants(namespace), None);
        }
    }
}

/// A Tenant comes before the annotation, so that `*` does not undo it.
pub fn standing(
    context: &Context,
    id: &Id,
    cluster: &Id,
    annotations: &BTreeMap<String, String>,
) -> Result<Standing, Report> {
    if id.namespace == cluster.namespace {
        return Ok(Standing::Trusted);
    }
    context.wakeups.subscribe(Topic::Grants(id.namespace.clone()), id);
    let names_it = |tenant: &Tenant| {
        let reference = &tenant.spec.rabbitmq_cluster_reference;
        tenant.spec.namespaces.contains(&id.namespace)
            && tenant.namespace().as_ref() == Some(&cluster.namespace)
            && reference.namespace.as_ref().is_none_or(|namespace| *namespace == cluster.namespace)
            && reference.name.as_ref() == Some(&cluster.name)
    };
    let tenants = context.tenants.state();
    let mut grants: Vec<_> =
        tenants.iter().filter(|it| names_it(it)).map(|it| Grant::of(it, &id.namespace)).collect();
    if grants.is_empty() {
        let hosts = setting(annotations, ALLOWED_LINK_HOSTS).unwrap_or_default().split(',').map(str::trim);
        let link_hosts = hosts.filter(|host| !host.is_empty()).map(str::to_lowercase).collect();
        return check_annotation(id, cluster, annotations)
            .map(|()| Standing::Listed { cluster_namespace: cluster.namespace.clone(), link_hosts })
            .map_err(|mut report| {
                report.message.push_str(", and no Tenant names it");
                report
            });
    }
    grants.sort_by(|a, b| a.vhost.cmp(&b.vhost));
    Ok(Standing::Tenant(grants))
}

pub fn check_annotation(id: &Id, target: &Id, annotations: &BTreeMap<String, String>) -> Result<(), Report> {
    let mut allowed = setting(annotations, ALLOWED_NAMESPACES).unwrap_or_default().split(',').map(str::trim);
    if id.namespace == target.namespace || allowed.any(|allowed| allowed == "*" || allowed == id.namespace) {
        return Ok(());
    }
    let message = format!(
        "spec.rabbitmqClusterReference: {target} does not list namespace '{}' in its annotation \
         warrenmq.io/{ALLOWED_NAMESPACES}",
        id.namespace
    );
    Err(Report::stalled("NamespaceNotAllowed", message))
}

fn forbidden(message: String) -> Report {
    Report::stalled("Forbidden", message)
}

fn check_tags(user: &Value) -> Result<(), Report> {
    match user["tags"].as_array().into_iter().flatten().find(|&tag| tag != TENANT_TAG) {
        Some(tag) => Err(forbidden(format!(
            "spec.tags: outside the cluster's namespace, a user may have only \"{TENANT_TAG}\", not {tag}"
        ))),
        None => Ok(()),
    }
}

/// `/` has no owner at first. A listed namespace that adopted it would shut the others out, and could delete it.
fn check_stays_shared(path: &[&str]) -> Result<(), Report> {
    match path {
        ["vhosts", "/"] => Err(forbidden(
            "spec.name: vhost '/' is shared, and only the cluster's namespace may declare it".into(),
        )),
        _ => Ok(()),
    }
}

/// The vhost that an object is in, and the account that it concerns.
fn subjects<'a>(path: &[&'a str]) -> (Option<&'a str>, Option<&'a str>) {
    match *path {
        ["users", user] => (None, Some(user)),
        ["permissions" | "topic-permissions", vhost, user, ..] => (Some(vhost), Some(user)),
        ["warren" | "parameters", _, vhost, ..] | [_, vhost, ..] => (Some(vhost), None),
        _ => (None, None),
    }
}

/// Judges a tenant's declaration by its own contents, and gives the account that it concerns, if any.
fn judge<'a>(
    grants: &[Grant],
    id: &Id,
    kind: &str,
    path: &[&'a str],
    body: &Value,
) -> Result<Option<&'a str>, Report> {
    let namespace = &id.namespace;
    let (vhost, user) = match (kind, path) {
        ("Queue", &["queues", vhost, _])
        | ("Exchange", &["exchanges", vhost, _])
        | ("Binding", &["bindings", vhost, ..])
        | ("Policy", &["policies", vhost, _])
        | ("Shovel", &["parameters", SHOVEL, vhost, _])
        | ("Federation", &["parameters", UPSTREAM, vhost, _])
        | ("SuperStream", &["warren", "super-streams", vhost, _]) => (Some(vhost), None),
        ("Permission", &["permissions", vhost, user])
        | ("TopicPermission", &["topic-permissions", vhost, user, ..]) => (Some(vhost), Some(user)),
        ("User", &["users", user]) => (None, Some(user)),
        _ => return Err(forbidden(format!("kind: a tenant's namespace may not declare any {kind}"))),
    };
    let mut fitting = grants.iter().filter(|grant| vhost.is_none_or(|vhost| grant.vhost == vhost));
    let Some(first) = fitting.clone().next() else {
        let granted: Vec<_> = grants.iter().map(|grant| format!("'{}'", grant.vhost)).collect();
        return Err(forbidden(format!(
            "spec.vhost: namespace '{namespace}' may use only {}",
            granted.join(", ")
        )));
    };
    // A namespace has no dot in its name, so no two share a prefix.
    if let Some(user) = user.filter(|user| !user.starts_with(&format!("{namespace}."))) {
        return Err(forbidden(format!("user '{user}': a tenant's usernames must start with '{namespace}.'")));
    }
    check_tags(body)?;
    if !fitting.any(|grant| grant.in_effect) {
        return Err(Report::reconciling("WaitingForTenant", format!("{} is not in effect", first.tenant)));
    }
    Ok(user)
}

impl Session<'_> {
    /// Passes if the resource's namespace may declare this.
    pub async fn admit(&self, kind: &str, target: &Target, body: &Value) -> Result<(), Halt> {
        let path: Vec<_> = target.path.segments().iter().map(String::as_str).collect();
        let user = match (&self.standing, subjects(&path)) {
            (Standing::Trusted, _) => return Ok(()),
            (Standing::Tenant(grants), _) => judge(grants, &self.id, kind, &path, body)?,
            (Standing::Listed { .. }, (None, user)) => check_tags(body).map(|()| user)?,
            (Standing::Listed { cluster_namespace, .. }, (Some(vhost), user)) => {
                check_stays_shared(&path)?;
                self.check_vhost_is_open(vhost, cluster_namespace).await.map(|()| user)?
            }
        };
        if let ["parameters", _, vhost, ..] = path[..] {
            link_hosts::check_confined(self, vhost).await?;
        }
        let Some(user) = user else { return Ok(()) };
        // Whatever its name, an account that was made in another way is not the namespace's to adopt or use.
        let (account, namespace) = (Target::user(user), &self.id.namespace);
        self.subscribe(&account.path);
        match Existing::at(&self.broker, &account.path).await? {
            Some(found) if !found.belongs_to::<User>(namespace) => {
                Err(forbidden(format!("user '{user}' was not made by a User in namespace '{namespace}'"))
                    .into())
            }
            _ => Ok(()),
        }
    }

    async fn check_vhost_is_open(&self, name: &str, cluster_namespace: &str) -> Result<(), Halt> {
        let vhost = Target::vhost(name);
        self.subscribe(&vhost.path);
        let open = [self.id.namespace.as_str(), cluster_namespace].map(Id::prefix::<Vhost>);
        match Existing::at(&self.broker, &vhost.path).await?.as_ref().and_then(Existing::owner) {
            Some(owner) if !open.iter().any(|prefix| owner.starts_with(prefix)) => {
                Err(forbidden(format!("vhost '{name}' belongs to {owner}")).into())
            }
            _ => Ok(()),
        }
    }

    /// A namespace that has lost a vhost leaves what it had there, even if it has other vhosts.
    pub async fn admit_removal(&self, path: &Path) -> Result<(), Halt> {
        let path: Vec<_> = path.segments().iter().map(String::as_str).collect();
        let outcome = match (&self.standing, subjects(&path).0) {
            (Standing::Tenant(grants), Some(vhost)) if grants.iter().all(|grant| grant.vhost != vhost) => {
                Err(forbidden(format!("the namespace may no longer use vhost '{vhost}'")).into())
            }
            (Standing::Listed { cluster_namespace, .. }, Some(vhost)) => {
                self.check_vhost_is_open(vhost, cluster_namespace).await
            }
            _ => Ok(()),
        };
        outcome.map_err(|halt| if let Halt::Reported(report) = halt { Halt::NoBroker(report) } else { halt })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use warren_operator_api::RabbitCluster;

    use super::*;

    #[track_caller]
    fn check_listed(namespace: &str, annotation: Option<(&str, &str)>, expected: bool) {
        let annotations = annotation
            .map(|(prefix, list)| (format!("{prefix}/{ALLOWED_NAMESPACES}"), list.to_owned()))
            .into_iter();
        let (id, target) = (Id::new::<User>(namespace, "a"), Id::new::<RabbitCluster>("platform", "mq"));
        assert_eq!(check_annotation(&id, &target, &annotations.collect()).is_ok(), expected);
    }

    #[test]
    fn other_namespaces_need_a_grant() {
        check_listed("platform", None, true);
        check_listed("shop", None, false);
        check_listed("shop", Some(("warrenmq.io", "")), false);
        check_listed("shop", Some(("warrenmq.io", "shopping,workshop,sh*")), false);
        check_listed("shop", Some(("warrenmq.io", "billing, shop")), true);
        check_listed("shop", Some(("rabbitmq.com", "*")), true);
    }

    #[test]
    fn a_listed_namespace_may_use_the_root_vhost_but_not_own_it() {
        let passes = |path: Path| {
            check_stays_shared(&Vec::from_iter(path.segments().iter().map(String::as_str))).is_ok()
        };
        assert_eq!(
            [Path::vhost("/"), Path::vhost("own"), Path::queue("/", "q")].map(passes),
            [false, true, true]
        );
    }

    #[test]
    fn a_tenant_may_declare_only_what_is_listed() {
        let grant = |vhost: &str, in_effect| Grant {
            vhost: vhost.to_owned(),
            tenant: Id::new::<Tenant>("platform", vhost),
            in_effect,
        };
        let (grants, id) = ([grant("disputed", false), grant("shop", true)], Id::new::<User>("shop", "a"));
        for (kind, path, tag, expected) in [
            ("Queue", "queues shop q", None, None),
            ("Queue", "queues bank q", None, Some("Forbidden")),
            ("Queue", "queues disputed q", None, Some("WaitingForTenant")),
            ("Shovel", "parameters shovel shop s", None, None),
            ("Shovel", "parameters shovel bank shop", None, Some("Forbidden")),
            ("Federation", "parameters federation-upstream shop u", None, None),
            ("Federation", "parameters federation-upstream / u", None, Some("Forbidden")),
            ("Vhost", "vhosts shop", None, Some("Forbidden")),
            ("OperatorPolicy", "operator-policies shop p", None, Some("Forbidden")),
            ("Novelty", "queues shop q", None, Some("Forbidden")),
            ("Permission", "permissions shop shop.a", None, None),
            ("Permission", "permissions / shop.a", None, Some("Forbidden")),
            ("TopicPermission", "topic-permissions shop bank.a e", None, Some("Forbidden")),
            ("User", "users shop.a", Some("management"), None),
            ("User", "users shop.a", Some("monitoring"), Some("Forbidden")),
            ("User", "users shopping.a", None, Some("Forbidden")),
        ] {
            let (segments, body) = (Vec::from_iter(path.split(' ')), json!({ "tags": Vec::from_iter(tag) }));
            let reason = judge(&grants, &id, kind, &segments, &body).err().map(|report| report.reason);
            assert_eq!(reason, expected, "{kind} {path}");
        }
    }
}
