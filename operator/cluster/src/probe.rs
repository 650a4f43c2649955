//! Proves that a cluster works: the client Service takes a connection, and the default user gets a publish
//! to a quorum queue confirmed and consumes it. The login and the message go through the internal Service,
//! which is encrypted whatever `spec.tls` says.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use tokio::net::TcpStream;
use warren_api::client::{self, Client, DeleteIf, Path};
use warren_api::management::{Password, Permissions, QueueSettings, UserSettings, VhostSettings};
use warren_operator_api::{CLUSTER_PORT, CLUSTER_SECRET_KEY, ClusterNames, RabbitCluster};
use warren_operator_common::secrets::required;
use warren_operator_common::status::Report;

use crate::round_trip::{self, Login};
use crate::{Failure, additional_config};

/// A vhost of its own keeps users' policies and consumers away from the test. It lasts only as long.
const VHOST: &str = "warren-operator-probe";
const QUEUE: &str = "probe";
const TIMEOUT: Duration = Duration::from_secs(10);

pub async fn verify(
    cluster: &RabbitCluster,
    member: &Client,
    cluster_secret: &Secret,
    default_user: &Secret,
) -> Result<(), Failure> {
    let (names, cluster_secret) = (&cluster.names(), required(cluster_secret, CLUSTER_SECRET_KEY)?);
    let login = Login {
        username: required(default_user, "username")?,
        password: required(default_user, "password")?,
    };
    let broker = member.clone().owned_by(format!("RabbitCluster {}/{}", names.namespace, names.name));
    let config = additional_config::read(cluster)?;
    declare_administrator(&broker, &login, config.default_vhost())
        .await
        .map_err(|error| administrator_failure(names, error))?;
    let outcome = test(cluster, &broker, cluster_secret, &login).await;
    let removed = broker.delete(&Path::vhost(VHOST), DeleteIf::default()).await;
    outcome?;
    Ok(removed?)
}

/// A User that imports the default user's Secret can adopt the account before the first test does.
fn administrator_failure(names: &ClusterNames, error: client::Error) -> Failure {
    let client::Error::Conflict { owner: Some(owner), .. } = error else { return error.into() };
    let message = format!(
        "the user in Secret '{}' belongs to {owner}: delete that resource, or give it another username",
        names.default_user_secret()
    );
    Report::stalled("Conflict", message).into()
}

fn everything() -> Permissions {
    Permissions { configure: ".*".to_owned(), write: ".*".to_owned(), read: ".*".to_owned() }
}

/// Nodes read the Secret only at founding, so later changes to it reach the broker here. A new name gets
/// `vhost`, which the Secret's connection string names.
async fn declare_administrator(broker: &Client, login: &Login<'_>, vhost: &str) -> Result<(), client::Error> {
    let settings = UserSettings {
        warren_password_overlap_seconds: 0,
        password: Password::Plain { password: login.password.to_owned() },
        tags: vec!["administrator".to_owned()],
    };
    let written = broker.put(&Path::user(login.username), &settings).await?;
    if written == client::Written::Created && broker.exists(&Path::vhost(vhost)).await? {
        let path = Path::permissions(vhost, login.username);
        broker.put(&path, &everything()).await?;
        broker.release(&path).await?;
    }
    Ok(())
}

async fn test(
    cluster: &RabbitCluster,
    broker: &Client,
    cluster_secret: &str,
    login: &Login<'_>,
) -> Result<(), Failure> {
    let vhost = VhostSettings { tags: Vec::new(), default_queue_type: Some("quorum".to_owned()) };
    broker.put(&Path::vhost(VHOST), &vhost).await?;
    broker.put(&Path::permissions(VHOST, login.username), &everything()).await?;
    broker
        .put(&Path::queue(VHOST, QUEUE), &QueueSettings { durable: true, ..QueueSettings::default() })
        .await?;
    let (access, host) = (cluster.client_access(), cluster.names().internal_host());
    let round_trip = async {
        round_trip::run(round_trip::connect(&host, cluster_secret, login, VHOST).await?, QUEUE).await
    };
    attempt(format!("a test message through {host}:{CLUSTER_PORT}"), round_trip).await?;
    let connect = async { Ok(TcpStream::connect((&*access.host, access.amqp_port)).await.map(drop)?) };
    Ok(attempt(format!("a test connection to {}:{}", access.host, access.amqp_port), connect).await?)
}

async fn attempt(what: String, work: impl Future<Output = round_trip::Result>) -> Result<(), Report> {
    let problem = match tokio::time::timeout(TIMEOUT, work).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no result within {TIMEOUT:?}"),
    };
    Err(Report::reconciling("TestMessageFailed", format!("{what} failed: {problem}")))
}

#[cfg(test)]
mod tests {
    use warren_operator_common::status::Phase;

    use super::*;

    #[test]
    fn a_default_user_with_another_owner_stalls_the_cluster() {
        let names = ClusterNames { namespace: "shop".into(), name: "mq".into() };
        let owned = client::Error::Conflict { reason: "owned".into(), owner: Some("User shop/admin".into()) };
        let Failure::Reported(report) = administrator_failure(&names, owned) else { panic!("not reported") };
        assert_eq!((report.phase, report.reason), (Phase::Stalled, "Conflict"));
        assert!(report.message.contains("'mq-default-user' belongs to User shop/admin"), "{report:?}");
        let down = client::Error::Unavailable { reason: "down".into() };
        assert!(matches!(administrator_failure(&names, down), Failure::Broker(_)));
    }
}
