use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Api;
use serde_json::json;
use warren_api::client::{DeleteIf, Path};
use warren_api::management::{self, VhostSettings};
use warren_operator_api::{DeletionPolicy, NoDetails, Queue, SuperStream, Vhost};
use warren_operator_common::Object;
use warren_operator_common::status::Report;

use crate::Halt;
use crate::grants::Standing;
use crate::kind::{Declaration, Existing, Field, Kind, Limits, Removal, Target};
use crate::link_hosts::LinkHosts;
use crate::session::Session;

/// `kubectl delete -f` may reach a Vhost some time before its Queues.
const QUEUE_PATIENCE: SignedDuration = SignedDuration::from_secs(15);

impl Kind for Vhost {
    async fn resolve(&self, _: &Session<'_>) -> Result<Declaration<NoDetails>, Halt> {
        let settings = VhostSettings {
            tags: self.spec.tags.clone(),
            default_queue_type: Some(self.spec.default_queue_type.as_str().to_owned()),
        };
        Ok(Declaration {
            target: Target::vhost(&self.spec.name),
            needs: Vec::new(),
            body: json!(settings),
            details: NoDetails {},
        })
    }

    fn fields(&self) -> Vec<Field> {
        vec![
            Field::new("name", "name"),
            Field::new("type", "defaultQueueType"),
            Field::new("default_queue_type", "defaultQueueType"),
            Field::new("tags", "tags"),
        ]
    }

    fn limits(&self, _: &NoDetails) -> Option<Limits> {
        let limits = &self.spec.limits;
        let values = [("max-connections", limits.connections), ("max-queues", limits.queues)];
        Some(Limits {
            path: Path::vhost_limits(&self.spec.name),
            values: values.map(|(name, value)| (name, value.map(i64::from))).into(),
        })
    }

    fn link_hosts(&self, session: &Session<'_>) -> Option<LinkHosts> {
        let Standing::Listed { link_hosts, .. } = &session.standing else { return None };
        let source = "the cluster's annotation warrenmq.io/topology-allowed-link-hosts";
        Some(LinkHosts { hosts: link_hosts.clone(), source })
    }

    fn removal(&self) -> Removal {
        Removal::new(self.spec.deletion_policy, DeleteIf::default())
    }

    async fn needed_by_others(&self, session: &Session<'_>) -> Result<Option<String>, Halt> {
        claim_on(session, self, &self.spec.name, self.spec.deletion_policy).await
    }
}

/// Names a queue whose owner keeps the vhost of `resource` from being deleted. A queue is empty whenever its
/// consumers keep up, so emptiness does not make it the vhost's to delete.
pub(super) async fn claim_on(
    session: &Session<'_>,
    resource: &impl Object,
    vhost: &str,
    policy: DeletionPolicy,
) -> Result<Option<String>, Halt> {
    if policy != DeletionPolicy::DeleteIfEmpty {
        return Ok(None);
    }
    let listing = Path::new(["queues", vhost]);
    let queues: Vec<management::Queue> = session.broker.find(&listing).await?.unwrap_or_default();
    let since = resource.meta().deletion_timestamp.as_ref();
    let patient = since.is_some_and(|since| Timestamp::now().duration_since(since.0) < QUEUE_PATIENCE);
    let mut awaited = None;
    for queue in &queues {
        let Some(owner) = &queue.warren_owner else { continue };
        let path = Path::queue(vhost, &queue.name);
        let claim = format!("queue '{}' belongs to {owner}", queue.name);
        if !patient && owner_stays(session, &path, owner).await? {
            return Ok(Some(claim));
        }
        awaited.get_or_insert((path, claim));
    }
    let Some((path, claim)) = awaited else { return Ok(None) };
    session.subscribe(&path);
    Err(Report::reconciling("WaitingForDependency", claim).into())
}

/// An owner that is not found here may be in another Kubernetes cluster, so it counts as staying.
async fn owner_stays(session: &Session<'_>, queue: &Path, owner: &str) -> Result<bool, Halt> {
    let context = session.context;
    if let Some(stays) = stays::<Queue>(context, owner).await?.or(stays::<SuperStream>(context, owner).await?)
    {
        return Ok(stays);
    }
    // The resource may have finished its deletion since the queues were listed.
    Ok(Existing::at(&session.broker, queue).await?.is_some_and(|queue| queue.owner().is_some()))
}

/// `None` unless the owner is a resource of this kind that exists.
async fn stays<K: Object>(context: &crate::Context, owner: &str) -> kube::Result<Option<bool>> {
    let client = &context.client;
    let Some((namespace, name)) = resource_of::<K>(owner).filter(|it| context.scope.covers(it.0)) else {
        return Ok(None);
    };
    let Some(resource) = Api::<K>::namespaced(client.clone(), namespace).get_opt(name).await? else {
        return Ok(None);
    };
    let namespace = Api::<Namespace>::all(client.clone()).get(namespace).await?;
    Ok(Some(!resource.is_terminating() && namespace.metadata.deletion_timestamp.is_none()))
}

/// The namespace and name in an owner, which is free text, if it is that of a resource of this kind.
fn resource_of<K: Object>(owner: &str) -> Option<(&str, &str)> {
    let is_name = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
    };
    let (namespace, name) = owner.strip_prefix(&*K::kind(&()))?.strip_prefix(' ')?.split_once('/')?;
    (is_name(namespace) && is_name(name)).then_some((namespace, name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wakeups::Id;

    #[test]
    fn only_a_queue_resource_is_looked_up() {
        let ours = Id::new::<Queue>("shop", "orders.new-1").to_string();
        assert_eq!(resource_of::<Queue>(&ours), Some(("shop", "orders.new-1")));
        for other in ["terraform", "RabbitCluster shop/mq", "Queue shop/", "Queue ../a", "Queue shop/a/b?c"] {
            assert_eq!(resource_of::<Queue>(other), None, "{other}");
        }
    }
}
