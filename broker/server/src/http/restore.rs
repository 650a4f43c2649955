//! `/api/warren/restore`: the steps of `warrenctl restore`. Each can be repeated.

use std::mem::discriminant;
use std::net::SocketAddr;

use axum::http::HeaderMap;
use futures::future::join_all;
use warren_core::backup::{
    BackupId, Check, Fill, Filled, Imported, MAX_AT_ONCE, PAGE_BYTES, Piece, QueueName, Vacancy,
};
use warren_core::message::Parts;
use warren_core::metadata::bounds::MAX_NAME_BYTES;
use warren_core::metadata::{Command, Definition, ErrorKind, Limit, Outcome, QueueRecord};
use warren_core::queue::{Op, QueueKind, Refusal, Reply, Restore};
use warren_core::roster::Site;
use warren_protocol::amqp10::Sections;
use warren_protocol::amqp091::Properties;

use super::auth::{Caller, Role};
use super::backup::{catch_up, encode, read_step};
use super::call::Call;
use super::queue_view::can_have_leader;
use super::{Answer, ApiError};
use crate::broker::{Broker, ChangeError};
use crate::peers;

/// A full page, the piece that ends it, and that one's properties.
fn max_page_bytes(broker: &Broker) -> usize {
    broker.config().max_message_bytes.max(PAGE_BYTES) + 2 * PAGE_BYTES
}

/// For the requests that may be larger than others.
pub fn body_limit(broker: &Broker, headers: &HeaderMap, peer: SocketAddr, path: &[&str]) -> Option<usize> {
    let (["warren", "restore", _] | ["definitions" | "all-configuration", ..]) = path else { return None };
    let caller =
        Caller::identify(headers, peer, broker.config().management_token(), &broker.metadata()).ok()?;
    caller.is(Role::Administrator).then(|| max_page_bytes(broker))
}

pub async fn check(call: &Call) -> Answer {
    encode(&vacancies(call, read_step(call)?).await?)
}

pub async fn definitions(call: &Call) -> Answer {
    encode(&import(call, read_step(call)?).await?)
}

pub async fn messages(call: &Call) -> Answer {
    encode(&fill(call, read_step(call)?).await?)
}

async fn check_all_up(call: &Call) -> Result<(), ApiError> {
    let answers = call.broker.gather(peers::Call::NodeReport(0), |_| true).await;
    let (metadata, answered) = (call.broker.metadata(), |id| answers.iter().any(|(node, _)| *node == id));
    let roster = metadata.roster();
    match roster.nodes().find(|node| !roster.is_removed(node.info.id) && !answered(node.info.id)) {
        Some(node) => Err(ApiError::unavailable(format!(
            "a restore needs every node, and '{}' is down",
            node.info.name
        ))),
        None => Ok(()),
    }
}

fn check_count(what: &str, count: usize) -> Result<(), ApiError> {
    if count > MAX_AT_ONCE {
        return Err(ApiError::bad_request(format!("a request may have at most {MAX_AT_ONCE} {what}")));
    }
    Ok(())
}

fn check_sizes(call: &Call, body: usize, page: usize) -> Result<(), ApiError> {
    let limit = call.broker.config().max_message_bytes;
    if body <= limit && page <= max_page_bytes(&call.broker) {
        return Ok(());
    }
    let needed = body.max(page.saturating_sub(2 * PAGE_BYTES));
    Err(ApiError::bad_request(format!(
        "the backup's largest message needs WARREN_MAX_MESSAGE_BYTES of {needed}, and this node has {limit}"
    )))
}

async fn vacancies(call: &Call, check: Check) -> Result<Vec<Vacancy>, ApiError> {
    check_count("queues", check.queues.len())?;
    check_sizes(call, check.largest_body, check.largest_page)?;
    call.check_alarms()?;
    check_all_up(call).await?;
    catch_up(&call.broker).await?;
    let vacancies =
        check.queues.iter().map(|(name, is_stream)| vacancy(call, check.backup, name, *is_stream));
    join_all(vacancies).await.into_iter().collect()
}

async fn vacancy(
    call: &Call,
    backup: BackupId,
    name: &QueueName,
    is_stream: bool,
) -> Result<Vacancy, ApiError> {
    let metadata = call.broker.metadata();
    let Some(queue) = metadata.queue(&name.vhost, &name.name) else { return Ok(Vacancy::Free) };
    if !suits(queue, is_stream) {
        return Ok(Vacancy::WrongKind);
    }
    let mark = call.broker.mark(queue.id).await.map_err(|_| ApiError::no_leader(queue.resource()))?.mark;
    let is_begun = mark.restored.is_some_and(|progress| progress.backup == backup);
    Ok(if is_begun || mark.is_empty { Vacancy::Free } else { Vacancy::NotEmpty })
}

fn suits(queue: &QueueRecord, is_stream: bool) -> bool {
    queue.durable && is_stream == (queue.kind == QueueKind::Stream)
}

async fn import(call: &Call, definitions: Vec<Definition>) -> Result<Vec<Imported>, ApiError> {
    check_count("definitions", definitions.len())?;
    check_all_up(call).await?;
    let mut results = Vec::new();
    // Those of one kind do not depend on each other, and so can share a write.
    for alike in definitions.chunk_by(|a, b| discriminant(a) == discriminant(b)) {
        let changes = alike.iter().zip(sites(&call.broker)).map(|(it, site)| import_one(call, it, site));
        results.extend(join_all(changes).await);
    }
    results.into_iter().collect()
}

/// The nodes in turn, or every classic queue and every leader would be on this one.
pub fn sites(broker: &Broker) -> impl Iterator<Item = Site> + use<> {
    let (site, metadata) = (broker.site(), broker.metadata());
    let mut nodes: Vec<_> = metadata.roster().active().filter(|it| !site.unreachable.contains(it)).collect();
    nodes.extend(nodes.is_empty().then_some(site.node));
    let turn = metadata.queues().count() % nodes.len();
    nodes.into_iter().cycle().skip(turn).map(move |node| Site { node, ..site.clone() })
}

async fn import_one(call: &Call, definition: &Definition, site: Site) -> Result<Imported, ApiError> {
    let command = Command::Import { definition: Box::new(definition.clone()), site };
    if let Err(error) = command.check_pattern_cost() {
        return Ok(Imported::Refused(error.detail));
    }
    let is_caller = matches!(definition, Definition::User(user) if call.caller.name() == Some(&user.name));
    let result = match call.broker.metadata().preview(&command) {
        Some(answer) if is_caller || call.broker.status().in_contact => answer,
        None if is_caller => return Ok(Imported::Kept("it is the user that restores".to_owned())),
        _ => match call.broker.change_as(&call.actor, command).await {
            Ok(outcome) => Ok(outcome),
            Err(ChangeError::Refused(error)) => Err(error),
            Err(error) => return Err(error.into()),
        },
    };
    Ok(match result.map(Outcome::is_change) {
        Ok(true) => Imported::Written,
        Ok(false) => Imported::Same,
        Err(error) if error.kind == ErrorKind::Exists => Imported::Kept(error.detail),
        Err(error) => Imported::Refused(error.detail),
    })
}

async fn fill(call: &Call, Fill { queue: name, mut restore }: Fill) -> Result<Filled, ApiError> {
    if !restore.pieces.iter().all(is_well_formed) {
        return Err(ApiError::bad_request(format!("a message for {name} is malformed")));
    }
    check_sizes(call, restore.pieces.iter().map(Piece::body_size).max().unwrap_or(0), 0)?;
    call.check_alarms()?;
    if restore.first == 0 {
        check_all_up(call).await?;
    }
    if call.metadata.queue(&name.vhost, &name.name).is_none() {
        catch_up(&call.broker).await?;
    }
    let metadata = call.broker.metadata();
    let Some(queue) = metadata.queue(&name.vhost, &name.name) else {
        return Ok(Filled::Refused("it does not exist, or has expired".to_owned()));
    };
    if !queue.durable {
        return Ok(Filled::Refused("it is not durable here".to_owned()));
    }
    if !can_have_leader(&call.broker, queue) {
        return Err(ApiError::no_leader(queue.resource()));
    }
    let end = restore.first.saturating_add(restore.pieces.len() as u64);
    trim_to_quota(call, &name.vhost, &mut restore).await;
    let allowed_end = restore.first.saturating_add(restore.pieces.len() as u64);
    let first = restore.first;
    let stopped = |taken, why: &str| Ok(Filled::Stopped(taken, why.to_owned()));
    match call.broker.ask(queue.id, Op::Restore(restore)).await {
        Reply::Restored(taken) if taken >= end && queue.kind == QueueKind::Stream => {
            let bounds = call.broker.stream_bounds(queue.id).await;
            let first_offset = bounds.map_err(|_| ApiError::no_leader(queue.resource()))?.first;
            Ok(Filled::Appended { taken, first_offset })
        }
        Reply::Restored(taken) if taken >= end => Ok(Filled::Taken(taken)),
        Reply::Restored(taken) if taken < first => stopped(taken, "it was made anew during the restore"),
        Reply::Restored(taken) if taken >= allowed_end => {
            stopped(taken, "its vhost has reached max-stored-bytes")
        }
        Reply::Restored(taken) if queue.kind == QueueKind::Stream => {
            stopped(taken, "a publisher has taken the offsets that are next")
        }
        Reply::Restored(taken) => stopped(taken, "it has reached its length limit"),
        Reply::Refused(Refusal::NotEmpty) => Ok(Filled::Refused("it is not empty".to_owned())),
        Reply::Refused(Refusal::WrongKind) => Ok(Filled::Refused("it is of another type here".to_owned())),
        _ => Err(ApiError::no_leader(queue.resource())),
    }
}

/// What publishing would have checked, and consumers rely on.
fn is_well_formed(piece: &Piece) -> bool {
    match piece {
        Piece::Message { message, .. } => {
            let Parts { properties, amqp10_head, body, .. } = message.parts();
            let has_sections = |head| Sections::decode_strictly(&[head, body].concat()).is_ok();
            Properties::decode(properties).is_ok() && amqp10_head.is_none_or(has_sections)
        }
        Piece::Chunk(record) => {
            record.chunk().entries().map(|entry| u64::from(entry.records())).sum::<u64>() == piece.messages()
        }
        Piece::Offset { name, .. } | Piece::Sequence { name, .. } => name.len() <= MAX_NAME_BYTES,
    }
}

/// As for a publisher, a message may begin while the vhost is below its limit.
async fn trim_to_quota(call: &Call, vhost: &str, restore: &mut Restore) {
    let limit = call.metadata.vhost(vhost).and_then(|vhost| vhost.limits.get(Limit::MaxStoredBytes));
    let Some(limit) = limit.filter(|_| !restore.pieces.is_empty()) else { return };
    let reports = call.broker.queue_reports(None).await;
    let is_inside = |id| call.metadata.queue_by_id(id).is_some_and(|queue| &*queue.vhost == vhost);
    let mut stored: u64 =
        reports.values().filter(|it| is_inside(it.queue)).map(|it| it.stats.stored_bytes).sum();
    let fits = |piece: &&Piece| {
        let size = if piece.messages() == 0 { return true } else { piece.size() as u64 };
        stored += size;
        stored - size < limit
    };
    let count = restore.pieces.iter().take_while(fits).count();
    restore.pieces.truncate(count);
}
