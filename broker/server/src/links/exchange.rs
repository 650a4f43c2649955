//! A federated exchange's link.
//!
//! On the upstream, the local bindings lead from the exchange to a *funnel*, and that to the link's queue.
//! AMQP cannot list bindings, so each start builds a second funnel and then deletes the first, with
//! whatever it had that is no longer wanted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use warren_core::metadata::{Exchange, ExchangeKind, Metadata};
use warren_core::policy::INTERNAL_PURPOSE;
use warren_core::routing::hops::{DOWNSTREAM_NAME, DOWNSTREAM_VHOST, MAX_HOPS, RECEIVED_FROM, may_hop};
use warren_protocol::amqp091::method::ExchangeDeclare;
use warren_protocol::amqp091::{Method, Properties, RawTable, Table, Value};

use super::bindings::{COMMAND_CHANNEL, Mirror};
use super::client::{Client, Dialler, Failure, Message, Result, durable_queue};
use super::errand::{Course, Errand, Fate, Opening, Routing};
use super::load::Load;
use super::settings::Upstream;
use super::{REST_FACTOR, buffer, headers, sleep_until};

/// Deleting the upstream's exchange takes the bindings with it, and tells no consumer.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Builder {
    dialler: Dialler,
    upstream: Arc<Upstream>,
    cluster_name: String,
    queue: String,
}

pub struct Built {
    mirror: Mirror,
    exchange: Arc<Exchange>,
    /// The queue has the arguments of earlier settings, and is replaced once it is empty.
    is_outdated: bool,
    rests_until: Instant,
    repeat_at: Instant,
}

impl Builder {
    fn local_exchange(&self) -> Option<Arc<Exchange>> {
        self.dialler.broker.metadata().exchange(&self.dialler.link.vhost, &self.dialler.link.name).cloned()
    }

    async fn build(self) -> Result<(Client, Built)> {
        let exchange = self.local_exchange().ok_or_else(|| Failure::new("the federated exchange is gone"))?;
        let (link, mut source) = (&self.dialler.link, self.dialler.dial(&self.upstream.endpoint).await?);
        if !source.has_exchange(&link.remote).await? {
            let fields = exchange.arguments.to_fields();
            let like_ours = ExchangeDeclare {
                exchange: link.remote.as_bytes(),
                kind: exchange.kind.name().as_bytes(),
                durable: exchange.durable,
                auto_delete: exchange.auto_delete,
                arguments: RawTable(&fields),
                ..Default::default()
            };
            source.call(Method::ExchangeDeclare(like_ours)).await?;
        }
        let is_outdated = self.declare_queue(&mut source).await?;
        let [mut old, mut new] = ["A", "B"].map(|suffix| format!("{} {suffix}", self.queue));
        let (has_a, has_b) = (source.has_exchange(&old).await?, source.has_exchange(&new).await?);
        if !has_a {
            std::mem::swap(&mut old, &mut new);
        } else if has_b {
            // A start was cut short, and either may be the complete one.
            self.open_commands(&mut source).await?;
            self.fill(&mut source, &old, &exchange).await?;
            source.delete_exchange(&new).await?;
            source = self.redial(source).await?;
        }
        source = self.declare_funnel(source, &new).await?;
        self.open_commands(&mut source).await?;
        let mirror = self.fill(&mut source, &new, &exchange).await?;
        source.delete_exchange(&old).await?;
        source.prepare_to_consume(self.upstream.pace).await?;
        let now = Instant::now();
        let repeat_at = now + if is_outdated { LOOK_INTERVAL } else { REPEAT_INTERVAL };
        Ok((source, Built { mirror, exchange, is_outdated, rests_until: now, repeat_at }))
    }

    async fn open_commands(&self, source: &mut Client) -> Result {
        if self.upstream.has_one_channel { Ok(()) } else { source.open_channel(COMMAND_CHANNEL).await }
    }

    /// To the same address, as a list of URIs may lead to different brokers.
    async fn redial(&self, source: Client) -> Result<Client> {
        let mut endpoint = self.upstream.endpoint.clone();
        endpoint.uris = vec![source.uri.clone()];
        _ = source.close().await;
        self.dialler.dial(&endpoint).await
    }

    /// Says whether an outdated one stays for now.
    async fn declare_queue(&self, source: &mut Client) -> Result<bool> {
        let arguments = &self.upstream.buffer_arguments;
        if source.declare_queue(&self.queue, arguments).await? {
            return Ok(false);
        }
        // Without the queue, it was the arguments themselves that were refused.
        source.ensure_queue(&self.queue, arguments).await?;
        if source.queue_length.is_some_and(|length| length.ready > 0 || length.consumers > 0) {
            return Ok(true);
        }
        source.delete_queue(&self.queue).await?;
        source.call(durable_queue(&self.queue, &arguments.to_fields())).await.map(|()| false)
    }

    async fn declare_funnel(&self, mut source: Client, name: &str) -> Result<Client> {
        let fields = Table::new()
            .with(MAX_HOPS, self.upstream.max_hops)
            .with(DOWNSTREAM_NAME, &*self.cluster_name)
            .with(DOWNSTREAM_VHOST, &*self.dialler.link.vhost)
            .with(INTERNAL_PURPOSE, "federation")
            .to_fields();
        let declare = |kind: ExchangeKind| {
            Method::ExchangeDeclare(ExchangeDeclare {
                exchange: name.as_bytes(),
                kind: kind.name().as_bytes(),
                durable: true,
                auto_delete: true,
                internal: true,
                arguments: RawTable(&fields),
                ..Default::default()
            })
        };
        match source.call(declare(ExchangeKind::FederationUpstream)).await {
            // A RabbitMQ without the plugin. What has made its hops is then dropped here instead.
            Err(failure) if failure.text.contains("exchange type") => {
                source = self.redial(source).await?;
                source.call(declare(ExchangeKind::Fanout)).await?;
            }
            result => result?,
        }
        Ok(source)
    }

    async fn fill(&self, source: &mut Client, funnel: &str, exchange: &Exchange) -> Result<Mirror> {
        source.bind_queue(&self.queue, funnel, "").await?;
        let mut mirror = Mirror::new(&self.dialler.link, &self.upstream, &self.cluster_name, funnel);
        mirror.update(source, exchange, false);
        mirror.settle(source).await.map(|()| mirror)
    }
}

pub struct FederatedExchange {
    builder: Builder,
    built: Option<Built>,
    changes: watch::Receiver<Arc<Metadata>>,
    wake_at: Option<Instant>,
}

impl FederatedExchange {
    pub fn new(dialler: Dialler, upstream: Arc<Upstream>) -> Self {
        let (queue, cluster_name) = (buffer::of_federation(&dialler), dialler.broker.cluster_name());
        let changes = dialler.broker.metadata_changes();
        Self {
            builder: Builder { dialler, upstream, cluster_name, queue },
            built: None,
            changes,
            wake_at: None,
        }
    }
}

impl Errand for FederatedExchange {
    type Opened = Built;

    fn open_source(&self) -> Opening<Built> {
        Box::pin(self.builder.clone().build())
    }

    fn open_destination(&self) -> Opening<()> {
        let Builder { dialler, upstream, .. } = self.builder.clone();
        Box::pin(async move {
            let mut home = dialler.dial_home().await?;
            home.prepare_to_publish(upstream.pace).await.map(|()| (home, ()))
        })
    }

    fn begin(&mut self, source: &mut Client, built: Built, _: &Load) {
        let Builder { upstream, queue, .. } = &self.builder;
        source.queue_length = None;
        source.consume(queue, &upstream.consumer_tag, upstream.pace, &Table::new());
        self.built = Some(built);
    }

    fn take(&mut self, mut message: Message, source: &Client, _: &str) -> Result<Fate> {
        let Builder { dialler: Dialler { link, .. }, upstream, cluster_name, .. } = &self.builder;
        let mut properties = Properties::decode(&message.properties)?;
        if !may_hop(&properties, upstream.max_hops, cluster_name.as_bytes(), link.vhost.as_bytes()) {
            return Ok(Fate::Discard);
        }
        let mut stop = Table::new()
            .with("uri", source.uri.bare())
            .with("exchange", &*link.remote)
            .with("redelivered", message.is_redelivered);
        if let Some(name) = &source.cluster_name {
            stop.insert("cluster-name", Value::string(name));
        }
        let trail =
            headers::prepend(stop.with("vhost", &*source.vhost), headers::trail(&properties, RECEIVED_FROM));
        properties.user_id.take_if(|_| !upstream.trusts_user_id);
        message.properties = headers::encode(&properties, &[], &Table::new().with(RECEIVED_FROM, trail));
        message.exchange = link.name.as_bytes().to_vec();
        Ok(Fate::Forward(message))
    }

    fn steer(&mut self, source: &mut Client, load: &Load) -> Course {
        let (now, Some(built)) = (Instant::now(), &mut self.built) else { return Course::Continue };
        self.wake_at = None;
        if !source.is_answered() {
            return Course::Continue;
        }
        if source.queue_length.take().is_some_and(|length| length.ready == 0) && load.is_empty() {
            return Course::Reconnect;
        }
        let Some(exchange) = self.builder.local_exchange() else { return Course::Continue };
        let (has_changed, is_due) = (!Arc::ptr_eq(&exchange, &built.exchange), built.repeat_at <= now);
        if is_due || (has_changed && built.rests_until <= now) {
            built.mirror.update(source, &exchange, is_due && !built.is_outdated && source.unwritten() == 0);
            (built.exchange, built.rests_until) = (exchange.clone(), now + now.elapsed() * REST_FACTOR);
        }
        if is_due {
            built.repeat_at = now + if built.is_outdated { LOOK_INTERVAL } else { REPEAT_INTERVAL };
            if built.is_outdated {
                source.ask_length(&self.builder.queue);
            }
        }
        self.wake_at =
            Some(if Arc::ptr_eq(&exchange, &built.exchange) { built.repeat_at } else { built.rests_until });
        Course::Continue
    }

    async fn stirred(&mut self) {
        tokio::select! {
            Ok(()) = self.changes.changed() => {}
            () = sleep_until(self.wake_at) => self.wake_at = None,
        }
    }

    fn routing(&self) -> Routing {
        Routing::NobodyWantsIt
    }
}
