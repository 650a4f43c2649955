//! Checks of the node that is asked, and what is built in.

use std::time::Duration;

use clap::Subcommand;
use serde_json::{Value, json};
use warren_api::client::{self, Path};

use super::memory;
use crate::context::Context;
use crate::failure::{Failure, Status};
use crate::output::Output;

const POLL: Duration = Duration::from_millis(200);
const START_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Verb {
    /// Checks that the node is a member and serves clients.
    #[command(visible_alias = "check_running")]
    Ping,
    /// Waits until the node serves clients, for 300 s or for --timeout.
    AwaitStartup,
    /// Lists the memory and disk alarms of every node.
    Alarms,
    /// Fails if any node has an alarm.
    CheckAlarms,
    /// Fails if this node has an alarm.
    CheckLocalAlarms,
    /// Fails unless the node listens on this port.
    CheckPortListener { port: u16 },
    /// Fails unless the node listens for these protocols.
    CheckProtocolListener { protocols: String },
    /// Fails if the node cannot reach a majority of its cluster.
    CheckVirtualHosts,
    /// Fails if a queue or the metadata would lose its majority without this node.
    CheckIfNodeIsQuorumCritical,
    /// Lists the addresses that each node listens on.
    Listeners,
    /// Shows each node's free disk, where its alarm goes off, and in how many seconds if it is filling.
    DiskSpace,
    /// Shows where the node's memory goes.
    MemoryBreakdown {
        #[arg(long, value_enum, ignore_case = true, default_value_t = memory::Unit::Mb)]
        unit: memory::Unit,
    },
    /// Lists who viewed payloads, purged, deleted or changed access, newest first.
    Audit {
        #[arg(long, default_value_t = 50)]
        count: usize,
        /// Only what this user did.
        #[arg(long)]
        user: Option<String>,
        /// Only in this vhost.
        #[arg(short = 'p', long)]
        vhost: Option<String>,
    },
    /// Succeeds for a flag that Warren has, or for all: they are always on.
    EnableFeatureFlag { name: String },
    /// Succeeds for plugins that are built in, and refuses others.
    #[command(visible_alias = "is_enabled")]
    Enable {
        #[arg(required = true)]
        plugins: Vec<String>,
    },
    /// Lists the plugins that are built in.
    #[command(name = "list_plugins", visible_alias = "list")]
    Plugins,
    /// Closes a connection, by its name in list_connections.
    CloseConnection { name: String, reason: Option<String> },
    /// Closes every connection of a user.
    CloseAllUserConnections { user: String, reason: Option<String> },
}

pub async fn run(context: &Context, verb: &Verb, has_timeout: bool) -> Result<Output, Failure> {
    match verb {
        Verb::Ping => {
            context.broker.ready().await?;
            Ok(ready(context))
        }
        Verb::AwaitStartup => await_startup(context, has_timeout).await,
        Verb::Alarms => alarms(context).await,
        Verb::CheckAlarms => check(context, &["alarms"]).await,
        Verb::CheckLocalAlarms => check(context, &["local-alarms"]).await,
        Verb::CheckPortListener { port } => check(context, &["port-listener", &port.to_string()]).await,
        Verb::CheckProtocolListener { protocols } => check(context, &["protocol-listener", protocols]).await,
        Verb::CheckVirtualHosts => check(context, &["virtual-hosts"]).await,
        Verb::CheckIfNodeIsQuorumCritical => check(context, &["node-is-quorum-critical"]).await,
        Verb::Listeners => {
            let overview: Value = context.broker.get(&Path::new(["overview"])).await?;
            Ok(context.list(&overview["listeners"], &["node", "protocol", "ip_address", "port"]))
        }
        Verb::DiskSpace => {
            let mut nodes: Vec<Value> = context.broker.get(&Path::new(["nodes"])).await?;
            for node in nodes.iter_mut().filter(|node| node.is_object()) {
                node["seconds_to_alarm"] = node["warren_disk_alarm_seconds"].take();
            }
            Ok(context.list(
                &nodes.into(),
                &["name", "disk_free", "disk_free_limit", "seconds_to_alarm", "disk_free_alarm"],
            ))
        }
        Verb::MemoryBreakdown { unit } => memory::breakdown(context, *unit).await,
        Verb::Audit { count, user, vhost } => {
            audit(context, *count, [("user", user), ("vhost", vhost)]).await
        }
        Verb::EnableFeatureFlag { name } => {
            if name == "all" {
                context.broker.ready().await?;
            } else {
                context.broker.put(&Path::new(["feature-flags", name, "enable"]), &json!({})).await?;
            }
            Ok(context.done("feature_flag", name, "enabled"))
        }
        Verb::Enable { plugins } => enable(context, plugins),
        Verb::Plugins => {
            Ok(context
                .list(&warren_api::PLUGINS.iter().map(|name| json!({"name": name})).collect(), &["name"]))
        }
        Verb::CloseConnection { name, reason } => {
            let closed = context.broker.close(&Path::new(["connections", name]), reason.as_deref()).await;
            closed.map_err(Failure::naming(format!("connection '{name}'")))?;
            Ok(context.done("connection", name, "closed"))
        }
        Verb::CloseAllUserConnections { user, reason } => {
            context.broker.close(&Path::new(["connections", "username", user]), reason.as_deref()).await?;
            Ok(context.done("user", user, "disconnected"))
        }
    }
}

fn ready(context: &Context) -> Output {
    Output::new(if context.is_quiet { "" } else { "ready\n" }.to_owned(), json!({"state": "ready"}))
}

async fn await_startup(context: &Context, has_timeout: bool) -> Result<Output, Failure> {
    let started = tokio::time::Instant::now();
    loop {
        match context.broker.ready().await {
            Ok(()) => return Ok(ready(context)),
            Err(client::Error::Unavailable { .. }) if has_timeout || started.elapsed() < START_PATIENCE => {
                tokio::time::sleep(POLL).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

async fn check(context: &Context, name: &[&str]) -> Result<Output, Failure> {
    context.broker.get::<Value>(&Path::new(["health", "checks"].iter().chain(name).copied())).await?;
    Ok(context.done("check", &name.join(" "), "ok"))
}

async fn alarms(context: &Context) -> Result<Output, Failure> {
    let nodes: Vec<Value> = context.broker.get(&Path::new(["nodes"])).await?;
    let raised = nodes.iter().flat_map(|node| {
        let on = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")]
            .into_iter()
            .filter(|&(field, _)| node[field] == true);
        on.map(|(_, resource)| json!({"node": node["name"], "resource": resource}))
    });
    Ok(context.list(&raised.collect(), &["node", "resource"]))
}

async fn audit(
    context: &Context,
    count: usize,
    wanted: [(&str, &Option<String>); 2],
) -> Result<Output, Failure> {
    let entries: Vec<Value> = context.broker.get(&Path::new(["warren", "audit"])).await?;
    // One that has no address tells of entries that are missing.
    let is_wanted = |entry: &Value| {
        entry["address"].is_null()
            || wanted.iter().all(|(field, value)| value.as_ref().is_none_or(|it| entry[field] == **it))
    };
    let dated = |mut entry: Value| {
        let time = entry["time"].as_i64().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
        entry["time"] = json!(time.map(|time| format!("{time:.3}")));
        entry
    };
    let rows =
        entries.into_iter().filter(Value::is_object).filter(is_wanted).take(count).map(dated).collect();
    Ok(context
        .list(&rows, &["time", "node", "user", "address", "protocol", "action", "vhost", "name", "detail"]))
}

/// It asks no broker, since an image's build runs it.
fn enable(context: &Context, plugins: &[String]) -> Result<Output, Failure> {
    match plugins.iter().find(|name| !warren_api::PLUGINS.contains(&name.as_str())) {
        Some(name) => {
            let built_in = warren_api::PLUGINS.join(", ");
            Err(Failure::new(
                Status::Refused,
                format!("Warren has no plugin '{name}'; these are built in: {built_in}"),
            ))
        }
        None => Ok(context.done("plugins", &plugins.join(", "), "built in")),
    }
}
