//! Follows a resource's `rabbitmqClusterReference` to a broker.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::runtime::reflector::ObjectRef;
use kube::{Api, ResourceExt};
use warren_api::client::{Client, Credentials, Path};
use warren_operator_api::{CLUSTER_AVAILABLE, CLUSTER_SECRET_KEY, ClientAccess, RabbitCluster};
use warren_operator_common::Object;
use warren_operator_common::secrets::{required, text};
use warren_operator_common::status::Report;

use crate::grants::{self, Standing};
use crate::kind::Kind;
use crate::wakeups::{Id, Topic};
use crate::{Context, Halt};

const TOKEN_LIFETIME: Duration = Duration::from_secs(10);

/// One resource's access to its broker, for the length of a reconcile.
pub struct Session<'a> {
    pub context: &'a Context,
    pub id: Id,
    /// The RabbitCluster or connection Secret that led to the broker.
    pub source: Id,
    /// Acts with the resource as the owner.
    pub broker: Client,
    /// Not known for a broker behind a connection Secret.
    pub access: Option<ClientAccess>,
    pub standing: Standing,
}

impl<'a> Session<'a> {
    pub async fn open(context: &'a Context, resource: &impl Kind) -> Result<Self, Halt> {
        let (id, source) = (Id::of(resource), resource.source());
        if !context.scope.covers(&source.namespace) {
            let message = format!(
                "spec.rabbitmqClusterReference: the operator does not watch namespace '{}'",
                source.namespace
            );
            return Err(Halt::NoBroker(Report::stalled("NamespaceNotWatched", message)));
        }
        let (broker, access, standing) = match resource.reference().connection_secret {
            // The broker judges what those credentials may do.
            Some(_) => (through_secret(context, &id, &source).await?, None, Standing::Trusted),
            None => {
                let cluster = find_cluster(context, &id, &source)?;
                let standing = match grants::standing(context, &id, &source, cluster.annotations()) {
                    Err(_) if resource.is_terminating() && resource.leaves_without_grant() => {
                        Standing::Tenant(Vec::new())
                    }
                    standing => standing.map_err(Halt::NoBroker)?,
                };
                (through_cluster(context, &id, &cluster).await?, Some(cluster.client_access()), standing)
            }
        };
        Ok(Self { context, broker: broker.owned_by(id.to_string()), id, source, access, standing })
    }

    /// Reads an object in the resource's namespace, and subscribes to it.
    pub async fn read<K: Object>(&self, name: &str) -> kube::Result<Option<K>> {
        read(self.context, &self.id, &self.id.namespace, name).await
    }

    pub fn subscribe(&self, path: &Path) {
        self.context.wakeups.subscribe(self.topic(path), &self.id);
    }

    pub fn announce(&self, path: &Path) {
        self.context.wakeups.notify(&self.topic(path), Some(&self.id));
    }

    fn topic(&self, path: &Path) -> Topic {
        Topic::Object(self.broker.host().to_owned(), path.clone())
    }
}

pub fn waiting_for_secret(namespace: &str, name: &str) -> Report {
    Report::reconciling("WaitingForSecret", format!("waiting for Secret '{name}' in namespace '{namespace}'"))
}

async fn read<K: Object>(
    context: &Context,
    reader: &Id,
    namespace: &str,
    name: &str,
) -> kube::Result<Option<K>> {
    context.wakeups.subscribe(Topic::Resource(Id::new::<K>(namespace, name)), reader);
    Api::namespaced(context.client.clone(), namespace).get_opt(name).await
}

fn waiting_for_cluster(target: &Id, state: &str) -> Report {
    Report::reconciling("WaitingForCluster", format!("{target} {state}"))
}

fn find_cluster(context: &Context, id: &Id, target: &Id) -> Result<Arc<RabbitCluster>, Halt> {
    context.wakeups.subscribe(Topic::Resource(target.clone()), id);
    let cluster = context.clusters.get(&ObjectRef::new(&target.name).within(&target.namespace));
    cluster.ok_or_else(|| Halt::NoBroker(waiting_for_cluster(target, "does not exist")))
}

async fn through_cluster(context: &Context, id: &Id, cluster: &RabbitCluster) -> Result<Client, Halt> {
    let target = Id::of(cluster);
    let (namespace, waiting) = (&target.namespace, |state| waiting_for_cluster(&target, state));
    if cluster.is_terminating() {
        return Err(Halt::NoBroker(waiting("is being deleted")));
    }
    if cluster.spec.replicas == 0 {
        return Err(Halt::NoBroker(waiting("is scaled to zero")));
    }
    if cluster.status.as_ref().is_none_or(|status| status.details.cluster_id.is_none()) {
        return Err(Halt::NoBroker(waiting("is not founded yet")));
    }
    if !cluster.status.as_ref().is_some_and(|status| status.is(CLUSTER_AVAILABLE)) {
        return Err(waiting("is not available").into());
    }
    let (names, uid) = (cluster.names(), cluster.uid().unwrap_or_default());
    let token = match context.tokens.recent(&uid, TOKEN_LIFETIME) {
        Some(token) => token,
        None => {
            let secret = read::<Secret>(context, id, namespace, &names.cluster_secret()).await?;
            let secret = secret.ok_or_else(|| waiting_for_secret(namespace, &names.cluster_secret()))?;
            let token = Credentials::from_cluster_secret(required(&secret, CLUSTER_SECRET_KEY)?);
            context.tokens.put(uid, token.clone());
            token
        }
    };
    Ok(context.pool.client(&names.management_url(), token)?)
}

async fn through_secret(context: &Context, id: &Id, target: &Id) -> Result<Client, Halt> {
    let (namespace, name) = (&target.namespace, &target.name);
    let secret = read::<Secret>(context, id, namespace, name).await?;
    // Another namespace is not told whether the Secret exists.
    let annotations = secret.as_ref().map(|secret| secret.annotations().clone()).unwrap_or_default();
    let connect = || {
        grants::check_annotation(id, target, &annotations)?;
        let secret = secret.as_ref().ok_or_else(|| waiting_for_secret(namespace, name))?;
        let credentials = Credentials::Basic {
            username: required(secret, "username")?.to_owned(),
            password: required(secret, "password")?.to_owned(),
        };
        let client =
            context.pool.client_trusting(required(secret, "uri")?, credentials, text(secret, "ca.crt"));
        client.map_err(|error| Report::stalled("InvalidSecret", format!("key 'uri' of {target}: {error}")))
    };
    connect().map_err(Halt::NoBroker)
}
