//! The durable queue in which an exchange's messages wait for a link, on the broker that has the exchange.

use std::time::Duration;

use warren_core::metadata::{LinkId, LinkKind};

use super::client::Dialler;
use super::plan::Work;
use super::settings::{Endpoint, Source, digest};

/// Leaves room for a digest, and for the suffix of a federation link's exchange.
const MAX_PLAIN_BYTES: usize = 230;
const REMOVAL_PATIENCE: Duration = Duration::from_secs(10);

/// By the cluster's id and not its name, which can change, or be imported from another cluster.
fn name(dialler: &Dialler, purpose: &str, exchange: &str, detail: &str) -> String {
    let LinkId { vhost, name, .. } = &dialler.link;
    let cluster = dialler.broker.status().cluster_id().map(|id| id.to_string()).unwrap_or_default();
    let whole = format!("{purpose}: {exchange} -> warren-{cluster}:{vhost}:{name}:{detail}");
    // Brokers drop line ends from the names that they declare, and not from those that they look up.
    let plain = whole.replace(['\n', '\r'], "");
    match plain.len() <= MAX_PLAIN_BYTES && plain == whole {
        true => plain,
        false => format!("{} {:016x}", &plain[..plain.floor_char_boundary(MAX_PLAIN_BYTES)], digest(&whole)),
    }
}

pub fn of_shovel(dialler: &Dialler, exchange: &str, key: &str) -> String {
    name(dialler, "shovel", exchange, key)
}

pub fn of_federation(dialler: &Dialler) -> String {
    name(dialler, "federation", &dialler.link.remote, &dialler.link.upstream)
}

fn of<'a>(dialler: &Dialler, work: &'a Work) -> Option<(&'a Endpoint, String)> {
    match work {
        Work::Shovel { shovel, .. } => match &shovel.source {
            Source::Exchange { name, key } => Some((&shovel.from, of_shovel(dialler, name, key))),
            Source::Queue { .. } => None,
        },
        Work::Federation(upstream) if dialler.link.kind == LinkKind::Exchange => {
            Some((&upstream.endpoint, of_federation(dialler)))
        }
        Work::Federation(_) | Work::Unreadable(_) => None,
    }
}

/// After a link has stopped. `next` is what it does from now on, on whichever node.
pub async fn remove_if_abandoned(dialler: &Dialler, work: &Work, next: Option<&Work>) {
    let Some((endpoint, queue)) = of(dialler, work) else { return };
    let is_needed =
        |next| matches!(next, &Work::Unreadable(_)) || of(dialler, next).is_some_and(|it| it.1 == queue);
    if next.is_some_and(is_needed) || matches!(work, Work::Federation(upstream) if upstream.keeps_buffer) {
        return;
    }
    let remove = async {
        let mut client = dialler.dial(endpoint).await?;
        client.delete_queue(&queue).await?;
        client.close().await
    };
    if !matches!(tokio::time::timeout(REMOVAL_PATIENCE, remove).await, Ok(Ok(()))) {
        tracing::warn!(queue, "a link is gone, and its queue could not be deleted from its source");
    }
}
