//! A channel's part in [direct reply-to](crate::front::reply_to): it consumes from a pseudo-queue.

use warren_core::metadata::{Command, Outcome, Resource};
use warren_core::queue::ConsumeOptions;

use super::channel::Channel;
use super::consume::Subscription;
use super::wait::Next;
use crate::front::context::{Context, Job};
use crate::front::error::{Error, Result};
use crate::front::reply_to::{PSEUDO_QUEUE, declaration};

/// For a responder that declares an address to learn whether its requester is still there.
pub fn check_address(name: &str, context: &Context) -> Result {
    if name == PSEUDO_QUEUE || context.metadata.queue(&context.login.vhost, name).is_some() {
        return Ok(());
    }
    Err(Resource::queue(&context.login.vhost, name).not_found().into())
}

impl Channel {
    pub fn consume_replies(&mut self, subscription: Subscription, context: &mut Context) -> Result {
        if !subscription.auto_ack {
            return Err(Error::precondition("reply consumer cannot acknowledge"));
        }
        if self.reply_address.is_some() {
            return Err(Error::precondition("reply consumer already set"));
        }
        let command = Command::DeclareQueue(declaration(context)?);
        self.start(Job::change(command), Next::ReplyQueue(subscription), context)
    }

    pub fn after_reply_queue(
        &mut self,
        subscription: Subscription,
        outcome: Outcome,
        context: &mut Context,
    ) -> Result {
        let queue = if let Outcome::Queue { id, .. } = outcome {
            context.metadata.queue_by_id(id).cloned()
        } else {
            None
        };
        let queue = queue.ok_or_else(|| Resource::queue(&context.login.vhost, PSEUDO_QUEUE).not_found())?;
        self.reply_address = Some(queue.name.clone());
        self.subscribe(queue, subscription, ConsumeOptions::default(), context)
    }
}
