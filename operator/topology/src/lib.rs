//! Controllers for vhosts, users, queues and the other topology kinds.
//!
//! One generic reconciler serves every kind, each of which implements [`kind::Kind`] in `kinds`.
//!
//! `reconcile` adds the finalizer, and calls `declare` or `remove`. Both open a `session` to the broker, and
//! ask `grants` what the namespace may do there. Whatever a pass depends on, it first subscribes to in
//! `wakeups`, where Kubernetes' watches and the broker's `feed` report changes.

mod declare;
mod drift;
mod feed;
mod grants;
mod kind;
mod kinds;
mod link_hosts;
mod link_states;
mod reconcile;
mod remove;
mod session;
mod wakeups;

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::core::object::HasStatus;
use kube::runtime::reflector::Store;
use kube::runtime::watcher;
use kube::{Client, ResourceExt};
use warren_api::client::{self, Credentials, Pool};
use warren_operator_api::{
    Binding, CLUSTER_AVAILABLE, Exchange, Federation, OperatorPolicy, Permission, Policy, Queue, READY,
    RabbitCluster, Shovel, Status, SuperStream, Tenant, TopicPermission, User, Vhost,
};
use warren_operator_common::Object;
use warren_operator_common::controller::{self, Memory};
use warren_operator_common::status::Report;
use warren_operator_common::watch::{Change, Scope};

use crate::feed::Feeds;
use crate::kind::Kind;
use crate::wakeups::{Id, Topic, Wakeups};

struct Context {
    client: Client,
    scope: Scope,
    pool: Pool,
    clusters: Store<RabbitCluster>,
    tenants: Store<Tenant>,
    /// By the cluster's uid, so that its Secret is not read once for each of its resources.
    tokens: Memory<Credentials>,
    wakeups: Wakeups,
    feeds: Feeds,
    /// By a resource's uid, a hash of what it last declared. That tells drift from a change of its own.
    declared: Memory<u64>,
}

/// Why a reconcile stopped short.
enum Halt {
    Kubernetes(kube::Error),
    Broker(client::Error),
    /// There is no broker that the resource may use, so a deletion does not wait for one.
    NoBroker(Report),
    Reported(Report),
}

impl From<kube::Error> for Halt {
    fn from(error: kube::Error) -> Self {
        Self::Kubernetes(error)
    }
}

impl From<client::Error> for Halt {
    fn from(error: client::Error) -> Self {
        Self::Broker(error)
    }
}

impl From<Report> for Halt {
    fn from(report: Report) -> Self {
        Self::Reported(report)
    }
}

/// Reconciles every topology resource until the future is dropped.
pub async fn run(scope: Scope, pool: Pool) {
    let (clusters, cluster_changes) = scope.cache();
    let (tenants, tenant_changes) = scope.cache();
    let context = Arc::new(Context {
        client: scope.client(),
        scope,
        pool,
        clusters,
        tenants,
        tokens: Memory::default(),
        wakeups: Wakeups::default(),
        feeds: Feeds::default(),
        declared: Memory::default(),
    });
    tokio::join!(
        watch_clusters(&context, cluster_changes),
        watch_secrets(&context),
        tenant_changes.for_each(async |change| grants::observe(&context, &change)),
        control::<Tenant>(&context),
        control::<Vhost>(&context),
        control::<User>(&context),
        control::<Permission>(&context),
        control::<Exchange>(&context),
        control::<Queue>(&context),
        control::<Binding>(&context),
        control::<Policy>(&context),
        control::<OperatorPolicy>(&context),
        control::<TopicPermission>(&context),
        control::<SuperStream>(&context),
        control::<Shovel>(&context),
        control::<Federation>(&context),
    );
}

async fn control<K: Kind + HasStatus<Status = Status<K::Details>>>(context: &Arc<Context>) {
    // Before the first list, every cluster would seem to be gone, and finalizers would be dropped.
    if context.clusters.wait_until_ready().await.and(context.tenants.wait_until_ready().await).is_err() {
        return;
    }
    let (store, changes) = context.scope.cache::<K>();
    let (observer, context) = (context.clone(), context.clone());
    let changed =
        changes.filter(|change| std::future::ready(!only_became_ready(change))).map(move |change| {
            if change.now.is_none() {
                observer.wakeups.forget(&id_of(&change));
                observer.wakeups.notify(&Topic::Resource(id_of(&change)), None);
            }
            change.key
        });
    let triggers = stream::select(changed, context.wakeups.stream::<K>());
    let broker = |resource: &K| resource.source().to_string();
    controller::run(store, triggers, broker, move |resource| reconcile::reconcile(resource, context.clone()))
        .await;
}

/// The echo of a reconcile that had nothing left to do. Any other change of status gets another pass, in case
/// one ran on the earlier status meanwhile and so left a wrong one in place.
fn only_became_ready<K: Kind>(change: &Change<K>) -> bool {
    let (Some(before), Some(now)) = (change.before.as_deref(), change.now.as_deref()) else { return false };
    let is_ready = |resource: &K| resource.status().is_some_and(|status| status.is(READY));
    let unversioned = |resource: &K| ObjectMeta { resource_version: None, ..resource.meta().clone() };
    is_ready(now) && !is_ready(before) && unversioned(before) == unversioned(now)
}

fn id_of<K: Object>(change: &Change<K>) -> Id {
    Id::new::<K>(change.key.namespace.as_deref().unwrap_or_default(), &change.key.name)
}

async fn watch_clusters(context: &Context, changes: impl Stream<Item = Change<RabbitCluster>>) {
    // Progress messages change every second, and would each wake all of a cluster's resources.
    let essentials = |cluster: &RabbitCluster| {
        let conditions =
            cluster.status.as_ref().map(|status| (status.is(CLUSTER_AVAILABLE), status.is(READY)));
        (
            cluster.uid(),
            cluster.is_terminating(),
            cluster.spec.replicas,
            cluster.annotations().clone(),
            cluster.client_access(),
            conditions,
        )
    };
    changes
        .for_each(async |change| {
            if change.before.as_deref().map(essentials) != change.now.as_deref().map(essentials) {
                context.wakeups.notify(&Topic::Resource(id_of(&change)), None);
            }
        })
        .await;
}

/// Sees only the metadata of Secrets, and keeps none of it.
async fn watch_secrets(context: &Context) {
    let secrets = context.scope.touched::<Secret>(watcher::Config::default());
    secrets
        .for_each(async |secret| {
            let id =
                Id::new::<Secret>(&secret.namespace.unwrap_or_default(), &secret.name.unwrap_or_default());
            context.wakeups.notify(&Topic::Resource(id), None);
        })
        .await;
}
