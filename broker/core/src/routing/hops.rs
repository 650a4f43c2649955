//! Where a federated message or binding has been, so that neither goes round in a circle.

use warren_protocol::amqp091::{Properties, RawField, Table, Value};

pub const RECEIVED_FROM: &str = "x-received-from";
pub const MAX_HOPS: &str = "x-max-hops";
pub const DOWNSTREAM_NAME: &str = "x-downstream-name";
pub const DOWNSTREAM_VHOST: &str = "x-downstream-vhost";

/// Whether a message may make one more hop, to that vhost of that cluster.
pub fn may_hop(properties: &Properties<'_>, max_hops: i64, cluster: &[u8], vhost: &[u8]) -> bool {
    let trail = properties.headers.and_then(|headers| headers.get(RECEIVED_FROM)?.as_array());
    trail.into_iter().flatten().zip(1..).all(|(stop, count): (RawField<'_>, i64)| {
        let text = |key| stop.as_table()?.get(key)?.as_bytes();
        count < max_hops && (text("cluster-name"), text("vhost")) != (Some(cluster), Some(vhost))
    })
}

/// For an `x-federation-upstream` exchange with these arguments.
pub(super) fn passes(arguments: &Table, properties: &Properties<'_>) -> bool {
    let text = |key| arguments.get(key).and_then(Value::as_bytes).unwrap_or_default();
    let max_hops = arguments.get(MAX_HOPS).and_then(Value::as_i64).unwrap_or(1);
    may_hop(properties, max_hops, text(DOWNSTREAM_NAME), text(DOWNSTREAM_VHOST))
}
