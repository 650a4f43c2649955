//! Requests that are repeated while the broker is away. Every step of a backup or a restore allows that.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_api::client::{Client, Error, Path};
use warren_core::codec;

use crate::failure::{Failure, Status};
use crate::table::printable;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);
const USUAL_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub struct Session {
    broker: Client,
    patience: Duration,
    /// The last line on standard error, and when it was written.
    shown: RefCell<(String, Instant)>,
}

impl Session {
    pub fn new(broker: &Client, patience: Option<Duration>) -> Self {
        Self {
            broker: broker.clone().with_timeout(REQUEST_TIMEOUT),
            patience: patience.unwrap_or(USUAL_PATIENCE),
            shown: RefCell::new((String::new(), Instant::now())),
        }
    }

    /// Fails at once on a wrong URL or login, which waiting would not mend.
    pub async fn greet(&self) -> Result<(), Failure> {
        self.broker.node().await?;
        Ok(())
    }

    pub async fn get<T: DeserializeOwned>(&self, route: [&str; 2]) -> Result<T, Failure> {
        self.persist(async || self.broker.get_bytes(&path(route)).await).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        route: [&str; 2],
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        self.persist(async || self.broker.post_bytes(&path(route), codec::encode(body)).await).await
    }

    /// Says on standard error how far a long job has come.
    pub fn progress(&self, line: impl FnOnce() -> String) {
        if self.shown.borrow().1.elapsed() >= PROGRESS_INTERVAL {
            self.show(line());
        }
    }

    fn show(&self, line: String) {
        if self.shown.borrow().0 != line {
            eprintln!("{}", printable(&line));
            self.shown.replace((line, Instant::now()));
        }
    }

    async fn persist<T: DeserializeOwned>(
        &self,
        request: impl AsyncFn() -> Result<Vec<u8>, Error>,
    ) -> Result<T, Failure> {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            match request().await {
                Ok(body) => {
                    let foreign =
                        "the broker's answer is not one that this warrenctl knows: use the broker's own";
                    return codec::decode(&body).map_err(|_| Failure::new(Status::Refused, foreign));
                }
                Err(Error::Unavailable { reason }) if started.elapsed() < self.patience => {
                    if pause == LONGEST_PAUSE {
                        self.show(format!("waiting: {reason}"));
                    }
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                Err(Error::NotFound { .. }) => {
                    return Err(Failure::new(
                        Status::Refused,
                        "the broker is of a version that has no backups",
                    ));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn path([job, step]: [&str; 2]) -> Path {
    Path::new(["warren", job, step])
}
