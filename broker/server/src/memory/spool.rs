//! The front of a connection's output, moved to a file with no name because the client is not reading it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use tokio::task::block_in_place;

use crate::budget::Share;
use crate::capacity::CLIENT_FILES;

/// All that a stalled connection keeps in memory.
const FRONT_SIZE: usize = 16 << 10;
/// Bytes are read back in larger steps while the client is taking them.
const LARGEST_FRONT: usize = 256 << 10;

#[derive(Default)]
pub struct Spool(Option<Box<Contents>>);

struct Contents {
    file: File,
    _descriptor: Share,
    /// The unwritten bytes lie between these offsets.
    start: u64,
    end: u64,
    /// A copy of the file from `front_start` on.
    front: Vec<u8>,
    front_start: u64,
}

impl Spool {
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |it| (it.end - it.start) as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// What has been read back. Call [`Self::read_ahead`] first.
    pub fn front(&self) -> &[u8] {
        self.0
            .as_ref()
            .and_then(|it| it.front.get((it.start - it.front_start) as usize..))
            .unwrap_or_default()
    }

    pub fn advance(&mut self, count: usize) {
        self.0.iter_mut().for_each(|it| it.start += count as u64);
        self.0.take_if(|it| it.start >= it.end);
    }

    pub fn read_ahead(&mut self) -> io::Result<()> {
        let is_used_up = self.front().is_empty();
        let Some(it) = self.0.as_mut().filter(|_| is_used_up) else { return Ok(()) };
        let size = (2 * it.front.len()).clamp(FRONT_SIZE, LARGEST_FRONT).min((it.end - it.start) as usize);
        let mut front = vec![0; size];
        block_in_place(|| it.file.read_exact_at(&mut front, it.start))?;
        (it.front, it.front_start) = (front, it.start);
        Ok(())
    }

    /// Takes all of the parts, or none.
    pub fn append<'a>(&mut self, directory: &Path, parts: impl Iterator<Item = &'a [u8]>) -> io::Result<()> {
        let result = block_in_place(|| {
            let it = match &mut self.0 {
                Some(it) => it,
                empty => {
                    let mut descriptor = CLIENT_FILES.empty_share();
                    // Some are left for new connections, health probes among them.
                    if !descriptor.grow_leaving(1, CLIENT_FILES.limit() / 8) {
                        return Err(io::Error::other("clients have all the file descriptors that they may"));
                    }
                    let file = tempfile::tempfile_in(directory)?;
                    empty.insert(Box::new(Contents {
                        file,
                        _descriptor: descriptor,
                        start: 0,
                        end: 0,
                        front: Vec::new(),
                        front_start: 0,
                    }))
                }
            };
            it.forget_written();
            let mut end = it.end;
            for part in parts {
                it.file.write_all_at(part, end)?;
                end += part.len() as u64;
            }
            // The kernel charges dirty pages to the cgroup, and cannot take them back.
            it.file.sync_data()?;
            it.end = end;
            Ok(())
        });
        self.advance(0);
        result
    }
}

impl Contents {
    /// A client that stays behind for ever would otherwise grow the file for ever.
    fn forget_written(&mut self) {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags, fallocate};
            // A filesystem without holes keeps the bytes until the client has caught up.
            _ = fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, self.start);
        }
        self.front = Vec::new();
        self.front_start = self.start;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_back_in_order_and_leave_no_file() {
        let (directory, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let (mut spool, mut given, mut taken) = (Spool::default(), Vec::new(), Vec::new());
        for round in 0.. {
            if round < 60 && random.u8(..4) == 0 {
                let part: Vec<u8> = (0..random.usize(..60_000)).map(|_| random.u8(..)).collect();
                spool.append(directory.path(), part.chunks(7_000)).unwrap();
                given.extend(part);
            } else if round >= 60 && spool.is_empty() {
                break;
            }
            spool.read_ahead().unwrap();
            let count = spool.front().len().min(random.usize(..30_000));
            taken.extend_from_slice(&spool.front()[..count]);
            spool.advance(count);
            assert_eq!(spool.len(), given.len() - taken.len());
            assert_eq!(directory.path().read_dir().unwrap().count(), 0);
        }
        assert!(!given.is_empty() && taken == given);
    }
}
