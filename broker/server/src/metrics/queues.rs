//! The figures of the queues that this node leads, so that a sum over the nodes counts each queue once.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use warren_cluster::client::{QueueFigure, QueueReport};
use warren_core::metadata::{Metadata, QueueRecord};

use super::escaped;

type Figure = fn(&QueueReport) -> u64;

const FIGURES: [(&str, &str, Figure); 11] = [
    ("rabbitmq_queue_messages", "All messages", |it| it.stats.messages()),
    ("rabbitmq_queue_messages_ready", "Messages that wait for a consumer", |it| it.stats.ready),
    ("rabbitmq_queue_messages_unacked", "Messages that a consumer holds", |it| it.stats.unsettled),
    ("rabbitmq_queue_messages_ready_bytes", "The size of the ready messages", |it| it.stats.ready_bytes),
    ("rabbitmq_queue_messages_unacked_bytes", "The size of those that a consumer holds", |it| {
        it.stats.unsettled_bytes
    }),
    ("rabbitmq_queue_consumers", "Consumers", |it| it.stats.consumers.into()),
    ("warren_queue_messages_delayed", "Messages that wait for their retry", |it| it.stats.delayed),
    ("warren_queue_dead_letters_held", "Dead letters that wait for their target", |it| it.stats.held),
    ("warren_queue_dead_letters_stuck", "Queues whose dead letters cannot move", |it| {
        it.dead_letters_stuck.into()
    }),
    ("warren_queue_stored_bytes", "What counts toward max-stored-bytes", |it| it.stats.stored_bytes),
    ("warren_queue_members_behind", "Voting members that are away or catching up", |it| {
        it.voters.len().saturating_sub(it.caught_up.len()) as u64
    }),
];

const COUNTS: [(&str, &str, QueueFigure); 4] = [
    ("rabbitmq_queue_messages_published", "Messages that the queue took", QueueFigure::Published),
    ("warren_queue_messages_delivered", "Deliveries", QueueFigure::Delivered),
    ("rabbitmq_queue_messages_redelivered", "Deliveries that were not the first", QueueFigure::Redelivered),
    ("warren_queue_messages_acked", "Messages acknowledged, automatically or not", QueueFigure::Acked),
];

fn labels(queue: &QueueRecord) -> [(&'static str, String); 2] {
    [("vhost", escaped(&queue.vhost)), ("queue", escaped(&queue.name))]
}

#[derive(Debug)]
pub struct Queues {
    pub metadata: Arc<Metadata>,
    pub reports: Vec<QueueReport>,
    pub is_per_object: bool,
}

impl Collector for Queues {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let known =
            self.reports.iter().filter_map(|report| Some((self.metadata.queue_by_id(report.queue)?, report)));
        let queues: Vec<_> = known.filter(|(queue, _)| !queue.is_for_replies()).collect();
        let total =
            |figure: Figure| ConstGauge::new(queues.iter().map(|(_, report)| figure(report)).sum::<u64>());
        total(|_| 1).encode(encoder.encode_descriptor(
            "rabbitmq_queues",
            "Queues that this node leads",
            None,
            MetricType::Gauge,
        )?)?;
        let consumers =
            encoder.encode_descriptor("rabbitmq_consumers", "Their consumers", None, MetricType::Gauge)?;
        total(|it| it.stats.consumers.into()).encode(consumers)?;
        for (name, help, figure) in FIGURES {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            if !self.is_per_object {
                total(figure).encode(metric)?;
                continue;
            }
            for (queue, report) in &queues {
                ConstGauge::new(figure(report)).encode(metric.encode_family(&labels(queue))?)?;
            }
        }
        if !self.is_per_object {
            return Ok(());
        }
        // A sum of these would fall whenever a leader moved.
        for (name, help, figure) in COUNTS {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (queue, report) in &queues {
                ConstCounter::new(report.motion.figures.value(figure as usize))
                    .encode(metric.encode_family(&labels(queue))?)?;
            }
        }
        let (name, help) =
            ("rabbitmq_queue_consumer_capacity", "The share of the time in which consumers kept up");
        let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (queue, report) in &queues {
            let capacity = f64::from(report.motion.capacity_per_mille) / 1000.0;
            ConstGauge::new(capacity).encode(metric.encode_family(&labels(queue))?)?;
        }
        self.encode_limits(&mut encoder)
    }
}

impl Queues {
    fn encode_limits(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut metric =
            encoder.encode_descriptor("warren_vhost_limit", "A vhost's limit", None, MetricType::Gauge)?;
        for vhost in self.metadata.vhosts() {
            for (limit, value) in vhost.limits.iter().filter(|&(_, value)| value >= 0) {
                let labels = [("vhost", escaped(&vhost.name)), ("limit", limit.name().to_owned())];
                ConstGauge::new(value).encode(metric.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}
