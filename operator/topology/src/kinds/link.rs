//! What Shovel and Federation share: each is a parameter, made of a spec and the URIs in a Secret.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};
use warren_api::client::{DeleteIf, Path};
use warren_api::link_fields::Fields;
use warren_operator_api::{Arguments, LinkDeletionPolicy, LocalReference};
use warren_operator_common::secrets::required;
use warren_operator_common::status::Report;

use crate::Halt;
use crate::grants::Standing;
use crate::kind::{Existing, Field, Removal};
use crate::remove;
use crate::session::{Session, waiting_for_secret};

/// The parameter's keys, without URIs. RabbitMQ's operator leaves out what is empty, and manifests rely on it.
pub fn settings(spec: &impl Serialize, fields: Fields) -> Arguments {
    let (spec, empty) = (json!(spec), [Value::Null, json!(""), json!(0), json!(false), json!({})]);
    let given = fields.iter().filter(|(field, _)| !empty.contains(&spec[field]));
    given.map(|(field, key)| ((*key).to_owned(), spec[field].clone())).collect()
}

/// The request that declares the parameter.
pub async fn body(
    session: &Session<'_>,
    mut settings: Arguments,
    LocalReference { name }: &LocalReference,
    uri_keys: Fields,
) -> Result<Value, Halt> {
    let secret: Secret =
        session.read(name).await?.ok_or_else(|| waiting_for_secret(&session.id.namespace, name))?;
    for (secret_key, key) in uri_keys {
        let uris = split(required(&secret, secret_key)?).map_err(|fault| {
            Report::stalled(
                "InvalidSecret",
                format!("key '{secret_key}' of Secret '{}' {fault}", secret.name_any()),
            )
        })?;
        settings.insert((*key).to_owned(), if let [only] = uris[..] { json!(only) } else { json!(uris) });
    }
    Ok(json!({ "value": settings }))
}

/// Refuses a URI in which part of a password could pass for a host or a vhost, and so be shown.
fn split(list: &str) -> Result<Vec<&str>, &'static str> {
    let uris: Vec<_> = list.split(',').map(str::trim).collect();
    for uri in &uris {
        let rest = uri.strip_prefix("amqp://").or(uri.strip_prefix("amqps://"));
        let rest = rest.ok_or("must hold amqp:// or amqps:// URIs, with commas only between them")?;
        let (authority, after) = rest.split_once(['/', '?', '#']).unwrap_or((rest, ""));
        if after.contains('@') || authority.matches('@').count() > 1 || rest.contains(char::is_whitespace) {
            return Err("must percent-encode spaces and the characters @ / ? # in names and passwords");
        }
        // The broker would put back the password that an earlier owner of the link had set.
        if authority.contains(":****@") {
            return Err("must hold the real password, not ****");
        }
    }
    Ok(uris)
}

pub fn fields(fields: Fields, uri_keys: Fields) -> Vec<Field> {
    let settings = fields.iter().map(|(field, key)| Field::quoted(key, field));
    let uris = uri_keys.iter().map(|(_, key)| Field::quoted(key, "uriSecret"));
    [Field::new("", "uriSecret")].into_iter().chain(settings).chain(uris).collect()
}

pub fn removal(policy: LinkDeletionPolicy) -> Removal {
    match policy {
        LinkDeletionPolicy::Delete => Removal::Delete(DeleteIf::default()),
        LinkDeletionPolicy::Retain => Removal::Retain,
    }
}

/// A link without an owner could not be stopped when its namespace loses the vhost.
pub fn check_retention(session: &Session<'_>, policy: LinkDeletionPolicy) -> Result<(), Report> {
    if policy == LinkDeletionPolicy::Retain && matches!(session.standing, Standing::Tenant(_)) {
        return Err(Report::stalled("Forbidden", "spec.deletionPolicy: a tenant's link cannot be retained"));
    }
    Ok(())
}

/// For a resource that is deleted while [`check_retention`] refuses it.
pub async fn delete_unless_retainable(
    session: &Session<'_>,
    policy: LinkDeletionPolicy,
    path: &Path,
) -> Result<(), Halt> {
    if check_retention(session, policy).is_err()
        && let Some(existing) = Existing::at(&session.broker, path).await?
    {
        remove::give_up(session, &existing, removal(LinkDeletionPolicy::Delete)).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use warren_api::link_fields::{FEDERATION, SHOVEL};

    use super::*;

    #[test]
    fn uris_are_split_or_refused() {
        assert_eq!(split("amqp://\n"), Ok(vec!["amqp://"]));
        assert_eq!(split("amqps://u:p%40@a/v, amqp://b"), Ok(vec!["amqps://u:p%40@a/v", "amqp://b"]));
        for wrong in [
            "http://a",
            "amqp://a,",
            "amqp://u:1,2@a",
            "amqp://u:1/2@a",
            "amqp://u:1@2@a",
            "amqp://u:1 2@a",
            "amqp://u:****@a",
        ] {
            assert!(split(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn every_field_of_the_crds_reaches_the_broker_or_is_refused() {
        let others = ["rabbitmqClusterReference", "name", "vhost", "uriSecret", "deletionPolicy"];
        for (kind, table) in [("Shovel", SHOVEL), ("Federation", FEDERATION)] {
            let crd = json!(warren_operator_api::crds().into_iter().find(|crd| crd.spec.names.kind == kind));
            let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
            let taken = spec["properties"].as_object().unwrap().iter().filter(|(name, field)| {
                !others.contains(&name.as_str())
                    && !field["description"].as_str().unwrap().starts_with("Not supported")
            });
            let mut taken: Vec<_> = taken.map(|(name, _)| name.as_str()).collect();
            let mut sent: Vec<_> = table.iter().map(|(field, _)| *field).collect();
            taken.sort_unstable();
            sent.sort_unstable();
            assert_eq!(taken, sent);
        }
    }
}
