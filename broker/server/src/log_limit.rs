//! Keeps clients from flooding the log: each statement that they can cause writes only so many lines.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

const LINES: u64 = 100;
const PERIOD: Duration = Duration::from_secs(10);
const FRONT_ENDS: [&str; 5] =
    ["warren::amqp", "warren::front", "warren::stream", "warren::http", "warren::audit"];

/// Counts by the name of the statement, which is its file and line.
#[derive(Clone)]
pub struct LogLimit(Arc<Mutex<HashMap<&'static str, u64>>>);

impl LogLimit {
    /// Starts the thread that reports what was left out.
    pub fn start() -> std::io::Result<Self> {
        let limit = Self(Arc::default());
        let reporter = limit.clone();
        std::thread::Builder::new().name("log-limit".into()).spawn(move || reporter.report())?;
        Ok(limit)
    }

    fn report(&self) {
        loop {
            std::thread::sleep(PERIOD);
            let counts = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
            for (like, count) in counts.into_iter().filter(|&(_, count)| count > LINES) {
                let left_out = count - LINES;
                tracing::warn!(left_out, like, "at most {LINES} lines of a kind are logged in {PERIOD:?}");
            }
        }
    }
}

impl<S: Subscriber> Layer<S> for LogLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let statement = event.metadata();
        // Whoever turns on debugging wants every line of it.
        if *statement.level() > Level::INFO || !FRONT_ENDS.iter().any(|it| statement.target().starts_with(it))
        {
            return true;
        }
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let count = counts.entry(statement.name()).or_default();
        *count += 1;
        *count <= LINES
    }
}
