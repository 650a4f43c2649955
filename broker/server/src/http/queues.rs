//! `/api/queues`

use std::time::Duration;

use futures::future::join_all;
use warren_core::access::Access;
use warren_core::metadata::{Command, Object, QueueDeclaration, QueueRecord};
use warren_core::queue::{Emptiness, Op, QueueKind, Reply};
use warren_core::roster::Site;

use super::auth::Role;
use super::body::Body;
use super::call::{Call, OBJECT_METHODS, Verb, no_content, written};
use super::json::reply;
use super::queue_view::{can_have_leader, outdated_declarers, reports_of, show, sort_fields, with_editions};
use super::{Answer, ApiError, consumers};
use crate::audit::Deed;

/// How long a declaration waits for the queue's first leader. The queue exists either way.
pub const LEADER_WAIT: Duration = Duration::from_secs(5);
const DELETIONS_AT_ONCE: usize = 64;

pub async fn list(call: &Call, vhost: Option<&str>) -> Answer {
    call.expect(Verb::Get)?;
    let vhosts = call.vhosts(vhost)?;
    let queues: Vec<_> = vhosts
        .iter()
        .flat_map(|vhost| call.metadata.queues_in(vhost))
        .filter(|queue| !queue.is_for_replies())
        .map(|queue| &**queue)
        .collect();
    let (reports, outdated) =
        tokio::join!(reports_of(&call.broker, &queues), outdated_declarers(&call.broker, &queues));
    let fields =
        |queue: &&QueueRecord, pointer: &str| sort_fields(call, queue, reports.get(&queue.id), pointer);
    let whole =
        |queue: &&QueueRecord| with_editions(show(call, queue, reports.get(&queue.id)), queue, &outdated);
    call.flags.shape.select(&queues, |queue| &queue.name, fields, whole).await
}

pub async fn one(call: &Call, vhost: &str, name: &str) -> Answer {
    match call.verb {
        Verb::Get => {
            let queue = find(call, vhost, name)?;
            let queues = [queue];
            let (reports, outdated) =
                tokio::join!(reports_of(&call.broker, &queues), outdated_declarers(&call.broker, &queues));
            let mut shown = with_editions(show(call, queue, reports.get(&queue.id)), queue, &outdated);
            if call.wants_stats() {
                shown["consumer_details"] = consumers::of_queue(call, queue, &reports).await?;
            }
            reply(shown)
        }
        Verb::Put => declare(call, vhost, name).await,
        Verb::Delete => delete(call, find(call, vhost, name)?).await,
        _ => Err(ApiError::only(OBJECT_METHODS)),
    }
}

pub async fn purge(call: &Call, vhost: &str, name: &str) -> Answer {
    call.expect(Verb::Delete)?;
    let queue = find(call, vhost, name)?;
    call.check_access(Access::Read, queue.resource())?;
    if call.broker.config().purge_needs_configure {
        call.check_access(Access::Configure, queue.resource())?;
    }
    call.check_owner(&object(queue))?;
    queue.check_exclusive(None)?;
    if queue.kind == QueueKind::Stream {
        let reason = format!("{} is a stream, which only retention empties", queue.resource());
        return Err(ApiError::bad_request(reason));
    }
    check_in_reach(call, queue)?;
    let (reply, deed) =
        (call.broker.ask(queue.id, Op::Purge).await, |detail| Deed::to(queue, "purge_queue", detail));
    call.audit(match reply {
        Reply::Removed(count) => deed(format!("{count} messages")),
        _ => deed(String::new()).unconfirmed(),
    });
    match reply {
        Reply::Refused(refusal) => Err(ApiError::refused(queue.resource(), refusal)),
        _ => no_content(),
    }
}

pub fn find<'a>(call: &'a Call, vhost: &str, name: &str) -> Result<&'a QueueRecord, ApiError> {
    call.vhost(vhost)?;
    call.metadata.queue(vhost, name).map(|queue| &**queue).ok_or_else(ApiError::not_found)
}

/// Otherwise the operation would wait for the queue, and take effect long after its caller was refused.
pub fn check_in_reach(call: &Call, queue: &QueueRecord) -> Result<(), ApiError> {
    if can_have_leader(&call.broker, queue) { Ok(()) } else { Err(ApiError::no_leader(queue.resource())) }
}

fn object(queue: &QueueRecord) -> Object {
    Object::Queue { vhost: queue.vhost.to_string(), name: queue.name.to_string() }
}

async fn declare(call: &Call, vhost: &str, name: &str) -> Answer {
    call.vhost(vhost)?;
    let command = Command::DeclareQueue(read_request(call, vhost, name)?);
    call.authorize(&command)?;
    submit(call, vhost, name, command).await
}

/// Declares or edits. An edit can do what a policy can, so it takes that role as well.
pub async fn converge(call: &Call, vhost: &str, name: &str) -> Answer {
    if call.verb != Verb::Put {
        return Err(ApiError::only("PUT"));
    }
    call.caller.require(Role::Policymaker)?;
    call.vhost(vhost)?;
    let declaration = read_request(call, vhost, name)?;
    call.authorize(&Command::DeclareQueue(declaration.clone()))?;
    submit(call, vhost, name, Command::ConvergeQueue(declaration)).await
}

async fn submit(call: &Call, vhost: &str, name: &str, command: Command) -> Answer {
    let outcome = call.change(command).await?;
    // Only a leader answers a count, and being declared holds off a queue's expiry.
    if let Some(queue) = call.broker.metadata().queue(vhost, name)
        && (outcome.is_creation() || queue.settings().expires.is_some())
    {
        let answered = call.broker.ask(queue.id, Op::Count { declared: true });
        _ = tokio::time::timeout(LEADER_WAIT, answered).await;
    }
    Ok(written(outcome))
}

fn read_request(call: &Call, vhost: &str, name: &str) -> Result<QueueDeclaration, ApiError> {
    let mut body = call.body()?;
    read(vhost, name, site(call, &mut body)?, body)
}

pub fn read(vhost: &str, name: &str, site: Site, mut body: Body) -> Result<QueueDeclaration, ApiError> {
    let mut declaration = QueueDeclaration {
        durable: body.flag("durable")?,
        auto_delete: body.flag("auto_delete")?,
        arguments: body.table("arguments")?,
        ..QueueDeclaration::new(vhost, name, site)
    };
    if let Some(kind) = body.text("type")?.filter(|kind| !kind.is_empty()) {
        if declaration.arguments.get("x-queue-type").is_some_and(|argument| argument.as_str() != Some(&kind))
        {
            return Err(ApiError::bad_request("'type' and the argument 'x-queue-type' differ"));
        }
        declaration.arguments.insert("x-queue-type", kind);
    }
    body.finish().map(|()| declaration)
}

/// The node that the body names, or else this one.
pub fn site(call: &Call, body: &mut Body) -> Result<Site, ApiError> {
    let mut site = call.broker.site();
    if let Some(node) = body.text("node")?.filter(|node| !node.is_empty()) {
        let unknown = || ApiError::bad_request(format!("node '{node}' is not a member of the cluster"));
        site.node = call.metadata.roster().named(&node).ok_or_else(unknown)?.info.id;
    }
    Ok(site)
}

async fn delete(call: &Call, queue: &QueueRecord) -> Answer {
    call.check_access(Access::Configure, queue.resource())?;
    if call.flags.release {
        return call.release(object(queue)).await;
    }
    call.check_owner(&object(queue))?;
    queue.check_exclusive(None)?;
    if call.flags.if_empty || call.flags.if_unused {
        check_in_reach(call, queue)?;
    }
    let if_empty = call.flags.if_empty.then_some(Emptiness::NoneAtAll);
    match call.broker.delete_queue(&call.actor, queue.id, if_empty, call.flags.if_unused).await {
        Ok(_) => no_content(),
        Err(refusal) => Err(ApiError::refused(queue.resource(), refusal)),
    }
}

/// The first pass spares every queue if one holds a message. The second is atomic for each queue, so a
/// message that arrives in between is safe too, though empty queues beside it may be gone by then.
pub async fn delete_all_if_empty(call: &Call, queues: &[&QueueRecord]) -> Result<(), ApiError> {
    let reports = reports_of(&call.broker, queues).await;
    let holds_messages = |id| reports.get(&id).is_some_and(|report| report.stats.messages() > 0);
    if let Some(queue) = queues.iter().find(|queue| holds_messages(queue.id)) {
        return Err(ApiError::not_empty(queue.resource()));
    }
    if let Some(queue) = queues.iter().find(|queue| !reports.contains_key(&queue.id)) {
        return Err(ApiError::no_leader(queue.resource()));
    }
    for batch in queues.chunks(DELETIONS_AT_ONCE) {
        let deletions: Vec<_> = batch
            .iter()
            .map(|queue| call.broker.delete_queue(&call.actor, queue.id, Some(Emptiness::NoneAtAll), false))
            .collect();
        for (queue, result) in batch.iter().zip(join_all(deletions).await) {
            result.map_err(|refusal| ApiError::refused(queue.resource(), refusal))?;
        }
    }
    Ok(())
}
