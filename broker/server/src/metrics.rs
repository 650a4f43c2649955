//! This node's figures for Prometheus: under RabbitMQ's names where they mean the same, and else Warren's.

mod links;
mod node;
mod queues;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::registry::Registry;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use self::queues::Queues;
use crate::broker::Broker;
use crate::http_server::counted;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// After this a scrape goes without the queues' figures, so that a stalled shard hides nothing else.
const SURVEY_PATIENCE: Duration = Duration::from_secs(3);
/// An answer for each queue can be large, and counts until it has been read.
const DETAILED_AT_ONCE: usize = 2;

struct Scrapes {
    broker: Broker,
    /// Nobody logs in to scrape, so the shards serve one at a time.
    survey: Semaphore,
    detailed: Arc<Semaphore>,
}

pub fn router(broker: Broker) -> Router {
    let scrapes =
        Scrapes { broker, survey: Semaphore::new(1), detailed: Arc::new(Semaphore::new(DETAILED_AT_ONCE)) };
    Router::new()
        .route("/metrics", get(|State(scrapes)| scrape(scrapes, None)))
        .route("/metrics/per-object", get(per_object))
        .with_state(Arc::new(scrapes))
}

async fn per_object(State(scrapes): State<Arc<Scrapes>>) -> Response {
    match timeout(SURVEY_PATIENCE, scrapes.detailed.clone().acquire_owned()).await {
        Ok(Ok(turn)) => scrape(scrapes, Some(turn)).await,
        _ => (StatusCode::SERVICE_UNAVAILABLE, "earlier scrapes have not been read yet\n").into_response(),
    }
}

/// With a turn, each queue is shown by itself.
async fn scrape(scrapes: Arc<Scrapes>, turn: Option<OwnedSemaphorePermit>) -> Response {
    let (broker, mut registry) = (&scrapes.broker, Registry::default());
    node::register(&mut registry, broker);
    links::register(&mut registry, broker, turn.is_some());
    let survey = async {
        let _turn = scrapes.survey.acquire().await;
        broker.runtime().inspect_shards(|shard| shard.reports(None)).await.concat()
    };
    if let Ok(reports) = timeout(SURVEY_PATIENCE, survey).await {
        registry.register_collector(Box::new(Queues {
            metadata: broker.metadata(),
            reports,
            is_per_object: turn.is_some(),
        }));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a String accepts every write");
    ([(CONTENT_TYPE, OPEN_METRICS)], counted(text, turn)).into_response()
}

/// The library writes a label's value as it is given.
fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
