mod binding;
mod exchange;
mod federation;
mod link;
mod operator_policy;
mod permission;
mod policy;
mod queue;
mod shovel;
mod super_stream;
mod tenant;
mod tenant_owner;
mod topic_permission;
mod user;
mod user_secret;
mod vhost;

use serde_json::Value;
use warren_operator_api::{
    Arguments, Binding, ClusterReference, Exchange, Federation, FederationDetails, NoDetails, OperatorPolicy,
    Permission, PermissionDetails, Policy, Queue, QueueDetails, Shovel, ShovelDetails, Status, SuperStream,
    SuperStreamDetails, Tenant, TenantDetails, TopicPermission, User, UserDetails, Vhost,
};
use warren_operator_common::status::Report;

use crate::kind::Topology;

macro_rules! topology {
    ($($kind:ty: $details:ty),* $(,)?) => {$(
        impl Topology for $kind {
            type Details = $details;

            fn reference(&self) -> &ClusterReference {
                &self.spec.rabbitmq_cluster_reference
            }

            fn status(&self) -> Option<&Status<$details>> {
                self.status.as_ref()
            }
        }
    )*};
}

topology! {
    Binding: NoDetails,
    Exchange: NoDetails,
    Federation: FederationDetails,
    OperatorPolicy: NoDetails,
    Permission: PermissionDetails,
    Policy: NoDetails,
    Queue: QueueDetails,
    Shovel: ShovelDetails,
    SuperStream: SuperStreamDetails,
    TopicPermission: PermissionDetails,
    Tenant: TenantDetails,
    User: UserDetails,
    Vhost: NoDetails,
}

/// A redeclaration succeeds without storing arguments that the broker does not compare, so the
/// spec has to be checked against what is really there.
fn unapplied_argument(wanted: &Arguments, existing: &Value) -> Option<Report> {
    let (key, value) = wanted.iter().find(|(key, value)| existing["arguments"][key.as_str()] != **value)?;
    let stored = existing["arguments"].get(key).map_or("no such argument".to_owned(), Value::to_string);
    let message = format!(
        "spec.arguments.{key}: is {value}, but the existing object has {stored}, and arguments cannot be changed"
    );
    Some(Report::stalled("Refused", message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_argument_that_did_not_take_is_named() {
        let existing = json!({ "arguments": { "x-queue-type": "quorum", "team": "a" } });
        let check =
            |wanted: Value| unapplied_argument(wanted.as_object().unwrap(), &existing).map(|r| r.message);
        assert_eq!(check(json!({ "team": "a" })), None);
        assert!(check(json!({ "team": "b" })).unwrap().starts_with(r#"spec.arguments.team: is "b", but"#));
        assert!(check(json!({ "new": 1 })).unwrap().contains("has no such argument"));
    }
}
