//! The management API: RabbitMQ's routes under `/api`, and Warren's own under `/api/warren`.
//!
//! [`routes`] lists them, and [`handle`] is what every request goes through.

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
mod routes;
mod scan;
mod session;
mod shape;
mod stream_clients;
mod super_streams;
mod trace;
mod users;
mod vhosts;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::Response;

use self::call::{Call, Verb};
pub use self::definitions::{START_UP, import_definitions};
pub use self::error::ApiError;
use self::load::{Cost, Load};
use self::routes::{Door, Route};
use crate::broker::Broker;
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
    let door = routes::door(&borrowed(&segments));
    if let Some(probe @ (Door::Live | Door::Ready)) = door {
        return health::probe(&broker, request.method(), probe == Door::Ready);
    }
    // First, so that no stranger's body is read.
    let login = auth::log_in(&broker, request.headers(), peer).await;
    broker.registry().logins().count("http", login.is_ok());
    login?;
    if door == Some(Door::Session) {
        return auth::open_session(&broker, &request);
    }
    if let Some(seat) = request.extensions().get::<Arc<Seat>>() {
        seat.keep();
    }
    let place = load.admit()?;
    // In a task of its own, so that a client that hangs up cannot stop a deletion halfway.
    let task = tokio::spawn(async move {
        let (_place, path) = (place, borrowed(&segments));
        let call = Call::new(broker, &load, peer, request, &path).await?;
        serve(&call, &load, routes::find(&call, &path).ok_or_else(ApiError::no_route)?).await
    });
    task.await.unwrap_or_else(|_| Err(ApiError::interrupted()))
}

async fn serve(call: &Call, load: &Load, route: Route<'_>) -> Answer {
    let _turn = load.turn(route.cost).await;
    let status = call.broker.status();
    if route.needs_ready_node && !status.ready {
        return Err(ApiError::not_ready());
    }
    // Once messages have left their queue, it is too late to refuse.
    if route.cost == Cost::Report {
        load.check_room()?;
    }
    match route.work.await {
        Ok(answer) if route.cost == Cost::Report => load.force_answer(answer).await,
        Ok(answer) if call.verb == Verb::Get => {
            load.count_answer(call.flags.shape.apply(answer).await?).await
        }
        // A node that is cut off may not have heard of the object.
        Err(error) if error.is_missing_object() && !status.in_contact => Err(ApiError::no_majority()),
        other => other,
    }
}

fn borrowed(segments: &[String]) -> Vec<&str> {
    segments.iter().map(String::as_str).collect()
}

/// The decoded segments after `/api`.
fn split_path(path: &str) -> Result<Vec<String>, ApiError> {
    let path = path.strip_prefix("/api/").ok_or_else(ApiError::no_route)?;
    path::segments(path).ok_or_else(|| ApiError::bad_request("a name in the path is not UTF-8"))
}
