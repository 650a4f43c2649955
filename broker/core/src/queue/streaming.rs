//! Applying operations to a queue that is a stream.

use super::*;
use crate::stream::{Accepted, Bounds, Extent, Placed, StreamOp};

impl Queue {
    pub fn stream(&self) -> Option<&Stream> {
        self.stream.as_deref()
    }

    pub fn stream_bounds(&self) -> Bounds {
        self.stream().map(|stream| stream.extent.bounds()).unwrap_or_default()
    }

    /// For a sole survivor, whose log is all that there is.
    pub fn set_extent(&mut self, extent: Extent) {
        self.stream.get_or_insert_default().extent = extent;
    }

    /// The chunks that applying has made since the last call.
    pub fn take_appended(&mut self) -> Vec<Placed> {
        self.stream.as_mut().map(|stream| stream.take_appended()).unwrap_or_default()
    }

    /// Appends that follow each other share chunks.
    pub(super) fn apply_to_stream(&mut self, batch: &Batch) {
        let (node, mut accepted) = (batch.origin.node, Accepted::default());
        let settings = self.settings.stream.unwrap_or_default();
        for (position, op) in (0..).zip(&batch.ops) {
            let is_refused = self.delete_at.is_some() && !op.winds_down();
            let Some(stream) = &mut self.stream else { return };
            let reply = match op {
                _ if is_refused => Some(Reply::Refused(Refusal::Gone)),
                Op::Stream(StreamOp::Append { publisher, messages }) => {
                    stream.accept(publisher.as_ref(), messages, &mut accepted).err().map(Reply::Refused)
                }
                Op::Stream(StreamOp::StoreOffset { .. }) => self.answer(node, op),
                _ => {
                    stream.append(std::mem::take(&mut accepted), settings, self.now);
                    self.answer(node, op)
                }
            };
            if let Some(reply) = reply {
                self.origins.send(node, Output::Reply { batch: batch.sequence, op: position, reply });
            }
        }
        if let Some(stream) = &mut self.stream {
            stream.append(accepted, settings, self.now);
        }
    }

    fn answer(&mut self, node: NodeId, op: &Op) -> Option<Reply> {
        let stream = self.stream.as_mut()?;
        Some(match *op {
            Op::Stream(StreamOp::StoreOffset { ref name, offset }) => {
                stream.store_offset(name, offset);
                return None;
            }
            Op::Stream(StreamOp::Claim(ref publisher)) => {
                stream.claim(publisher);
                Reply::Done
            }
            Op::Stream(StreamOp::QueryOffset { ref name }) => Reply::Stored(stream.offset(name)),
            Op::Stream(StreamOp::QuerySequence { ref name }) => Reply::Stored(stream.sequence(name)),
            Op::Stream(StreamOp::QueryBounds) => Reply::Bounds(stream.extent.bounds()),
            Op::Stream(StreamOp::Subscribe { consumer, ref group }) => {
                let added = stream.subscribers.add((node, consumer), group.as_ref());
                added.map_or_else(Reply::Refused, |()| Reply::Done)
            }
            Op::Stream(StreamOp::SteppedDown { consumer }) => {
                stream.subscribers.stepped_down((node, consumer));
                return None;
            }
            Op::Cancel { consumer } | Op::Close { consumer } => {
                stream.subscribers.remove((node, consumer));
                Reply::Done
            }
            Op::Restore(ref restore) => self.restore_stream(restore),
            Op::Count { .. } => self.counts(),
            Op::Seal { if_empty, if_unused } => self.seal(if_empty, if_unused),
            _ if op.winds_down() => return None,
            _ => Reply::Refused(Refusal::WrongKind),
        })
    }

    pub(super) fn drop_subscribers(&mut self, node: NodeId) {
        let Some(stream) = &mut self.stream else { return };
        for subscriber @ (_, consumer) in stream.subscribers.on(node).collect::<Vec<_>>() {
            stream.subscribers.remove(subscriber);
            self.origins.send(node, Output::Cancelled { consumer, reason: CancelReason::Disconnected });
        }
    }

    /// Runs after every entry: applies retention, and tells the members of groups whose turn it is.
    pub(super) fn tend_stream(&mut self) {
        let Some(stream) = &mut self.stream else { return };
        stream.retain(self.settings.max_bytes, self.settings.stream.unwrap_or_default(), self.now);
        for ((node, consumer), active) in stream.subscribers.rebalance() {
            self.origins.send(node, Output::Activated { consumer, active });
        }
    }
}
