//! Reading a whole backup, to check it and to learn what it holds.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};

use warren_core::backup::{BackupId, Piece, QueueName};
use warren_core::metadata::Definition;

use super::file::{Entry, ReadError, Reader};
use super::summary::Summary;
use crate::failure::{Failure, Status};

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        let status = if matches!(error, ReadError::Io(_)) { Status::Output } else { Status::Refused };
        Self::new(status, format!("cannot use the backup: {error}"))
    }
}

pub fn from_start(mut file: &File) -> Result<Reader<BufReader<&File>>, ReadError> {
    file.rewind()?;
    Reader::new(BufReader::new(file))
}

#[derive(Default)]
pub struct Contents {
    pub is_stream: bool,
    pub pages: u64,
    pub messages: u64,
    pub first_offset: Option<u64>,
}

#[derive(Default)]
pub struct Survey {
    pub id: BackupId,
    /// In lists that each fit in one request.
    pub definitions: Vec<Vec<Definition>>,
    /// Those that have something to restore.
    pub queues: BTreeMap<QueueName, Contents>,
    pub largest_body: usize,
    pub largest_page: usize,
    pub summary: Summary,
}

impl Survey {
    pub fn of(mut reader: Reader<impl Read>) -> Result<Self, ReadError> {
        let mut start = reader.position();
        let Some(Entry::Begin { id, .. }) = reader.next()? else { return Err(ReadError::Damaged(start)) };
        let mut survey = Self { id, ..Self::default() };
        loop {
            start = reader.position();
            match reader.next()? {
                None => return Ok(survey),
                Some(Entry::Definitions(definitions)) => {
                    definitions.iter().for_each(|it| survey.summary.count_definition(it));
                    survey.definitions.push(definitions);
                }
                Some(Entry::Page { queue, pieces }) if !pieces.is_empty() => {
                    survey.largest_page = survey.largest_page.max((reader.position() - start) as usize);
                    survey.add(queue, &pieces);
                }
                Some(Entry::Incomplete(queue)) => {
                    survey.summary.problems.push(format!("{queue} was out of reach for the backup"));
                }
                Some(_) => return Err(ReadError::Damaged(start)),
            }
        }
    }

    fn add(&mut self, queue: QueueName, pieces: &[Piece]) {
        self.summary.count_pieces(pieces);
        self.largest_body = pieces.iter().map(Piece::body_size).fold(self.largest_body, usize::max);
        let contents = self.queues.entry(queue).or_default();
        contents.is_stream |= pieces.iter().any(Piece::is_for_stream);
        contents.pages += 1;
        if let Some(Piece::Chunk(record)) = pieces.first() {
            contents.first_offset.get_or_insert(record.chunk().first_offset());
        }
        contents.messages += pieces.iter().map(Piece::messages).sum::<u64>();
    }
}
