//! The management API: RabbitMQ's routes under `/api`, and Warren's own under `/api/warren`.
//!
//! Routes are slice patterns over the decoded path, because RabbitMQ's clients send trailing slashes
//! and names that hold any character.

mod audit;
mod auth;
mod backup;
mod bindings;
mod body;
mod call;
mod changes;
mod channels;
mod cluster;
mod connections;
mod console;
mod consumers;
mod definitions;
mod error;
mod exchanges;
mod health;
mod json;
mod limits;
mod links;
mod load;
mod messages;
mod nodes;
mod overview;
mod parameters;
mod path;
mod permissions;
mod policies;
mod properties;
mod publish;
mod query;
mod queue_view;
mod queues;
mod rates;
mod recovery;
mod replay;
mod replicas;
mod restore;
mod scan;
mod session;
mod shape;
mod stream_clients;
mod super_streams;
mod tables;
mod trace;
mod users;
mod vhosts;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::Method;
use axum::response::Response;
use warren_core::policy::PolicyKind;

use self::call::{Call, Verb};
pub use self::definitions::{START_UP, import_definitions};
pub use self::error::ApiError;
use self::load::Load;
pub use self::tables::to_table;
use crate::broker::Broker;
use crate::directory::Selection;
use crate::http_server::Seat;

type Answer = Result<Response, ApiError>;

pub fn router(broker: Broker) -> Router {
    let load = Arc::new(Load::new(broker.capacity()));
    Router::new().fallback(handle).with_state((broker, load))
}

async fn handle(
    State((broker, load)): State<(Broker, Arc<Load>)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Answer {
    if let Some(answer) = console::serve(&request) {
        return answer;
    }
    let segments = split_path(request.uri().path())?;
    if let ["warren", "health", probe] = segments.iter().map(String::as_str).collect::<Vec<_>>()[..]
        && matches!(*request.method(), Method::GET | Method::HEAD)
    {
        return cluster::health(&broker, probe);
    }
    // First, so that no stranger's body is read.
    let login = auth::log_in(&broker, request.headers(), peer).await;
    broker.registry().logins().count("http", login.is_ok());
    login?;
    if segments == ["warren", "session"] {
        return auth::open_session(&broker, &request);
    }
    if let Some(seat) = request.extensions().get::<Arc<Seat>>() {
        seat.keep();
    }
    let place = load.admit()?;
    // In a task of its own, so that a client that hangs up cannot stop a deletion halfway.
    let task = tokio::spawn(async move {
        let (_place, path) = (place, segments.iter().map(String::as_str).collect::<Vec<_>>());
        let call = Call::new(broker, &load, peer, request, &path).await?;
        let _turn = load.turn(call.verb, &path).await;
        match (call.verb, &path[..]) {
            (Verb::Get, _) => {
                load.count_answer(call.flags.shape.apply(serve(&call, &path).await?).await?).await
            }
            // Once messages have left their queue, it is too late to refuse.
            (Verb::Post, _) if load::reads_by_post(&path) => {
                load.check_room()?;
                load.force_answer(serve(&call, &path).await?).await
            }
            _ => serve(&call, &path).await,
        }
    });
    task.await.unwrap_or_else(|_| Err(ApiError::interrupted()))
}

async fn serve(call: &Call, path: &[&str]) -> Answer {
    if let ["warren", rest @ ..] = path
        && !matches!(
            rest.first(),
            Some(
                &("super-streams"
                    | "queues"
                    | "exchanges"
                    | "changes"
                    | "audit"
                    | "queue-states"
                    | "backup"
                    | "restore")
            )
        )
    {
        return cluster::serve(call, rest).await;
    }
    let status = call.broker.status();
    if !status.ready && !path.starts_with(&["health", "checks"]) {
        return Err(ApiError::not_ready());
    }
    match route(call, path).await {
        Err(error) if error.is_missing_object() && !status.in_contact => Err(ApiError::no_majority()),
        answer => answer,
    }
}

async fn route(call: &Call, path: &[&str]) -> Answer {
    match *path {
        ["overview"] => overview::overview(call).await,
        ["version"] => overview::version(call),
        ["extensions"] => overview::extensions(call),
        ["nodes"] => nodes::list(call, None).await,
        ["nodes", name] => nodes::list(call, Some(name)).await,
        ["nodes", name, "memory"] => nodes::memory(call, name, false).await,
        ["nodes", name, "memory", "relative"] => nodes::memory(call, name, true).await,
        ["auth", "attempts", name] => nodes::login_attempts(call, name).await,
        ["auth", "hash_password", password] => users::hash_password(call, password),
        ["cluster-name"] => parameters::cluster_name(call).await,
        ["global-parameters"] => parameters::list_global(call),
        ["global-parameters", name] => parameters::global(call, name).await,
        ["parameters", ref rest @ ..] => parameters::serve(call, rest).await,
        ["shovels"] => links::shovels(call, None).await,
        ["shovels", vhost] => links::shovels(call, Some(vhost)).await,
        ["shovels", "vhost", vhost, name] => links::shovel(call, vhost, name).await,
        ["shovels", "vhost", vhost, name, "restart"] => links::restart_shovel(call, vhost, name).await,
        ["federation-links"] => links::federation(call, None, false).await,
        ["federation-links", "state", "down"] => links::federation(call, None, true).await,
        ["federation-links", vhost] => links::federation(call, Some(vhost), false).await,
        ["federation-links", vhost, "state", "down"] => links::federation(call, Some(vhost), true).await,
        ["federation-links", "vhost", vhost, id, _node, "restart"] => {
            links::restart_federation(call, vhost, id).await
        }
        ["warren", "audit"] => audit::list(call).await,
        ["healthchecks", "node"] => health::serve(call, &["virtual-hosts"]).await,
        ["feature-flags"] => overview::feature_flags(call),
        ["feature-flags", name, "enable"] => overview::enable_feature(call, name),
        ["deprecated-features"] | ["deprecated-features", "used"] => overview::deprecated_features(call),
        ["health", "checks", ref rest @ ..] => health::serve(call, rest).await,
        ["definitions" | "all-configuration"] => definitions::serve(call, None).await,
        ["definitions", vhost] => definitions::serve(call, Some(vhost)).await,
        ["aliveness-test", vhost] => overview::aliveness(call, vhost),

        ["vhosts"] => vhosts::list(call).await,
        ["vhosts", name] => vhosts::one(call, name).await,
        ["vhosts", name, "deletion", "protection"] => vhosts::protection(call, name).await,
        ["vhosts", name, "link-hosts"] => vhosts::link_hosts(call, name).await,
        ["vhosts", name, "start", node] => vhosts::start(call, name, node),
        ["vhost-limits", ref rest @ ..] => limits::of_vhosts(call, rest).await,

        ["whoami"] => users::whoami(call),
        ["users"] => users::list(call, false).await,
        ["users", "without-permissions"] => users::list(call, true).await,
        ["users", "bulk-delete"] => users::bulk_delete(call).await,
        ["users", name] => users::one(call, name).await,
        ["user-limits", ref rest @ ..] => limits::of_users(call, rest).await,

        ["permissions"] => permissions::list(call, None, None).await,
        ["vhosts", vhost, "permissions"] => permissions::list(call, Some(vhost), None).await,
        ["users", user, "permissions"] => permissions::list(call, None, Some(user)).await,
        ["permissions", vhost, user] => permissions::one(call, vhost, user).await,
        ["topic-permissions"] => permissions::list_topics(call, None, None).await,
        ["vhosts", vhost, "topic-permissions"] => permissions::list_topics(call, Some(vhost), None).await,
        ["users", user, "topic-permissions"] => permissions::list_topics(call, None, Some(user)).await,
        ["topic-permissions", vhost, user] => permissions::topics(call, vhost, user, None).await,
        ["topic-permissions", vhost, user, exchange] => {
            permissions::topics(call, vhost, user, Some(exchange)).await
        }

        ["exchanges"] => exchanges::list(call, None).await,
        ["exchanges", vhost] => exchanges::list(call, Some(vhost)).await,
        ["exchanges", vhost, name] => exchanges::one(call, vhost, name).await,
        ["exchanges", vhost, name, "publish"] => publish::serve(call, vhost, name).await,
        ["warren", "exchanges", vhost, name, "trace"] => trace::serve(call, vhost, name).await,
        ["exchanges", vhost, name, "bindings", "source"] => bindings::from_exchange(call, vhost, name).await,
        ["exchanges", vhost, name, "bindings", "destination"] => bindings::to(call, vhost, "e", name).await,

        ["queues"] | ["queues", "detailed"] => queues::list(call, None).await,
        ["queues", vhost] => queues::list(call, Some(vhost)).await,
        ["queues", vhost, name] => queues::one(call, vhost, name).await,
        ["queues", vhost, name, "contents"] => queues::purge(call, vhost, name).await,
        ["queues", vhost, name, "bindings"] => bindings::to(call, vhost, "q", name).await,
        ["queues", vhost, name, "get"] => messages::get(call, vhost, name).await,
        ["warren", "queues", vhost, name, "browse"] => messages::browse(call, vhost, name).await,
        ["warren", "queues", vhost, name, "replay"] => replay::serve(call, vhost, name).await,
        ["warren", "queues", vhost, name] => queues::converge(call, vhost, name).await,

        ["queues", "quorum", "replicas", "on", node, "grow"] => replicas::change_all(call, node, true).await,
        ["queues", "quorum", "replicas", "on", node, "shrink"] => {
            replicas::change_all(call, node, false).await
        }
        ["queues", "quorum", vhost, name, "replicas", "add"] => {
            replicas::change_one(call, vhost, name, true).await
        }
        ["queues", "quorum", vhost, name, "replicas", "delete"] => {
            replicas::change_one(call, vhost, name, false).await
        }
        ["queues", "quorum", vhost, name, "status"] => replicas::status(call, vhost, name).await,
        ["rebalance", "queues"] => replicas::rebalance(call).await,

        ["warren", "changes", ref cursor @ ..] if cursor.len() <= 1 => {
            changes::since(call, cursor.first().copied()).await
        }
        ["warren", "queue-states", ref digest @ ..] if digest.len() <= 1 => {
            changes::queue_states(call, digest.first().copied()).await
        }

        ["warren", "backup", step] => backup::serve(call, step).await,
        ["warren", "restore", step] => restore::serve(call, step).await,

        ["stream", "super-streams", vhost, name] => super_streams::rabbitmq(call, vhost, name).await,
        ["warren", "super-streams", vhost, name] => super_streams::warren(call, vhost, name).await,

        ["bindings"] => bindings::list(call, None).await,
        ["bindings", vhost] => bindings::list(call, Some(vhost)).await,
        ["bindings", vhost, "e", source, kind @ ("q" | "e"), name, ref key @ ..] if key.len() <= 1 => {
            bindings::between(call, vhost, source, bindings::target(kind, name), key.first().copied()).await
        }

        ["connections"] => connections::list(call, None, None).await,
        ["vhosts", vhost, "connections"] => connections::list(call, None, Some(vhost)).await,
        ["connections", name] => connections::one(call, Selection::default(), name).await,
        ["connections", "username", user] => connections::of_user(call, user).await,
        ["connections", name, "sessions"] => connections::sessions(call, name).await,
        ["connections", name, "channels"] => channels::of_connection(call, name).await,
        ["channels"] => channels::list(call, None).await,
        ["vhosts", vhost, "channels"] => channels::list(call, Some(vhost)).await,
        ["channels", name] => channels::one(call, name).await,
        ["consumers"] => consumers::list(call, None).await,
        ["consumers", vhost] => consumers::list(call, Some(vhost)).await,
        ["stream", ref rest @ ..] => stream_clients::serve(call, rest).await,

        ["policies", ref rest @ ..] => policies::serve(call, PolicyKind::Regular, rest).await,
        ["operator-policies", ref rest @ ..] => policies::serve(call, PolicyKind::Operator, rest).await,
        _ => Err(ApiError::no_route()),
    }
}

/// The decoded segments after `/api`.
fn split_path(path: &str) -> Result<Vec<String>, ApiError> {
    let path = path.strip_prefix("/api/").ok_or_else(ApiError::no_route)?;
    path::segments(path).ok_or_else(|| ApiError::bad_request("a name in the path is not UTF-8"))
}
