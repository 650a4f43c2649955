//! The RabbitCluster controller.
//!
//! A reconcile applies the cluster's children (`children`, built by `objects`), reads pods, claims
//! and nodes (`observe`), chooses one step with a pure function (`plan`), takes it (`act`) and writes
//! status (`describe`). Nothing that it decides on is kept in memory, so it may be killed between any
//! two writes.

mod act;
mod additional_config;
mod children;
mod describe;
mod environment;
mod objects;
mod observe;
mod overrides;
mod plan;
mod pods;
mod ports;
mod probe;
mod reconcile;
mod round_trip;
mod secrets;
mod tls;
mod volumes;
mod zones;

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use warren_api::client::Pool;
use warren_operator_api::{ClusterNames, RabbitCluster};
use warren_operator_common::controller::{self, Memory};
use warren_operator_common::status::Report;
use warren_operator_common::watch::Scope;
use warren_operator_common::{MANAGED_BY, OPERATOR, Object};

struct Context {
    client: Client,
    pool: Pool,
    default_image: String,
    /// By uid, what was last applied to each child, and the version that this left.
    applied: Memory<(String, Option<String>)>,
    /// By uid, the first pod that is missing, and since when. It affects only the status.
    missing: Memory<(u32, Instant)>,
    /// By name, the zone of each Kubernetes node.
    zones: Memory<Option<String>>,
}

impl Context {
    fn api<K: Object>(&self, names: &ClusterNames) -> Api<K> {
        Api::namespaced(self.client.clone(), &names.namespace)
    }
}

/// Why a reconcile could not get as far as it meant to.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{}", warren_operator_common::describe(.0))]
    Kubernetes(#[from] kube::Error),
    #[error(transparent)]
    Broker(#[from] warren_api::client::Error),
    #[error("{}", .0.message)]
    Reported(Report),
}

impl From<Report> for Failure {
    fn from(report: Report) -> Self {
        Self::Reported(report)
    }
}

/// Reconciles every RabbitCluster until the future is dropped.
pub async fn run(scope: Scope, pool: Pool, default_image: String) {
    let (clusters, changes) = scope.cache::<RabbitCluster>();
    let triggers = stream::select_all([
        changes.map(|change| change.key).boxed(),
        parents::<StatefulSet>(&scope),
        parents::<Service>(&scope),
        parents::<PodDisruptionBudget>(&scope),
        parents::<Secret>(&scope),
        tls::users_of_changed_secrets(&scope, clusters.clone()),
        parents::<Pod>(&scope),
        parents::<PersistentVolumeClaim>(&scope),
    ]);
    let client = scope.client();
    let context = Arc::new(Context {
        client,
        pool,
        default_image,
        applied: Memory::default(),
        missing: Memory::default(),
        zones: Memory::default(),
    });
    let broker = |cluster: &RabbitCluster| cluster.uid().unwrap_or_default();
    controller::run(clusters, triggers, broker, move |cluster| {
        reconcile::reconcile(cluster, context.clone())
    })
    .await;
}

/// Children are matched by label, as Secrets, pods and claims have no RabbitCluster for an owner.
fn parents<Child: Object>(scope: &Scope) -> BoxStream<'static, ObjectRef<RabbitCluster>> {
    let ours = watcher::Config::default().labels(&format!("{MANAGED_BY}={OPERATOR}"));
    let parents = scope.touched::<Child>(ours).filter_map(async |child| {
        Some(ObjectRef::new(child.labels?.get(objects::NAME_LABEL)?).within(&child.namespace?))
    });
    parents.boxed()
}
