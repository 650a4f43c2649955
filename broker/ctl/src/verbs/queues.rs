//! Emptying queues, and looking into them and their routes.

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use warren_api::client::{DeleteIf, Path};

use super::{InVhost, replay};
use crate::context::{Context, json_object, vhost_named};
use crate::failure::Failure;
use crate::output::Output;
use crate::table::printable;

/// How much of a payload a table shows.
const GLIMPSE_BYTES: usize = 80;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Drops a queue's ready messages.
    PurgeQueue(Named),
    /// Deletes a queue with its messages.
    DeleteQueue {
        #[command(flatten)]
        named: Named,
        /// Refuses if it holds any message.
        #[arg(short = 'e', long = "if-empty")]
        if_empty: bool,
        /// Refuses if it has a consumer.
        #[arg(long = "if-unused")]
        if_unused: bool,
    },
    /// Shows a queue's settings in force, where each comes from, and its warnings.
    Explain(Named),
    /// Shows a queue's or stream's messages without disturbing it. JSON has whole payloads.
    Browse {
        #[command(flatten)]
        named: Named,
        #[arg(long, default_value_t = 10)]
        count: u32,
        /// The id of the first one to show.
        #[arg(long, value_name = "ID")]
        from: Option<String>,
    },
    /// Sends a queue's dead letters back to the queues where they died.
    Replay(replay::Options),
    /// Lists the offsets that a stream's consumers have stored, and its publishers' last ids.
    ListStreamTracking(Named),
    /// Shows where a message would go, and why not elsewhere. It publishes nothing.
    Trace {
        #[command(flatten)]
        place: InVhost,
        exchange: String,
        #[arg(default_value = "")]
        routing_key: String,
        /// A JSON object.
        #[arg(long, default_value = "{}")]
        headers: String,
    },
}

#[derive(Args)]
pub struct Named {
    #[command(flatten)]
    pub place: InVhost,
    pub queue: String,
}

impl Named {
    pub fn description(&self) -> String {
        format!("queue '{}' in {}", self.queue, vhost_named(&self.place.vhost))
    }
}

pub async fn run(context: &Context, verb: &Verb, is_json: bool) -> Result<Output, Failure> {
    match verb {
        Verb::PurgeQueue(named) => {
            context
                .delete(&["queues", &named.place.vhost, &named.queue, "contents"], named.description())
                .await?;
            Ok(context.done("queue", &named.queue, "purged"))
        }
        Verb::DeleteQueue { named, if_empty, if_unused } => {
            let (path, only) = (
                Path::queue(&named.place.vhost, &named.queue),
                DeleteIf { empty: *if_empty, unused: *if_unused },
            );
            context.broker.delete(&path, only).await.map_err(Failure::naming(named.description()))?;
            Ok(context.done("queue", &named.queue, "deleted"))
        }
        Verb::Explain(named) => explain(context, named).await,
        Verb::Replay(options) => replay::run(context, options).await,
        Verb::ListStreamTracking(named) => {
            let tracked = context
                .get(&["stream", &named.place.vhost, &named.queue, "tracking"], named.description())
                .await?;
            let rows =
                [("offset", "offsets"), ("writer", "writers")].into_iter().flat_map(|(kind, field)| {
                    let names = tracked[field].as_object().into_iter().flatten();
                    names.map(
                        move |(name, value)| json!({"type": kind, "name": name, "tracking_value": value}),
                    )
                });
            Ok(context.list(&rows.collect(), &["type", "name", "tracking_value"]))
        }
        Verb::Browse { named, count, from } => {
            browse(
                context,
                named,
                json!({"count": count, "from": from, "truncate": (!is_json).then_some(GLIMPSE_BYTES)}),
            )
            .await
        }
        Verb::Trace { place, exchange, routing_key, headers } => {
            let message = json!({"routing_key": routing_key, "properties": {"headers": json_object(headers, "--headers")?}});
            trace(context, &place.vhost, exchange, &message).await
        }
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn lines(label: &str, texts: &Value) -> String {
    items(texts).filter_map(Value::as_str).map(|text| printable(&format!("{label}: {text}")) + "\n").collect()
}

async fn explain(context: &Context, named: &Named) -> Result<Output, Failure> {
    let queue = context.get(&["queues", &named.place.vhost, &named.queue], named.description()).await?;
    let settings = queue["warren_settings"].as_object().into_iter().flatten().map(|(name, setting)| {
        let policy = setting["source"]
            .as_str()
            .filter(|source| source.ends_with("policy"))
            .map(|source| &queue[source]);
        json!({"setting": name, "value": setting["value"], "source": setting["source"], "policy": policy})
    });
    let (settings, warnings): (Value, _) = (settings.collect(), &queue["warren_warnings"]);
    let drain_seconds = &queue["warren_drain_seconds"];
    let backlog = match (queue["messages"].as_u64(), drain_seconds.as_u64()) {
        (Some(count @ 1..), Some(seconds)) => {
            format!("backlog: {count}, gone in {seconds} s at the present pace\n")
        }
        (Some(count @ 1..), None) if queue["type"] != "stream" => {
            format!("backlog: {count}, not shrinking\n")
        }
        _ => String::new(),
    };
    let text = context.lay_out(&settings, &["setting", "value", "source", "policy"])
        + &backlog
        + &lines("warning", warnings);
    let json = json!({"type": queue["type"], "settings": settings, "warnings": warnings, "drain_seconds": drain_seconds});
    Ok(Output::new(text, json))
}

async fn browse(context: &Context, named: &Named, request: Value) -> Result<Output, Failure> {
    let path = Path::new(["warren", "queues", &named.place.vhost, &named.queue, "browse"]);
    let page = context
        .broker
        .submit(&path, request.to_string().into())
        .await
        .map_err(Failure::naming(named.description()))?;
    let columns = ["id", "state", "exchange", "routing_key", "payload_bytes", "payload_encoding", "payload"];
    let mut text = context.lay_out(&page["messages"], &columns);
    if let Some(next) = page["next"].as_str().filter(|_| !context.is_quiet) {
        text += &format!("more follow: --from {}\n", printable(next));
    }
    Ok(Output::new(text, page))
}

async fn trace(context: &Context, vhost: &str, exchange: &str, message: &Value) -> Result<Output, Failure> {
    let path = Path::new([
        "warren",
        "exchanges",
        vhost,
        if exchange.is_empty() { "amq.default" } else { exchange },
        "trace",
    ]);
    let missing = Failure::naming(format!("exchange '{exchange}' in {}", vhost_named(vhost)));
    let traced = context.broker.submit(&path, message.to_string().into()).await.map_err(missing)?;
    let mut rows = Vec::new();
    for step in items(&traced["steps"]) {
        let mut add = |key: &Value, to: &Value, outcome: Value| {
            rows.push(
                json!({"exchange": step["exchange"], "binding_key": key, "to": to, "outcome": outcome}),
            );
        };
        for binding in items(&step["bindings"]) {
            let outcome = binding["reason"].as_str().unwrap_or("matches");
            add(&binding["routing_key"], &binding["destination"], outcome.into());
        }
        if let Some(count) = step["bindings_not_shown"].as_u64().filter(|&count| count > 0) {
            add(&Value::Null, &Value::Null, format!("{count} more bindings").into());
        }
        if !step["alternate_exchange"].is_null() {
            add(
                &Value::Null,
                &step["alternate_exchange"],
                "nothing matches, so the alternate exchange gets it".into(),
            );
        }
    }
    let queues = lines("reaches", &traced["queues"]);
    let verdict = if queues.is_empty() { "reaches no queue\n" } else { &queues };
    let table = context.lay_out(&rows.into(), &["exchange", "binding_key", "to", "outcome"]);
    Ok(Output::new(table + &lines("note", &traced["notes"]) + verdict, traced))
}
