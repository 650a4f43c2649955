//! Reading a whole segment, past any damage.

use bytes::Bytes;

use super::{FORMAT, SLOT, SegmentId, Slot, Stored};
use crate::format::Format;
use crate::pieces::Window;
use crate::salvage::damage_in;
use crate::{Disk, Result, StorageError};

impl SegmentId {
    /// Shows `visit` each message that passes its checksums, and returns the first damage.
    pub fn scan(
        self,
        disk: &dyn Disk,
        mut visit: impl FnMut(Stored) -> Result<()>,
    ) -> Result<Option<StorageError>> {
        let name = self.to_string();
        let mut damage = damage_in(FORMAT.check(disk, &name))?.err();
        let open = || damage_in(Window::open(disk, name.clone()));
        let (Ok(mut index), Ok(mut messages)) = (open()?, open()?) else { return Ok(damage) };
        let (mut position, mut end, mut taken) = (Format::OVERHEAD as u64, index.size, 0);
        while position < end {
            let slot = Slot::decode(index.get(position, SLOT)?);
            position += SLOT as u64;
            // Messages lie in the order of their slots, so a payload that looks like a slot is out of line.
            let Some((id, slot)) = slot.filter(|(_, slot)| slot.offset >= taken.max(position)) else {
                damage.get_or_insert(StorageError::damaged(&name, "its index fails its checksum"));
                continue;
            };
            (end, taken) = (end.min(slot.offset), slot.end());
            let bytes = Bytes::copy_from_slice(messages.get(slot.offset, slot.facts.stored_size as usize)?);
            match slot.message(bytes) {
                Some(message) => visit(Stored { id, facts: slot.facts, message })?,
                None if slot.end() > messages.size => {
                    damage.get_or_insert(StorageError::damaged(&name, "it is cut short"));
                }
                None => _ = damage.get_or_insert(super::bad_message(&name, id)),
            }
        }
        Ok(damage)
    }
}
