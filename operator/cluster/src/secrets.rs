//! The cluster's two Secrets. They have no owner, so that they outlive it together with its claims.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use warren_api::warren::Found;
use warren_operator_api::{CLUSTER_SECRET_KEY, ClientAccess, ClusterNames};
use warren_operator_common::secrets::{amqp_uri, random_hex, required, text};
use warren_operator_common::status::Report;

use crate::Failure;
use crate::additional_config::Additions;
use crate::objects::fixed_labels;

const FOUNDING_KEY: &str = "founding";
/// The founding in a Secret that no node has been told of.
const NOT_YET: &str = "none";
const CA_KEY: &str = "ca.crt";

type Entries = BTreeMap<String, String>;

/// Makes the Secrets, or completes ones that were supplied or kept. Credentials are never replaced.
pub async fn ensure(
    api: &Api<Secret>,
    names: &ClusterNames,
    access: &ClientAccess,
    config: &Additions,
) -> Result<(), Failure> {
    let name = names.cluster_secret();
    let existing = api.get_opt(&name).await?;
    if let Some(existing) = &existing {
        required(existing, CLUSTER_SECRET_KEY)?;
    } else {
        let entries =
            [(CLUSTER_SECRET_KEY.to_owned(), random_hex(32)), (FOUNDING_KEY.to_owned(), NOT_YET.to_owned())];
        store(api, names, name, None, entries.into()).await?;
    }

    let name = names.default_user_secret();
    let existing = api.get_opt(&name).await?;
    let vhost = config.default_vhost();
    let entries = match &existing {
        Some(existing) => {
            default_user(access, required(existing, "username")?, required(existing, "password")?, vhost)
        }
        None => {
            let username = config
                .login("username")
                .map_or_else(|| format!("default_user_{}", random_hex(8)), str::to_owned);
            let password = config.login("password").map_or_else(|| random_hex(24), str::to_owned);
            default_user(access, &username, &password, vhost)
        }
    };
    Ok(store(api, names, name, existing, entries).await?)
}

fn default_user(access: &ClientAccess, username: &str, password: &str, vhost: &str) -> Entries {
    let ClientAccess { host, amqp_port, stream_port, ca, .. } = access;
    let uri = amqp_uri(access.amqp_scheme(), username, Some(password), host, Some(*amqp_port), vhost);
    [
        ("username", username),
        ("password", password),
        ("host", host),
        ("port", &amqp_port.to_string()),
        ("stream-port", &stream_port.to_string()),
        ("connection_string", &uri),
        ("default_user.conf", &format!("default_user = {username}\ndefault_pass = {password}\n")),
        ("provider", "rabbitmq"),
        ("type", "rabbitmq"),
    ]
    .into_iter()
    .chain(ca.as_deref().map(|ca| (CA_KEY, ca)))
    .map(|(key, value)| (key.to_owned(), value.to_owned()))
    .collect()
}

async fn store(
    api: &Api<Secret>,
    names: &ClusterNames,
    name: String,
    existing: Option<Secret>,
    entries: Entries,
) -> kube::Result<()> {
    let Some(existing) = existing else {
        let metadata =
            ObjectMeta { name: Some(name), labels: Some(fixed_labels(names)), ..ObjectMeta::default() };
        let secret = Secret { metadata, string_data: Some(entries), ..Secret::default() };
        return api.create(&PostParams::default(), &secret).await.map(drop);
    };
    if entries.iter().all(|(key, value)| text(&existing, key) == Some(value)) {
        return Ok(());
    }
    update(api, &existing, &entries).await
}

async fn update(api: &Api<Secret>, secret: &Secret, entries: &Entries) -> kube::Result<()> {
    let patch =
        json!({ "metadata": { "resourceVersion": secret.resource_version() }, "stringData": entries });
    api.patch(&secret.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

pub fn is_unused(cluster_secret: &Secret) -> bool {
    text(cluster_secret, FOUNDING_KEY) == Some(NOT_YET)
}

pub fn founding(cluster_secret: &Secret) -> Result<Option<Found>, Report> {
    let record = text(cluster_secret, FOUNDING_KEY).filter(|record| *record != NOT_YET);
    record.map(serde_json::from_str).transpose().map_err(|_| {
        let name = cluster_secret.name_any();
        Report::stalled(
            "InvalidSecret",
            format!("the key '{FOUNDING_KEY}' of Secret '{name}' is damaged: remove it"),
        )
    })
}

/// Fails if the Secret has changed since it was read, so that two operators cannot both found.
pub async fn record_founding(api: &Api<Secret>, cluster_secret: &Secret, found: &Found) -> kube::Result<()> {
    update(api, cluster_secret, &[(FOUNDING_KEY.to_owned(), json!(found).to_string())].into()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn supplied_credentials_stay_text_in_the_url() {
        let cluster = json!({ "metadata": { "name": "mq", "namespace": "shop" }, "spec": {} });
        let cluster: warren_operator_api::RabbitCluster = serde_json::from_value(cluster).unwrap();
        assert_eq!(
            default_user(&cluster.client_access(), "a@b", "p:/ #", "/")["connection_string"],
            "amqp://a%40b:p%3A%2F%20%23@mq.shop.svc:5672/%2F"
        );
    }
}
