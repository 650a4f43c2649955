//! Reading a whole stream segment, past any damage.

use bytes::{Buf, Bytes};
use warren_core::stream::Record;

use super::{FileId, HEADER, SLOT};
use crate::format::checked;
use crate::pieces::Window;
use crate::salvage::damage_in;
use crate::{Disk, Result};

impl FileId {
    /// Shows `visit` each chunk that passes its checksums. One chunk leads to the next, and the index
    /// leads past a broken one: nothing is searched for, as a payload could pass for a chunk.
    pub(in crate::stream) fn scan(
        self,
        disk: &dyn Disk,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let [chunks, index] = self.names().map(|name| damage_in(Window::open(disk, name)));
        let (Ok(mut chunks), mut index) = (chunks?, index?.ok()) else { return Ok(()) };
        let (mut position, mut slot) = (HEADER, HEADER);
        while position < chunks.size {
            if let Some(length) = Record::length_of(chunks.get(position, Record::MAX_HEAD)?) {
                if let Ok(record) = Record::try_from(Bytes::copy_from_slice(chunks.get(position, length)?)) {
                    visit(record)?;
                }
                position += length as u64;
                continue;
            }
            position = loop {
                let Some(index) = index.as_mut().filter(|index| slot + SLOT <= index.size) else {
                    return Ok(());
                };
                let listed =
                    checked(index.get(slot, SLOT as usize)?).map(|fields| (&fields[16..]).get_u64_le());
                slot += SLOT;
                if let Some(next) = listed.filter(|&next| next > position) {
                    break next;
                }
            };
        }
        Ok(())
    }
}
