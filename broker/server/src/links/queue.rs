//! A federated queue's link. It consumes from the upstream only while consumers here wait for messages.

use std::sync::Arc;

use warren_core::routing::hops::RECEIVED_FROM;
use warren_protocol::amqp091::{Properties, Table, Value};

use super::client::{Client, Dialler, Failure, Message, Result};
use super::errand::{Course, Errand, Fate, Opening, Routing};
use super::headers;
use super::hunger::Appetite;
use super::load::Load;
use super::settings::Upstream;

const VISITS: &str = "visit-count";

pub struct FederatedQueue {
    dialler: Dialler,
    upstream: Arc<Upstream>,
    appetite: Arc<Appetite>,
    is_asking: bool,
}

impl FederatedQueue {
    pub fn new(dialler: Dialler, upstream: Arc<Upstream>) -> Self {
        let appetite = dialler.broker.links().hunger.watch(&dialler.link);
        Self { dialler, upstream, appetite, is_asking: false }
    }
}

impl Errand for FederatedQueue {
    type Opened = ();

    fn open_source(&self) -> Opening<()> {
        let (dialler, upstream) = (self.dialler.clone(), self.upstream.clone());
        Box::pin(async move {
            let (link, mut source) = (&dialler.link, dialler.dial(&upstream.endpoint).await?);
            let ours = dialler.broker.metadata().queue(&link.vhost, &link.name).cloned();
            let ours = ours.ok_or_else(|| Failure::new("the federated queue is gone"))?;
            source.ensure_queue(&link.remote, &ours.arguments).await?;
            source.prepare_to_consume(upstream.pace).await.map(|()| (source, ()))
        })
    }

    fn open_destination(&self) -> Opening<()> {
        let (dialler, pace) = (self.dialler.clone(), self.upstream.pace);
        Box::pin(async move {
            let mut home = dialler.dial_home().await?;
            home.prepare_to_publish(pace).await.map(|()| (home, ()))
        })
    }

    fn begin(&mut self, _: &mut Client, (): (), _: &Load) {}

    fn take(&mut self, mut message: Message, source: &Client, _: &str) -> Result<Fate> {
        let (link, mut properties) = (&self.dialler.link, Properties::decode(&message.properties)?);
        let (mut add, mut trail) = (Table::new(), headers::trail(&properties, RECEIVED_FROM));
        if trail.is_empty() {
            add.insert("x-original-exchange", Value::string(&message.exchange));
            add.insert("x-original-routing-key", Value::string(&message.routing_key));
        }
        // A message may go to and fro without end, so each place is listed once.
        let place = Table::new().with("uri", source.uri.bare()).with("queue", &*link.remote);
        let is_here = |stop: &Value| {
            stop.as_table().is_some_and(|stop| place.iter().all(|(key, it)| stop.get(key) == Some(it)))
        };
        let visits =
            trail.iter().find(|stop| is_here(stop)).and_then(|stop| stop.as_table()?.get(VISITS)?.as_i64());
        trail.retain(|stop| !is_here(stop));
        let stop = place
            .with("redelivered", message.is_redelivered)
            .with(VISITS, visits.unwrap_or(0).saturating_add(1));
        add.insert(RECEIVED_FROM, headers::prepend(stop, trail));
        properties.user_id.take_if(|_| !self.upstream.trusts_user_id);
        let remove = headers::disarm_cc(&properties, &mut add);
        message.properties = headers::encode(&properties, remove, &add);
        headers::address_to_queue(&mut message, &link.name);
        Ok(Fate::Forward(message))
    }

    /// An ack lets the upstream send more, so it waits for a fresh look at the queue.
    fn steer(&mut self, source: &mut Client, load: &Load) -> Course {
        let is_answered = self.appetite.take_answer();
        self.is_asking &= !is_answered;
        if !self.appetite.is_hungry() {
            source.cancel();
        } else if !source.is_consuming() && source.is_answered() && load.is_empty() {
            // The upstream's own consumers come first.
            let arguments = Table::new().with("x-priority", -1_i64);
            source.consume(
                &self.dialler.link.remote,
                &self.upstream.consumer_tag,
                self.upstream.pace,
                &arguments,
            );
        }
        if is_answered || !source.is_consuming() || !load.owes_acks() {
            return Course::Continue;
        }
        if !std::mem::replace(&mut self.is_asking, true) {
            self.dialler.broker.links().hunger.ask(&self.appetite);
        }
        Course::WithholdAcks
    }

    async fn stirred(&mut self) {
        self.appetite.changed().await;
    }

    fn routing(&self) -> Routing {
        Routing::QueueIsGone
    }
}
