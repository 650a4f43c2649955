//! `warrenctl restore`
//!
//! The topology comes first, then the messages, and users last: applications cannot get in ahead of
//! their backlog, and a quota from the backup cannot keep it out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::time::Duration;

use futures::future::join_all;
use warren_api::client::Client;
use warren_core::backup::{Check, Fill, Filled, Imported, MAX_AT_ONCE, Piece, QueueName, Vacancy};
use warren_core::metadata::Definition;
use warren_core::queue::Restore;

use super::file::{Entry, Reader};
use super::session::Session;
use super::summary::Summary;
use super::survey::{Survey, from_start};
use super::{RestoreOptions, now, place};
use crate::failure::{Failure, Status};
use crate::output::Output;

const CLAIMS_AT_ONCE: usize = 16;
const NAMES_IN_A_REFUSAL: usize = 10;

pub async fn run(
    broker: &Client,
    options: &RestoreOptions,
    patience: Option<Duration>,
) -> Result<Output, Failure> {
    let source = place::open_source(&options.file)?;
    if options.check {
        let survey = Survey::of(Reader::new(BufReader::new(source))?)?;
        let incomplete = Failure::new(Status::Refused, "the backup is intact, but incomplete");
        return Ok(survey.summary.output("The backup is intact, and holds:", incomplete));
    }
    let session = Session::new(broker, patience);
    session.greet().await?;
    let untouched = |failure: Failure| failure.adding("nothing was changed");
    let file = place::rereadable(source, options.spool_dir.as_deref()).map_err(untouched)?;
    let mut survey = from_start(&file).and_then(Survey::of).map_err(|error| untouched(error.into()))?;
    let summary = Summary { problems: std::mem::take(&mut survey.summary.problems), ..Summary::default() };
    let mut loader = Loader {
        session,
        survey: &survey,
        summary,
        queues: BTreeMap::new(),
        same: 0,
        repeated: 0,
        expired: 0,
    };
    loader.check(options.skip_non_empty).await.map_err(untouched)?;
    loader.load(&file).await.map_err(|failure| failure.adding("run the restore again to go on from here"))?;
    let incomplete = "the restore is incomplete. Running it again adds what is missing, and nothing twice";
    Ok(loader.summarise().output("Restored:", Failure::new(Status::Refused, incomplete)))
}

/// How far one queue has come.
#[derive(Default)]
struct Filling {
    /// In pieces: how many it has, and how many of the file's have been gone through.
    taken: u64,
    passed: u64,
    /// How many messages it has.
    messages: u64,
    /// Where a stream now begins.
    first_offset: u64,
    /// Why it takes no more.
    stop: Option<String>,
}

impl Filling {
    fn note(&mut self, filled: Filled) {
        match filled {
            Filled::Taken(taken) => self.taken = taken,
            Filled::Appended { taken, first_offset } => {
                (self.taken, self.first_offset) = (taken, first_offset)
            }
            Filled::Stopped(taken, why) => (self.taken, self.stop) = (taken, Some(why)),
            Filled::Refused(why) => self.stop = Some(why),
        }
    }

    /// How many of the next `count` pieces it has.
    fn has(&self, count: usize) -> usize {
        self.taken.saturating_sub(self.passed).min(count as u64) as usize
    }
}

struct Loader<'a> {
    session: Session,
    survey: &'a Survey,
    summary: Summary,
    queues: BTreeMap<&'a QueueName, Filling>,
    /// Definitions and messages that the cluster had already.
    same: u64,
    repeated: u64,
    expired: u64,
}

impl Loader<'_> {
    async fn check(&mut self, skip_non_empty: bool) -> Result<(), Failure> {
        let Survey { id: backup, largest_body, largest_page, .. } = *self.survey;
        let all: Vec<_> = self.survey.queues.iter().collect();
        let mut obstacles = Vec::new();
        // At least once, for what the node checks of itself.
        for some in all.chunks(MAX_AT_ONCE).chain(all.is_empty().then_some(&all[..])) {
            let queues = some.iter().map(|&(name, contents)| (name.clone(), contents.is_stream)).collect();
            let check = Check { backup, largest_body, largest_page, queues };
            let vacancies: Vec<Vacancy> = self.session.post(["restore", "check"], &check).await?;
            for (&(name, contents), vacancy) in some.iter().zip(vacancies) {
                match vacancy {
                    Vacancy::Free => _ = self.queues.insert(name, Filling::default()),
                    Vacancy::NotEmpty if skip_non_empty => self.summary.notes.push(format!(
                        "{name} is not empty, and does not get the backup's messages: {}",
                        contents.messages
                    )),
                    Vacancy::NotEmpty => {
                        obstacles.push(format!("{name} is not empty (see --skip-non-empty)"))
                    }
                    Vacancy::WrongKind => obstacles.push(format!("{name} exists, and is of another type")),
                }
            }
        }
        if obstacles.len() > NAMES_IN_A_REFUSAL {
            let more = obstacles.drain(NAMES_IN_A_REFUSAL..).count();
            obstacles.push(format!("and so on for {more} more"));
        }
        if obstacles.is_empty() { Ok(()) } else { Err(Failure::new(Status::Refused, obstacles.join("; "))) }
    }

    async fn load(&mut self, file: &File) -> Result<(), Failure> {
        self.definitions(true).await?;
        self.claim().await?;
        // Dead letters of restored queues would otherwise take a stream's offsets.
        self.messages(file, true).await?;
        self.messages(file, false).await?;
        self.definitions(false).await
    }

    async fn definitions(&mut self, topology: bool) -> Result<(), Failure> {
        for list in &self.survey.definitions {
            let list: Vec<&Definition> = list.iter().filter(|it| it.is_topology() == topology).collect();
            if list.is_empty() {
                continue;
            }
            let results: Vec<Imported> = self.session.post(["restore", "definitions"], &list).await?;
            for (definition, result) in list.into_iter().zip(results) {
                match result {
                    Imported::Written => self.summary.count_definition(definition),
                    Imported::Same => self.same += 1,
                    Imported::Kept(why) => {
                        self.summary.notes.push(format!("{definition} stays as it is: {why}"))
                    }
                    Imported::Refused(why) => {
                        self.summary.problems.push(format!("{definition} is refused: {why}"))
                    }
                }
            }
            self.session.progress(|| {
                format!("so far: {} definitions", self.summary.definitions.values().sum::<u64>())
            });
        }
        Ok(())
    }

    /// Begins on every queue while it is empty, since restored ones may soon send it dead letters.
    async fn claim(&mut self) -> Result<(), Failure> {
        let mut all: Vec<_> = self.queues.iter_mut().collect();
        for some in all.chunks_mut(CLAIMS_AT_ONCE) {
            let claim = async |name: &QueueName| {
                let restore = Restore { backup: self.survey.id, first: 0, pieces: Vec::new() };
                self.session.post(["restore", "messages"], &Fill { queue: name.clone(), restore }).await
            };
            let answers = join_all(some.iter().map(|(name, _)| claim(name))).await;
            for ((_, filling), answer) in some.iter_mut().zip(answers) {
                filling.note(answer?);
            }
        }
        Ok(())
    }

    async fn messages(&mut self, file: &File, streams: bool) -> Result<(), Failure> {
        let contents = &self.survey.queues;
        let mut left: u64 = contents.values().filter(|it| it.is_stream == streams).map(|it| it.pages).sum();
        let mut reader = from_start(file)?;
        let changed = || Failure::new(Status::Refused, "the backup's file has changed during the restore");
        while left > 0 {
            match reader.next()?.ok_or_else(changed)? {
                Entry::Begin { id, .. } if id != self.survey.id => return Err(changed()),
                Entry::Page { queue, pieces }
                    if contents.get(&queue).is_some_and(|it| it.is_stream == streams) =>
                {
                    left -= 1;
                    self.page(queue, pieces).await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn page(&mut self, queue: QueueName, mut pieces: Vec<Piece>) -> Result<(), Failure> {
        let Some(filling) = self.queues.get_mut(&queue) else { return Ok(()) };
        let had = filling.has(pieces.len());
        let repeated: u64 = pieces.drain(..had).map(|piece| piece.messages()).sum();
        self.repeated += repeated;
        filling.messages += repeated;
        filling.passed += had as u64;
        let fill = Fill { queue, restore: Restore { backup: self.survey.id, first: filling.passed, pieces } };
        let pieces = &fill.restore.pieces;
        if filling.stop.is_none() && !pieces.is_empty() {
            filling.note(self.session.post(["restore", "messages"], &fill).await?);
        }
        let (taken, now) = (&pieces[..filling.has(pieces.len())], now());
        let is_expired = |piece: &&Piece| matches!(piece, Piece::Message { expires_at: Some(at), handling, .. } if *at <= now && handling.held.is_none());
        self.expired += taken.iter().filter(is_expired).count() as u64;
        filling.messages += taken.iter().map(Piece::messages).sum::<u64>();
        filling.passed += pieces.len() as u64;
        self.summary.count_pieces(taken);
        self.session.progress(|| self.summary.progress());
        Ok(())
    }

    fn summarise(mut self) -> Summary {
        for (name, filling) in self.queues {
            if self
                .survey
                .queues
                .get(name)
                .and_then(|it| it.first_offset)
                .is_some_and(|it| it < filling.first_offset)
            {
                let first = filling.first_offset;
                self.summary
                    .notes
                    .push(format!("{name} has lost the messages before offset {first} to retention"));
            }
            if let Some((why, contents)) = filling.stop.zip(self.survey.queues.get(name)) {
                let problem = match contents.messages - filling.messages {
                    0 => format!("{name} lacks its stored offsets or publishers' ids: {why}"),
                    lacking => format!("{name} lacks {lacking} of {} messages: {why}", contents.messages),
                };
                self.summary.problems.push(problem);
            }
        }
        self.summary.note_count(self.same, "definitions that the cluster had already");
        self.summary.note_count(self.repeated, "messages restored earlier from this backup, and not again");
        self.summary
            .note_count(self.expired, "messages past their TTL, which their queues dead-letter or drop");
        self.summary
    }
}
