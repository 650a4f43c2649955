//! What a change of rights does to a channel.

use std::collections::BTreeSet;

use warren_core::access::Access;
use warren_protocol::amqp091::MethodId;

use super::channel::Channel;
use super::wait::Next;
use crate::front::context::Context;
use crate::front::error::Result;

impl Channel {
    /// Fails if the channel consumes, or could still settle, messages that the user may no longer read.
    pub fn review_access(&mut self, context: &mut Context) -> Result {
        let uncommitted = self.transaction.iter().flat_map(|it| &it.settlements).map(|(_, held, _)| held);
        let mut queues: BTreeSet<_> = self.unacked.values().chain(uncommitted).map(|it| it.queue).collect();
        queues.extend(self.consumers.values().map(|consumer| consumer.queue.id));
        if let Some(Next::Get(get)) = self.wait.as_ref().map(|wait| &wait.next) {
            queues.insert(get.queue.id);
        }
        let queues = queues.into_iter().filter_map(|id| context.metadata.queue_by_id(id));
        let permitted = queues
            .filter(|queue| !queue.is_for_replies())
            .try_for_each(|queue| context.check(Access::Read, queue.resource()));
        permitted.inspect_err(|_| self.method = MethodId::default())
    }
}
