//! A short run of two nodes, for what they send each other and what they log.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use warren_cluster::client::Request;
use warren_cluster::founding::Charter;
use warren_cluster::wire::PeerMessage;
use warren_cluster::{ControlInput, Effect, Node, NodeOptions, ShardInput, TICK};
use warren_core::conversion::to_stream;
use warren_core::ids::{ClientId, ClusterId, ConsumerId, Millis, QueueId};
use warren_core::metadata::Command;
use warren_core::queue::{ConsumeOptions, Op, Outcome};
use warren_core::roster::{NodeInfo, Site};
use warren_core::stream::StreamOp;
use warren_protocol::amqp091::Properties;
use warren_storage::{MemoryDisk, Result, wal};

use crate::samples;

/// Long enough for an election.
const TICKS_PER_STEP: usize = 30;

#[derive(Default)]
pub struct Recording {
    pub messages: Vec<PeerMessage>,
    /// Of the first node: its log before a checkpoint, and after.
    pub logs: Vec<Vec<u8>>,
}

pub static RECORDING: LazyLock<Recording> = LazyLock::new(|| record().expect("a disk in memory works"));

/// On an empty disk, the node's id depends only on `number`.
pub fn start(disk: &MemoryDisk, number: u64, now: Millis) -> Result<Node> {
    let NodeInfo { name, address, .. } = samples::node(number);
    let initialise = samples::initialise();
    let options = NodeOptions {
        name,
        address,
        shards: 1,
        wal_bytes: 4 << 10,
        reserve_bytes: 0,
        initialise,
        seed: number,
    };
    Node::start(Arc::new(disk.clone()), options, now)
}

struct Pair {
    nodes: [Node; 2],
    now: Millis,
    messages: Vec<PeerMessage>,
}

impl Pair {
    fn perform(&mut self, index: usize, effects: impl IntoIterator<Item = Effect>) -> Result<()> {
        let mut pending: VecDeque<_> = effects.into_iter().map(|effect| (index, effect)).collect();
        while let Some((index, effect)) = pending.pop_front() {
            let (node, now) = (&mut self.nodes[index], self.now);
            let effects = match effect {
                Effect::Control(input) => {
                    node.control.handle(input, now).and_then(|()| node.control.flush())?
                }
                Effect::Shard(_, input) => {
                    node.shards[0].handle(input, now).and_then(|()| node.shards[0].flush(now))?
                }
                Effect::Append(append) => node.writer.write(vec![append])?,
                Effect::Send { message, .. } => {
                    self.messages.push(message.clone());
                    pending.push_back((1 - index, Effect::received(node.me, message, 1)));
                    continue;
                }
                _ => continue,
            };
            pending.extend(effects.into_iter().map(|effect| (index, effect)));
        }
        Ok(())
    }

    fn step(&mut self, index: usize, effects: impl IntoIterator<Item = Effect>) -> Result<()> {
        self.perform(index, effects)?;
        (0..2 * TICKS_PER_STEP).try_for_each(|turn| {
            self.now += TICK / 2;
            let tick = Effect::Control(ControlInput::Tick(Default::default()));
            self.perform(turn % 2, [tick, Effect::Shard(0, ShardInput::Tick)])
        })
    }
}

fn record() -> Result<Recording> {
    let disks = [MemoryDisk::default(), MemoryDisk::default()];
    let nodes = [start(&disks[0], 1, 0)?, start(&disks[1], 2, 0)?];
    let founders = nodes.iter().map(|node| node.control.status().node.clone()).collect();
    let (charter, site) =
        (Charter::new(ClusterId(1), founders), Site { node: nodes[0].me.node, ..samples::site() });
    let mut pair = Pair { nodes, now: 0, messages: Vec::new() };
    for index in 0..2 {
        let first = std::mem::take(&mut pair.nodes[index].effects);
        pair.perform(
            index,
            first.into_iter().chain([Effect::Control(ControlInput::Establish(charter.clone()))]),
        )?;
    }
    pair.step(0, [])?;
    let declare = |kind| {
        let command = Command::DeclareQueue(samples::queue(kind, samples::of_kind(kind), site.clone()));
        Effect::Control(ControlInput::Change { command, ticket: None })
    };
    pair.step(1, ["classic", "quorum", "stream"].map(declare))?;
    pair.step(1, [Effect::Shard(0, ShardInput::Requests { client: ClientId(1), requests: requests() })])?;

    let log = || {
        let mut records = Vec::new();
        let replayed = wal::replay(&disks[0], |_, batch| {
            records.extend_from_slice(batch);
            Ok(())
        });
        replayed.map(|_| records)
    };
    let before = log()?;
    // A start begins with a checkpoint.
    pair.nodes[0] = start(&disks[0], 1, pair.now)?;
    let first = std::mem::take(&mut pair.nodes[0].effects);
    pair.step(0, first)?;
    let after = log()?.split_off(before.len());
    Ok(Recording { messages: pair.messages, logs: vec![before, after] })
}

fn requests() -> Vec<Request> {
    let consumer = ConsumerId { client: ClientId(1), serial: 1 };
    let pack = samples::pack_of(&[samples::parts(Properties::NONE); 3]);
    let for_queues = [
        Op::Publish(pack.clone()),
        Op::Consume { consumer, options: ConsumeOptions { prefetch: 1, ..ConsumeOptions::default() } },
        Op::Settle { consumer, first: 1, last: 1, outcome: Outcome::Fail },
        Op::Count { declared: true },
    ];
    let for_streams = [
        StreamOp::Append { publisher: None, messages: to_stream(&pack) },
        StreamOp::StoreOffset { name: "reader".into(), offset: 1 },
        StreamOp::Subscribe { consumer, group: None },
    ];
    let ops = [1, 2].into_iter().flat_map(|queue| for_queues.clone().map(|op| (queue, op)));
    let ops = ops.chain(for_streams.map(|op| (3, Op::Stream(op))));
    ops.zip(1..)
        .map(|((queue, op), ticket)| Request { queue: QueueId(queue), op, ticket: Some(ticket) })
        .collect()
}
