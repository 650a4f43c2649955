//! Keeps the topology within the node's memory. It is all in memory, and a restart reads it back, so a node
//! that it had outgrown could not even start.
//!
//! The node that a client asks decides, before the log: applying an entry must not depend on a node's size.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use warren_core::access::Pattern;
use warren_core::metadata::{Command, LinkChange, Metadata, MetadataError, ParameterSpec};
use warren_core::policy::PolicyKind;
use warren_core::table_size::TableSize;
use warren_protocol::amqp091::Table;

use crate::budget::{Budget, Share};

const QUEUE_TYPE: &str = "x-queue-type";
const QUEUE_BYTES: usize = 4096;
const EXCHANGE_BYTES: usize = 768;
const BINDING_BYTES: usize = 704;
/// A node of a topic exchange's trie.
const WORD_BYTES: usize = 224;
const POLICY_BYTES: usize = 8192;
const PARAMETER_BYTES: usize = 8192;
const PATTERN_PART_BYTES: usize = 128;
/// Text is held in the metadata, in the log's tail, and in a checkpoint while it is written.
const COPIES: usize = 6;
/// A decoded field is far larger than an encoded one.
const FIELD_BYTES: usize = 192;
const QUEUE_TYPE_BYTES: usize = FIELD_BYTES + COPIES * (QUEUE_TYPE.len() + "classic".len());
/// Other nodes' additions show only in a measurement, so there is one after each such part of the limit.
const MEASUREMENTS: usize = 16;
/// Measuring takes at most about this part of the time.
const REST_FACTOR: u32 = 20;

pub struct Footprint {
    /// The changes that are on their way.
    pending: Budget,
    estimate: Mutex<Option<Estimate>>,
}

struct Estimate {
    measured: usize,
    added: usize,
    rests_until: Instant,
}

impl Footprint {
    pub fn new(limit: usize) -> Self {
        Self { pending: Budget::new(limit), estimate: Mutex::new(None) }
    }

    /// Keep the share until the change is applied.
    pub fn admit(&self, command: &Command, metadata: &Metadata) -> Result<Share, MetadataError> {
        let (growth, limit) = (growth(command), self.pending.limit());
        if growth == 0 {
            return Ok(self.pending.empty_share());
        }
        // A policy may be what clears queues away.
        let ceiling = if is_policy(command) { limit.saturating_add(limit / 16) } else { limit };
        let fits = |estimate: &Estimate| estimate.measured + estimate.added + growth <= ceiling;
        let mut estimate = self.estimate.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        estimate.take_if(|it| it.added > limit / MEASUREMENTS || (!fits(it) && it.rests_until <= now));
        let estimate = estimate.get_or_insert_with(|| Estimate {
            measured: measure(metadata) + (limit - self.pending.left()),
            added: 0,
            rests_until: now + now.elapsed() * REST_FACTOR,
        });
        if !fits(estimate) {
            return Err(self.refusal());
        }
        estimate.added += growth;
        Ok(self.pending.force(growth))
    }

    /// Whether it would fit on an empty node. A super stream copies its arguments to each partition.
    pub fn check_alone(&self, command: &Command) -> Result<(), MetadataError> {
        if growth(command) > self.pending.limit() { Err(self.refusal()) } else { Ok(()) }
    }

    fn refusal(&self) -> MetadataError {
        MetadataError::invalid(format!(
            "the limit of {} bytes of memory for queues, exchanges, bindings and policies is reached \
             (WARREN_MAX_TOPOLOGY_BYTES)",
            self.pending.limit()
        ))
    }
}

fn is_policy(command: &Command) -> bool {
    match command {
        Command::Owned { command, .. } => is_policy(command),
        Command::Import { definition, site } => definition.costs_as(site).is_some_and(|it| is_policy(&it)),
        other => matches!(other, Command::PutPolicy(_)),
    }
}

fn growth(command: &Command) -> usize {
    match command {
        Command::Owned { command, .. } => growth(command),
        Command::Import { definition, site } => definition.costs_as(site).map_or(0, |it| growth(&it)),
        Command::DeclareQueue(it) | Command::ConvergeQueue(it) => queue(&it.name, &it.arguments),
        Command::DeclareExchange(it) => exchange(&it.name, &it.arguments),
        Command::Bind(it) => binding(&it.key, &it.arguments),
        Command::PutPolicy(it) => policy(&it.pattern, &it.definition),
        Command::Links(LinkChange::PutParameter(it)) => parameter(it),
        Command::DeclareSuperStream(it) | Command::ConvergeSuperStream(it) => {
            let (arguments, none) = (table(&it.arguments), Table::new());
            (it.partitions.iter())
                .map(|part| {
                    arguments + queue(&part.stream, &none) + binding(part.binding_key.as_bytes(), &none)
                })
                .sum()
        }
        _ => 0,
    }
}

pub fn measure(metadata: &Metadata) -> usize {
    let queues = metadata
        .queues()
        .map(|it| queue(&it.name, &it.arguments) + it.editions.earlier().map(table).sum::<usize>());
    let exchanges = metadata.vhosts().flat_map(|vhost| vhost.exchanges()).map(|it| {
        let bindings = it.bindings().map(|(id, bound)| binding(&id.key, &bound.arguments));
        exchange(&it.name, &it.arguments) + bindings.sum::<usize>()
    });
    let policies = (metadata.vhosts())
        .flat_map(|vhost| vhost.policies(PolicyKind::Regular).chain(vhost.policies(PolicyKind::Operator)))
        .map(|it| policy(it.pattern.as_str(), &it.definition));
    let parameters = metadata.vhosts().flat_map(|vhost| vhost.parameters()).map(|it| parameter(&it.spec));
    queues.chain(exchanges).chain(policies).chain(parameters).sum()
}

fn queue(name: &str, arguments: &Table) -> usize {
    // Declaring fills the type in.
    let added = if arguments.get(QUEUE_TYPE).is_none() { QUEUE_TYPE_BYTES } else { 0 };
    QUEUE_BYTES + COPIES * name.len() + table(arguments) + added
}

fn exchange(name: &str, arguments: &Table) -> usize {
    EXCHANGE_BYTES + COPIES * name.len() + table(arguments)
}

fn binding(key: &[u8], arguments: &Table) -> usize {
    let words = key.split(|&byte| byte == b'.').count();
    BINDING_BYTES + WORD_BYTES * words + COPIES * key.len() + table(arguments)
}

fn policy(pattern: &str, definition: &Table) -> usize {
    POLICY_BYTES + PATTERN_PART_BYTES * Pattern::size_of(pattern) + table(definition)
}

fn parameter(spec: &ParameterSpec) -> usize {
    PARAMETER_BYTES + COPIES * (spec.name.len() + spec.value.0.len())
}

fn table(table: &Table) -> usize {
    let size = TableSize::of(table);
    FIELD_BYTES * size.fields + COPIES * size.text_bytes
}
