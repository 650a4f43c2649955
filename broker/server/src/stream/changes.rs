//! Creating and deleting streams and super streams.

use warren_core::access::Access;
use warren_core::ids::QueueId;
use warren_core::metadata::{
    Command, ErrorKind, MetadataError, Outcome, Partition, QueueDeclaration, Resource, SuperStreamDeclaration,
};
use warren_core::policy::kind_name;
use warren_core::queue::{Op, QueueKind};
use warren_protocol::amqp091::{Table, Value};
use warren_protocol::stream::{Body, Code, Correlation, CreateSuperStream, ServerFrame};

use super::connection::Connection;
use super::limits;
use crate::audit::Actor;
use crate::broker::{Broker, ChangeError};

/// Each is the queue argument of the same name with `x-` in front.
const TEXT_ARGUMENTS: [&str; 2] = ["max-age", "queue-leader-locator"];
const NUMBER_ARGUMENTS: [&str; 4] =
    ["max-length-bytes", "stream-max-segment-size-bytes", "stream-filter-size-bytes", "initial-cluster-size"];

/// RabbitMQ drops line breaks from a new name.
fn new_name(name: &str) -> Result<String, Code> {
    let name = name.replace(['\r', '\n'], "");
    if name.is_empty() || name.starts_with("amq.") { Err(Code::PreconditionFailed) } else { Ok(name) }
}

fn queue_arguments(given: &[(&str, &str)]) -> Result<Table, Code> {
    let mut arguments = Table::new().with("x-queue-type", kind_name(QueueKind::Stream));
    let mut unknown = Vec::new();
    for &(name, value) in given {
        if TEXT_ARGUMENTS.contains(&name) {
            arguments.insert(format!("x-{name}"), value);
        } else if NUMBER_ARGUMENTS.contains(&name) {
            let invalid =
                |_| refusal(MetadataError::invalid(format!("the argument '{name}' is not a number")));
            arguments.insert(format!("x-{name}"), Value::I64(value.parse().map_err(invalid)?));
        } else {
            unknown.push(name);
        }
    }
    // RabbitMQ takes any name, and its own tutorial sends one that means nothing.
    if let Some(first) = unknown.first() {
        tracing::warn!(?first, count = unknown.len(), "unknown stream arguments have no effect");
    }
    Ok(arguments)
}

/// A response has no room for the reason, so it goes to the log.
fn refusal(error: MetadataError) -> Code {
    let code = match error.kind {
        ErrorKind::Exists => return Code::StreamExists,
        ErrorKind::AccessRefused => Code::AccessRefused,
        _ => Code::PreconditionFailed,
    };
    tracing::info!(reason = ?error.detail, "a change is refused");
    code
}

async fn apply(broker: &Broker, actor: &Actor, command: Command) -> Result<Outcome, Code> {
    // What a node knows while it is cut off may be old, so only the log can answer then.
    if broker.status().in_contact
        && let Some(answer) = broker.metadata().preview(&command)
    {
        return answer.map_err(refusal);
    }
    broker.change_as(actor, command).await.map_err(|error| match error {
        ChangeError::Refused(error) => refusal(error),
        ChangeError::Unavailable => Code::InternalError,
    })
}

/// The streams exist whether or not they get leaders in time.
async fn await_leaders(broker: &Broker, streams: Vec<QueueId>) {
    let answers = streams.into_iter().map(|stream| broker.ask(stream, Op::Count { declared: false }));
    _ = tokio::time::timeout(limits::LEADER_TIME, futures::future::join_all(answers)).await;
}

impl Connection {
    fn change(&mut self, id: Correlation, outcome: impl Future<Output = Result<(), Code>> + Send + 'static) {
        // A deletion must not overtake the publishes before it.
        self.outbox.flush();
        let response = async move { ServerFrame::Response(id, outcome.await.map(|()| Body::Empty)) };
        self.changes.spawn(tracing::Instrument::in_current_span(response));
    }

    fn actor(&self) -> Actor {
        Actor {
            user: Some(self.profile.login.user.clone()),
            address: self.profile.ends.peer.ip(),
            protocol: "stream",
        }
    }

    fn authorized(&self, command: Command) -> Result<Command, Code> {
        self.broker().metadata().authorize(&self.profile.login.user, &command).map_err(refusal)?;
        Ok(command)
    }

    pub fn create(&mut self, id: Correlation, stream: &str, arguments: &[(&str, &str)]) -> Result<(), Code> {
        let broker = self.broker().clone();
        let plain = QueueDeclaration::new(self.vhost(), new_name(stream)?, broker.site());
        let declaration = QueueDeclaration { arguments: queue_arguments(arguments)?, ..plain };
        let command = self.authorized(Command::DeclareQueue(declaration))?;
        let actor = self.actor();
        self.change(id, async move {
            let Outcome::Queue { id: stream, created: true } = apply(&broker, &actor, command).await? else {
                return Err(Code::StreamExists);
            };
            await_leaders(&broker, vec![stream]).await;
            Ok(())
        });
        Ok(())
    }

    pub fn delete(&mut self, id: Correlation, stream: &str) -> Result<(), Code> {
        let (broker, stream) = (self.broker().clone(), self.stream(stream, Access::Configure)?.id);
        let actor = self.actor();
        self.change(id, async move {
            broker.delete_queue(&actor, stream, None, false).await.map(drop).map_err(|_| Code::InternalError)
        });
        Ok(())
    }

    pub fn create_super_stream(
        &mut self,
        id: Correlation,
        request: &CreateSuperStream<'_>,
    ) -> Result<(), Code> {
        if request.partitions.len() != request.binding_keys.len() {
            return Err(refusal(MetadataError::invalid("each partition needs one binding key")));
        }
        let (broker, vhost, name) = (self.broker().clone(), self.vhost().to_owned(), new_name(request.name)?);
        let partition = |(stream, key): (&&str, &&str)| {
            Ok(Partition { stream: new_name(stream)?, binding_key: (*key).to_owned() })
        };
        let pairs = request.partitions.iter().zip(&request.binding_keys);
        let command = self.authorized(Command::DeclareSuperStream(SuperStreamDeclaration {
            vhost: vhost.clone(),
            name: name.clone(),
            partitions: pairs.map(partition).collect::<Result<_, _>>()?,
            arguments: queue_arguments(&request.arguments)?,
            site: broker.site(),
        }))?;
        let actor = self.actor();
        self.change(id, async move {
            apply(&broker, &actor, command).await?;
            let metadata = broker.metadata();
            let partitions = metadata.partitions(&vhost, &name).unwrap_or_default();
            await_leaders(&broker, partitions.iter().map(|partition| partition.stream.id).collect()).await;
            Ok(())
        });
        Ok(())
    }

    pub fn delete_super_stream(&mut self, id: Correlation, name: &str) -> Result<(), Code> {
        let (broker, metadata) = (self.broker().clone(), self.broker().metadata());
        self.check(&metadata, Access::Configure, Resource::exchange(self.vhost(), name))?;
        let deletion = metadata.super_stream_deletion(self.vhost(), name).ok_or_else(|| self.not_found())?;
        let command = self.authorized(deletion)?;
        let actor = self.actor();
        self.change(id, async move {
            if apply(&broker, &actor, command).await?.is_change() {
                Ok(())
            } else {
                Err(Code::StreamDoesNotExist)
            }
        });
        Ok(())
    }
}
