//! `/api/warren/queues/V/Q/replay`: sending dead letters back to the queues where they died.
//!
//! A request is one short step, and the node keeps nothing between steps. A dead letter leaves its queue only
//! after its origin has confirmed, so a failure at any point can repeat a message, but not lose one.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep_until};
use warren_core::access::Access;
use warren_core::dead_letter::{Death, REPLAY_BATCH, reason_name};
use warren_core::ids::QueueId;
use warren_core::message::{Message, PackBuilder};
use warren_core::metadata::bounds::MAX_NAME_BYTES;
use warren_core::metadata::{QueueRecord, Resource};
use warren_core::queue::{DeathReason, MAX_GAPS, MessageId, Op, Outcome, Place, QueueKind, Refusal, Reply};
use warren_protocol::amqp091::{Properties, Table, Value};

use super::body::Body;
use super::call::Call;
use super::json::{from_field, reply};
use super::messages::readable;
use super::queue_view::can_have_leader;
use super::scan::{read_start, scan};
use super::{Answer, ApiError, properties, publish};
use crate::audit::Deed;
use crate::broker::Broker;
use crate::system;

const STEP_MESSAGES: usize = 1_000;
const STEP_BYTES: usize = 4 << 20;
const SEARCH_TIME: Duration = Duration::from_secs(1);
/// A rate is kept by sending this often in a second.
const ROUNDS_A_SECOND: usize = 10;
const MAX_PROBLEMS: usize = 10;
const REASONS: [DeathReason; 4] =
    [DeathReason::Rejected, DeathReason::Expired, DeathReason::MaxLength, DeathReason::DeliveryLimit];

struct Filter {
    reason: Option<String>,
    origin: Option<String>,
    routing_key: Option<String>,
    headers: Table,
}

impl Filter {
    fn read(body: &mut Body) -> Result<Self, ApiError> {
        let (reason, reasons) = (body.text("reason")?, REASONS.map(reason_name));
        if reason.as_deref().is_some_and(|reason| !reasons.contains(&reason)) {
            return Err(ApiError::bad_request(format!("'reason' must be one of {}", reasons.join(", "))));
        }
        Ok(Self {
            reason,
            origin: body.text("queue")?,
            routing_key: body.text("routing_key")?,
            headers: body.table("headers")?,
        })
    }

    /// One that this batch has replayed, and that has died again, is left alone: the replay would never end.
    fn death_of(&self, message: &Message, batch: &str) -> Option<Death> {
        let message = message.as_091();
        let parts = message.parts();
        let (death, headers) = (Death::of(&parts)?, Properties::decode(parts.properties).ok()?.headers?);
        let header = |name: &str| headers.get(name)?.to_value().ok();
        let has = |(name, wanted): (&[u8], &Value)| {
            str::from_utf8(name)
                .ok()
                .and_then(header)
                .is_some_and(|value| from_field(&value) == from_field(wanted))
        };
        let is_wanted = self.reason.as_ref().is_none_or(|reason| *reason == death.reason)
            && self.origin.as_ref().is_none_or(|origin| *origin == death.queue)
            && self.routing_key.as_ref().is_none_or(|key| key.as_bytes() == death.routing_key)
            && self.headers.iter().all(has)
            && header(REPLAY_BATCH).is_none_or(|earlier| earlier.as_str() != Some(batch));
        is_wanted.then_some(death)
    }
}

#[derive(Default, Serialize)]
struct Progress {
    batch: String,
    replayed: usize,
    skipped: usize,
    failed: usize,
    problems: BTreeSet<String>,
    next: Option<String>,
}

impl Progress {
    fn fail(&mut self, count: usize, problem: String) {
        self.failed += count;
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.insert(problem);
        }
    }
}

/// What an origin can take. Past its length limit, most queues would confirm and then drop another message.
struct Room {
    messages: u64,
    bytes: u64,
}

impl Room {
    async fn of(broker: &Broker, queue: QueueId) -> Self {
        let limits = broker
            .metadata()
            .queue_by_id(queue)
            .map(|it| (it.settings().max_length, it.settings().max_bytes));
        let (messages, bytes) = match limits.unwrap_or_default() {
            (None, None) => return Self { messages: u64::MAX, bytes: u64::MAX },
            (messages, bytes) => (messages.unwrap_or(u64::MAX), bytes.unwrap_or(u64::MAX)),
        };
        // What consumers hold counts too, as it may come back.
        broker.queue_reports(Some(queue)).await.get(&queue).map_or(Self { messages: 0, bytes: 0 }, |it| {
            Self {
                messages: messages.saturating_sub(it.stats.messages()),
                bytes: bytes.saturating_sub(it.stats.message_bytes()),
            }
        })
    }

    fn take(&mut self, size: usize) -> bool {
        let left = self.messages.checked_sub(1).zip(self.bytes.checked_sub(size as u64));
        left.map(|(messages, bytes)| *self = Self { messages, bytes }).is_some()
    }
}

struct Step<'a> {
    call: &'a Call,
    queue: &'a QueueRecord,
    filter: Filter,
    progress: Progress,
}

pub async fn serve(call: &Call, vhost: &str, name: &str) -> Answer {
    let (queue, mut body) = (readable(call, vhost, name)?, call.body()?);
    if queue.kind == QueueKind::Stream {
        let reason = format!(
            "{} is a stream, which does not record that a message is a dead letter",
            queue.resource()
        );
        return Err(ApiError::bad_request(reason));
    }
    let batch =
        body.text("batch")?.unwrap_or_else(|| format!("{:016x}", u64::from_le_bytes(system::random())));
    if !(1..=MAX_NAME_BYTES).contains(&batch.len()) {
        return Err(ApiError::bad_request(format!("'batch' must have 1 to {MAX_NAME_BYTES} bytes")));
    }
    let (from, filter, is_dry) = (read_start(&mut body)?, Filter::read(&mut body)?, body.flag("dry_run")?);
    let (limit, rate) = (positive(&mut body, "limit")?, positive(&mut body, "rate")?.filter(|_| !is_dry));
    body.finish()?;
    if !is_dry {
        call.check_alarms()?;
    }
    let mut step = Step { call, queue, filter, progress: Progress { batch, ..Progress::default() } };
    let ids = step.search(from, [limit, rate].into_iter().flatten().fold(STEP_MESSAGES, usize::min)).await?;
    if is_dry {
        step.progress.replayed = ids.len();
        return reply(step.progress);
    }
    let result = step.send_all(&ids, rate).await;
    let Progress { batch, replayed, .. } = &step.progress;
    if *replayed > 0 {
        call.broker
            .audit()
            .record_unless_repeated(&call.actor, Deed::to(queue, "replay", format!("batch {batch:?}")));
    }
    result.and_then(|()| reply(step.progress))
}

fn positive(body: &mut Body, field: &str) -> Result<Option<usize>, ApiError> {
    match properties::number(body, field)? {
        Some(0) => Err(ApiError::bad_request(format!("'{field}' must be at least 1"))),
        number => Ok(number),
    }
}

impl Step<'_> {
    async fn search(&mut self, from: Option<MessageId>, most: usize) -> Result<Vec<MessageId>, ApiError> {
        let (mut ids, mut bytes, mut seen_any, deadline) =
            (Vec::new(), 0, false, Instant::now() + SEARCH_TIME);
        scan(self.call, self.queue, from, |seen| {
            if ids.len() >= most
                || bytes >= STEP_BYTES
                || (std::mem::replace(&mut seen_any, true) && Instant::now() > deadline)
            {
                self.progress.next = Some(seen.id.to_string());
                return ControlFlow::Break(());
            }
            let death = self.filter.death_of(&seen.message, &self.progress.batch);
            match death.filter(|_| seen.place == Place::Ready).map(|death| self.origin(&death)) {
                None => self.progress.skipped += 1,
                Some(Err(problem)) => self.progress.fail(1, problem),
                Some(Ok(_)) => {
                    ids.push(seen.id);
                    bytes += seen.message.as_bytes().len();
                }
            }
            ControlFlow::Continue(())
        })
        .await?;
        Ok(ids)
    }

    /// Whoever may write to a queue may bind it, and so fill it.
    fn origin(&self, death: &Death) -> Result<QueueId, String> {
        let (call, resource) = (self.call, Resource::queue(&self.queue.vhost, &death.queue));
        call.check_access(Access::Write, resource)
            .map_err(|_| format!("no permission to write to {resource}"))?;
        match call.metadata.queue(resource.vhost, resource.name) {
            None => Err(format!("{resource} does not exist")),
            Some(origin) if !can_have_leader(&call.broker, origin) => {
                Err(format!("{resource} has no leader in reach"))
            }
            Some(origin) => Ok(origin.id),
        }
    }

    async fn send_all(&mut self, ids: &[MessageId], rate: Option<usize>) -> Result<(), ApiError> {
        let (mut due, size) =
            (Instant::now(), rate.map_or(STEP_MESSAGES, |rate| rate.div_ceil(ROUNDS_A_SECOND)));
        for round in ids.chunks(size) {
            publish::charge(self.call, self.call.vhost(&self.queue.vhost)?, round.len(), None).await?;
            self.send(round).await?;
            if let Some(rate) = rate {
                due += Duration::from_secs_f64(round.len() as f64 / rate as f64);
                sleep_until(due).await;
            }
        }
        Ok(())
    }

    async fn send(&mut self, ids: &[MessageId]) -> Result<(), ApiError> {
        let (broker, resource) = (&self.call.broker, self.queue.resource());
        let picked = broker.pick(self.queue.id, ids.iter().copied().collect()).await.map_err(|refusal| match refusal {
            Refusal::TooMany => ApiError::bad_request(format!(
                "{resource} has the {MAX_GAPS} gaps that it can have: replay or remove the messages between them first"
            )),
            other => ApiError::refused(resource, other),
        })?;
        // Someone else has taken the others.
        self.progress.skipped += ids.len().saturating_sub(picked.deliveries.len());
        let mut packs = BTreeMap::<QueueId, (String, PackBuilder, Vec<u64>)>::new();
        let mut rooms = BTreeMap::new();
        for delivery in &picked.deliveries {
            let death = self.filter.death_of(&delivery.message, &self.progress.batch);
            let Some((Ok(origin), death)) = death.map(|death| (self.origin(&death), death)) else {
                self.progress.skipped += 1;
                continue;
            };
            let room = match rooms.entry(origin) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(Room::of(broker, origin).await),
            };
            if !room.take(delivery.message.parts().body.len()) {
                self.progress.fail(1, format!("{} is full", Resource::queue(resource.vhost, &death.queue)));
                continue;
            }
            let (_, pack, numbers) = packs
                .entry(origin)
                .or_insert_with(|| (death.queue.clone(), PackBuilder::default(), Vec::new()));
            pack.push(&death.undo(&delivery.message.parts(), &self.progress.batch).parts());
            numbers.push(delivery.number);
        }
        let publish = async |(origin, (name, pack, numbers)): (QueueId, (String, PackBuilder, Vec<u64>))| {
            (broker.ask(origin, Op::Publish(pack.finish())).await, name, numbers)
        };
        let mut stored = BTreeSet::new();
        for (answer, name, mut numbers) in futures::future::join_all(packs.into_iter().map(publish)).await {
            let (count, origin) = (numbers.len(), Resource::queue(resource.vhost, &name));
            match answer {
                Reply::Done => {}
                Reply::Rejected(positions) => {
                    let mut position = 0..;
                    numbers.retain(|_| position.next().is_some_and(|it| !positions.contains(&it)));
                    self.progress.fail(count - numbers.len(), format!("{origin} is full"));
                }
                _ => {
                    numbers.clear();
                    self.progress
                        .fail(count, format!("{origin} did not confirm in time, and may hold copies"));
                }
            }
            stored.extend(numbers);
        }
        self.progress.replayed += stored.len();
        let outcome = |number| if stored.contains(&number) { Outcome::Ack } else { Outcome::Return };
        match picked.settle(outcome).await {
            true => Ok(()),
            false => Err(ApiError::unavailable(format!(
                "{resource} did not answer, and may keep messages that were replayed"
            ))),
        }
    }
}
