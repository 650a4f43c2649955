//! A shovel: what it declares, how it addresses a message, and when a one-off ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use warren_protocol::amqp091::{Properties, Table};

use super::client::{Client, Dialler, Message, Result};
use super::errand::{Course, Errand, Fate, Opening, Routing};
use super::load::Load;
use super::settings::{DeleteAfter, Destination, Shovel, Source};
use super::{buffer, headers, sleep_until};
use crate::system;

const FORWARD_HEADER: &str = "x-shovelled";
const STREAM_OFFSET: &str = "x-stream-offset";
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// With three heartbeats, longer than a broker takes to notice that a shovel's earlier connection is dead.
const GHOST_MARGIN: Duration = Duration::from_secs(15);
const SHORTEST_GHOST_TIME: Duration = Duration::from_secs(45);

pub struct Shovelling {
    dialler: Dialler,
    shovel: Arc<Shovel>,
    queue: String,
    cluster_name: String,
    /// How many more a one-off takes.
    left: Option<u64>,
    next_look: Option<Instant>,
    /// How often in a row the source was seen empty, with no delivery between.
    empty_looks: u8,
    /// The queue had a consumer when it was measured. That may be this shovel before a cut, holding
    /// messages that are yet to come back.
    ghost_until: Option<Instant>,
    /// A stream does not remember its readers.
    next_offset: Option<i64>,
}

impl Shovelling {
    pub fn new(dialler: Dialler, shovel: Arc<Shovel>) -> Self {
        let queue = match &shovel.source {
            Source::Queue { name, .. } => name.clone(),
            Source::Exchange { name, key } => buffer::of_shovel(&dialler, name, key),
        };
        let (cluster_name, (left, next_look, empty_looks, ghost_until, next_offset)) =
            (dialler.broker.cluster_name(), Default::default());
        Self { dialler, shovel, queue, cluster_name, left, next_look, empty_looks, ghost_until, next_offset }
    }

    fn reads_stream(&self) -> bool {
        self.shovel.consumer_arguments.get(STREAM_OFFSET).is_some()
    }

    fn stop(&self, source: &Client, destination_uri: &str) -> Table {
        let link = &self.dialler.link;
        let stop = Table::new()
            .with("shovelled-by", &*self.cluster_name)
            .with("shovel-type", "dynamic")
            .with("shovel-name", &*link.name)
            .with("shovel-vhost", &*link.vhost)
            .with("src-uri", source.uri.bare())
            .with("dest-uri", destination_uri);
        ends(&self.shovel).into_iter().fold(stop, |stop, (key, name)| stop.with(key, name))
    }

    /// For `queue-length`. Messages may expire or go to others, so the count alone could be awaited for ever.
    fn watch_length(&mut self, source: &mut Client, load: &Load) -> Course {
        let now = Instant::now();
        let is_idle = load.is_empty() && source.is_answered();
        if let Some(length) = source.queue_length.take() {
            self.empty_looks = if length.ready == 0 { self.empty_looks.saturating_add(1) } else { 0 };
            match self.left {
                Some(0) if is_idle && self.ghost_until.is_some() && length.consumers == 0 => {
                    return Course::Reconnect;
                }
                Some(1..) if self.empty_looks >= 2 => self.left = Some(0),
                _ => {}
            }
        }
        if is_idle && self.left == Some(0) && self.ghost_until.is_none_or(|until| until <= now) {
            return Course::Finish;
        }
        if self.next_look.is_none_or(|at| at <= now) {
            self.next_look = Some(now + LOOK_INTERVAL);
            if is_idle {
                source.ask_length(&self.queue);
            }
        }
        Course::Continue
    }
}

/// The queues, exchanges and keys that a shovel names.
pub fn ends(shovel: &Shovel) -> Vec<(&'static str, &str)> {
    let source = match &shovel.source {
        Source::Queue { name, .. } => [("src-queue", Some(name)), ("", None)],
        Source::Exchange { name, key } => [("src-exchange", Some(name)), ("src-exchange-key", Some(key))],
    };
    let destination = match &shovel.destination {
        Destination::Queue { name, .. } => [("dest-queue", Some(name)), ("", None)],
        Destination::Exchange { name, key } => {
            [("dest-exchange", name.as_ref()), ("dest-exchange-key", key.as_ref())]
        }
    };
    source.into_iter().chain(destination).filter_map(|(key, name)| Some((key, name?.as_str()))).collect()
}

fn overlay<'a>(own: Properties<'a>, set: Properties<'a>) -> Properties<'a> {
    macro_rules! overlay {
        ($($field:ident)*) => { Properties { $($field: set.$field.or(own.$field)),* } };
    }
    overlay!(content_type content_encoding headers delivery_mode priority correlation_id reply_to expiration
        message_id timestamp kind user_id app_id cluster_id)
}

impl Errand for Shovelling {
    type Opened = ();

    fn open_source(&self) -> Opening<()> {
        let (dialler, shovel, queue) = (self.dialler.clone(), self.shovel.clone(), self.queue.clone());
        Box::pin(async move {
            let mut source = dialler.dial(&shovel.from).await?;
            match &shovel.source {
                Source::Queue { is_predeclared: true, .. } => source.require_queue(&queue).await?,
                Source::Queue { .. } => source.ensure_queue(&queue, &shovel.queue_arguments).await?,
                Source::Exchange { name, key } => {
                    source.require_exchange(name).await?;
                    source.ensure_queue(&queue, &shovel.queue_arguments).await?;
                    source.bind_queue(&queue, name, key).await?;
                }
            }
            source.prepare_to_consume(shovel.pace).await?;
            Ok((source, ()))
        })
    }

    fn open_destination(&self) -> Opening<()> {
        let (dialler, shovel) = (self.dialler.clone(), self.shovel.clone());
        Box::pin(async move {
            let mut destination = dialler.dial(&shovel.to).await?;
            match &shovel.destination {
                Destination::Queue { name, is_predeclared: true, .. } => {
                    destination.require_queue(name).await?
                }
                Destination::Queue { name, arguments, .. } => {
                    destination.ensure_queue(name, arguments).await?
                }
                Destination::Exchange { name: Some(name), .. } if !name.is_empty() => {
                    destination.require_exchange(name).await?
                }
                Destination::Exchange { .. } => {}
            }
            destination.prepare_to_publish(shovel.pace).await?;
            Ok((destination, ()))
        })
    }

    fn begin(&mut self, source: &mut Client, (): (), load: &Load) {
        let (length, now) = (source.queue_length.take(), Instant::now());
        self.left = match self.shovel.delete_after {
            DeleteAfter::Never => None,
            DeleteAfter::Count(count) => Some(count.saturating_sub(load.forwarded)),
            DeleteAfter::QueueLength => {
                let ghost_time = SHORTEST_GHOST_TIME.max(source.heartbeat() * 3 + GHOST_MARGIN);
                self.ghost_until = length.filter(|it| it.consumers > 0).map(|_| now + ghost_time);
                (self.next_look, self.empty_looks) = (Some(now + LOOK_INTERVAL), 0);
                length.map(|it| it.ready)
            }
        };
        let mut arguments = self.shovel.consumer_arguments.clone();
        if let Some(offset) = self.next_offset {
            arguments.insert(STREAM_OFFSET, offset);
        }
        if self.left != Some(0) {
            source.consume(&self.queue, &self.shovel.consumer_tag, self.shovel.pace, &arguments);
        }
    }

    fn take(&mut self, mut message: Message, source: &Client, destination_uri: &str) -> Result<Fate> {
        if self.left == Some(0) {
            return Ok(Fate::Leave);
        }
        let properties =
            overlay(Properties::decode(&message.properties)?, Properties::decode(&self.shovel.properties)?);
        (self.left, self.empty_looks) = (self.left.map(|left| left - 1), 0);
        if self.reads_stream() {
            let offset =
                headers::header(&properties, STREAM_OFFSET).and_then(|it| it.to_value().ok()?.as_i64());
            self.next_offset = offset.map(|offset| offset.saturating_add(1)).or(self.next_offset);
        }
        let mut add = Table::new();
        if self.shovel.adds_forward_headers {
            let earlier = headers::trail(&properties, FORWARD_HEADER);
            add.insert(FORWARD_HEADER, headers::prepend(self.stop(source, destination_uri), earlier));
        }
        if self.shovel.adds_timestamp {
            add.insert("x-shovelled-timestamp", (system::now() / 1000) as i64);
        }
        let is_for_queue = matches!(self.shovel.destination, Destination::Queue { .. });
        let remove = if is_for_queue { headers::disarm_cc(&properties, &mut add) } else { &[] };
        message.properties = headers::encode(&properties, remove, &add);
        match &self.shovel.destination {
            Destination::Queue { name, .. } => headers::address_to_queue(&mut message, name),
            Destination::Exchange { name, key } => {
                message.exchange = name.clone().map_or(message.exchange, String::into_bytes);
                message.routing_key = key.clone().map_or(message.routing_key, String::into_bytes);
            }
        }
        Ok(Fate::Forward(message))
    }

    fn steer(&mut self, source: &mut Client, load: &Load) -> Course {
        // After a cut, only its consumer shows that a dead connection still holds messages.
        let holds_some = !load.is_empty() || load.owes_acks();
        let stays = holds_some && matches!(self.shovel.delete_after, DeleteAfter::QueueLength);
        if self.left == Some(0) && !stays {
            source.cancel();
        }
        match self.shovel.delete_after {
            DeleteAfter::QueueLength => self.watch_length(source, load),
            _ if self.left == Some(0) && load.is_empty() && source.is_answered() => Course::Finish,
            _ => Course::Continue,
        }
    }

    async fn stirred(&mut self) {
        sleep_until(self.next_look).await;
        self.next_look = None;
    }

    fn routing(&self) -> Routing {
        match self.shovel.destination {
            Destination::Queue { .. } => Routing::QueueIsGone,
            Destination::Exchange { .. } => Routing::AwaitBinding,
        }
    }

    fn is_redelivered(&self) -> bool {
        !self.reads_stream()
    }
}
