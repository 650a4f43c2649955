//! `warrenctl backup`
//!
//! Each queue is marked, and then read up to its mark, so a publisher cannot keep a backup from ending.
//! Queues are read one after another, and a dead letter could slip from an unread queue into one that is
//! done. So while dead letters move, their targets are read again for those that have arrived since.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::BufWriter;
use std::time::Duration;

use futures::future::join_all;
use tokio::signal::unix::{SignalKind, signal};
use warren_api::client::Client;
use warren_core::backup::{Catalogue, Listed, MAX_AT_ONCE, Marked, PAGE_BYTES, Page, PageRequest, Piece};
use warren_core::codec;
use warren_core::ids::QueueId;
use warren_core::metadata::Definition;
use warren_core::queue::Mark;

use super::file::{Entry, Writer};
use super::place::{Destination, unwritable};
use super::session::Session;
use super::summary::Summary;
use super::{BackupOptions, now};
use crate::failure::{Failure, Status};
use crate::output::Output;

const MARKS_AT_ONCE: usize = 16;
const NAMES_PER_PAGE: usize = 2_048;
/// To be missed, a message has to be dead-lettered during the first pass and during each of these.
const DEAD_LETTER_PASSES: usize = 4;

pub async fn run(
    broker: &Client,
    options: &BackupOptions,
    patience: Option<Duration>,
) -> Result<Output, Failure> {
    let backup = async {
        let destination = Destination::open(&options.file, options.force)?;
        let session = Session::new(broker, patience);
        let summary = save(session, destination.file(), options.skip_unavailable).await?;
        destination.commit().map(|()| summary)
    };
    let summary = tokio::select! {
        biased;
        // Returning removes the partial file. A pipe leaves none, and may block where no handler could run.
        Ok(()) = interruption(), if !options.takes_standard_output() => {
            return Err(Failure::new(Status::TimedOut, "interrupted: no backup was made"));
        }
        summary = backup => summary?,
    };
    let incomplete = Failure::new(Status::Unavailable, "the backup was written, but is incomplete");
    Ok(summary.output("Backed up:", incomplete))
}

async fn interruption() -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

async fn save(session: Session, file: &File, skip_unavailable: bool) -> Result<Summary, Failure> {
    session.greet().await?;
    let Catalogue { definitions, mut queues, temporary_queues } =
        session.get(["backup", "definitions"]).await?;
    let id = getrandom::u64().map_err(|error| unwritable(std::io::Error::other(error.to_string())))?;
    let writer = Writer::new(BufWriter::new(file)).map_err(unwritable)?;
    let (summary, read, given_up) = Default::default();
    let mut saver = Saver { session, writer, skip_unavailable, summary, read, given_up };
    saver.summary.note_count(temporary_queues, "queues left out, since they are exclusive or not durable");
    saver.write(&Entry::Begin { id, at: now(), warren_version: env!("CARGO_PKG_VERSION").to_owned() })?;
    saver.definitions(definitions)?;
    // A restore takes streams first.
    queues.sort_by_key(|queue| !queue.is_stream);
    saver.messages(&queues).await?;
    saver.writer.finish().map_err(unwritable)?;
    Ok(saver.summary)
}

struct Saver<'a> {
    session: Session,
    writer: Writer<BufWriter<&'a File>>,
    skip_unavailable: bool,
    summary: Summary,
    /// How far each target of dead letters has been read.
    read: BTreeMap<QueueId, Mark>,
    /// Deleted, or out of reach.
    given_up: BTreeSet<QueueId>,
}

impl Saver<'_> {
    fn write(&mut self, entry: &Entry) -> Result<(), Failure> {
        self.writer.write(entry).map_err(unwritable)
    }

    /// Each entry fits in one request of a restore.
    fn definitions(&mut self, definitions: Vec<Definition>) -> Result<(), Failure> {
        let (mut page, mut size) = (Vec::new(), 0);
        for definition in definitions {
            self.summary.count_definition(&definition);
            size += codec::encode(&definition).len();
            page.push(definition);
            if page.len() == MAX_AT_ONCE || size >= PAGE_BYTES / 2 {
                self.write(&Entry::Definitions(std::mem::take(&mut page)))?;
                size = 0;
            }
        }
        self.write(&Entry::Definitions(page))
    }

    async fn messages(&mut self, queues: &[Listed]) -> Result<(), Failure> {
        let those =
            |is_wanted: fn(&Listed) -> bool| queues.iter().filter(|it| is_wanted(it)).collect::<Vec<_>>();
        let (senders, targets) = (those(|it| it.sends_dead_letters), those(|it| it.may_get_dead_letters));
        let mut before = self.departures(&senders).await?;
        self.pass(&those(|_| true)).await?;
        for _ in 0..DEAD_LETTER_PASSES {
            let after = self.departures(&senders).await?;
            if after == before {
                return Ok(());
            }
            if self.summary.notes.last().is_none_or(|note| note != DEAD_LETTERS_MOVED) {
                self.summary.notes.push(DEAD_LETTERS_MOVED.to_owned());
            }
            before = after;
            self.pass(&targets).await?;
        }
        Ok(())
    }

    /// Stays the same for as long as no dead letter leaves these queues.
    async fn departures(&mut self, senders: &[&Listed]) -> Result<Vec<(QueueId, u64, u64)>, Failure> {
        let mut counts = Vec::new();
        for some in senders.chunks(MARKS_AT_ONCE) {
            let marks = self.mark(some).await?;
            counts.extend(marks.iter().map(|(queue, it)| (queue.id, it.mark.epoch, it.mark.departures)));
        }
        Ok(counts)
    }

    async fn pass(&mut self, queues: &[&Listed]) -> Result<(), Failure> {
        for some in queues.chunks(MARKS_AT_ONCE) {
            for (queue, marked) in self.mark(some).await? {
                self.queue(queue, marked).await?;
            }
        }
        Ok(())
    }

    async fn mark<'a>(&mut self, queues: &[&'a Listed]) -> Result<Vec<(&'a Listed, Marked)>, Failure> {
        let queues: Vec<_> = queues.iter().copied().filter(|it| !self.given_up.contains(&it.id)).collect();
        let answers = join_all(queues.iter().map(|it| self.session.post(["backup", "mark"], &it.id))).await;
        let mut marks = Vec::new();
        for (queue, answer) in queues.into_iter().zip(answers) {
            marks.extend(self.unless_gone(queue, answer)?.map(|marked| (queue, marked)));
        }
        Ok(marks)
    }

    async fn queue(&mut self, queue: &Listed, Marked { fence, mut mark }: Marked) -> Result<(), Failure> {
        let earlier = self.read.remove(&queue.id);
        let spans = earlier.as_ref().map_or_else(|| mark.spans.clone(), |earlier| mark.since(earlier));
        let (only_dead_letters, has_names) = (earlier.is_some(), earlier.is_none() || !spans.is_empty());
        for span in spans.into_iter().filter(|_| !mark.is_empty) {
            let mut request = PageRequest { queue: queue.id, fence, span, only_dead_letters };
            while !request.span.is_empty() {
                let answer = self.session.post(["backup", "page"], &request).await;
                let Some(Page { pieces, next, .. }) = self.unless_gone(queue, answer)? else { return Ok(()) };
                self.page(queue, pieces)?;
                request.span.start = next;
            }
            // Retention can take a stream's reader past its mark.
            if let Some(offsets) = mark.spans.first_mut().filter(|_| mark.is_stream) {
                offsets.end = request.span.start;
            }
        }
        // After the chunks: a publisher's last id must never be restored ahead of its messages.
        for names in std::mem::take(&mut mark.names).chunks(NAMES_PER_PAGE).filter(|_| has_names) {
            self.page(queue, names.to_vec())?;
        }
        if let Some((offsets, old)) =
            mark.spans.first_mut().zip(earlier.as_ref().and_then(|it| it.spans.first()))
            && mark.is_stream
        {
            offsets.end = offsets.end.max(old.end);
        }
        self.read.extend(queue.may_get_dead_letters.then_some((queue.id, mark)));
        Ok(())
    }

    fn page(&mut self, queue: &Listed, pieces: Vec<Piece>) -> Result<(), Failure> {
        if pieces.is_empty() {
            return Ok(());
        }
        self.summary.count_pieces(&pieces);
        self.session.progress(|| self.summary.progress());
        self.write(&Entry::Page { queue: queue.name.clone(), pieces })
    }

    fn unless_gone<T>(
        &mut self,
        queue: &Listed,
        answer: Result<Option<T>, Failure>,
    ) -> Result<Option<T>, Failure> {
        match answer {
            Ok(Some(answer)) => return Ok(Some(answer)),
            Ok(None) => self.summary.notes.push(format!("{} was deleted during the backup", queue.name)),
            Err(failure) if failure.status == Status::Unavailable && self.skip_unavailable => {
                self.summary.problems.push(format!("{} is incomplete: {}", queue.name, failure.message));
                self.write(&Entry::Incomplete(queue.name.clone()))?;
            }
            Err(failure) => return Err(failure.adding("no backup was made")),
        }
        self.given_up.insert(queue.id);
        Ok(None)
    }
}

const DEAD_LETTERS_MOVED: &str = "a message that was dead-lettered during the backup may be in both queues";
