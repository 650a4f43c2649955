//! An open connection's state: frames, stream events and the time go in, and frames and requests come out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use bytes::Buf;
use tokio::task::JoinSet;
use warren_cluster::client::Event;
use warren_core::access::Access;
use warren_core::ids::QueueId;
use warren_core::metadata::{Metadata, Name, QueueRecord, Resource};
use warren_core::queue::{QueueKind, Reply};
use warren_protocol::amqp091::Table;
use warren_protocol::stream::{
    Body, ClientFrame, Code, CommandVersions, Correlation, DecodeError, Request, ServerFrame,
};

use super::ending::Ending;
use super::outbox::{Outbox, Purpose};
use super::output::Output;
use super::publishers::{Publisher, Run};
use super::subscriptions::{Subscription, Subscriptions};
use super::{Node, limits};
use crate::broker::{Broker, Client};
use crate::budget::Share;
use crate::directory::{Activity, Profile};

pub struct Connection {
    pub node: Arc<Node>,
    pub profile: Arc<Profile>,
    pub now: Instant,
    pub delivers_v2: bool,
    pub output: Output,
    pub outbox: Outbox,
    pub publishers: BTreeMap<u8, Publisher>,
    pub run: Option<Run>,
    /// Frames wait for the vhost's quotas.
    pub throttled_until: Option<Instant>,
    pub subscriptions: Subscriptions,
    /// Each gives a response.
    pub queries: JoinSet<ServerFrame<'static>>,
    /// At most one. Frames wait for it, as they may be about what it creates.
    pub changes: JoinSet<ServerFrame<'static>>,
    pub ending: Option<Ending>,
    /// The streams that the client has yet to be told that it has lost.
    lost: BTreeSet<Name>,
    last_serial: u64,
}

impl Connection {
    /// Answers the client's Open.
    pub fn new(node: Arc<Node>, profile: Arc<Profile>, client: Client, open: Correlation) -> Self {
        let (host, port) = node.endpoints.own.seen_from(profile.ends.local.ip());
        let properties = vec![("advertised_host".into(), host), ("advertised_port".into(), port.to_string())];
        let mut output = Output::default();
        output.send(&ServerFrame::Response(open, Ok(Body::Properties(properties))));
        Self {
            outbox: Outbox::new(client, &node.broker.runtime().memory),
            node,
            profile,
            now: Instant::now(),
            delivers_v2: false,
            output,
            publishers: BTreeMap::new(),
            run: None,
            throttled_until: None,
            subscriptions: Subscriptions::default(),
            queries: JoinSet::new(),
            changes: JoinSet::new(),
            ending: None,
            lost: BTreeSet::new(),
            last_serial: 0,
        }
    }

    pub fn broker(&self) -> &Broker {
        &self.node.broker
    }

    pub fn vhost(&self) -> &str {
        &self.profile.login.vhost
    }

    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn respond(&mut self, request: Correlation, outcome: Result<Body, Code>) {
        self.output.send(&ServerFrame::Response(request, outcome));
    }

    pub fn check(&self, metadata: &Metadata, access: Access, resource: Resource<'_>) -> Result<(), Code> {
        metadata.check_access(&self.profile.login.user, access, resource).map_err(|_| Code::AccessRefused)
    }

    /// For one more publisher or subscription.
    pub fn take_room(&self, properties: &Table) -> Result<Share, Code> {
        let others = self.publishers.len() + self.subscriptions.by_id.len();
        self.broker().registry().room_on_stream(properties, others).map_err(|error| {
            // A response has no room for the reason.
            tracing::warn!(reason = ?error.text, "a publisher or a subscription is refused");
            Code::PreconditionFailed
        })
    }

    /// Permission comes first, so that a refusal does not tell whether the stream exists.
    pub fn stream(&self, name: &str, access: Access) -> Result<Arc<QueueRecord>, Code> {
        let metadata = self.broker().metadata();
        self.check(&metadata, access, Resource::queue(self.vhost(), name))?;
        let stream = metadata.queue(self.vhost(), name).filter(|queue| queue.kind == QueueKind::Stream);
        stream.cloned().ok_or_else(|| self.not_found())
    }

    /// A node that is cut off cannot know that something does not exist.
    pub fn not_found(&self) -> Code {
        if self.broker().status().in_contact { Code::StreamDoesNotExist } else { Code::StreamNotAvailable }
    }

    /// False is back-pressure, or a connection that has no more use for input.
    pub fn takes_frames(&self) -> bool {
        self.ending.as_ref().is_none_or(Ending::takes_frames)
            && self.throttled_until.is_none()
            && self.changes.is_empty()
            && self.queries.len() < limits::QUERIES
            && self.outbox.has_room()
            && self.output.remaining() < limits::UNWRITTEN_BYTES
    }

    /// Handles as many whole frames as it may, and says how many bytes those were.
    pub fn on_input(&mut self, bytes: &[u8]) -> usize {
        let mut input = bytes;
        self.throttled_until.take_if(|until| *until <= self.now);
        let look_up =
            || self.broker().registry().meters().of(&self.profile.login.vhost, &self.broker().metadata());
        let meter = (!input.is_empty()).then(look_up).flatten();
        while self.takes_frames() {
            let unsplit = input;
            match ClientFrame::split(&mut input, self.profile.frame_max) {
                Ok(Some(ClientFrame::Publish { publisher, messages })) if let Some(meter) = &meter => {
                    if !self.publish_metered(meter, publisher, messages) {
                        input = unsplit;
                    }
                }
                Ok(Some(frame)) => self.on_frame(frame),
                Ok(None) => break,
                Err(error @ DecodeError::TooLarge { .. }) => {
                    self.fail(Code::FrameTooLarge, &error.to_string())
                }
                Err(error) => self.fail(Code::UnknownFrame, &error.to_string()),
            }
        }
        self.end_run();
        bytes.len() - input.len()
    }

    fn on_frame(&mut self, frame: ClientFrame<'_>) {
        match frame {
            ClientFrame::Publish { publisher, messages } => self.publish(publisher, messages),
            ClientFrame::Credit { subscription, chunks } => self.add_credit(subscription, chunks),
            ClientFrame::StoreOffset { name, stream, offset } => self.store_offset(name, stream, offset),
            ClientFrame::ConsumerUpdated { id, offset } => self.on_consumer_updated(id, offset),
            ClientFrame::Heartbeat => {}
            ClientFrame::Tune { .. } | ClientFrame::Closed => self.fail_out_of_turn(),
            ClientFrame::Request(correlation, request) => {
                self.end_run();
                if let Some(outcome) = self.on_request(correlation, request).transpose() {
                    self.respond(correlation, outcome);
                }
            }
        }
    }

    /// `None` if the response comes later.
    fn on_request(&mut self, id: Correlation, request: Request<'_>) -> Result<Option<Body>, Code> {
        let done = |()| Some(Body::Empty);
        match request {
            Request::DeclarePublisher { publisher, name, stream } => {
                return self.declare_publisher(id, publisher, name, stream);
            }
            Request::DeletePublisher { publisher } => return self.delete_publisher(publisher).map(done),
            Request::Unsubscribe { subscription } => return self.unsubscribe(subscription).map(done),
            Request::Route { key, super_stream } => return self.route(super_stream, key).map(Some),
            Request::Partitions { super_stream } => return self.partitions(super_stream).map(Some),
            Request::CommandVersions(versions) => {
                self.delivers_v2 |= versions.iter().any(CommandVersions::allows_deliver_v2);
                return Ok(Some(Body::CommandVersions(CommandVersions::supported().collect())));
            }
            Request::Subscribe(subscribe) => self.subscribe(id, &subscribe)?,
            Request::QuerySequence { name, stream } => self.query_sequence(id, name, stream)?,
            Request::QueryOffset { name, stream } => self.query_offset(id, name, stream)?,
            // A filter decides which chunks are sent, and not where reading starts.
            Request::ResolveOffset { stream, offset, .. } => self.resolve_offset(id, stream, offset)?,
            Request::StreamStats { stream } => self.stream_stats(id, stream)?,
            Request::Metadata { streams } => self.locate(id, streams),
            Request::Create { stream, arguments } => self.create(id, stream, &arguments)?,
            Request::Delete { stream } => self.delete(id, stream)?,
            Request::CreateSuperStream(request) => self.create_super_stream(id, &request)?,
            Request::DeleteSuperStream { name } => self.delete_super_stream(id, name)?,
            Request::SaslAuthenticate { mechanism, response } => self.log_in_again(id, mechanism, response),
            Request::Close { .. } => self.close_for_peer(id),
            Request::PeerProperties(_) | Request::SaslHandshake | Request::Open { .. } => {
                self.fail_out_of_turn()
            }
        }
        Ok(None)
    }

    fn fail_out_of_turn(&mut self) {
        self.fail(Code::UnknownFrame, "a frame is out of turn");
    }

    pub fn on_event(&mut self, event: Event) {
        match event {
            Event::Replied { ticket, reply } => match self.outbox.take_purpose(ticket) {
                Some(Purpose::Append(sent)) => self.on_append_answered(sent, &reply),
                Some(Purpose::Claim(request)) => self.respond(
                    request,
                    (reply == Reply::Done).then_some(Body::Empty).ok_or(Code::StreamNotAvailable),
                ),
                Some(Purpose::Subscribe(consumer)) => self.on_subscribe_answered(consumer, &reply),
                Some(Purpose::Unheeded) | None => {}
            },
            Event::Activated { consumer, active } => self.on_activated(consumer, active),
            Event::Cancelled { consumer, .. } => {
                if let Some(&mut Subscription { stream, .. }) = self.subscriptions.find(consumer) {
                    self.lose_stream(stream);
                }
            }
            // Only queues deliver this way.
            Event::Delivered { .. } => {}
        }
    }

    /// Takes away the streams that are deleted, or that the user may no longer use as it does.
    pub fn review_streams(&mut self) {
        let metadata = self.broker().metadata();
        let written = self.publishers.values().map(|it| (it.report.stream, Access::Write));
        let read = self.subscriptions.by_id.values().map(|it| (it.stream, Access::Read));
        let is_lost = |&(stream, access): &(QueueId, Access)| {
            metadata
                .queue_by_id(stream)
                .is_none_or(|it| self.check(&metadata, access, it.resource()).is_err())
        };
        let lost: BTreeSet<_> = written.chain(read).filter(is_lost).map(|(stream, _)| stream).collect();
        lost.into_iter().for_each(|stream| self.lose_stream(stream));
    }

    /// On a metadata update, a client forgets all its publishers and subscriptions of the stream.
    pub fn lose_stream(&mut self, stream: QueueId) {
        let publishers = self.publishers.extract_if(.., |_, publisher| publisher.report.stream == stream);
        self.lost.extend(publishers.map(|(_, publisher)| publisher.stream_name));
        let subscriptions = self.subscriptions.by_id.iter().filter(|(_, it)| it.stream == stream);
        for (id, name) in subscriptions.map(|(&id, it)| (id, it.stream_name.clone())).collect::<Vec<_>>() {
            if self.end_subscription(id, Code::StreamNotAvailable) {
                self.lost.insert(name);
            }
        }
    }

    /// A client that deletes a stream gets its response first.
    pub fn announce_losses(&mut self) {
        if self.changes.is_empty() {
            for stream in std::mem::take(&mut self.lost) {
                self.output
                    .send(&ServerFrame::MetadataUpdate { stream: &stream, code: Code::StreamNotAvailable });
            }
        }
    }

    pub fn activity(&self) -> Activity {
        Activity {
            is_blocked: self.outbox.is_blocked() || self.throttled_until.is_some(),
            publishers: self.publishers.values().map(|publisher| publisher.report.clone()).collect(),
            consumers: self.subscriptions.by_id.values().map(Subscription::report).collect(),
            ..Activity::default()
        }
    }
}
