//! Sending dead letters back to their origin, one step of the API after another.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use clap::Args;
use serde::Deserialize;
use serde_json::json;
use warren_api::client::Path;

use super::queues::Named;
use crate::context::{Context, json_object};
use crate::failure::{Failure, Status};
use crate::output::Output;
use crate::table::printable;

const PROGRESS_TIME: Duration = Duration::from_secs(1);
const MAX_PROBLEMS: usize = 20;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    named: Named,
    /// Only those that died of this.
    #[arg(long, value_parser = ["rejected", "expired", "maxlen", "delivery_limit"])]
    reason: Option<String>,
    /// Only those that died in this queue.
    #[arg(long, value_name = "QUEUE")]
    origin: Option<String>,
    /// Only those that were published with this key.
    #[arg(long, value_name = "KEY")]
    routing_key: Option<String>,
    /// Only those that have these headers, given as a JSON object.
    #[arg(long, default_value = "{}")]
    headers: String,
    /// Stops after so many.
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Sends at most so many in a second.
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// Their tag. Give an earlier one to go on with it: what it has replayed once is left alone [default: a new one]
    #[arg(long, value_name = "ID")]
    batch: Option<String>,
    /// Only counts them.
    #[arg(long)]
    dry_run: bool,
}

#[derive(Default, Deserialize)]
struct Progress {
    batch: Option<String>,
    replayed: u64,
    skipped: u64,
    failed: u64,
    problems: BTreeSet<String>,
    next: Option<String>,
}

impl Progress {
    fn add(&mut self, step: Self) {
        (self.batch, self.next) = (step.batch, step.next);
        self.replayed += step.replayed;
        self.skipped += step.skipped;
        self.failed += step.failed;
        let room = MAX_PROBLEMS.saturating_sub(self.problems.len());
        self.problems.extend(step.problems.into_iter().take(room));
    }

    fn line(&self, is_dry: bool) -> String {
        let Self { replayed, skipped, failed, .. } = self;
        let counts = format!("{replayed}, skipped {skipped}, failed {failed}");
        match self.batch.as_deref().filter(|_| !is_dry) {
            Some(batch) => printable(&format!("batch {batch}: replayed {counts}")),
            None => format!("would replay {counts}"),
        }
    }
}

pub async fn run(context: &Context, options: &Options) -> Result<Output, Failure> {
    let Options { named, reason, origin, routing_key, limit, rate, dry_run, .. } = options;
    let path = Path::new(["warren", "queues", &named.place.vhost, &named.queue, "replay"]);
    let headers = json_object(&options.headers, "--headers")?;
    let (mut total, mut shown_at) =
        (Progress { batch: options.batch.clone(), ..Progress::default() }, Instant::now());
    loop {
        let request = json!({
            "batch": total.batch,
            "from": total.next,
            "reason": reason,
            "queue": origin,
            "routing_key": routing_key,
            "headers": headers,
            "limit": limit.map(|limit| limit - total.replayed),
            "rate": rate,
            "dry_run": dry_run,
        });
        let step = context.broker.submit(&path, request.to_string().into()).await.map_err(|error| {
            let failure = Failure::naming(named.description())(error);
            match total.batch.as_deref().filter(|_| total.replayed > 0 && !dry_run) {
                Some(batch) => {
                    failure.adding(&format!("{} were replayed: go on with --batch {batch}", total.replayed))
                }
                None => failure,
            }
        })?;
        let unexpected = |error| Failure::new(Status::Unavailable, format!("unexpected answer: {error}"));
        total.add(serde_json::from_value(step).map_err(unexpected)?);
        if total.next.is_none() || limit.is_some_and(|limit| total.replayed >= limit) {
            return Ok(summary(&total, *dry_run));
        }
        if !context.is_quiet && shown_at.elapsed() >= PROGRESS_TIME {
            eprintln!("{}", total.line(*dry_run));
            shown_at = Instant::now();
        }
    }
}

fn summary(total: &Progress, is_dry: bool) -> Output {
    let Progress { batch, replayed, skipped, failed, problems, .. } = total;
    let json = json!({"batch": batch, "replayed": replayed, "skipped": skipped, "failed": failed, "problems": problems});
    let causes = Vec::from_iter(problems.iter().map(String::as_str)).join("; ");
    let failure = (*failed > 0)
        .then(|| Failure::new(Status::Refused, format!("{failed} stay where they are: {causes}")));
    Output { failure, ..Output::new(total.line(is_dry) + "\n", json) }
}
