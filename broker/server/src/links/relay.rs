//! The loop of every link: consume, publish, settle, and reconnect whichever side has failed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::client::{Client, Event, Failure, Result};
use super::errand::{Course, Errand, Fate, Opening, Routing};
use super::load::Load;
use super::report::{Gauge, State};
use super::settings::Pace;
use super::sleep_until;
use crate::budget::Budget;

/// How long a link that is told to stop waits for its confirms.
const DRAIN_TIME: Duration = Duration::from_secs(2);
/// A source that sends, and does not read its acks, is not read either.
const UNWRITTEN_BYTES: usize = 1 << 20;

enum Connection<T> {
    Down { until: Instant },
    Opening(Opening<T>),
    Up(Box<Client>),
}

struct Side<T> {
    connection: Connection<T>,
    failure: Option<String>,
}

impl<T> Side<T> {
    fn new() -> Self {
        Self { connection: Connection::Down { until: Instant::now() }, failure: None }
    }

    fn client(&mut self) -> Option<&mut Client> {
        if let Connection::Up(client) = &mut self.connection { Some(client) } else { None }
    }

    fn is_due(&self) -> bool {
        matches!(self.connection, Connection::Down { until } if until <= Instant::now())
    }

    /// Gives what opening has found out, when that ends. Cancel-safe.
    async fn progress(&mut self, is_reading: bool, may_open: bool) -> Result<Option<T>> {
        match &mut self.connection {
            Connection::Down { until } => sleep_until(may_open.then_some(*until)).await,
            Connection::Up(client) => client.pump(is_reading).await?,
            Connection::Opening(opening) => {
                let (client, opened) = opening.await?;
                self.connection = Connection::Up(Box::new(client));
                return Ok(Some(opened));
            }
        }
        Ok(None)
    }

    async fn close(&mut self) -> Result {
        match std::mem::replace(&mut self.connection, Connection::Down { until: Instant::now() }) {
            Connection::Up(client) => client.close().await,
            _ => Ok(()),
        }
    }
}

pub struct Relay<E: Errand> {
    errand: E,
    pace: Pace,
    gauge: Arc<Gauge>,
    load: Load,
    source: Side<E::Opened>,
    destination: Side<()>,
    destination_uri: String,
    is_established: bool,
    has_given_up: bool,
    stop_by: Option<Instant>,
}

impl<E: Errand> Relay<E> {
    pub fn new(errand: E, pace: Pace, gauge: Arc<Gauge>, memory: &Budget) -> Self {
        let (source, destination, load) = (Side::new(), Side::new(), Load::new(pace.ack_mode, memory));
        let (destination_uri, is_established, has_given_up, stop_by) = Default::default();
        Self {
            errand,
            pace,
            gauge,
            load,
            source,
            destination,
            destination_uri,
            is_established,
            has_given_up,
            stop_by,
        }
    }

    /// Gives the number of messages that it has forwarded, if it has finished its errand.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Option<u64> {
        let mut stop = std::pin::pin!(stop);
        let is_finished = loop {
            let course = self.advance();
            self.report();
            if matches!(course, Course::Reconnect | Course::Finish) {
                // Only the answer to this shows that the source has the acks.
                match self.source.close().await {
                    Ok(()) if course == Course::Finish => break true,
                    Ok(()) => self.load.lose_source(self.errand.is_redelivered()),
                    Err(failure) => self.fail_source(&failure),
                }
                continue;
            }
            if self.has_given_up || self.is_drained() {
                break false;
            }
            let may_open = self.open_due_sides();
            let has_room = self.load.make_room(self.source.client().map_or(0, |it| it.expected_bytes()));
            let is_reading = has_room
                && self
                    .source
                    .client()
                    .is_none_or(|it| it.unwritten() < UNWRITTEN_BYTES || !it.is_answered());
            let retry_at = self.load.retry_at.filter(|_| self.destination.client().is_some());
            tokio::select! {
                result = self.source.progress(is_reading, may_open) => match (result, self.source.client()) {
                    (Ok(Some(opened)), Some(source)) => {
                        self.gauge.note_source(&source.uri);
                        self.is_established = false;
                        self.errand.begin(source, opened, &self.load);
                    }
                    (Err(failure), _) => self.fail_source(&failure),
                    _ => {}
                },
                result = self.destination.progress(true, self.stop_by.is_none()) => match (result, self.destination.client()) {
                    (Ok(Some(())), Some(destination)) => {
                        self.gauge.note_destination(&destination.uri);
                        self.destination_uri = destination.uri.bare();
                        self.destination.failure = None;
                    }
                    (Err(failure), _) => self.fail_destination(&failure),
                    _ => {}
                },
                () = self.load.relieved(), if !has_room => {}
                () = self.errand.stirred() => {}
                () = sleep_until(retry_at.into_iter().chain(self.stop_by).min()) => {}
                () = &mut stop, if self.stop_by.is_none() => self.stop_by = Some(Instant::now() + DRAIN_TIME),
            }
        };
        _ = tokio::join!(self.source.close(), self.destination.close());
        is_finished.then_some(self.load.forwarded)
    }

    fn is_drained(&mut self) -> bool {
        let is_quiet = self.source.client().is_none_or(|source| source.is_answered());
        let is_stuck = self.destination.client().is_none() || self.load.trouble().is_some();
        self.stop_by.is_some_and(|deadline| {
            deadline <= Instant::now() || is_stuck || (is_quiet && self.load.is_empty())
        })
    }

    /// Says whether the source may be opened: only when what it delivers has somewhere to go.
    fn open_due_sides(&mut self) -> bool {
        if self.stop_by.is_none() && self.destination.is_due() {
            self.destination.connection = Connection::Opening(self.errand.open_destination());
        }
        let may_open = self.stop_by.is_none() && self.destination.client().is_some() && self.load.is_empty();
        if may_open && self.source.is_due() {
            self.source.connection = Connection::Opening(self.errand.open_source());
        }
        may_open
    }

    fn advance(&mut self) -> Course {
        if let Err(failure) = self.hear_destination() {
            self.fail_destination(&failure);
        }
        if let Err(failure) = self.hear_source() {
            self.fail_source(&failure);
        }
        if let Some(destination) = self.destination.client() {
            self.load.publish(destination, self.errand.routing() != Routing::NobodyWantsIt);
        }
        let Some(source) = self.source.client() else { return Course::Continue };
        let course = match self.stop_by {
            None => self.errand.steer(source, &self.load),
            Some(_) => {
                source.cancel();
                Course::Continue
            }
        };
        if course != Course::WithholdAcks {
            self.load.ack(source);
        }
        course
    }

    fn hear_destination(&mut self) -> Result {
        let Some(destination) = self.destination.client() else { return Ok(()) };
        while let Some(event) = destination.event()? {
            match event {
                Event::Confirm { number, is_multiple, is_taken } => {
                    self.load.on_confirm(number, is_multiple, is_taken)
                }
                Event::Returned(_) if self.errand.routing() == Routing::QueueIsGone => {
                    return Err(Failure::new("the queue is gone"));
                }
                Event::Returned(message) => self.load.on_return(&message),
                Event::Delivery(..) => {
                    return Err(Failure::new("the broker delivered what nobody asked for"));
                }
            }
        }
        Ok(())
    }

    fn hear_source(&mut self) -> Result {
        let Some(source) = self.source.client() else { return Ok(()) };
        while let Some(event) = source.event()? {
            let Event::Delivery(tag, message) = event else { continue };
            match self.errand.take(message, source, &self.destination_uri).map_err(Failure::of_message)? {
                Fate::Forward(message) => self.load.add(tag, message),
                Fate::Discard => self.load.discard(tag),
                Fate::Leave => {}
            }
        }
        if source.is_answered() {
            (self.is_established, self.source.failure) = (true, None);
        }
        Ok(())
    }

    fn fail_source(&mut self, failure: &Failure) {
        self.has_given_up |= failure.is_final;
        self.source = self.failed(format!("source: {failure}"));
        self.load.lose_source(self.errand.is_redelivered());
    }

    fn fail_destination(&mut self, failure: &Failure) {
        let reason = format!("destination: {failure}");
        self.load.lose_destination(&reason);
        self.destination = self.failed(reason);
    }

    fn failed<T>(&mut self, reason: String) -> Side<T> {
        self.has_given_up |= self.pace.reconnect_delay.is_none();
        let until = Instant::now() + self.pace.reconnect_delay.unwrap_or_default();
        Side { connection: Connection::Down { until }, failure: Some(reason) }
    }

    fn report(&mut self) {
        let is_running = self.is_established && self.source.client().is_some();
        let is_blocked = self.destination.client().is_some_and(|destination| destination.is_blocked);
        let state = match self
            .destination
            .failure
            .as_deref()
            .or(self.load.trouble())
            .or(self.source.failure.as_deref())
        {
            Some(reason) => State::Failed(reason.to_owned()),
            None if is_running => State::Running,
            None => State::Starting,
        };
        self.gauge.note_progress(self.load.forwarded, self.load.len() as u64, is_blocked);
        if self.stop_by.is_none() {
            self.gauge.note_state(state);
        }
    }
}
