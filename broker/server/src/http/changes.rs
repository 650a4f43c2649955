//! `/api/warren/changes` and `/api/warren/queue-states`

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use warren_api::changes::{Changes, POLL_WAIT, QueueStates};
use warren_core::codec;
use warren_core::metadata::Cursor;

use super::auth::Role;
use super::call::{Call, Verb};
use super::json::reply;
use super::queue_view::{outdated_declarers, show_outdated, warnings};
use super::{Answer, ApiError};

pub async fn since(call: &Call, cursor: Option<&str>) -> Answer {
    check_caller(call)?;
    let invalid = |_| ApiError::bad_request("the cursor is not one that this route gave out");
    let cursor = cursor.map(str::parse::<Cursor>).transpose().map_err(invalid)?;
    let mut snapshots = call.broker.metadata_changes();
    if let Some(cursor) = cursor {
        tokio::select! {
            _ = snapshots.wait_for(|metadata| metadata.changes().have_passed(cursor)) => {}
            () = tokio::time::sleep(POLL_WAIT) => {}
            () = call.broker.closing() => return Err(ApiError::not_ready()),
        }
    }
    check_in_contact(call)?;
    let metadata = snapshots.borrow().clone();
    call.require_still(Role::Administrator)?;
    let owners = cursor.and_then(|cursor| metadata.changes().owners_since(cursor));
    reply(Changes {
        cursor: metadata.changes().head().to_string(),
        everything: owners.is_none(),
        owners: owners.into_iter().flatten().map(str::to_owned).collect(),
    })
}

/// Worked out for each request, so that any node can answer the next one.
pub async fn queue_states(call: &Call, known: Option<&str>) -> Answer {
    check_caller(call)?;
    check_in_contact(call)?;
    let owned: Vec<_> = call.metadata.queues().filter_map(|it| Some((it.owner.as_deref()?, &**it))).collect();
    let mut owners = BTreeMap::<&str, u32>::new();
    if !owned.is_empty() {
        let queues: Vec<_> = owned.iter().map(|&(_, queue)| queue).collect();
        let (reports, outdated) =
            tokio::join!(call.broker.queue_reports(None), outdated_declarers(&call.broker, &queues));
        for (owner, queue) in owned {
            let report = reports.get(&queue.id);
            let state = (
                report.map(|report| (report.leader, &report.voters)),
                warnings(&call.metadata, queue, report),
                outdated.get(&queue.id).map(show_outdated),
            );
            let checksum = owners.entry(owner).or_default();
            *checksum = crc32fast::hash(&codec::encode(&(*checksum, state)));
            tokio::task::coop::consume_budget().await;
        }
    }
    let hash = Sha256::digest(codec::encode(&owners));
    let digest: String = hash[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    let owners = owners.into_iter().map(|(owner, checksum)| (owner.to_owned(), checksum));
    reply(QueueStates {
        owners: (known != Some(&digest)).then(|| owners.collect()),
        digest,
        unowned_creations: call.metadata.changes().unowned_creations(),
    })
}

/// Owners' names come from every vhost.
fn check_caller(call: &Call) -> Result<(), ApiError> {
    call.caller.require(Role::Administrator)?;
    call.expect(Verb::Get)
}

/// A node that is cut off would report that nothing changes.
fn check_in_contact(call: &Call) -> Result<(), ApiError> {
    if call.broker.status().in_contact { Ok(()) } else { Err(ApiError::no_majority()) }
}
