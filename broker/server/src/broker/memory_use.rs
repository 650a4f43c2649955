//! Where a node's memory goes.

use serde::{Deserialize, Serialize};
use warren_core::queue::QueueKind;

use super::{Broker, footprint};
use crate::system;

/// In bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MemoryUse {
    pub total: u64,
    /// Messages that are not in segments yet: of classic queues, quorum queues and streams.
    pub messages: [u64; 3],
    pub incoming: u64,
    pub outgoing: u64,
    /// An estimate.
    pub topology: u64,
}

impl Broker {
    pub async fn memory_use(&self) -> MemoryUse {
        let kinds = [QueueKind::Classic, QueueKind::Quorum, QueueKind::Stream];
        let shards =
            self.runtime().inspect_shards(move |shard| kinds.map(|kind| shard.resident_weight(kind))).await;
        let (memory, metadata) = (&self.runtime().memory, self.metadata());
        let topology = tokio::task::spawn_blocking(move || footprint::measure(&metadata)).await.unwrap_or(0);
        MemoryUse {
            total: system::memory_used(),
            messages: std::array::from_fn(|kind| shards.iter().map(|weights| weights[kind] as u64).sum()),
            incoming: memory.incoming_bytes() as u64,
            outgoing: (memory.outgoing.used() + memory.relayed.used()) as u64,
            topology: topology as u64,
        }
    }
}
