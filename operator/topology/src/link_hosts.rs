//! Keeps the list of hosts that a vhost's shovels and federation links may reach.

use std::collections::BTreeSet;

use serde_json::json;
use warren_api::client;
use warren_operator_api::Vhost;
use warren_operator_common::status::Report;

use crate::Halt;
use crate::grants::Standing;
use crate::kind::{Existing, Target};
use crate::session::Session;

pub struct LinkHosts {
    pub hosts: Vec<String>,
    /// Where the list comes from, for messages.
    pub source: &'static str,
}

/// `None` if the vhost's links may reach anything.
fn of(vhost: &Existing) -> Option<BTreeSet<&str>> {
    Some(vhost.fields["warren_link_hosts"].as_array()?.iter().filter_map(|host| host.as_str()).collect())
}

/// Another namespace's link goes only where the broker confines it: elsewhere it could read every vhost.
pub async fn check_confined(session: &Session<'_>, vhost: &str) -> Result<(), Halt> {
    let Target { path, description } = Target::vhost(vhost);
    session.subscribe(&path);
    let is_listed = matches!(session.standing, Standing::Listed { .. });
    let is_shared = |vhost: &Existing| is_listed && !vhost.belongs_to::<Vhost>(&session.id.namespace);
    let report = match Existing::at(&session.broker, &path).await? {
        Some(found) if is_shared(&found) => Report::stalled(
            "Forbidden",
            format!("spec.vhost: {description} is shared, and a namespace may have links only in its own"),
        ),
        Some(found) if of(&found).is_some() => return Ok(()),
        Some(_) => Report::reconciling(
            "WaitingForDependency",
            format!("waiting for the link hosts of {description}"),
        ),
        None => Report::reconciling("WaitingForDependency", format!("waiting for {description}")),
    };
    Err(report.into())
}

/// Returns whether the list had to change.
pub async fn confine(session: &Session<'_>, vhost: &Existing, wanted: &LinkHosts) -> Result<bool, Halt> {
    let LinkHosts { hosts, source } = wanted;
    if of(vhost) == Some(hosts.iter().map(String::as_str).collect()) {
        return Ok(false);
    }
    let (broker, route) = (session.broker.clone().without_owner(), vhost.path.link_hosts());
    match broker.put(&route, &json!({ "hosts": hosts })).await {
        Ok(_) => {
            session.announce(&vhost.path);
            Ok(true)
        }
        Err(client::Error::Refused { reason, .. }) => {
            Err(Report::stalled("Refused", format!("{source}: {reason}")).into())
        }
        Err(error) => Err(error.into()),
    }
}
