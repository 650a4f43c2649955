//! The figures of the node as a whole.

use std::fmt;
use std::sync::atomic::Ordering;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use warren_core::roster::NodeStatus;

use super::escaped;
use crate::COMPATIBLE_VERSION;
use crate::broker::Broker;
use crate::traffic::Figure;

pub fn register(registry: &mut Registry, broker: &Broker) {
    let (node, status, metadata) = (broker.node_report(0), broker.status(), broker.metadata());
    let alarms = status.contacts.get(status.node.id).alarms;
    let peers = metadata
        .roster()
        .nodes()
        .filter(|it| it.status != NodeStatus::Replaced && it.info.id != status.node.id);
    let away = peers.filter(|peer| !status.contacts.is_reachable(peer.info.id)).count() as u64;
    let gauges: [(&[&str], _, _); 13] = [
        (&["warren_ready"], "Whether the node serves clients", u64::from(status.ready)),
        (
            &["warren_in_contact"],
            "Whether the node reaches a majority of its cluster",
            status.in_contact.into(),
        ),
        (
            &["warren_memory_alarm", "rabbitmq_alarms_memory_used_watermark"],
            "Whether this node is short of memory",
            alarms.memory.into(),
        ),
        (
            &["warren_disk_alarm", "rabbitmq_alarms_free_disk_space_watermark"],
            "Whether this node is short of disk",
            alarms.disk.into(),
        ),
        (&["warren_connections", "rabbitmq_connections"], "Open client connections", node.connections),
        (&["warren_channels", "rabbitmq_channels"], "Open channels", node.channels),
        (
            &["warren_resident_memory_bytes", "rabbitmq_process_resident_memory_bytes"],
            "Memory in use",
            node.memory_used,
        ),
        (
            &["warren_disk_free_bytes", "rabbitmq_disk_space_available_bytes"],
            "Room left for the data directory",
            node.disk_free,
        ),
        (&["rabbitmq_resident_memory_limit_bytes"], "The threshold of the memory alarm", node.memory_limit),
        (
            &["rabbitmq_disk_space_available_limit_bytes"],
            "The threshold of the disk alarm",
            node.disk_free_limit,
        ),
        (&["rabbitmq_process_open_fds"], "Open file descriptors", node.open_files),
        (&["rabbitmq_process_max_fds"], "The limit on them", node.open_files_limit),
        (&["rabbitmq_unreachable_cluster_peers_count"], "Members that this node cannot reach", away),
    ];
    for (names, help, value) in gauges {
        names
            .iter()
            .for_each(|name| registry.register(*name, help, ConstGauge::new(value.min(i64::MAX as u64))));
    }
    let snapshots = broker.runtime().snapshots_installed.load(Ordering::Relaxed);
    let count = |figure| broker.counters().get(figure);
    let counters: &[(&[&str], _, _)] = &[
        (
            &["warren_messages_published", "rabbitmq_global_messages_received"],
            "Messages received from publishers",
            count(Figure::Published),
        ),
        (
            &["warren_messages_confirmed", "rabbitmq_global_messages_confirmed"],
            "Messages confirmed to publishers",
            count(Figure::Confirmed),
        ),
        (
            &["warren_messages_delivered", "rabbitmq_global_messages_delivered"],
            "Messages delivered to consumers",
            count(Figure::Delivered),
        ),
        (
            &["rabbitmq_global_messages_redelivered"],
            "Deliveries that were not the first",
            count(Figure::Redelivered),
        ),
        (
            &["rabbitmq_global_messages_acknowledged"],
            "Messages that consumers acknowledged",
            count(Figure::Acked),
        ),
        (
            &["rabbitmq_global_messages_unroutable_returned"],
            "Mandatory messages with no route",
            count(Figure::Returned),
        ),
        (
            &["rabbitmq_global_messages_unroutable_dropped"],
            "Other messages with no route",
            count(Figure::Dropped),
        ),
        (&["rabbitmq_connections_opened"], "Connections opened", count(Figure::ConnectionsOpened)),
        (&["rabbitmq_connections_closed"], "Connections closed", count(Figure::ConnectionsClosed)),
        (&["rabbitmq_channels_opened"], "Channels opened", count(Figure::ChannelsOpened)),
        (&["rabbitmq_channels_closed"], "Channels closed", count(Figure::ChannelsClosed)),
        (&["rabbitmq_queues_declared"], "Declarations of queues over AMQP", count(Figure::QueuesDeclared)),
        (&["warren_snapshots_installed"], "Queue replicas brought up to date by a snapshot", snapshots),
    ];
    for &(names, help, value) in counters {
        names.iter().for_each(|name| registry.register(*name, help, ConstCounter::new(value)));
    }
    let syncs = broker.runtime().sync_seconds.clone();
    registry.register("warren_fsync_seconds", "How long the log took to write and sync each batch", syncs);
    registry.register_collector(Box::new(Occasional {
        name: "warren_disk_alarm_in_seconds",
        help: "The time until the disk alarm, at the present pace",
        value: node.disk_alarm_seconds,
    }));
    registry.register_collector(Box::new(Occasional {
        name: "warren_tls_certificate_expiry_timestamp_seconds",
        help: "When the certificate in use expires",
        value: broker.certificates().map(|it| it.not_after()),
    }));
    let identity = [("rabbitmq_node", &*status.node.name), ("rabbitmq_cluster", &broker.cluster_name())];
    registry.register("rabbitmq_identity_info", "The names of the node and its cluster", labelled(identity));
    let build = [("rabbitmq_version", COMPATIBLE_VERSION), ("warren_version", &node.version)];
    registry.register("rabbitmq_build_info", "The compatibility level and the version", labelled(build));
}

/// A gauge that is always described, and has a sample only while it has a value.
#[derive(Debug)]
struct Occasional {
    name: &'static str,
    help: &'static str,
    value: Option<u64>,
}

impl Collector for Occasional {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let metric = encoder.encode_descriptor(self.name, self.help, None, MetricType::Gauge)?;
        self.value.map_or(Ok(()), |value| ConstGauge::new(value.min(i64::MAX as u64)).encode(metric))
    }
}

/// A gauge, as RabbitMQ's is.
fn labelled(labels: [(&'static str, &str); 2]) -> Family<Vec<(&'static str, String)>, Gauge> {
    let family = Family::<_, Gauge>::default();
    family.get_or_create(&labels.map(|(name, value)| (name, escaped(value))).to_vec()).set(1);
    family
}
