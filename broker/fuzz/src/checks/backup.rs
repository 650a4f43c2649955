//! The backup file, and what a restore makes of its definitions.

#[allow(dead_code, reason = "only warrenctl shows its progress")]
#[path = "../../../ctl/src/backup/file.rs"]
mod file;

use crc32fast::Hasher;
use warren_core::backup::{Piece, QueueName};
use warren_core::codec;
use warren_core::message::Message;
use warren_core::metadata::Command;

use self::file::{Entry, Reader, Writer};
use super::{join, split};
use crate::samples::{self, METADATA};

/// A file with these bodies, each of which claims `extra` bytes more than it has.
fn file_of<'a>(bodies: impl Iterator<Item = &'a [u8]>, extra: u32) -> Vec<u8> {
    let (mut file, mut chain) = (Vec::new(), Hasher::new());
    Writer::new(&mut file).unwrap();
    chain.update(&file);
    for body in bodies {
        let head = [body.len() as u32 + extra, crc32fast::hash(body)].map(u32::to_le_bytes).concat();
        chain.update(&head);
        file.extend([&head[..], &chain.clone().finalize().to_le_bytes(), body].concat());
    }
    file
}

pub fn backup_seeds() -> Vec<Vec<u8>> {
    let queue = QueueName { vhost: "/".into(), name: "classic".into() };
    let message = Message::new(&samples::parts(b"\0\0"));
    let pieces = vec![
        Piece::Message { message, expires_at: Some(1), handling: Default::default() },
        Piece::Chunk(super::stream::record(0)),
        Piece::Offset { name: "reader".into(), offset: 1 },
        Piece::Sequence { name: "writer".into(), id: 1 },
    ];
    let mut entries = vec![
        Entry::Begin { id: 1, at: 2, warren_version: "0.1.0".into() },
        Entry::Page { queue: queue.clone(), pieces },
        Entry::Incomplete(queue),
    ];
    entries.extend(METADATA.definitions().into_iter().map(|it| Entry::Definitions(vec![it])));
    let seed = |entry| {
        let (bodies, mut written) = ([entry, &Entry::End].map(codec::encode), Vec::new());
        let mut writer = Writer::new(&mut written).unwrap();
        writer.write(entry).and_then(|()| writer.finish()).unwrap();
        assert_eq!(file_of(bodies.iter().map(Vec::as_slice), 0), written, "the format has changed");
        join(&bodies)
    };
    entries.iter().map(seed).collect()
}

pub fn backup_file(input: &[u8]) {
    let mut metadata = METADATA.clone();
    for file in [input.to_vec(), file_of(split(input), 0), file_of(split(input), 1 << 29)] {
        let Ok(mut reader) = Reader::new(&file[..]) else { continue };
        while let Ok(Some(entry)) = reader.next() {
            match entry {
                Entry::Definitions(definitions) => definitions.into_iter().for_each(|definition| {
                    metadata.apply(Command::Import { definition: definition.into(), site: samples::site() });
                }),
                Entry::Page { pieces, .. } => assert!(pieces.iter().all(|it| it.body_size() <= it.size())),
                _ => {}
            }
        }
    }
}
