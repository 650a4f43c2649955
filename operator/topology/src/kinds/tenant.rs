use std::collections::BTreeSet;

use serde_json::{Value, json};
use warren_api::client::{self, DeleteIf, Path};
use warren_operator_api::{Federation, Permission, Shovel, Tenant, TenantDetails};
use warren_operator_common::status::Report;

use super::tenant_owner::Owner;
use super::vhost::claim_on;
use crate::Halt;
use crate::kind::{Declaration, Field, Kind, Limits, Removal, Target};
use crate::link_hosts::LinkHosts;
use crate::link_states::{self, SHOVEL, UPSTREAM};
use crate::session::Session;
use crate::wakeups::Id;

const QUEUE_DEFAULTS: &str = "warren_queue_defaults";

impl Kind for Tenant {
    async fn resolve(&self, session: &Session<'_>) -> Result<Declaration<TenantDetails>, Halt> {
        let spec = &self.spec;
        if spec.rabbitmq_cluster_reference.namespace.as_ref().is_some_and(|it| *it != session.id.namespace) {
            let message = "spec.rabbitmqClusterReference: a Tenant must be in its cluster's namespace";
            return Err(Report::stalled("InvalidSpec", message).into());
        }
        // First, so that no mistake elsewhere in the same edit keeps a namespace in.
        shut_out(session, &self.vhost(), &withdrawn(self, &recorded(self))).await?;
        stored_bytes(self)?;
        // An empty table is not shown, and a missing field reads as null.
        let defaults = Some(&spec.queue_defaults).filter(|defaults| !defaults.is_empty());
        let body =
            json!({ "default_queue_type": spec.default_queue_type.as_str(), QUEUE_DEFAULTS: defaults });
        // What an earlier spec gave stays on record until it has been taken back.
        let earlier = recorded(self);
        let namespaces: BTreeSet<_> = earlier.namespaces.into_iter().chain(spec.namespaces.clone()).collect();
        let details = TenantDetails {
            vhost: Some(self.vhost()),
            namespaces: namespaces.into_iter().collect(),
            owner: earlier.owner,
        };
        Ok(Declaration { target: Target::vhost(&self.vhost()), needs: Vec::new(), body, details })
    }

    fn fields(&self) -> Vec<Field> {
        let others = [("default_queue_type", "defaultQueueType"), ("vhost's", "vhost")];
        Field::map("queueDefaults", &self.spec.queue_defaults, &others)
    }

    fn limits(&self, _: &TenantDetails) -> Option<Limits> {
        let quotas = &self.spec.quotas;
        let values = vec![
            ("max-connections", quotas.connections.map(i64::from)),
            ("max-queues", quotas.queues.map(i64::from)),
            ("max-stored-bytes", stored_bytes(self).ok()?),
            ("max-publish-rate", quotas.publish_rate.map(i64::from)),
        ];
        Some(Limits { path: Path::vhost_limits(&self.vhost()), values })
    }

    fn link_hosts(&self, _: &Session<'_>) -> Option<LinkHosts> {
        Some(LinkHosts { hosts: self.spec.link_hosts.clone(), source: "spec.linkHosts" })
    }

    async fn follow_up(
        &self,
        session: &Session<'_>,
        _: &Value,
        details: &mut TenantDetails,
    ) -> Result<(), Halt> {
        // Again, for a permission or link that was being declared the first time.
        shut_out(session, &self.vhost(), &withdrawn(self, details)).await?;
        details.namespaces.retain(|namespace| self.spec.namespaces.contains(namespace));

        let owner = Owner::wanted(self);
        if let Some(former) = Owner::recorded(details).filter(|former| *former != owner) {
            former.delete(session).await?;
        }
        details.owner = Some(owner.record());
        owner.provide(session, self).await
    }

    async fn wind_down(&self, session: &Session<'_>) -> Result<(), Halt> {
        let details = recorded(self);
        if let Some(owner) = Owner::recorded(&details) {
            owner.delete(session).await?;
        }
        Ok(shut_out(session, &self.vhost(), &details.namespaces).await?)
    }

    /// So that a Tenant whose spec has become invalid still gives up its vhost.
    fn last_declared(&self) -> Option<Path> {
        recorded(self).vhost.as_deref().map(Path::vhost)
    }

    fn removal(&self) -> Removal {
        Removal::new(self.spec.deletion_policy, DeleteIf::default())
    }

    async fn needed_by_others(&self, session: &Session<'_>) -> Result<Option<String>, Halt> {
        claim_on(session, self, &self.vhost(), self.spec.deletion_policy).await
    }
}

fn withdrawn(tenant: &Tenant, details: &TenantDetails) -> Vec<String> {
    details.namespaces.iter().filter(|it| !tenant.spec.namespaces.contains(it)).cloned().collect()
}

fn recorded(tenant: &Tenant) -> TenantDetails {
    tenant.status.as_ref().map(|status| status.details.clone()).unwrap_or_default()
}

/// Deletes the permissions and links that these namespaces have in the vhost, and ends their users' connections.
async fn shut_out(session: &Session<'_>, vhost: &str, namespaces: &[String]) -> Result<(), client::Error> {
    let prefixes = [Id::prefix::<Permission>, Id::prefix::<Shovel>, Id::prefix::<Federation>];
    let others = namespaces.iter().filter(|&namespace| *namespace != session.id.namespace);
    let owners: Vec<_> = others.flat_map(|namespace| prefixes.map(|prefix| prefix(namespace))).collect();
    if owners.is_empty() {
        return Ok(());
    }
    let list = async |what| {
        Ok::<_, client::Error>(
            session.broker.find::<Vec<Value>>(&Path::vhost(vhost).join(what)).await?.unwrap_or_default(),
        )
    };
    let delete = async |broker: client::Client, path| match broker.delete(&path, DeleteIf::default()).await {
        Err(client::Error::NotFound { .. }) => Ok(()),
        other => other,
    };
    for permission in list("permissions").await? {
        if let (Some(user), Some(owner)) = (permission["user"].as_str(), permission["warren_owner"].as_str())
            && owners.iter().any(|prefix| owner.starts_with(prefix))
        {
            delete(session.broker.clone().owned_by(owner), Path::permissions(vhost, user)).await?;
        }
    }
    for component in [SHOVEL, UPSTREAM] {
        let listing = Path::new(["parameters", component, vhost]);
        for link in session.broker.find::<Vec<Value>>(&listing).await?.unwrap_or_default() {
            if let (Some(name), Some(owner)) = (link["name"].as_str(), link["warren_owner"].as_str())
                && owners.iter().any(|prefix| owner.starts_with(prefix))
            {
                delete(
                    session.broker.clone().owned_by(owner),
                    link_states::parameter(component, vhost, name),
                )
                .await?;
            }
        }
    }
    // A consumer would otherwise go on receiving.
    for connection in list("connections").await? {
        if let (Some(user), Some(name)) = (connection["user"].as_str(), connection["name"].as_str())
            && user.split_once('.').is_some_and(|(prefix, _)| namespaces.iter().any(|it| it == prefix))
            && !session.broker.exists(&Path::permissions(vhost, user)).await?
        {
            delete(session.broker.clone().without_owner(), Path::new(["connections", name])).await?;
        }
    }
    Ok(())
}

fn stored_bytes(tenant: &Tenant) -> Result<Option<i64>, Report> {
    let invalid = || Report::stalled("InvalidSpec", "spec.quotas.storedBytes: is not a size below 8Ei");
    tenant.spec.quotas.stored_bytes.as_ref().map(|size| parse_size(&size.0).ok_or_else(invalid)).transpose()
}

fn parse_size(text: &str) -> Option<i64> {
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = |units: [&str; 5]| units.iter().position(|unit| *unit == suffix).map(|power| power as u32);
    let decimal = power(["", "k", "M", "G", "T"]).map(|power| 1000_i64.pow(power));
    let binary = power(["", "Ki", "Mi", "Gi", "Ti"]).map(|power| 1024_i64.pow(power));
    digits.parse::<i64>().ok()?.checked_mul(decimal.or(binary)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_with_an_invalid_quota_still_knows_its_vhost() {
        let quotas = json!({ "storedBytes": "999999999999999Ti" });
        let spec =
            json!({ "rabbitmqClusterReference": { "name": "mq" }, "namespaces": ["a"], "quotas": quotas });
        let mut tenant = Tenant::new("shop", serde_json::from_value(spec).unwrap());
        assert!(stored_bytes(&tenant).is_err() && tenant.last_declared().is_none());
        tenant.status.get_or_insert_default().details.vhost = Some("shop".into());
        assert_eq!(tenant.last_declared(), Some(Path::vhost("shop")));
    }

    #[test]
    fn sizes_are_read_exactly_or_not_at_all() {
        let sizes = ["512", "3k", "10Gi", "999999999999999Ti", "1.5Gi", "1m", "Gi"].map(parse_size);
        assert_eq!(sizes, [Some(512), Some(3000), Some(10 << 30), None, None, None, None]);
    }
}
