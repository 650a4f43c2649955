//! `/api/definitions`: the topology and the users, in RabbitMQ's JSON.

mod export;
mod import;
mod plan;

pub use self::import::{START_UP, import as import_definitions};
use super::auth::Role;
use super::call::{Call, Verb};
use super::{Answer, ApiError};
use crate::audit::Deed;

/// Of the cluster, or of one vhost.
pub async fn serve(call: &Call, vhost: Option<&str>) -> Answer {
    call.caller.require(Role::Administrator)?;
    let vhost = vhost.map(|name| call.vhost(name)).transpose()?.map(|vhost| vhost.name.to_string());
    match call.verb {
        Verb::Get => {
            if vhost.is_none() {
                call.audit(Deed::of_password_hashes("export_definitions"));
            }
            let (metadata, cluster) = (call.metadata.clone(), call.broker.cluster_name());
            let written =
                tokio::task::spawn_blocking(move || export::write(&metadata, &cluster, vhost.as_deref()));
            written.await.unwrap_or_else(|_| Err(ApiError::interrupted()))
        }
        Verb::Post => import::run(call, vhost).await,
        _ => Err(ApiError::only("GET, POST")),
    }
}
