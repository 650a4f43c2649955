//! Views of a node's replicas: for the simulator, which compares them with other nodes', and for federation.

use warren_core::ids::QueueId;
use warren_core::queue::{MessageId, Queue};
use warren_storage::Result;
use warren_storage::segment::Stored;
use warren_storage::store::Store;

use super::Shard;
use crate::group::Standing;

pub struct ReplicaView<'a> {
    pub queue: QueueId,
    pub state: &'a Queue,
    /// A classic queue that is no group has none.
    pub standing: Option<Standing<'a>>,
    store: &'a Store,
}

impl ReplicaView<'_> {
    /// Reads every live message, in the order of their ids.
    pub fn messages(&self) -> Result<Vec<Stored>> {
        let mut store = self.store.freeze();
        self.state.live().within(0..MessageId::MAX).flatten().map(|id| store.read(id)).collect()
    }
}

impl Shard {
    /// Those of `queues` that are led here, and whose consumers wait for messages.
    pub fn hunger(&self, queues: &[QueueId]) -> Vec<QueueId> {
        let led = queues.iter().filter_map(|queue| self.replicas.get(queue)).filter(|it| it.leader.is_some());
        led.filter(|replica| replica.state.is_hungry()).map(|replica| replica.queue).collect()
    }

    pub fn replicas(&self) -> impl Iterator<Item = ReplicaView<'_>> {
        self.replicas.values().map(|replica| ReplicaView {
            queue: replica.queue,
            state: &replica.state,
            standing: replica.group.as_ref().map(|group| group.standing()),
            store: &replica.store,
        })
    }
}
