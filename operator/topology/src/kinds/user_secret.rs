//! A User's Secret, which holds all that an application needs, in the form of servicebinding.io.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use warren_operator_api::{ClientAccess, User};
use warren_operator_common::secrets::{amqp_uri, random_hex, text};
use warren_operator_common::status::Report;
use warren_operator_common::{MANAGED_BY, OPERATOR, Object};

use crate::Halt;
use crate::grants::Standing;
use crate::session::{Session, waiting_for_secret};

/// A key without a value must not be in the Secret.
type Entries = BTreeMap<&'static str, Option<String>>;

pub fn name_of(user: &User) -> String {
    format!("{}-user-credentials", user.name_any())
}

/// The Secret of a User that imports nothing, with whichever of its credentials were missing made up.
pub async fn generate(user: &User, session: &Session<'_>) -> Result<Secret, Halt> {
    let found = read(user, session).await?;
    if user.is_terminating() {
        return Ok(found.ok_or_else(|| waiting_for_secret(&session.id.namespace, &name_of(user)))?);
    }
    let kept = |key| text(found.as_ref()?, key).map(str::to_owned);
    if let Some(secret) = found.as_ref().filter(|it| kept("password").is_some() || !is_owned(user, it)) {
        return Ok(secret.clone());
    }
    // The name is not random, so that a User that returns finds its account and leaves no second one.
    let username =
        kept("username").unwrap_or_else(|| format!("{}.{}", session.id.namespace, session.id.name));
    let password = random_hex(24);
    let mut entries = derived(user, session, &username, Some(&password));
    entries.extend([("username", Some(username)), ("password", Some(password))]);
    write(user, session, found, entries).await
}

/// Brings the Secret up to date with the cluster, and with the credentials that the broker has taken.
pub async fn refresh(
    user: &User,
    session: &Session<'_>,
    username: &str,
    password: Option<&str>,
) -> Result<(), Halt> {
    let (name, found) = (name_of(user), read(user, session).await?);
    let is_copy = user.spec.import_credentials_secret.as_ref().is_some_and(|source| source.name != name);
    let mut entries = derived(user, session, username, password);
    match &found {
        Some(secret) if is_copy && !is_owned(user, secret) => {
            let message = format!("Secret '{name}' exists, and does not belong to this User");
            return Err(Report::stalled("Conflict", message).into());
        }
        _ if is_copy => {
            entries.extend([("username", Some(username.into())), ("password", password.map(Into::into))])
        }
        Some(_) => {}
        None => return Err(waiting_for_secret(&session.id.namespace, &name).into()),
    }
    write(user, session, found, entries).await.map(drop)
}

fn is_owned(user: &User, secret: &Secret) -> bool {
    secret.owner_references().iter().any(|owner| Some(&owner.uid) == user.metadata.uid.as_ref())
}

async fn read(user: &User, session: &Session<'_>) -> Result<Option<Secret>, Halt> {
    let name = name_of(user);
    let Some(secret) = session.read::<Secret>(&name).await? else { return Ok(None) };
    if secret.owner_references().iter().any(|owner| owner.kind == User::kind(&())) && !is_owned(user, &secret)
    {
        let message = format!("waiting for the Secret '{name}' of an earlier User to be deleted");
        return Err(Report::reconciling("WaitingForSecret", message).into());
    }
    Ok(Some(secret))
}

async fn write(
    user: &User,
    session: &Session<'_>,
    found: Option<Secret>,
    entries: Entries,
) -> Result<Secret, Halt> {
    let secrets = Api::namespaced(session.context.client.clone(), &session.id.namespace);
    let data =
        entries.iter().map(|(&key, value)| (key.to_owned(), value.clone().map(|it| ByteString(it.into()))));
    match found {
        Some(found) if entries.iter().all(|(key, value)| text(&found, key) == value.as_deref()) => Ok(found),
        Some(found) => {
            let metadata = json!({ "resourceVersion": found.resource_version() });
            let patch = Patch::Merge(json!({ "metadata": metadata, "data": BTreeMap::from_iter(data) }));
            Ok(secrets.patch(&found.name_any(), &PatchParams::default(), &patch).await?)
        }
        None => {
            let metadata = ObjectMeta {
                name: Some(name_of(user)),
                labels: Some([(MANAGED_BY.to_owned(), OPERATOR.to_owned())].into()),
                owner_references: user.controller_owner_ref(&()).map(|owner| vec![owner]),
                ..ObjectMeta::default()
            };
            let secret = Secret {
                metadata,
                type_: Some("servicebinding.io/rabbitmq".to_owned()),
                data: Some(data.filter_map(|(key, value)| Some((key, value?))).collect()),
                ..Secret::default()
            };
            Ok(secrets.create(&PostParams::default(), &secret).await?)
        }
    }
}

/// Every key but `username` and `password`.
fn derived(user: &User, session: &Session<'_>, username: &str, password: Option<&str>) -> Entries {
    let granted = match &session.standing {
        Standing::Tenant(grants) => grants.first().map(|grant| grant.vhost.as_str()),
        Standing::Trusted | Standing::Listed { .. } => None,
    };
    let vhost = user.spec.vhost.as_deref().or(granted).unwrap_or("/");
    let access = session.access.as_ref();
    let host = access.map_or(session.broker.host(), |access| &access.host);
    let (scheme, port) = (access.map_or("amqp", ClientAccess::amqp_scheme), access.map(|it| it.amqp_port));
    Entries::from([
        ("type", Some("rabbitmq".to_owned())),
        ("provider", Some("warren".to_owned())),
        ("host", Some(host.to_owned())),
        ("port", port.map(|port| port.to_string())),
        ("stream-port", access.map(|access| access.stream_port.to_string())),
        ("vhost", Some(vhost.to_owned())),
        // Spring Cloud Bindings' name for it.
        ("virtual-host", Some(vhost.to_owned())),
        ("uri", Some(amqp_uri(scheme, username, password, host, port, vhost))),
        ("ca.crt", access.and_then(|access| access.ca.clone())),
    ])
}
