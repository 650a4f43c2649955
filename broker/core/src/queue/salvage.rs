//! Putting a queue together again from what damage has left. None of this is a log entry: it runs
//! offline, on a queue's only copy.

use super::store::{FIRST_BYPASS_ID, priority_of};
use super::*;
use crate::backup::Piece;
use crate::message::Message;
use crate::stream::StreamOp;

/// What a message was to its queue.
#[derive(Clone, Copy)]
pub struct Standing {
    pub id: MessageId,
    /// It waits for the dead-letter exchange.
    death: Option<DeathReason>,
    is_elder: bool,
}

impl Standing {
    /// For a message that the queue does not remember, unless it was refused.
    pub fn of_stray(id: MessageId) -> Option<Self> {
        (id < FIRST_BYPASS_ID).then_some(Self { id, death: None, is_elder: false })
    }
}

/// Holds nothing, for a state whose messages are not going with it.
struct Nowhere;

impl MessageStore for Nowhere {
    type Error = std::convert::Infallible;

    fn insert(&mut self, _: MessageId, _: Facts, _: Message) {}
    fn facts(&mut self, _: MessageId) -> Result<Facts, Self::Error> {
        Ok(Facts::default())
    }
    fn release(&mut self, _: Range<MessageId>) {}
}

impl Queue {
    /// For a queue whose every checkpoint is lost.
    pub fn with_settings(settings: Settings) -> Self {
        let stream = (settings.kind == QueueKind::Stream).then(Box::default);
        Self { settings, stream, ..Self::default() }
    }

    /// Ends every consumer, and reads no message.
    pub fn interrupt(&mut self, epoch: u64, store: &mut impl MessageStore) {
        self.restart(epoch, store);
        self.stream.iter_mut().for_each(|stream| stream.forget_claims());
    }

    /// Every message, by priority and then by age.
    pub fn standings(&self) -> impl Iterator<Item = Standing> + '_ {
        let deaths: BTreeMap<_, _> = self.held.values().map(|held| (held.item.id, held.reason)).collect();
        let ids: Vec<_> = self.live().within(0..MessageId::MAX).collect();
        ids.into_iter().flatten().map(move |id| Standing {
            id,
            death: deaths.get(&id).copied(),
            is_elder: self.backlog.is_elder(id),
        })
    }

    /// An interrupted queue without its messages.
    pub fn emptied(&self) -> Self {
        let mut empty = self.clone();
        empty.purge(&mut Nowhere);
        empty.discard_held(&mut Nowhere);
        empty
    }

    /// Adds a message behind those of its priority, whatever the length limits.
    pub fn put_again(&mut self, it: Standing, facts: Facts, message: Message, store: &mut impl MessageStore) {
        match it.death {
            Some(reason) => {
                let item = self.backlog.bypass(facts, message, store);
                self.dead_letter(item, reason, store);
            }
            None => self.backlog.push(priority_of(it.id), facts, message, store),
        }
        if it.is_elder {
            self.backlog.mark_elder(it.id);
        }
    }

    /// Applies an entry that follows lost ones. An ack names its message by counting deliveries, so it
    /// might now name another: only settings, publishes, restored pages and a stream's stored offsets are
    /// taken. Returns how many restored messages found no room.
    pub fn apply_after_loss<S: MessageStore>(
        &mut self,
        entry: &Entry,
        store: &mut S,
    ) -> Result<u64, S::Error> {
        self.now = self.now.max(entry.at);
        let batch = match &entry.command {
            Command::Batch(batch) => batch,
            Command::Configure { settings, metadata_index } => {
                self.configure(settings, *metadata_index, store);
                return Ok(0);
            }
            _ => return Ok(0),
        };
        if self.origins.boot_of(batch.origin.node).is_none_or(|boot| boot < batch.origin.boot) {
            self.origins.begin(batch.origin);
        }
        let Some(origin) = self.origins.get_mut(batch.origin).filter(|it| it.applied < batch.sequence) else {
            return Ok(0);
        };
        origin.applied = batch.sequence;
        if self.stream.is_some() {
            if let Some(restore) = entry.restores().next() {
                self.pass_lost_pieces(restore);
            }
            self.apply_to_stream(batch);
            return Ok(0);
        }
        let left_out = entry.restores().map(|restore| self.restore_after_loss(restore, store)).sum();
        // The queue is longer than it was, and must not refuse what it once confirmed.
        let overflow = std::mem::replace(&mut self.settings.overflow, Overflow::DropHead);
        let published = batch.ops.iter().try_for_each(|op| match op {
            Op::Publish(pack) => self.publish(pack, store).map(drop),
            _ => Ok(()),
        });
        self.settings.overflow = overflow;
        published.map(|()| left_out)
    }
}

impl Entry {
    fn ops(&self) -> &[Op] {
        if let Command::Batch(batch) = &self.command { &batch.ops } else { &[] }
    }

    fn restores(&self) -> impl Iterator<Item = &Restore> {
        self.ops().iter().filter_map(|op| if let Op::Restore(restore) = op { Some(restore) } else { None })
    }

    fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.restores().flat_map(|restore| &restore.pieces)
    }

    /// What the entry publishes or restores to a queue that is no stream.
    pub fn messages(&self) -> impl Iterator<Item = Message> + '_ {
        let packs =
            self.ops().iter().filter_map(|op| if let Op::Publish(pack) = op { Some(pack) } else { None });
        let restored = self.pieces().filter_map(|piece| match piece {
            Piece::Message { message, .. } => Some(message.clone()),
            _ => None,
        });
        restored.chain(packs.flat_map(|pack| pack.messages()))
    }

    /// How many messages it publishes or restores to a stream.
    pub fn appended(&self) -> u64 {
        let count = |op: &Op| match op {
            Op::Stream(StreamOp::Append { messages, .. }) => {
                messages.iter().map(|it| u64::from(it.records)).sum()
            }
            _ => 0,
        };
        let restored = self.pieces().filter(|piece| piece.is_for_stream()).map(Piece::messages);
        self.ops().iter().map(count).chain(restored).sum()
    }
}
